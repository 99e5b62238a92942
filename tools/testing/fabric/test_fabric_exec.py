# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""`tools/fabric exec`, the guests that it reaches, and the checks that follow every test."""

import hashlib
import os
import random
import subprocess

import pytest

from harness import CHECKOUT, CommandError, Process
from harness.marks import on
from harness.verbs_check import check_locally

pytestmark = on("stock,stock")


def test_streams_and_status_pass_through(node):
    result = node.run("cat; echo err >&2; exit 7", check=False, stdin=b"in")
    assert (result.stdout, result.stderr, result.status) == ("in", "err\n", 7)


def test_arguments_pass_unchanged(fabric):
    words = ["a b", "", "--help", "$HOME", "'\n"]
    result = Process(fabric.folder, "exec", "2", "--", "printf", "[%s]", *words).wait()
    assert result.stdout == "".join(f"[{word}]" for word in words)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["exec", "1", "--", "no-such-program"], 127, "no-such-program"),
        (["exec", "1", "--", "/etc/hosts"], 126, "Permission denied"),
        (["exec", "1", "--", "sh", "-c", "kill -TERM $$"], 143, ""),
        (["exec", "3", "--", "true"], 255, "there is no node 3"),
        (["stats", "0"], 1, "there is no node 0"),
        (["link", "1", "down", "--card=2"], 1, "node 1 has no card 2"),
        (["fault", "1", "drop", "101"], 2, "101 is not in 0..=100"),
        (["up", "--driver=stock"], 1, "already up"),
    ],
    ids=lambda value: "_".join(value) if isinstance(value, list) else "",
)
def test_failures_are_reported(fabric, arguments, status, message):
    result = Process(fabric.folder, *arguments).wait(check=False)
    assert result.status == status
    assert message in result.stderr


def test_a_stalled_reader_loses_nothing_and_holds_up_nobody(fabric, node):
    data = random.Random(1).randbytes(4 << 20)
    (fabric.share / "stalled").write_bytes(data)
    command = [CHECKOUT / "tools/fabric", "exec", "1", "--", "cat", "/share/stalled"]
    environment = {**os.environ, "FABRIC_DIR": str(fabric.folder)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as stalled:
        first = stalled.stdout.read(1)
        assert hashlib.md5(data).hexdigest() in node.run("md5sum", stdin=data).stdout
        assert stalled.poll() is None
        assert first + stalled.stdout.read() == data


def test_commands_run_at_once(node):
    node.run("mkfifo /tmp/gate")
    waiters = [node.spawn(f"echo ready; : </tmp/gate; echo {n}") for n in range(20)]
    for waiter in waiters:
        waiter.wait_for_output("ready")
    node.spawn("exec sleep infinity >/tmp/gate")
    assert [w.wait().stdout for w in waiters] == [f"ready\n{n}\n" for n in range(20)]


def test_a_command_ends_with_its_client(node):
    client = node.spawn("sleep infinity & echo $!; wait")
    pid = client.wait_for_output(r"(\d+)\n")[1]
    client.kill()
    node.wait_until(f"! test -e /proc/{pid}")


def test_a_background_job_outlives_its_command(node):
    node.run("mkfifo /tmp/go; (: </tmp/go; echo unread; touch /tmp/survived) &")
    node.run(": >/tmp/go")
    node.wait_until("test -e /tmp/survived")


def test_share_is_common_and_the_root_is_not(fabric, pair):
    pair.server.run("echo one >/share/note; touch /usr/bin/private")
    pair.client.run("echo two >>/share/note; ! test -e /usr/bin/private")
    assert (fabric.share / "note").read_text() == "one\ntwo\n"


def test_a_guest_is_ready_for_verbs_and_has_no_other_network(node):
    assert node.run("ls /sys/class/net").stdout.split() == ["ib0", "lo"]
    assert node.run("ulimit -l; nproc").stdout.split() == ["unlimited", "2"]
    assert (
        node.run("stat -c %a /dev/infiniband/uverbs0 /dev/infiniband/rdma_cm").stdout == "666\n" * 2
    )


def test_stats_has_the_documented_counts(pair):
    before = pair.client.stats()
    pair.client.run(f"ping -c1 -w60 {pair.server.ip}")
    after = pair.client.stats()
    for count in ("mmio_writes", "doorbells", "interrupts", "tx_packets", "rx_packets"):
        assert after[count] > before[count]
    assert after["commands"]["INIT_HCA"] >= 1
    assert after.keys() >= {"mmio_reads", "dropped", "crc_errors", "resets", "violations"}
    assert after.keys() >= {"objects", "mtt_entries", "firmware_pages"}


def test_a_fault_lasts_until_it_is_cleared(pair):
    ping = f"ping -c1 -W1 {pair.server.ip}"
    pair.client.wait_until(ping)
    dropped = pair.client.stats()["dropped"]
    pair.client.fault("drop 100")
    assert not pair.client.succeeds(ping)
    assert pair.client.stats()["dropped"] > dropped
    pair.client.fault("clear")
    pair.client.wait_until(ping)


def test_a_kernel_warning_is_noticed_once(fabric, node):
    # Only the kernel can log with its own facility, but it repeats an unknown module parameter.
    node.run("modprobe dummy numdummies=0 WARNING:=1; rmmod dummy")
    assert "WARNING:" in "".join(fabric.new_problems())
    assert fabric.new_problems() == []


def test_a_warning_that_one_node_may_give_is_noticed_on_another(fabric, pair):
    fabric.allow_warning("WARNING:", pair.server)
    for node in pair:
        node.run("modprobe dummy numdummies=0 WARNING:=1; rmmod dummy")
    (problem,) = fabric.new_problems()
    assert problem.startswith(f"The kernel of {pair.client} warned")


def test_an_expected_violation_excuses_no_other(fabric, node):
    check_locally(node, "foreign_doorbell foreign_doorbell")
    fabric.expect_violation("does not serve QP")
    fabric.expect_violation("something else")
    missing, surplus = fabric.new_problems()
    assert "no violation like 'something else'" in missing
    assert "counted 2 violations" in surplus


def test_a_time_out_is_an_error(node):
    with pytest.raises(CommandError, match="timed out"):
        node.run("sleep infinity", timeout=0.2, check=False)
