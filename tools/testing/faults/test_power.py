# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Boots, reboots, crashes and suspends. Of two nodes the second is under test."""

import shutil
import subprocess
from pathlib import Path

import pytest

from harness import CHECKOUT, Pair, Setup, wait_for
from harness.faults import Log, assert_forgotten
from harness.ipoib import forget_neighbours, reach
from harness.marks import on
from harness.programs import kernel_module
from harness.verbs_check import check

pytestmark = pytest.mark.full


def reboot_under_writes(fabric, load, trigger):
    """Starts a new kernel on node 2 while node 1 writes to it. Returns once that has booted."""
    peer, node = fabric.nodes
    fabric.spent = True
    shutil.copy(fabric.folder / "boot/initramfs", fabric.share)
    if fabric.setup.kernel == "debug":
        image = fabric.folder / "boot/image/vmlinuz"
    else:
        root = subprocess.check_output(CHECKOUT / "qemu/guest/root", text=True).strip()
        (image,) = Path(root).glob("usr/lib/modules/*/vmlinuz*")
    shutil.copy(image, fabric.share / "vmlinuz")
    node.run(f"kexec {load} /share/vmlinuz --initrd=/share/initramfs --reuse-cmdline")
    boot = node.read("/proc/sys/kernel/random/boot_id")
    _, port = node.serve("ib_write_bw -F -D 3600 -p {port}")
    received = node.stats()["rx_packets"]
    writer = peer.spawn(f"ib_write_bw -F -D 3600 -t 1 -s 64 -p {port} {node.ip}")
    writer.wait_until(lambda: node.stats()["rx_packets"] > received + 1000, "RDMA writes")
    node.spawn(trigger).wait(600, check=False)
    assert node.read("/proc/sys/kernel/random/boot_id") != boot
    return node, writer


def assert_works_again(fabric):
    peer, node = fabric.nodes
    node.run(f"fabric-load {node.driver} {node.ipoib}")
    node.wait_interface()
    reach(peer, node.ip)
    check(Pair(peer, node), "rc_data")


KEXEC = Setup("rust,rust", append="crashkernel=512M")


@pytest.mark.debug_too
@on(KEXEC)
def test_kexec(fabric):
    node, writer = reboot_under_writes(fabric, "-l", "kexec -e")
    # The card knows no address of the old kernel.
    assert_forgotten(node)
    wait_for(lambda: not writer.running, "the writer to fail")
    assert_works_again(fabric)


@pytest.mark.debug_too
@on(KEXEC)
def test_a_crash_kernel(fabric):
    # A crash on the second CPU leaves the new kernel with one, as kdump usually has.
    crash = "taskset -c 1 sh -c 'echo c >/proc/sysrq-trigger'"
    node, _ = reboot_under_writes(fabric, "-p", crash)
    assert node.read("/sys/devices/system/cpu/online") == "0"
    assert node.stats()["objects"]["qp"] > 0
    assert_works_again(fabric)


@on(Setup("rust,rust", profile="cx6"), KEXEC, Setup("stock,stock", profile="cx6"))
def test_a_client_that_ignores_removal_does_not_hang_a_reboot(fabric):
    node = fabric.nodes[1]
    client = kernel_module("stubborn-client/stubborn_client.ko", node.kernel)
    node.run(f"modprobe rdma_cm; insmod {client} address={node.ip}")
    resets = node.stats()["resets"]
    reboot_under_writes(fabric, "-l", "kexec -e")
    assert_forgotten(node)
    # A card that has no fast teardown is reset instead.
    assert node.stats()["resets"] == resets + (fabric.setup.profile == "cx4")
    assert_works_again(fabric)


@on("rust,rust", "stock,stock")
def test_suspend_and_resume(pair):
    peer, node = pair
    log, before = Log(node), node.stats()
    # The kernel suspends every device, and wakes up by itself.
    node.defer("echo none >/sys/power/pm_test")
    node.run("echo platform >/sys/power/pm_test; echo freeze >/sys/power/state", timeout=60)
    log.wait("suspend debug: Waiting")
    after = node.stats()
    for command in "DISABLE_HCA", "ENABLE_HCA":
        assert after["commands"][command] == before["commands"].get(command, 0) + 1
    assert after["resets"] == before["resets"]
    node.wait_interface()
    forget_neighbours(peer)
    reach(peer, node.ip)
    check(pair, "rc_data")


@on(Setup("rust", profile="slow"))
def test_firmware_that_starts_slowly_gets_the_time_that_it_asks_for(node):
    assert "with 90 s for a command" in node.dmesg()
    assert "the firmware has not booted" not in node.dmesg()
