# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Runs the cases of verbs-check/, and reads the port of a node."""

from harness import Node, Pair
from harness.programs import program

DEVICE = "/sys/class/infiniband/mlx5_0"
PORT = f"{DEVICE}/ports/1"


def _assert_passed(output: str, cases: str) -> None:
    roles = "initiator", "target"
    expected = [f"{case}: {role}: ok" for case in cases.split() for role in roles]
    assert sorted(output.splitlines()) == sorted(expected)


def check(
    pair: Pair, cases: str, environment: str = "", timeout: float = 300, address: str = "{server}"
) -> None:
    """Runs the cases, named with spaces between them, with the client as the initiator."""
    scripts = [
        f"{environment} {program('verbs-check')} {role} {address} {{port}} {cases}"
        for role in ("target", "initiator")
    ]
    target, initiator = pair.run(scripts[0], scripts[1], timeout=timeout)
    _assert_passed(target.stdout + initiator.stdout, cases)


def check_locally(node: Node, cases: str, environment: str = "", timeout: float = 300) -> None:
    """Runs both sides of the cases on one node. `environment` may also be a command's prefix."""
    _assert_passed(
        node.run(f"{environment} {program('verbs-check')} local {cases}", timeout).stdout, cases
    )


def reserve_huge_pages(node: Node, count: int) -> None:
    """Sets 2 MiB pages aside until the test ends."""
    node.defer("echo 0 >/proc/sys/vm/nr_hugepages")
    node.run(f"echo {count} >/proc/sys/vm/nr_hugepages")
    assert node.read("/proc/sys/vm/nr_hugepages") == str(count)


def lid(node: Node) -> int:
    return int(node.read(f"{PORT}/lid"), 16)


def counter(node: Node, name: str) -> int:
    """Reads a file of the port's counters/ or hw_counters/."""
    return int(node.read(f"{PORT}/{name}"))
