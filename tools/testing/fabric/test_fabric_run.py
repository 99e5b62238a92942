# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""`tools/fabric run` and `build`, with the user's folders, packages and kernel."""

import re
import signal
import subprocess

import pytest

from harness import CHECKOUT, Process
from harness.programs import kernel_module

from .lifetime import SMALL, processes, start

SLOW = 1800


@pytest.fixture
def folder(tmp_path):
    yield tmp_path / "fabric"
    Process(tmp_path / "fabric", "down").wait()


def run(folder, *arguments, **options):
    result = Process(folder, "run", *arguments, **options).wait(SLOW, check=False)
    assert processes(folder) == {}
    return result


def test_what_the_host_has_built_runs_in_a_node_with_its_streams_and_status(folder, tmp_path):
    outer, inner = tmp_path / "my: work, 1", tmp_path / "inner"
    outer.mkdir()
    inner.mkdir()
    (outer / "seven.c").write_text("int main(void) { return 7; }")
    mounts = f"--mount={inner}:/opt/a b/out", f"--mount={outer}:/opt/a b"
    Process(folder, "build", *mounts, "--", "make", "-C", "/opt/a b", "seven").wait(SLOW)
    script = "cd '/opt/a b'; cat >out/copy; echo $WORD $(nproc); ./seven"
    options = *SMALL, *mounts, "--cpus=3", "--env=WORD=a=b"
    result = run(folder, *options, "--", "sh", "-c", script, stdin=b"in")
    assert (result.status, result.stdout) == (7, "a=b 3\n"), result
    assert (inner / "copy").read_text() == "in"


def test_a_kernel_warning_fails_a_command_that_succeeds(folder):
    module = kernel_module("warner/warner.ko")
    result = run(folder, *SMALL, "--", "insmod", module)
    assert result.status == 125, result
    trace = r"node1: the kernel warned:\n.*WARNING: .*warner_init.*\n(.*\n)+.*do_init_module"
    assert re.search(trace, result.stderr)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--mount=nowhere:/work", "not a folder"),
        ("--package=-oAPT", "not the name of a Debian package"),
        ("--kernel=/nowhere", "kernel tree with a .config"),
        ("--env=WORD", "NAME=VALUE"),
    ],
)
def test_a_bad_option_is_refused_before_anything_starts(folder, option, cause):
    result = run(folder, option, "--", "true")
    assert result.status == 2
    assert cause in result.stderr
    assert not folder.exists()


def test_a_kernel_tree_is_told_what_it_lacks(folder, tmp_path):
    (tmp_path / ".config").write_text("#\nCONFIG_X86_64=y\nCONFIG_TMPFS=m\nCONFIG_9P_FS=m\n")
    missing = set(run(folder, f"--kernel={tmp_path}", "--", "true").stderr.split())
    assert missing >= {"CONFIG_TMPFS=y", "CONFIG_OVERLAY_FS"}
    assert not missing & {"CONFIG_X86_64=y", "CONFIG_9P_FS"}


@pytest.mark.full
def test_an_interrupted_run_has_stopped_its_nodes_when_it_ends(folder):
    command = "run", *SMALL, "--", "sh", "-c", "echo started; sleep infinity"
    with start(folder, *command, stdout=subprocess.PIPE) as running:
        assert running.stdout.readline() == b"started\n"
        running.terminate()
    assert running.returncode == -signal.SIGTERM
    assert processes(folder) == {}


@pytest.mark.full
def test_a_crash_is_reported_with_its_trace(folder):
    result = run(folder, *SMALL, "--", "sh", "-c", "echo c >/proc/sysrq-trigger")
    assert result.status == 255
    assert re.search(r"Kernel panic.*\n(.*\n)+.*sysrq_handle_crash", result.stderr)


@pytest.mark.full
def test_packages_are_installed_once_and_only_where_they_are_asked_for(folder):
    # The second makes a user and a group, and has a file that is not root's.
    packages = "--package=hello,cron"
    assert "Hello" in Process(folder, "build", packages, "--", "hello").wait(SLOW).stdout
    result = run(folder, *SMALL, "--package=cron", "--package=hello", "--", "hello")
    assert (result.status, result.stdout) == (0, "Hello, world!\n")
    assert "a root with" not in result.stderr
    assert Process(folder, "build", "--", "hello").wait(check=False).status == 127

    result = run(folder, *SMALL, "--package=ibrs-no-such-package", "--", "true")
    assert result.status == 255
    assert "Unable to locate package ibrs-no-such-package" in result.stderr


@pytest.mark.full
def test_a_kernel_tree_of_the_users_boots_with_the_rust_drivers(folder):
    """The debug kernel's tree is the one built tree that is at hand."""
    tree = subprocess.check_output(CHECKOUT / "qemu/guest/debug-kernel", text=True).strip()
    script = "grep -c kasan_report /proc/kallsyms && ls -d /sys/module/*_rs && ibstat"
    options = "--nodes=1", f"--kernel={tree}/build", f"--timeout={SLOW}"
    result = run(folder, *options, "--", "sh", "-c", script)
    assert result.ok, result
    for words in "/sys/module/mlx5_rs", "/sys/module/ipoib_rs", "State: Active":
        assert words in result.stdout
