# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The passes of a run. In each, the two sides take turns for some rounds."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness import Fabric, Setup

from . import builds, counting
from .plan import ROWS
from .report import Comparison, Instructions, Summary
from .run import COUNTS, UNITS, Sample, prepare, take_turn
from .startup import NODES, time_run

SIDES = "rust", "stock"
CPUS = 4
FEWER_ROUNDS = 3
"""For all passes but the first."""

Turn = Callable[[str, list[str]], dict[str, Sample]]
"""Measures those rows once with that driver."""


def _sample(value: float) -> Sample:
    return Sample(value, dict.fromkeys(COUNTS, 0))


def _compare(name: str, rust: list[Sample], stock: list[Sample]) -> Comparison:
    return Comparison.of(UNITS[name], Summary.of(rust), Summary.of(stock), ROWS[name].target)


class Passes:
    def __init__(self, folder: Path, arguments: argparse.Namespace) -> None:
        self._folder = folder
        self._arguments = arguments
        rounds = arguments.rounds
        self._fewer_rounds = min(FEWER_ROUNDS, rounds) if arguments.limits_rounds else rounds
        self.kernel = ""
        self.results: dict[str, Comparison] = {}
        self.delayed: dict[str, Comparison] = {}

    @contextmanager
    def _boot(self, setup: Setup) -> Iterator[Fabric]:
        fabric = Fabric(self._folder, setup)
        fabric.down()
        try:
            fabric.up()
            self.kernel = fabric.nodes[0].run("uname -r").stdout.strip()
            builds.stage(fabric, self._arguments.against)
            yield fabric
        finally:
            fabric.down()

    def _driver(self, side: str, fabric: Fabric | None) -> str:
        """Says which driver plays that side, and makes its modules ready."""
        is_other = side == "stock" and self._arguments.against
        if fabric:
            builds.choose(fabric, builds.OTHER if is_other else builds.OURS)
        return "rust" if is_other else "stock" if self._arguments.against_itself else side

    def _turns(
        self, rounds: int, label: str, fabric: Fabric | None
    ) -> Iterator[tuple[int, str, str]]:
        """Gives the round, the side, and the driver that plays it."""
        for number in range(1, rounds + 1):
            # Who goes first alternates too, so that a drift in the host's speed favours neither.
            for side in sorted(SIDES, reverse=number % 2 == 0):
                print(f"Round {number} of {rounds}, {label}: {side}", file=sys.stderr)
                yield number, side, self._driver(side, fabric)

    def _alternate(
        self, turn: Turn, names: list[str], rounds: int, label: str, fabric: Fabric | None = None
    ) -> dict[str, Comparison]:
        samples: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        for number, side, driver in self._turns(rounds, label, fabric) if names else ():
            due = [
                name
                for name in names
                if not self._arguments.limits_rounds or number <= (ROWS[name].rounds or number)
            ]
            for name, sample in turn(driver, due).items():
                samples[name, side].append(sample)
        return {name: _compare(name, *(samples[name, side] for side in SIDES)) for name in names}

    def time(self, profile: str, names: list[str]) -> None:
        names = [name for name in names if name not in NODES and not ROWS[name].counted_unit]
        if not names:
            return
        rounds = self._fewer_rounds if self.results else self._arguments.rounds
        with self._boot(Setup("none,none", profile=profile, cpus=CPUS)) as fabric:
            prepare(fabric)
            turn = partial(take_turn, fabric, divisor=self._arguments.divide)
            self.results |= self._alternate(partial(turn, delay=0), names, rounds, profile, fabric)
            if delay := self._arguments.delay:
                names, label = [name for name in names if ROWS[name].delayed], f"{delay} us"
                slowed = partial(turn, delay=delay)
                self.delayed |= self._alternate(slowed, names, self._fewer_rounds, label, fabric)

    def time_runs(self, names: list[str]) -> None:
        """These rows boot nodes of their own."""

        def turn(driver: str, due: list[str]) -> dict[str, Sample]:
            folder = self._folder.with_name("bench-run")
            times = {name: time_run(folder, driver, NODES[name]) for name in due}
            return {name: replace(_sample(each), seconds=each) for name, each in times.items()}

        names = [name for name in names if name in NODES]
        self.results |= self._alternate(turn, names, self._fewer_rounds, "whole runs")

    def count(self, profile: str, names: list[str]) -> None:
        """Counting slows the nodes, so it has a boot of its own."""
        names = [name for name in names if name in counting.ROWS or name in counting.GROWTH]
        hottest = self._arguments.hottest
        if not names:
            return
        samples: dict[tuple[str, str], list[counting.Work]] = defaultdict(list)
        with self._boot(counting.setup(profile, names)) as fabric:
            label = f"instructions on {profile}"
            for _, side, driver in self._turns(self._fewer_rounds, label, fabric):
                turn = counting.take_turn(
                    fabric, driver, names, self._arguments.divide, hottest > 0
                )
                for name, sample in turn.items():
                    samples[name, side].append(sample)
        for name in names:
            both = [samples[name, side] for side in SIDES]
            times = ([_sample(work["value"]) for work in rounds] for rounds in both)
            timed = self.results.get(name) or _compare(name, *times)
            row = counting.ROWS.get(name)
            instructions = Instructions.of(name, *both) if row else None
            self.results[name] = replace(timed, instructions=instructions)
            for side, rounds in zip(SIDES, both, strict=True) if hottest else ():
                operation = row.operation if row else "object"
                print(f"\n{name}, {side}: instructions, and atomic ones, for each {operation}")
                for function, count, atomics in counting.hottest(rounds, hottest):
                    print(f"{count:10.0f} {atomics:7.1f} {function}")
