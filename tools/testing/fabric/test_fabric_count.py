# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""`up --count`, and the benchmark's use of it."""

import pytest

from benchmark import counting
from harness.marks import on
from harness.programs import program

pytestmark = pytest.mark.full


@on(counting.setup("cx4", []))
def test_two_counts_of_a_registration_agree(fabric):
    program("verbs-cost")
    first, second = (
        counting.take_turn(fabric, "rust", ["reg_mr_4k"], 1)["reg_mr_4k"] for _ in "12"
    )
    assert second["kernel"] == pytest.approx(first["kernel"], rel=0.1)
    assert 0 < first["atomics"] < first["drivers"] < first["kernel"]
    # One UMR loads the MKey, and one revokes it.
    assert (round(first["doorbells"]), round(first["commands"])) == (2, 0)
