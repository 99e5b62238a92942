# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Finding and keeping paths and groups, up to a whole subnet of them."""

import pytest

from harness import wait_for
from harness.ipoib import (
    RUST_TRIO,
    against_stock,
    attribute,
    counters,
    grown,
    reach,
    restart,
    send_frames,
    uptime,
    waits_in,
)
from harness.marks import on
from harness.process import PATIENCE

# Expressions for `send_frames`, of a number `n`. OpenSM goes by the GUID alone for any prefix in
# fe80::/10, so one port can stand for a subnet of them.
DATA = 'b"\\x08\\0\\0\\0data"'
ALIAS = "to[:8] + (n + 1).to_bytes(4) + to[12:]"
TO_PORT = f"{ALIAS} + {DATA}"
TO_GROUP = (
    f'bytes.fromhex("00ffffffff12401bffff0000000000000f090000")[:18] + n.to_bytes(2) + {DATA}'
)
SA_QUERIES = "path_queries", "joins"


def send_all(node, peer, frames, count, timeout=120, **options):
    """Sends `count` frames, and returns how the counters had grown when all had left."""
    before, on_cable = counters(node), node.stats()["tx_packets"]
    assert send_frames(node, peer, frames, timeout, **options) == []

    def is_over():
        now = grown(node, before)
        return now if now["tx_packets"] + now["tx_dropped"] >= count else None

    change = wait_for(is_over, "the packets to leave", timeout)
    assert change["tx_dropped"] == 0
    wait_for(lambda: node.stats()["tx_packets"] >= on_cable + count, "the card to send them")
    return change


@pytest.fixture
def quiet(pair):
    """A pair whose first node sends nothing unasked, and forgets the test's destinations."""
    node, peer = pair
    switch = "echo {} >/proc/sys/net/ipv6/conf/ib0/disable_ipv6"
    node.after_test(lambda: restart(node))
    node.defer(f"{switch.format(0)}; ip address replace {node.ip6}/64 dev ib0 nodad")
    node.run(switch.format(1))
    reach(node, peer.ip)
    return pair


@on("rust,stock")
def test_the_interfaces_behind_a_port_share_its_path(quiet):
    node, peer = quiet
    frames = f"((0x7F0000 + n).to_bytes(4) + to[4:] + {DATA} for n in range(12000))"
    assert send_all(node, peer, frames, 12000)["path_queries"] == 0


@on("rust,stock")
@pytest.mark.parametrize(
    ("ports", "groups"),
    [(1500, 300), pytest.param(49000, 4000, marks=pytest.mark.full)],
)
def test_many_destinations_lose_no_packet_and_are_resolved_once(fabric, quiet, ports, groups):
    node, peer = quiet
    # OpenSM would be busy with the leaving for minutes.
    fabric.spent = groups > 1000
    timeout = 120 + ports / 50
    to_ports = f"({TO_PORT} for n in range({ports}))"
    change = send_all(node, peer, to_ports, ports, timeout, at_once=True)
    assert change["path_queries"] == change["paths"] == ports

    # On a slow node, the first groups may have idled for too long when the last are joined.
    to_groups = f"({TO_GROUP} for n in range({groups}))"
    assert send_all(node, peer, to_groups, groups, timeout, at_once=True)["joins"] >= groups
    wait_for(lambda: not send_all(node, peer, to_groups, groups)["joins"], "all groups", timeout)

    both = f"(lambda n: {TO_PORT})(i), (lambda n: {TO_GROUP})(i % {groups})"
    arrived = peer.stats()["rx_packets"]
    frames = f"(frame for i in range({ports}) for frame in ({both}))"
    change = send_all(node, peer, frames, 2 * ports, timeout)
    assert [change[name] for name in SA_QUERIES] == [0, 0]
    wait_for(lambda: peer.stats()["rx_packets"] >= arrived + ports, "the packets to arrive")


@pytest.mark.full
@on("rust,stock")
def test_a_full_table_gives_up_idle_paths_first(quiet):
    node, peer = quiet
    for first in range(0, 70000, 5000):
        frames = f"({TO_PORT} for n in range({first}, {first + 5000}))"
        send_all(node, peer, frames, 5000, at_once=True)
        before = counters(node)
        reach(node, peer.ip)
    assert counters(node)["paths"] == 65536
    assert grown(node, before)["path_queries"] == 0


@pytest.mark.full
@pytest.mark.debug_too
@against_stock()
def test_an_idle_peer_stays_reachable_without_a_subnet_manager(fabric, pair):
    node, peer = pair
    fabric.spent = True
    reach(node, peer.ip)
    node.run("fabric-sm stop; ip neigh flush all")
    peer.run("ip neigh flush all")
    start = uptime(node)
    wait_for(lambda: uptime(node) > start + 75, "the peer to have idled")
    node.run(f"ping -c 3 -w 60 {peer.ip}")


@pytest.mark.full
@pytest.mark.debug_too
@on(RUST_TRIO)
def test_a_new_subnet_manager_is_asked_only_for_paths_in_use(fabric):
    manager, node, peer = fabric.nodes
    node.after_test(lambda: restart(node))
    frames = f"({TO_PORT} for n in range({{}}))"
    send_all(node, peer, frames.format(200), 200)
    before = counters(node)
    manager.run("fabric-sm start")
    wait_for(lambda: grown(node, before)["joins"], "the node to join again")
    node.wait_until("saquery -t 3000 -g >/dev/null")
    assert grown(node, before)["path_queries"] < 50

    before = counters(node)
    send_all(node, peer, frames.format(100), 100)
    wait_for(lambda: grown(node, before)["path_queries"] >= 100, "the paths to be checked")
    assert grown(node, before)["paths"] <= 2


@pytest.mark.full
@pytest.mark.debug_too
@on(RUST_TRIO)
@pytest.mark.parametrize(
    "header",
    [
        "08060000 0020 0800 14 04 0002",
        f"86dd0000 60000000 0030 3a ff {'00' * 32} 88{'00' * 23} 02030000",
    ],
    ids=["arp", "discovery"],
)
def test_a_path_is_checked_when_its_peer_speaks_from_another_lid(fabric, header):
    other, node, peer = fabric.nodes
    node.after_test(lambda: restart(node))
    for each in peer, other:
        reach(node, each.ip)
    to_alias = f"[{TO_PORT} for n in [0]]"
    send_all(node, peer, to_alias, 1)
    address = attribute(peer, "address").replace(":", "")
    claim = f'[to + bytes.fromhex("{header} {address[:16]} 00000001 {address[24:]}") + bytes(28)]'

    before = counters(node)
    send_all(peer, node, claim, 1)
    start = uptime(node)
    while uptime(node) < start + 6:
        send_all(node, peer, to_alias, 1)
    assert grown(node, before)["path_queries"] == 0

    send_all(other, node, claim, 1)
    wait_for(
        lambda: send_all(node, peer, to_alias, 1) and grown(node, before)["path_queries"],
        "the path to be asked for",
    )


@on("rust,stock")
def test_new_destinations_wait_for_no_firmware_command(quiet):
    node, peer = quiet
    node.defer("ip address del 239.9.9.9/32 dev ib0")
    node.fault("cmd-only ATTACH_TO_MCG")
    node.fault(f"cmd-late {min(12 * PATIENCE, 50):.0f}")
    node.run("ip address add 239.9.9.9/32 dev ib0 autojoin")
    wait_for(lambda: waits_in(node, "ib_attach_mcast"), "the command to hang")
    before = counters(node)
    send_frames(node, peer, f"[frame for n in [7] for frame in ({TO_PORT}, {TO_GROUP})]")

    def have_left():
        change = grown(node, before)
        return change["path_queries"] and change["joins"] and change["tx_packets"] >= 2

    wait_for(have_left, "the packets to leave")
    assert waits_in(node, "ib_attach_mcast")
    assert grown(node, before)["tx_dropped"] == 0
