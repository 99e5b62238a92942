# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Loading and unloading the drivers leaves nothing behind."""

import pytest

from harness import Setup
from verbs_check import check

MODULES = {"rust": "ipoib_rs mlx5_rs", "stock": "ib_ipoib mlx5_ib mlx5_core"}


@pytest.mark.parametrize(
    ("setup", "cycles"),
    [
        pytest.param(Setup("stock,stock"), 2, id="stock-stock"),
        pytest.param(Setup("rust,rust"), 20, id="rust-rust"),
    ],
)
def test_load_cycles(pair, cycles):
    node = pair.client
    for _ in range(cycles):
        node.run(f"rmmod {MODULES[node.driver]}")
        stats = node.stats()
        assert {kind: count for kind, count in stats["objects"].items() if count} == {}
        assert (stats["firmware_pages"], stats["mtt_entries"], stats["violations"]) == (0, 0, 0)

        node.run(f"fabric-load {node.driver} {node.ipoib}")
        node.wait_ib0()
        # The node's link address has changed with its QP number.
        pair.server.run("ip neighbour flush dev ib0")
        node.run(f"ping -c1 -i0.2 -w60 {pair.server.ip}")
        check(pair, "fence")
