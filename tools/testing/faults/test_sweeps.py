# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Fails each firmware command and each allocation in turn, during load and during each verb."""

import dataclasses
import itertools
import re

import pytest

from harness import Setup
from harness.faults import (
    BIND,
    FUNCTION,
    UNBIND,
    Log,
    assert_forgotten,
    holdings,
    pinned_pages,
    usage,
    wait_clean,
)
from harness.marks import on
from harness.programs import program

# Without a subnet manager nothing else sends commands, and a small card starts quickly.
QUIET = Setup("rust", profile="small", sm=False)
DEBUG = dataclasses.replace(QUIET, kernel="debug", iommu=True, append="ib_core.recv_queue_size=64")
IS_BOUND = f"test -e /sys/bus/pci/devices/{FUNCTION}/driver"

every_and_some = pytest.mark.parametrize(
    ("setup", "step"),
    [
        pytest.param(QUIET, 1, id="every", marks=pytest.mark.full),
        *(
            pytest.param(
                dataclasses.replace(QUIET, profile=name), 1, id=name, marks=pytest.mark.full
            )
            for name in ("cx6", "cx6-eth")
        ),
        pytest.param(Setup("rust"), 17, id="some"),
    ],
)


@pytest.fixture
def unbound(node):
    node.run(UNBIND)
    yield node
    node.run(f"{IS_BOUND} || {BIND}")


def with_failed_command(node, nth, script):
    """Runs the script. Returns its result, or None if it did not come as far as command `nth`."""
    before = node.stats()["injected"]
    node.fault(f"cmd-fail {nth}")
    result = node.run(script, check=False)
    node.fault("clear")
    return result if node.stats()["injected"] > before else None


@every_and_some
def test_a_failed_command_during_load(unbound, step):
    for nth in itertools.count(step, step):
        result = with_failed_command(unbound, nth, BIND)
        # What the core's clients do may fail without failing the load.
        unbound.run(f"if {IS_BOUND}; then {UNBIND}; fi")
        assert_forgotten(unbound)
        if not result:
            break
    assert nth > 40
    unbound.run(f"{BIND}; {program('verbs-tour')}")


@every_and_some
def test_a_failed_command_during_a_verb(unbound, step):
    tour, resets = program("verbs-tour"), unbound.stats()["resets"]
    for nth in itertools.count(step, step):
        unbound.run(BIND)
        result = with_failed_command(unbound, nth, tour)
        assert not result or result.ok, f"command {nth}: {result}"
        assert usage(unbound, "held until a reset") == 0, f"command {nth}"
        assert pinned_pages(unbound) == 0, f"command {nth}"

        unbound.run(UNBIND)
        assert unbound.stats()["resets"] == resets, f"command {nth}"
        assert_forgotten(unbound)
        if not result:
            break
    assert nth > 40


def address_range(node, owner):
    """The code of a module, or the two functions through which all Rust code allocates."""
    if owner == "rust":
        symbols = node.run("grep -m2 -A1 ' rust_helper_kv*realloc_node_align$' /proc/kallsyms")
        starts = [int(line.split()[0], 16) for line in symbols.stdout.splitlines()]
        return starts[0], starts[-1]
    size = int(node.run(f"awk '$1 == \"{owner}\" {{print $2}}' /proc/modules").stdout)
    text = int(node.read(f"/sys/module/{owner}/sections/.text"), 16)
    return text, text + size


def aim_allocation_failures(node, owner):
    """Lets fail-nth count only Rust's allocations, or those that C makes for a module."""
    rust = address_range(node, "rust")
    require, reject = (rust, (0, 0)) if owner == "rust" else (address_range(node, owner), rust)
    # One frame more would reach the records of the DMA checker, which then turns itself off,
    # and the pages of DMA buffers, each of which already fails with its list of pages.
    for kind, depth in ("failslab", 8), ("fail_page_alloc", 8 if owner == "rust" else 7):
        node.run(f"""
            cd /sys/kernel/debug/{kind}
            echo N >ignore-gfp-wait; echo 0 >verbose; echo {depth} >stacktrace-depth
            echo {require[0]:#x} >require-start; echo {require[1]:#x} >require-end
            echo {reject[0]:#x} >reject-start; echo {reject[1]:#x} >reject-end
            [ ! -e min-order ] || {{ echo 0 >min-order; echo N >ignore-gfp-highmem; }}
        """)


@pytest.mark.full
@pytest.mark.debug_only
@on(DEBUG, dataclasses.replace(DEBUG, profile="cx6"))
@pytest.mark.parametrize("owner", ["rust", "mlx5_rs"])
def test_a_failed_allocation_during_a_verb(node, owner):
    tour = program("verbs-tour")
    node.run(tour)
    before = holdings(node)
    aim_allocation_failures(node, owner)
    # The log has no word of allocations with `__GFP_NOWARN`, whose callers have another way. Each
    # node of an XArray is one.
    for kind in "failslab", "fail_page_alloc":
        node.defer(f"echo 0 >/sys/kernel/debug/{kind}/verbose")
        node.run(f"echo 1 >/sys/kernel/debug/{kind}/verbose")
    log = Log(node)
    *calls, totals = node.run(f"{tour} allocations", 1800).stdout.splitlines()
    tours, retries = map(int, re.findall(r"\d+", totals))
    assert tours > 30
    assert retries > len(log.lines("FAULT_INJECTION")) / 2 > 10
    for verb in "open_with_cq", "ibv_resize_cq", "ibv_create_srq", "ibv_create_qp":
        assert f"refused {verb}" in calls
    wait_clean(node, before)


@pytest.mark.full
@pytest.mark.debug_only
@on(DEBUG)
@pytest.mark.parametrize("owner", ["rust", "mlx5_rs", "ipoib_rs"])
def test_a_failed_allocation_during_load(unbound, owner):
    aim_allocation_failures(unbound, owner)
    # Unbinding is mostly waiting for grace periods.
    unbound.run("echo 1 >/sys/kernel/rcu_expedited")
    refusals = 0
    for nth in itertools.count(1):
        left, *interface = unbound.run(f"""
            echo {nth} >/proc/self/fail-nth; {BIND} || true
            read left </proc/self/fail-nth; echo 0 >/proc/self/fail-nth; echo $left
            [ ! -e /sys/class/net/ib0 ] || echo ib0
            if {IS_BOUND}; then {UNBIND}; fi
        """).stdout.split()
        assert_forgotten(unbound)
        refusals += not interface
        if int(left):
            break
    print(f"{nth - 1} allocations failed, and {refusals} of them ended the load")
    assert refusals > 10
    unbound.run(f"{BIND}; {program('verbs-tour')}; test -e /sys/class/net/ib0")


@pytest.mark.full
@pytest.mark.debug_only
@on(dataclasses.replace(DEBUG, profile="cx6-eth"))
@pytest.mark.parametrize("owner", ["rust", "mlx5_rs"])
def test_a_failed_allocation_while_channels_open(node, owner):
    """Enhanced IPoIB has the same code, but opens them from a work, which fail-nth cannot reach."""
    node.run("ip link set eth0 down; ethtool -L eth0 combined 1; ethtool -G eth0 rx 16 tx 16")
    node.run("echo 1 >/sys/kernel/rcu_expedited")
    before = node.stats()["objects"]
    aim_allocation_failures(node, owner)
    refusals = 0
    for nth in itertools.count(1):
        left, status = node.run(f"""
            cd /sys/class/net/eth0; status=0
            echo {nth} >/proc/self/fail-nth; echo 0x1003 >flags || status=1
            read left </proc/self/fail-nth; echo 0 >/proc/self/fail-nth
            echo 0x1002 >flags; echo $left $status
        """).stdout.split()
        refusals += int(status)
        assert node.stats()["objects"] == before, f"allocation {nth}"
        if int(left):
            break
    assert refusals > 5
    node.run("ip link set eth0 up")
    node.wait_interface()
