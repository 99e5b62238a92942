# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Figures that only the model can give, since they come from its counts or need its faults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from harness import Node, wait_for

from .workloads import MIB, VERBS_COST

SLOW_COMMAND_US = 5000
"""Long enough for waiting to outweigh the emulation, which two threads cannot both speed up."""


@dataclass(frozen=True)
class Probe:
    name: str
    unit: str
    measure: Callable[[Node], float]


@dataclass(frozen=True)
class Quotient:
    """A figure from the model's counts during another measurement."""

    name: str
    unit: str
    source: str
    compute: Callable[[Mapping[str, int], int], float]
    """Takes the counts and the amount of work."""


def _held(what: str, count: Callable[[dict[str, Any]], int]) -> Callable[[Node], float]:
    """How much more the card holds while a process has one such object."""

    def measure(node: Node) -> float:
        before = node.stats()
        with node.spawn(f"exec {VERBS_COST} hold 1 {what}") as holder:
            holder.wait_for_output("holding")
            during = node.stats()
        wait_for(lambda: not node.succeeds("pgrep -x verbs-cost"), "verbs-cost to end")
        return count(during) - count(before)

    return measure


def _overlap(what: str) -> Callable[[Node], float]:
    def measure(node: Node) -> float:
        node.fault(f"cmd-delay {SLOW_COMMAND_US}")
        gain = float(node.run(f"{VERBS_COST} threads {what}").stdout)
        node.fault("clear")
        return gain

    return measure


def _odp(mode: str, count: int) -> Callable[[Node], float]:
    return lambda node: float(node.run(f"{VERBS_COST} {mode} {count} odp-mr {64 << 30}").stdout)


# These go before the workloads, whose MKeys and UARs a driver may keep and use again.
PROBES = [
    Probe("open_doorbell_pages", "pages", _held("device", lambda card: card["objects"]["uar"])),
    Probe("mtt_128m", "entries", _held(f"mr {128 * MIB}", lambda card: card["mtt_entries"])),
    Probe("mtt_1g_huge", "entries", _held(f"huge-mr {1024 * MIB}", lambda c: c["mtt_entries"])),
    Probe("memory_64g_odp", "B", _odp("memory", 1)),
    Probe("reg_mr_64g_odp", "us", _odp("time", 1)),
    Probe("overlap_qp", "gain", _overlap("10 qp")),
    Probe("overlap_mr", "gain", _overlap("20 kept-mr 4096")),
]

QUOTIENTS = [
    Quotient("load_commands", "commands", "module_load", lambda counts, _: counts["commands"]),
    Quotient("open_commands", "commands", "open_device", lambda c, opens: c["commands"] // opens),
    Quotient(
        "tcp_doorbells",
        "in 1000 packets",
        "iperf3",
        lambda counts, _: 1000 * counts["doorbells"] / counts["tx_packets"],
    ),
    Quotient(
        "blueflame",
        "writes",
        "ib_send_lat",
        lambda counts, _: counts["mmio_writes"] / counts["doorbells"],
    ),
]
