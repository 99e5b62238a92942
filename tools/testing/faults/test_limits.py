# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Running out of MKeys, UARs, QPs, multicast groups and locked memory, on a card that has few."""

import re

import pytest

from harness import Pair, Setup
from harness.faults import Log, Scenario, holdings, usage, wait_clean, warm_up
from harness.ipoib import add_child, reach
from harness.marks import on, pairings
from harness.verbs_check import check, check_locally, lid

# Node 1 has the Rust driver and node 2 the stock one.
small = on(Setup("rust,stock", profile="small"))
stock_then_rust = pytest.mark.parametrize("number", [2, 1], ids=["stock", "rust"])


def assert_explained(log, what, limit):
    lines = log.lines("mlx5_rs")
    assert 1 <= len(lines) <= 4
    for line in lines:
        assert re.search(
            rf"out of {what} for verbs-check \(pid \d+\): .*limit is {limit}.*\. \w", line
        )


def roles(fabric, number):
    """The node under test, as the client of the other."""
    return Pair(fabric.nodes[2 - number], fabric.nodes[number - 1])


@pytest.mark.full
@small
@stock_then_rust
def test_mkeys_run_out(fabric, number):
    pair = roles(fabric, number)
    node = pair.client
    warm_up(node)
    log, before = Log(node), holdings(node)
    scenario = Scenario(pair, "mkeys_run_out")
    assert 1800 < scenario.reach("mkeys") < 2048
    if node.driver == "rust":
        assert_explained(log, "MKeys", 2048)
        assert usage(node, "memory keys") == node.stats()["objects"]["mkey"]
    scenario.finish()
    # The stock driver keeps every freed MKey in its cache, and so has none for an MW.
    fabric.spent = node.driver == "stock"
    if node.driver == "rust":
        wait_clean(node, before)


@pytest.mark.full
@small
def test_uars_run_out(fabric):
    counts = {}
    for node in reversed(fabric.nodes):
        warm_up(node)
        log, before = Log(node), holdings(node)
        scenario = Scenario(node, "uars_run_out")
        counts[node.driver] = scenario.reach("contexts")
        reach(roles(fabric, node.number).server, node.ip)
        scenario.finish()
    assert_explained(log, "UARs", 256)
    assert counts["rust"] >= counts["stock"] > 10
    wait_clean(node, before)


@pytest.mark.full
@small
@stock_then_rust
def test_qps_run_out(fabric, number):
    peer, node = roles(fabric, number)
    warm_up(node)
    log, before, injected = Log(node), holdings(node), node.stats()["injected"]
    assert re.search(r"max_qp:\s+1024\n", node.run("ibv_devinfo -v").stdout)
    node.fault("cmd-only MANAGE_PAGES")
    node.fault("cmd-fail 2")
    scenario = Scenario(node, "qps_run_out")
    assert 900 < scenario.reach("qps") < 1024
    assert node.stats()["injected"] == injected + 1
    assert "MT4115" in peer.run(f"smpquery nodedesc {lid(node)}").stdout
    if node.driver == "rust":
        assert log.lines(r"out of firmware pages .* wants 16 more")
        assert log.lines(r"out of QPs for verbs-check \(pid \d+\): .*limit is 1024")
        # The kernel can still make QPs.
        add_child(node, "spare", 0x8123, "198.51.100.1/24")
        node.run("ip link del spare")
    scenario.finish()
    if node.driver == "rust":
        wait_clean(node, before)


@on(Setup("rust,stock", profile="minimal"))
@pytest.mark.parametrize(
    ("stage", "what", "limit", "address"),
    [
        ("groups", "multicast groups", 1024, "2001:db8::76"),
        ("members", "places in a multicast group", 48, "2001:db8::77"),
    ],
    ids=["groups", "members"],
)
def test_processes_leave_multicast_for_ip(fabric, stage, what, limit, address):
    node, peer = fabric.nodes
    log = Log(node)
    scenario = Scenario(node, f"{stage}_run_out")
    assert 0.9 * limit < scenario.reach(stage) <= limit * 15 / 16
    node.defer(f"ip address del {address}/64 dev ib0")
    node.run(f"ip address add {address}/64 dev ib0 nodad")
    reach(peer, address)
    assert_explained(log, what, limit)
    scenario.finish()


@on("rust")
def test_locked_memory_runs_out(node):
    log = Log(node)
    limited = "ulimit -l 1024; setpriv --reuid=nobody --regid=nogroup --clear-groups"
    check_locally(node, "locked_memory_runs_out", limited)
    assert log.lines(r"out of locked memory for verbs-check \(pid \d+\).*limit is 1024 KiB.*ulimit")


@pairings("stock-rust", full=("rust-stock",))
@pytest.mark.parametrize("environment", ["", "IBV_FORK_SAFE=1"])
def test_fork_then_open(pair, environment):
    check(pair, "fork_then_open", environment)
