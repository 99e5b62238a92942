# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Verbs and IP traffic between two nodes, for every pairing of drivers."""

import re

import pytest

from harness.ipoib import MIB, transfer
from harness.marks import pairings, quick_pairings
from harness.verbs_check import PORT, check, lid

from . import traffic

# Between them, these two have each driver in each role.
mixed = quick_pairings("rust-stock", "stock-rust")


@pairings()
def test_every_byte_arrives(pair):
    traffic.every_byte_arrives(pair)


@mixed
def test_errors_complete_as_on_stock(pair):
    traffic.errors_complete_as_on_stock(pair)


# Both ends do the same.
@quick_pairings("rust-stock")
@pytest.mark.parametrize(
    "command",
    [
        "ibv_rc_pingpong",
        "ibv_rc_pingpong -e",
        "ibv_rc_pingpong -s 65536",
        "ibv_rc_pingpong -s 65536 -g 0",
        "ibv_ud_pingpong",
    ],
)
def test_pingpong(pair, command):
    traffic.pingpong(pair, command)


@mixed
@pytest.mark.parametrize(
    ("program", "size"), [("ib_write_bw", 65536), ("ib_read_bw", 65536), ("ib_send_lat", 2)]
)
def test_perftest(pair, program, size):
    traffic.perftest(pair, program, size)


@mixed
def test_rping(pair):
    traffic.rping(pair)


@mixed
def test_the_subnet_is_seen_whole(fabric, pair):
    topology = pair.client.run("ibnetdiscover").stdout
    assert re.findall(r"^(Switch|Ca)\t", topology, re.MULTILINE) == ["Switch", "Ca", "Ca"]
    assert topology.count("4xEDR") == 4
    for node in pair:
        assert f"# lid {lid(node)} lmc 0" in topology
    manager = pair.client.run("sminfo").stdout
    assert f"sm lid {lid(fabric.nodes[0])} " in manager
    assert "SMINFO_MASTER" in manager


@pairings()
def test_ping_with_fragments(pair):
    traffic.ping_with_fragments(pair)


@quick_pairings("stock-rust")
def test_iperf3(pair):
    traffic.iperf3(pair)


# test_ipoib_modes.py has shorter transfers between the drivers.
@quick_pairings("rust-rust")
def test_64_mib_over_tcp(pair):
    transfer(pair, 64 * MIB)


# The client loses its cable. ib_ipoib can oops then (see harness/upstream.py), so a stock client is
# left to the long run.
@pairings("stock-rust", "rust-rust", full=("stock-stock", "rust-stock"))
def test_a_pulled_cable_stops_traffic_until_it_is_back(pair):
    server, client = pair
    watcher = client.spawn("exec ibv_asyncwatch")
    watcher.wait_for_output("async event FD")
    client.after_test(lambda: client.link(up=True))

    client.link(up=False)
    watcher.wait_for_output("IBV_EVENT_PORT_ERR")
    client.wait_until("grep -q 0 /sys/class/net/ib0/carrier")
    assert client.read(f"{PORT}/state {PORT}/phys_state") == "1: DOWN\n2: Polling"
    assert not server.succeeds(f"ping -c1 -W0.5 {client.ip}")

    client.link(up=True)
    watcher.wait_for_output("IBV_EVENT_PORT_ACTIVE")
    for source, destination in (client, server), (server, client):
        source.wait_until(f"ping -c1 -W1 {destination.ip} && ping -c1 -W1 {destination.ip6}")
    check(pair, "fence")
