# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The client is a virtual function, as a cloud's guest sees one."""

import pytest

from harness.features import FLEET
from harness.ipoib import attribute, forget_neighbours, reach
from harness.verbs_check import DEVICE, PORT, check

from . import traffic

pytestmark = pytest.mark.full


@FLEET
def test_it_has_a_small_bar_and_cannot_manage_the_subnet(pair):
    node = pair.client
    assert node.read(f"{DEVICE}/device/device") == "0x101c"
    assert not node.succeeds("smpquery -D nodeinfo 0")
    assert int(node.run(f"stat -c %s {DEVICE}/device/resource0").stdout) == 2 << 20


@FLEET
def test_every_byte_arrives(pair):
    check(pair, "rc_data ud_global_data dc_global_data implicit_data fence")


@FLEET
def test_ip_and_rdma_cm(pair):
    traffic.ping_with_fragments(pair)
    traffic.iperf3(pair)
    traffic.rping(pair)
    traffic.rping(type(pair)(pair.client, pair.server))


@FLEET
@pytest.mark.parametrize(("name", "size"), traffic.PERFTESTS.items())
def test_perftest(pair, name, size):
    traffic.perftest(pair, f"{name} -x 0", size)


@FLEET
def test_ip_follows_a_guid_that_the_host_changes(fabric, pair):
    peer, node = pair
    fabric.spent = True
    node.fault("guid 0x1122334455667788")
    node.wait_until(f"grep -q 1122:3344:5566:7788 {PORT}/gids/0")
    node.wait_until("grep -q 11:22:33:44:55:66:77:88 /sys/class/net/ib0/address")
    node.wait_interface()
    forget_neighbours(*pair)
    reach(peer, node.ip)
    assert attribute(node, "address") in peer.run("ip neighbour").stdout
    traffic.rping(pair)
