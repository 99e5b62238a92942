# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Random, malformed and racing verbs requests from an ordinary user. See bad-requests/."""

import json
from collections import Counter

import pytest

from harness import Setup, wait_for
from harness.faults import Log, drain_mkey_cache, pinned_pages
from harness.features import BOTH
from harness.marks import on
from harness.programs import program
from harness.verbs_check import DEVICE, check, check_locally

pytestmark = pytest.mark.debug_too

# The limit is low enough for some requests to meet it.
UNPRIVILEGED = "ulimit -l 16384; setpriv --reuid=65534 --regid=65534 --clear-groups"

# Only the driver sends these, so each shows that its verb got past the core.
FIRMWARE_COMMANDS = {
    "alloc_pd": ["ALLOC_PD"],
    "alloc_uar": ["ALLOC_UAR"],
    "reg_mr": ["CREATE_MKEY"],
    "create_cq": ["CREATE_CQ"],
    "modify_cq": ["MODIFY_CQ"],
    "create_srq": ["CREATE_RMP", "CREATE_XRC_SRQ"],
    "modify_srq": ["MODIFY_RMP", "ARM_XRC_SRQ"],
    "create_qp": ["CREATE_QP"],
    "query_qp": ["QUERY_QP"],
}
CX6_COMMANDS = {
    "alloc_dm": ["ALLOC_MEMIC"],
    "create_xrq": ["CREATE_XRQ"],
    "modify_dc": ["CREATE_DCT"],
}
# These can succeed without one: on a cached MKey, with a mask that names nothing, and on a DCI.
MAY_SEND_NONE = {"reg_mr", "modify_srq", "modify_dc"}


def bad_requests():
    return f"{UNPRIVILEGED} {program('bad-requests')}"


def held(node):
    """What the card holds, and how many pages of processes are pinned."""
    drain_mkey_cache(node)
    stats = node.stats()
    return stats["objects"], stats["mtt_entries"], pinned_pages(node)


def send(node, seed, requests, threads, card):
    """Returns how many requests of each verb were accepted and refused."""
    before = node.stats()["commands"]
    script = f"{bad_requests()} {seed} {requests} {threads} {card}"
    result = node.run(script, timeout=120 + requests / 10)
    after = node.stats()["commands"]
    report = json.loads(result.stdout)
    verbs = report["verbs"]
    assert report["pinned_kib"] == 0
    assert sum(sum(counts.values()) for counts in verbs.values()) == requests
    assert verbs.pop("not_offered")["accepted"] == 0
    for verb, commands in (FIRMWARE_COMMANDS | (CX6_COMMANDS if card else {})).items():
        sent = sum(after.get(command, 0) - before.get(command, 0) for command in commands)
        assert sent >= (1 if verb in MAY_SEND_NONE else verbs[verb]["accepted"]), verb
    return verbs


def send_alone_and_racing(pair, requests, card=""):
    node = pair.server
    # The driver creates its UMR QP on first use, and keeps it.
    check(pair, "reregister_access")
    before = held(node)
    # One thread is repeatable, and with these seeds it alone meets every outcome in a short run.
    seed = 1 if card else 3
    runs = send(node, seed, requests // 2, 1, card), send(node, 2, requests // 2, 4, card)
    for verb in runs[0]:
        for outcome in "accepted", "refused":
            assert sum(run[verb][outcome] for run in runs) > 0, f"no {verb} was {outcome}"
    wait_for(lambda: held(node) == before, f"the node to hold {before} again", 30)
    check(pair, "fence")
    node.run(f"ping -c1 -w60 {pair.client.ip}")


@on("rust,stock")
def test_some_bad_requests(pair):
    send_alone_and_racing(pair, 3000)


@pytest.mark.full
@on(Setup("rust,stock", iommu=True))
def test_many_bad_requests(pair):
    send_alone_and_racing(pair, 100_000)


@on(Setup("rust,stock", profile="cx6", iommu=True))
@pytest.mark.parametrize(
    "requests",
    [pytest.param(3000, id="some"), pytest.param(40_000, id="many", marks=pytest.mark.full)],
)
def test_bad_requests_for_the_features_of_a_connectx_6(pair, requests):
    pair.server.run("chmod a+r /dev/dma_heap/system")
    # The driver creates the EQ for page faults on first use, and keeps it.
    check_locally(pair.server, "dma_buf_arguments")
    send_alone_and_racing(pair, requests, "cx6")


@pytest.mark.full
@on(Setup("rust,rust", iommu=True))
def test_unbinding_amid_bad_requests(pair):
    node = pair.client
    function = node.run(f"basename $(realpath {DEVICE}/device)").stdout.strip()
    driver = "/sys/bus/pci/drivers/mlx5_rs"
    pinned = pinned_pages(node)

    def qps_created():
        return node.stats()["commands"]["CREATE_QP"]

    for seed in range(10):
        busy = qps_created() + 10
        racing = node.spawn(f"{bad_requests()} {seed} 100000000 4")
        racing.wait_until(lambda busy=busy: qps_created() > busy, "some QPs")
        node.run(f"echo {function} >{driver}/unbind")
        assert "the device is unusable" in racing.wait(check=False).stderr
        objects, entries, still_pinned = held(node)
        assert (sum(objects.values()), entries, still_pinned) == (0, 0, pinned)
        node.run(f"echo {function} >{driver}/bind")
        node.wait_interface()
    # The node's hardware address has changed with its QPN.
    pair.server.run("ip neighbour flush dev ib0")
    check(pair, "fence")


@on("rust,stock")
def test_a_failed_umr_fails_no_other_process(node):
    check_locally(node, "reregister_access")
    log, before = Log(node), node.stats()["commands"]
    check_locally(node, "failed_umr", UNPRIVILEGED)
    sent = Counter(node.stats()["commands"]) - Counter(before)
    # Each of the 20 rounds has two QPs of its own, and stops the UMR QP.
    assert sent["RTR2RTS_QP"] == 20 * 3
    # The flushed UMRs have been posted again: a round creates three MKeys, and the rest are few.
    assert sent["CREATE_MKEY"] <= 20 * 3 + 6
    assert not log.lines("mlx5_rs")


@BOTH.server
@pytest.mark.parametrize(
    "requests",
    [pytest.param(3000, id="some"), pytest.param(100_000, id="many", marks=pytest.mark.full)],
)
def test_malformed_devx_requests(fabric, pair, requests):
    node = pair.server
    check_locally(node, "reregister_access")
    before = held(node)
    environment = f"export REQUESTS={requests // 2}; {UNPRIVILEGED}"
    if node.driver == "stock":
        # It passes the mistakes on, and the model counts each that it refuses.
        fabric.allow_violation("^([A-Z0-9_]+|0x[0-9a-f]+): ")
        environment = f"export FIRMWARE_MAY_REFUSE=1; {environment}"
    check_locally(node, "devx_malformed_requests", environment, 120 + requests / 10)
    wait_for(lambda: held(node) == before, f"the node to hold {before} again", 30)
    check_locally(node, "devx_data")
