# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Runs of tools/fabric, and waiting."""

import os
import re
import select
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

CHECKOUT = Path(__file__).resolve().parents[3]
TIMEOUT = 120.0
"""Seconds. It is generous, since a busy host makes emulated guests very slow."""
PATIENCE = float(os.environ.get("IBRS_PATIENCE", "1"))
"""Multiplies every time-out, for a kernel or a host that is slower still."""

T = TypeVar("T")


class CommandError(AssertionError):
    """A command failed, or something did not happen in time."""


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = TIMEOUT) -> T:
    """Polls the condition, and returns its first true value."""
    timeout *= PATIENCE
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise CommandError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.5)
    return value


@dataclass(frozen=True)
class Result:
    command: str
    status: int
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    def __str__(self) -> str:
        return f"{self.command}\nstatus {self.status}\n{self.output[-8000:]}"


def _contents(file: IO[bytes]) -> str:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), size, 0).decode(errors="replace")


class Process:
    """A run of tools/fabric in the background. As a context manager, it is killed at the end."""

    def __init__(self, folder: Path, *arguments: str, stdin: bytes = b"", name: str = "") -> None:
        self.name = name or shlex.join(["tools/fabric", *arguments])
        # Files, since a pipe that nobody reads would stall the command.
        self._stdout = tempfile.TemporaryFile()  # noqa: SIM115
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as source:
            source.write(stdin)
            source.seek(0)
            self._child = subprocess.Popen(
                [CHECKOUT / "tools/fabric", *arguments],
                env={**os.environ, "FABRIC_DIR": str(folder)},
                stdin=source,
                stdout=self._stdout,
                stderr=self._stderr,
            )

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def output(self) -> str:
        """Both streams, so far."""
        return _contents(self._stdout) + _contents(self._stderr)

    def ends_within(self, seconds: float) -> bool:
        # Popen.wait() polls, and would add up to 50 ms to every command.
        if self.running:
            handle = os.pidfd_open(self._child.pid)
            try:
                select.select([handle], [], [], seconds)
            finally:
                os.close(handle)
        return not self.running

    def wait(self, timeout: float = TIMEOUT, check: bool = True) -> Result:
        """Waits for the end. A time-out is an error even without `check`."""
        timeout *= PATIENCE
        if not self.ends_within(timeout):
            raise CommandError(f"timed out after {timeout:g} s: {self.kill()}")
        result = self._result()
        if check and not result.ok:
            raise CommandError(str(result))
        return result

    def wait_until(
        self, condition: Callable[[], T | None], what: str, timeout: float = TIMEOUT
    ) -> T:
        """As `wait_for`, but gives up as soon as this process has ended."""

        def poll() -> T | None:
            running = self.running
            value = condition()
            if not value and not running:
                raise CommandError(f"ended while waiting for {what}: {self._result()}")
            return value

        return wait_for(poll, f"{what} from {self.name}", timeout)

    def wait_for_output(self, pattern: str, timeout: float = TIMEOUT) -> re.Match[str]:
        return self.wait_until(lambda: re.search(pattern, self.output), repr(pattern), timeout)

    def kill(self) -> Result:
        """Ends the process. A guest's command gets SIGKILL, with its process group."""
        self._child.kill()
        self._child.wait()
        return self._result()

    def _result(self) -> Result:
        streams = _contents(self._stdout), _contents(self._stderr)
        return Result(self.name, self._child.returncode, *streams)
