# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What makes a real card fast, and changes no result: so these look at what the card is told."""

import json

import pytest

from harness import Pair, Setup, wait_for
from harness.faults import FUNCTION
from harness.marks import on
from harness.setup import GUARDED
from harness.storage import connect_nvme, export_nvme
from harness.verbs_check import check_locally

# Node 1 has the Rust driver and node 2 the stock one.
stock_then_rust = pytest.mark.parametrize(
    "number", [pytest.param(2, id="stock", marks=pytest.mark.full), pytest.param(1, id="rust")]
)


def traced(fabric, node, action):
    """What the node's card is given during `action`."""
    start = fabric.trace.stat().st_size
    action()
    lines = fabric.trace.read_bytes()[start:].splitlines(keepends=True)
    lines = [json.loads(line) for line in lines if line.endswith(b"\n")]
    return [line for line in lines if line["card"] == node.number]


@on(GUARDED)
@stock_then_rust
@pytest.mark.parametrize("is_allowed", [True, False], ids=["allowed", "forbidden"])
def test_reads_are_relaxed_where_pcie_allows_it(fabric, number, is_allowed):
    node = fabric.nodes[number - 1]
    # The low byte of the model's Device Control register.
    config = f"dd of=/sys/bus/pci/devices/{FUNCTION}/config bs=1 seek=104 status=none"
    control = int(node.run(f"od -An -tu1 -j104 -N1 /sys/bus/pci/devices/{FUNCTION}/config").stdout)
    assert control & 0x10
    if not is_allowed:
        node.after_test(lambda: node.run(config, stdin=bytes([control])))
        node.run(config, stdin=bytes([control & ~0x10]))
    # The kernel's own MKeys always ask for relaxed ordering.
    node.defer("ip link del child")
    lines = traced(fabric, node, lambda: node.run("ip link add link ib0 child up type ipoib"))
    mkeys = [line["input"]["context"] for line in lines if line.get("command") == "CREATE_MKEY"]
    assert mkeys
    for mkey in mkeys:
        assert "relaxed_ordering_write" in mkey
        assert ("relaxed_ordering_read" in mkey) == is_allowed


@on("rust,stock")
@stock_then_rust
def test_a_storage_target_gets_pools_of_mrs(fabric, number):
    target, _ = pair = Pair(fabric.nodes[number - 1], fabric.nodes[2 - number])
    export_nvme(fabric, target)
    before = target.stats()
    connect_nvme(pair)
    # With max_sgl_rd, the core gives each QP a pool of MRs, for RDMA reads with more SGEs.
    assert target.stats()["objects"]["mkey"] > before["objects"]["mkey"] + 100


@on("rust,stock")
@stock_then_rust
def test_dim_moderates_a_storage_target(fabric, number):
    target, initiator = pair = Pair(fabric.nodes[number - 1], fabric.nodes[2 - number])
    assert "adaptive-moderation on" in target.run("rdma -d dev").stdout
    export_nvme(fabric, target)
    before = target.stats()
    disk = connect_nvme(pair)

    def is_moderated():
        # DIM acts only when the rate changes.
        for depth in 1, 32:
            initiator.run(
                f"fio --readonly --name=read --filename={disk} --direct=1 --rw=read --bs=4k"
                f" --io_size=1200k --ioengine=libaio --iodepth={depth}"
            )
        return target.stats()["commands"].get("MODIFY_CQ", 0) > before["commands"].get(
            "MODIFY_CQ", 0
        )

    wait_for(is_moderated, "a change of moderation")


@on("rust,stock")
@stock_then_rust
def test_blueflame_is_offered_after_one_test(fabric, number):
    node = fabric.nodes[number - 1]
    check_locally(node, "blueflame_is_offered")
    tests = node.stats()["commands"]["CREATE_SQ"]
    check_locally(node, "blueflame_is_offered")
    assert node.stats()["commands"]["CREATE_SQ"] == tests


@pytest.mark.full
@on(Setup("rust,stock", profile="uncombined"))
@stock_then_rust
def test_blueflame_is_withheld_without_write_combining(fabric, number):
    node = fabric.nodes[number - 1]
    check_locally(node, "blueflame_is_withheld")
    assert node.dmesg().lower().count("write combining") == 1
