# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""RoCEv2 between two ConnectX cards."""

import re
from dataclasses import replace

import pytest

from harness import wait_for
from harness.ethernet import (
    ROCE,
    add_vlan,
    against_stock,
    gid_index,
    gids,
    roce_pairings,
    set_mtu,
)
from harness.ipoib import MIB, reach
from harness.marks import on
from harness.storage import connect_nvme, export_nvme, mount_nfs, verify
from harness.verbs_check import check, check_locally, reserve_huge_pages
from verbs import traffic
from verbs.rdma_core import assert_section_passes

full = pytest.mark.full
both_roles = roce_pairings("rust-stock", "stock-rust", full=("stock-stock",))
at_length = roce_pairings(full=("rust-stock", "stock-rust", "stock-stock"))


@against_stock
def test_gids_follow_the_addresses(node):
    def expect(*more):
        wanted = {(node.ip, "eth0"), (node.ip6, "eth0"), *more}
        wait_for(
            lambda: {key for key in gids(node) if not key[0].startswith("fe80")} == wanted,
            f"the GIDs {wanted}",
        )

    expect()
    vlan = add_vlan(node, 7), "eth0.7"
    node.run(
        "ip address add 2001:db8:7::1/64 dev eth0.7 nodad; ip address add 203.0.113.1 dev eth0"
    )
    expect(vlan, ("2001:db8:7::1", "eth0.7"), ("203.0.113.1", "eth0"))
    node.run("ip link del eth0.7; ip address del 203.0.113.1/32 dev eth0")
    expect()


@pytest.mark.debug_too
@roce_pairings("rust-stock", "stock-rust")
def test_every_byte_arrives(pair):
    check(pair, "rc_data ud_data uc_data atomics fence")


@at_length
@pytest.mark.parametrize("way", ["ipv6", "vlan", "jumbo"])
def test_every_byte_arrives_over(pair, way):
    server, client = pair
    address, interface = server.ip6 if way == "ipv6" else server.ip, "eth0"
    if way == "vlan":
        address, interface = add_vlan(server, 100), "eth0.100"
        gid_index(client, add_vlan(client, 100), interface)
    if way == "jumbo":
        for node in pair:
            set_mtu(node, 9000)
            node.wait_until("ibv_devinfo | grep -q 'active_mtu:.*4096'")
    gid_index(server, address, interface)
    reach(client, address)
    check(pair, "rc_data ud_data dc_data", address=address)


@at_length
def test_errors_complete_as_on_stock(pair):
    traffic.errors_complete_as_on_stock(pair)


@full
@against_stock
def test_a_node_reaches_itself(node):
    check_locally(node, "rc_data ud_data dc_data every_transition")


@both_roles
def test_rping(pair):
    traffic.rping(pair)


@at_length
def test_perftest(pair):
    for program, size in traffic.PERFTESTS.items():
        traffic.perftest(pair, program, size)
    for options in "-c XRC", "-c DC", "-R":
        _, client = pair.run(
            f"ib_write_bw {options} -F -n 50 -p {{port}}",
            transport="cm" if options == "-R" else "tcp",
        )
        assert re.search(r"^ 65536 +50 +\d", client.stdout, re.MULTILINE)


@at_length
def test_multicast(pair):
    traffic.mckey(pair)


@at_length
@pytest.mark.parametrize("transport", ["rc_v", "ud_v", "rc_x", "dc_x"])
def test_ucx(pair, transport):
    traffic.ucx_tag_bw(pair, transport)


@full
@against_stock
def test_every_listed_test_of_rdma_core_passes(node):
    reserve_huge_pages(node, 16)
    assert_section_passes(node, "every card", f"--gid {gid_index(node, node.ip)}")


@at_length
def test_nvme(fabric, pair):
    export_nvme(fabric, pair.server)
    verify(pair, connect_nvme(pair), 16 * MIB)


@at_length
def test_nfs(pair):
    verify(pair, f"{mount_nfs(pair)}/file", 16 * MIB)


@full
@on(*(replace(setup, pcap=True) for setup in ROCE))
def test_tshark_decodes_the_frames_with_their_class_and_tag(fabric, pair):
    node, peer = pair
    address, peer_address = (add_vlan(end, 100) for end in pair)
    indexes = gid_index(node, address, "eth0.100"), gid_index(peer, peer_address, "eth0.100")
    reach(node, peer_address)
    command = "ib_read_bw -F -n 5 -s 100 --tclass 106 --sl 3 -p {port} -x "
    pair.run(f"{command}{indexes[0]}", f"{command}{indexes[1]} {address}")

    fields = "ip.src ip.dsfield.dscp vlan.id vlan.priority udp.dstport infiniband.bth.opcode"
    options = " ".join(f"-e {field}" for field in fields.split())
    capture = "tshark -r /share/fabric.pcap"
    frames = peer.run(f"{capture} -Y infiniband -T fields {options}", 600).stdout
    read_request, read_response = "12", "16"
    assert {tuple(line.split()) for line in frames.splitlines()} == {
        (peer_address, "26", "100", "3", "4791", read_request),
        (address, "26", "100", "3", "4791", read_response),
    }
