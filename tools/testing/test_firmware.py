# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The Rust driver's firmware layer: pages, overlapping commands, and a card that fails."""

import pytest

from harness import wait_for
from harness.marks import on

pytestmark = on("rust")

DRIVER = "/sys/bus/pci/drivers/mlx5_rs"
FUNCTION = "0000:01:00.0"
UNBIND = f"echo {FUNCTION} > {DRIVER}/unbind"
BIND = f"echo {FUNCTION} > {DRIVER}/bind"
RESET = "echo 1 > /sys/class/infiniband/mlx5_0/device/reset"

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
    node.run(f"test -e {DRIVER}/{FUNCTION} || {BIND}")
    node.wait_ib0()


def assert_forgotten(node):
    stats = node.stats()
    assert (sum(stats["objects"].values()), stats["firmware_pages"]) == (0, 0)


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
    query = "cat /sys/class/infiniband/mlx5_0/ports/1/rate"
    running.fault("cmd-late 3600")
    running.run(f"({query} &) >/dev/null 2>&1")
    running.wait_until("grep -qs mlx5_rs /proc/[0-9]*/stack")
    assert "Gb/sec" in running.run(query).stdout

    # The card's death ends the wait, and a reset brings the card back.
    running.fault("fatal")
    running.wait_until("! pgrep -x cat")
    assert not running.succeeds(query)
    running.run(RESET)
    running.wait_ib0()
    assert running.stats()["resets"] > resets


def test_a_dead_card_is_removed_under_its_users(running):
    running.spawn(HOLD_QPS).wait_for_output("made")
    running.fault("fatal")
    running.run(UNBIND)
    assert_forgotten(running)


def test_a_failed_destroy_ends_in_a_reset(running):
    holder = running.spawn(HOLD_QPS)
    holder.wait_for_output("made")
    before = running.stats()
    running.fault("cmd-fail 20")
    holder.kill()
    wait_for(
        lambda: running.stats()["objects"]["qp"] == before["objects"]["qp"] - 199,
        "all QPs but one to go",
    )
    running.run(UNBIND)
    assert running.stats()["resets"] == before["resets"] + 1
    assert_forgotten(running)


@pytest.mark.parametrize(
    "nth",
    [pytest.param(nth, marks=() if nth % 7 == 0 else pytest.mark.full) for nth in range(1, 22)],
)
def test_a_failed_start_leaves_nothing(running, nth):
    running.run(UNBIND)
    running.fault(f"cmd-fail {nth}")
    assert not running.succeeds(BIND)
    assert_forgotten(running)
