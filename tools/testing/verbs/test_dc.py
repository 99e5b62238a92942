# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The dynamically connected transport."""

import re

import pytest

from harness import wait_for
from harness.features import BOTH
from harness.mpi import mpirun
from harness.programs import program
from harness.verbs_check import PORT, check, check_locally, counter

from . import traffic
from .rdma_core import assert_section_passes


def connections(node):
    # The core keeps the counters for `lifespan` milliseconds.
    node.run(f"sleep $(cat {PORT}/hw_counters/lifespan)e-3")
    return counter(node, "hw_counters/rx_dct_connect")


@BOTH.pair
def test_every_byte_arrives(pair):
    check(pair, "dc_data dc_global_data")


@BOTH.pair
def test_one_dci_serves_many_targets(pair):
    before = connections(pair.server)
    check(pair, "dc_many_targets")
    assert connections(pair.server) == before + 12


@BOTH.pair
def test_a_dci_can_be_reset_after_each_error(pair):
    check(pair, "dc_errors")


@BOTH.server
def test_a_dct_can_be_queried_and_goes_with_its_process(pair):
    check_locally(pair.server, "dc_query")
    wait_for(lambda: pair.server.stats()["objects"]["dct"] == 0, "the end of the DCTs")


@pytest.mark.full
@BOTH.pair
def test_every_byte_arrives_though_packets_are_lost(pair):
    pair.client.fault("drop 2")
    check(pair, "dc_data dc_many_targets")


@pytest.mark.full
@BOTH.pair
@pytest.mark.parametrize(("name", "size"), traffic.PERFTESTS.items())
def test_perftest(pair, name, size):
    traffic.perftest(pair, f"{name} -c DC", size)


@pytest.mark.full
@BOTH.pair
def test_ucx(pair):
    before = connections(pair.server)
    traffic.ucx_tag_bw(pair, "dc_x,self")
    assert connections(pair.server) > before


@pytest.mark.full
@BOTH.pair
def test_open_mpi(pair):
    before = [connections(node) for node in pair]
    job = mpirun(pair, f"-x UCX_TLS=dc_x,self --mca pml ucx --mca osc ucx {program('mpi-check')}")
    assert not re.search(r"UCX +(ERROR|WARN)", job.output)
    for rank, node in enumerate(pair):
        assert f"rank {rank} sent " in job.stdout
        assert connections(node) > before[rank]


@pytest.mark.full
@BOTH.server
def test_rdma_core(pair):
    assert_section_passes(pair.server, "dc")
