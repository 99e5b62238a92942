# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The verbs features that rdma-core's own suite leaves out. The cases are in verbs-check/."""

import pytest

from harness import wait_for
from harness.faults import Log, drain_mkey_cache
from harness.marks import on, pairings
from harness.programs import kernel_module
from harness.verbs_check import PORT, check, check_locally, reserve_huge_pages

each_driver = on("rust,stock", full=("stock,stock",))
between_nodes = pairings("rust-stock", "stock-rust", full=("stock-stock",))

FEATURES = {
    "uc": "uc_data",
    "srq": "srq_data srq_limit last_wqe",
    "atomics": "atomics missing_atomic_access misaligned_atomic",
    "mrs": "iova_data relaxed_ordering_data long_mrs",
    "rereg": "reregister_translation reregister_access reregister_pd reregister_read_only",
    "mws": "window_bounds local_invalidate send_with_invalidate",
    "qp_events": "communication_established query_qp path_migration",
    "cq": "solicited_events cq_resize cq_moderation cq_time_stamps cq_ignore_overrun",
}


@between_nodes
@pytest.mark.parametrize("feature", FEATURES)
def test_feature(pair, feature):
    check(pair, FEATURES[feature])


@each_driver
@pytest.mark.parametrize(
    "setting", ["MLX5_CQE_SIZE=128", "MLX5_SCATTER_TO_CQE=0", "MLX5_SHUT_UP_BF=1"]
)
def test_library_setting(node, setting):
    check_locally(node, "rc_data cq_resize", setting)


@each_driver
def test_thread_domain(node):
    check_locally(node, "thread_domain_data")


@each_driver
def test_huge_pages(node):
    reserve_huge_pages(node, 4)
    check_locally(node, "huge_page_data huge_page_iova_data")


@pytest.mark.full
@pairings("stock-stock", "rust-stock", "stock-rust")
def test_largest_message(pair):
    check(pair, "largest_message")


@each_driver
def test_cq_overrun(node):
    check_locally(node, "cq_overrun")


@each_driver
def test_posting_and_polling_make_no_system_call(node):
    check_locally(node, "no_system_calls")


@each_driver
def test_invalid_arguments_give_an_errno(node):
    check_locally(
        node, "invalid_queries invalid_regions invalid_queues invalid_transitions objects_in_use"
    )


@each_driver
def test_unsupported_verbs_are_refused(node):
    check_locally(node, "unsupported_verbs missing_transports")


@on("rust,stock")
def test_a_raw_packet_qp_is_refused(node):
    check_locally(node, "raw_packet_qp")


@on("rust,stock")
def test_an_srq_buffer_that_the_card_cannot_find_is_refused(node):
    check_locally(node, "srq_offsets")


UNPRIVILEGED = "setpriv --reuid=65534 --regid=65534 --clear-groups"


@each_driver
def test_processes_cannot_use_each_others_objects(node):
    check_locally(node, "foreign_memory foreign_handles foreign_uar_mapping", UNPRIVILEGED)


@each_driver
def test_a_doorbell_counts_only_on_its_own_uar(fabric, node):
    fabric.expect_violation(r"UAR \d+ does not serve QP")
    check_locally(node, "foreign_doorbell", UNPRIVILEGED)


@on("rust,stock")
def test_a_cq_cannot_name_a_foreign_uar(node):
    check_locally(node, "foreign_uar_index", UNPRIVILEGED)


@on("rust,stock")
def test_a_process_that_exits_leaves_no_object(node):
    def held():
        drain_mkey_cache(node)
        stats = node.stats()
        return stats["objects"], stats["mtt_entries"]

    # The first run makes whatever the driver sets up on first use.
    check_locally(node, "flush last_wqe")
    before = held()
    check_locally(node, "flush last_wqe")
    wait_for(lambda: held() == before, f"the card to hold {before} again", 30)


@each_driver
def test_reading_a_p_key_costs_at_most_one_command(node):
    def commands():
        counts = node.stats()["commands"]
        return counts.get("MAD_IFC", 0) + counts.get("QUERY_HCA_VPORT_PKEY", 0)

    before = commands()
    pkeys = node.run(f"cat $(yes {PORT}/pkeys/0 | head -n 100)").stdout.split()
    assert pkeys == ["0xffff"] * 100
    # The subnet manager may sweep meanwhile.
    assert commands() - before < (120 if node.driver == "stock" else 20)


@pytest.mark.full
@on("rust,stock", "stock,stock")
def test_a_kernel_ulp_learns_the_length_of_a_write_with_immediate_data(node):
    log = Log(node)
    module = kernel_module("kernel-check/kernel_check.ko", node.kernel)
    node.run(f"insmod {module}; rmmod kernel_check")
    assert log.lines("kernel_check: write with immediate: success, 1000 bytes")
