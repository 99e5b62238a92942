# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Node 2 makes virtual functions, and uses them itself."""

import json

import pytest

from harness import Setup, wait_for
from harness.faults import BIND, FUNCTION, UNBIND, assert_forgotten, wait_recovered
from harness.ipoib import ask_for_sweep, forget_neighbours, reach
from harness.marks import on

RUST, STOCK = (Setup(f"rust,{it}", profile="cx6,cx6-host", iommu=True) for it in ("rust", "stock"))
pytestmark = [pytest.mark.full, pytest.mark.debug_too]
NUMVFS = f"/sys/bus/pci/devices/{FUNCTION}/sriov_numvfs"
VF_IP, GUID = "198.51.100.2", "11:22:33:44:55:66:77:88"


def pages(node):
    return node.stats()["firmware_pages"]


def vf_info(node):
    return json.loads(node.run("ip -j -s link show ib0").stdout)[0]["vfinfo_list"]


def assert_vf_carries_ip(pair):
    peer, node = pair
    node.wait_until("grep -q LinkUp /sys/class/net/ib1/device/infiniband/*/ports/1/phys_state")
    ask_for_sweep(peer)
    forget_neighbours(peer)
    received = node.stats(card=2)["rx_packets"]
    reach(peer, VF_IP, "-s 20000")
    assert node.stats(card=2)["rx_packets"] >= received + 10


@pytest.fixture
def hosting(pair):
    """The pair, with two VFs on node 2 and an address on the first."""
    peer, node = pair
    before = pages(node)
    node.run("fabric-vfs 2")
    wait_for(lambda: pages(node) >= before + 80, "the pages of both VFs")
    peer.run("ip address replace 198.51.100.1/24 dev ib0")
    node.run(f"""
        echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
        ip address add {VF_IP}/24 dev ib1; ip link set ib1 up
    """)
    assert_vf_carries_ip(pair)
    yield pair
    node.run(f"echo 0 >{NUMVFS}; test ! -e /sys/class/net/ib1")
    wait_for(lambda: pages(node) <= before, "the pages to be taken back")


@on(RUST, STOCK)
def test_the_host_sets_the_guids_and_the_link_of_a_vf(hosting):
    node = hosting.client
    first, second = vf_info(node)
    assert first["stats"]["rx"]["packets"] > second["stats"]["rx"]["packets"]
    node.run("ip link set ib0 vf 0 state disable")
    node.wait_until("grep -qx 0 /sys/class/net/ib1/carrier")
    assert [vf["link_state"] for vf in vf_info(node)] == ["disable", "auto"]
    node.run(f"""
        ip link set ib0 vf 0 node_guid {GUID}; ip link set ib0 vf 0 port_guid {GUID}
        ip link set ib0 vf 0 state auto
    """)
    assert (vf_info(node)[0]["node guid"], vf_info(node)[0]["port guid"]) == (GUID, GUID)
    assert_vf_carries_ip(hosting)
    assert node.read("/sys/class/net/ib1/address").endswith(GUID)


@on(RUST)
def test_vfs_and_their_settings_outlast_a_reset_and_go_with_the_driver(hosting):
    node = hosting.client
    assert not node.succeeds("ip link set ib0 vf 2 state disable")
    node.run("ip link set ib0 vf 1 state disable")
    before = [node.stats(card)["resets"] for card in (1, 2)]
    node.fault("fatal")
    wait_recovered(node, before[0])
    assert node.stats(card=2)["resets"] > before[1]
    assert_vf_carries_ip(hosting)
    assert [vf["link_state"] for vf in vf_info(node)] == ["auto", "disable"]
    node.run(f"ip link set ib0 vf 1 state auto; {UNBIND}")
    assert_forgotten(node)
    assert node.read(NUMVFS) == "0"
    node.run(BIND)
    node.wait_interface()
