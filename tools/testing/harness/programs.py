# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Our own programs for the guests."""

import functools
import subprocess

from .process import CHECKOUT


@functools.cache
def program(name: str) -> str:
    """Builds it if need be, and returns its path in a guest."""
    subprocess.run(["make", "-s", f"build/{name}"], cwd=CHECKOUT, check=True)
    return f"/src/build/{name}"
