# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A running fabric, and the checks that follow whatever was done on it."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

from .node import Node
from .process import PATIENCE, Process
from .setup import Setup

BOOT_TIMEOUT = 300
UP_TIMEOUT = 1800
"""Seconds, with room for every build."""

# A line of `dmesg -r` from the kernel, at level crit or above or with the mark of a defect. A
# checker that turns itself off counts too.
_WARNING = re.compile(
    r"^<[0-2]>|^<[3-7]>.*(WARNING:|\bBUG\b|Oops|Call Trace:|panicked at|UBSAN:|DMAR: .*fault"
    r"|blocked for more than|detected stall|unregister_netdevice: waiting|NETDEV WATCHDOG"
    r"|kmemleak: (\d+ new|.*disabled)|DMA-API:.*(device driver|exceeded|disabl))"
)
# The top of the trace of the one upstream defect that any boot can meet. See harness/upstream.py.
_JOIN_RACE = re.compile(
    r"[ :]complete\+0x.*\n(?:.* \? .*\n)*.*\] +ipoib_mcast_join_complete\+0x\S+ \[ib_ipoib"
)


class Fabric:
    def __init__(self, folder: Path, setup: Setup) -> None:
        self.folder = folder
        self.setup = setup
        self.share = folder / "share"
        """The host's side of /share."""
        self.pcap = self.share / "fabric.pcap"
        self.trace = self.share / "trace.jsonl"
        self._undo = ExitStack()
        self.nodes = [Node(folder, setup, index, self._undo) for index in range(setup.nodes)]
        self._last_line = dict.fromkeys(self.nodes, "")
        self._violations = 0
        self._expected_violations: list[str] = []
        self._allowed_violations: list[str] = []
        self._allowed_warnings: list[tuple[str, Node | None]] = []
        self.spent = False
        """Set it to have the next test boot afresh."""

    def up(self) -> None:
        pcap = [f"--pcap={self.pcap}"] if self.setup.pcap else []
        trace = [f"--trace={self.trace}"] if self.setup.trace else []
        timeout = f"--timeout={BOOT_TIMEOUT * PATIENCE:.0f}"
        with Process(self.folder, "up", *self.setup.options(), *pcap, *trace, timeout) as process:
            process.wait(UP_TIMEOUT)

    def down(self) -> None:
        Process(self.folder, "down").wait()

    def expect_violation(self, pattern: str) -> None:
        """Requires one violation whose reason matches during this test. Each call is for one."""
        self._expected_violations.append(pattern)

    def allow_violation(self, pattern: str) -> None:
        """Lets violations whose reason matches pass during this test."""
        self._allowed_violations.append(pattern)

    def allow_warning(self, pattern: str, node: Node | None = None) -> None:
        """Lets kernel warnings that match pass during this test, on one node or on all."""
        self._allowed_warnings.append((pattern, node))

    def keep_changes(self) -> None:
        """Lets what the test has set up so far last until the end of the boot."""
        self._undo.pop_all()

    def finish_test(self) -> None:
        """Undoes what the test started, then fails if the kernels or the model complained."""
        try:
            self._undo.close()
        finally:
            problems = self.new_problems()
            if problems:
                raise AssertionError("\n".join(problems))

    def new_problems(self) -> list[str]:
        """The kernels' warnings and the model's violations since the last call."""
        problems = [problem for node in self.nodes for problem in self._new_warnings(node)]
        before, self._violations = self._violations, self._count_violations()
        problems += self._judge_violations(self._violations - before)
        self._expected_violations = []
        self._allowed_violations = []
        self._allowed_warnings = []
        return problems

    def _judge_violations(self, count: int) -> list[str]:
        log = (self.folder / "model.log").read_text(errors="replace") if count else ""
        reasons = re.findall(r"(?:violation|a process's mistake): (.*)", log)[-count:]
        unlogged = count - len(reasons)
        problems = []
        for pattern in self._expected_violations:
            if reason := next((r for r in reasons if re.search(pattern, r)), None):
                reasons.remove(reason)
            else:
                problems.append(f"The model counted no violation like {pattern!r}")
        allowed = self._allowed_violations
        if unlogged or not all(any(re.search(p, reason) for p in allowed) for reason in reasons):
            problems.append(f"The model counted {count} violations:\n{self._tail('model.log')}")
        return problems

    def logs(self) -> dict[str, str]:
        """The end of each log that has something in it."""
        logs = {str(log): self._tail(log.name) for log in sorted(self.folder.glob("*.log"))}
        return {name: text for name, text in logs.items() if text}

    def met_join_race(self) -> bool:
        """Whether the in-tree ib_ipoib has crashed on a node, in the way that is known."""
        consoles = self.folder.glob("node*.log")
        return any(_JOIN_RACE.search(log.read_text(errors="replace")) for log in consoles)

    def _tail(self, log: str) -> str:
        return "\n".join((self.folder / log).read_text(errors="replace").splitlines()[-40:])

    def _count_violations(self) -> int:
        """Our own programs are to make no mistakes either, so those count too."""
        plan = json.loads((self.folder / "fabric.json").read_text())
        cards = (
            node.stats(card + 1)
            for node, planned in zip(self.nodes, plan["nodes"], strict=True)
            for card in range(len(planned["cards"]))
        )
        return sum(card["violations"] + card["mistakes"] for card in cards)

    def _new_warnings(self, node: Node) -> list[str]:
        lines = node.run("busybox dmesg -r").stdout.splitlines()
        # Time stamps make lines unique. If the last one seen has gone, all are new.
        if self._last_line[node] in lines:
            lines = lines[lines.index(self._last_line[node]) + 1 :]
        if lines:
            self._last_line[node] = lines[-1]
        patterns = [pattern for pattern, where in self._allowed_warnings if where in (None, node)]
        for index, line in enumerate(lines):
            allowed = any(re.search(pattern, line) for pattern in patterns)
            if _WARNING.search(line) and not allowed:
                return [f"The kernel of {node} warned:\n" + "\n".join(lines[index : index + 60])]
        return []
