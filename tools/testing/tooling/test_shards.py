# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Every test of `make test-full` and of `make test-debug` is in exactly one shard."""

import functools
import os
import subprocess
import sys
from collections import Counter

import pytest

from harness import CHECKOUT
from lanes import LANES, OTHER, matches
from shards import options

each_lane = pytest.mark.parametrize("lane", LANES)
# This run's own shard is in the environment.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}


def run(*command):
    return subprocess.run(command, cwd=CHECKOUT, env=ENVIRONMENT, capture_output=True, text=True)


@functools.cache
def collect(*options):
    result = run(sys.executable, "-m", "pytest", "--collect-only", "-q", *options)
    assert result.returncode in (0, pytest.ExitCode.NO_TESTS_COLLECTED), result.stdout
    return [line for line in result.stdout.splitlines() if "::" in line]


def test_every_test_is_in_a_lane():
    assert {test for lane in LANES.values() for test in collect(*lane.options)} == set(collect())


@each_lane
def test_every_pattern_takes_a_test(lane):
    lane = LANES[lane]
    for name, patterns in lane.shards.items():
        tests = [test for test in collect(*lane.options) if lane.shard_of(test) == name]
        for pattern in patterns.split():
            assert any(matches(pattern, test) for test in tests), f"{name}: {pattern} is stale"


@each_lane
def test_a_new_file_has_a_shard(lane):
    lane = LANES[lane]
    assert lane.shard_of("tools/testing/new/test_new.py::test_it[verbs]") == OTHER
    others = [test for test in collect(*lane.options) if lane.shard_of(test) == OTHER]
    assert len(others) <= 25, "give these a shard in lanes.py"


@pytest.mark.full
@each_lane
def test_the_shards_run_each_test_once(lane):
    found = Counter(test for shard in LANES[lane].names for test in collect(*options(lane, shard)))
    assert found == Counter(collect(*LANES[lane].options))


@each_lane
def test_an_unknown_shard_gets_the_list(lane):
    result = run("make", "-s", f"test-{lane}", "SHARD=nonsense")
    assert result.returncode
    assert f"no shard 'nonsense'. It has: {' '.join(LANES[lane].names)}\n" in result.stderr
