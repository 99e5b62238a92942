# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Copies of the guest root that get packages, and boot under systemd and udev."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import CHECKOUT, Fabric, Node, Process, Setup

FOLDERS = Path(os.environ.get("FABRIC_DIR") or CHECKOUT / "build").absolute() / "test"
OURS, OTHER = "0000:01:00.0", "0000:02:00.0"
SLOW = 1800
APT = "apt-get -o APT::Sandbox::User=root -y --no-install-recommends"
# Leaves out of the boot what has nothing to do with the cards, and takes an emulated CPU minutes.
QUIETEN = r"""
    cd /usr/lib
    rm -rf /etc/systemd/system/*.wants systemd/system-generators
    echo ib_uverbs >/etc/rdma/modules/rdma.conf
    find systemd/system/*.wants ! -type d ! -name '*udev*' ! -name '*journald*' -delete
    find udev/rules.d -type f ! -name '*rdma*' ! -name '*ibrs*' ! -name '*-net-*' \
        ! -name '*udev-default*' ! -name '*drivers*' ! -name '*systemd*' -delete
    sed -i '/^ExecStart=/s/$/ --subsystem-match=pci/; s/--type=all/--type=devices/' \
        systemd/system/systemd-udev-trigger.service
    sed -i /^TimeoutSec=/d systemd/system/rdma-load-modules@.service
    find modules/*/kernel/drivers/{infiniband,net/ethernet/mellanox} -name '*.xz' -exec xz -df {} +
    depmod $(ls modules)
    touch /etc/.updated /var/.updated
"""


def run(*command: str | Path, cwd: Path | None = None) -> str:
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, cwd=cwd
    )
    assert result.returncode == 0, result.stdout[-4000:]
    return result.stdout


def chroot(root: Path, script: str) -> str:
    """This one has the host's network, for apt."""
    network = "/etc/resolv.conf", "/etc/hosts"
    return run(
        *("bwrap", "--unshare-user-try", "--uid", "0", "--gid", "0", "--bind", root, "/"),
        *("--dev", "/dev", "--ro-bind", "/proc", "/proc"),
        *(word for file in network for word in ("--ro-bind", file, file)),
        *("--clearenv", "--setenv", "PATH", "/usr/sbin:/usr/bin"),
        *("--setenv", "DEBIAN_FRONTEND", "noninteractive", "bash", "-ec", script),
    )


def copy_root(root: Path) -> None:
    """The sandbox knows one user, who must own everything."""
    original = run(CHECKOUT / "qemu/guest/root").strip()
    run("cp", "-a", "--no-preserve=ownership", "--reflink=auto", original, root)


@contextmanager
def booted(folder: Path, setup: Setup, *options: str) -> Iterator[Fabric]:
    fabric = Fabric(folder, setup)
    options += f"--nodes={setup.nodes}", f"--cards={setup.cards}", f"--profile={setup.profile}"
    fabric.down()
    try:
        Process(fabric.folder, "up", f"--timeout={SLOW}", *options).wait(2 * SLOW)
        yield fabric
        fabric.finish_test()
    finally:
        fabric.down()


def finish_booting(node: Node) -> None:
    node.wait_until("test -S /run/systemd/private", SLOW)
    node.wait_until("sleep 2; systemctl is-system-running | grep -q 'running\\|degraded'", SLOW)
    node.run("udevadm settle", SLOW)


def driver(node: Node, card: str) -> str:
    return node.run(f"basename $(readlink /sys/bus/pci/devices/{card}/driver)").stdout.strip()


def ipoib(node: Node) -> str:
    return node.run("cd /sys/module; ls -d *ipoib*").stdout.strip()


def give_address(node: Node) -> None:
    node.wait_until(f"ls /sys/bus/pci/devices/{OURS}/net/* /dev/infiniband/umad*", 300)
    node.run(f"""
        udevadm settle
        name=$(ls /sys/bus/pci/devices/{OURS}/net)
        ip address replace {node.ip}/24 dev $name
        ip link set $name up
    """)


def connect(node: Node, peer: Node) -> None:
    """Starts OpenSM on the peer, and sees IP pass between the two."""
    for each in node, peer:
        finish_booting(each)
        give_address(each)
    peer.spawn("opensm --timeout 3000")
    node.wait_until(f"ping -c 1 -W 2 {peer.ip}", 300)
