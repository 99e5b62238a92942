# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What the tests of faults and limits share."""

import re
from typing import Any

from harness import Node, Pair, wait_for
from harness.process import Process
from harness.programs import program

FUNCTION = "0000:01:00.0"
DEBUGFS = f"/sys/kernel/debug/mlx5_rs-{FUNCTION}"
UNBIND = f"echo {FUNCTION} >/sys/bus/pci/devices/{FUNCTION}/driver/unbind"
BIND = f"echo {FUNCTION} >/sys/bus/pci/drivers/mlx5_rs/bind"
RESET = f"echo 1 >/sys/bus/pci/devices/{FUNCTION}/reset"
QUERY = "cat /sys/class/infiniband/mlx5_0/ports/1/rate"
"""Sends firmware commands."""


class Log:
    """The lines that a node's kernel logs from now on."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._start = float(node.read("/proc/uptime").split()[0])
        self._mark = f"mark {self._start}"
        node.run(f"echo {self._mark} >/dev/kmsg")

    def lines(self, pattern: str) -> list[str]:
        text = self._node.dmesg().rpartition(self._mark)[2]
        return [line for line in text.splitlines() if re.search(pattern, line)]

    def wait(self, pattern: str) -> str:
        return wait_for(lambda: self.lines(pattern), f"{pattern!r} in the log")[0]

    def seconds_between(self, first: str, second: str) -> float:
        """By the guest's own time stamps."""
        start, end = (float(self.wait(text)[1:].split("]")[0]) for text in (first, second))
        return end - start


def pinned_pages(node: Node) -> int:
    counts = node.run("echo 1 >/proc/sys/vm/stat_refresh; grep ^nr_foll_pin /proc/vmstat").stdout
    acquired, released = map(int, re.findall(r"\d+", counts))
    return acquired - released


def frmr_pools(node: Node, arguments: str) -> int:
    return int(node.run(f"{program('frmr-pools')} {arguments}").stdout)


def drain_mkey_cache(node: Node) -> None:
    """Has the Rust driver destroy its free MKeys now, as it would within two minutes."""
    if node.driver == "rust":
        mkeys = node.stats()["objects"]["mkey"]
        left = mkeys - frmr_pools(node, "drain")
        wait_for(lambda: node.stats()["objects"]["mkey"] <= left, "an empty MKey cache")


def holdings(node: Node) -> dict[str, Any]:
    """What the card, the RDMA core and pinning hold now, but for the MKey cache."""
    drain_mkey_cache(node)
    output = node.run("rdma resource; grep -ls '^State:.D' /proc/*/status || true").stdout
    return {
        "objects": node.stats()["objects"],
        "resources": sorted(re.findall(r"mlx5_\d+: .*", output)),
        "pinned pages": pinned_pages(node),
        "tasks in D state": re.findall(r"/proc/\d+/status", output),
    }


def warm_up(node: Node) -> None:
    """Has the driver make what it makes on first use, so that counts can be compared."""
    node.run(program("verbs-tour"))


def wait_clean(node: Node, before: dict[str, Any]) -> None:
    """Waits until the node holds what it held, and has no task that is stuck."""
    expected = {**before, "tasks in D state": []}
    try:
        wait_for(lambda: holdings(node) == expected, "a clean node", 30)
    except AssertionError as error:
        error.add_note(f"It holds {holdings(node)}\nIt held  {expected}")
        raise


def assert_forgotten(node: Node) -> None:
    stats = node.stats()
    assert (sum(stats["objects"].values()), stats["firmware_pages"]) == (0, 0)


def usage(node: Node, name: str) -> int:
    found = re.search(rf"^{name}: (\d+)", node.read(f"{DEBUGFS}/usage"), re.MULTILINE)
    assert found
    return int(found[1])


def set_command_timeout(node: Node, seconds: int) -> None:
    """Loads the driver anew, with this time-out until the end of the test."""

    def reload(options: str) -> None:
        node.run(f"rmmod mlx5_rs; modprobe mlx5_rs {options}")
        node.wait_interface()

    node.after_test(lambda: reload(""))
    reload(f"command_timeout={seconds}")


def wait_unanswered(node: Node, seconds: int) -> None:
    """Waits until the card has had some command for so long."""

    def oldest() -> int:
        ages = re.findall(r"for (\d+) ms", node.read(f"{DEBUGFS}/commands"))
        return max(map(int, ages), default=0)

    wait_for(lambda: oldest() >= 1000 * seconds, f"{seconds} s without an answer")


def wait_recovered(node: Node, resets: int) -> None:
    """Waits until the card has been reset more than `resets` times, and ib0 is back."""
    wait_for(lambda: node.stats()["resets"] > resets, "a reset")
    node.wait_interface()


class Scenario:
    """A case of verbs-check that stops at stages, so that the test can act in between."""

    def __init__(self, where: Node | Pair, case: str) -> None:
        check = program("verbs-check")
        self._processes: list[Process] = []
        if isinstance(where, Node):
            self._node, role = where, "local"
        else:
            address = where.server.ip
            target, port = where.server.serve(f"{check} target {address} {{port}} {case}")
            self._processes.append(target)
            self._node, role = where.client, f"initiator {address} {port}"
        self._node.run("rm -f /tmp/verbs-check.go-on")
        self._processes.append(self._node.spawn(f"{check} {role} {case}"))

    def reach(self, stage: str) -> int:
        """Waits for the stage, and returns the count that it reports."""
        return int(self._processes[-1].wait_for_output(rf"holding: {stage} (\d+)\n", 240)[1])

    def go_on(self) -> None:
        self._node.run("touch /tmp/verbs-check.go-on")

    def finish(self) -> None:
        self.go_on()
        assert sum(process.wait().stdout.count(": ok") for process in self._processes) == 2
