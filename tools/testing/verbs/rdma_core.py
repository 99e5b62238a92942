# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Runs rdma-core's own tests, unmodified, as Debian's python3-pyverbs ships them."""

import re
from collections import defaultdict
from pathlib import Path

from harness import Node

UNPACK = """
test -d /tmp/rdma-core || {
    mkdir /tmp/rdma-core
    cp -r /usr/share/doc/rdma-core/tests /tmp/rdma-core
    gunzip /tmp/rdma-core/tests/*.gz
}
"""


def _sections() -> dict[str, list[str]]:
    sections: dict[str, list[str]] = defaultdict(list)
    section = ""
    for line in Path(__file__).with_name("rdma-core-tests.txt").read_text().splitlines():
        if line.startswith("["):
            section = line.strip("[]")
        elif line and not line.startswith("#"):
            sections[section].append(line)
    return dict(sections)


def assert_section_passes(node: Node, section: str, options: str = "") -> None:
    """Runs the tests of one section of rdma-core-tests.txt."""
    tests = _sections()[section]
    node.run(UNPACK)
    command = (
        f"python3 /tmp/rdma-core/tests/run_tests.py --dev mlx5_0 -v {options} {' '.join(tests)}"
    )
    result = node.run(command, timeout=1500, check=False)
    # A skip, or anything else short of a pass, would follow the "OK" in brackets.
    assert re.search(rf"\nRan {len(tests)} tests? in \S+\n\nOK\n", result.stderr), result.stderr
    assert result.ok
