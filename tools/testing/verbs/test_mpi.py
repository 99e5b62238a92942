# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Open MPI as a user starts it: without root, and without UCX or MCA settings."""

import re

import pytest

from harness.ethernet import ROCE
from harness.marks import on
from harness.mpi import AS_USER, mpirun
from harness.programs import program

from . import traffic

pytestmark = [pytest.mark.full, on("stock,stock", "rust,stock", *ROCE)]


def bytes_sent(node):
    """Through the port, and through its interface."""
    words = node.read("/sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data")
    return 4 * int(words), int(node.read(f"/sys/class/net/{node.interface}/statistics/tx_bytes"))


def test_ucx_finds_the_transports(node):
    result = node.run(f"{AS_USER} ucx_info -d", timeout=600)
    assert not re.search(r"UCX +(ERROR|WARN)", result.output)
    transports = re.findall(r"Transport: (\w+)\n#\s+Device: mlx5_0:1", result.stdout)
    assert set(transports) >= {"rc_verbs", "ud_verbs", "rc_mlx5", "ud_mlx5"}


def test_a_job_picks_ucx_and_bypasses_ip(pair):
    before = [bytes_sent(node) for node in pair]
    # The one option only makes Open MPI say what it chose.
    job = mpirun(pair, f"--mca pml_base_verbose 10 {program('mpi-check')}")

    assert job.output.count("select: component ucx selected") == 2
    assert not re.search(r"UCX +(ERROR|WARN)", job.output)
    for rank, node in enumerate(pair):
        payload = int(re.search(rf"rank {rank} sent (\d+) bytes", job.stdout)[1])
        port, ip = (now - then for now, then in zip(bytes_sent(node), before[rank], strict=True))
        assert port >= payload
        assert ip < payload / 20


def test_hpcc_verifies_its_results(pair):
    traffic.hpcc(pair)
