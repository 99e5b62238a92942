# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Loading and unloading the drivers leaves nothing behind."""

import pytest

from harness import Setup
from harness.drivers import MODULES
from harness.ipoib import ask_for_sweep
from harness.marks import pairings
from harness.verbs_check import check


@pytest.mark.parametrize(
    ("setup", "cycles"),
    [
        pytest.param(Setup("stock,stock"), 2, id="stock-stock", marks=pytest.mark.full),
        pytest.param(Setup("rust,rust"), 3, id="rust-rust"),
        pytest.param(
            Setup("rust,rust"), 20, id="many", marks=[pytest.mark.full, pytest.mark.debug_too]
        ),
    ],
)
def test_load_cycles(pair, cycles):
    node = pair.client
    # An earlier test on this boot may have provoked some.
    violations = node.stats()["violations"]
    for _ in range(cycles):
        node.run(f"rmmod {MODULES[node.driver]}")
        stats = node.stats()
        assert {kind: count for kind, count in stats["objects"].items() if count} == {}
        assert (stats["firmware_pages"], stats["mtt_entries"]) == (0, 0)
        assert stats["violations"] == violations

        node.run(f"fabric-load {node.driver} {node.ipoib}")
        ask_for_sweep(pair.server)
        node.wait_interface()
        # The node's hardware address has changed with its QPN.
        pair.server.run("ip neighbour flush dev ib0")
        node.run(f"ping -c1 -i0.2 -w60 {pair.server.ip}")
        check(pair, "fence")


@pairings("rust-rust", full=("stock-stock",))
def test_addresses_and_opensm_return_with_the_driver(pair):
    server, client = pair
    provider = {"rust": "mlx5_rs", "stock": "mlx5_ib"}[server.driver]
    server.run(f"rmmod {provider}; ! test -e /sys/class/net/ib0")
    server.run(f"modprobe {provider}")
    server.wait_interface()
    client.run("ip neighbour flush dev ib0")
    client.wait_until(f"ping -c1 -W1 {server.ip} && ping -c1 -W1 {server.ip6}")
