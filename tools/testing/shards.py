# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Runs `make test-full` and `make test-debug`, shard by shard.

Usage: shards.py full|debug SHARD PYTEST-COMMAND...     (an empty SHARD is all of them)
"""

import os
import shlex
import signal
import subprocess
import sys
import time

from harness import CHECKOUT
from lanes import LANES, MINUTES, OTHER

NO_TESTS = 5
"""A status of pytest."""


def options(lane: str, shard: str) -> list[str]:
    return [*LANES[lane].options, f"--shard={lane}/{shard}"]


def call(command: list[str], environment: dict[str, str] | None = None) -> int:
    """Unlike `subprocess.call`, it lets an interrupted pytest take its fabrics down."""
    with subprocess.Popen(command, cwd=CHECKOUT, env=environment) as process:

        def stop(*_: object) -> None:
            process.terminate()
            sys.exit("terminated")

        # Ctrl-C reaches the command by itself.
        signal.signal(signal.SIGTERM, stop)
        try:
            return process.wait()
        finally:
            process.wait()


def make(*targets: str) -> int:
    return call(["make", "--no-print-directory", "-k", *targets])


def run(lane: str, shard: str, pytest: list[str]) -> int:
    checks = make("lint", "test-host") if (lane, shard) == ("full", "host") else 0
    # Through the environment, so that the user's own options come later and win.
    environment = {**os.environ, **LANES[lane].environment}
    environment["PYTEST_ADDOPTS"] = shlex.join(options(lane, shard))
    status = call(pytest, environment)
    return checks or status


def main(lane: str, shard: str, *pytest: str) -> int:
    names = LANES[lane].names
    if shard and shard not in names:
        sys.exit(f"make test-{lane} has no shard '{shard}'. It has: {' '.join(names)}")
    lanes = list(LANES) if lane == "full" else [lane]
    due = [(lane, shard)] if shard else [(each, n) for each in lanes for n in LANES[each].names]
    if make("test-programs"):
        return 1
    summary, statuses = [], set()
    for lane, shard in due:
        command = f"make test-{lane} SHARD={shard}"
        print(command, flush=True)
        start = time.monotonic()
        status = run(lane, shard, list(pytest))
        minutes = (time.monotonic() - start) / 60
        verdict = {0: "passed", NO_TESTS: "no tests"}.get(status, "FAILED")
        advice = f", which is more than {MINUTES}: split it" if minutes > MINUTES else ""
        summary.append(f"{verdict:8}  {command}  ({minutes:.0f} min{advice})")
        statuses.add(status)
    print("\n".join(summary))
    # Only `other` may be empty when it is asked for by name.
    ran_enough = 0 in statuses or due == [(lane, OTHER)]
    return 0 if ran_enough and statuses <= {0, NO_TESTS} else 1


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit("interrupted")
