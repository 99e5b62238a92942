# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The benchmark's arithmetic."""

import random
from xml.etree import ElementTree

import pytest

from benchmark.chart import chart
from benchmark.plan import ROWS, Target
from benchmark.report import Comparison, Summary, confidence, figures
from benchmark.run import COUNTS, UNITS, Sample


def summary(*values):
    return Summary.of([Sample(value, dict.fromkeys(COUNTS, 0)) for value in values])


@pytest.mark.parametrize(
    ("unit", "rust", "stock", "speed", "verdict"),
    [
        ("MiB/s", (19, 20, 23), (9, 10, 11), 2, "faster"),
        ("us", (19, 20, 23), (9, 10, 11), 0.5, "slower"),
        ("us", (19, 20, 90), (9, 10, 11), 0.5, "level"),
        ("us", (4, 5, 9), (9, 10, 11), 2, "level"),
    ],
)
def test_a_difference_counts_only_outside_the_spread(unit, rust, stock, speed, verdict):
    comparison = Comparison.of(unit, summary(*rust), summary(*stock))
    assert (comparison.speed, comparison.verdict) == (speed, verdict)


@pytest.mark.parametrize(
    ("unit", "rust", "stock", "target", "outcome"),
    [
        ("us", (8, 9, 10), (12, 13, 14), Target(speed=1.2), "met"),
        ("us", (9, 10, 11), (11, 12, 13), Target(speed=1.2), "undecided"),
        ("us", (10, 10, 10), (12, 13, 30), Target(speed=1.2), "undecided"),
        ("us", (11, 12, 13), (11, 12, 13), Target(speed=1.2), "missed"),
        ("reads/s", (8, 9, 10), (10, 11, 12), Target(speed=1), "undecided"),
        ("reads/s", (9, 20, 30), (10, 11, 12), Target(speed=1), "undecided"),
        ("reads/s", (7, 8, 9), (10, 11, 12), Target(speed=1), "missed"),
        ("pages", (2, 2, 2), (2, 2, 2), Target(speed=1), "met"),
        ("pages", (0, 0, 0), (2, 2, 2), Target(speed=1), "met"),
        ("pages", (2, 2, 2), (0, 0, 0), Target(speed=1), "missed"),
        ("growth", (1, 1.1, 1.2), (3, 3, 3), Target(most=1.25), "met"),
        ("growth", (1, 1.2, 2), (3, 3, 3), Target(most=1.25), "undecided"),
        ("growth", (1.3, 1.3, 2), (3, 3, 3), Target(most=1.25), "missed"),
        ("gain", (1.5, 1.6, 2), (3, 3, 3), Target(least=1.5), "met"),
        ("gain", (1, 1.6, 2), (3, 3, 3), Target(least=1.5), "undecided"),
        ("gain", (1, 1.2, 1.4), (1, 1, 1), Target(least=1.5), "missed"),
    ],
)
def test_a_target_is_met_only_if_every_round_meets_it(unit, rust, stock, target, outcome):
    result = Comparison.of(unit, summary(*rust), summary(*stock), target)
    assert (result.outcome, result.met) == (outcome, outcome == "met")
    assert figures({"row": result}).split()[-2] == outcome
    picture = ElementTree.fromstring(chart({"<heading>": {"row": result}}))
    assert f", {outcome}" in "".join(picture.itertext())


def test_every_figure_has_a_row():
    assert ROWS.keys() == UNITS.keys()


def noise(generator, rounds):
    return [generator.lognormvariate(0, 0.3) for _ in range(rounds)]


@pytest.mark.parametrize("rounds", [2, 3, 5, 20])
def test_the_interval_holds_the_truth_95_times_in_100(rounds):
    generator = random.Random(rounds)
    intervals = [
        confidence(noise(generator, rounds), noise(generator, rounds)) for _ in range(1000)
    ]
    assert 930 <= sum(low <= 1 <= high for low, high in intervals) <= 975


def test_noise_alone_seldom_gets_a_verdict():
    generator = random.Random(1)
    pairs = [(summary(*noise(generator, 5)), summary(*noise(generator, 5))) for _ in range(1000)]
    assert sum(Comparison.of("us", *pair).verdict != "level" for pair in pairs) < 10
