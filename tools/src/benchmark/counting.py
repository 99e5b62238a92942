# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Counts the work that the kernels do for one operation of a workload.

A workload runs with a small and with a large amount. The difference has no start or end of a
program in it. What idle nodes do in the same time is taken away too.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from harness import Fabric, Pair, Setup
from harness.drivers import MODULES
from harness.ipoib import send_frames

from . import blocks
from .blocks import Blocks, Symbols
from .plan import ETHERNET
from .run import read_counts
from .workloads import (
    MIB,
    VERBS_COST,
    WORKLOADS,
    Measure,
    nvme_reader,
    tcp_amount,
    timed,
    ucx_start,
    udp_amount,
    verbs_cost,
)

IDLE_SECONDS = 2
TOTALS = "kernel", "drivers", "atomics", "commands", "doorbells", "interrupts", "mmio_reads"

Work = dict[str, float]
"""The TOTALS, the workload's own `value`, and each function's count under `NAME [MODULE]`."""


@dataclass(frozen=True)
class Counted:
    operation: str
    amount: int
    target: float
    """Stock's kernel instructions over ours."""
    run: Callable[[Pair, int], float] | None = None
    """Needed where the row's own amount is a time, or it is timed only while it is counted."""
    is_local: bool = False
    is_data_path: bool = False
    start: Callable[[Pair], AbstractContextManager[Measure]] | None = None
    """Gives `run`, where that takes long to set up."""


def _local(operation: str, amount: int, target: float, run: Measure | None = None) -> Counted:
    return Counted(operation, amount, target, run, is_local=True)


def _traffic(operation: str, amount: int, target: float, run: Measure | None = None) -> Counted:
    return Counted(operation, amount, target, run, is_data_path=True)


def _cm_connections(pair: Pair, connections: int) -> float:
    """Unlike cmtime, ucmatose sleeps while it waits, so the kernels do nothing else meanwhile."""
    command = f"ucmatose -c {connections} -C 0 -p {{port}}"
    _, client = pair.run(command, timed(command + " -s {server}"), "cm")
    return int(client.stdout) / 1e3 / connections


_IP = {
    "iperf3": _traffic("MiB", 64, 1.25, tcp_amount(streams=1)),
    "iperf3_16_streams": _traffic("MiB", 64, 1.25, tcp_amount(streams=16)),
    "udp_64": _traffic("datagram sent", 8000, 1.25, udp_amount),
    "ping": _traffic("round trip", 1000, 1.1),
}
ROWS = {
    "open_device": _local("open and close", 100, 1.5),
    "reg_mr_4k": _local("MR", 4000, 2),
    "reg_mr_4k_relaxed": _local("MR", 4000, 2),
    "reg_mr_1m": _local("MR", 1000, 2),
    "reg_mr_1m_relaxed": _local("MR", 1000, 2),
    "reg_mr_10000": _local("MR", 10_000, 2, verbs_cost("mr 4096", "at-once")),
    "reg_mr_128m": _local("MR", 12, 1.1),
    "reg_mr_4g": _local("MR", 1, 1.1, verbs_cost(f"aliased-mr {4096 * MIB}")),
    "reg_dmabuf": _local("MR", 200, 1.1, verbs_cost(f"dmabuf-mr {16 * MIB}")),
    "page_fault": _local("fault", 2000, 1.1, verbs_cost(f"page-fault {16 * MIB}")),
    "qp_setup": _local("QP", 400, 1.5),
    "ucx_start": _local("rank", 15, 1.25, ucx_start),
    "cm_connection": Counted("connection", 200, 1.5, _cm_connections),
    **_IP,
    "nvme_4k": replace(_traffic("read", 3000, 1.1), start=partial(nvme_reader, 4096)),
    "nvme_1m": replace(_traffic("read", 200, 1.1), start=partial(nvme_reader, MIB)),
    **{ETHERNET + name: replace(row, target=1.1) for name, row in _IP.items()},
}
DRIVERS_TARGET = 2
"""Stock's instructions over ours within the drivers alone, on the data path."""


def _objects(what: str) -> Callable[[Pair, int], object]:
    return lambda pair, count: pair.client.run(f"{VERBS_COST} at-once {count} {what}", 1500)


def _neighbours(pair: Pair, count: int) -> None:
    """Sends a frame to each of so many hardware addresses, which differ in their QPNs."""
    frames = (
        f'((0x7E0000 + n).to_bytes(4) + to[4:] + b"\\x08\\0\\0\\0data" for n in range({count}))'
    )
    assert send_frames(pair.client, pair.server, frames, 1500) == []


GROWTH = {
    "growth_qp_100k": _objects("new-qp"),
    "growth_mr_100k": _objects("mr 4096"),
    "growth_neighbour_100k": _neighbours,
}
"""Their `value` is the kernel's instructions for one among MANY, over those for one among FEW."""
FEW, MANY = 1000, 100_000


def setup(profile: str, names: Collection[str]) -> Setup:
    """With a second CPU, one would spin for as long as the host keeps the other from running."""
    # Stock's debugfs files for MANY QPs do not fit the usual memory.
    memory = 4096 if GROWTH.keys() & names else None
    return Setup("none,none", profile=profile, cpus=1, memory=memory, count=True)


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

    def measure(self, action: Callable[[], float | None], is_local: bool) -> Work:
        nodes = self._fabric.nodes[-1:] if is_local else self._fabric.nodes
        folder, cards = self._fabric.folder, read_counts(nodes)
        for node in nodes:
            blocks.read(folder, node.number)
        start, value = time.monotonic(), action()
        end, counts = time.monotonic(), [blocks.read(folder, node.number) for node in nodes]
        work: Work = defaultdict(float, seconds=end - start, value=value or 0)
        work |= {name: count - cards[name] for name, count in read_counts(nodes).items()}
        for node, ran in zip(nodes, map(Blocks.parse, counts), strict=True):
            symbols = self._symbols[node]
            for (module, function), count in symbols.attribute(ran.instructions).items():
                work["kernel"] += count
                work["drivers"] += count * (module in self._drivers)
                work[f"{function} [{module}]"] += count
            for (module, function), count in symbols.attribute(ran.atomics).items():
                work["atomics"] += count
                work[f"{function} [{module}] atomics"] += count
        return work


# Where each module's code starts. It ends before the next module's does.
_SECTIONS = r"""grep -H '' */sections/.text | sed 's,\(.*\)/sections.*:0x\(.*\),\2 t all [\1],'"""


def _run_on_both(pair: Pair, script: str) -> None:
    for process in [node.spawn(script) for node in pair]:
        process.wait()


def take_turn(
    fabric: Fabric, driver: str, names: Collection[str], divisor: int, names_all: bool = False
) -> dict[str, Work]:
    """Loads the driver on both nodes, counts those rows once, and unloads it."""
    pair, results = Pair(*fabric.nodes), {}
    _run_on_both(pair, f"fabric-load {driver} {driver}; modprobe -a nvme_rdma nvmet_rdma")
    for node in pair:
        node.wait_interface()
    pair.client.run(f"ping -c 1 -w 60 {pair.server.ip}")
    meter = Meter(fabric, driver, names_all)
    pause = partial(time.sleep, IDLE_SECONDS)
    idle = {is_local: meter.measure(pause, is_local) for is_local in (False, True)}
    for name in names:
        if name in GROWTH:
            results[name] = _count_growth(meter, partial(GROWTH[name], pair), idle[True])
        else:
            results[name] = _count(meter, pair, name, divisor, idle[ROWS[name].is_local])
    _run_on_both(pair, f"rmmod {MODULES[driver]}")
    fabric.finish_test()
    return results


def _count(meter: Meter, pair: Pair, name: str, divisor: int, idle: Work) -> Work:
    row = ROWS[name]
    workload = name.removeprefix(ETHERNET)
    usual = row.run or next(each.measure for each in WORKLOADS if each.name == workload)
    operations = max(1, row.amount // divisor)
    least = max(1, operations // 8)
    with row.start(pair) if row.start else nullcontext(usual) as run:
        # The first run fills the caches.
        run(pair, least)
        small = meter.measure(lambda: run(pair, least), row.is_local)
        large = meter.measure(lambda: run(pair, least + operations), row.is_local)
    return per_operation(small, large, idle, operations) | {"value": large["value"]}


def _count_growth(meter: Meter, run: Callable[[int], object], idle: Work) -> Work:
    def work(count: int) -> Work:
        def action() -> None:
            run(count)

        return meter.measure(action, is_local=True)

    run(1)
    one = work(1)
    few, many = (per_operation(one, work(1 + count), idle, count) for count in (FEW, MANY))
    return many | {"value": many["kernel"] / few["kernel"]}


def hottest(rounds: list[Work], count: int) -> list[tuple[str, float, float]]:
    """The busiest functions, with their instructions and their atomic ones for an operation."""

    def typical(key: str) -> float:
        return median(work.get(key, 0) for work in rounds)

    functions = sorted({key for work in rounds for key in work if key.endswith("]")}, key=typical)
    return [(key, typical(key), typical(f"{key} atomics")) for key in functions[::-1][:count]]
