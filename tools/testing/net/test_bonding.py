# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A bond of two cards."""

import pytest

from harness import Setup
from harness.ipoib import MIB, attribute, reach, transfer
from harness.marks import on


@pytest.mark.full
@on(*(Setup(f"{driver},stock", profile="cx6-eth", cards="2,1") for driver in ("rust", "stock")))
def test_a_bond_fails_over_and_back(fabric, pair):
    node, peer = pair
    fabric.spent = True
    node.run(f"""
        modprobe bonding max_bonds=0; ip link add bond0 type bond mode active-backup miimon 100
        ip address flush dev eth0
        for port in eth0 eth1; do ip link set $port down; ip link set $port master bond0; done
        ip address add {node.ip}/24 dev bond0; ip link set bond0 up
    """)
    for card, survivor in (1, "eth1"), (2, "eth0"):
        node.wait_until("[ $(grep -c 'MII Status: up' /proc/net/bonding/bond0) = 3 ]")
        node.link(up=False, card=card)
        node.wait_until(f"grep -qx {survivor} /sys/class/net/bond0/bonding/active_slave")
        assert attribute(node, "address", survivor) == attribute(node, "address", "bond0")
        reach(node, peer.ip)
        transfer(pair, MIB)
        node.link(up=True, card=card)
