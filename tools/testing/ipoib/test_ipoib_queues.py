# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What the queues do to senders, to each other and to the CPUs."""

import json
import re

import pytest

from harness import Pair, wait_for
from harness.ipoib import (
    MIB,
    RUST_TRIO,
    counters,
    forget_neighbours,
    grown,
    on_rust,
    reach,
    reload,
    set_mode,
    transfer,
    with_connections,
)
from harness.marks import on
from harness.setup import GUARDED

# Prints how long each of some zero-copy sends waits to have its buffer back.
ZERO_COPY = b"""
import select, socket, sys, time
SO_ZEROCOPY, MSG_ZEROCOPY = 60, 0x4000000
with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as link:
    link.setsockopt(socket.SOL_SOCKET, SO_ZEROCOPY, 1)
    notices = select.poll()
    notices.register(link, 0)
    for _ in range(12):
        start = time.monotonic()
        link.send(bytes(8192), MSG_ZEROCOPY)
        notices.poll()
        link.recvmsg(0, 256, socket.MSG_ERRQUEUE)
        print(time.monotonic() - start)
"""

# Takes a stream, and prints how many of its packets it saw, and how many had been overtaken. It
# goes by IP's numbers, which unlike TCP's rise with every packet, so that a loss does not count.
ORDER = """
import socket, struct
SO_RCVBUFFORCE, IPV4 = 33, 0x800
tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 27)
tap.bind(("ib0", IPV4))
link, _ = socket.create_server(("", {port})).accept()
while link.recv(1 << 20):
    pass
tap.setblocking(False)
numbers = []
try:
    while True:
        length, number, port = struct.unpack("!2xHH16xH", tap.recv(24))
        if port == {port} and length > 100:
            numbers.append(number)
except BlockingIOError:
    print(len(numbers), sum((b - a) % 65536 > 32768 for a, b in zip(numbers, numbers[1:])))
"""

# Fills the connection to a dead peer, and then has a live one answer. Prints whether the answer
# came before the dead peer's connection had timed out.
PAST_THE_DEAD = b"""
import socket, sys
def errors():
    return open("/sys/class/net/ib0/statistics/tx_errors").read()
before = errors()
with socket.socket(type=socket.SOCK_DGRAM) as dead, socket.socket(type=socket.SOCK_DGRAM) as live:
    for _ in range(160):
        dead.sendto(bytes(200), (sys.argv[1], 9))
    live.connect((sys.argv[2], 9))
    live.settimeout(30)
    live.send(b"anybody?")
    try:
        live.recv(1)
    except (ConnectionRefusedError, TimeoutError):
        print(errors() == before)
"""

# Sends 400 packets as fast as it can: more than a connection takes, and fewer than its peer does.
BURST = b"""
import socket, sys
UDP_SEGMENT = 103
with socket.socket(type=socket.SOCK_DGRAM) as udp:
    udp.setsockopt(socket.SOL_UDP, UDP_SEGMENT, 600)
    for _ in range(4):
        udp.sendto(bytes(60000), (sys.argv[1], 9))
"""


def lift_bql_limits(node):
    """A queue that BQL has stopped frees its packets early, which would hide a fault."""
    script = "for file in /sys/class/net/ib0/queues/tx-*/byte*/limit_min; do echo {} >$file; done"
    node.defer(script.format(0))
    node.run(script.format(16 * MIB))


@with_connections()
@pytest.mark.parametrize("mode", ["datagram", "connected"])
def test_a_zero_copy_buffer_comes_back_without_further_traffic(pair, mode):
    node, peer = pair
    set_mode(node, mode)
    reach(node, peer.ip, "-s 9000")
    lift_bql_limits(node)
    _, port = peer.serve("exec socat -u TCP-LISTEN:{port} /dev/null")
    waits = node.run(f"python3 -IS - {peer.ip} {port}", stdin=ZERO_COPY).stdout.split()
    # Left to the driver's tick, all but the first would take a second, however idle the host.
    assert sorted(map(float, waits))[3] < 0.7


@on_rust
def test_a_stream_that_changes_cpus_stays_in_order(pair):
    node, peer = pair
    lift_bql_limits(node)
    steer = "cd /sys/class/net/ib0/queues; echo {} >tx-0/xps_cpus; echo {} >tx-1/xps_cpus"
    # The stack itself would move a busy stream once a second, whatever that does to the order.
    moves = "/proc/sys/net/core/txq_reselection_ms"
    node.defer(f"{steer.format(0, 0)}; echo {node.read(moves)} >{moves}")
    node.run(f"{steer.format(1, 2)}; echo 0 >{moves}")
    # Writes leave from the writer's CPU, and what acknowledgements release from the interrupt's.
    send = f"socat -b 16384 -u /dev/zero,readbytes={4 * MIB} TCP:{{server}}:{{port}}"
    for cpu in 0, 1:
        order, _ = Pair(peer, node).run(f"python3 -IS -c '{ORDER}'", f"taskset -c {cpu} {send}")
        seen, overtaken = map(int, order.stdout.split())
        assert seen >= 64
        assert overtaken == 0


@on(RUST_TRIO)
def test_a_dead_peer_holds_up_no_other_connection(fabric):
    live, node, dead = fabric.nodes
    node.defer("ethtool -L ib0 tx 2; fabric-wait 120 ib0")
    node.run("ethtool -L ib0 tx 1")
    set_mode(node, "connected")
    # A node can be so slow that the connection times out first, but not every time.
    for _ in range(5):
        for peer in live, dead:
            reach(node, peer.ip, "-M do -s 9000")
        before = counters(node)
        dead.fault("drop 100")
        answer = node.run(f"python3 -IS - {dead.ip} {live.ip}", stdin=PAST_THE_DEAD).stdout
        dead.fault("clear")
        if answer == "True\n":
            break
    assert answer == "True\n"
    assert grown(node, before)["tx_backlogged"] >= 160 - 128
    reach(node, dead.ip, "-M do -s 9000")


@on(RUST_TRIO)
def test_bursts_over_a_connection_lose_nothing(fabric):
    _, node, peer = fabric.nodes
    set_mode(node, "connected")
    reach(node, peer.ip, "-M do -s 9000")
    for _ in range(4):
        expected = counters(peer)["rx_connected"] + 400
        node.run(f"python3 -IS - {peer.ip}", stdin=BURST)
        wait_for(lambda total=expected: counters(peer)["rx_connected"] >= total, "all to arrive")


def interrupts(node):
    """The counts of each card's completion vectors, by card and vector."""
    lines = re.findall(r":((?: +\d+)+) .*comp(\d+)@(\S+)", node.read("/proc/interrupts"))
    return {(card, vector): sum(map(int, counts.split())) for counts, vector, card in lines}


@on(RUST_TRIO)
def test_two_cards_receive_on_different_vectors(fabric):
    peer, node, other = fabric.nodes
    node.after_test(lambda: forget_neighbours(peer, other))
    reload(node, "rust")
    node.defer("ip link set ib1 down")
    node.run("ip link set ib1 up")
    node.wait_until("grep -qx up /sys/class/net/ib1/operstate")
    before = interrupts(node)
    # Nobody answers these.
    peer.run("ping -b -q -c 100 -i 0.01 -W 0.1 192.0.2.255", check=False)
    growth = {key: count - before[key] for key, count in interrupts(node).items()}
    cards = {card for card, _ in growth}
    busiest = [max((key for key in growth if key[0] == card), key=growth.get) for card in cards]
    assert sorted(vector for _, vector in busiest) == ["0", "1"]


@on(GUARDED)
def test_connections_get_as_many_buffers_as_the_receive_ring(fabric, pair):
    node, peer = pair
    node.defer("ethtool -G ib0 rx 512; fabric-wait 120 ib0")
    set_mode(peer, "connected")
    start = fabric.trace.stat().st_size
    node.run("ethtool -G ib0 rx 48")
    reach(peer, node.ip, "-M do -s 9000")
    transfer(pair, MIB)
    lines = fabric.trace.read_bytes()[start:].splitlines()
    made = [json.loads(line) for line in lines if b'"CREATE_RMP"' in line and b'"card":1,' in line]
    assert re.findall(r"log_wq_sz\W+(\d+)", str(made)) == ["6"]
