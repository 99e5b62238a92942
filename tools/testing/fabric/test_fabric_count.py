# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""`up --count`, and the benchmark's use of it."""

import pytest

from benchmark import counting
from harness.marks import on
from harness.programs import program

pytestmark = pytest.mark.full


def count_registration(fabric, driver):
    # Otherwise the host's scheduler decides whether a UMR has ended before its caller sleeps.
    fabric.nodes[-1].fault("umr-delay 1000")
    return counting.take_turn(fabric, driver, ["reg_mr_4k"], 1)["reg_mr_4k"]


@on(counting.setup("cx4", []))
@pytest.mark.parametrize("driver", ["stock", "rust"])
def test_two_counts_of_a_registration_agree(fabric, driver):
    program("verbs-cost")
    first, second = (count_registration(fabric, driver) for _ in "12")
    assert second["kernel"] == pytest.approx(first["kernel"], rel=0.1)
    assert 0 < first["atomics"] < first["drivers"] < first["kernel"]
    # One UMR loads the MKey, and one revokes it.
    assert [round(first[name]) for name in ("doorbells", "interrupts", "commands")] == [2, 2, 0]
