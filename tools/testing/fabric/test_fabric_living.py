# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Living in a fabric: `exec all`, ssh, `shell`, `status`, `show`, `gdb` and `restart`."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import termios
from xml.etree import ElementTree

import pytest

from harness import CHECKOUT, Pair, Process, wait_for
from harness.ipoib import reach
from harness.marks import on
from harness.verbs_check import check, check_locally

from .lifetime import start
from .subnet import SVG, show

shared = on("rust,stock")


def status(fabric):
    result = Process(fabric.folder, "status", "--json").wait(check=False)
    facts = json.loads(result.stdout)
    assert result.ok == facts["ok"] == (facts["problems"] == [])
    return facts


@shared
def test_exec_all_names_the_node_of_each_line_and_fails_if_one_does(fabric):
    script = 'echo "$WORD"; printf $(hostname) >&2; exit $((3 * (FABRIC_NODE - 1)))'
    arguments = "exec", "--env=WORD=a b", "all", "--", "sh", "-c", script
    result = Process(fabric.folder, *arguments).wait(check=False)
    assert sorted(result.stdout.splitlines()) == ["node1: a b", "node2: a b"]
    assert sorted(result.stderr.splitlines()) == ["node1: node1", "node2: node2"]
    assert result.status == 3


@shared
def test_ssh_asks_nothing_and_passes_streams_and_status(node):
    result = node.run("ssh node2 'cat; hostname; ulimit -l; exit 5'", check=False, stdin=b"in\n")
    assert (result.stdout, result.stderr, result.status) == ("in\nnode2\nunlimited\n", "", 5)


@shared
def test_a_shell_has_job_control_and_follows_the_window(fabric):
    master, slave = pty.openpty()
    modes, screen = termios.tcgetattr(slave), bytearray()

    def answer(keys, pattern):
        def shown():
            while select.select([master], [], [], 0)[0]:
                screen.extend(os.read(master, 4096))
            return re.search(pattern, screen)

        screen.clear()
        os.write(master, keys)
        wait_for(shown, f"{pattern} on the terminal")

    termios.tcsetwinsize(slave, (31, 101))
    shell = start(fabric.folder, "shell", "2", stdin=slave, stdout=slave, stderr=slave)
    try:
        answer(b"", rb"root@node2")
        answer(b"stty size\r", rb"31 101")
        answer(b"sh -c 'echo $((6 * 7)); exec sleep infinity'\r", rb"42\r")
        answer(b"\x1a", rb"Stopped")
        answer(b"fg\r", rb"sleep infinity")
        # bash names the job before it gives it the terminal.
        fabric.nodes[1].wait_until("ps -o stat= -C sleep | grep -x 'S+'")
        answer(b"\x03", rb"root@node2")
        answer(b"echo status $?\r", rb"status 130")
        termios.tcsetwinsize(slave, (50, 132))
        shell.send_signal(signal.SIGWINCH)
        answer(b"until stty size | grep 132; do :; done\r", rb"50 132")
        answer(b"exit 9\r", rb"exit")
        wait_for(lambda: shell.poll() is not None, "the shell to end")
        assert (shell.returncode, termios.tcgetattr(slave)) == (9, modes)
    finally:
        shell.kill()
        os.close(master)
        os.close(slave)


@shared
def test_a_shell_ends_with_its_input(fabric):
    assert "/dev/pts/" in Process(fabric.folder, "shell", "1", stdin=b"tty\n").wait().stdout


@shared
def test_a_terminal_loses_no_output_at_the_end(fabric):
    result = Process(fabric.folder, "shell", "1", "--", "seq", "20000").wait()
    assert result.stdout.split() == [str(number + 1) for number in range(20000)]


@shared
@pytest.mark.parametrize("command", ["stats 1", "status", "show", "exec 1 yes", "exec all yes"])
def test_a_closed_pipe_ends_a_command_quietly(fabric, command):
    reader, writer = os.pipe()
    os.close(reader)
    with start(fabric.folder, *command.split(), stdout=writer, stderr=subprocess.PIPE) as process:
        os.close(writer)
        assert process.stderr.read() == b""
    assert process.returncode in (0, 1, 141)


@shared
def test_status_tells_the_drivers_and_what_is_wrong(fabric, node):
    before = status(fabric)
    for facts, guest in zip(before["nodes"], fabric.nodes, strict=True):
        assert (facts["state"], facts["driver"], facts["ipoib"]) == ("up", *[guest.driver] * 2)
        assert [port["state"] for port in facts["ports"]] == ["ACTIVE"]
    node.after_test(node.wait_interface)
    node.defer("ip link set ib0 up")
    node.run("ip link set ib0 down")
    assert set(status(fabric)["problems"]) - set(before["problems"]) == {"node1: ib0 is down"}


@shared
def test_status_explains_failed_work_and_blames_a_process_for_its_own_mistake(fabric, pair):
    before = status(fabric)
    check(pair, "wrong_rkey missing_receive silent_peer wrong_qkey")
    fabric.expect_violation("does not serve QP")
    check_locally(pair.client, "foreign_doorbell")
    after = status(fabric)
    target, initiator = ("\n".join(node["explanations"]) for node in after["nodes"])
    assert re.search("refuses a request: .*MKey", target)
    for reason in "no receive is posted", "not ready to receive, but in RESET", "Q_Key":
        assert re.search(f"a packet for QP .* is dropped: .*{reason}", initiator)
    assert "a process's mistake: UAR" in initiator
    assert after["nodes"][1]["mistakes"] == before["nodes"][1]["mistakes"] + 1
    assert after["problems"] == before["problems"]


@shared
def test_the_drawing_shows_traffic_and_errors(fabric, pair, tmp_path):
    def counts():
        cables = show(fabric, f"--svg={tmp_path}/now.svg")["traffic"]
        return {max(cable["ends"]): (cable["bytes"], cable["errors"]) for cable in cables}

    before = counts()
    reach(pair.client, pair.server.ip, "-s 30000")
    pair.client.fault("corrupt 100")
    assert not pair.client.succeeds(f"ping -c1 -W1 {pair.server.ip}")
    pair.client.fault("clear")
    after = counts()
    assert all(after[cable][0] - before[cable][0] > 60000 for cable in after)
    assert after["switch:2"][1] > before["switch:2"][1]
    groups = {g.get("id"): g for g in ElementTree.parse(tmp_path / "now.svg").iter(f"{SVG}g")}
    assert len(groups["traffic"].findall(f"{SVG}path[@stroke]")) == 2
    marks = [title.text for title in groups["errors"].iter(f"{SVG}title")]
    assert any(re.search(f"switch:2.* {after['switch:2'][1]} errors", mark) for mark in marks)


@pytest.mark.full
@on("rust,rust")
def test_gdb_stops_in_the_kernel_and_in_a_rust_module(fabric, node):
    node.spawn("while :; do ping -c1 -W1 node2 || true; done")
    source = (CHECKOUT / "rust/rdma/provider/qp.rs").read_text()
    line = source.count("\n", 0, source.index('extern "C" fn post_send')) + 1
    commands = "tbreak icmp_rcv", "continue", f"break provider/qp.rs:{line}", "continue", "bt 9"
    options = [f"-ex={command}" for command in (*commands, "delete", "detach")]
    output = Process(fabric.folder, "gdb", "1", "--", "-batch", *options).wait(900).stdout
    assert re.search(r"Temporary breakpoint 1, .* in icmp_rcv", output)
    assert re.search(r"#\d .*post_send.* at \S+\.rs:\d+", output)
    node.run("true")


def interrupt_a_job(fabric, number, interruption):
    """The job's other end fails, the node comes back by itself, and new jobs work."""
    fabric.spent = True
    node, peer = fabric.nodes[number - 1], fabric.nodes[2 - number]
    _, port = node.serve("ib_write_bw -F -D 3600 -p {port}")
    received = node.stats()["rx_packets"]
    writer = peer.spawn(f"ib_write_bw -F -D 3600 -t 1 -s 64 -p {port} {node.ip}")
    writer.wait_until(lambda: node.stats()["rx_packets"] > received + 1000, "RDMA writes")
    interruption(node)
    assert not writer.wait(check=False).ok
    wait_for(lambda: status(fabric)["nodes"][number - 1]["boots"] == 2, "a second boot")
    for each in node, peer:
        each.wait_interface(300)
    reach(peer, node.ip)
    check(Pair(node, peer), "rc_data")
    return status(fabric)


@on(full=("rust,rust", "stock,stock"))
def test_the_managers_node_rejoins_after_a_restart(fabric):
    facts = interrupt_a_job(fabric, 1, lambda _: Process(fabric.folder, "restart", "1").wait(400))
    assert facts["problems"] == []


@on("rust,rust")
def test_a_node_that_crashes_rejoins_and_its_trace_is_kept(fabric):
    crash = "echo c >/proc/sysrq-trigger"
    (problem,) = interrupt_a_job(fabric, 2, lambda node: node.run(crash, check=False))["problems"]
    assert problem.startswith("node2: the kernel warned")
    assert "sysrq_handle_crash" in problem


@pytest.mark.full
@on("rust,rust")
def test_a_node_comes_back_from_a_reboot_but_not_from_a_poweroff(fabric):
    fabric.spent = True
    node = fabric.nodes[1]
    node.run("reboot", check=False)
    node.wait_interface(300)
    node.run("poweroff", check=False)
    wait_for(lambda: status(fabric)["problems"] == ["node2: it is off"], "the node to be off")
    assert node.run("true", check=False).status == 255
    Process(fabric.folder, "restart", "2").wait(400)
    assert status(fabric)["ok"]
