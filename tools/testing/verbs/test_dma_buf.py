# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""MRs in dma-bufs."""

import pytest

from harness.features import BOTH
from harness.programs import kernel_module
from harness.verbs_check import check, check_locally

pytestmark = pytest.mark.debug_too


@pytest.fixture
def exporters(pair):
    """The pair, with an exporter that moves and revokes its buffers."""
    module = kernel_module("moving-exporter/moving_exporter.ko", pair.server.kernel)
    for node in pair:
        node.run(f"insmod {module}")
        # The kernel closes a process's files a little after its end.
        node.after_test(lambda node=node: node.wait_until("rmmod moving_exporter"))
    return pair


@BOTH.pair
def test_every_byte_arrives_at_odd_offsets(pair):
    check(pair, "udmabuf_data dma_heap_relaxed_data")


@BOTH.pair
def test_deregistration_ends_the_access(pair):
    check(pair, "dma_buf_deregistered")


@pytest.mark.full
@BOTH.pair
def test_revocation_ends_the_access(exporters):
    check(exporters, "dma_buf_revoked")


@pytest.mark.full
@BOTH.pair
def test_an_mr_follows_its_buffer(exporters):
    check(exporters, "dma_buf_moved")


@BOTH.server
def test_probes_and_bad_arguments_get_their_errors(pair):
    check_locally(pair.server, "dma_buf_arguments")


@pytest.mark.full
@BOTH.pair
def test_every_byte_arrives_though_packets_are_lost(pair):
    pair.client.fault("drop 2")
    check(pair, "dma_heap_data")


@pytest.mark.full
@BOTH.server
def test_ucx_finds_the_support(pair):
    result = pair.server.run("UCX_LOG_LEVEL=debug ucx_info -d", timeout=600)
    assert "mlx5_0: dmabuf is supported" in result.output
