# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The benchmark's arithmetic."""

import pytest

from benchmark.report import Comparison, Summary
from benchmark.run import COUNTS, Sample


def summary(*values):
    return Summary.of([Sample(value, dict.fromkeys(COUNTS, 0)) for value in values])


@pytest.mark.parametrize(
    ("unit", "rust", "stock", "speed", "verdict"),
    [
        ("MiB/s", (19, 20, 90), (9, 10, 11), 2, "faster"),
        ("us", (19, 20, 90), (9, 10, 11), 0.5, "slower"),
        ("us", (4, 5, 9), (9, 10, 11), 2, "level"),
    ],
)
def test_a_difference_counts_only_outside_the_spread(unit, rust, stock, speed, verdict):
    comparison = Comparison.of(unit, summary(*rust), summary(*stock))
    assert (comparison.speed, comparison.verdict) == (speed, verdict)
