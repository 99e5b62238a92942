# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Debian's verbs programs and libraries, between a Rust and a stock node in both roles."""

import re

import pytest

from harness.marks import pairings

from . import traffic

both_roles = pairings("rust-stock", "stock-rust", full=("stock-stock",))
# For programs that ask the same of the driver at both ends.
one_role = pairings("stock-rust", full=("rust-stock", "stock-stock"))


@one_role
@pytest.mark.parametrize(
    "command", ["ibv_uc_pingpong", "ibv_srq_pingpong -q 4", "ibv_xsrq_pingpong"]
)
def test_pingpong(pair, command):
    _, client = pair.run(command + " -n 20 -p {port}")
    assert "20 iters in" in client.stdout or "success" in client.stdout


@both_roles
@pytest.mark.parametrize("operation", ["FETCH_AND_ADD", "CMP_AND_SWAP"])
def test_ib_atomic_bw(pair, operation):
    _, client = pair.run(f"ib_atomic_bw -F -n 50 -A {operation} -p {{port}}")
    assert re.search(r"^ 8 +50 +\d", client.stdout, re.MULTILINE)


@both_roles
def test_qperf_verifies_atomics(pair):
    _, port = pair.server.serve("exec qperf -lp {port}")
    tests = "ver_rc_fetch_add ver_rc_compare_swap"
    result = pair.client.run(f"qperf {pair.server.ip} -lp {port} -to 60 -t 1 {tests}")
    assert result.stdout.count("msg_rate") == 2
    assert result.stderr == ""


def assert_transferred(results):
    for result in results:
        assert "data transfers complete" in result.stdout
        assert "return status 0" in result.stdout


@both_roles
def test_ucmatose(pair):
    command = "ucmatose -c 2 -C 5 -p {port}"
    assert_transferred(pair.run(command, command + " -s {server}", "cm"))


@both_roles
def test_udaddy(pair):
    command, fixed_port = "udaddy -c 2 -C 5", 7174
    server = pair.server.spawn(command)
    server.wait_until(lambda: pair.server.listens(fixed_port, "cm"), "a listener")
    assert_transferred([pair.client.run(f"{command} -s {pair.server.ip}"), server.wait()])


@both_roles
def test_mckey(pair):
    traffic.mckey(pair)


@both_roles
def test_rstream(pair):
    command = "rstream -I 2 -C 5 -S 70001 -T verify -T blocking -p {port}"
    for result in pair.run(command, command + " -s {server}", "cm"):
        assert re.search(r"^custom +68k +5 +2 ", result.stdout, re.MULTILINE)


@one_role
@pytest.mark.parametrize("provider", ["verbs -e msg", "'verbs;ofi_rxm' -e rdm"], ids=["msg", "rdm"])
def test_libfabric(pair, provider):
    command = f"fi_pingpong -c -I 10 -S 65536 -p {provider}"
    _, client = pair.run(command + " -B {port}", command + " -P {port} {server}")
    assert re.search(r"^64k +10 +=10 ", client.stdout, re.MULTILINE)


@one_role
@pytest.mark.parametrize("transport", ["rc_v", "ud_v", "rc_x", "ud_x"])
def test_ucx(pair, transport):
    traffic.ucx_tag_bw(pair, transport)
