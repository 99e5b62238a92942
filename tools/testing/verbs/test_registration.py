# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Registering memory when the UMR QP, the firmware or the scheduler is in the way."""

import re

import pytest

from harness import Setup
from harness.faults import BIND, FUNCTION, UNBIND, Log, set_command_timeout
from harness.marks import on
from harness.verbs_check import check_locally

pytestmark = pytest.mark.debug_too

UNPRIVILEGED = "setpriv --reuid=65534 --regid=65534 --clear-groups"


@pytest.mark.full
@on("rust")
def test_a_starved_caller_resets_nothing(node):
    set_command_timeout(node, 4)
    log, resets = Log(node), node.stats()["resets"]
    check_locally(node, "starved_caller", UNPRIVILEGED)
    assert not log.lines("mlx5_rs")
    assert node.stats()["resets"] == resets


@on("rust")
def test_commands_register_memory_while_the_umr_qp_cannot_start(node):
    node.run(f"{UNBIND}; {BIND}")
    node.wait_ib0()
    log, injected = Log(node), node.stats()["injected"]
    node.fault("cmd-only RST2INIT_QP")
    node.fault("cmd-fail 1 --times 1000")
    check_locally(node, "registration_alone")
    assert node.stats()["injected"] > injected + 2
    assert len(log.lines("a UMR has failed")) == 1

    node.fault("clear")
    made = node.stats()["commands"]["CREATE_MKEY"]
    check_locally(node, "registration_alone")
    assert node.stats()["commands"]["CREATE_MKEY"] == made + 2


@pytest.mark.full
@on(Setup("rust", profile="stuck-umr"))
def test_a_umr_that_never_ends_resets_nothing(node):
    set_command_timeout(node, 4)
    log, before = Log(node), node.stats()
    check_locally(node, "registration_alone rc_data reregister_access")
    assert len(log.lines("the UMR QP has hung")) == 1
    assert node.stats()["resets"] == before["resets"]


@on(Setup("rust,stock", profile="minimal"))
def test_long_commands_take_turns_and_keep_no_mailboxes(node):
    def pooled_blocks():
        pools = node.read(f"/sys/bus/pci/devices/{FUNCTION}/pools")
        return sum(map(int, re.findall(r"^(?:mailboxes|long command) +\d+ +(\d+)", pools, re.M)))

    before = pooled_blocks()
    node.fault("cmd-only CREATE_MKEY")
    node.fault("cmd-late 2")
    tracing = "/sys/kernel/tracing"
    node.run(f"mountpoint -q {tracing} || mount -t tracefs none {tracing}")
    node.defer(f"echo 0 >{tracing}/events/mlx5_rs/enable")
    node.run(f"echo >{tracing}/trace; echo 1 >{tracing}/events/mlx5_rs/enable")
    check_locally(node, "long_region")
    sent = re.findall(
        r"(\d+\.\d+): mlx5_rs_command: .*opcode.0x200\b", node.read(f"{tracing}/trace")
    )
    first, second = map(float, sent)
    # The second process has waited for the answer that was late.
    assert second - first > 1.9
    assert pooled_blocks() < before + 64
