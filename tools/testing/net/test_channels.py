# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The queues, RSS and offloads that enhanced IPoIB and Ethernet share. Node 1 is under test."""

import re

import pytest

from harness import Pair, Setup
from harness.ipoib import MIB, counters, forget_neighbours, grown, reach, transfer
from harness.marks import on

CPUS = 4


def _setups(drivers):
    return [Setup(drivers, profile=profile, cpus=CPUS) for profile in ("cx6", "cx6-eth")]


pytestmark = pytest.mark.full
both = on(*_setups("rust,stock"), *_setups("stock,stock"))
rust_only = on(*_setups("rust,stock"))

# Takes streams, and prints how many packets the thinnest had, and how many had been overtaken. It
# goes by IP's numbers, which unlike TCP's rise with every packet, so that a loss does not count.
SINK = """
import collections, selectors, socket, struct, sys
SO_RCVBUFFORCE, IPV4, streams = 33, 0x800, int(sys.argv[2])
tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 27)
tap.bind((sys.argv[1], IPV4))
listener, waiting = socket.create_server(("", {port})), selectors.DefaultSelector()
for _ in range(streams):
    waiting.register(listener.accept()[0], selectors.EVENT_READ)
while waiting.get_map():
    for key, _ in waiting.select():
        if not key.fileobj.recv(1 << 20):
            waiting.unregister(key.fileobj)
tap.setblocking(False)
flows = collections.defaultdict(list)
try:
    while True:
        length, number, source, port = struct.unpack("!2xHH14xHH", tap.recv(24))
        if port == {port} and length > 100:
            flows[source].append(number)
except BlockingIOError:
    late = sum((b - a) % 65536 > 32768 for n in flows.values() for a, b in zip(n, n[1:]))
    print(len(flows), min(map(len, flows.values())), late)
"""

# Stays on one CPU, since a sender that moves can overtake itself.
SOURCE = """
import os, socket, sys
os.sched_setaffinity(0, [0])
links = [socket.create_connection(("{server}", {port})) for _ in range(int(sys.argv[1]))]
for _ in range(16):
    for link in links:
        link.sendall(bytes(8192))
"""


def stream(pair, streams=16):
    """Returns how many packets each receive queue of the server took."""
    node = pair.server
    before = counters(node)
    sink, _ = pair.run(
        f"python3 -IS -c '{SINK}' {node.interface} {streams}",
        f"python3 -IS -c '{SOURCE}' {streams}",
        timeout=300,
    )
    flows, fewest, overtaken = map(int, sink.stdout.split())
    assert (flows, overtaken) == (streams, 0)
    assert fewest >= 2
    change = grown(node, before)
    return [change.get(f"rx{queue}_packets", 0) for queue in range(CPUS)]


def ethtool(node, option, settings=""):
    return node.run(f"ethtool {option} {node.interface} {settings}").stdout


def busy(counts):
    """Fewer are ARP and the like, which RSS leaves to the first queue."""
    return [queue for queue, count in enumerate(counts) if count >= 50]


@both
def test_sixteen_streams_reach_every_queue_in_order(pair):
    assert re.findall(r"Combined:\s+(\d+)", ethtool(pair.server, "-l")) == ["4", "4"]
    # The ports and the key are random. Once in 25 times, 16 flows miss one of four queues.
    assert any(busy(stream(pair)) == [0, 1, 2, 3] for _ in range(6))


@rust_only
def test_each_queue_interrupts_a_cpu_of_its_own(pair):
    def interrupts():
        lines = re.findall(r":((?: +\d+)+) .*comp(\d+)@", pair.server.read("/proc/interrupts"))
        return {int(vector): list(map(int, counts.split())) for counts, vector in lines}

    before = interrupts()
    stream(pair, 64)
    growth = [
        [b - a for a, b in zip(before[n], now, strict=True)] for n, now in interrupts().items()
    ]
    assert all(max(counts) > 0 for counts in growth)
    assert sorted(counts.index(max(counts)) for counts in growth) == [0, 1, 2, 3]


@both
def test_a_cpu_sends_on_the_queue_that_interrupts_it(pair):
    node = pair.server

    def interrupts(cpu):
        lines = re.findall(r":((?: +\d+)+) .*comp\d+@", node.read("/proc/interrupts"))
        return sum(int(counts.split()[cpu]) for counts in lines)

    def masks(count):
        queues = f"/sys/class/net/{node.interface}/queues"
        return [int(node.read(f"{queues}/tx-{queue}/xps_cpus"), 16) for queue in range(count)]

    assert sorted(masks(CPUS)) == [1, 2, 4, 8]
    for queue, mask in enumerate(masks(CPUS)):
        cpu = mask.bit_length() - 1
        before, interrupted = counters(node), interrupts(cpu)
        node.run(f"taskset -c {cpu} ping -q -A -c 60 {pair.client.ip}")
        assert grown(node, before)[f"tx{queue}_packets"] >= 60
        assert interrupts(cpu) - interrupted >= 20
    node.defer(f"ethtool -L {node.interface} combined {CPUS}")
    ethtool(node, "-L", "combined 2")
    assert sorted(masks(2)) == [0b0101, 0b1010]


@rust_only
def test_the_table_and_the_channels_decide_the_queue(pair):
    node = pair.server
    node.defer(f"ethtool -X {node.interface} default; ethtool -L {node.interface} combined 4")
    ethtool(node, "-X", "weight 0 0 1")
    assert busy(stream(pair)) == [2]
    assert not node.succeeds(f"ethtool -L {node.interface} combined 2")
    ethtool(node, "-X", "default")
    ethtool(node, "-L", "combined 2")
    assert busy(stream(pair, 32)) == [0, 1]


@rust_only
def test_the_key_decides_the_queue(pair):
    node = pair.server
    key = re.search(r"RSS hash key:\n(\S+)", ethtool(node, "-x"))[1]
    node.defer(f"ethtool -X {node.interface} hkey {key}")
    ethtool(node, "-X", "hkey " + ":".join(["00"] * 40))
    assert busy(stream(pair)) == [0]


@pytest.mark.debug_too
@both
def test_queues_change_under_traffic(pair):
    node, peer = pair
    name = node.interface
    rings = re.findall(r"^[RT]X:\s+(\d+)", ethtool(node, "-g"), re.MULTILINE)[2:]
    node.defer(f"ethtool -L {name} combined 4; ethtool -G {name} rx {rings[0]} tx {rings[1]}")
    # Stock's IPoIB has no -X.
    tables = f"ethtool -X {name} equal 1; ethtool -X {name} default"
    changes = node.spawn(f"""
        rm -f /tmp/enough
        until [ -e /tmp/enough ]; do for count in 1 3 2 4; do
            ethtool -L {name} combined $count; ethtool -G {name} rx $((256 << count % 2)) tx 256
            {tables if (node.driver, name) != ("stock", "ib0") else ""}
            echo changed; sleep 2
        done; done
    """)
    while changes.running and changes.output.count("changed") < 6:
        transfer(pair, 4 * MIB)
        transfer(Pair(peer, node), 4 * MIB)
    node.run("touch /tmp/enough")
    changes.wait()


@rust_only
@pytest.mark.parametrize("off", ["", "rx", "tx", "sg", "tso", "gro", "rxhash"])
def test_256_mib_arrive_whole(pair, off):
    """Half goes each way, and half over each version of IP."""
    node, peer = pair
    if off:
        node.defer(f"ethtool -K {node.interface} {off} on")
        ethtool(node, "-K", f"{off} off")
    reach(node, peer.ip6)
    before = counters(node)
    for way in pair, Pair(peer, node):
        transfer(way, 64 * MIB)
        transfer(way, 64 * MIB, f"[{way.server.ip6}]", "TCP6")
    change = grown(node, before)
    assert (change["rx_csum_offload"] > 1000) == (off != "rx")
    assert (change["tx_csum_offload"] > 1000) == (off != "tx")
    assert (change["tx_tso_packets"] > 100) == (off not in ("tx", "sg", "tso"))


@on(_setups("rust,stock")[0])
def test_enhanced_ipoib_can_be_turned_off(pair):
    node, peer = pair

    def load(options):
        node.run(f"rmmod mlx5_rs; modprobe mlx5_rs {options}")
        node.wait_interface()
        forget_neighbours(peer)
        reach(node, peer.ip)
        return node.succeeds("ethtool -x ib0")

    assert not load("enhanced_ipoib=0")
    assert load("")
