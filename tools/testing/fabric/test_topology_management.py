# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A subnet that changes under its nodes, and one with a cluster's own configuration."""

import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from harness import CHECKOUT, Pair, Process, wait_for
from harness.ipoib import SM_LOG, attribute, reach
from harness.verbs_check import PORT, check, lid

from .subnet import (
    carry_traffic,
    manage_from,
    on_a_tree,
    restore_manager_later,
    show,
    stock_first,
)

in_a_cluster = stock_first(
    topology=str(CHECKOUT / "qemu/fabric/tests/data/two-racks.txt"),
    sm_files=Path(__file__).with_name("cluster"),
    pcap=True,
)
M_KEY = "-y 0x5ec2e7"


def both_ways(pair):
    return pair, Pair(pair.client, pair.server)


def start_stream(pair, options):
    """Writes from the client to the server until the process that it returns is killed."""
    command = f"exec ib_write_bw -F -p {{port}} -n 1000000 {options}"
    _, port = pair.server.serve(command)
    return pair.client.spawn(f"{command} {pair.server.ip}".replace("{port}", str(port)))


def wait_for_bytes(stream, node, vl, count):
    goal = node.stats()["lane_bytes"][vl] + count
    stream.wait_until(lambda: node.stats()["lane_bytes"][vl] > goal, f"traffic on VL {vl}")


@on_a_tree
def test_traffic_resumes_on_a_new_route(fabric, pair):
    for server, client in both_ways(pair):
        ends = "--route", str(client.number), str(server.number)
        # Its retries last for two minutes.
        with start_stream(Pair(server, client), "-u 22 -s 16384 -t 1") as stream:
            wait_for_bytes(stream, client, 0, 1 << 20)
            cable = show(fabric, *ends)["route"]["exits"][2]
            client.after_test(lambda at=cable: Process(fabric.folder, "link", at, "up").wait())
            Process(fabric.folder, "link", cable, "down").wait()
            wait_for(lambda ends=ends: show(fabric, *ends)["route"]["arrives"], "a new route")
            facts = show(fabric, *ends)
            assert cable in facts["down"]
            assert cable not in facts["route"]["exits"]
            wait_for_bytes(stream, client, 0, 1 << 20)
        carry_traffic(pair)
        Process(fabric.folder, "link", cable, "up").wait()
        client.wait_until("[ $(iblinkinfo | grep -c Active) = 32 ]")


def wait_for_master(pair, master):
    for node in pair:
        node.wait_until(f"sminfo | grep 'sm lid {lid(master)} .*SMINFO_MASTER'")
        assert int(node.read(f"{PORT}/sm_lid"), 16) == lid(master)


@on_a_tree
def test_a_standby_takes_over_and_hands_back_to_a_higher_priority(fabric, pair):
    restore_manager_later(fabric)
    (fabric.share / "quick.conf").write_text("sminfo_polling_timeout 3000\n")
    start = "fabric-sm start --config /share/quick.conf --priority"
    for first, second in both_ways(pair):
        manage_from(fabric, first, "--priority 5")
        second.run(f"{start} 1")
        first.wait_until(f"sminfo {lid(second)} | grep SMINFO_STANDBY")

        first.run("fabric-sm stop")
        wait_for_master(pair, second)
        carry_traffic(pair)

        first.run(f"{start} 9")
        wait_for_master(pair, first)
        first.wait_until(f"sminfo {lid(second)} | grep SMINFO_STANDBY")
        carry_traffic(pair)


@on_a_tree
def test_two_saturated_vls_share_a_link_by_their_weights(fabric, pair):
    restore_manager_later(fabric)
    # A packet takes 65 blocks.
    (fabric.share / "weights.conf").write_text("qos_vlarb_low 0:65,1:195,2:65\n")
    manage_from(fabric, pair.server, "--qos --config /share/weights.conf")
    for each in both_ways(pair):
        reach(each.client, each.server.ip)
        # Gigabytes are posted at once, so that a slow guest cannot let a VL run dry.
        options = "-s 8388608 -t 2048 -S"
        with start_stream(each, f"{options} 1") as one, start_stream(each, f"{options} 2") as two:
            wait_for_bytes(one, each.client, 1, 1 << 24)
            wait_for_bytes(two, each.client, 2, 1 << 24)
            before = each.client.stats()
            wait_for_bytes(two, each.client, 2, 1 << 27)
            after = each.client.stats()
        sent = [after["lane_bytes"][vl] - before["lane_bytes"][vl] for vl in (1, 2)]
        assert sent[0] / sent[1] == pytest.approx(3, rel=0.05)
        taken = after["fabric_time_ns"] - before["fabric_time_ns"]
        assert 8 * sum(sent) / taken == pytest.approx(100, rel=0.05)


@on_a_tree
@pytest.mark.parametrize("gigabits", [2.5, 40])
def test_a_qp_keeps_to_its_static_rate(pair, gigabits):
    for each in both_ways(pair):
        before = each.client.stats()
        limit = f"--rate_limit={gigabits} --rate_units=g --rate_limit_type=HW"
        each.run(f"ib_write_bw -F -s 1048576 -n 64 {limit} -p {{port}}")
        after = each.client.stats()
        sent = after["lane_bytes"][0] - before["lane_bytes"][0]
        taken = after["fabric_time_ns"] - before["fabric_time_ns"]
        assert 8 * sent / taken == pytest.approx(gigabits, rel=0.03)


@in_a_cluster
def test_traffic_crosses_a_narrow_path_under_another_prefix(pair):
    for node in pair:
        assert node.read(f"{PORT}/gids/0").startswith("fec0:0000:0000:1234:")
        assert "fe:c0:00:00:00:00:12:34" in attribute(node, "address")
        assert attribute(node, "mtu") == "1020"
        path = node.run(f"saquery --src-to-dst {lid(pair.server)}:{lid(pair.client)}").stdout
        # Exactly 1024 bytes and 5 Gb/s.
        assert re.search(r"mtu\.+0x83\s+rate\.+0x85", path)
    assert [node.read(f"{PORT}/rate")[:3] for node in pair] == ["56 ", "100"]
    carry_traffic(pair)
    for each in both_ways(pair):
        check(each, "rc_global_data")


@in_a_cluster
def test_the_clusters_pkeys_m_key_and_lmc_are_in_force(pair):
    server, client = pair
    tables = [node.run(f"cat {PORT}/pkeys/[0-3]").stdout.split() for node in pair]
    assert ["0x8010" in table for table in tables] == [True, False]
    for node, other in both_ways(pair):
        assert node.read(f"{PORT}/lid_mask_count") == "1"
        assert "MT4115" in node.run(f"smpquery {M_KEY} ND {lid(other) + 1}").stdout
        assert not node.succeeds(f"smpquery -t 200 ND {lid(other)}")
    server.wait_until(f"grep -a 'num:256 .*from LID:{lid(client)} ' {SM_LOG}")
    assert "1xDDR" in server.run(f"ibnetdiscover {M_KEY}").stdout
    assert re.search(
        r'^Ca\t1 "H-0002c903000b0032"', client.run(f"ibnetdiscover {M_KEY}").stdout, re.M
    )


def sls_and_vls(fabric, source, start, condition):
    capture = shutil.copy(fabric.pcap, fabric.folder / "snapshot.pcap").relative_to(CHECKOUT)
    condition = f"infiniband.lrh.slid in {{{source}..{source + 1}}} && {condition}"
    condition += f" && frame.time_epoch > {start:.3f}"
    command = [CHECKOUT / "qemu/guest/enter", "tshark", "-n", "-r", capture, "-Y", condition]
    command += ["-Tfields", "-einfiniband.lrh.sl", "-einfiniband.lrh.vl"]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return {tuple(int(field, 0) for field in line.split()) for line in lines}


@in_a_cluster
def test_the_policys_sls_are_on_the_wire(fabric, pair):
    start = time.time()
    carry_traffic(pair)
    for node in pair:
        ipoib, connected = "infiniband.deth.q_key == 0xb1b", "infiniband.bth.opcode < 32"
        assert sls_and_vls(fabric, lid(node), start, ipoib) == {(1, 2)}
        assert sls_and_vls(fabric, lid(node), start, connected) == {(2, 3)}
