# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What the IPoIB tests share. Node 1 is under test, and runs OpenSM."""

import re

import pytest

from .node import Node, Pair
from .setup import Setup

MODULES = {"rust": "ipoib_rs", "stock": "ib_ipoib"}
MIB = 1 << 20
PARTITIONS = "/etc/opensm/partitions.conf"
SIGNAL_SM = "kill -{} $(cat /run/fabric/sm.pid)"


def against_stock(rust: Setup | None = None, stock: Setup | None = None) -> pytest.MarkDecorator:
    """Runs a test on the Rust drivers, and under `make test-full` on the stock ones too."""
    rust, stock = rust or Setup("rust,stock"), stock or Setup("stock,stock")
    cases = [
        pytest.param(stock, id=stock.name, marks=pytest.mark.full),
        pytest.param(rust, id=rust.name),
    ]
    return pytest.mark.parametrize("setup", cases)


on_both_nodes = against_stock(Setup("rust,rust", cards="1,2"), Setup("stock,stock", cards="1,2"))
"""For tests where the peer's driver matters too. Node 2 has two cards."""


def attribute(node: Node, name: str, interface: str = "ib0") -> str:
    return node.read(f"/sys/class/net/{interface}/{name}")


def counters(node: Node, interface: str = "ib0") -> dict[str, int]:
    listing = node.run(f"ethtool -S {interface}").stdout
    return {name: int(value) for name, value in re.findall(r"(\w+): (\d+)", listing)}


def wait_carrier(node: Node, interface: str, on: bool = True) -> None:
    state = "= up" if on else "!= up"
    node.wait_until(f"read state </sys/class/net/{interface}/operstate; [ $state {state} ]")


def wait_reason(node: Node, interface: str, pattern: str) -> None:
    """Waits until the Rust driver gives a reason for no carrier, in sysfs and in the log."""
    if node.ipoib == "rust":
        node.wait_until(f"grep -qE '^{pattern}' /sys/class/net/{interface}/no_carrier_reason")
        assert re.search(f"{interface}: no carrier: {pattern}", node.dmesg())


def reach(node: Node, address: str, options: str = "") -> None:
    """Waits until a ping is answered."""
    node.wait_until(f"ping -c 1 -W 3 {options} {address}")


def set_mode(node: Node, mode: str) -> None:
    """Sets the mode of ib0 until the end of the test."""
    node.defer("echo datagram >/sys/class/net/ib0/mode; ip route flush cache")
    node.run(f"echo {mode} >/sys/class/net/ib0/mode")


def reload(node: Node, ipoib: str) -> None:
    """Replaces the IPoIB driver with `ipoib`."""
    node.run(f"rmmod {MODULES[node.ipoib]}; modprobe {MODULES[ipoib]}")
    node.ipoib = ipoib
    node.wait_ib0()


def forget_neighbours(*nodes: Node) -> None:
    for node in nodes:
        node.run("ip neigh flush all")


def guid(node: Node) -> str:
    gid = node.read("/sys/class/infiniband/mlx5_0/ports/1/gids/0")
    return "0x" + gid.replace(":", "")[16:]


def set_partitions(node: Node, *partitions: str) -> None:
    """Gives the node's OpenSM these partitions and the default one, until the end of the test."""
    text = ";\n".join(["Default=0x7fff,ipoib:ALL=full", *partitions, ""])
    node.defer(f"rm -f {PARTITIONS}; {SIGNAL_SM.format('HUP')}")
    script = f"mkdir -p /etc/opensm; cat >{PARTITIONS}; {SIGNAL_SM.format('HUP')}"
    node.run(script, stdin=text.encode())


def add_child(node: Node, name: str, pkey: int, address: str) -> None:
    """Makes a child of ib0 by netlink, until the end of the test."""
    node.defer(f"ip link del {name} || true")
    node.run(
        f"ip link add link ib0 name {name} type ipoib pkey {pkey:#x}\n"
        f"ip address add {address} dev {name}; ip link set {name} up"
    )


def transfer(pair: Pair, size: int, address: str = "{server}", transport: str = "TCP") -> None:
    """Sends `size` random bytes from the client to the server, and compares the checksums."""
    block = "/tmp/transfer.block"
    # An odd period, so that no lost or repeated segment can go unnoticed.
    source = (
        f"[ -e {block} ] || head -c 4194301 /dev/urandom >{block}\n"
        f"data() {{ while cat {block}; do :; done | head -c {size}; }}\n"
    )
    received, sent = pair.run(
        f"socat -b 262144 -u {transport}-LISTEN:{{port}} - | cksum",
        f"{source}data | socat -b 262144 -u - {transport}:{address}:{{port}}; data | cksum",
        timeout=120 + 4 * size / MIB,
    )
    assert received.stdout == sent.stdout
    assert int(received.stdout.split()[1]) == size
