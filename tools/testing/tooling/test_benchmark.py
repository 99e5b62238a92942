# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The benchmark's arithmetic, and its choice of modules."""

import json
import os
import random
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from benchmark import counting
from benchmark.blocks import RECORD, Blocks, Symbols
from benchmark.chart import chart
from benchmark.plan import ROWS, Target
from benchmark.report import Comparison, Instructions, Summary, confidence, figures, work
from benchmark.run import COUNTS, UNITS, Sample
from harness import CHECKOUT


def summary(*values):
    return Summary.of([Sample(value, dict.fromkeys(COUNTS, 0)) for value in values])


@pytest.mark.parametrize(
    ("unit", "rust", "stock", "speed", "verdict"),
    [
        ("MiB/s", (18, 20, 23), (9, 10, 11), 2, "faster"),
        ("us", (18, 20, 23), (9, 10, 11), 0.5, "slower"),
        ("us", (19, 20, 30), (9, 10, 11), 0.5, "level"),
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
    assert counting.ROWS.keys() <= ROWS.keys()


def noise(generator, rounds):
    return [generator.lognormvariate(0, 0.3) for _ in range(rounds)]


@pytest.mark.parametrize("rounds", [2, 3, 5, 20])
def test_the_interval_holds_the_truth_95_times_in_100(rounds):
    generator = random.Random(rounds)
    intervals = [
        confidence(noise(generator, rounds), noise(generator, rounds)) for _ in range(1000)
    ]
    assert 930 <= sum(low <= 1 <= high for low, high in intervals) <= 975


@pytest.mark.parametrize("rounds", [2, 3, 5])
def test_noise_alone_seldom_gets_a_verdict(rounds):
    generator = random.Random(1)
    pairs = [[summary(*noise(generator, rounds)) for _ in "12"] for _ in range(2000)]
    assert sum(Comparison.of("us", *pair).verdict != "level" for pair in pairs) <= 5


def test_two_rounds_that_differ_much_decide_nothing():
    assert Comparison.of("us", summary(1, 100), summary(200, 200)).verdict == "level"


def test_instructions_go_to_the_function_that_holds_their_block():
    symbols = Symbols("1000 T read\n1100 d data\n2000 t post\t[mlx5_rs]\n")
    records = (0x1200, 2, 5, 1), (0x2000, 2, 7, 0), (0x2000, 1, 1, 1)
    ran = Blocks.parse(b"".join(RECORD.pack(*record) for record in records))
    assert symbols.attribute(ran.instructions) == {("vmlinux", "read"): 10, ("mlx5_rs", "post"): 15}
    assert symbols.attribute(ran.atomics) == {("vmlinux", "read"): 2, ("mlx5_rs", "post"): 1}


def test_a_count_has_neither_the_start_nor_the_idling_in_it():
    def run(operations, seconds):
        return {"kernel": 5000 + 70 * operations + 300 * seconds, "seconds": seconds}

    idle = {"kernel": 600, "seconds": 2}
    assert counting.per_operation(run(10, 1), run(50, 4), idle, 40) == {"kernel": 70}


@pytest.mark.parametrize(
    ("stock", "outcome"),
    [((210, 211, 212), "met"), ((190, 205, 220), "undecided"), ((150, 151, 152), "missed")],
)
def test_a_count_is_judged_by_its_interval(stock, outcome):
    rust, stock = ([dict.fromkeys(counting.TOTALS, n) for n in side] for side in ([100] * 3, stock))
    result = Instructions.of("reg_mr_4k", rust, stock)
    assert (result.rust, result.ratio, result.outcome) == (100, result.stock / 100, outcome)
    assert work({"reg_mr_4k": result}).split()[-2] == outcome
    assert f", {outcome}" in "".join(ElementTree.fromstring(chart({"": {"": result}})).itertext())


def test_the_other_counts_must_not_exceed_stocks_in_any_round():
    stock = [dict.fromkeys(counting.TOTALS, 10)] * 2
    rust = [stock[0] | {"drivers": 4, "atomics": 11, "doorbells": n} for n in (9, 11)]
    assert Instructions.of("ping", rust, stock).others == {
        "atomics": "missed",
        "doorbells": "undecided",
        "interrupts": "met",
        "commands": "met",
        "drivers": "met",
    }


def bench(folder, *options):
    command = [CHECKOUT / "tools/bench", f"--json={folder}/bench.json", *options]
    environment = os.environ | {"FABRIC_DIR": str(folder)}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.full
def test_another_build_takes_stocks_place(tmp_path):
    options = f"--against={tmp_path}", "--only=loaded_size", "--rounds=2", "--delay=0"
    shutil.copy(CHECKOUT / "build/modules/ipoib_rs.ko", tmp_path)
    assert f"{tmp_path} has no mlx5_rs.ko" in bench(tmp_path, *options).stderr

    # Without its local symbols the module is smaller, and the same otherwise.
    module = CHECKOUT / "build/modules/mlx5_rs.ko"
    subprocess.run(["strip", "--strip-unneeded", "-o", tmp_path / module.name, module], check=True)
    result = bench(tmp_path, *options)
    assert result.returncode == 0, result.stderr
    rows = json.loads((tmp_path / "bench.json").read_text())["results"]
    assert rows["loaded_size"]["stock"]["max"] < rows["loaded_size"]["rust"]["min"]
    commands = [rows["module_load"][side]["counts"]["commands"] for side in ("rust", "stock")]
    assert commands[0] == pytest.approx(commands[1], rel=0.1)
