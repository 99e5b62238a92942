# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The checks and the benchmark, on whichever driver has the card."""

import os
import statistics
import sys
from pathlib import Path
from typing import Any

from benchmark.workloads import WORKLOADS, Disturbed, NoResult, Workload

from .card import Card
from .shell import HERE, Failure, Host, Pair, wait_for

TOOLS = Path(__file__).resolve().parents[1]
# Each compares every byte, or expects one exact error. None disturbs the port.
QUICK_CHECKS = ["rc_data", "ud_data", "wrong_rkey"]
CHECKS = [
    *QUICK_CHECKS,
    *("uc_data", "atomics", "fence", "out_of_range", "missing_receive", "flush", "srq_limit"),
    *("solicited_events", "cq_resize", "query_qp", "reregister_translation", "window_bounds"),
    *("send_with_invalidate", "foreign_memory", "invalid_regions", "invalid_queues"),
]
NEED_A_PEER = {"iperf3", "ping"}
ATTEMPTS = 8


def build_programs(folder: str) -> None:
    """Compiles the test programs against this node's rdma-core."""
    sources = {"verbs-check": "testing/verbs-check/*.c", "verbs-cost": "benchmark/verbs-cost.c"}
    for name, source in sources.items():
        try:
            HERE.run(f"cc -D_GNU_SOURCE -o {folder}/{name} '{TOOLS}'/{source} -libverbs -lmlx5")
        except Failure as failure:
            raise Failure(f"gcc and libibverbs-dev are needed: {failure}") from None
    os.environ["VERBS_PROGRAMS"] = folder


def _check(host: Host, name: str) -> str:
    try:
        host.run(f"$VERBS_PROGRAMS/verbs-check local {name}")
    except Failure as failure:
        return str(failure)
    return "ok"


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


def run(card: Card, peer: Host | None, quick: bool) -> dict[str, Any]:
    """Without a peer, traffic loops back inside the card."""
    card.wait_until_active()
    if peer:
        wait_for(lambda: HERE.succeeds(f"ping -c 1 -W 2 {peer.ip}"), "the peer to answer a ping")
    host = card.alone()
    pair = Pair(peer or host, host)
    results: dict[str, Any] = {"checks": {}, "benchmark": {}}
    for name in QUICK_CHECKS if quick else CHECKS:
        print(f"  {name}", file=sys.stderr)
        results["checks"][name] = _check(host, name)
    for workload in WORKLOADS:
        if peer or workload.name not in NEED_A_PEER:
            print(f"  {workload.name}", file=sys.stderr)
            results["benchmark"][workload.name] = _measure(pair, workload, quick)
    return results


def failures(results: dict[str, Any]) -> list[str]:
    """What went wrong in the results of `run`."""
    if "error" in results:
        return [results["error"]]
    checks = [text for text in results["checks"].values() if text != "ok"]
    return checks + [row["error"] for row in results["benchmark"].values() if "error" in row]
