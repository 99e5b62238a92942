# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The node's network namespaces, any of which may hold a card's interface."""

import functools
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .shell import HERE, Host


@dataclass(frozen=True)
class Namespace:
    path: str = ""
    """Empty for our own."""

    @property
    def is_ours(self) -> bool:
        return not self.path

    @property
    def host(self) -> Host:
        if self.is_ours:
            return HERE
        return Host(wrap=lambda script: ["nsenter", f"--net={self.path}", *HERE.wrap(script)])


OURS = Namespace()


@functools.cache
def namespaces() -> list[Namespace]:
    """Each is held open, since the process that names it may end."""
    found = {os.stat("/proc/self/ns/net").st_ino: OURS}
    for path in *Path("/run/netns").glob("*"), *Path("/proc").glob("[0-9]*/ns/net"):
        with suppress(OSError):
            status = path.stat()
            # A stale name is a plain file.
            is_namespace = status.st_dev == os.stat("/proc/self/ns/net").st_dev
            if is_namespace and status.st_ino not in found:
                held = os.open(path, os.O_RDONLY)
                found[status.st_ino] = Namespace(f"/proc/{os.getpid()}/fd/{held}")
    return list(found.values())
