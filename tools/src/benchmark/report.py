# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Turns samples into medians, and those into tables."""

from dataclasses import dataclass
from statistics import median, median_low

from .plan import Target
from .run import COUNTS, Sample

SHOWN_COUNTS = "commands", "doorbells", "interrupts"
MET, MISSED, UNDECIDED = "met", "missed", "undecided"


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
    """Undecided if some rounds meet the target and others miss it."""

    @staticmethod
    def of(unit: str, rust: Summary, stock: Summary, target: Target | None = None) -> "Comparison":
        is_rate = unit.endswith("/s")
        more_is_better = is_rate or unit in ("gain", "writes")
        top, bottom = (rust, stock) if more_is_better else (stock, rust)
        over, under = top.median, bottom.median
        speed = over / under if min(over, under) > 0 else None
        is_level = rust.min <= stock.max and stock.min <= rust.max
        words = (
            ("slower", "faster") if is_rate or unit in ("us", "ms", "s") else ("worse", "better")
        )
        verdict = "level" if is_level else words[over > under]

        outcome = _judge(target, rust, top, bottom) if target else None
        met = outcome == MET if target else None
        return Comparison(unit, rust, stock, speed, verdict, target, met, outcome)


def _judge(target: Target, rust: Summary, top: Summary, bottom: Summary) -> str:
    """`top` over `bottom` is how many times better Rust is."""
    if target.speed is not None:
        ends = top.min >= target.speed * bottom.max, top.max >= target.speed * bottom.min
    elif target.least is not None:
        ends = rust.min >= target.least, rust.max >= target.least
    else:
        assert target.most is not None
        ends = rust.min <= target.most, rust.max <= target.most
    return MET if all(ends) else UNDECIDED if any(ends) else MISSED


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def figures(results: dict[str, Comparison]) -> str:
    """Each row against its target, in Markdown."""
    rows = [["Workload", "Unit", "Rust", "Stock", "Rust against stock", "Target", "Outcome"]]
    for name, result in results.items():
        speed = f"{result.speed:.2f}x, " if result.speed else ""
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
