# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The names of the interface and of its device."""

import re

import pytest

from harness import Pair, Setup
from harness.drivers import MODULES
from harness.ipoib import RUST_TRIO, ask_for_sweep, forget_neighbours, reach
from harness.marks import on

FACTS = """
udevadm settle --timeout=100
cd /sys/bus/pci/devices/0000:01:00.0
ls net infiniband infiniband/*/device/net net/*/device/infiniband
grep . net/*/dev_port net/*/dev_id infiniband/*/node_guid infiniband/*/sys_image_guid
cut -c 37- net/*/address
ip link show $(ls net) | grep -o 'altname .*' || true
udevadm info net/* | grep -E 'ID_NET_NAME|ID_PATH' | sort
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("setup", "pattern"),
    [
        pytest.param(Setup("none,stock"), r"ib[ps]\w+", id="predictable"),
        pytest.param(Setup("none,stock", append="net.ifnames=0"), "ib0", id="net.ifnames=0"),
    ],
)
def test_udev_gives_both_drivers_the_same_names(fabric, pattern):
    node, peer = fabric.nodes
    fabric.spent = True
    node.spawn("exec /usr/lib/systemd/systemd-udevd")
    node.wait_until("udevadm control --ping")
    facts = {}
    for driver in "stock", "rust":
        node.run(f"fabric-load {driver} {driver}")
        facts[driver] = node.run(FACTS).stdout
        name, device = node.run(
            "ls /sys/class/net | grep -vx lo; ls /sys/class/infiniband"
        ).stdout.split()
        assert re.fullmatch(pattern, name)
        assert device == "ibp1s0"

        node.run(f"ip address replace {node.ip}/24 dev {name}; ip link set {name} up")
        forget_neighbours(peer)
        reach(node, peer.ip)
        ping = peer.spawn(f"ping -i 0.2 {node.ip}")
        node.run(f"ip link set {name} name fabric0; rdma dev set {device} name hca0")
        Pair(node, peer).run(
            "rping -s -p {port} -C 3", "rping -c -p {port} -a {server} -C 3 -V", "cm"
        )
        ping.wait_for_output(f"icmp_seq={ping.output.count('icmp_seq') + 2} ttl")
        ping.kill()
        node.run(f"rmmod {MODULES[driver]}")
    assert facts["rust"] == facts["stock"]


@on(RUST_TRIO)
def test_an_interface_returns_under_its_name_unless_that_is_taken(fabric):
    peer, node, other = fabric.nodes
    first, second = "0000:01:00.0", "0000:02:00.0"

    def restart(*cards, meanwhile=":"):
        return node.run(f"""
            cd /sys/bus/pci/drivers/mlx5_rs
            for card in {" ".join(cards)}; do echo $card >unbind; done
            {meanwhile}
            for card in {" ".join(cards)}; do echo $card >bind; done
            ls {first}/net; ls {second}/net
        """).stdout.split()

    node.run("ip link set ib1 name storage")
    assert restart(second, first) == ["ib0", "storage"]
    take_name = "ip link add link ib0 name storage type ipoib"
    assert restart(second, meanwhile=take_name) == ["ib0", "ib1"]
    # The RDMA devices are numbered in the order of their return.
    assert restart(first, second) == ["ib0", "ib1"]
    ask_for_sweep(peer)
    node.wait_interface()
    forget_neighbours(peer, other)
    reach(peer, node.ip)
