# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The providers for QEMU's pvrdma. Both ends of every test are in the one guest."""

import re

import pytest

from harness import Pair, Setup
from harness.marks import on

RUST, STOCK = (Setup(driver, ipoib="none", device="pvrdma") for driver in ("rust", "stock"))
CHECK = "/src/build/pvrdma-check"
PORT = "/sys/class/infiniband/vmw_pvrdma0/ports/1"
PINGPONGS = ["ibv_rc_pingpong", "ibv_ud_pingpong", "ibv_srq_pingpong"]


@pytest.fixture
def pair(node):
    return Pair(node, node)


def pingpong(pair, command, rounds=100):
    for result in pair.run(f"{command} -g 0 -c -n {rounds} -p {{port}}"):
        assert f"{rounds} iters in" in result.stdout
        assert "invalid data" not in result.output


def connect_and_send(pair):
    server, client = pair.run(
        "rdma_server -s {server} -p {port}", "rdma_client -s {server} -p {port}", "cm"
    )
    assert "rdma_server: end 0" in server.stdout
    assert "rdma_client: end 0" in client.stdout


def has_gid(node, ending):
    return node.succeeds(f"grep -qs '{ending}$' {PORT}/gids/*")


@on(STOCK, RUST)
def test_devinfo(node):
    info = node.run("ibv_devinfo -v").stdout
    for line in ["hca_id: vmw_pvrdma0", "state: PORT_ACTIVE", "link_layer: Ethernet"]:
        assert line in " ".join(info.split())
    assert re.search(r"GID\[ *1\]:.*ffff:c000:0201, RoCE v1", info)
    driver = node.run("readlink /sys/class/infiniband/vmw_pvrdma0/device/driver").stdout
    assert driver.strip().endswith({"rust": "/pvrdma_rs", "stock": "/vmw_pvrdma"}[node.driver])


@on(STOCK, RUST)
@pytest.mark.parametrize("program", PINGPONGS)
def test_pingpong(pair, program):
    pingpong(pair, program)


@on(RUST)
@pytest.mark.parametrize("program", PINGPONGS)
def test_pingpong_with_events(pair, program):
    pingpong(pair, f"{program} -e")


@on(STOCK, RUST)
def test_every_byte_arrives(node):
    node.run(f"{CHECK} bytes")


@on(STOCK, RUST)
def test_send_bw(pair):
    _, client = pair.run("ib_send_bw -Q 1 -x 0 -n 200 -F -p {port}")
    assert re.search(r"^ *65536 +200 ", client.stdout, re.MULTILINE)


# These sleep on a CQ event unless the completion is already there. QEMU gives the stock driver no
# such event, so on that they pass or hang by a race.
@on(RUST)
def test_rdma_server_and_client(pair):
    connect_and_send(pair)


@on(STOCK, RUST)
def test_udaddy(node):
    server = node.spawn("udaddy")
    server.wait_until(lambda: node.listens(7174, "cm"), "a listener on its fixed port")
    for result in node.run(f"udaddy -s {node.ip}"), server.wait():
        assert "data transfers complete" in result.stdout


@on(RUST)
def test_ucmatose(pair):
    for result in pair.run("ucmatose -p {port}", "ucmatose -s {server} -p {port}", "cm"):
        assert "data transfers complete" in result.stdout


@on(RUST)
@pytest.mark.parametrize("check", ["bounds", "sizes", "counts", "attributes"])
def test_limits_and_attributes(node, check):
    node.run(f"{CHECK} {check}", timeout=300)


@on(RUST)
def test_an_mr_with_remote_access_is_refused(node):
    node.run(f"{CHECK} access")
    assert re.search(r"pvrdma-check \(pid \d+\) is refused an MR with remote", node.dmesg())


@on(RUST)
def test_the_port_follows_its_net_device(node, pair):
    node.run("ip address add 192.0.2.77/24 dev eth0; ip link set eth0 down")
    node.wait_until(f"grep -q DOWN {PORT}/state")
    node.run("ip link set eth0 up")
    node.wait_active()
    node.wait_until(f"grep -qs c000:024d {PORT}/gids/*")

    node.run("rmmod vmxnet3")
    assert not has_gid(node, "c000:024d")
    node.run("fabric-load-pvrdma rust")
    node.wait_until(f"grep -qs c000:0201 {PORT}/gids/*")
    connect_and_send(pair)


@on(RUST)
def test_unloading_under_a_process(node):
    server, _ = node.serve("ibv_rc_pingpong -g 0 -e -p {port}")
    node.run("rmmod pvrdma_rs; test ! -e /sys/class/infiniband/vmw_pvrdma0; modprobe pvrdma_rs")
    server.kill()
    node.run(f"{CHECK} bounds")


@on(RUST)
@pytest.mark.parametrize("cycles", [2, pytest.param(20, marks=pytest.mark.full)])
def test_cycles_of_load_traffic_and_unload(node, pair, cycles):
    before = node.dmesg().count("pvrdma_rs")
    for cycle in range(cycles):
        node.run(f"rmmod pvrdma_rs; modprobe pvrdma_rs; fabric-wait 60 active; {CHECK} bounds")
        if cycle % 10 == 0:
            connect_and_send(pair)
        if cycle % 10 == 1:
            pingpong(pair, "ibv_rc_pingpong -e", rounds=10)
    messages = [line for line in node.dmesg().splitlines() if "pvrdma_rs" in line][before:]
    assert ["emulated by QEMU" in line for line in messages] == [True] * cycles
    # Reloading frees nothing in QEMU, so an object that was left behind would be missing here.
    node.run(f"{CHECK} counts", timeout=300)
