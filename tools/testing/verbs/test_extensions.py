# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The smaller features of a ConnectX-6."""

import re

import pytest

from harness.features import BOTH
from harness.mpi import mpirun
from harness.programs import program
from harness.verbs_check import PORT, check, check_locally

from . import traffic
from .rdma_core import assert_section_passes

HW_COUNTERS = """
    duplicate_request implied_nak_seq_err lifespan local_ack_timeout_err out_of_buffer
    out_of_sequence packet_seq_err req_cqe_error req_cqe_flush_error req_remote_access_errors
    req_remote_invalid_request req_rnr_retries_exceeded req_transport_retries_exceeded
    resp_cqe_error resp_cqe_flush_error resp_local_length_error resp_remote_access_errors
    rnr_nak_retry_err roce_adp_retrans roce_adp_retrans_to roce_slow_restart roce_slow_restart_cnps
    roce_slow_restart_trans rx_atomic_requests rx_dct_connect rx_read_requests rx_write_requests
"""


@BOTH.pair
def test_a_null_mr_discards_writes_and_reads_as_zeros(pair):
    check(pair, "null_mr")


@pytest.mark.full
@BOTH.pair
def test_perftest_with_a_null_mr(pair):
    traffic.perftest(pair, "ib_write_bw --use-null-mr", 65536)


@BOTH.pair
def test_masked_atomics(pair):
    check(pair, "masked_atomics")


@BOTH.server
def test_time_stamps_follow_the_system_clock(pair):
    check_locally(pair.server, "wall_clock")


@BOTH.server
def test_the_port_tells_its_speed(pair):
    check_locally(pair.server, "port_speed")


@BOTH.server
def test_every_hw_counter_can_be_read(pair):
    lines = pair.server.run(f"cd {PORT}/hw_counters; grep . *").stdout.splitlines()
    values = dict(line.split(":") for line in lines)
    assert sorted(values) == sorted(HW_COUNTERS.split())
    assert all(value.isdigit() for value in values.values())


@BOTH.pair
def test_every_byte_arrives_in_device_memory(pair):
    check(pair, "device_memory_data")


@BOTH.server
def test_device_memory_runs_out_and_comes_back(pair):
    check_locally(pair.server, "device_memory_runs_out")
    assert pair.server.stats()["objects"]["memic"] == 0


@BOTH.server
def test_only_the_rust_driver_clears_device_memory_between_owners(pair):
    """The model clears nothing, which the stock driver shows."""
    is_cleared = "is_cleared" if pair.server.driver == "rust" else "is_not_cleared"
    check_locally(pair.server, f"device_memory_{is_cleared}")


@pytest.mark.full
@BOTH.pair
def test_pingpong_in_device_memory(pair):
    traffic.pingpong(pair, "ibv_rc_pingpong -j -c")


@BOTH.server
def test_rdma_core_tag_matching(pair):
    assert_section_passes(pair.server, "tag matching")


@pytest.mark.full
@BOTH.server
@pytest.mark.parametrize("section", ["device memory", "cqe formats", "port queries", "wall clock"])
def test_rdma_core(pair, section):
    assert_section_passes(pair.server, section)


@pytest.mark.full
@BOTH.pair
def test_ucx_builds_its_queues_through_devx(pair):
    log = pair.server.run("UCX_LOG_LEVEL=debug ucx_info -d", timeout=600).output
    assert "mlx5_0: opened DEVX md" in log
    assert not re.search(r"UCX +(ERROR|WARN)", log)
    # Only DEVX has umems, and UCX makes its UD QPs with the verbs.
    for transport, least in ("rc_x", 5), ("dc_x", 5), ("ud_x", 1):
        before = pair.server.stats()["commands"].get("CREATE_UMEM", 0)
        traffic.ucx_tag_bw(pair, f"{transport},self")
        assert pair.server.stats()["commands"]["CREATE_UMEM"] >= before + least


@pytest.mark.full
@BOTH.server
def test_one_sided_mpi_has_nothing_to_complain_of(pair):
    job = mpirun(pair, f"{program('mpi-check')} one-sided")
    assert job.output.split() == ["2"]


@pytest.mark.full
@BOTH.server
def test_hpcc_over_devx(pair):
    before = pair.server.stats()["commands"].get("CREATE_UMEM", 0)
    traffic.hpcc(pair)
    assert pair.server.stats()["commands"]["CREATE_UMEM"] > before
