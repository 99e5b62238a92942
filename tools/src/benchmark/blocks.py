# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Reads the counts of qemu/guest/count.c, and tells whose instructions they are."""

import os
import socket
import struct
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness.process import PATIENCE, TIMEOUT

RECORD = struct.Struct("=QQII")
KERNEL = "vmlinux"


@dataclass(frozen=True)
class Blocks:
    """What has run, by the address of its block."""

    instructions: Counter[int]
    atomics: Counter[int]

    @staticmethod
    def parse(data: bytes) -> "Blocks":
        instructions, atomics = Counter[int](), Counter[int]()
        for address, runs, length, locked in RECORD.iter_unpack(data):
            instructions[address] += runs * length
            atomics[address] += runs * locked
        return Blocks(instructions, atomics)


def read(folder: Path, node: int) -> bytes:
    """All that the node's kernel has run since the last call, for `Blocks.parse`."""
    # The folder's own path may be too long for a socket.
    held = os.open(folder, os.O_PATH)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(TIMEOUT * PATIENCE)
            connection.connect(f"/proc/self/fd/{held}/count{node}.sock")
            with connection.makefile("rb") as stream:
                return stream.read()
    finally:
        os.close(held)


class Symbols:
    """The kernel's functions, from lines in the form of /proc/kallsyms."""

    def __init__(self, lines: str) -> None:
        found = {}
        for address, kind, name, *module in map(str.split, lines.splitlines()):
            if kind in "tT":
                found[int(address, 16)] = module[0].strip("[]") if module else KERNEL, name
        self._starts = sorted(found)
        self._owners = [(KERNEL, "?"), *(found[start] for start in self._starts)]

    def attribute(self, counts: Counter[int]) -> Counter[tuple[str, str]]:
        """The sum for each module and function."""
        totals = Counter[tuple[str, str]]()
        for address, count in counts.items():
            totals[self._owners[bisect_right(self._starts, address)]] += count
        return totals
