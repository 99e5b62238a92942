# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The benchmark's arithmetic."""

from xml.etree import ElementTree

import pytest

from benchmark.chart import chart
from benchmark.plan import ROWS, Target
from benchmark.report import Comparison, Summary, figures
from benchmark.run import COUNTS, UNITS, Sample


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


@pytest.mark.parametrize(
    ("unit", "rust", "stock", "target", "met"),
    [
        ("us", (9, 10, 11), (11, 12, 13), Target(speed=1.2), True),
        ("us", (9, 11, 13), (11, 12, 13), Target(speed=1.2), False),
        ("reads/s", (8, 9, 10), (10, 11, 12), Target(speed=1), True),
        ("reads/s", (7, 8, 9), (10, 11, 12), Target(speed=1), False),
        ("pages", (0, 0, 0), (2, 2, 2), Target(speed=1), True),
        ("pages", (2, 2, 2), (0, 0, 0), Target(speed=1), False),
        ("growth", (1, 1.3, 2), (3, 3, 3), Target(most=1.25), False),
        ("gain", (1, 1.6, 2), (3, 3, 3), Target(least=1.5), True),
        ("gain", (1, 1.4, 2), (1, 1, 1), Target(least=1.5), False),
    ],
)
def test_a_row_is_judged_by_its_target(unit, rust, stock, target, met):
    result = Comparison.of(unit, summary(*rust), summary(*stock), target)
    assert result.met == met
    assert figures({"row": result}).endswith("| yes |" if met else "| NO  |")
    picture = ElementTree.fromstring(chart({"<heading>": {"row": result}}))
    assert ("missed" in "".join(picture.itertext())) != met


def test_every_figure_has_a_row():
    assert ROWS.keys() == UNITS.keys()
