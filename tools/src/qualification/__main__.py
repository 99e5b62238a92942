# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Tries a card on the stock driver and on ours, puts it back, and writes a report."""

import argparse
import json
import os
import platform
import re
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from cards import interfaces
from cards.card import DRIVERS, Card
from cards.guards import confirm, refuse_root
from cards.shell import HERE, SIGNALS, Failure, Host, uninterrupted

from . import privacy, trial
from .snapshot import Snapshot

FORMAT = 1


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ibrs-qualify", description=__doc__)
    add = parser.add_argument
    add("card", nargs="?", help="the card's PCI address, if there are several")
    add("--peer", metavar="ADDRESS", help="the IPoIB address of a node with perftest and iperf3")
    add("--rsh", default="ssh", metavar="COMMAND", help="how to reach the peer (default: ssh)")
    add("--output", type=Path, default=Path("ibrs-report.json"), metavar="FILE")
    add("--quick", action="store_true", help="fewer checks, and one short run of each workload")
    add("--yes", action="store_true", help="take the card even if it is in use")
    return parser.parse_args()


def try_both(snapshot: Snapshot, options: argparse.Namespace, report: dict[str, Any]) -> None:
    card = snapshot.card
    peer = Host.remote(options.peer, options.rsh) if options.peer else None
    for driver in DRIVERS:
        print(f"On the {driver} driver:", file=sys.stderr)
        results: dict[str, Any] = {"checks": {}, "benchmark": {}}
        report["drivers"][driver] = results
        try:
            with uninterrupted():
                snapshot.switch(driver)
            if driver == "rust":
                report["capabilities"] = card.capabilities()
            card.wait_until_active()
            report["card"] = card.identity()
            trial.run(card, peer, options.quick, results)
        except (Failure, OSError) as failure:
            results["error"] = str(failure)


def kernel_log() -> list[str]:
    return HERE.run("dmesg").stdout.splitlines()


def write(report: dict[str, Any], options: argparse.Namespace, old_log: set[str]) -> None:
    relevant = re.compile(r"mlx5|ipoib|infiniband|WARNING|BUG|\+0x", re.IGNORECASE)
    report["log"] = [line for line in kernel_log() if line not in old_log and relevant.search(line)]
    names = [platform.node(), platform.node().split(".")[0], options.peer or ""]
    public = {
        key: privacy.scrub(value, names) if key in ("drivers", "log") else value
        for key, value in report.items()
    }
    options.output.write_text(json.dumps(public, indent=2) + "\n")
    print(f"The report is {options.output}")


def qualify(options: argparse.Namespace) -> list[str]:
    """Returns what failed."""
    if os.geteuid() != 0:
        raise Failure("only root can move a card")
    card = Card.find(options.card)
    snapshot = Snapshot.take(card)
    # The IPoIB driver changes for every card.
    lost = interfaces.find()
    refuse_root([card], lost)
    if not options.yes:
        confirm([card], card.users(), lost)
    report: dict[str, Any] = {
        "format": FORMAT,
        "version": HERE.run("modinfo -F version mlx5_rs").stdout.strip(),
        "kernel": platform.release(),
        "machine": platform.machine(),
        "with_peer": bool(options.peer),
        "drivers": {},
    }
    old_log = set(kernel_log())
    with tempfile.TemporaryDirectory() as folder:
        trial.find_programs(folder)
        HERE.run("modprobe -a ib_uverbs rdma_ucm")
        options.output.touch()
        try:
            try_both(snapshot, options, report)
        finally:
            with uninterrupted():
                try:
                    snapshot.restore()
                finally:
                    write(report, options, old_log)
    results = report["drivers"].items()
    return [f"{driver}: {text}" for driver, result in results for text in trial.failures(result)]


def main() -> int:
    for number in SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        problems = qualify(parse())
    except (Failure, OSError) as failure:
        problems = [str(failure)]
    except KeyboardInterrupt:
        problems = ["interrupted"]
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return 1 if problems else 0


sys.exit(main())
