# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""DEVX, with which a process writes firmware commands."""

import pytest

from harness import Setup, wait_for
from harness.faults import drain_mkey_cache, pinned_pages
from harness.features import BOTH, RUST
from harness.marks import on
from harness.mpi import AS_USER
from harness.programs import program
from harness.verbs_check import DEVICE, check, check_locally

from .rdma_core import assert_section_passes

REFUSALS = (
    "devx_cannot_name_what_is_another_s devx_cannot_reach_unregistered_memory "
    "devx_allows_only_some_opcodes"
)


def held(node):
    drain_mkey_cache(node)
    return node.stats()["objects"], pinned_pages(node)


def start_waiting(node, case):
    """Starts a case, and returns when it is ready for what the test does next."""
    node.defer("rm -f /tmp/subscribed")
    job = node.spawn(f"{program('verbs-check')} local {case}")
    job.wait_until(lambda: node.succeeds("test -e /tmp/subscribed"), "the subscription")
    return job


@BOTH.server
def test_queues_carry_data_and_raise_events(pair):
    cases = "devx_data devx_data_in_dma_buf devx_collapsed_cq devx_events devx_on_a_verbs_qp"
    check(pair, cases)


@BOTH.server
def test_a_process_reaches_only_its_own_and_leaves_nothing(fabric, pair):
    node = pair.server
    # The driver makes its UMR QP on first use, and keeps it.
    check_locally(node, "devx_on_a_verbs_qp")
    before = held(node)
    if node.driver == "stock":
        fabric.allow_violation("^CREATE_")
        check_locally(node, REFUSALS, f"export FIRMWARE_MAY_REFUSE=1; {AS_USER}")
    else:
        # The model would count a mistake if one of these reached it.
        check_locally(node, f"{REFUSALS} devx_is_stricter_than_stock", AS_USER)
    wait_for(lambda: held(node) == before, f"the node to hold {before} again", 30)


@pytest.mark.full
@RUST.server
def test_page_faults_in_wqes_and_through_a_ksm(pair):
    check_locally(pair.server, "devx_paged_data")


@pytest.mark.full
@BOTH.server
def test_objects_count_against_the_cgroup(pair):
    node, group = pair.server, "/sys/fs/cgroup/devx"
    node.run(f"echo +rdma >/sys/fs/cgroup/cgroup.subtree_control; mkdir {group}")
    node.defer(f"rmdir {group}")
    node.run(f"echo mlx5_0 hca_object=40 >{group}/rdma.max")
    check_locally(node, "devx_meets_the_cgroup", f"echo $$ >{group}/cgroup.procs;")
    node.wait_until(f"grep -q 'mlx5_0 hca_handle=0 hca_object=0' {group}/rdma.current")


@pytest.mark.full
@RUST.server
def test_channels_hear_of_the_cable_and_survive_a_reset(fabric, pair):
    node = pair.server
    fabric.spent = True
    job = start_waiting(node, "devx_port_events")
    node.link(False)
    assert job.wait().stdout.count(": ok") == 2
    node.link(True)
    node.run("rm /tmp/subscribed")
    node.wait_interface()

    job = start_waiting(node, "devx_outlives_the_device")
    node.run(f"echo 1 >{DEVICE}/device/reset")
    assert job.wait().stdout.count(": ok") == 2
    node.wait_interface()
    assert [node.stats()["objects"][kind] for kind in ("uctx", "umem", "dct")] == [0, 0, 0]
    check_locally(node, "devx_data")


@pytest.mark.full
@BOTH.server
def test_rdma_core(pair):
    assert_section_passes(pair.server, "devx")


@pytest.mark.full
@on(Setup("stock,rust", profile="cx6", iommu=True, package="python3-scapy"))
def test_rdma_core_writes_its_own_commands(pair):
    for node in pair:
        assert_section_passes(node, "devx with scapy")
