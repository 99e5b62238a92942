# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""CQEs that match no WR of the kernel's. They cost their QP at most, and never the card."""

import pytest

from harness import Pair, wait_for
from harness.faults import Log
from harness.ipoib import MIB, reach, set_mode, transfer
from harness.marks import on
from harness.storage import NQN, connect_nvme, export_nvme
from harness.verbs_check import check, lid

pytestmark = pytest.mark.debug_too


def garble_until(node, percent, condition):
    """The card must not be blamed for it."""
    log, resets = Log(node), node.stats()["resets"]
    node.fault(f"garble {percent}")
    log.wait("matches no WQE")
    wait_for(condition, "enough garbled CQEs")
    node.fault("clear")
    assert not log.lines("the card has failed")
    assert node.stats()["resets"] == resets


@on("rust,rust")
@pytest.mark.parametrize("mode", ["datagram", pytest.param("connected", marks=pytest.mark.full)])
def test_management_and_ip_carry_on(fabric, pair, mode):
    peer, node = pair
    # ib0 keeps the SRQ of its connections, which later tests would count.
    fabric.spent = mode == "connected"
    for each in pair:
        set_mode(each, mode)
    again = "while :; do {{ {}; }} >/dev/null 2>&1 || true; done".format
    loads = [
        peer.spawn(f"ping -q -i 0.02 -s 3000 {node.ip}"),
        peer.spawn(again(f"smpquery -t 100 nodedesc {lid(node)}; perfquery -t 100 {lid(node)}")),
        node.spawn(again(f"smpquery -t 100 nodedesc {lid(peer)}; saquery -t 100")),
    ]
    goal = node.stats()["commands"].get("2RST_QP", 0) + 40
    garble_until(node, 50, lambda: node.stats()["commands"].get("2RST_QP", 0) > goal)
    for load in loads:
        load.kill()

    # The first asks through the SMI QP, and the second through the GSI QP.
    node.wait_until(f"smpquery nodedesc {lid(peer)} | grep -q MT4115")
    node.wait_until("saquery | grep -q NodeRecord")
    node.wait_interface()
    reach(peer, node.ip)
    transfer(pair, MIB)
    check(pair, "flush")


@pytest.mark.full
@on("rust,rust")
@pytest.mark.parametrize("role", ["target", "initiator"])
def test_storage_connects_again(fabric, role):
    peer, node = fabric.nodes
    # The core keeps its pool of CQs for as long as the device lives.
    fabric.spent = True
    target, initiator = pair = Pair(node, peer) if role == "target" else Pair(peer, node)
    export_nvme(fabric, target)
    disk, log = connect_nvme(pair), Log(initiator)
    initiator.run(f"""
        grep -qx {NQN} /sys/class/nvme/nvme*/subsysnqn
        echo 1 | tee /sys/class/nvme/nvme*/reconnect_delay
        head -c 1M /dev/urandom >/tmp/data; dd if=/tmp/data of={disk} bs=64k oflag=direct
    """)
    read = f"dd if={disk} bs=64k count=16 iflag=direct status=none | cmp - /tmp/data"
    reader = initiator.spawn(f"while :; do {read} || true; done")
    garble_until(node, 50, lambda: log.lines("Reconnecting in"))
    log.wait("Successfully reconnected")
    reader.kill()
    initiator.run(read)
