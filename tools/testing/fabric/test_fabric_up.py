# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""`tools/fabric up` and `down`: whatever goes wrong, nothing is left behind."""

import os
import signal

import pytest

from harness import Process, wait_for

from .lifetime import SMALL, processes


@pytest.fixture
def folder(tmp_path):
    """Its path has a space and a comma, and is too long for a socket."""
    path = tmp_path / ("a long, long name" * 8)
    yield path
    Process(path, "down").wait()


def wait_for_qemu(up, folder):
    def started():
        return any(line.startswith("qemu-system") for line in processes(folder).values())

    up.wait_until(started, "QEMU", timeout=900)


def test_nothing_works_before_up_but_down(folder):
    for arguments in (["exec", "1", "--", "true"], ["stats", "1"], ["link", "1", "up"]):
        result = Process(folder, *arguments).wait(check=False)
        assert not result.ok
        assert "no fabric is up" in result.stderr
    Process(folder, "down").wait()
    assert not folder.exists()


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--ipoib=rust,stock", "--ipoib has 2 values"),
        ("--ipoib=fast", "invalid value 'fast'"),
        ("--profile=cx99", "cx99"),
        ("--pcap=/dev/null/capture", "Not a directory"),
        ("--timeout=0", "node 1: booting: timed out"),
    ],
)
def test_a_failed_up_gives_the_cause(folder, option, cause):
    result = Process(folder, "up", *SMALL, option).wait(900, check=False)
    assert not result.ok
    assert cause in result.stderr
    assert processes(folder) == {}
    assert list(folder.glob("*.sock")) == []


def test_a_killed_up_takes_its_guests_along(folder):
    with Process(folder, "up", *SMALL) as up:
        wait_for_qemu(up, folder)
    wait_for(lambda: not processes(folder), "the processes to end")


def test_up_works_after_a_crash_and_down_can_be_repeated(folder):
    with Process(folder, "up", *SMALL) as up:
        wait_for_qemu(up, folder)
        (supervisor,) = (pid for pid, line in processes(folder).items() if "supervise" in line)
        os.kill(supervisor, signal.SIGKILL)
        assert not up.wait(check=False).ok
    wait_for(lambda: not processes(folder), "the processes to end")

    Process(folder, "up", *SMALL).wait(900)
    assert "15b3:1013" in Process(folder, "exec", "1", "--", "lspci", "-n").wait().stdout
    cut_off = Process(folder, "exec", "1", "--", "sh", "-c", "echo started; sleep infinity")
    cut_off.wait_for_output("started")
    for _ in range(2):
        Process(folder, "down").wait()
        assert processes(folder) == {}
    result = cut_off.wait(check=False)
    assert result.status == 255
    assert "node 1 has stopped" in result.stderr
