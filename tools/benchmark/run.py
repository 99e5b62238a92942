# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Gives the drivers turns on one pair of nodes."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from harness import CommandError, Fabric, Node, Pair

from .workloads import Disturbed, Workload

COUNTS = "commands", "doorbells", "interrupts"
ATTEMPTS = 8
MODULES = {"rust": "ipoib_rs mlx5_rs", "stock": "ib_ipoib mlx5_ib mlx5_core mlxfw"}


@dataclass(frozen=True)
class Sample:
    value: float
    counts: dict[str, int]


def load(driver: str, node: Node) -> float:
    """Returns the milliseconds, by the guest's clock, until the modules are in."""
    script = f"date +%s%N; fabric-load {driver} {driver}; date +%s%N"
    start, end = map(int, node.run(script).stdout.split())
    return (end - start) / 1e6


def read_counts(nodes: list[Node]) -> dict[str, int]:
    cards = [node.stats() for node in nodes]
    for card in cards:
        card["commands"] = sum(card["commands"].values())
    return {name: sum(card[name] for card in cards) for name in COUNTS}


def sample(nodes: list[Node], measure: Callable[[], float]) -> Sample:
    for _ in range(ATTEMPTS):
        before = read_counts(nodes)
        try:
            value = measure()
        except Disturbed as reason:
            print(f"  {reason}", file=sys.stderr)
            continue
        after = read_counts(nodes)
        return Sample(value, {name: after[name] - before[name] for name in COUNTS})
    raise CommandError("the host is too busy for a measurement")


def prepare(fabric: Fabric) -> None:
    """Puts the Rust modules on a par with Debian's: stripped, and in the guest's memory."""
    for node in fabric.nodes:
        node.run(f"""
            for link in $(modinfo -n {MODULES["rust"]}); do
                strip --strip-debug -o /tmp/module.ko "$link"
                mv /tmp/module.ko "$link"
            done
            cat $(modinfo -n {MODULES["stock"]}) >/dev/null
        """)


def take_turn(
    fabric: Fabric, driver: str, workloads: list[Workload], divisor: int
) -> dict[str, Sample]:
    """Loads the driver on both nodes, measures everything once, and unloads it."""
    pair = Pair(*fabric.nodes)
    # The client first, while no OpenSM competes with it.
    samples = {"module_load": sample([pair.client], partial(load, driver, pair.client))}
    load(driver, pair.server)
    for node in pair:
        node.wait_ib0()
    pair.client.run(f"ping -c 1 -w 60 {pair.server.ip}")

    for workload in workloads:
        measure = partial(workload.measure, pair, workload.amount // divisor)
        samples[workload.name] = sample(fabric.nodes, measure)

    for node in reversed(pair):
        node.run(f"rmmod {MODULES[driver]}")
    fabric.finish_test()
    return samples
