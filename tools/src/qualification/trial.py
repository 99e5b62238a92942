# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The checks and the benchmark, on whichever driver has the card."""

import os
import shlex
import statistics
import sys
from pathlib import Path
from typing import Any

from benchmark.workloads import WORKLOADS, Disturbed, NoResult, Workload
from cards.card import Card
from cards.shell import HERE, Failure, Host, Pair, wait_for

PACKAGES = Path(__file__).resolve().parents[1]
# Each compares every byte, or expects one exact error. None disturbs the port.
QUICK_CHECKS = ["rc_data", "ud_data", "wrong_rkey"]
CHECKS = [
    *QUICK_CHECKS,
    *("uc_data", "atomics", "fence", "out_of_range", "missing_receive", "flush", "srq_limit"),
    *("solicited_events", "cq_resize", "query_qp", "reregister_translation", "window_bounds"),
    *("send_with_invalidate", "foreign_memory", "invalid_regions", "invalid_queues"),
    *("every_transition", "xrc_objects"),
]
ATTEMPTS = 8


def find_programs(scratch: str) -> None:
    """Takes the test programs that installing has built, or else builds them in `scratch`."""
    folder = str(PACKAGES / "bin")
    if not os.path.isdir(folder):
        folder = f"{scratch}/bin"
        HERE.run(shlex.join([str(PACKAGES / "qualification/build-programs"), folder]))
    os.environ["VERBS_PROGRAMS"] = folder


def _check(host: Host, name: str) -> str:
    try:
        host.run(f"$VERBS_PROGRAMS/verbs-check local {name}")
    except Failure as failure:
        return str(failure)
    return "ok"


def _missing(pair: Pair, workload: Workload) -> str | None:
    for program in workload.programs:
        for name, host in ("this node", pair.client), ("the peer", pair.server):
            if not host.succeeds(f"command -v {program}"):
                return f"{name} lacks {program}"
    return None


def _measure(pair: Pair, workload: Workload, quick: bool) -> dict[str, Any]:
    wanted, amount = (1, workload.amount // 20) if quick else (5, workload.amount)
    samples: list[float] = []
    for _ in range(wanted + ATTEMPTS):
        try:
            samples.append(workload.measure(pair, amount))
        except Disturbed:
            continue
        except (Failure, NoResult) as failure:
            return {"error": str(failure)}
        if len(samples) == wanted:
            return {"unit": workload.unit, "median": statistics.median(samples), "samples": samples}
    return {"error": "the node is too busy for a measurement"}


def run(card: Card, peer: Host | None, quick: bool, results: dict[str, Any]) -> None:
    """Fills `results` as it goes. Without a peer, traffic loops back inside the card."""
    if peer:
        wait_for(lambda: HERE.succeeds(f"ping -c 1 -W 2 {peer.ip}"), "the peer to answer a ping")
    host = card.alone()
    pair = Pair(peer or host, host)
    for name in QUICK_CHECKS if quick else CHECKS:
        print(f"  {name}", file=sys.stderr)
        results["checks"][name] = _check(host, name)
    for workload in WORKLOADS:
        if (workload.needs_peer and not peer) or (workload.is_long and quick):
            continue
        if missing := _missing(pair, workload):
            print(f"  {workload.name} is left out: {missing}", file=sys.stderr)
            results["benchmark"][workload.name] = {"skipped": missing}
        else:
            print(f"  {workload.name}", file=sys.stderr)
            results["benchmark"][workload.name] = _measure(pair, workload, quick)


def failures(results: dict[str, Any]) -> list[str]:
    """What went wrong in the results of `run`."""
    checks = [text for text in results["checks"].values() if text != "ok"]
    rows = [*results["benchmark"].values(), results]
    return checks + [row["error"] for row in rows if "error" in row]
