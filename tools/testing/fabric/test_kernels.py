# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The drivers on Debian's other kernels: another series, and arm64 with two sizes of page."""

import pytest

from harness import Pair, Setup
from harness.ipoib import MIB, transfer
from harness.marks import on
from harness.programs import program
from verbs import traffic

pytestmark = pytest.mark.full

KERNELS = {
    Setup("rust,stock", kernel="7.2", profile="cx6"): ("7.2.", "x86_64", 4),
    Setup("rust,stock", arch="arm64", profile="cx6"): ("7.3.", "aarch64", 4),
    Setup("rust,stock", arch="arm64", kernel="16k", profile="cx6"): ("7.3.", "aarch64", 16),
}
on_each = on(*KERNELS)


@pytest.fixture
def pairs(fabric):
    """Each node in each role."""
    if fabric.setup.arch == "arm64":
        for node in fabric.nodes:
            node.defer(f"umount {program('verbs-check')}")
            node.run(f"mount --bind {program('arm64/verbs-check')} {program('verbs-check')}")
    return Pair(*fabric.nodes), Pair(*reversed(fabric.nodes))


@on_each
def test_verbs_traffic(fabric, pairs):
    series, machine, page = KERNELS[fabric.setup]
    for node in fabric.nodes:
        assert node.run("uname -r").stdout.startswith(series)
        assert node.run("uname -m").stdout.strip() == machine
        assert node.run("grep -m1 KernelPageSize /proc/self/smaps").stdout.split()[1] == str(page)
    for pair in pairs:
        traffic.every_byte_arrives(pair)
        traffic.errors_complete_as_on_stock(pair)


@on_each
def test_unmodified_programs(pairs):
    for command in "ibv_rc_pingpong -e -s 65536", "ibv_ud_pingpong":
        traffic.pingpong(pairs[0], command)
    for pair in pairs:
        traffic.rping(pair)
        for name, size in traffic.PERFTESTS.items():
            traffic.perftest(pair, name, size)


@on_each
def test_ip_traffic(pairs):
    for pair in pairs:
        traffic.ping_with_fragments(pair)
        traffic.iperf3(pair)
        transfer(pair, 8 * MIB)


@on_each
def test_many_qps_take_as_few_uars_as_on_stock(fabric, pairs):
    """The library spreads them over all UARs of a page."""
    before = [node.stats()["objects"]["uar"] for node in fabric.nodes]
    command = "ib_write_bw -F -b -q 32 -s 4096 --run_infinitely -D 1 -p {port}"
    _, port = pairs[0].server.serve(f"exec stdbuf -oL {command}")
    command = command.replace("{port}", str(port))
    pairs[0].client.spawn(f"exec stdbuf -oL {command} {pairs[0].server.ip}").wait_for_output(
        "\n 4096 "
    )
    ours, stock = (
        node.stats()["objects"]["uar"] - n for node, n in zip(fabric.nodes, before, strict=True)
    )
    assert 0 < ours <= stock
