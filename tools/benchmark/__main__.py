# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Compares the Rust and the stock drivers on the model, taking turns in one pair of guests."""

import argparse
import json
import os
import signal
import sys
from dataclasses import asdict
from pathlib import Path

from harness import CHECKOUT, Fabric, Setup

from .report import Comparison, Summary, tables
from .run import Sample, prepare, take_turn
from .workloads import WORKLOADS

QUICK_DIVISOR = 4


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="3 rounds of a quarter of the work")
    parser.add_argument("--rounds", type=int, metavar="N", help="turns for each driver (default 5)")
    parser.add_argument(
        "--only",
        action="append",
        choices=[workload.name for workload in WORKLOADS],
        help="run this workload alone; may be repeated",
    )
    parser.add_argument(
        "--json",
        type=Path,
        metavar="FILE",
        default=CHECKOUT / "build/bench.json",
        help="where every sample goes (default build/bench.json)",
    )
    arguments = parser.parse_args()
    if arguments.rounds is None:
        arguments.rounds = 3 if arguments.quick else 5
    if arguments.rounds < 2:
        parser.error("a spread takes at least 2 rounds")
    if not os.access(arguments.json.parent, os.W_OK):
        parser.error(f"cannot write in {arguments.json.parent}")
    return arguments


def compare(fabric: Fabric, arguments: argparse.Namespace) -> dict[str, Comparison]:
    workloads = [w for w in WORKLOADS if not arguments.only or w.name in arguments.only]
    divisor = QUICK_DIVISOR if arguments.quick else 1
    turns: dict[str, list[dict[str, Sample]]] = {"rust": [], "stock": []}
    prepare(fabric)
    for number in range(1, arguments.rounds + 1):
        # Who goes first alternates too, so that a drift in the host's speed favours neither.
        for driver in sorted(turns, reverse=number % 2 == 0):
            print(f"Round {number} of {arguments.rounds}: {driver}", file=sys.stderr)
            turns[driver].append(take_turn(fabric, driver, workloads, divisor))

    def summary(driver: str, name: str) -> Summary:
        return Summary.of([turn[name] for turn in turns[driver]])

    units = {workload.name: workload.unit for workload in workloads} | {"module_load": "ms"}
    return {
        name: Comparison.of(unit, summary("rust", name), summary("stock", name))
        for name, unit in units.items()
    }


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(os.environ.get("FABRIC_DIR") or CHECKOUT / "build").absolute() / "bench"
    fabric = Fabric(folder, Setup("none,none"))
    fabric.down()
    print(f"Booting; the logs are in {folder}", file=sys.stderr)
    try:
        fabric.up()
        kernel = fabric.nodes[0].run("uname -r").stdout.strip()
        results = compare(fabric, arguments)
    except AssertionError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")
    finally:
        fabric.down()

    report = {
        "kernel": kernel,
        "host_cpus": os.cpu_count(),
        "rounds": arguments.rounds,
        "quick": arguments.quick,
        "results": {name: asdict(result) for name, result in results.items()},
    }
    arguments.json.write_text(json.dumps(report, indent=2) + "\n")
    print(f"\nMedian (least to most) of {arguments.rounds} rounds on Linux {kernel}\n")
    print(tables(results))
    print("\nTimes on the model compare the drivers. They predict nothing about a card.")
    print(f"The samples are in {arguments.json}")


if __name__ == "__main__":
    main()
