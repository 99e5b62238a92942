# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Datagram and connected mode, and the offloads."""

import re

import pytest

from harness import Pair, Setup
from harness.ipoib import (
    MIB,
    add_child,
    against_stock,
    attribute,
    counters,
    enhanced,
    forget_neighbours,
    on_rust,
    reach,
    reload,
    set_mode,
    transfer,
    wait_carrier,
    with_connections,
)
from harness.marks import on

SIZES = [
    pytest.param(2 * MIB, id="2MiB"),
    pytest.param(256 * MIB, id="256MiB", marks=pytest.mark.full),
]
LONGEST_PING = "-M do -s 65492"


def both_ways(pair, size):
    transfer(pair, size)
    transfer(Pair(pair.client, pair.server), size)


@pytest.mark.parametrize(
    ("setup", "ipoib"),
    [
        pytest.param(Setup(f"{provider},stock"), ipoib, id=f"{ipoib}-on-{provider}", marks=marks)
        for provider, ipoib, marks in [
            ("stock", "stock", pytest.mark.full),
            ("stock", "rust", ()),
            ("rust", "stock", ()),
            ("rust", "rust", ()),
        ]
    ],
)
def test_every_pairing_works_in_every_mode(pair, ipoib):
    node, peer = pair
    if ipoib != node.ipoib:
        node.after_test(lambda: forget_neighbours(peer))
        node.after_test(lambda original=node.ipoib: reload(node, original))
        reload(node, ipoib)
        forget_neighbours(peer)
    for ours in "datagram", "connected":
        for theirs in "datagram", "connected":
            set_mode(node, ours)
            set_mode(peer, theirs)
            reach(node, peer.ip, "-s 20000")
            reach(peer, node.ip6, "-s 20000")
            both_ways(pair, MIB)


@pytest.mark.full
@pytest.mark.parametrize(
    ("setup", "ipoib"),
    [(enhanced("rust,stock"), "stock"), (enhanced("stock,stock"), "rust")],
    ids=["stock-on-rust-cx6", "rust-on-stock-cx6"],
)
def test_only_the_rust_provider_gives_its_queues_to_either_module(pair, ipoib):
    node, peer = pair
    node.after_test(lambda: forget_neighbours(peer))
    node.after_test(lambda original=node.ipoib: reload(node, original))
    reload(node, ipoib)
    forget_neighbours(peer)
    assert node.succeeds("ethtool -x ib0") == (node.driver == "rust")
    add_child(node, "child", 0xFFFF, "10.1.60.1/24")
    wait_carrier(node, "child")
    reach(peer, node.ip6, "-s 20000")
    both_ways(pair, MIB)


@with_connections()
def test_connected_mode_carries_the_longest_packets(pair):
    node, peer = pair
    node.defer("ip link set ib0 type ipoib mode datagram")
    node.run("ip link set ib0 type ipoib mode connected")
    set_mode(peer, "connected")
    assert attribute(node, "mode") == "connected"
    assert attribute(node, "mtu") == "65520"
    assert not node.succeeds("ip link set ib0 mtu 65521")
    reach(node, peer.ip, LONGEST_PING)
    reach(peer, node.ip, LONGEST_PING)
    # Multicast stays on the UD QP.
    node.wait_until("ping -c 2 -W 3 -L ff02::1%ib0")

    node.run("echo datagram >/sys/class/net/ib0/mode")
    assert attribute(node, "mtu") == "2044"


@with_connections()
def test_a_peer_without_connected_mode_gets_datagrams(pair):
    node, peer = pair
    set_mode(node, "connected")
    node.defer(f"ip neigh del {peer.ip} dev ib0")
    node.run(f"ip neigh replace {peer.ip} dev ib0 lladdr 00{attribute(peer, 'address')[2:]}")
    reach(node, peer.ip)
    # The first is too long, and teaches the stack the path's MTU.
    reach(node, peer.ip, "-s 9000")
    assert "mtu 2044" in node.run(f"ip route get {peer.ip}").stdout
    transfer(Pair(peer, node), MIB)


@on("rust,stock", full=(enhanced("rust,rust"),))
def test_a_broken_connection_is_opened_again(pair):
    node, peer = pair
    set_mode(node, "connected")
    set_mode(peer, "connected")
    reach(node, peer.ip, LONGEST_PING)
    peer.run("ip link set ib0 down; ip link set ib0 up")
    peer.wait_interface()
    reach(node, peer.ip, LONGEST_PING)
    node.wait_until("ethtool -S ib0 | grep -qx ' *connections_in: 1'")
    assert counters(node)["connections_out"] == 1


@against_stock()
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("off", ["", "tso", "tx", "rx", "sg", "gro"])
def test_transfers_are_exact_with_each_offload_off(fabric, pair, off, size):
    node = pair.server
    features = node.run("ethtool -k ib0").stdout
    for name in "rx-checksumming", "tx-checksumming", "scatter-gather", "tcp-segmentation-offload":
        assert f"\n{name}: on" in features
    if off == "sg" and (node.ipoib, fabric.setup.profile) == ("stock", "cx4"):
        assert "tx-scatter-gather: on [fixed]" in features
    elif off:
        node.defer(f"ethtool -K ib0 {off} on")
        node.run(f"ethtool -K ib0 {off} off")
    before = counters(node)
    both_ways(pair, size)
    if node.ipoib == "rust":
        used = {name for name, count in counters(node).items() if count > before[name]}
        assert ("tx_tso_packets" in used) == (off not in ("tso", "tx", "sg"))
        assert ("tx_csum_offload" in used) == (off != "tx")
        assert ("rx_csum_offload" in used) == (off != "rx")


@with_connections()
@pytest.mark.parametrize("size", SIZES)
def test_transfers_are_exact_while_mode_and_mtu_change(fabric, pair, size):
    node = pair.server
    if node.ipoib == "stock":
        # ib_ipoib shares one WR between the modes, and a connection inherits its LSO.
        fabric.allow_violation("service type does not have its opcode")
    node.defer("echo datagram >/sys/class/net/ib0/mode; ip link set ib0 mtu 2044")
    set_mode(pair.client, "connected")
    changes = node.spawn(
        """cd /sys/class/net/ib0
        while :; do
            for step in connected 9000 65520 datagram 1500 2044; do
                case $step in [a-z]*) echo $step >mode;; *) echo $step >mtu;; esac
                echo $step; sleep 0.3
            done
        done"""
    )
    while changes.output.count("2044") < 2:
        assert changes.running, changes.output
        both_ways(pair, size)


def send_in_parallel(node, peer, streams):
    """Sends 1 MiB in each stream. iperf3 gives up when its results wait behind the data."""
    _, port = peer.serve(
        f"exec socat TCP-LISTEN:{{port}},fork,backlog={streams} EXEC:'wc -c',nofork"
    )
    stream = f"socat -b 131072 -t 600 OPEN:/dev/zero,readbytes={MIB}!!STDOUT TCP:{peer.ip}:{port}"
    received = node.run(f"for n in $(seq {streams}); do {stream} & done; wait", timeout=180)
    assert received.stdout.split() == [str(MIB)] * streams


@on_rust
def test_packets_share_doorbells_and_spread_over_queues(pair):
    node, peer = pair
    # On a slow link, TCP would hand over two segments at a time.
    burst = "/proc/sys/net/ipv4/tcp_min_tso_segs"
    node.defer(f"ethtool -K ib0 tso on; echo 2 >{burst}")
    node.run(f"ethtool -K ib0 tso off; echo 16 >{burst}")
    before, rung = counters(node), node.stats()["doorbells"]
    send_in_parallel(node, peer, streams=16)
    grown = {name: count - before[name] for name, count in counters(node).items()}
    assert 2 * grown["tx_doorbells"] < grown["tx_packets"]
    # The card also counts the doorbells that arm a CQ.
    assert grown["tx_doorbells"] <= node.stats()["doorbells"] - rung < grown["tx_packets"]

    limits = node.run("cat /sys/class/net/ib0/queues/tx-*/byte_queue_limits/limit").stdout.split()
    assert len(limits) == 2
    queues = re.findall(r"parent \S+.*\n Sent (\d+)", node.run("tc -s qdisc show dev ib0").stdout)
    assert len(queues) == 2
    assert all(int(sent) > MIB // 2 for sent in queues)
    assert any(int(limit) > 0 for limit in limits)
    node.wait_until("! grep -qvx 0 /sys/class/net/ib0/queues/tx-*/byte_queue_limits/inflight")
