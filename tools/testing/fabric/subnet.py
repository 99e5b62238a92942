# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What the tests of topologies and their management share."""

import json
from typing import Any

import pytest

from harness import Fabric, Node, Pair, Process, Setup
from harness.ipoib import SM_LOG, attribute, reach

LEAST_IPV6_MTU = 1280
SVG = "{http://www.w3.org/2000/svg}"


def stock_first(**options: Any) -> pytest.MarkDecorator:
    """Runs a test on stock nodes, and then with the Rust drivers on node 1, which has OpenSM."""
    setups = [Setup(drivers, **options) for drivers in ("stock,stock", "rust,stock")]
    cases = [pytest.param(setup, id=setup.name, marks=pytest.mark.full) for setup in setups]
    return pytest.mark.parametrize("setup", cases)


on_a_tree = stock_first(topology="fat-tree:2x4", routing="ftree")


def show(fabric: Fabric, *options: str) -> dict[str, Any]:
    facts: dict[str, Any] = json.loads(
        Process(fabric.folder, "show", "--json", *options).wait().stdout
    )
    return facts


def manage_from(fabric: Fabric, node: Node, options: str = "") -> None:
    """Makes a new OpenSM on this node the only one, and waits until it has the subnet up."""
    for each in fabric.nodes:
        each.run("fabric-sm stop")
    node.run(f"rm -f {SM_LOG}; fabric-sm start {options}; fabric-wait 240 subnet", 300)
    for each in fabric.nodes:
        each.wait_interface()


def restore_manager_later(fabric: Fabric) -> None:
    fabric.nodes[0].after_test(lambda: manage_from(fabric, fabric.nodes[0]))


def carry_traffic(pair: Pair) -> None:
    """IP, and verbs along the path that the SA gives, in both directions."""
    options = "-a {server} -p {port} -C 3 -S 20000 -V"
    for each in pair, Pair(pair.client, pair.server):
        reach(each.client, each.server.ip, "-s 9000")
        if int(attribute(each.client, "mtu")) >= LEAST_IPV6_MTU:
            reach(each.client, each.server.ip6, "-s 9000")
        each.run(f"rping -s {options}", f"rping -c {options}", "cm")
