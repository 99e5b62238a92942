# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Traffic on the least capable card, behind a strict IOMMU, and as Wireshark reads it."""

import re
import shutil
import subprocess

from harness import CHECKOUT
from harness.marks import pairings
from harness.setup import GUARDS
from harness.verbs_check import check, lid

MIXED = "rust-stock", "stock-rust"

minimal = pairings(*MIXED, profile="minimal")
# The test of tshark carries the same traffic the other way, on the same boot.
guarded = pairings(MIXED[1], full=MIXED[:1], **GUARDS)


def carry_traffic(pair):
    check(pair, "rc_data ud_global_data wrong_rkey missing_receive flush")
    pair.run("ibv_rc_pingpong -e -n 10 -p {port}")
    for address in pair.server.ip, pair.server.ip6:
        pair.client.run(f"ping -c2 -A -w60 -s9000 {address}")
    pair.run("iperf3 -s -1 -p {port}", "iperf3 -c {server} -p {port} -n 1M")
    assert "4xEDR" in pair.client.run("ibnetdiscover").stdout
    assert "MT4115" in pair.client.run(f"smpquery nodedesc {lid(pair.server)}").stdout


def connect_by_address(pair):
    """Not for the minimal card: ib_cm asks for atomics, which both drivers then refuse."""
    options = "-a {server} -p {port} -C 3 -V"
    pair.run(f"rping -s {options}", f"rping -c {options}", "cm")


@minimal
def test_minimal_card(pair):
    carry_traffic(pair)


@guarded
def test_strict_iommu(fabric, pair):
    records = re.findall(r'"dbr_addr":(\d+)', fabric.trace.read_text())
    assert min(map(int, records)) > 1 << 32
    assert pair.client.read("/sys/class/infiniband/mlx5_0/device/iommu_group/type") == "DMA"
    carry_traffic(pair)
    connect_by_address(pair)


def dissect(capture, *options):
    """The sets of protocols, opcodes and management classes. No packet may be malformed."""
    fields = "frame.protocols", "infiniband.bth.opcode", "infiniband.mad.mgmtclass", "_ws.malformed"
    command = [CHECKOUT / "qemu/guest/enter", "tshark", "-n", "-r", capture, "-Tfields", *options]
    command += [f"-e{field}" for field in fields]
    # tshark guesses at what a payload holds, and takes some random bytes for these protocols.
    command += ["--disable-heuristic=mellanox_eoib", "--disable-heuristic=rpcrdma_infiniband"]
    output = subprocess.run(command, capture_output=True, text=True)
    # The capture keeps growing, so the last packet of a copy may be cut short.
    assert output.returncode == 0 or "cut short" in output.stderr, output.stderr
    packets = [line.split("\t") for line in output.stdout.splitlines()]
    stacks, opcodes, classes, malformed = map(set, zip(*packets, strict=True))
    assert malformed == {""}
    assert all(stack.startswith("erf:infiniband") for stack in stacks)
    return set(":".join(stacks).split(":")), set(map(int, opcodes)), classes


@pairings(MIXED[0], **GUARDS)
def test_tshark_decodes_every_packet(fabric, pair):
    carry_traffic(pair)
    connect_by_address(pair)
    capture = shutil.copy(fabric.pcap, fabric.folder / "snapshot.pcap").relative_to(CHECKOUT)

    _, opcodes, classes = dissect(capture, "--disable-heuristic=eth_over_ib")
    # Every RC send, write, read and acknowledgement, and both UD sends.
    assert opcodes >= {*range(0x12), 0x64, 0x65}
    # LID-routed SMPs, directed-route SMPs, the SA and the CM.
    assert classes >= {"0x01", "0x81", "0x03", "0x07"}

    # Where the Q_Key is IPoIB's, the guess of an Ethernet type is right.
    protocols, _, _ = dissect(capture, "-Y", "infiniband.deth.q_key == 0xb1b")
    assert protocols >= {"icmp", "icmpv6", "arp", "tcp"}
