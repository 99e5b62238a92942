# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What the IPoIB tests share. Node 1 runs OpenSM, and in a pair is under test."""

import re

import pytest

from .marks import on
from .node import Node, Pair
from .process import TIMEOUT
from .setup import Setup

MODULES = {"rust": "ipoib_rs", "stock": "ib_ipoib"}
MIB = 1 << 20
PARTITIONS = "/etc/opensm/partitions.conf"
SIGNAL_SM = "kill -{} $(cat /run/fabric/sm.pid)"
SM_LOG = "/var/log/opensm.log"

# Sends frames through a packet socket.
_FRAMES = b"""
import socket, sys
to = bytes.fromhex(sys.argv[1].replace(":", ""))
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
    raw.bind((sys.argv[4], 0))
    if sys.argv[3] == "True":
        SO_SNDBUFFORCE = 32
        raw.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, 1 << 28)
    for frame in eval(sys.argv[2]):
        try:
            raw.send(frame)
        except OSError as error:
            print(error.strerror)
"""


def enhanced(drivers: str) -> Setup:
    """Both nodes have enhanced IPoIB, in which the stock driver has no connected mode."""
    return Setup(drivers, profile="cx6", iommu=True)


def against_stock() -> pytest.MarkDecorator:
    """Runs a test on the Rust drivers. `make test-full` adds the stock ones, and enhanced IPoIB."""
    return on("rust,stock", full=("stock,stock", enhanced("rust,stock"), enhanced("stock,stock")))


def with_connections() -> pytest.MarkDecorator:
    """The same for a test of connected mode."""
    return on("rust,stock", full=("stock,stock", enhanced("rust,rust")))


on_rust = on("rust,stock", full=(enhanced("rust,stock"),))


def _trio(drivers: str, profile: str = "cx4") -> Setup:
    return Setup(drivers, cards="1,2,1", profile=profile)


RUST_TRIO = _trio("rust,rust,rust")
on_three_nodes = on(
    RUST_TRIO,
    full=(_trio("stock,stock,stock"), _trio("stock,rust,stock"), _trio("stock,rust,stock", "cx6")),
)
"""For tests that need a third node or a second card. Node 2 is under test, and has two cards."""


def ask_for_sweep(manager: Node) -> None:
    """For tests that change links often. After ten traps in a row OpenSM ignores a switch's
    traps, and then never finds a port that came up in the middle of a sweep."""
    manager.run(SIGNAL_SM.format("HUP"))


def attribute(node: Node, name: str, interface: str = "") -> str:
    return node.read(f"/sys/class/net/{interface or node.interface}/{name}")


def counters(node: Node, interface: str = "") -> dict[str, int]:
    listing = node.run(f"ethtool -S {interface or node.interface}").stdout
    return {name: int(value) for name, value in re.findall(r"(\w+): (\d+)", listing)}


def grown(node: Node, before: dict[str, int]) -> dict[str, int]:
    """How much each counter has grown since it was read."""
    return {name: count - before.get(name, 0) for name, count in counters(node).items()}


def uptime(node: Node) -> float:
    return float(node.read("/proc/uptime").split()[0])


def send_frames(
    node: Node, to: Node, frames: str, timeout: float = TIMEOUT, at_once: bool = False
) -> list[str]:
    """Sends the frames of a Python expression, in which `to` is a hardware address, and returns
    the errors. With `at_once`, those that wait for a path do not hold up the rest."""
    script = f"python3 -IS - {attribute(to, 'address')} '{frames}' {at_once} {node.interface}"
    return node.run(script, timeout, stdin=_FRAMES).stdout.splitlines()


def waits_in(node: Node, function: str) -> bool:
    """Tells whether some task is inside this function of the kernel."""
    return node.succeeds(f"grep -qs ' {function}+' /proc/[0-9]*/stack")


def restart(node: Node) -> None:
    """Has ib0 forget its paths and groups."""
    node.run("ip link set ib0 down; ip link set ib0 up")
    node.wait_interface()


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
    node.wait_interface()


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
    # An odd period, so that no lost or repeated segment can go unnoticed. The file stays for the
    # next transfer, since making and summing it takes an emulated CPU as long as sending it.
    file, block, period = f"/tmp/transfer.{size}", "/tmp/transfer.block", 1000003
    source = f"""
        if [ ! -e {file}.sum ]; then
            [ -e {block} ] || head -c {period} /dev/urandom >{block}
            cat $(yes {block} | head -n {size // period + 1}) >{file}; truncate -s {size} {file}
            cksum <{file} >{file}.sum
        fi
    """
    received, sent = pair.run(
        f"exec socat -u {transport}-LISTEN:{{port}} EXEC:cksum,nofork",
        f"{source}socat -b 262144 -u {file} {transport}:{address}:{{port}}; cat {file}.sum",
        timeout=120 + 4 * size / MIB,
    )
    assert received.stdout == sent.stdout
    assert int(received.stdout.split()[1]) == size
