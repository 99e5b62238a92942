# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Times `tools/fabric run -- true`, from the command line until everything has stopped."""

import time
from pathlib import Path

from harness import Process
from harness.fabric import UP_TIMEOUT

NODES = {"run_2_nodes": 2, "run_8_nodes": 8}


def time_run(folder: Path, driver: str, nodes: int) -> float:
    start = time.monotonic()
    with Process(folder, "run", f"--nodes={nodes}", f"--driver={driver}", "--", "true") as run:
        run.wait(UP_TIMEOUT)
    return time.monotonic() - start
