# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A card whose two functions share their firmware. Node 2 has it."""

import pytest

from harness import Pair, Setup, wait_for
from harness.faults import Log, wait_recovered
from harness.ipoib import ask_for_sweep, forget_neighbours, reach
from harness.marks import on
from harness.verbs_check import check

pytestmark = [pytest.mark.full, on(Setup("rust,rust", profile="cx6,cx6-dual", iommu=True))]
FUNCTIONS = "0000:01:00.0", "0000:01:00.1"
DRIVERS = {"rust": "mlx5_rs", "stock": "mlx5_core"}
SECOND_IP = "198.51.100.2"


def bind(node, drivers):
    for function, driver in zip(FUNCTIONS, drivers, strict=True):
        node.run(f"""
            cd /sys/bus/pci/devices/{function}
            [ ! -e driver ] || echo {function} >driver/unbind
            echo {DRIVERS[driver]} >driver_override
        """)
    node.run("modprobe -a mlx5_core mlx5_ib")
    for function in FUNCTIONS:
        node.run(f"echo {function} >/sys/bus/pci/drivers_probe")


def assert_both_carry_ip(pair):
    peer, node = pair
    node.wait_until("[ $(cat /sys/class/infiniband/*/ports/1/phys_state | grep -c LinkUp) = 2 ]")
    ask_for_sweep(peer)
    node.wait_interface()
    for card, address in (1, node.ip), (2, SECOND_IP):
        received = node.stats(card)["rx_packets"]
        reach(peer, address, "-s 20000")
        assert node.stats(card)["rx_packets"] >= received + 10


@pytest.fixture(params=["rust,rust", "rust,stock", "stock,rust", "stock,stock"])
def ports(request, pair):
    """The pair, with these drivers on node 2's functions, and an address on each port."""
    peer, node = pair
    bind(node, request.param.split(","))
    peer.run("ip address replace 198.51.100.1/24 dev ib0")
    node.run(f"""
        echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
        ip address add {SECOND_IP}/24 dev ib1; ip link set ib1 up
    """)
    forget_neighbours(peer)
    assert_both_carry_ip(pair)
    return pair


def resets(node):
    return [node.stats(card)["resets"] for card in (1, 2)]


def test_both_functions_come_back_after_the_firmware_fails(ports):
    node = ports.client
    system_guids = node.read("/sys/class/infiniband/*/sys_image_guid").split()
    assert system_guids == 2 * system_guids[:1]
    before, indices = resets(node), node.read("/sys/class/net/ib?/ifindex")
    node.fault("fatal")
    wait_for(lambda: all(map(int.__gt__, resets(node), before)), "a reset of both functions")
    assert_both_carry_ip(ports)
    assert node.read("/sys/class/net/ib?/ifindex") == indices
    check(Pair(node, node), "rc_data")


def test_a_reset_of_one_function_spares_the_other(ports):
    node = ports.client
    log, before = Log(node), resets(node)
    node.run(f"echo 1 >/sys/bus/pci/devices/{FUNCTIONS[1]}/reset")
    assert_both_carry_ip(ports)
    assert resets(node) == [before[0], before[1] + 1]
    assert not log.lines(FUNCTIONS[0])


@pytest.mark.parametrize("ports", ["rust,rust"], indirect=True)
def test_the_firmware_is_not_restarted_while_the_other_function_has_the_semaphore(ports):
    node = ports.client
    node.run(f"echo {FUNCTIONS[1]} >/sys/bus/pci/drivers/mlx5_rs/unbind")
    # In the vendor's capability: the space, the data, and the address of a write.
    offer = f"setpci -s {FUNCTIONS[1]} c4.l=a d4.l={{}} d0.l=80000020"
    log, before = Log(node), resets(node)
    node.run(offer.format("abcdef"))
    node.fault("fatal")
    log.wait("resetting the function")
    reads = node.stats()["mmio_reads"]
    wait_for(lambda: node.stats()["mmio_reads"] > reads + 200, "the driver to have waited")
    assert resets(node) == before
    node.run(offer.format(0))
    wait_recovered(node, before[0])
    assert resets(node)[1] == before[1] + 1
