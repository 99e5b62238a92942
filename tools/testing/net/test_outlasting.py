# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A reset of the card costs a node's interfaces only their carrier. Node 2 is under test."""

import pytest

from harness import Pair, Setup, wait_for
from harness.ethernet import add_vlan
from harness.faults import BIND, UNBIND, Log, wait_recovered
from harness.ipoib import MIB, add_child, attribute, forget_neighbours, reach, transfer, uptime
from harness.marks import on
from harness.verbs_check import check_locally

pytestmark = pytest.mark.debug_too
ENHANCED, ETHERNET = (Setup("rust,rust", profile=it, iommu=True) for it in ("cx6", "cx6-eth"))
on_each_kind = on("rust,rust", full=(ENHANCED, ETHERNET))
CONFIGURATION = """
    for where in '' '-n box'; do ip $where -d address; ip $where route; ip $where -6 route; done
    ethtool -g {0}; ethtool -l {0}; ethtool -c {0}
"""


def add_boxed_child(pair):
    """Gives node 2 a child interface in a namespace, and returns its address."""
    peer, node = pair
    address, name = "198.51.100.2", "eth0.100"
    node.defer("ip netns del box")
    # The child's link-local address is its parent's too.
    node.run("ip netns add box; ip netns exec box sysctl net.ipv6.conf.default.accept_dad=0")
    if node.interface == "eth0":
        for each in pair:
            add_vlan(each, 100)
    else:
        name = "child"
        peer.defer("ip address del 198.51.100.1/24 dev ib0")
        peer.run("ip address add 198.51.100.1/24 dev ib0")
        add_child(node, name, 0xFFFF, f"{address}/24")
        node.run("ip link set child type ipoib mode connected; ip link set child mtu 9000")
    node.defer(f"ip -n box link del {name}")
    node.run(f"""
        ip link set {name} netns box
        ip -n box address add {address}/24 dev {name}; ip -n box link set {name} up
        ip -n box route add 203.0.113.0/24 via 198.51.100.1
    """)
    reach(peer, address)
    return address


def configuration(node):
    node.wait_until("! { ip address; ip -n box address; } | grep -q 'tentative\\|NO-CARRIER'")
    node.wait_until("ip -n box -6 address | grep -q fe80")
    return node.run(CONFIGURATION.format(node.interface)).stdout


@on_each_kind
def test_a_transfer_and_all_settings_outlast_a_fatal_error(pair):
    peer, node = pair
    name = node.interface
    # The child then gets a QPN that a driver does not come upon by starting anew.
    check_locally(node, "fence")
    boxed = add_boxed_child(pair)
    node.defer(f"ip route del 10.1.0.0/16; ip link set {name} mtu {attribute(node, 'mtu')}")
    node.run(f"ip link set {name} mtu 1400; ip route add 10.1.0.0/16 via {peer.ip}")
    before, resets = configuration(node), node.stats()["resets"]

    # The sender goes on until the card is back, so the fault strikes amid its data.
    receiver, port = node.serve("exec socat -u TCP-LISTEN:{port} EXEC:cksum,nofork")
    peer.defer("rm -f /tmp/enough /tmp/sent")
    sender = peer.spawn(f"""
        until [ -e /tmp/enough ]; do head -c 20000 /dev/urandom; sleep 0.02; done |
            tee /tmp/sent | socat -u - TCP:{node.ip}:{port}
        cksum </tmp/sent
    """)
    peer.wait_until("[ $(stat -c %s /tmp/sent) -gt 100000 ]")
    packets = int(attribute(node, "statistics/rx_packets"))
    node.fault("fatal")
    wait_recovered(node, resets)
    peer.run("touch /tmp/enough")
    assert receiver.wait().stdout == sender.wait().stdout

    assert configuration(node) == before
    assert int(attribute(node, "statistics/rx_packets")) > packets
    reach(peer, boxed)
    node.run(f"ping -c1 -w60 {peer.ip6}")


@pytest.mark.full
@on(Setup("rust,rust", cards="1,2"))
def test_a_bond_keeps_its_ports(fabric, pair):
    peer, node = pair
    fabric.spent = True
    node.run(f"""
        modprobe bonding max_bonds=0; ip link add bond0 type bond mode active-backup miimon 100
        ip address flush dev ib0
        for port in ib0 ib1; do ip link set $port down; ip link set $port master bond0; done
        ip address add {node.ip}/24 dev bond0; ip link set bond0 up
    """)
    all_up = "[ $(grep -c 'MII Status: up' /proc/net/bonding/bond0) = 3 ]"
    for card, survivor in (1, "ib1"), (2, "ib0"):
        node.wait_until(all_up)
        node.fault("pci-remove", card)
        node.wait_until(f"grep -qx {survivor} /sys/class/net/bond0/bonding/active_slave")
        transfer(Pair(peer, node), MIB)
        node.fault("clear", card)
    node.wait_until(all_up)


@on("rust,rust", full=(ENHANCED,))
def test_an_interface_can_be_changed_while_it_waits_and_goes_with_the_driver(pair):
    peer, node = pair
    log, index = Log(node), attribute(node, "ifindex")
    node.fault("pci-remove")
    node.wait_until("grep -q ^resetting /sys/class/net/ib0/no_carrier_reason")
    node.run("""
        ip link set ib0 down; ip link set ib0 type ipoib mode connected; ip link set ib0 up
        ethtool ib0; ethtool -i ib0; ethtool -S ib0; ip -s link
    """)
    assert "No such device" in node.run("ip link add link ib0 type ipoib", check=False).stderr
    node.fault("clear")
    node.wait_interface()
    assert (attribute(node, "ifindex"), attribute(node, "mode")) == (index, "connected")
    reach(peer, node.ip)

    node.fault("pci-remove")
    node.wait_until("grep -q ^resetting /sys/class/net/ib0/no_carrier_reason")
    node.run("rmmod mlx5_rs; test ! -e /sys/class/net/ib0")
    node.fault("clear")
    node.run(f"modprobe mlx5_rs; {UNBIND}; test ! -e /sys/class/net/ib0; {BIND}")
    node.wait_interface()
    forget_neighbours(peer)
    assert not log.lines("has not dropped")


@pytest.mark.full
@on(Setup("rust,rust", profile="cx6,cx6-eth", iommu=True))
def test_a_card_that_stays_away_takes_its_interfaces_with_it(fabric):
    fabric.spent = True
    fabric.nodes[0].run("ip link add link ib0 name child type ipoib")
    starts = {node: uptime(node) for node in fabric.nodes}
    for node in fabric.nodes:
        node.fault("pci-remove")
    for node, start in starts.items():
        wait_for(lambda node=node: node.run("ls /sys/class/net").stdout == "lo\n", "none", 200)
        assert uptime(node) > start + 120
    for node in fabric.nodes:
        node.fault("clear")
    for node in fabric.nodes:
        node.wait_interface()
