# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The Rust driver's firmware layer: pages, overlapping commands, and a card that fails."""

import re

import pytest

from harness import wait_for
from harness.faults import (
    BIND,
    DEBUGFS,
    FUNCTION,
    QUERY,
    UNBIND,
    Log,
    assert_forgotten,
    holdings,
    usage,
    wait_clean,
    wait_recovered,
    warm_up,
)
from harness.marks import on
from harness.programs import program

pytestmark = on("rust")

HOLD_QPS = """python3 -u -c '
import signal
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.qp import QP, QPInitAttr
context = Context(name="mlx5_0")
pd, cq = PD(context), CQ(context, 16)
qps = [QP(pd, QPInitAttr(scq=cq, rcq=cq)) for _ in range(200)]
print("made")
signal.pause()'"""


@pytest.fixture
def running(node):
    """A node whose card works before the test and again after it."""
    node.wait_interface()
    yield node
    node.run(f"test -e /sys/bus/pci/devices/{FUNCTION}/driver || {BIND}")
    node.wait_interface()


def test_pages_are_lent_and_returned_on_request(running):
    def pages():
        return running.stats()["firmware_pages"]

    idle = pages()
    holder = running.spawn(HOLD_QPS)
    holder.wait_for_output("made")
    wait_for(lambda: pages() >= idle + 48, "pages for 200 QPs")
    holder.kill()
    wait_for(lambda: pages() <= idle + 16, "the pages to come back")


def test_a_slow_command_holds_up_no_other(running):
    resets = running.stats()["resets"]
    running.fault("cmd-only ALLOC_UAR")
    running.fault("cmd-late 3600")
    stuck = running.spawn("ibv_devinfo")
    running.wait_until(f"grep -q '^slot .*: ALLOC_UAR for' {DEBUGFS}/commands")
    assert "Gb/sec" in running.run(QUERY).stdout

    # The card's death ends the wait.
    running.fault("fatal")
    assert "PORT_ACTIVE" not in stuck.wait(check=False).stdout
    wait_recovered(running, resets)


@pytest.mark.full
def test_processes_cannot_take_the_command_slots_of_management_and_ip(running):
    resets = running.stats()["resets"]
    running.fault("cmd-only ALLOC_UAR")
    for count in range(1, 33):
        running.fault("cmd-late 3600")
        running.spawn("exec ibv_devinfo")
        running.wait_until(f"[ $(pgrep -c -r D -x ibv_devinfo) = {count} ]")
    attached = running.stats()["commands"]["ATTACH_TO_MCG"]
    running.run("ip address add 239.1.1.1/32 dev ib0 autojoin")
    wait_for(lambda: running.stats()["commands"]["ATTACH_TO_MCG"] > attached, "an MCG attach", 20)
    assert "Channel Adapter" in running.run("smpquery -D nodeinfo 0", timeout=20).stdout
    running.fault("fatal")
    wait_recovered(running, resets)


def test_a_card_that_is_slow_to_be_enabled_or_disabled_is_not_reset(running):
    resets = running.stats()["resets"]
    for command, script in ("DISABLE_HCA", UNBIND), ("ENABLE_HCA", BIND):
        injected = running.stats()["injected"]
        running.fault(f"cmd-only {command}")
        running.fault("cmd-late 3")
        running.run(script)
        assert running.stats()["injected"] == injected + 1
    assert running.stats()["resets"] == resets


def test_refused_pages_are_not_blamed_on_memory(running):
    log, before = Log(running), running.stats()
    running.fault("cmd-only MANAGE_PAGES")
    running.fault("cmd-fail 1")
    running.spawn(HOLD_QPS).wait_for_output("made")
    log.wait("MANAGE_PAGES was refused")
    assert running.stats()["injected"] == before["injected"] + 1
    assert not log.lines("out of firmware pages")
    # The model would not ask again.
    running.run(UNBIND)


def test_a_failure_that_repeats_is_logged_once_for_each_status(running):
    log = Log(running)
    running.fault("cmd-only QUERY_Q_COUNTER")
    counters = "/sys/class/infiniband/mlx5_0/ports/1/hw_counters"
    running.run(f"echo 0 >{counters}/lifespan")
    running.defer(f"echo 10 >{counters}/lifespan")
    for _ in range(6):
        running.fault("cmd-fail 1")
        assert not running.succeeds(f"cat {counters}/out_of_buffer")
    assert len(log.lines("QUERY_Q_COUNTER was refused")) == 3
    failures = running.read(f"{DEBUGFS}/failures")
    assert len(re.findall(r"QUERY_Q_COUNTER was refused: .*; 2 times, .* for cat", failures)) == 3


def test_commands_and_events_are_traced(running):
    tracing = "/sys/kernel/debug/tracing"
    running.run(f"mountpoint -q {tracing} || mount -t tracefs tracefs {tracing}")
    running.defer(f"echo 0 >{tracing}/events/mlx5_rs/enable")
    trace = running.run(f"echo 1 >{tracing}/events/mlx5_rs/enable; {QUERY}; cat {tracing}/trace")
    for pattern in (
        r"command: \S+ slot=\d+ opcode=0x805",
        "reply: .* status=0x0",
        "event: .*type=0xa",
    ):
        assert re.search(f"mlx5_rs_{pattern}", trace.stdout)


def test_a_dead_card_is_removed_under_its_users(running):
    running.spawn(HOLD_QPS).wait_for_output("made")
    running.fault("fatal")
    running.run(UNBIND)
    assert_forgotten(running)


def test_a_function_that_was_left_running_is_reset_first(running):
    running.run(UNBIND)
    log, resets = Log(running), running.stats()["resets"]
    config = f"/sys/bus/pci/devices/{FUNCTION}/config"
    running.run(f"printf '\\006' | dd of={config} bs=1 seek=4 conv=notrunc; {BIND}")
    log.wait("resetting a function that was left running")
    assert running.stats()["resets"] == resets + 1


def test_a_refused_destroy_is_repeated(running):
    warm_up(running)
    before, stats = holdings(running), running.stats()
    holder = running.spawn(HOLD_QPS)
    holder.wait_for_output("made")
    running.fault("cmd-only DESTROY_QP")
    running.fault("cmd-fail 20")
    holder.kill()
    wait_clean(running, before)
    after = running.stats()
    assert (after["injected"], after["resets"]) == (stats["injected"] + 1, stats["resets"])


@pytest.mark.parametrize("command", ["DESTROY_MKEY", "DETACH_FROM_MCG"])
def test_a_card_that_keeps_refusing_to_let_go_is_cut_off(running, command):
    log, resets = Log(running), running.stats()["resets"]
    running.fault(f"cmd-only {command}")
    running.fault("cmd-fail 1 --times 4")
    running.run(program("verbs-tour"), check=False)
    assert log.lines("the card has failed: it does not let go of an object")
    wait_recovered(running, resets)


def test_a_pd_that_stays_is_worth_no_reset(running):
    resets = running.stats()["resets"]
    running.fault("cmd-only DEALLOC_PD")
    running.fault("cmd-fail 1 --times 4")
    running.run(program("verbs-tour"))
    assert (usage(running, "held until a reset"), running.stats()["resets"]) == (1, resets)
    running.run(UNBIND)
    assert running.stats()["resets"] == resets + 1
    assert_forgotten(running)
