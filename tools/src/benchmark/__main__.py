# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Compares the Rust and the stock drivers on the model, taking turns in one pair of guests."""

import argparse
import json
import os
import signal
import sys
import time
from dataclasses import asdict
from pathlib import Path

from harness import CHECKOUT

from .builds import FILES
from .chart import chart
from .passes import Passes
from .plan import ETHERNET, ROWS
from .report import counts, figures, work
from .startup import NODES
from .workloads import NoResult

DIVISOR, QUICK_DIVISOR = 2, 4
PROFILES = "cx6", "cx4"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="3 rounds of a quarter of the work")
    parser.add_argument("--rounds", type=int, metavar="N", help="turns for each driver (default 5)")
    parser.add_argument(
        "--divide", type=int, metavar="N", help=f"do one Nth of the work (default {DIVISOR})"
    )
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
        help="the cards (default %(default)s); cx4 lacks enhanced IPoIB, and leaves out some rows",
    )
    parser.add_argument(
        "--delay",
        type=int,
        default=100,
        metavar="MICROSECONDS",
        help="what each firmware command takes in the second pass (default 100); 0 leaves it out",
    )
    parser.add_argument("--skip", choices=("times", "counts"), help="leave out those passes")
    parser.add_argument(
        "--hottest",
        type=int,
        default=0,
        metavar="N",
        help="list the N busiest functions of each row whose instructions are counted",
    )
    rival = parser.add_mutually_exclusive_group()
    rival.add_argument(
        "--against",
        type=Path,
        metavar="FOLDER",
        help="put another build of the Rust modules in stock's place, to see what a change did",
    )
    rival.add_argument(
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
        arguments.divide = QUICK_DIVISOR if arguments.quick else DIVISOR
    if arguments.rounds < 2:
        parser.error("a spread takes at least 2 rounds")
    if not 1 <= arguments.divide <= 100:
        parser.error("--divide takes 1 to 100")
    if arguments.profile == "cx4" and any(ROWS[name].needs_cx6 for name in arguments.only or ()):
        parser.error("one of these rows takes --profile cx6")
    for name in FILES if arguments.against else ():
        if not (arguments.against / name).is_file():
            parser.error(f"{arguments.against} has no {name}")
    if arguments.against and NODES.keys() & set(arguments.only or ()):
        parser.error("a whole run takes this checkout's modules, so it cannot have --against")
    if arguments.hottest < 0:
        parser.error("--hottest takes a number of functions")
    if arguments.delay < 0:
        parser.error("a delay cannot be negative")
    if arguments.json.suffix == ".svg":
        parser.error("the chart would replace the JSON")
    if not os.access(arguments.json.parent, os.W_OK):
        parser.error(f"cannot write in {arguments.json.parent}")
    return arguments


def wanted(arguments: argparse.Namespace, profile: str) -> list[str]:
    """The rows to measure on cards of that profile."""
    return [
        name
        for name, row in ROWS.items()
        if (name in [*arguments.only, "module_load"] if arguments.only else not row.on_request)
        and name.startswith(ETHERNET) == profile.endswith("-eth")
        and not (row.needs_cx6 and arguments.profile == "cx4")
    ]


def main() -> None:
    arguments = parse_arguments()
    start = time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(os.environ.get("FABRIC_DIR") or CHECKOUT / "build").absolute() / "bench"
    print(f"The logs are in {folder}", file=sys.stderr)
    passes = Passes(folder, arguments)
    try:
        for profile in arguments.profile, "cx6-eth":
            if arguments.skip != "times":
                passes.time(profile, wanted(arguments, profile))
            if arguments.skip != "counts":
                passes.count(profile, wanted(arguments, profile))
        if arguments.skip != "times":
            passes.time_runs(wanted(arguments, arguments.profile))
    except (AssertionError, NoResult) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")
    results = {name: passes.results[name] for name in ROWS if name in passes.results}
    if not results:
        sys.exit("bench: none of these rows is in the passes that are left")
    counted = {name: it.instructions for name, it in results.items() if it.instructions}

    report = {
        "kernel": passes.kernel,
        "profile": arguments.profile,
        "host_cpus": os.cpu_count(),
        "rounds": arguments.rounds,
        "quick": arguments.quick,
        "against": arguments.against and str(arguments.against),
        "against_itself": arguments.against_itself,
        "divisor": arguments.divide,
        "seconds": round(time.monotonic() - start),
        "results": {name: asdict(result) for name, result in results.items()},
        "delay_us": arguments.delay,
        "delayed": {name: asdict(result) for name, result in passes.delayed.items()},
    }
    sections = {"With no firmware delay": results}
    if passes.delayed:
        sections[f"With {arguments.delay} us for each firmware command"] = passes.delayed
    picture = arguments.json.with_suffix(".svg")
    arguments.json.write_text(json.dumps(report, indent=2) + "\n")
    picture.write_text(chart({**({"Kernel instructions": counted} if counted else {}), **sections}))
    print(f"\nMedian (least to most) of up to {arguments.rounds} rounds on Linux {passes.kernel}")
    if arguments.against:
        print(f"Stock stands for the modules in {arguments.against}")
    for heading, section in sections.items():
        print(f"\n{heading}:\n\n{figures(section)}")
    print(f"\n{counts(results)}")
    if counted:
        print(f"\n{work(counted)}")
    print("\nTimes on the model compare the drivers. They predict nothing about a card.")
    print(f"This took {report['seconds']} s. See {arguments.json} and {picture}")


if __name__ == "__main__":
    main()
