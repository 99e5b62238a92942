# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The traffic tests on every kind of card, and through bounce buffers."""

import os
from pathlib import Path

import pytest

from harness import Pair, Setup
from harness.ipoib import MIB, transfer
from harness.marks import on
from harness.verbs_check import DEVICE, PORT, lid

from . import traffic

pytestmark = pytest.mark.full

# What tools/qualify wrote in a guest.
REPORT = f"report:{os.path.relpath(Path(__file__).with_name('report.json'))}"
CX4 = "MT4115", "100 Gb/sec (4X EDR)"
LATER = {
    "cx5": ("MT4119", "100 Gb/sec (4X EDR)"),
    "cx6": ("MT4123", "200 Gb/sec (4X HDR)"),
    "cx6-dual": ("MT4123", "200 Gb/sec (4X HDR)"),
    "cx7": ("MT4129", "400 Gb/sec (4X NDR)"),
    "cx8": ("MT4131", "800 Gb/sec (4X XDR)"),
}


def both_drivers(**options):
    return Setup("stock,stock", **options), Setup("rust,rust", **options)


def carry_ip(pair):
    traffic.ping_with_fragments(pair)
    traffic.iperf3(pair)


@on(
    *both_drivers(profile="cx5,cx6", iommu=True, append="iommu.forcedac=1"),
    *both_drivers(profile="cx7,one-vector"),
    *both_drivers(profile="cx8,cx8"),
    *both_drivers(profile="cx6,cx6-dual"),
    *both_drivers(profile="slow,minimal"),
    # The stock driver would use features that these advertise and the model lacks.
    Setup("rust,rust", profile=f"everything,{REPORT}"),
)
def test_traffic(fabric, pair):
    profiles = dict(zip(fabric.nodes, fabric.setup.profile.split(","), strict=True))
    topology = pair.client.run("ibnetdiscover").stdout
    for node, profile in profiles.items():
        identity = node.read(f"{DEVICE}/hca_type {PORT}/rate")
        assert tuple(identity.splitlines()) == LATER.get(profile, CX4)
        assert f"# lid {lid(node)} lmc 0" in topology
        if profile == "one-vector":
            assert len(node.run(f"ls {DEVICE}/device/msi_irqs").stdout.split()) == 1

    for way in pair, Pair(pair.client, pair.server):
        traffic.every_byte_arrives(way)
        traffic.errors_complete_as_on_stock(way)
        carry_ip(way)
    for command in "ibv_rc_pingpong -e", "ibv_ud_pingpong":
        traffic.pingpong(pair, command)
    for program, size in ("ib_write_bw", 65536), ("ib_read_bw", 65536), ("ib_send_lat", 2):
        traffic.perftest(pair, program, size)
    # ib_cm asks for atomics, which both drivers refuse on the minimal card.
    has_atomics = [node for node, profile in profiles.items() if profile != "minimal"]
    traffic.rping(Pair(has_atomics[0], has_atomics[-1]))


@on(Setup("rust,stock", append="swiotlb=force"))
@pytest.mark.parametrize("server_node", [1, 2], ids=["rust-stock", "stock-rust"])
def test_the_kernels_traffic_through_bounce_buffers(pair):
    """A process's own memory cannot be bounced, so verbs programs have no part in this.

    Nor has storage: the servers of NVMe and NFS use buffers while those are mapped, on any driver.
    """
    for node in pair:
        receive_buffers = 256
        assert int(node.read("/sys/kernel/debug/swiotlb/io_tlb_used")) > receive_buffers
    assert f"# lid {lid(pair.server)} lmc 0" in pair.client.run("ibnetdiscover").stdout
    carry_ip(pair)
    transfer(pair, 64 * MIB)
