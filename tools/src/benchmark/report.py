# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Turns samples into medians, and those into tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, median_low, stdev

from .counting import DRIVERS_TARGET, TOTALS, Work
from .counting import ROWS as COUNTED
from .plan import Target
from .run import COUNTS, Sample

SHOWN_COUNTS = "commands", "doorbells", "interrupts"
MET, MISSED, UNDECIDED = "met", "missed", "undecided"
_MARKS = {MET: "", MISSED: " !", UNDECIDED: " ?"}
# Student's t by the degrees of freedom. The last is a little too wide for all after it.
_T95 = 12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14
# A run has some sixty rows, and noise is to give none of them a verdict.
_T999 = 636.6, 31.6, 12.92, 8.61, 6.87, 5.96, 5.41, 5.04, 4.78, 4.59, 4.44, 4.32, 4.22, 4.14
WIDEST = math.log(1e6)
NO_MORE = "atomics", "doorbells", "interrupts", "commands"
RESOLUTION = 0.05
"""For one operation. The nodes' own traffic makes smaller differences."""

Interval = tuple[float, float]


def confidence(
    tops: list[float], bottoms: list[float], t: Sequence[float] = _T95
) -> Interval | None:
    """The confidence interval of a ratio, from its value in each round. All must be above 0."""
    if len(tops) < 2 or min(*tops, *bottoms) <= 0:
        return None
    logs = [math.log(top / bottom) for top, bottom in zip(tops, bottoms, strict=True)]
    if min(logs) == max(logs):
        return tops[0] / bottoms[0], tops[0] / bottoms[0]
    half = t[min(len(logs) - 2, len(t) - 1)] * stdev(logs) / math.sqrt(len(logs))
    # Two rounds that differ much would overflow a float.
    half = min(half, WIDEST)
    return math.exp(fmean(logs) - half), math.exp(fmean(logs) + half)


def _outcome(*ends: bool) -> str:
    return MET if all(ends) else UNDECIDED if any(ends) else MISSED


def _reaches(interval: Interval | None, target: float) -> str:
    return _outcome(*(end >= target for end in interval)) if interval else UNDECIDED


@dataclass(frozen=True)
class Instructions:
    """The kernels' instructions for one operation."""

    operation: str
    rust: float
    stock: float
    ratio: float | None
    """Stock's over Rust's."""
    interval: Interval | None
    target: float
    outcome: str
    others: dict[str, str]
    """The outcome for each of NO_MORE, and on the data path for `drivers`."""
    samples: dict[str, list[Work]]
    """The TOTALS of each round, for each driver."""

    @staticmethod
    def of(name: str, rust: list[Work], stock: list[Work]) -> "Instructions":
        row = COUNTED[name]
        ours, theirs = ([work["kernel"] for work in rounds] for rounds in (rust, stock))
        ratio = median(theirs) / median(ours) if min(*ours, *theirs) > 0 else None
        interval = confidence(theirs, ours)
        others = {
            key: _outcome(
                *(a[key] <= b[key] + RESOLUTION for a, b in zip(rust, stock, strict=True))
            )
            for key in NO_MORE
        }
        if row.is_data_path:
            alone = confidence(*([work["drivers"] for work in rounds] for rounds in (stock, rust)))
            others["drivers"] = _reaches(alone, DRIVERS_TARGET)
        samples = {
            driver: [{key: round(work[key], 2) for key in TOTALS} for work in rounds]
            for driver, rounds in (("rust", rust), ("stock", stock))
        }
        figures = round(median(ours)), round(median(theirs)), ratio, interval
        return Instructions(
            row.operation, *figures, row.target, _reaches(interval, row.target), others, samples
        )


@dataclass(frozen=True)
class Summary:
    median: float
    min: float
    max: float
    samples: list[float]
    counts: dict[str, int]
    seconds: float
    """What all the samples took."""

    @staticmethod
    def of(samples: list[Sample]) -> "Summary":
        values = [sample.value for sample in samples]
        counts = {name: median_low(sample.counts[name] for sample in samples) for name in COUNTS}
        seconds = round(sum(sample.seconds for sample in samples), 1)
        return Summary(median(values), min(values), max(values), values, counts, seconds)

    def __str__(self) -> str:
        if self.min == self.max:
            return f"{self.median:.{0 if self.median >= 100 or self.median % 1 == 0 else 2}f}"
        digits = 0 if self.median >= 100 else 1 if self.median >= 10 else 2
        return f"{self.median:.{digits}f} ({self.min:.{digits}f} to {self.max:.{digits}f})"


@dataclass(frozen=True)
class Comparison:
    unit: str
    rust: Summary
    stock: Summary
    speed: float | None
    """How many times better Rust's median is than stock's, if both are above 0."""
    verdict: str
    target: Target | None
    met: bool | None
    outcome: str | None
    """Undecided if the rounds disagree, or the interval has the target in it."""
    interval: Interval | None
    """For `speed`."""
    instructions: Instructions | None = None

    @staticmethod
    def of(unit: str, rust: Summary, stock: Summary, target: Target | None = None) -> "Comparison":
        is_rate = unit.endswith("/s")
        more_is_better = is_rate or unit in ("gain", "writes")
        top, bottom = (rust, stock) if more_is_better else (stock, rust)
        over, under = top.median, bottom.median
        speed = over / under if min(over, under) > 0 else None
        interval = confidence(top.samples, bottom.samples)
        is_level = rust.min <= stock.max and stock.min <= rust.max
        if wide := confidence(top.samples, bottom.samples, _T999):
            is_level |= wide[0] <= 1 <= wide[1]
        words = (
            ("slower", "faster") if is_rate or unit in ("us", "ms", "s") else ("worse", "better")
        )
        verdict = "level" if is_level else words[over > under]

        outcome = _judge(target, rust, top, bottom, interval) if target else None
        met = outcome == MET if target else None
        return Comparison(unit, rust, stock, speed, verdict, target, met, outcome, interval)


def _judge(
    target: Target, rust: Summary, top: Summary, bottom: Summary, interval: Interval | None
) -> str:
    """`top` over `bottom` is how many times better Rust is."""
    if (speed := target.speed) is not None:
        rounds = top.min >= speed * bottom.max, top.max >= speed * bottom.min
        return _outcome(*rounds, *(end >= speed for end in interval or ()))
    if target.least is not None:
        return _outcome(rust.min >= target.least, rust.max >= target.least)
    assert target.most is not None
    return _outcome(rust.min <= target.most, rust.max <= target.most)


def _ratio(ratio: float | None, interval: Interval | None) -> str:
    is_spread = interval and interval[0] != interval[1]
    spread = f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval and is_spread else ""
    return f"{ratio:.2f}x{spread}" if ratio else ""


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def figures(results: dict[str, Comparison]) -> str:
    """Each row against its target, in Markdown."""
    rows = [["Workload", "Unit", "Rust", "Stock", "Rust against stock", "Target", "Outcome"]]
    for name, result in results.items():
        speed = f"{_ratio(result.speed, result.interval)}, " if result.speed else ""
        cells = result.unit, result.rust, result.stock, speed + result.verdict, result.target or ""
        rows.append([name, *map(str, cells), result.outcome or ""])
    return _table(rows)


def counts(results: dict[str, Comparison]) -> str:
    """What the model counted during the rows that have counts, in Markdown."""
    rows = [["Rust / stock", *(name.capitalize() for name in SHOWN_COUNTS)]]
    for name, result in results.items():
        rust, stock = result.rust.counts, result.stock.counts
        if any(stock.values()):
            rows.append([name, *(f"{rust[count]} / {stock[count]}" for count in SHOWN_COUNTS)])
    return _table(rows)


def work(results: dict[str, Instructions]) -> str:
    """The counts for one operation, in Markdown."""
    keys = "kernel", "drivers", *NO_MORE
    rows = [["Rust / stock", "For each", *keys, "Stock over Rust", "Target", "Outcome"]]
    for name, result in results.items():
        cells = []
        for key in keys:
            both = [median(each[key] for each in rounds) for rounds in result.samples.values()]
            text = " / ".join(f"{max(0, value):.{0 if value >= 100 else 1}f}" for value in both)
            cells.append(text + _MARKS[result.others.get(key, MET)])
        verdict = _ratio(result.ratio, result.interval), f"{result.target:g}x", result.outcome
        rows.append([name, result.operation, *cells, *verdict])
    return _table(rows)
