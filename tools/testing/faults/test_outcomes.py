# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The table of faults in Documentation/troubleshooting.md: the same strike on either driver."""

import time

import pytest

from harness import Setup
from harness.faults import QUERY, Log

COMMAND_TIMEOUT, RECOVERY = 60, 45
"""Seconds: what both drivers give a command, and a bound for a reset and a subnet's sweep."""
WORKS = f"{QUERY}; ip neighbour flush dev ib0; ping -c1 -W2 192.0.2.1"

pytestmark = pytest.mark.full


def lose_an_interrupt(node):
    node.fault("lose-interrupts 4")
    node.run("ping -c3 -W1 192.0.2.1", check=False)


def remove_and_return(node):
    log = Log(node)
    node.fault("pci-remove")
    log.wait("mlx5")
    node.fault("clear")


STRIKES = {
    "fatal": lambda node: node.fault("fatal"),
    "freeze": lambda node: node.fault("freeze"),
    "cmd-hang": lambda node: node.fault("cmd-hang"),
    "pci-remove": remove_and_return,
    "stall": lambda node: (log := Log(node), node.fault("stall"), log.wait("mlx5")),
    "lose-interrupts": lose_an_interrupt,
}
# Only a command that goes unanswered shows these.
SILENT = {"freeze", "cmd-hang"}
STOCK_SURVIVES = "stall", "fatal", "pci-remove"


@pytest.mark.parametrize(
    ("setup", "fault"),
    [pytest.param(Setup("rust,rust"), fault, id=f"rust-{fault}") for fault in STRIKES]
    + [pytest.param(Setup("rust,stock"), fault, id=f"stock-{fault}") for fault in STOCK_SURVIVES],
)
def test_the_node_works_again_in_time(fabric, fault):
    node = fabric.nodes[1]
    fabric.allow_warning("NETDEV WATCHDOG", node)
    if node.driver == "stock":
        fabric.spent = True
        fabric.allow_warning("", node)
        # It frees the mailboxes of commands that have timed out, which the card later reads.
        fabric.allow_violation("has a bad Token")
    node.run(f"until (set -e; {WORKS}); do :; done")
    start = time.monotonic()
    STRIKES[fault](node)
    bound = RECOVERY + (COMMAND_TIMEOUT if fault in SILENT else 0)
    node.run(f"until sh -ec '{WORKS}'; do sleep 1; done", bound)
    print(f"{fault} on {node.driver}: works after {time.monotonic() - start:.0f} s")
