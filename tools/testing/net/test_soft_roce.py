# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The kernel's Soft-RoCE as the peer. It shares no code with the model, and so judges it."""

import pytest

from harness import Setup
from harness.marks import on
from harness.verbs_check import check, counter
from verbs import traffic

pytestmark = [
    pytest.mark.full,
    on(*(Setup(f"{driver},stock", profile="cx6-eth,cx6-nic") for driver in ("rust", "stock"))),
    pytest.mark.parametrize("server_node", [1, 2], ids=["soft_initiator", "soft_target"]),
]


@pytest.fixture(autouse=True)
def soft_roce(fabric):
    fabric.nodes[1].run("""
        [ ! -e /sys/class/infiniband/rxe0 ] || exit 0
        rmmod mlx5_ib; modprobe rdma_rxe; rdma link add rxe0 type rxe netdev eth0
    """)
    fabric.nodes[1].wait_active()


def test_every_byte_arrives(pair):
    check(pair, "rc_data ud_data uc_data atomics")
    check(pair, "rc_data ud_data", address=pair.server.ip6)


def test_rping(pair):
    traffic.rping(pair)


def test_every_byte_arrives_despite_loss(fabric, pair):
    def retries():
        names = "out_of_sequence", "packet_seq_err"
        return sum(counter(card, f"hw_counters/{name}") for name in names)

    card = fabric.nodes[0]
    before = retries()
    card.fault("drop 2")
    check(pair, "rc_data " + "atomics " * 20, timeout=900)
    assert retries() > before
