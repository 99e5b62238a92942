# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Gives the drivers turns on one pair of nodes."""

import sys
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from harness import CommandError, Fabric, Node, Pair
from harness.drivers import MODULES

from .plan import ETHERNET, ROWS
from .probes import PROBES, QUOTIENTS, Probe, Quotient
from .startup import NODES
from .workloads import VERBS_COST, WORKLOADS, Disturbed, Workload, timed

COUNTS = "commands", "doorbells", "interrupts", "mmio_reads", "mmio_writes", "tx_packets"
ATTEMPTS = 8
OFFLOADS = "rx-checksumming", "tx-checksumming", "tcp-segmentation-offload"
_MEASURED: list[Workload | Probe | Quotient] = [*WORKLOADS, *PROBES, *QUOTIENTS]
UNITS = {"loaded_size": "KB", "module_load": "ms", "memory_idle": "KiB"} | {
    each.name: each.unit for each in _MEASURED
}
UNITS |= dict.fromkeys(NODES, "s")
UNITS |= {name: UNITS[name.removeprefix(ETHERNET)] for name in ROWS if name.startswith(ETHERNET)}
UNITS |= {name: row.counted_unit for name, row in ROWS.items() if row.counted_unit}


@dataclass(frozen=True)
class Sample:
    value: float
    counts: dict[str, int]
    seconds: float = 0
    """How long it took to get."""


def load(driver: str, node: Node) -> float:
    """Returns the milliseconds, by the guest's clock, until the modules are in."""
    return int(node.run(timed(f"fabric-load {driver} {driver}")).stdout) / 1e6


def loaded_size(driver: str, node: Node) -> float:
    sizes = node.read(" ".join(f"/sys/module/{name}/coresize" for name in MODULES[driver].split()))
    return sum(map(int, sizes.split())) / 1000


def kernel_memory(node: Node) -> int:
    return int(node.run(f"{VERBS_COST} kernel-memory").stdout)


def read_counts(nodes: list[Node]) -> dict[str, int]:
    cards = [node.stats() for node in nodes]
    for card in cards:
        card["commands"] = sum(card["commands"].values())
    return {name: sum(card[name] for card in cards) for name in COUNTS}


def sample(nodes: list[Node], measure: Callable[[], float]) -> Sample:
    start = time.monotonic()
    for _ in range(ATTEMPTS):
        before = read_counts(nodes)
        try:
            value = measure()
        except Disturbed as reason:
            print(f"  {reason}", file=sys.stderr)
            continue
        after = read_counts(nodes)
        counts = {name: after[name] - before[name] for name in COUNTS}
        return Sample(value, counts, time.monotonic() - start)
    raise CommandError("the host is too busy for a measurement")


def prepare(fabric: Fabric) -> None:
    """Reading stock's modules, and loading what the drivers depend on, is no part of a turn."""
    for node in fabric.nodes:
        node.run(f"""
            cat $(modinfo -n {MODULES["stock"]}) >/dev/null
            modprobe -a $(modinfo -F depends {" ".join(MODULES.values())} | tr , '\\n' |
                grep -v '^mlx')
        """)


def _bring_up(pair: Pair, driver: str) -> dict[str, Sample]:
    client = pair.client
    unloaded = kernel_memory(client)
    # The client first, while no OpenSM competes with it.
    samples = {"module_load": sample([client], partial(load, driver, client))}
    load(driver, pair.server)
    for node in pair:
        node.wait_interface()
    client.run(f"ping -c 1 -w 60 {pair.server.ip}")
    samples["memory_idle"] = sample([], lambda: kernel_memory(client) - unloaded)
    samples["loaded_size"] = sample([], partial(loaded_size, driver, client))

    features = client.run(f"ethtool -k {client.interface}").stdout
    if missing := [name for name in OFFLOADS if f"\n{name}: on" not in features]:
        raise CommandError(f"the {driver} driver lacks {', '.join(missing)}")
    return samples


def take_turn(
    fabric: Fabric, driver: str, names: Collection[str], divisor: int, delay: int
) -> dict[str, Sample]:
    """Loads the driver on both nodes, measures those rows once, and unloads it."""
    pair, rows = Pair(*fabric.nodes), names
    names = [name.removeprefix(ETHERNET) for name in rows]
    if delay:
        for node in pair:
            node.fault(f"cmd-delay {delay}")
    samples = _bring_up(pair, driver)

    for probe in PROBES:
        if probe.name in names:
            samples[probe.name] = sample([], partial(probe.measure, pair.client))
    quotients = [quotient for quotient in QUOTIENTS if quotient.name in names]
    amounts = {workload.name: max(1, workload.amount // divisor) for workload in WORKLOADS}
    for workload in WORKLOADS:
        if workload.name in names or any(each.source == workload.name for each in quotients):
            # The MKeys that earlier rows left in the client's cache would speed up its first MRs.
            nodes = Pair(pair.client, pair.server) if workload.name == "growth_mr" else pair
            measure = partial(workload.measure, nodes, amounts[workload.name])
            samples[workload.name] = sample(fabric.nodes, measure)
    for quotient in quotients:
        value = quotient.compute(samples[quotient.source].counts, amounts.get(quotient.source, 1))
        samples[quotient.name] = Sample(value, dict.fromkeys(COUNTS, 0))

    for node in reversed(pair):
        node.run(f"rmmod {MODULES[driver]}")
    fabric.finish_test()
    return {row: samples[name] for row, name in zip(rows, names, strict=True)}
