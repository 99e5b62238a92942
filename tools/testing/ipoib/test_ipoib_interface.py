# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The interface as an operator sees it, and bad input."""

import re

import pytest

from harness import Pair, wait_for
from harness.ipoib import (
    MIB,
    MODULES,
    against_stock,
    attribute,
    counters,
    forget_neighbours,
    grown,
    on_rust,
    reach,
    reload,
    send_frames,
    transfer,
    waits_in,
)
from harness.marks import on
from harness.verbs_check import DEVICE, PORT

# Sends one datagram with the verbs, past the sender's own IPoIB. Takes a LID, a QPN and a length.
DATAGRAM = b"""
import sys
from pyverbs import addr, cq, device, enums, mr, pd, qp, wr
lid, qpn, length = (int(word, 0) for word in sys.argv[1:])
context = device.Context(name="mlx5_0")
send_pd, send_cq = pd.PD(context), cq.CQ(context, 4)
wanted = qp.QPInitAttr(enums.IBV_QPT_UD, scq=send_cq, rcq=send_cq, cap=qp.QPCap())
sender = qp.QP(send_pd, wanted, qp.QPAttr())
send_mr = mr.MR(send_pd, length, enums.IBV_ACCESS_LOCAL_WRITE)
send_mr.write(b"\\x08" + bytes(length - 1), length)
ah = addr.AH(send_pd, attr=addr.AHAttr(dlid=lid))
send_wr = wr.SendWR(num_sge=1, sg=[wr.SGE(send_mr.buf, length, send_mr.lkey)])
send_wr.set_wr_ud(ah, qpn, 0xB1B)
sender.post_send(send_wr)
while not send_cq.poll()[0]:
    pass
"""


def describe(node):
    return node.run(
        """cd /sys/class/net/ib0
        grep . type addr_len broadcast dev_port dev_id mtu flags pkey mode umcast speed duplex
        grep . tx_queue_len addr_assign_type; ls device/net device/infiniband
        udevadm test-builtin net_id $PWD 2>/dev/null | grep ^ID_NET_NAME"""
    ).stdout


@against_stock()
def test_names_and_files_agree_with_the_stock_peer(fabric, pair):
    node, peer = pair
    assert describe(node) == describe(peer)
    gid = node.read("/sys/class/infiniband/mlx5_0/ports/1/gids/0").replace(":", "")
    flags = "00" if (node.ipoib, fabric.setup.profile) == ("stock", "cx6") else "80"
    assert re.fullmatch(f"{flags}.{{6}}{gid}", attribute(node, "address").replace(":", ""))
    assert "ipoib pkey 0xffff mode datagram umcast 0" in node.run("ip -d link show ib0").stdout


@against_stock()
def test_renaming_breaks_nothing(pair):
    node, peer = pair
    reach(node, peer.ip)
    ping = peer.spawn(f"ping -i 0.1 {node.ip}")
    node.defer("ip link set fabric0 name ib0; rdma dev set hca0 name mlx5_0")
    node.run("ip link set ib0 name fabric0; rdma dev set mlx5_0 name hca0")
    pair.run("rping -s -p {port} -C 3", "rping -c -p {port} -a {server} -C 3 -V", "cm")
    answered = ping.output.count("icmp_seq")
    ping.wait_until(lambda: ping.output.count("icmp_seq") > answered, "another answer")


@against_stock()
def test_ethtool_describes_and_coalesces(pair):
    node, peer = pair
    driver = node.run("ethtool -i ib0").stdout
    assert re.search(f"driver: .*{MODULES[node.ipoib]}", driver)
    assert f"firmware-version: {node.read(f'{DEVICE}/fw_ver')}" in driver
    assert re.search(r"bus-info: 0000:\w\w:\w\w\.0", driver)
    assert f"Speed: {node.read(f'{PORT}/rate').split()[0]}000Mb/s" in node.run("ethtool ib0").stdout
    node.defer("ethtool -C ib0 rx-usecs 0 rx-frames 0")
    node.run("ethtool -C ib0 adaptive-rx off", check=False)
    node.run("ethtool -C ib0 rx-usecs 50 rx-frames 8")
    assert re.search(r"rx-usecs:\s+50\nrx-frames:\s+8\n", node.run("ethtool -c ib0").stdout)
    assert not node.succeeds("ethtool -C ib0 rx-usecs 70000")
    before = counters(node)
    reach(node, peer.ip)
    assert counters(node)["rx_packets"] > before["rx_packets"]


@on("rust,stock")
def test_rings_and_queues_can_be_resized(pair):
    node, peer = pair
    node.defer("ethtool -G ib0 rx 512 tx 256; ethtool -L ib0 tx 2; fabric-wait 120 ib0")
    node.run("ethtool -G ib0 rx 64 tx 16; ethtool -L ib0 tx 1")
    assert re.findall(r"[RT]X:\s+(\d+)", node.run("ethtool -g ib0").stdout) == [
        "512",
        "256",
        "64",
        "16",
    ]
    for wrong in "-G ib0 tx 1", "-G ib0 rx 513", "-L ib0 tx 3":
        assert not node.succeeds(f"ethtool {wrong}")
    reach(node, peer.ip)
    transfer(pair, MIB)
    transfer(Pair(peer, node), MIB)


@against_stock()
def test_wrong_settings_are_refused(pair):
    node, peer = pair
    wrong = [
        *(f"echo '{value}' >mode" for value in ["", "fast", "connected x"]),
        *(f"echo '{value}' >create_child" for value in ["0", "0x8000", "0x10000", "-1", "key"]),
        "echo 0xffff >create_child",
        "echo 0x8555 >delete_child",
        "echo 0x8001 >pkey",
        "ip link set ib0 mtu 4093",
        "ip link set ib0 mtu 67",
        "ip link add link ib0 name bad type ipoib pkey 0",
        "ip link add link lo name bad type ipoib",
    ]
    if node.ipoib == "rust":
        wrong += ["echo yes >umcast", "ip link set ib0 type ipoib pkey 0x8001"]
    state = "cd /sys/class/net; ls; cat ib0/mode ib0/mtu ib0/pkey ib0/umcast"
    before = node.run(state).stdout
    tries = "\n".join(f'if ({command}); then echo "{command}"; fi' for command in wrong)
    assert node.run(f"cd /sys/class/net/ib0\n{tries}").stdout == ""
    node.run("ip link del ib0", check=False)
    assert node.run(state).stdout == before
    reach(node, peer.ip)


@against_stock()
def test_bad_packets_are_counted(fabric, pair):
    node, peer = pair
    reach(node, peer.ip)
    before = counters(node)
    refusals = send_frames(
        node, peer, '[to + b"\\x12\\x34\\0\\0data", to + b"\\x08" + bytes(3000)]'
    )
    assert refusals == ["Message too long"]
    # Stock's enhanced IPoIB shows no count of what ib_ipoib drops.
    if node.ipoib == "rust" or fabric.setup.profile == "cx4":
        assert counters(node)["tx_dropped"] == before["tx_dropped"] + 1

    damaged = "grep ^Ip: /proc/net/snmp | tail -n 1 | cut -d ' ' -f 5"
    errors = int(node.run(damaged).stdout)
    send_frames(peer, node, '[to + b"\\x08\\0\\0\\0", to + b"\\x08\\0\\0\\0" + b"\\xff" * 2044]')
    wait_for(lambda: int(node.run(damaged).stdout) > errors, "IP to count the damaged packet")
    if node.ipoib == "rust":
        assert counters(node)["rx_length_errors"] == before["rx_length_errors"] + 1
        refusals = send_frames(node, peer, '[to[:5], to, to + b"\\x08\\0\\0\\0"]')
        assert counters(node)["tx_malformed"] + len(refusals) == before["tx_malformed"] + 4
    reach(node, peer.ip)


@on_rust
def test_a_datagram_longer_than_the_group_allows_is_counted(pair):
    node, peer = pair
    lid = node.read("/sys/class/infiniband/mlx5_0/ports/1/lid")
    number = attribute(node, "address").replace(":", "")[2:8]
    errors = counters(node)["rx_length_errors"]
    peer.run(f"python3 - {lid} 0x{number} 4096", stdin=DATAGRAM)
    wait_for(lambda: counters(node)["rx_length_errors"] == errors + 1, "the datagram to be counted")
    reach(peer, node.ip)


@on("rust,stock")
@pytest.mark.full
def test_a_flood_of_unknown_destinations_is_forgotten(pair):
    node, peer = pair
    reach(node, peer.ip)
    frames = '(to[:16] + b"\\x7f" + n.to_bytes(3) + b"\\x08\\0\\0\\0data" for n in range(20000))'
    before = counters(node)
    send_frames(node, peer, frames, at_once=True)
    reach(node, peer.ip)
    wait_for(lambda: grown(node, before)["paths"] <= 0, "the unknown paths to expire", 600)
    change = grown(node, before)
    assert change["tx_unresolved"] == change["path_queries"] == change["path_failures"] == 20000


@on("rust,stock")
def test_reading_the_files_waits_for_no_other_change(node):
    node.defer("ip link del slow")
    node.fault("cmd-hang")
    adding = node.spawn("ip link add link ib0 name slow type ipoib")
    adding.wait_until(lambda: waits_in(node, "rtnl_newlink"), "the change to hang")
    files = node.run("cd /sys/class/net/ib0; cat mode pkey umcast no_carrier_reason", timeout=10)
    assert files.stdout.split() == ["datagram", "0xffff", "0", "none"]
    assert adding.running
    node.fault("clear")
    adding.wait()


@on_rust
def test_loading_beside_the_stock_module_says_what_to_do(pair):
    node, peer = pair
    reload(node, "stock")
    assert not node.succeeds("modprobe ipoib_rs")
    assert "run 'rmmod ib_ipoib' first" in node.dmesg()
    reload(node, "rust")
    forget_neighbours(peer)
    reach(node, peer.ip)
