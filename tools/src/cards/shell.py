# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Commands on this node and on its peer."""

import itertools
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

TIMEOUT = 600.0
SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

_ports = itertools.count(23000 + os.getpid() % 64 * 128)


class Failure(Exception):
    """A step failed. The text is for the user."""


@dataclass(frozen=True)
class Result:
    stdout: str
    output: str


def wait_for(condition: Callable[[], object], what: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {seconds:g} s for {what}")
        time.sleep(0.2)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds signals back until the end."""
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)


@contextmanager
def _started(command: Sequence[str]) -> Iterator["subprocess.Popen[str]"]:
    """Runs a command in a session of its own, so that Ctrl-C cannot stop a move halfway."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def _finish(process: "subprocess.Popen[str]", script: str) -> Result:
    try:
        stdout, stderr = process.communicate(timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        raise Failure(f"`{script}` did not end") from None
    if process.returncode:
        raise Failure(f"`{script}` failed: {(stdout + stderr).strip()[-1000:]}")
    return Result(stdout, stdout + stderr)


@dataclass(frozen=True)
class Host:
    """Somewhere to run shell scripts."""

    ip: str = "127.0.0.1"
    wrap: Callable[[str], list[str]] = lambda script: ["sh", "-ec", script]

    @staticmethod
    def remote(ip: str, remote_shell: str) -> "Host":
        def wrap(script: str) -> list[str]:
            # The remote end outlives a killed shell, so it has its own bound.
            bounded = ["timeout", str(int(TIMEOUT)), "sh", "-ec", script]
            return [*shlex.split(remote_shell), ip, shlex.join(bounded)]

        return Host(ip, wrap)

    def run(self, script: str) -> Result:
        with _started(self.wrap(script)) as process:
            return _finish(process, script)

    def succeeds(self, script: str) -> bool:
        try:
            self.run(script)
        except Failure:
            return False
        return True


HERE = Host()


def let_udev_finish() -> None:
    """It renames new devices."""
    HERE.succeeds("udevadm settle --timeout=120")


@dataclass(frozen=True)
class Pair:
    server: Host
    client: Host

    def run(self, server: str, client: str = "") -> tuple[Result, Result]:
        """Runs a server and its client. `{port}` is a fresh port, and `{server}` an address."""
        port = str(next(_ports))
        server, client = (
            script.replace("{port}", port).replace("{server}", self.server.ip)
            for script in (server, client or server + " {server}")
        )
        with _started(self.server.wrap(server)) as process:
            listens = f"ss -Hltn sport = :{port} | grep -q ."
            wait_for(lambda: process.poll() is not None or self.server.succeeds(listens), server)
            result = self.client.run(client) if process.poll() is None else Result("", "")
            return _finish(process, server), result
