# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The Rust driver's firmware layer: pages, overlapping commands, and a card that fails."""

import re

import pytest

from faults import (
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
from harness import wait_for
from harness.marks import on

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
    node.wait_ib0()
    yield node
    node.run(f"test -e /sys/bus/pci/devices/{FUNCTION}/driver || {BIND}")
    node.wait_ib0()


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


def test_a_killed_process_leaves_its_command_behind(running):
    warm_up(running)
    before = holdings(running)
    running.fault("cmd-only ALLOC_UAR")
    running.fault("cmd-late 15")
    stuck = running.spawn("exec ibv_devinfo")
    running.wait_until(f"grep -q ALLOC_UAR {DEBUGFS}/commands")
    stuck.kill()
    running.wait_until("! pgrep -x ibv_devinfo")
    assert "ALLOC_UAR got no answer: EINTR" in running.read(f"{DEBUGFS}/failures")
    running.wait_until(f"! grep -q ALLOC_UAR {DEBUGFS}/commands")
    wait_clean(running, before)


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


def test_a_failed_destroy_ends_in_a_reset(running):
    holder = running.spawn(HOLD_QPS)
    holder.wait_for_output("made")
    before = running.stats()
    running.fault("cmd-only DESTROY_QP")
    running.fault("cmd-fail 20")
    holder.kill()
    wait_for(
        lambda: running.stats()["objects"]["qp"] == before["objects"]["qp"] - 199,
        "all QPs but one to go",
    )
    assert usage(running, "held until a reset") == 1
    running.run(UNBIND)
    assert running.stats()["resets"] == before["resets"] + 1
    assert_forgotten(running)
