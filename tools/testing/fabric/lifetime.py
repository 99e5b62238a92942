# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What the tests that start fabrics of their own share."""

import contextlib
import os
import subprocess
from pathlib import Path
from typing import Any

from harness import CHECKOUT

SMALL = "--nodes=1", "--driver=none", "--no-sm"


def start(folder: Path, *arguments: str, **streams: Any) -> "subprocess.Popen[bytes]":
    """Runs tools/fabric on streams of the caller's choice."""
    environment = {**os.environ, "FABRIC_DIR": str(folder)}
    streams.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.Popen([CHECKOUT / "tools/fabric", *arguments], env=environment, **streams)


def processes(folder: Path) -> dict[int, str]:
    """The command line of each process that holds the fabric's lock file, by pid."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "fd/0").samefile(folder / "fabric.lock"):
                found[int(process.name)] = (process / "cmdline").read_text()
    return found
