# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""How deep the drivers go into a kernel stack. tooling/test_stack.py bounds each frame."""

import pytest

from harness.ethernet import ROCE
from harness.faults import BIND, UNBIND
from harness.ipoib import enhanced, forget_neighbours, reach
from harness.marks import on
from harness.programs import program

ROOM = 11 * 1024
"""Of 16 KiB. The rest is for reclaim, which any allocation may enter, and for debug options."""


@pytest.mark.full
@pytest.mark.parametrize(
    "load", [f"{UNBIND}; {BIND}", "rmmod mlx5_rs; modprobe mlx5_rs"], ids=["bind", "load"]
)
@on("rust,stock", ROCE[0], enhanced("rust,stock"))
def test_starting_under_clients_and_the_verbs_leave_room(pair, load):
    node, peer = pair
    node.defer("echo 0 >/proc/sys/kernel/stack_tracer_enabled; umount /mnt")
    # Rust's functions cannot be traced, but each deep path ends in one of these.
    node.run("""
        mount -t tracefs none /mnt; echo 0 >/mnt/stack_max_size
        echo schedule_timeout '__alloc_frozen_pages*' vprintk_emit >/mnt/stack_trace_filter
        echo 1 >/proc/sys/kernel/stack_tracer_enabled
    """)
    node.run(load)
    node.wait_interface()
    forget_neighbours(peer)
    reach(node, peer.ip)
    node.run(program("verbs-tour"))
    deepest = int(node.read("/mnt/stack_max_size"))
    assert 4096 < deepest < ROOM, node.read("/mnt/stack_trace")
