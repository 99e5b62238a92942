# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The builds of the Rust modules that a run loads: this checkout's, and that of `--against`."""

import shutil
from pathlib import Path

from harness import Fabric
from harness.drivers import MODULES

OURS, OTHER = "/tmp/ours", "/tmp/other"
FILES = [f"{name}.ko" for name in MODULES["rust"].split()]


def stage(fabric: Fabric, other: Path | None) -> None:
    """Puts them on a par with Debian's modules: stripped, and in the guest's memory."""
    sources = {OURS: f"$(modinfo -n {MODULES['rust']})"}
    if other:
        for name in FILES:
            shutil.copy(other / name, fabric.share)
        sources[OTHER] = " ".join(f"/share/{name}" for name in FILES)
    for node in fabric.nodes:
        for folder, files in sources.items():
            node.run(f"""
                mkdir {folder}
                for file in {files}; do strip --strip-debug -o {folder}/${{file##*/}} $file; done
            """)


def choose(fabric: Fabric, build: str) -> None:
    """Has `modprobe` find that build."""
    for node in fabric.nodes:
        node.run(f"""
            for link in $(modinfo -n {MODULES["rust"]}); do ln -sf {build}/${{link##*/}} $link; done
        """)
