# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Turns samples into medians, and those into tables."""

from dataclasses import dataclass
from statistics import median, median_low

from .run import COUNTS, Sample


@dataclass(frozen=True)
class Summary:
    median: float
    min: float
    max: float
    samples: list[float]
    counts: dict[str, int]

    @staticmethod
    def of(samples: list[Sample]) -> "Summary":
        values = [sample.value for sample in samples]
        counts = {name: median_low(sample.counts[name] for sample in samples) for name in COUNTS}
        return Summary(median(values), min(values), max(values), values, counts)

    def __str__(self) -> str:
        digits = 0 if self.median >= 100 else 1
        return f"{self.median:.{digits}f} ({self.min:.{digits}f} to {self.max:.{digits}f})"


@dataclass(frozen=True)
class Comparison:
    unit: str
    rust: Summary
    stock: Summary
    speed: float
    """Rust's speed as a multiple of stock's, by the medians."""
    verdict: str

    @staticmethod
    def of(unit: str, rust: Summary, stock: Summary) -> "Comparison":
        is_rate = unit.endswith("/s")
        speed = rust.median / stock.median if is_rate else stock.median / rust.median
        overlap = rust.min <= stock.max and stock.min <= rust.max
        verdict = "level" if overlap else "faster" if speed > 1 else "slower"
        return Comparison(unit, rust, stock, speed, verdict)


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def tables(results: dict[str, Comparison]) -> str:
    """The times and the counts, in Markdown."""
    times = [["Workload", "Unit", "Rust", "Stock", "Rust's speed"]]
    counts = [["Rust / stock", *(name.capitalize() for name in COUNTS)]]
    for name, result in results.items():
        rust, stock = result.rust, result.stock
        speed = f"{result.speed:.2f}x, {result.verdict}"
        times.append([name, result.unit, str(rust), str(stock), speed])
        counts.append([name, *(f"{rust.counts[c]} / {stock.counts[c]}" for c in COUNTS)])
    return f"{_table(times)}\n\n{_table(counts)}"
