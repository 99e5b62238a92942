# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The MKey cache and UMRs, also when the UMR QP, the firmware or the scheduler is in the way."""

import json
import re
from collections import Counter

import pytest

from harness import Setup, wait_for
from harness.faults import (
    BIND,
    FUNCTION,
    UNBIND,
    Log,
    drain_mkey_cache,
    frmr_pools,
    set_command_timeout,
)
from harness.marks import on
from harness.verbs_check import check_locally

pytestmark = pytest.mark.debug_too

UNPRIVILEGED = "setpriv --reuid=65534 --regid=65534 --clear-groups"


def commands_for(node, cases):
    before = Counter(node.stats()["commands"])
    check_locally(node, cases)
    return Counter(node.stats()["commands"]) - before


@on("rust", full=("stock", Setup("rust", profile="cx6"), Setup("stock", profile="cx6")))
def test_relaxed_ordering_takes_the_fast_path(fabric, node):
    def cost():
        drain_mkey_cache(node)
        commands = commands_for(node, "relaxed_registrations")
        if (node.driver, fabric.setup.profile) == ("stock", "cx6"):
            # There stock needs more than the limit only to open and query the device.
            return commands["CREATE_MKEY"] + commands["DESTROY_MKEY"]
        return commands.total()

    # The subnet manager's sweeps and IPoIB may add commands of their own.
    wait_for(lambda: cost() < 40, "200 registrations for fewer than 40 commands", 30)


@on("rust")
def test_a_second_process_finds_the_cache_warm(node):
    check_locally(node, "relaxed_registrations")
    assert commands_for(node, "relaxed_registrations")["CREATE_MKEY"] == 0


@on("rust")
def test_the_cache_ages_down_to_what_is_pinned(node):
    def mkeys():
        return node.stats()["objects"]["mkey"]

    check_locally(node, "registration_alone")
    drain_mkey_cache(node)
    before = mkeys()
    node.after_test(lambda: (frmr_pools(node, "pin 1000 0"), frmr_pools(node, "age 60")))
    frmr_pools(node, "pin 1000 5")
    check_locally(node, "relaxed_registrations")
    assert frmr_pools(node, "count") == mkeys() - before == 6
    frmr_pools(node, "age 1")
    wait_for(lambda: mkeys() == before + 5, "the MKey to age")
    assert frmr_pools(node, "count") == 5


@pytest.mark.full
@on(Setup("rust", profile="cx6", trace=True), Setup("stock", profile="cx6", trace=True))
def test_no_command_carries_a_long_list(fabric, node):
    start = fabric.trace.stat().st_size
    check_locally(node, "eight_gib_of_small_pages", timeout=900)
    lines = fabric.trace.read_bytes()[start:].splitlines()
    made = [json.loads(line)["input"] for line in lines if b'"CREATE_MKEY"' in line]
    assert max(it["context"].get("translations_octword_size", 0) for it in made) >= 1 << 20
    assert not any(it.get("translations_octword_actual_size") for it in made)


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
    node.wait_interface()
    log, injected = Log(node), node.stats()["injected"]
    node.fault("cmd-only RST2INIT_QP")
    node.fault("cmd-fail 1 --times 1000")
    check_locally(node, "registration_alone")
    assert node.stats()["injected"] > injected + 2
    assert len(log.lines("a UMR has failed")) == 1

    node.fault("clear")
    made = node.stats()["commands"]["CREATE_MKEY"]
    check_locally(node, "registration_alone")
    # Ten registrations fill the cache: with two MKeys if the two processes overlap, or else one.
    assert node.stats()["commands"]["CREATE_MKEY"] - made in (1, 2)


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
