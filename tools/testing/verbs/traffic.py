# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Kinds of traffic between two nodes. Each checks its own result."""

import json
import re

from harness import Pair
from harness.mpi import mpirun
from harness.verbs_check import check, counter


def every_byte_arrives(pair: Pair) -> None:
    check(pair, "rc_data rc_global_data ud_data ud_global_data fence late_receive")


def errors_complete_as_on_stock(pair: Pair) -> None:
    check(pair, "wrong_rkey out_of_range missing_access deregistered_rkey wrong_lkey")
    check(pair, "missing_receive short_receive silent_peer flush wrong_qkey")


def pingpong(pair: Pair, command: str) -> None:
    for result in pair.run(command + " -n 20 -p {port}"):
        assert "20 iters in" in result.stdout
        assert "invalid data" not in result.output


def perftest(pair: Pair, program: str, size: int) -> None:
    _, client = pair.run(program + " -F -n 50 -p {port}")
    assert re.search(rf"^ {size} +50 +\d", client.stdout, re.MULTILINE)


PERFTESTS = {"ib_write_bw": 65536, "ib_read_bw": 65536, "ib_send_bw": 65536, "ib_atomic_bw": 8}
"""One program for each kind of request, and the size of its messages."""


def rping(pair: Pair) -> None:
    options = "-a {server} -p {port} -C 10 -S 5000 -V -v"
    _, client = pair.run(f"rping -s {options}", f"rping -c {options}", "cm")
    assert client.stdout.count("ping data: rdma-ping-") == 10


def mckey(pair: Pair) -> None:
    receiver = pair.server.spawn(f"exec stdbuf -oL mckey -m 239.1.2.3 -b {pair.server.ip}")
    receiver.wait_for_output("joined dgid")
    pair.client.run(f"mckey -m 239.1.2.3 -b {pair.client.ip} -s")
    assert "data transfers complete" in receiver.wait().stdout


def ping_with_fragments(pair: Pair) -> None:
    for address in pair.server.ip, pair.server.ip6:
        pair.client.run(f"ping -c1 -w60 {address}")
        for size in 56, 20001:
            # One each time: after a first answer, ping waits only twice as long as that took.
            ping = f"ping -c1 -W30 -s{size} -p c0ffee {address}"
            output = pair.client.run(f"{ping}; {ping}; {ping}").stdout
            assert output.count(" 1 received") == 3
            assert not re.search("wrong data|BAD CHECKSUM|DUP", output)


def iperf3(pair: Pair) -> None:
    _, client = pair.run("iperf3 -s -1 -p {port}", "iperf3 -c {server} -p {port} -n 4M -J")
    assert json.loads(client.stdout)["end"]["sum_received"]["bytes"] > 0


def ucx_tag_bw(pair: Pair, transports: str, options: str = "") -> None:
    """The data must cross the cable, and UCX must have nothing to complain of."""
    count, size = 20, 100_000
    before = counter(pair.server, "counters/port_rcv_data")
    command = f"UCX_TLS={transports} ucx_perftest -P 0 -p {{port}}"
    results = pair.run(
        command, f"{command} -t tag_bw -w 1 -n {count} -s {size} {options} {{server}}"
    )
    assert re.search(rf"^Final: +{count} ", results[1].stdout, re.MULTILINE)
    assert not any(re.search("UCX +(ERROR|WARN)", result.output) for result in results)
    assert 4 * (counter(pair.server, "counters/port_rcv_data") - before) > count * size


# HPL's input, which hpcc reads by line number: one problem of order 256 on a grid of 1 by 2.
HPL = "- - HPL.out 8 1 256 1 32 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 - 0 -"


def hpcc(pair: Pair) -> None:
    for node in pair:
        node.run(f"printf '%s\\n' {HPL} >/tmp/hpccinf.txt")
        node.defer("rm -f /tmp/hpccinf.txt /tmp/hpccoutf.txt")
    mpirun(pair, "hpcc")
    report = pair.server.read("/tmp/hpccoutf.txt")
    summary = dict(re.findall(r"^(\w+)=(.*)$", report, re.MULTILINE))
    assert (summary["Success"], summary["CommWorldProcs"], summary["HPL_N"]) == ("1", "2", "256")
    assert summary["MPIRandomAccess_Errors"] == "0"
    assert "FAILED" not in report
