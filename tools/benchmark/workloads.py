# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What is measured. Each workload does a fixed amount of work, so its counts compare too."""

import json
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol


class Result(Protocol):
    @property
    def stdout(self) -> str: ...
    @property
    def output(self) -> str: ...


class Host(Protocol):
    @property
    def ip(self) -> str: ...
    def run(self, script: str) -> Result: ...


class Pair(Protocol):
    """Two guests for `make bench`, or real nodes for tools/qualify."""

    @property
    def server(self) -> Host: ...
    @property
    def client(self) -> Host: ...
    def run(self, server: str, client: str = "") -> tuple[Result, Result]: ...


Measure = Callable[[Pair, int], float]
"""Takes the amount of work."""


@dataclass(frozen=True)
class Workload:
    name: str
    unit: str
    amount: int
    measure: Measure


class NoResult(Exception):
    """A program ended well, but printed no figure."""


class Disturbed(Exception):
    """The host's load spoilt the measurement, which is worth repeating."""


def perftest(command: str, column: int) -> Measure:
    def measure(pair: Pair, amount: int) -> float:
        _, client = pair.run(f"{command} -F -n {amount} -p {{port}}")
        # perftest times its cycle counter first, and prints nonsense if that was interrupted.
        if "Correlation coefficient" in client.output:
            raise Disturbed(f"{command} could not calibrate its clock")
        row = re.search(rf"^ *\d+ +{amount} .*", client.stdout, re.MULTILINE)
        if not row:
            raise NoResult(f"no result from {client}")
        return float(row[0].split()[column])

    return measure


def iperf3(pair: Pair, mebibytes: int) -> float:
    _, client = pair.run(
        "iperf3 -s -1 -p {port}", f"iperf3 -c {{server}} -p {{port}} -n {mebibytes}M --json"
    )
    return float(json.loads(client.stdout)["end"]["sum_received"]["bits_per_second"]) / 1e6


def ping(pair: Pair, count: int) -> float:
    output = pair.client.run(f"ping -n -A -c {count} {pair.server.ip}").stdout
    return 1000 * statistics.median(map(float, re.findall(r"time=([\d.]+) ms", output)))


def verbs_cost(arguments: str) -> Measure:
    def measure(pair: Pair, count: int) -> float:
        program = "${VERBS_PROGRAMS:-/src/build}/verbs-cost"
        return float(pair.client.run(f"{program} {count} {arguments}").stdout)

    return measure


WORKLOADS = [
    Workload("ib_write_bw", "MiB/s", 4000, perftest("ib_write_bw -s 65536", column=3)),
    Workload("ib_send_lat", "us", 400, perftest("ib_send_lat -s 2", column=4)),
    Workload("iperf3", "Mbit/s", 64, iperf3),
    Workload("ping", "us", 200, ping),
    Workload("reg_mr_4k", "us", 200, verbs_cost("mr 4096")),
    Workload("reg_mr_16m", "us", 40, verbs_cost("mr 0x1000000")),
    Workload("reg_mr_16m_huge", "us", 40, verbs_cost("huge-mr 0x1000000")),
    Workload("qp_setup", "us", 100, verbs_cost("qp")),
]
