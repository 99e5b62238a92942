# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The interface of enhanced IPoIB or Ethernet, while its card fails or is taken away."""

import itertools

import pytest

from harness import Pair, Setup
from harness.ethernet import ROCE, add_vlan, gid_index, rust_only
from harness.faults import BIND, RESET, UNBIND, assert_forgotten, usage, wait_recovered
from harness.ipoib import MIB, attribute, forget_neighbours, reach, transfer
from harness.marks import on
from harness.verbs_check import check

pytestmark = pytest.mark.debug_too
both = on(ROCE[0], full=(Setup("rust,stock", profile="cx6", iommu=True),))


@pytest.fixture
def victim(pair):
    """Node 1 under traffic. It carries IP and verbs after the test."""
    node, peer = pair
    for end, other in pair, reversed(pair):
        end.spawn(f"while :; do ping -q -i 0.02 -s 5000 {other.ip} || sleep 1; done")
    yield node
    node.wait_interface()
    forget_neighbours(*pair)
    reach(peer, node.ip)
    transfer(pair, MIB)
    transfer(Pair(peer, node), MIB)
    check(pair, "fence")


@both
@pytest.mark.parametrize("fault", ["fatal", pytest.param("pci-remove", marks=pytest.mark.full)])
def test_a_failed_card_comes_back(victim, fault):
    resets = victim.stats()["resets"]
    victim.fault(fault)
    if fault == "pci-remove":
        victim.wait_until("! ls /sys/class/infiniband | grep -q .")
        victim.fault("clear")
    wait_recovered(victim, resets)
    victim.wait_active()
    assert usage(victim, "held until a reset") == 0


@both
def test_unbinding_under_traffic_leaves_nothing(victim):
    resets = victim.stats()["resets"]
    victim.run(UNBIND)
    assert_forgotten(victim)
    assert victim.stats()["resets"] == resets
    victim.run(BIND)


@pytest.mark.full
@rust_only
def test_eth0_keeps_its_settings_over_a_reset(fabric, pair, victim):
    fabric.spent = True
    address, _ = (add_vlan(node, 100) for node in pair)
    pair.client.run("ip link set eth0 mtu 4000")
    victim.run("""
        ip link set eth0 mtu 4000 address 02:00:00:00:00:77
        ethtool -G eth0 rx 128; ethtool -C eth0 rx-usecs 20; ethtool -X eth0 weight 0 1
        ethtool -A eth0 rx off tx off; dcb pfc set dev eth0 prio-pfc 3:on
        dcb app add dev eth0 dscp-prio 26:3; ethtool -s eth0 speed 25000 autoneg off
    """)
    victim.wait_until("grep -qx 25000 /sys/class/net/eth0/speed")
    state = """
        cd /sys/class/net/eth0; cat ifindex mtu address speed; ibv_devinfo | grep active_mtu
        for option in g c x a; do ethtool -$option eth0; done
        dcb pfc show dev eth0 prio-pfc; dcb app show dev eth0
    """
    before, resets = victim.run(state).stdout, victim.stats()["resets"]
    victim.run(RESET)
    wait_recovered(victim, resets)
    victim.wait_active()
    assert victim.run(state).stdout == before
    gid_index(victim, address, "eth0.100")
    reach(pair.client, address)
    check(pair, "fence", address=address)


@pytest.mark.full
@both
@pytest.mark.parametrize(
    "change",
    ["ip link set {0} down; ip link set {0} up", "ethtool -L {0} combined 1"],
    ids=["restart", "channels"],
)
def test_a_failed_command_during_a_change(pair, change):
    node, peer = pair
    name = node.interface
    restore = f"""
        ethtool -L {name} combined 2
        ip address replace {node.ip6}/64 dev {name} nodad; ip link set {name} up
    """
    resets, index = node.stats()["resets"], attribute(node, "ifindex")
    for nth in itertools.count(1):
        before = node.stats()["injected"]
        node.fault(f"cmd-fail {nth}")
        node.run(change.format(name), check=False)
        node.fault("clear")
        node.run(restore)
        if node.stats()["injected"] == before:
            break
    assert nth > 8
    reach(node, peer.ip)
    assert (node.stats()["resets"], attribute(node, "ifindex")) == (resets, index)
    node.run(UNBIND)
    assert_forgotten(node)
    node.run(BIND)
    node.wait_interface()
    forget_neighbours(peer)
