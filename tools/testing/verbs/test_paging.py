# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""On-demand paging."""

import pytest

from harness.features import BOTH
from harness.marks import pairings
from harness.verbs_check import check, check_locally, reserve_huge_pages

from . import traffic
from .rdma_core import assert_section_passes

pytestmark = pytest.mark.debug_too

DISTURBED = (
    "dropped_data dropped_dc_data remapped_data remapped_implicit_data forked_data "
    "forked_implicit_data migrated_data swapped_data"
)


@pytest.fixture
def faulting(pair):
    """The pair, each of whose drivers must serve page faults during the test."""

    def resumes():
        return [node.stats()["commands"].get("PAGE_FAULT_RESUME", 0) for node in pair]

    before = resumes()
    yield pair
    assert all(now > then for now, then in zip(resumes(), before, strict=True))


def add_swap(node):
    node.run("modprobe zram; echo 64M >/sys/block/zram0/disksize; mkswap /dev/zram0")
    node.defer("rmmod zram")
    node.run("swapon /dev/zram0")
    node.defer("swapoff /dev/zram0")


@BOTH.pair
def test_every_byte_arrives(faulting):
    check(faulting, "implicit_data dropped_data")


@BOTH.pair
def test_the_card_follows_the_mappings(faulting):
    check(faulting, "paged_mr_follows_the_mapping implicit_mr_follows_the_mapping paged_window")


@BOTH.pair
def test_memory_that_cannot_be_had_gives_errors(faulting):
    check(faulting, "paged_memory_made_read_only paged_wqes_without_memory paged_key_of_another_pd")


@BOTH.server
def test_a_wqe_reaches_no_other_pd(pair):
    check_locally(pair.server, "paged_local_key_of_another_pd")


@pairings("rust-stock", profile="cx6", iommu=True)
def test_a_rewritten_wqe_completes_and_reaches_no_other_pd(fabric, pair):
    """Stock can leave such a WQE without a completion until its process ends."""
    # The change can also come before the card has read the WQE.
    fabric.allow_violation("a BlueFlame copy differs|it ends beyond the doorbell record")
    check_locally(pair.server, "paged_wqe_rewritten")


@pytest.mark.full
@BOTH.pair
@pytest.mark.parametrize(
    "case", ["paged_data", "paged_srq_data", "paged_dc_data", "paged_huge_page_data"]
)
def test_every_byte_arrives_in_each_kind_of_queue_and_page(faulting, case):
    for node in faulting:
        reserve_huge_pages(node, 2)
    check(faulting, case)


@pytest.mark.full
@pairings(profile="cx6", iommu=True)
@pytest.mark.parametrize("case", DISTURBED.split())
@pytest.mark.parametrize("loss", [0, 2])
def test_every_byte_arrives_while_the_pages_change(faulting, case, loss):
    if case == "swapped_data":
        for node in faulting:
            add_swap(node)
    faulting.client.fault(f"drop {loss}")
    check(faulting, case)


@pytest.mark.full
@BOTH.server
def test_the_statistics_of_an_mr_count_pages(pair):
    check_locally(pair.server, "paging_statistics")


@pytest.mark.full
@BOTH.server
def test_an_mr_can_be_far_larger_than_memory(pair):
    check_locally(pair.server, "paged_mr_of_64_gib")


@pytest.mark.full
@BOTH.pair
@pytest.mark.parametrize("options", ["-o", "-O", "-o -P"])
def test_pingpong(pair, options):
    traffic.pingpong(pair, f"ibv_rc_pingpong -c {options}")


@pytest.mark.full
@BOTH.pair
@pytest.mark.parametrize("transport", ["RC", "XRC", "DC"])
@pytest.mark.parametrize(("name", "size"), traffic.PERFTESTS.items())
def test_perftest(pair, name, size, transport):
    traffic.perftest(pair, f"{name} --odp -c {transport}", size)


@pytest.mark.full
@BOTH.server
def test_rdma_core(pair):
    reserve_huge_pages(pair.server, 16)
    assert_section_passes(pair.server, "odp")
