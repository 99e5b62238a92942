# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Counts the work that the kernels do for one operation of a workload.

A workload runs with a small and with a large amount. The difference has no start or end of a
program in it. What idle nodes do in the same time is taken away too.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from statistics import median

from harness import Fabric, Pair, Setup
from harness.drivers import MODULES

from . import blocks
from .blocks import Blocks, Symbols
from .run import load, read_counts
from .workloads import WORKLOADS, Measure, tcp_amount, udp_amount

IDLE_SECONDS = 2
TOTALS = "kernel", "drivers", "atomics", "commands", "doorbells", "interrupts", "mmio_reads"

Work = dict[str, float]
"""The TOTALS, and the instructions of each function under `NAME [MODULE]`."""


@dataclass(frozen=True)
class Counted:
    operation: str
    amount: int
    target: float
    """Stock's kernel instructions over ours."""
    run: Measure | None = None
    """Needed where the row's own amount is a time."""
    is_local: bool = False


ROWS = {
    "open_device": Counted("open and close", 200, 1.5, is_local=True),
    "reg_mr_4k": Counted("MR", 10_000, 2, is_local=True),
    "reg_mr_4k_relaxed": Counted("MR", 10_000, 2, is_local=True),
    "reg_mr_1m": Counted("MR", 2000, 2, is_local=True),
    "reg_mr_128m": Counted("MR", 20, 1.1, is_local=True),
    "qp_setup": Counted("QP", 500, 1.5, is_local=True),
    "cmtime": Counted("connection", 100, 1.5),
    "iperf3": Counted("MiB", 64, 1.25, tcp_amount(streams=1)),
    "iperf3_4_streams": Counted("MiB", 64, 1.25, tcp_amount(streams=4)),
    "udp_64": Counted("datagram sent", 10_000, 1.25, udp_amount),
    "ping": Counted("round trip", 1000, 1.1),
    "nvme_4k": Counted("read", 4000, 1.1),
    "nvme_1m": Counted("read", 200, 1.1),
}


def setup(profile: str) -> Setup:
    """With a second CPU, one would spin for as long as the host keeps the other from running."""
    return Setup("none,none", profile=profile, cpus=1, count=True)


def per_operation(small: Work, large: Work, idle: Work, operations: int) -> Work:
    """Each of the three has its `seconds`."""
    idling = (large["seconds"] - small["seconds"]) / idle["seconds"]
    return {
        key: (large.get(key, 0) - small.get(key, 0) - idling * idle.get(key, 0)) / operations
        for key in (large.keys() | small.keys()) - {"seconds"}
    }


class Meter:
    """For one load of a driver, since its functions move."""

    def __init__(self, fabric: Fabric, driver: str, names_all: bool) -> None:
        self._fabric = fabric
        self._drivers = MODULES[driver].split()
        # The kernel's own functions take an emulated node long to list.
        script = "cat /proc/kallsyms" if names_all else f"cd /sys/module; {_SECTIONS}"
        self._symbols = {node: Symbols(node.run(script, 600).stdout) for node in fabric.nodes}

    def measure(self, action: Callable[[], object], is_local: bool) -> Work:
        nodes = self._fabric.nodes[-1:] if is_local else self._fabric.nodes
        folder, cards = self._fabric.folder, read_counts(nodes)
        start, before = time.monotonic(), [blocks.read(folder, node.number) for node in nodes]
        action()
        end, after = time.monotonic(), [blocks.read(folder, node.number) for node in nodes]
        work: Work = defaultdict(float, seconds=end - start)
        work |= {name: count - cards[name] for name, count in read_counts(nodes).items()}
        for node, first, last in zip(nodes, before, after, strict=True):
            ran = Blocks.parse(last) - Blocks.parse(first)
            work["atomics"] += ran.atomics
            for (module, function), count in self._symbols[node].attribute(ran).items():
                work["kernel"] += count
                work["drivers"] += count * (module in self._drivers)
                work[f"{function} [{module}]"] += count
        return work


# Where each module's code starts. It ends before the next module's does.
_SECTIONS = r"""grep -H '' */sections/.text | sed 's,\(.*\)/sections.*:0x\(.*\),\2 t all [\1],'"""


def take_turn(
    fabric: Fabric, driver: str, names: Collection[str], divisor: int, names_all: bool = False
) -> dict[str, Work]:
    """Loads the driver on both nodes, counts those rows once, and unloads it."""
    pair, results = Pair(*fabric.nodes), {}
    for node in reversed(pair):
        load(driver, node)
        node.run("modprobe -a nvme_rdma nvmet_rdma")
    for node in pair:
        node.wait_interface()
    pair.client.run(f"ping -c 1 -w 60 {pair.server.ip}")
    meter = Meter(fabric, driver, names_all)
    for name in names:
        results[name] = _count(meter, pair, name, divisor)
    for node in reversed(pair):
        node.run(f"rmmod {MODULES[driver]}")
    fabric.finish_test()
    return results


def _count(meter: Meter, pair: Pair, name: str, divisor: int) -> Work:
    row = ROWS[name]
    run = row.run or next(each.measure for each in WORKLOADS if each.name == name)
    operations = max(4, row.amount // divisor)
    least = max(1, operations // 4)
    # The first run fills the caches.
    run(pair, least)
    small = meter.measure(lambda: run(pair, least), row.is_local)
    large = meter.measure(lambda: run(pair, least + operations), row.is_local)
    idle = meter.measure(lambda: time.sleep(IDLE_SECONDS), row.is_local)
    return per_operation(small, large, idle, operations)


def hottest(rounds: list[Work], count: int) -> list[tuple[str, float]]:
    """The functions with the most instructions for an operation."""
    totals = Counter[str]()
    for key in {key for work in rounds for key in work if key.endswith("]")}:
        totals[key] = round(median(work.get(key, 0) for work in rounds))
    return list(totals.most_common(count))
