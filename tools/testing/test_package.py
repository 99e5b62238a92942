# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The package, in a copy of the guest root that boots under systemd and udev."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from harness import CHECKOUT, Fabric, Process, Setup

pytestmark = pytest.mark.full

OURS, OTHER = "0000:01:00.0", "0000:02:00.0"
SLOW = 1800


def run(*command, **options):
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options
    )
    assert result.returncode == 0, result.stdout[-4000:]
    return result.stdout


def chroot(root, script):
    """This one has the host's network, for apt."""
    run(
        *("bwrap", "--unshare-user-try", "--uid", "0", "--gid", "0", "--bind", root, "/"),
        *("--dev", "/dev", "--ro-bind", "/proc", "/proc"),
        *(
            "--ro-bind",
            "/etc/resolv.conf",
            "/etc/resolv.conf",
            "--ro-bind",
            "/etc/hosts",
            "/etc/hosts",
        ),
        *("--clearenv", "--setenv", "PATH", "/usr/sbin:/usr/bin"),
        *("--setenv", "DEBIAN_FRONTEND", "noninteractive", "bash", "-ec", script),
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    root, clone = folder / "root", folder / "clone"
    run("git", "clone", "--quiet", CHECKOUT, clone)
    package = clone / run("make", "-s", "deb", cwd=clone).strip()
    # The sandbox knows one user, who must own everything.
    original = run(CHECKOUT / "qemu/guest/root").strip()
    run("cp", "-a", "--no-preserve=ownership", "--reflink=auto", original, root)
    shutil.copy(package, root / "ibrs.deb")
    chroot(
        root,
        f"""
        apt-get -o APT::Sandbox::User=root update
        apt-get -o APT::Sandbox::User=root -y install --no-install-recommends /ibrs.deb
        dkms status ibrs | grep -q installed
        install -D /dev/null /etc/ibrs/cards/{OURS}
        # Servers that would only slow the boot.
        rm -rf /etc/systemd/system/{{multi-user,remote-fs,sockets,timers}}.target.wants
        rm -rf /etc/systemd/system/rdma-hw.target.wants /usr/lib/udev/rules.d/*{{opensm,srp}}*
        """,
    )
    yield root
    shutil.rmtree(folder)


@contextmanager
def booted(root, cards):
    fabric = Fabric(root.parent / "fabric", Setup("none,none"))
    options = f"--root={root}", f"--cards={cards}", f"--timeout={SLOW}"
    try:
        Process(fabric.folder, "up", *options).wait(SLOW)
        for node in fabric.nodes:
            node.wait_until(f"ls /sys/bus/pci/devices/{OURS}/net/* /dev/infiniband/umad0", SLOW)
            node.run("udevadm settle", SLOW)
        yield fabric.nodes
        fabric.finish_test()
    finally:
        fabric.down()


def driver(node, card):
    return node.run(f"basename $(readlink /sys/bus/pci/devices/{card}/driver)").stdout.strip()


def connect(first, second):
    """Starts OpenSM on the second node, and sees IP pass between the two."""
    second.spawn("opensm --timeout 3000")
    for node in first, second:
        node.run(f"""
            name=$(ls /sys/bus/pci/devices/{OURS}/net)
            ip address add {node.ip}/24 dev $name
            ip link set $name up
        """)
    first.wait_until(f"ping -c 1 -W 2 {second.ip}", 300)


def settings(node):
    """All that qualifying a card must put back."""
    return node.run(f"""
        cat /sys/bus/pci/devices/{OURS}/driver_override
        ibrs status
        lsmod | grep -o '^[a-z_]*ipoib[a-z_]*'
        ip -o -4 address | cut -d' ' -f2- | cut -d/ -f1 | sort
    """).stdout


def qualify(node, peer):
    # Stands in for ssh, which the guests lack.
    _, port = peer.serve("socat TCP-LISTEN:{port},fork,reuseaddr EXEC:sh,stderr")
    node.run(
        "cat >/tmp/rsh; chmod +x /tmp/rsh",
        stdin=f"""#!/bin/sh
            reply=$(printf '%s </dev/null; echo $?\\n' "$2" | socat -t 600 - TCP:$1:{port})
            echo "$reply" | head -n -1
            exit $(echo "$reply" | tail -n 1)
        """.encode(),
    )
    command = f"ibrs-qualify {OURS} --quick --peer {peer.ip} --rsh /tmp/rsh --output /tmp/report"
    node.run("echo 64 >/proc/sys/vm/nr_hugepages")
    before = settings(node)

    refusal = node.run(command, check=False)
    assert not refusal.ok and "is in use by" in refusal.stderr

    interrupted = node.spawn(f"echo $$ >/tmp/pid; exec {command} --yes")
    interrupted.wait_for_output("rc_data", SLOW)
    assert driver(node, OURS) == "mlx5_core"
    node.run("kill -INT $(cat /tmp/pid)")
    assert "interrupted" in interrupted.wait(SLOW, check=False).stderr
    assert settings(node) == before

    node.run(f"{command} --yes", SLOW)
    assert settings(node) == before
    text = node.read("/tmp/report")
    report = json.loads(text)
    assert report["card"]["hca_type"] == "MT4115"
    assert len(bytes.fromhex(report["capabilities"]["general"])) == 256
    for name in "stock", "rust":
        assert set(report["drivers"][name]["checks"].values()) == {"ok"}
        assert report["drivers"][name]["benchmark"]["iperf3"]["median"] > 0
    guid = node.read(f"/sys/bus/pci/devices/{OURS}/infiniband/*/node_guid")
    for private in guid, guid.replace(":", ""), node.name, peer.ip:
        assert private not in text


def test_the_chosen_card_is_ours_after_a_boot_and_qualifies(root):
    with booted(root, cards="2,1") as (node, peer):
        node.wait_until(f"ls /sys/bus/pci/devices/{OTHER}/net/*")
        assert (driver(node, OURS), driver(node, OTHER)) == ("mlx5_rs", "mlx5_core")
        assert node.succeeds("test -d /sys/module/ipoib_rs && test ! -d /sys/module/ib_ipoib")
        connect(node, peer)
        qualify(node, peer)

        node.run(f"ibrs use stock {OURS}")
        assert driver(node, OURS) == "mlx5_core"
        assert node.succeeds("test -d /sys/module/ib_ipoib && test -z $(ls /etc/ibrs/cards)")
        node.run(f"ibrs use rust {OTHER}")
        assert (driver(node, OURS), driver(node, OTHER)) == ("mlx5_core", "mlx5_rs")
        assert node.succeeds(f"test -d /sys/module/ipoib_rs && test -e /etc/ibrs/cards/{OTHER}")


def test_the_stock_driver_is_back_after_removal(root):
    chroot(root, "apt-get -y remove ibrs-dkms; ! find /lib/modules -name '*_rs.ko*' | grep .")
    with booted(root, cards="1") as (node, peer):
        assert driver(node, OURS) == "mlx5_core"
        connect(node, peer)
