# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""One guest, and two as server and client."""

import itertools
import json
import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .process import PATIENCE, TIMEOUT, Process, Result, wait_for
from .setup import Setup

Transport = Literal["tcp", "udp", "cm"]
"""Where a server listens: on a socket, or with the RDMA CM."""

# Below the ephemeral range. A port is never reused, since a closed one stays busy for a while.
_ports = itertools.count(21000)


class Node:
    def __init__(self, folder: Path, setup: Setup, index: int, undo: ExitStack) -> None:
        self._folder = folder
        self._undo = undo
        self.number = number = index + 1
        self.driver = setup.driver.split(",")[index]
        self.ipoib = (setup.ipoib.split(",") * setup.nodes)[index]
        self.interface = setup.interface(index)
        self.kernel = setup.kernel
        self.name = f"node{number}"
        self.ip = f"192.0.2.{number}"
        self.ip6 = f"2001:db8::{number}"

    def __repr__(self) -> str:
        return f"{self.name} ({self.driver})"

    def _start(self, script: str, stdin: bytes) -> Process:
        arguments = "exec", str(self.number), "--", "sh", "-ec", script
        return Process(self._folder, *arguments, stdin=stdin, name=f"{self}: {script}")

    def run(
        self, script: str, timeout: float = TIMEOUT, check: bool = True, stdin: bytes = b""
    ) -> Result:
        """Runs a script with `sh -e`."""
        with self._start(script, stdin) as process:
            return process.wait(timeout, check)

    def spawn(self, script: str, stdin: bytes = b"") -> Process:
        """Starts a script in the background. It is killed after the test at the latest."""
        return self._undo.enter_context(self._start(script, stdin))

    def defer(self, script: str) -> None:
        """Runs a script after the test. The last one deferred runs first."""
        self._undo.callback(self.run, script)

    def succeeds(self, script: str) -> bool:
        return self.run(script, check=False).ok

    def read(self, path: str) -> str:
        return self.run(f"cat {path}").stdout.strip()

    def dmesg(self) -> str:
        return self.run("busybox dmesg").stdout

    def wait_until(self, script: str, timeout: float = TIMEOUT) -> None:
        wait_for(lambda: self.succeeds(script), f"`{script}` on {self}", timeout)

    def wait_active(self, timeout: int = int(TIMEOUT)) -> None:
        """Waits until every port is ACTIVE."""
        self.run(f"fabric-wait {timeout * PATIENCE:.0f} active", timeout + TIMEOUT)

    def wait_interface(self, timeout: int = int(TIMEOUT)) -> None:
        """Waits until ib0 or eth0 has its addresses and carrier."""
        self.run(f"fabric-wait {timeout * PATIENCE:.0f} {self.interface}", timeout + TIMEOUT)

    def listens(self, port: int, transport: Transport = "tcp") -> bool:
        if transport == "cm":
            listing = self.run("rdma resource show cm_id").stdout
            return bool(re.search(rf"state LISTEN .*src-addr \S+:{port}\b", listing))
        listing = self.run(f"busybox cat /proc/net/{transport} /proc/net/{transport}6").stdout
        return bool(re.search(rf":{port:04X} 0+:0000 (0A|07) ", listing))

    def serve(self, script: str, transport: Transport = "tcp") -> tuple[Process, int]:
        """Starts a server with a fresh port in place of `{port}`, and waits until it listens."""
        port = next(_ports)
        server = self.spawn(script.replace("{port}", str(port)))
        server.wait_until(lambda: self.listens(port, transport), f"a listener on port {port}")
        return server, port

    def link(self, up: bool, card: int = 1) -> None:
        """Plugs or pulls a cable."""
        state = "up" if up else "down"
        Process(self._folder, "link", str(self.number), state, f"--card={card}").wait()

    def fault(self, fault: str, card: int = 1) -> None:
        """Injects a fault, such as "drop 5", until "clear" or the end of the test."""
        arguments = "fault", str(self.number), f"--card={card}"
        Process(self._folder, *arguments, *fault.split()).wait()
        if fault != "clear":
            self.after_test(lambda: self.fault("clear", card))

    def stats(self, card: int = 1) -> dict[str, Any]:
        result = Process(self._folder, "stats", str(self.number), f"--card={card}").wait()
        stats: dict[str, Any] = json.loads(result.stdout)
        return stats

    def after_test(self, action: Callable[[], object]) -> None:
        """As `defer`, for something that the host does."""
        self._undo.callback(action)


class Pair(NamedTuple):
    server: Node
    client: Node

    def run(
        self,
        server: str,
        client: str = "",
        transport: Transport = "tcp",
        timeout: float = TIMEOUT,
        check: bool = True,
    ) -> tuple[Result, Result]:
        """Runs a server and its client to their ends, and returns their results in that order.

        `{port}` stands for a fresh port and `{server}` for the server's address. The client's
        script is by default the server's, followed by that address.
        """
        client = client or server + " {server}"
        process, port = self.server.serve(server.replace("{server}", self.server.ip), transport)
        client = client.replace("{server}", self.server.ip).replace("{port}", str(port))
        with process:
            try:
                client_result = self.client.run(client, timeout, check)
            except AssertionError as error:
                error.add_note(f"The server: {process.kill()}")
                raise
            return process.wait(timeout, check), client_result
