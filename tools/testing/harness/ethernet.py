# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What the tests of Ethernet and RoCE share. Those of one pairing share a boot."""

import ipaddress

import pytest

from .marks import PAIRINGS, on, pairings
from .node import Node
from .process import wait_for
from .setup import Setup
from .verbs_check import PORT

ROCE = [Setup(drivers, profile="cx6-eth", iommu=True) for drivers in ("rust,stock", "stock,stock")]

rust_only = on(ROCE[0])
against_stock = on(ROCE[0], full=(ROCE[1],))
"""Node 1 is under test: on the Rust driver, and under `make test-full` on the stock one too."""


def roce_pairings(*names: str, full: tuple[str, ...] = PAIRINGS) -> pytest.MarkDecorator:
    """`make test` takes only those named."""
    rest = tuple(name for name in full if name not in names)
    return pairings(*names or rest, full=rest, profile="cx6-eth", iommu=True)


def gids(node: Node) -> dict[tuple[str, str], int]:
    """The index of each RoCEv2 GID, by its IP address and its interface."""
    listing = node.run(f"""
        cd {PORT}
        for n in $(seq 0 23); do
            if read type <gid_attrs/types/$n && read gid <gids/$n && read name <gid_attrs/ndevs/$n
            then echo $n $gid $name $type; fi
        done
    """).stdout
    found = {}
    for index, gid, interface, *kind in map(str.split, listing.splitlines()):
        address = ipaddress.IPv6Address(gid)
        if kind == ["RoCE", "v2"]:
            found[str(address.ipv4_mapped or address), interface] = int(index)
    return found


def gid_index(node: Node, address: str, interface: str = "eth0") -> int:
    wait_for(lambda: (address, interface) in gids(node), f"a GID for {address} on {node}")
    return gids(node)[address, interface]


def add_vlan(node: Node, vlan: int) -> str:
    """Makes eth0.VLAN until the end of the test, and returns its address."""
    name, address = f"eth0.{vlan}", f"198.51.100.{node.number}"
    node.defer(f"ip link del {name} || true")
    node.run(f"""
        modprobe 8021q; ip link add link eth0 name {name} type vlan id {vlan}
        ip address add {address}/24 dev {name}; ip link set {name} up
    """)
    return address


def set_mtu(node: Node, mtu: int) -> None:
    node.defer("ip link set eth0 mtu 1500")
    node.run(f"ip link set eth0 mtu {mtu}")
