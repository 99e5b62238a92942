# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Two subnets, each with its own OpenSM, and a router between them."""

import re

import pytest

from harness import Process, Setup
from harness.ipoib import reach
from harness.marks import on
from harness.verbs_check import PORT

from .subnet import carry_traffic, show

pytestmark = on(Setup("rust,stock", subnets=2), full=(Setup("stock,stock", subnets=2),))


def test_each_subnet_has_its_own_prefix_and_manager(fabric):
    for number, node in enumerate(fabric.nodes, 1):
        assert node.read(f"{PORT}/gids/0").startswith(f"fec0:0000:0000:000{number}:")
        assert node.read(f"{PORT}/sm_lid") == node.read(f"{PORT}/lid")
        kinds = re.findall(r"^(Switch|Ca|Rt)\t", node.run("ibnetdiscover").stdout, re.MULTILINE)
        assert sorted(kinds) == ["Ca", "Rt", "Switch"]


def test_ud_and_rc_traffic_cross_the_router(fabric, pair):
    """IPoIB's datagrams are the UD, and rping's sends, reads and writes the RC."""

    def through_router():
        cables = show(fabric)["traffic"]
        return [c["bytes"] for c in cables if any(end.startswith("router:") for end in c["ends"])]

    before = through_router()
    carry_traffic(pair)
    growth = [now - then for now, then in zip(through_router(), before, strict=True)]
    assert len(growth) == 2
    assert min(growth) > 4 * 3 * 20000
    route = show(fabric)["route"]
    assert route["arrives"]
    assert route["exits"] == ["node1:1", "subnet1-switch:2", "router:2", "subnet2-switch:1"]


@pytest.mark.full
def test_a_restarted_node_is_reached_across_the_router(fabric, pair):
    fabric.spent = True
    Process(fabric.folder, "restart", "1").wait(400)
    reach(pair.client, pair.server.ip)
