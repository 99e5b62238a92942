# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Multicast groups, and changes of subnet manager."""

import re

import pytest

from harness import Pair, wait_for
from harness.faults import UNBIND, Log
from harness.ipoib import (
    RUST_TRIO,
    SIGNAL_SM,
    against_stock,
    attribute,
    counters,
    forget_neighbours,
    guid,
    on_three_nodes,
    reach,
    reload,
    restart,
    uptime,
    wait_carrier,
    wait_reason,
)
from harness.marks import on

# Sends to the groups 239.1.ROUND.*, joins them, and stays in them until it is killed.
MEMBER = b"""
import signal, socket, sys
own, batch, count = socket.inet_aton(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
with socket.socket(type=socket.SOCK_DGRAM) as udp:
    udp.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, own)
    for index in range(count):
        group = f"239.1.{batch}.{index}"
        udp.sendto(b"hello", (group, 9))
        udp.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(group) + own)
    print("joined", flush=True)
    signal.pause()
"""


def join(node, batch, count):
    script = "echo 200 >/proc/sys/net/ipv4/igmp_max_memberships; exec python3 -IS -"
    member = node.spawn(f"{script} {node.ip} {batch} {count}", stdin=MEMBER)
    member.wait_for_output("joined")
    return member


def wait_groups(node, count):
    """Waits until the subnet has this many groups of 239.1.0.0/16."""

    def groups():
        return node.run("saquery -t 5000 -g", check=False)

    wait_for(
        lambda: (listing := groups()).ok and listing.stdout.count("ffff::f01:") == count,
        f"{count} groups",
        timeout=240,
    )


@against_stock()
@pytest.mark.parametrize(
    ("group", "option"),
    [
        ("239.2.0.1", "ip-add-membership=239.2.0.1:ib0"),
        ("[ff05::77]", "ipv6-join-group=[ff05::77]:ib0"),
    ],
    ids=["ipv4", "ipv6"],
)
def test_a_sender_outside_the_group_reaches_its_members(pair, group, option):
    family = 6 if ":" in group else 4
    for sender, member in pair, pair[::-1]:
        listener, port = member.serve(f"socat -u 'UDP{family}-RECV:{{port}},{option}' -", "udp")
        send = f"echo hello | socat -u - 'UDP{family}-SENDTO:{group}:{port},so-bindtodevice=ib0'"
        listener.wait_until(lambda: sender.run(send) and "hello" in listener.output, "a datagram")  # noqa: B023
        listener.kill()


@against_stock()
@pytest.mark.parametrize(
    ("batches", "count"), [(1, 20), pytest.param(11, 100, marks=pytest.mark.full)]
)
def test_groups_are_left_after_churn(node, batches, count):
    for batch in range(batches):
        with join(node, batch, count):
            wait_groups(node, count)
        wait_groups(node, 0)


def send_to(node, group, port=9):
    node.run(f"echo {group} | socat -u - UDP4-SENDTO:{group}:{port},so-bindtodevice=ib0")


@pytest.mark.full
@against_stock()
@pytest.mark.parametrize("umcast", [0, 1])
def test_umcast_leaves_a_group_to_the_program_that_joined_it(pair, umcast):
    node, peer = pair
    taken, free = f"239.3.{umcast}.1", f"239.3.{umcast}.2"
    node.defer("echo 0 >/sys/class/net/ib0/umcast")
    node.run(f"echo {umcast} >/sys/class/net/ib0/umcast")
    # The port space 2 is IPoIB's. Once joined, the program would only spin.
    program = node.spawn(f"echo $$; exec stdbuf -oL mckey -p 2 -m {taken} -b {node.ip}")
    program.wait_for_output("joined dgid")
    node.run(f"kill -STOP {program.output.split()[0]}")
    options = ",".join(f"ip-add-membership={group}:ib0" for group in (taken, free))
    listener, port = node.serve(f"socat -u UDP4-RECV:{{port}},{options} -", "udp")

    def has_heard_thrice(group):
        for each in taken, free:
            send_to(peer, each, port)
        return listener.output.count(group) >= 3

    listener.wait_until(lambda: has_heard_thrice(free), "the other group's datagrams")
    if umcast:
        assert taken not in listener.output
    else:
        listener.wait_until(lambda: has_heard_thrice(taken), "this group's datagrams")


@pytest.mark.full
@pytest.mark.debug_too
@on(RUST_TRIO)
def test_unused_send_only_groups_expire_and_paths_stay(fabric):
    idle, node, busy = fabric.nodes
    restart(node)
    ping = node.spawn(f"ping {busy.ip}")
    ping.wait_for_output("bytes from")
    start = uptime(node)
    reach(node, idle.ip)
    send_to(node, "239.1.30.1")
    wait_groups(idle, 1)
    before = counters(node)
    assert before["paths"] == 2

    wait_groups(idle, 0)
    assert uptime(node) - start >= 60
    reach(node, idle.ip)
    assert counters(node)["path_queries"] == before["path_queries"]


def broadcast_lid(node):
    record = node.run("saquery -t 3000 MCMR --mgid ff12:401b:ffff::ffff:ffff", check=False).stdout
    return re.findall(r"mlid\.+(\w+)", record, re.IGNORECASE)[:1]


@pytest.mark.debug_too
@on("stock,stock", full=(RUST_TRIO,))
def test_broadcasts_are_heard_after_their_group_moves(pair):
    node = pair.server
    node.after_test(lambda: forget_neighbours(*pair))
    for each in pair:
        node.after_test(lambda each=each, original=each.ipoib: reload(each, original))
        reload(each, "rust")
    node.defer("fabric-sm start")
    before = broadcast_lid(node)
    partitions = b"First=0x0001,ipoib:ALL=full;\nDefault=0x7fff,ipoib:ALL=full;\n"
    node.run("cat >/tmp/moved.conf; fabric-sm start -P /tmp/moved.conf", stdin=partitions)
    wait_for(lambda: broadcast_lid(node) not in ([], before), "the group to move")
    for sender, hearer in pair, pair[::-1]:
        forget_neighbours(*pair)
        reach(sender, hearer.ip)


@pytest.mark.full
@pytest.mark.debug_too
@on(RUST_TRIO)
def test_leaving_without_a_subnet_manager_blames_no_card(fabric):
    manager, _, node = fabric.nodes
    fabric.spent = True
    for batch in range(4):
        join(node, batch, 200)
    wait_groups(manager, 800)
    manager.run(SIGNAL_SM.format("STOP"))
    log = Log(node)
    unbinding = node.spawn(f"echo $$; {UNBIND}")
    log.wait("still waiting for the device's users, or for the subnet manager")
    # A task shows no stack while it runs.
    stack = f"/proc/{unbinding.output.split()[0]}/stack"
    node.wait_until(f"grep -q mcast_remove_one {stack}")
    assert "ipoib_rs" not in node.read(stack)
    unbinding.wait(300)
    assert log.lines("has failed") == []


@against_stock()
def test_joins_outlast_a_paused_subnet_manager(pair):
    node, peer = pair
    reach(node, peer.ip)
    node.defer(SIGNAL_SM.format("CONT"))
    node.run(SIGNAL_SM.format("STOP"))
    with join(node, 20, 5):
        # Longer than a join waits for its answer.
        node.run(f"ping -c 10 -i 0.5 -w 60 {peer.ip}")
        node.run(SIGNAL_SM.format("CONT"))
        wait_groups(node, 5)
    wait_groups(node, 0)
    forget_neighbours(node, peer)
    reach(peer, node.ip6)


@on_three_nodes
def test_traffic_outlasts_a_change_of_subnet_manager(fabric):
    manager, node, peer = fabric.nodes
    options = b"sminfo_polling_timeout 1000\npolling_retry_number 2\n"
    peer.run("cat >/tmp/standby.conf; fabric-sm start -F /tmp/standby.conf", stdin=options)
    state = "sminfo -t 3000 -D 0 | grep -q SMINFO_{}"
    peer.wait_until(state.format("STANDBY"))
    reach(node, peer.ip)
    changes = attribute(node, "carrier_changes")
    ping = node.spawn(f"ping -i 0.01 {peer.ip}")
    ping.wait_for_output("icmp_seq=5 ")
    manager.run("fabric-sm stop")
    peer.wait_until(state.format("MASTER"))
    members = "saquery -t 3000 MCMR --smkey 1 --mgid ff12:401b:ffff::ffff:ffff | grep -c PortGid"
    wait_for(lambda: peer.run(members, check=False).stdout.strip() == "3", "all to rejoin")
    answered = ping.output.count("icmp_seq")
    ping.wait_until(lambda: ping.output.count("icmp_seq") > answered + 20, "more answers")
    numbers = {int(number) for number in re.findall(r"icmp_seq=(\d+) ", ping.kill().stdout)}
    assert attribute(node, "carrier_changes") == changes
    # The stock driver holds only three packets while it queries the SA for the path again.
    if node.ipoib == peer.ipoib == "rust":
        assert numbers >= set(range(1, max(numbers) - 10))

    lids = "".join(
        f"{guid(each)} {32 + each.number:#06x} {32 + each.number:#06x}\n\n" for each in fabric.nodes
    )
    peer.run("fabric-sm stop")
    manager.run("cat >/var/cache/opensm/guid2lid; fabric-sm start", stdin=lids.encode())
    node.wait_until("grep -qx 0x22 /sys/class/infiniband/mlx5_0/ports/1/lid")
    reach(node, peer.ip)
    reach(peer, node.ip6)
    Pair(node, peer).run("rping -s -p {port} -C 3", "rping -c -p {port} -a {server} -C 3 -V", "cm")


@on(RUST_TRIO)
def test_no_carrier_has_a_reason(fabric):
    node, peer, _ = fabric.nodes
    assert attribute(node, "no_carrier_reason") == "none"
    node.run("fabric-sm stop; ip link set ib0 down")
    assert attribute(node, "no_carrier_reason").startswith("down: ")
    node.run("ip link set ib0 up")
    wait_reason(node, "ib0", "no subnet manager: the join")
    node.link(up=False)
    wait_reason(node, "ib0", "cable: ")
    node.link(up=True)
    wait_reason(node, "ib0", "no subnet manager: the link is up")
    node.run("fabric-sm start")
    wait_carrier(node, "ib0")
    assert attribute(node, "no_carrier_reason") == "none"
    reach(node, peer.ip)
