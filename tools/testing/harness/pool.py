# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Keeps one fabric up from test to test."""

import shutil
from pathlib import Path

from .fabric import Fabric
from .process import CommandError
from .setup import Setup

# libibverbs loads every provider that is listed there, which is half of a short program's time.
FEWER_PROVIDERS = "cd /etc/libibverbs.d; rm $(ls | grep -v 'mlx5\\|rxe\\|vmw_pvrdma')"


class Pool:
    def __init__(self, folder: Path, keep: bool) -> None:
        """Each setup gets a folder inside `folder`. With `keep`, fabrics outlive the run."""
        self._folder = folder
        self._keep = keep
        self._failures: dict[Setup, str] = {}
        self.current: Fabric | None = None
        self.latest: Fabric | None = None
        """The last one asked for, even if it did not come up."""

    def get(self, setup: Setup) -> Fabric:
        if self.current and self.current.setup == setup and not self.current.spent:
            return self.current
        self._drop()
        if setup in self._failures:
            raise CommandError(f"this fabric has failed to come up: {self._failures[setup]}")
        self.latest = fabric = Fabric(self._folder / setup.name, setup)
        if self._keep and fabric.nodes[0].succeeds("true"):
            fabric.new_problems()
        else:
            self._boot(fabric)
        self.current = fabric
        return fabric

    def close(self) -> None:
        if not self._keep:
            self._drop()

    def _boot(self, fabric: Fabric) -> None:
        # A run that was killed may have left this fabric up.
        fabric.down()
        shutil.rmtree(fabric.folder, ignore_errors=True)
        try:
            fabric.up()
            for node in fabric.nodes:
                node.run(FEWER_PROVIDERS)
        except CommandError as error:
            if not fabric.met_join_race():
                self._failures[fabric.setup] = str(error).splitlines()[-1]
            raise

    def _drop(self) -> None:
        fabric, self.current = self.current, None
        if fabric:
            fabric.down()
