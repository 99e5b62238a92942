# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""rdma-core's own tests, unmodified, as Debian's python3-pyverbs ships them."""

import re
from pathlib import Path

import pytest

from harness import Setup
from harness.verbs_check import reserve_huge_pages

LINES = Path(__file__).with_name("rdma-core-tests.txt").read_text().splitlines()
MUST_PASS = [line for line in LINES if line and not line.startswith("#")]

UNPACK = """
test -d /tmp/rdma-core || {
    mkdir /tmp/rdma-core
    cp -r /usr/share/doc/rdma-core/tests /tmp/rdma-core
    gunzip /tmp/rdma-core/tests/*.gz
}
"""


@pytest.mark.parametrize(
    "setup",
    [
        pytest.param(Setup("stock,stock"), id="stock", marks=pytest.mark.full),
        pytest.param(Setup("rust,stock"), id="rust"),
    ],
)
def test_every_listed_test_passes(node):
    reserve_huge_pages(node, 16)
    node.run(UNPACK)
    command = "python3 /tmp/rdma-core/tests/run_tests.py --dev mlx5_0 -v " + " ".join(MUST_PASS)
    result = node.run(command, timeout=1500, check=False)
    # A skip, or anything else short of a pass, would follow the "OK" in brackets.
    assert re.search(rf"\nRan {len(MUST_PASS)} tests in \S+\n\nOK\n", result.stderr), result.stderr
    assert result.ok
