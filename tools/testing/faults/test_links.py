# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Cables that lose packets or flap, a subnet manager that restarts, and a collector of metrics."""

import re
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv6Address

import pytest

from harness import Pair, Setup, wait_for
from harness.faults import BIND, UNBIND, Log, Scenario, holdings, wait_clean, warm_up
from harness.ipoib import SM_LOG, ask_for_sweep, guid, reach
from harness.marks import on, pairings
from harness.mpi import mpirun
from harness.programs import program
from harness.verbs_check import check

full = pytest.mark.full
stock_then_rust = on("stock,stock", "rust,rust")


@pairings("stock-rust", full=("stock-stock", "rust-stock"))
@pytest.mark.parametrize(
    ("fault", "count"),
    [("drop", "dropped"), pytest.param("corrupt", "crc_errors", marks=full)],
)
def test_rc_data_is_exact_on_a_bad_cable(pair, fault, count):
    before = pair.client.stats()[count]
    pair.client.fault(f"{fault} 2")
    check(pair, "rc_data")
    assert pair.client.stats()[count] > before + 10


@full
@stock_then_rust
@pytest.mark.parametrize("case", ["short_outage", "long_outage"])
def test_an_outage(fabric, case):
    writer, node = fabric.nodes
    node.after_test(lambda: node.link(True))
    scenario = Scenario(Pair(node, writer), case)
    scenario.reach("connected")
    node.link(False)
    scenario.go_on()
    scenario.reach("posted")
    node.link(True)
    scenario.finish()


def flap(pair, card=1):
    manager, node = pair
    state = f"/sys/class/infiniband/mlx5_{card - 1}/ports/1/state"
    node.link(False, card)
    node.wait_until(f"grep -q DOWN {state}")
    node.link(True, card)
    ask_for_sweep(manager)
    node.wait_active()


@full
@on("rust,rust")
def test_fifty_flaps(pair):
    node = pair.client
    warm_up(node)
    reach(node, pair.server.ip)
    before = holdings(node)
    for _ in range(50):
        flap(pair)
    node.wait_interface()
    reach(node, pair.server.ip)
    check(pair, "rc_data")
    wait_clean(node, before)


def watch(node, device="mlx5_0"):
    watcher = node.spawn(f"ibv_asyncwatch -d {device}")
    watcher.wait_for_output("async event FD")
    return watcher


def events(watcher):
    return re.findall(r"IBV_EVENT_(\w+) \(\d+\), port (\d+)", watcher.output)


@full
@on(Setup("stock,stock", cards="1,2"), Setup("rust,rust", cards="1,2"))
def test_flap_counters(pair):
    node = pair.client

    def downs(device):
        in_sysfs = node.read(f"/sys/class/infiniband/{device}/ports/1/counters/link_downed")
        queried = re.search(
            r"LinkDownedCounter:\.*(\d+)", node.run(f"perfquery -C {device}").stdout
        )
        assert int(in_sysfs) == int(queried[1])
        return int(in_sysfs)

    before = downs("mlx5_0"), downs("mlx5_1")
    first, second = watch(node, "mlx5_0"), watch(node, "mlx5_1")
    reach(pair.server, node.ip)
    ping = pair.server.spawn(f"ping -i 0.1 {node.ip}")
    for _ in range(5):
        flap(pair, card=2)
    assert (downs("mlx5_0"), downs("mlx5_1")) == (before[0], before[1] + 5)
    assert events(first) == []
    assert events(second).count(("PORT_ACTIVE", "1")) == 5
    answered = [int(number) for number in re.findall(r"icmp_seq=(\d+) ttl", ping.kill().stdout)]
    assert answered == list(range(1, len(answered) + 1)) != []


@full
@on("rust,stock,stock", "rust,stock,rust")
def test_sm_restart(fabric):
    rust, stock, idle = fabric.nodes
    watchers = [watch(node) for node in fabric.nodes]
    for node in rust, stock:
        node.defer("rm -f /tmp/enough /tmp/enough.running")
    with ThreadPoolExecutor() as pool:
        job = pool.submit(mpirun, Pair(rust, stock), f"{program('mpi-check')} /tmp/enough")
        try:
            wait_for(lambda: job.done() or rust.succeeds("test -e /tmp/enough.running"), "MPI", 900)
            rust.run(f"fabric-sm stop; rm {SM_LOG}; fabric-sm start; fabric-wait 120 subnet")
            wait_for(lambda: all(map(events, watchers)), "an event on every node")
            idle.link(False)
            # OpenSM asks only a port that it has forgotten to register again.
            rust.wait_until("[ $(saquery NR | grep -c 'NodeRecord dump') = 3 ]")
            idle.link(True)
        finally:
            rust.run("touch /tmp/enough")
        assert job.result().stdout.count("sent") == 2

    again = "CLIENT_REREGISTER", "1"
    assert events(watchers[0]) == events(watchers[1]) == [again]
    down, up = ("PORT_ERR", "1"), ("PORT_ACTIVE", "1")
    wait_for(lambda: len(events(watchers[2])) >= 5, "the last event")
    assert events(watchers[2]) == [again, down, down, again, up]
    for node in fabric.nodes:
        node.wait_interface()
        gid = IPv6Address("fe80::") + int(guid(node), 16)
        rust.wait_until(f"saquery -m 0xc000 --smkey 1 | grep -qF '{gid} ('")


@full
@stock_then_rust
def test_scraping(pair):
    manager, node = pair
    collector, port = node.serve(
        "prometheus-node-exporter --collector.disable-defaults --collector.infiniband"
        " --web.listen-address=:{port}"
    )
    fetch = f"busybox wget -qO- http://127.0.0.1:{port}/metrics"

    def scrape(state):
        node.wait_until(f"grep -q ^{state} /sys/class/infiniband/mlx5_0/ports/1/state")
        metrics = node.run(fetch).stdout
        assert 'node_scrape_collector_success{collector="infiniband"} 1' in metrics
        assert f'node_infiniband_state_id{{device="mlx5_0",port="1"}} {state}' in metrics
        assert 'node_infiniband_port_data_received_bytes_total{device="mlx5_0"' in metrics

    log = Log(node)
    manager.run("fabric-sm stop")
    node.link(False)
    scrape(1)
    node.link(True)
    scrape(2)
    manager.run("fabric-sm start")
    scrape(4)
    if node.driver == "stock":
        return

    injected = node.stats()["injected"]
    node.fault("cmd-only QUERY_VPORT_COUNTER")
    for _ in range(20):
        node.fault("cmd-fail 1")
        node.run(fetch)
    assert node.stats()["injected"] == injected + 20
    assert 1 <= len(log.lines("QUERY_VPORT_COUNTER")) <= 3

    scrapes = node.spawn(f"while {fetch} >/dev/null; do echo scraped; done")
    scrapes.wait_for_output("scraped")
    node.run(f"{UNBIND}; {BIND}")
    node.wait_interface()
    scrape(4)
    assert scrapes.running and collector.running
