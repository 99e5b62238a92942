# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Fails each firmware command and each allocation in turn, during load and during each verb."""

import itertools
import re

import pytest

from faults import (
    BIND,
    FUNCTION,
    UNBIND,
    assert_forgotten,
    holdings,
    pinned_pages,
    usage,
    wait_clean,
)
from harness import Setup
from harness.marks import on
from harness.programs import program

# Without a subnet manager nothing else sends commands, and a small card starts quickly.
QUIET = Setup("rust", profile="small", sm=False)
DEBUG = Setup("rust", profile="small", sm=False, kernel="debug", iommu=True)
IS_BOUND = f"test -e /sys/bus/pci/devices/{FUNCTION}/driver"

every_and_some = pytest.mark.parametrize(
    ("setup", "step"),
    [
        pytest.param(QUIET, 1, id="every", marks=pytest.mark.full),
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
    tour = program("verbs-tour")
    failed_destroys = 0
    for nth in itertools.count(step, step):
        unbound.run(BIND)
        result = with_failed_command(unbound, nth, tour)
        assert not result or result.ok, f"command {nth}: {result}"
        is_held = usage(unbound, "held until a reset") > 0
        failed_destroys += is_held
        assert is_held or pinned_pages(unbound) == 0, f"command {nth}"

        # The model counts a violation if the card is stopped with an object left.
        resets = unbound.stats()["resets"]
        unbound.run(UNBIND)
        assert unbound.stats()["resets"] == resets + is_held, f"command {nth}"
        assert_forgotten(unbound)
        assert pinned_pages(unbound) == 0
        if not result:
            break
    assert nth > 40
    assert step > 1 or failed_destroys > 10


def aim_allocation_failures(node, module):
    """Lets fail-nth count only the allocations that the module asks for."""
    size, start = node.run(
        f"awk '$1 == \"{module}\" {{print $2, $6}}' /proc/modules"
    ).stdout.split()
    text = int(node.read(f"/sys/module/{module}/sections/.text"), 16)
    for kind in "failslab", "fail_page_alloc":
        node.run(f"""
            cd /sys/kernel/debug/{kind}
            echo N >ignore-gfp-wait; echo 0 >verbose; echo 10 >stacktrace-depth
            echo {min(text, int(start, 16)):#x} >require-start
            echo {text + int(size):#x} >require-end
            [ ! -e min-order ] || {{ echo 0 >min-order; echo N >ignore-gfp-highmem; }}
        """)


@pytest.mark.full
@pytest.mark.debug_only
@on(DEBUG)
def test_a_failed_allocation_during_a_verb(node):
    tour = program("verbs-tour")
    node.run(tour)
    before = holdings(node)
    aim_allocation_failures(node, "mlx5_rs")
    tours, retries = map(int, re.findall(r"\d+", node.run(f"{tour} allocations", 1800).stdout))
    assert tours > 50
    assert retries > tours / 2
    wait_clean(node, before)


@pytest.mark.full
@pytest.mark.debug_only
@on(DEBUG)
@pytest.mark.parametrize("module", ["mlx5_rs", "ipoib_rs"])
def test_a_failed_allocation_during_load(unbound, module):
    aim_allocation_failures(unbound, module)
    for nth in itertools.count(1):
        left = unbound.run(f"""
            echo {nth} >/proc/self/fail-nth; {BIND} || true
            read left </proc/self/fail-nth; echo 0 >/proc/self/fail-nth; echo $left
            if {IS_BOUND}; then {UNBIND}; fi
        """).stdout
        assert_forgotten(unbound)
        if int(left):
            break
    assert nth > 10
    unbound.run(f"{BIND}; {program('verbs-tour')}; test -e /sys/class/net/ib0")
