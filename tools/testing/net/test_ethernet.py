# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""eth0 as an operator sees it, and bad frames. Node 1 is under test."""

import json
import re

import pytest

from harness import Pair, wait_for
from harness.ethernet import add_vlan, against_stock, roce_pairings, rust_only, set_mtu
from harness.faults import BIND, FUNCTION, UNBIND, Log, assert_forgotten
from harness.ipoib import (
    MIB,
    attribute,
    counters,
    forget_neighbours,
    grown,
    reach,
    send_frames,
    transfer,
    wait_carrier,
)
from verbs import traffic

full = pytest.mark.full
pytestmark = pytest.mark.debug_too

EXPERIMENT = 'b"\\x88\\xb5"'
"""An EtherType that nothing else sends."""
HEADER = 'to + b"\\2\\0\\0\\0\\0\\1"'
STRANGER, GROUP = "02:00:00:00:00:77", "03:00:00:00:00:77"

# Prints the destination of each frame of that type.
LISTENER = b"""
import socket
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
    raw.bind(("eth0", 0x88B5))
    print("ready", flush=True)
    while (frame := raw.recv(64))[14:17] != b"end":
        print(frame[:6].hex(":"))
"""


def heard(pair, *addresses):
    """Which of these destinations the server takes frames for."""
    node, peer = pair
    listener = node.spawn("exec python3 -IS -", stdin=LISTENER)
    listener.wait_for_output("ready")
    frames = [
        f'bytes.fromhex("{address.replace(":", "")}") + own + b"..."' for address in addresses
    ]
    own = f'b"\\2\\0\\0\\0\\0\\1" + {EXPERIMENT}'
    send_frames(peer, node, f'(lambda own: [{", ".join(frames)}, to + own + b"end"])({own})')
    return listener.wait().stdout.split()[1:]


def wait_heard(pair, *expected):
    """The lists reach the card some time after the command has returned."""
    wait_for(lambda: heard(pair, STRANGER, GROUP) == list(expected), f"only {expected} to arrive")


def ethtool(node, option=""):
    return node.run(f"ethtool {option} eth0").stdout


@roce_pairings("rust-stock", "stock-rust")
def test_ip_works(pair):
    traffic.ping_with_fragments(pair)
    transfer(pair, 2 * MIB)
    transfer(pair, 2 * MIB, f"[{pair.server.ip6}]", "TCP6")


@against_stock
def test_names_and_the_link_agree_with_the_stock_peer(pair):
    def describe(node):
        return node.run("""
            cd /sys/class/net/eth0
            grep . type addr_len broadcast dev_port mtu flags speed duplex
            udevadm test-builtin net_id $PWD 2>/dev/null | grep ^ID_NET_NAME_[PS]
            ethtool eth0 | grep -oE '[0-9]+base|(Speed|Duplex|negotiation|detected):.*' | sort -u
            ethtool -i eth0 | grep -E 'firmware|bus'; ethtool -a eth0
        """).stdout

    node, peer = pair
    assert describe(node) == describe(peer)
    assert "Speed: 200000Mb/s" in describe(node)
    assert attribute(node, "address") in ethtool(node, "-P")


@against_stock
def test_jumbo_frames(pair):
    node, peer = pair
    for end in pair:
        set_mtu(end, 9000)
    reach(node, peer.ip, "-M do -s 8972 -p c0ffee")
    transfer(pair, 2 * MIB)
    transfer(Pair(peer, node), 2 * MIB)
    assert not node.succeeds("ip link set eth0 mtu 65000")


@against_stock
def test_vlans(pair):
    node, peer = pair
    address, peer_address = (add_vlan(end, 100) for end in pair)
    reach(node, peer_address, "-M do -s 1472")
    transfer(pair, 2 * MIB, address)
    transfer(Pair(peer, node), 2 * MIB, peer_address)


@against_stock
def test_address_lists_and_promiscuous_mode(pair):
    node = pair.server
    wait_heard(pair)
    for change, undo, expected in [
        (f"bridge fdb add {STRANGER} dev eth0 self", "del", [STRANGER]),
        (f"ip maddress add {GROUP} dev eth0", "del", [GROUP]),
        ("ip link set eth0 allmulticast on", "off", [GROUP]),
        ("ip link set eth0 promisc on", "off", [STRANGER, GROUP]),
    ]:
        node.run(change)
        wait_heard(pair, *expected)
        node.run(re.sub(r"\b(add|on)\b", undo, change))
        wait_heard(pair)


@full
@rust_only
def test_lists_too_long_for_the_card_let_everything_in(pair):
    def change(verb, prefix, count):
        lines = (
            f"fdb {verb} {prefix}:{n.to_bytes(2).hex(':')} dev eth0 self\n" for n in range(count)
        )
        pair.server.run("bridge -batch -", stdin="".join(lines).encode())

    for prefix, count, expected in [
        ("03:00:00:01", 1000, [GROUP]),
        ("02:00:00:01", 200, [STRANGER, GROUP]),
    ]:
        change("add", prefix, count)
        wait_heard(pair, *expected)
        change("del", prefix, count)
        wait_heard(pair)


@against_stock
def test_a_new_address_takes_the_place_of_the_old(pair):
    node, peer = pair
    old = attribute(node, "address")
    node.after_test(lambda: forget_neighbours(peer))
    node.defer(f"ip link set eth0 address {old}")
    node.run(f"ip link set eth0 address {STRANGER}")
    wait_for(lambda: heard(pair, STRANGER, old) == [STRANGER], "the new address alone")
    assert not node.succeeds(f"ip link set eth0 address {GROUP}")


@against_stock
def test_bad_frames_are_counted_and_dropped(pair):
    node, peer = pair
    set_mtu(peer, 9000)
    reach(node, peer.ip)
    before, errors = counters(node), int(attribute(node, "statistics/rx_length_errors"))
    listener = node.spawn("exec python3 -IS -", stdin=LISTENER)
    listener.wait_for_output("ready")

    node.fault("runt")
    # The second says that it has 1000 bytes.
    frames = f'[{HEADER} + {EXPERIMENT} + bytes(4000), {HEADER} + b"\\x03\\xe8" + bytes(100)]'
    send_frames(peer, node, frames)
    node.fault("corrupt 100")
    send_frames(peer, node, f"[{HEADER} + {EXPERIMENT} + bytes(100)]")
    wait_for(lambda: grown(node, before)["rx_crc_errors_phy"], "a damaged frame")
    node.fault("clear")

    send_frames(peer, node, f'[{HEADER} + {EXPERIMENT} + b"end"]')
    assert listener.wait().stdout == "ready\n"
    kinds = "undersize_pkts", "oversize_pkts", "in_range_len_errors"
    change = grown(node, before)
    assert [change[f"rx_{kind}_phy"] for kind in kinds] == [1, 1, 1]
    # Stock leaves out those that were too short.
    least = errors + (3 if node.driver == "rust" else 2)
    node.wait_until(f"[ $(cat /sys/class/net/eth0/statistics/rx_length_errors) -ge {least} ]")


@against_stock
def test_a_wrong_checksum_is_not_vouched_for(pair):
    node, peer = pair

    def errors():
        return int(node.run("nstat -asz UdpInCsumErrors").stdout.split()[2])

    _, port = node.serve("exec socat -u UDP-RECV:{port} /dev/null", "udp")
    before = errors()
    ip = "4500001e000040004011b6cbc0000202c0000201"
    send_frames(peer, node, f'[{HEADER} + bytes.fromhex("0800{ip}0009{port:04x}000a1234ffff")]')
    wait_for(lambda: errors() == before + 1, "UDP to find the error")


@against_stock
def test_rings_coalescing_and_pause(pair):
    node, peer = pair
    node.defer("ethtool -A eth0 rx on tx on")
    node.run("ethtool -G eth0 rx 256 tx 128; ethtool -A eth0 rx off tx on")
    if node.driver == "stock":
        node.run("ethtool -C eth0 adaptive-rx off")
    node.run("ethtool -C eth0 rx-usecs 50 rx-frames 8")
    assert re.findall(r"^[RT]X:\s+(\d+)", ethtool(node, "-g"), re.M)[2:] == ["256", "128"]
    assert re.search(r"rx-usecs:\s+50\nrx-frames:\s+8\n", ethtool(node, "-c"))
    assert re.search(r"RX:\s+off\nTX:\s+on", ethtool(node, "-a"))
    for wrong in "-G eth0 rx 100000", "-L eth0 combined 3", "-C eth0 rx-usecs 70000":
        assert not node.succeeds(f"ethtool {wrong}")
    node.wait_interface()
    transfer(pair, MIB)
    transfer(Pair(peer, node), MIB)


@full
@against_stock
def test_the_speed_can_be_chosen(pair):
    node, peer = pair
    node.after_test(node.wait_interface)
    node.defer("ethtool -s eth0 autoneg on")
    node.run("ethtool -s eth0 speed 25000 autoneg off")
    node.wait_until("grep -qx 25000 /sys/class/net/eth0/speed")
    assert "error" in node.run("ethtool -s eth0 speed 12345 autoneg off", check=False).stderr
    reach(node, peer.ip)


@against_stock
def test_priority_flow_control_and_dscp_trust(pair):
    node, peer = pair
    node.defer("dcb pfc set dev eth0 prio-pfc all:off; ethtool -A eth0 rx on tx on")
    node.run("ethtool -A eth0 rx off tx off; dcb pfc set dev eth0 prio-pfc all:off 3:on")
    pfc = json.loads(node.run("dcb -j pfc show dev eth0").stdout)
    assert pfc["prio_pfc"] == [priority == 3 for priority in range(8)]

    node.defer("dcb app flush dev eth0 dscp-prio")
    node.run("dcb app add dev eth0 dscp-prio 26:5")
    reach(node, peer.ip)
    before = counters(node)
    node.run(f"ping -c 3 -i 0.2 -w 60 -Q {26 << 2} {peer.ip}")
    assert grown(node, before)["tx_prio5_packets"] >= 3


@against_stock
def test_the_carrier_follows_the_cable(pair):
    node, peer = pair
    node.after_test(lambda: node.link(up=True))
    for up in False, True:
        node.link(up)
        wait_carrier(node, "eth0", up)
        node.wait_until(f"rdma link | grep -q 'state {'ACTIVE' if up else 'DOWN'}'")
    reach(node, peer.ip)


@full
@rust_only
def test_a_function_is_not_taken_unasked(node):
    override = f"/sys/bus/pci/devices/{FUNCTION}/driver_override"
    log = Log(node)
    node.run(f"{UNBIND}; echo >{override}; rmmod mlx5_rs; modprobe mlx5_rs")
    assert not node.succeeds(f"test -e /sys/bus/pci/devices/{FUNCTION}/driver || {BIND}")
    assert log.lines("Ethernet.*driver_override")
    assert_forgotten(node)
    node.run(f"echo mlx5_rs >{override}; {BIND}")
    node.wait_interface()
