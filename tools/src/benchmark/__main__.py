# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Compares the Rust and the stock drivers on the model, taking turns in one pair of guests."""

import argparse
import json
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from harness import CHECKOUT, Fabric, Setup

from . import counting
from .chart import chart
from .plan import ROWS
from .report import Comparison, Instructions, Summary, counts, figures, work
from .run import COUNTS, UNITS, Sample, prepare, take_turn
from .startup import NODES, time_run
from .workloads import NoResult

QUICK_DIVISOR = 4
DRIVERS = "rust", "stock"
PROFILES = "cx4", "cx6"
COUNTED_ROUNDS = 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="3 rounds of a quarter of the work")
    parser.add_argument("--rounds", type=int, metavar="N", help="turns for each driver (default 5)")
    parser.add_argument("--divide", type=int, metavar="N", help="do only one Nth of the work")
    parser.add_argument(
        "--only",
        action="append",
        choices=ROWS,
        metavar="ROW",
        help=f"measure this row alone, beside module_load; may be repeated: {', '.join(ROWS)}",
    )
    parser.add_argument(
        "--profile",
        choices=PROFILES,
        default=PROFILES[0],
        help="the cards (default %(default)s, which leaves out the rows for on-demand paging)",
    )
    parser.add_argument(
        "--delay",
        type=int,
        default=100,
        metavar="MICROSECONDS",
        help="what each firmware command takes in the second pass (default 100); 0 leaves it out",
    )
    parser.add_argument(
        "--instructions", action="store_true", help="also count the kernels' work, in a third pass"
    )
    parser.add_argument(
        "--hottest",
        type=int,
        default=0,
        metavar="N",
        help="count as --instructions does, and list each row's N busiest functions",
    )
    parser.add_argument(
        "--against-itself",
        action="store_true",
        help="put the stock drivers on both sides, to see what noise alone gives",
    )
    parser.add_argument(
        "--json",
        type=Path,
        metavar="FILE",
        default=CHECKOUT / "build/bench.json",
        help="where every sample goes (default build/bench.json); the chart goes beside it",
    )
    arguments = parser.parse_args()
    arguments.limits_rounds = arguments.rounds is None
    if arguments.rounds is None:
        arguments.rounds = 3 if arguments.quick else 5
    if arguments.divide is None:
        arguments.divide = QUICK_DIVISOR if arguments.quick else 1
    if arguments.rounds < 2:
        parser.error("a spread takes at least 2 rounds")
    if not 1 <= arguments.divide <= 100:
        parser.error("--divide takes 1 to 100")
    if arguments.profile == "cx4" and any(ROWS[name].needs_odp for name in arguments.only or ()):
        parser.error("on-demand paging takes --profile cx6")
    if arguments.hottest < 0:
        parser.error("--hottest takes a number of functions")
    arguments.instructions |= arguments.hottest > 0
    if arguments.instructions and not counting.ROWS.keys() & set(arguments.only or ROWS):
        parser.error(f"instructions are counted for these rows: {', '.join(counting.ROWS)}")
    if arguments.delay < 0:
        parser.error("a delay cannot be negative")
    if arguments.json.suffix == ".svg":
        parser.error("the chart would replace the JSON")
    if not os.access(arguments.json.parent, os.W_OK):
        parser.error(f"cannot write in {arguments.json.parent}")
    return arguments


Turn = Callable[[str, list[str]], dict[str, Sample]]
"""Measures those rows once with that driver."""


def compare(fabric: Fabric, arguments: argparse.Namespace, delay: int) -> dict[str, Comparison]:
    names = [name for name, row in ROWS.items() if name not in NODES and (row.delayed or not delay)]
    names = [name for name in names if arguments.profile != "cx4" or not ROWS[name].needs_odp]
    turn = partial(take_turn, fabric, divisor=arguments.divide, delay=delay)
    return alternate(turn, names, arguments, f"{delay} us")


def compare_runs(folder: Path, arguments: argparse.Namespace) -> dict[str, Comparison]:
    """These rows boot nodes of their own, so no others may be up."""

    def turn(driver: str, names: list[str]) -> dict[str, Sample]:
        times = {name: time_run(folder, driver, NODES[name]) for name in names}
        return {name: Sample(each, dict.fromkeys(COUNTS, 0), each) for name, each in times.items()}

    return alternate(turn, [*NODES], arguments, "whole runs")


def turns(arguments: argparse.Namespace, rounds: int, label: str) -> Iterator[tuple[int, str, str]]:
    """Gives the round, the side, and the driver that plays it."""
    for number in range(1, rounds + 1):
        # Who goes first alternates too, so that a drift in the host's speed favours neither.
        for side in sorted(DRIVERS, reverse=number % 2 == 0):
            print(f"Round {number} of {rounds}, {label}: {side}", file=sys.stderr)
            yield number, side, "stock" if arguments.against_itself else side


def count_work(folder: Path, arguments: argparse.Namespace) -> dict[str, Instructions]:
    """Counting slows the nodes, so it has a boot of its own."""
    names = [name for name in counting.ROWS if name in (arguments.only or ROWS)]
    rounds = min(COUNTED_ROUNDS, arguments.rounds) if arguments.limits_rounds else arguments.rounds
    samples: dict[tuple[str, str], list[counting.Work]] = defaultdict(list)
    fabric = Fabric(folder, counting.setup(arguments.profile))
    fabric.up()
    for _, side, driver in turns(arguments, rounds, "instructions"):
        turn = counting.take_turn(fabric, driver, names, arguments.divide, arguments.hottest > 0)
        for name, sample in turn.items():
            samples[name, side].append(sample)
    fabric.down()
    for name, side in sorted(samples) if arguments.hottest else ():
        print(f"\n{name}, {side}: instructions for each {counting.ROWS[name].operation}")
        for function, count in counting.hottest(samples[name, side], arguments.hottest):
            print(f"{count:10} {function}")
    return {n: Instructions.of(n, samples[n, "rust"], samples[n, "stock"]) for n in names}


def alternate(
    turn: Turn, names: list[str], arguments: argparse.Namespace, label: str
) -> dict[str, Comparison]:
    wanted = [*arguments.only, "module_load"] if arguments.only else names
    rows = {name: ROWS[name] for name in names if name in wanted}
    samples: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for number, side, driver in turns(arguments, arguments.rounds, label):
        due = [
            name
            for name, row in rows.items()
            if not arguments.limits_rounds or number <= (row.rounds or number)
        ]
        for name, sample in turn(driver, due).items():
            samples[name, side].append(sample)

    def summary(name: str, driver: str) -> Summary:
        return Summary.of(samples[name, driver])

    return {
        name: Comparison.of(UNITS[name], summary(name, "rust"), summary(name, "stock"), row.target)
        for name, row in rows.items()
    }


def main() -> None:
    arguments = parse_arguments()
    start = time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(os.environ.get("FABRIC_DIR") or CHECKOUT / "build").absolute() / "bench"
    fabric = Fabric(folder, Setup("none,none", profile=arguments.profile))
    fabric.down()
    print(f"Booting; the logs are in {folder}", file=sys.stderr)
    try:
        fabric.up()
        kernel = fabric.nodes[0].run("uname -r").stdout.strip()
        prepare(fabric)
        results = compare(fabric, arguments, delay=0)
        delayed = compare(fabric, arguments, arguments.delay) if arguments.delay else {}
        fabric.down()
        counted = count_work(folder, arguments) if arguments.instructions else {}
        results |= {name: replace(results[name], instructions=counted[name]) for name in counted}
        results |= compare_runs(folder.with_name("bench-run"), arguments)
    except (AssertionError, NoResult) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")
    finally:
        fabric.down()

    report = {
        "kernel": kernel,
        "profile": arguments.profile,
        "host_cpus": os.cpu_count(),
        "rounds": arguments.rounds,
        "quick": arguments.quick,
        "against_itself": arguments.against_itself,
        "divisor": arguments.divide,
        "seconds": round(time.monotonic() - start),
        "results": {name: asdict(result) for name, result in results.items()},
        "delay_us": arguments.delay,
        "delayed": {name: asdict(result) for name, result in delayed.items()},
    }
    sections = {"With no firmware delay": results}
    if delayed:
        sections[f"With {arguments.delay} us for each firmware command"] = delayed
    picture = arguments.json.with_suffix(".svg")
    arguments.json.write_text(json.dumps(report, indent=2) + "\n")
    picture.write_text(chart(sections))

    print(f"\nMedian (least to most) of up to {arguments.rounds} rounds on Linux {kernel}")
    for heading, section in sections.items():
        print(f"\n{heading}:\n\n{figures(section)}")
    print(f"\n{counts(results)}")
    if counted:
        print(f"\n{work(counted)}")
    print("\nTimes on the model compare the drivers. They predict nothing about a card.")
    print(f"This took {report['seconds']} s. See {arguments.json} and {picture}")


if __name__ == "__main__":
    main()
