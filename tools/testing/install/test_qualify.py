# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A whole run of tools/qualify. test_package.py has the quick one, on an installed node."""

import json

import pytest

from benchmark.workloads import WORKLOADS
from harness.faults import FUNCTION
from harness.marks import on
from harness.programs import program
from harness.rsh import remote_shell
from qualification.trial import CHECKS


@pytest.mark.full
@on("rust,rust")
def test_a_card_leaves_a_module_that_takes_every_card(fabric):
    node = fabric.nodes[1]
    fabric.spent = True
    for name, module, override in ("stock", "mlx5_core", "(null)"), ("rust", "mlx5_rs", "mlx5_rs"):
        node.run(f"/src/tools/install/ibrs use --once --yes {name} {FUNCTION}")
        node.run(f"test -e /sys/bus/pci/drivers/{module}/{FUNCTION}")
        assert node.read(f"/sys/bus/pci/devices/{FUNCTION}/driver_override").strip() == override
        node.wait_interface()


@pytest.mark.full
@on("rust,rust")
def test_qualifying_runs_every_check_and_workload(fabric):
    peer, node = fabric.nodes
    # It leaves the stock modules loaded.
    fabric.spent = True
    # Compiling its programs in a guest would take minutes.
    node.run(f"""
        mkdir -p /tmp/tools/src/bin; cd /src/tools
        cp -r qualify src install /tmp/tools
        cp {program("verbs-check")} {program("verbs-cost")} /tmp/tools/src/bin
    """)
    options = f"--peer {peer.ip} --rsh {remote_shell(node, peer)} --output /share/report.json"
    node.run(f"/tmp/tools/qualify --yes {options}", 3600)
    report = json.loads(node.read("/share/report.json"))
    for driver in "stock", "rust":
        results = report["drivers"][driver]
        assert results["checks"] == dict.fromkeys(CHECKS, "ok")
        samples = {name: len(row.get("samples", [])) for name, row in results["benchmark"].items()}
        assert samples == {workload.name: 5 for workload in WORKLOADS}
