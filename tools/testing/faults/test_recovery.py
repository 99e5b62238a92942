# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A card that fails, hangs or goes, and a driver that comes back unaided.

Node 2 is under test. Node 1 runs OpenSM.
"""

import struct

import pytest

from harness import Setup, wait_for
from harness.faults import (
    BIND,
    DEBUGFS,
    FUNCTION,
    QUERY,
    UNBIND,
    Log,
    Scenario,
    assert_forgotten,
    holdings,
    pinned_pages,
    set_command_timeout,
    usage,
    wait_clean,
    wait_recovered,
    wait_unanswered,
    warm_up,
)
from harness.ipoib import reach
from harness.marks import on
from harness.programs import program
from harness.storage import mount_nfs
from harness.verbs_check import check

pytestmark = pytest.mark.debug_too

both = on("rust,rust")
full = pytest.mark.full
TIMEOUT = 4
"""Seconds that a command has on an impatient node."""


@pytest.fixture
def victim(pair):
    """Node 2, which carries verbs and IP traffic after the test, and has leaked nothing."""
    node = pair.client
    warm_up(node)
    before = holdings(node)
    yield node
    node.wait_interface()
    reach(pair.server, node.ip)
    check(pair, "flush")
    warm_up(node)
    wait_clean(node, before)


@pytest.fixture
def impatient(victim):
    """The victim, with a command time-out of TIMEOUT."""
    set_command_timeout(victim, TIMEOUT)
    warm_up(victim)
    return victim


def under_users(node, strike):
    """Calls `strike` under a verbs process and ib0, which must hear of it. Waits for recovery."""
    resets = node.stats()["resets"]
    scenario = Scenario(node, "device_goes")
    scenario.reach("device")
    flood = node.spawn("ping -q -i 0.05 192.0.2.1")
    strike()
    scenario.reach("fatal")
    wait_recovered(node, resets)
    scenario.finish()
    flood.kill()


@both
def test_a_fatal_error_is_reported_once_and_survived(victim):
    log = Log(victim)
    under_users(victim, lambda: victim.fault("fatal"))
    (report,) = log.lines("the card has failed")
    assert "asks for a reset; it reports an internal error (syndrome 0x1" in report


@full
@on(Setup("rust,rust", cards="1,2"))
def test_two_cards_come_back_under_their_names(fabric):
    victim = fabric.nodes[1]
    # Programs take the first device that they find, and that will be the other one.
    fabric.spent = True
    names = "ls -d /sys/bus/pci/devices/*/infiniband/* /sys/bus/pci/devices/*/net/*"
    victim.run("rdma dev set mlx5_1 name second")
    before = victim.run(names).stdout
    resets = [victim.stats(card)["resets"] for card in (1, 2)]
    for card in 2, 1:
        victim.fault("pci-remove", card)
    victim.wait_until("! ls /sys/class/infiniband | grep -q .")
    victim.fault("clear", 2)
    victim.wait_until("test -e /sys/class/infiniband/second")
    victim.fault("clear", 1)
    wait_recovered(victim, resets[0])
    assert victim.run(names).stdout == before


@both
def test_firmware_hang(fabric, impatient):
    fabric.allow_warning("NETDEV WATCHDOG")
    log = Log(impatient)

    def freeze():
        impatient.run("echo freezing >/dev/kmsg")
        impatient.fault("freeze")

    under_users(impatient, freeze)
    (report,) = log.lines("the card has failed")
    assert "its heartbeat has stopped" in report
    assert log.seconds_between("freezing", "the card has failed") > TIMEOUT


@both
def test_a_stalled_heartbeat_alone_resets_nothing(victim):
    log, resets = Log(victim), victim.stats()["resets"]
    victim.fault("stall")
    log.wait("the heartbeat has stopped, but commands work")
    assert victim.stats()["resets"] == resets


@full
@both
def test_slow_firmware_without_a_heartbeat_resets_nothing(victim):
    log, resets = Log(victim), victim.stats()["resets"]
    victim.fault("stall")
    victim.fault("cmd-delay 12000000")
    log.wait("the heartbeat has stopped, but commands work")
    nops = victim.stats()["commands"]["NOP"]
    wait_for(lambda: victim.stats()["commands"]["NOP"] > nops + 1, "two more slow answers")
    victim.fault("clear")
    assert victim.stats()["resets"] == resets


@full
@both
def test_fifty_seconds_of_silence_reset_nothing(pair, victim):
    log, resets = Log(victim), victim.stats()["resets"]
    reach(pair.server, victim.ip)
    victim.fault("stall")
    victim.fault("cmd-hang")
    query = victim.spawn(QUERY)
    wait_unanswered(victim, 50)
    pair.server.run(f"ping -c1 {victim.ip}")
    victim.fault("clear")
    assert "Gb/sec" in query.wait().stdout
    assert victim.stats()["resets"] == resets
    assert not log.lines("the card has failed|got no answer")


@both
def test_surprise_removal(victim):
    def remove():
        victim.fault("pci-remove")
        victim.run(f"echo 1 >/sys/bus/pci/devices/{FUNCTION}/remove")
        victim.fault("clear")
        victim.run("echo 1 >/sys/bus/pci/rescan")

    under_users(victim, remove)


@both
def test_a_bus_error(victim):
    log = Log(victim)
    port = victim.run(f"basename $(realpath /sys/bus/pci/devices/{FUNCTION}/..)").stdout
    slot, malformed_packet = int(port.split(":")[2][:2], 16), 1 << 18
    error = struct.pack("BBBI6I", 0, slot, 0, malformed_packet, *[0] * 6)
    victim.run("modprobe aer_inject")
    under_users(victim, lambda: victim.run("cat >/dev/aer_inject", stdin=error))
    log.wait("recovery successful")


@full
@both
def test_garbled_eqes_and_cqes(pair, victim):
    log, before = Log(victim), victim.stats()
    victim.fault("garble 20")
    flood = pair.server.spawn(f"ping -q -i 0.01 -s 3000 {victim.ip}")
    tours = victim.spawn(f"while :; do {program('verbs-tour')} || sleep 1; done")
    flood.wait_until(lambda: victim.stats()["injected"] > before["injected"] + 200, "more garbling")
    log.wait("matches no WQE")
    flood.kill()
    tours.kill()
    assert victim.stats()["resets"] == before["resets"]
    assert not log.lines("the card has failed")
    victim.run(UNBIND)
    victim.fault("clear")
    assert_forgotten(victim)
    victim.run(BIND)


@both
class TestCommandTimeout:
    def test_a_late_answer_gives_back_slot_and_object(self, impatient):
        node = impatient
        log, before, made = Log(node), holdings(node), node.stats()["commands"]["CREATE_QP"]
        node.fault("cmd-only CREATE_QP")
        node.fault("cmd-late 7")
        assert node.run(program("verbs-tour")).stdout == "1 tours, 1 retries\n"
        log.wait("CREATE_QP got no answer: ETIMEDOUT")
        node.wait_until(f"! grep -q CREATE_QP {DEBUGFS}/commands")
        assert node.stats()["commands"]["CREATE_QP"] == made + 4
        wait_clean(node, before)
        assert usage(node, "held until a reset") == 0

    def test_a_lost_interrupt_fails_nothing(self, impatient):
        injected = impatient.stats()["injected"]
        impatient.fault("lose-interrupts 3")
        assert impatient.run(program("verbs-tour")).stdout == "1 tours, 0 retries\n"
        assert impatient.stats()["injected"] == injected + 3

    def test_no_answer_in_any_slot_ends_in_a_reset(self, impatient):
        log, resets = Log(impatient), impatient.stats()["resets"]
        impatient.fault("cmd-hang")
        failures = impatient.run(f"for i in $(seq 40); do {QUERY} || echo failed & done; wait")
        assert failures.stdout.split() == ["failed"] * 40
        log.wait("the card has failed: its firmware answers no command")
        wait_recovered(impatient, resets)

    def test_unloading_works_without_answers(self, impatient):
        impatient.fault("cmd-hang")
        impatient.run(UNBIND)
        assert_forgotten(impatient)
        impatient.run(BIND)

    def test_a_destroy_that_never_ends_cuts_the_card_off(self, impatient):
        node = impatient
        log, resets = Log(node), node.stats()["resets"]
        node.fault("cmd-only DESTROY_MKEY")
        node.fault("cmd-late 3600")
        node.run(program("verbs-tour"), check=False)
        assert log.lines("the card has failed: it does not let go of an object")
        wait_recovered(node, resets)
        assert pinned_pages(node) == 0


@full
@both
def test_unbind_in_use(fabric, pair, victim):
    is_debug = fabric.setup.kernel == "debug"
    folder = mount_nfs(pair)
    victim.run("head -c 1M /dev/urandom >/tmp/data")
    copy = f"dd if=/tmp/data of={folder}/file bs=64k oflag=direct status=none"
    read = f"dd if={folder}/file bs=64k iflag=direct status=none | cmp - /tmp/data"
    round_ = f"{copy}; {read}; echo round"
    nfs = victim.spawn(f"until rm /tmp/enough 2>/dev/null; do {round_}; done; {round_}")
    nfs.wait_for_output("round")
    server, port = pair.server.serve("ib_write_bw -F -D 3600 -p {port}")
    sent = victim.stats()["tx_packets"]
    writer = victim.spawn(f"ib_write_bw -F -D 3600 -p {port} {pair.server.ip}")
    writer.wait_until(lambda: victim.stats()["tx_packets"] > sent + 20000, "RDMA writes")
    scenario = Scenario(victim, "device_goes")
    scenario.reach("device")
    victim.run("pkill -STOP -x verbs-check")

    # The core unmaps a process's UARs only after it has destroyed its QPs.
    fabric.allow_violation(r"UAR \d+ does not serve QP")
    log = Log(victim)
    victim.run(f"echo unbinding >/dev/kmsg; {UNBIND}; echo unbound >/dev/kmsg")
    # The debug kernel is ten times slower.
    assert log.seconds_between("unbinding", "unbound") < (100 if is_debug else 10)
    assert_forgotten(victim)
    victim.run("pkill -CONT -x verbs-check")
    scenario.reach("fatal")
    scenario.finish()
    writer.kill()
    server.kill()

    victim.run(f"{BIND}; touch /tmp/enough")
    nfs.wait(600)
    victim.run(f"umount {folder}")
