# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Given the same card and the same work, we send what the stock driver sends.

One node does the work on each driver in turn. Both run under the stock IPoIB, so that the requests
are equal, and behind an IOMMU, so that pages are equally contiguous.
"""

import copy
import itertools
import json
from dataclasses import replace

import pytest

from harness import Pair
from harness.ethernet import add_vlan, gid_index
from harness.ipoib import forget_neighbours
from harness.marks import on
from harness.programs import program
from harness.setup import GUARDED
from harness.storage import connect_nvme, export_nvme
from harness.verbs_check import DEVICE, PORT, check_locally, lid, reserve_huge_pages

from .equivalence import complaint, differences, shapes

PROVIDERS = {"rust": "mlx5_rs", "stock": "mlx5_ib mlx5_core"}
CASES = (
    "every_transition send_queue_recovers every_region xrc_objects srq_limit "
    "solicited_events reregister_translation reregister_access reregister_pd"
)
OPTIONAL_CASES = (
    "query_qp path_migration cq_resize cq_moderation cq_ignore_overrun local_invalidate"
)
ROCE_CASES = "every_transition send_queue_recovers xrc_objects dc_query"
CX6_CASES = (
    "dc_query dc_errors paged_mr_follows_the_mapping implicit_mr_follows_the_mapping paged_window "
    "paged_wqes_without_memory dma_buf_deregistered device_memory_data null_mr masked_atomics "
    "port_speed"
)

profiles = pytest.mark.parametrize(
    "setup",
    [
        pytest.param(GUARDED, id="cx4"),
        *(
            pytest.param(replace(GUARDED, profile=f"cx4,{name}"), id=name, marks=pytest.mark.full)
            for name in ("minimal", "cx6", "cx6-dual", "cx6-vf", "cx7", "cx8")
        ),
        pytest.param(replace(GUARDED, profile="cx6-eth"), id="cx6-eth", marks=pytest.mark.full),
    ],
)


def profile_of(fabric):
    return fabric.setup.profile.split(",")[-1]


def manage_infiniband(peer, node, profile):
    is_minimal = profile == "minimal"
    if profile != "cx6-vf":
        node.run(f"""
            smpquery -D nodeinfo 0; smpquery -D nodeinfo 0,1; smpquery nodeinfo {lid(peer)}
            perfquery; perfquery -x; perfquery {lid(peer)}
        """)
    node.run(f"""
        description=$(cat {DEVICE}/node_desc); printf %s "$description" >{DEVICE}/node_desc
        {"" if is_minimal else f"cat {PORT}/hw_counters/out_of_buffer"}
    """)


def manage_ethernet(node):
    gid_index(node, add_vlan(node, 100), "eth0.100")
    node.run("""
        ethtool -S eth0; ethtool -X eth0 equal 1; ethtool -X eth0 default
        ethtool -A eth0 rx off tx off
        dcb pfc set dev eth0 prio-pfc 3:on; dcb app add dev eth0 dscp-prio 26:5
        ethtool -s eth0 speed 25000 autoneg off
        ip link set eth0 mtu 4200 promisc on; ip link set eth0 mtu 1500 promisc off
    """)
    node.wait_interface()
    node.wait_active()


def work(pair, profile):
    peer, node = pair
    is_minimal = profile == "minimal"
    node.wait_interface()
    forget_neighbours(peer)
    node.run(f"ping -c1 -w60 {peer.ip}; ping -c1 -w60 -s9000 {peer.ip}")
    pair.run(
        "socat -u TCP-LISTEN:{port} /dev/null",
        "head -c 200K /dev/zero | socat - TCP:{server}:{port}",
    )
    reserve_huge_pages(node, 2)
    if node.interface == "eth0":
        manage_ethernet(node)
        check_locally(node, ROCE_CASES)
    else:
        manage_infiniband(peer, node, profile)
        check_locally(node, CASES if is_minimal else f"{CASES} {OPTIONAL_CASES}")
    if profile == "cx6":
        check_locally(node, CX6_CASES)
        node.run(program("verbs-tour"))
    if not is_minimal:
        # Fast registration, with a list that fits in the request and with one that does not.
        disk = connect_nvme(pair)
        node.run(f"""
            dd if=/dev/zero of={disk} oflag=direct bs=16K count=1
            dd if={disk} of=/dev/null iflag=direct bs=128K count=1
        """)


def record(fabric):
    """Returns each driver's trace. The files are kept beside the fabric's folder."""
    peer, node = fabric.nodes
    traces = {}
    node.run(f"rmmod ib_ipoib {PROVIDERS['stock']}")
    for driver in "stock", "rust":
        start = fabric.trace.stat().st_size
        node.run(f"fabric-load {driver} stock")
        export_nvme(fabric, peer)
        work(Pair(peer, node), profile_of(fabric))
        fabric.finish_test()
        node.run(f"rmmod ib_ipoib {PROVIDERS[driver]}")
        lines = fabric.trace.read_bytes()[start:].splitlines(keepends=True)
        lines = [line for line in lines if line.endswith(b"\n") and b'"card":2,' in line]
        (fabric.folder.parent / f"{profile_of(fabric)}-{driver}.jsonl").write_bytes(b"".join(lines))
        traces[driver] = [json.loads(line) for line in lines]
    node.run("fabric-load stock stock")
    node.wait_interface()
    forget_neighbours(peer)
    return traces


_recorded = {}


@pytest.fixture
def traces(fabric):
    """Records once for all the tests, even if that fails."""
    if fabric.setup not in _recorded:
        _recorded[fabric.setup] = None
        _recorded[fabric.setup] = record(fabric)
    return _recorded[fabric.setup] or pytest.fail("the recording has failed")


@profiles
def test_every_difference_is_explained(fabric, traces):
    found = differences(shapes(traces["rust"]), shapes(traces["stock"]))
    if advice := complaint(found, profile_of(fabric)):
        pytest.fail(f"{advice}\n\nThe traces are in {fabric.folder.parent}", pytrace=False)


@profiles
def test_starting_and_stopping_take_the_same_order(traces):
    def steps(trace):
        commands = [(line["command"], line["op_mod"]) for line in trace if "command" in line]
        commands = [step for step, _ in itertools.groupby(commands) if "QUERY_HCA_CAP" not in step]
        started, stopping = commands.index(("INIT_HCA", 0)), commands.index(("TEARDOWN_HCA", 0))
        return commands[: started + 1] + commands[stopping:]

    assert steps(traces["rust"]) == steps(traces["stock"])


@on(GUARDED)
def test_the_work_reaches_every_transition_and_kind_of_request(traces):
    transitions = "RST2INIT", "INIT2INIT", "INIT2RTR", "RTR2RTS", "RTS2RTS", "2ERR", "2RST"
    expected = {f"{step}_QP user {kind}" for step in transitions for kind in ("RC", "UC", "UD")}
    expected |= {"SQERR2RTS_QP user UD", "RTR2RTS_QP user XRC", "ATTACH_TO_MCG kernel UD"}
    keys = "valid physical", "free pages", "free pieces", "for fast registration"
    expected |= {f"CREATE_MKEY {kind}" for kind in keys}
    sends = "QP0, SEND", "QP1 sender, SEND", "UD, SEND", "UD, LSO", "RC, SEND"
    lists = "RC, UMR, PageEntry", "RC, UMR, DataSegment"
    expected |= {f"send on kernel {kind}" for kind in sends + lists}
    expected |= {f"receive on kernel {kind}" for kind in ("QP0", "QP1", "UD", "RC")}
    for trace in traces.values():
        assert expected - shapes(trace).keys() == set()


@on(GUARDED)
@pytest.mark.parametrize(
    ("subject", "path"),
    [
        ("INIT2RTR_QP", ["input", "qpc", "log_ack_req_freq"]),
        ("CREATE_CQ", ["input", "context", "uar_page"]),
        ("SET_HCA_CAP", ["input", "data", "unknown_0x123"]),
        ("QUERY_HCA_VPORT_PKEY", ["input", "pkey_index"]),
        ("QUERY_QP", ["output_length"]),
        ("send", ["segments", 0, "ControlSegment", "fence"]),
    ],
    ids=lambda value: value if isinstance(value, str) else value[-1],
)
def test_one_changed_field_fails_the_comparison(traces, subject, path):
    original = next(line for line in traces["rust"] if subject in line.values())
    holder = changed = copy.deepcopy(original)
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = holder.get(path[-1], 0) ^ 0x4000
    trace = [changed if line is original else line for line in traces["rust"]]
    advice = complaint(differences(shapes(trace), shapes(traces["stock"])), "cx4")
    assert f"{path[-1]} is 0x4" in advice
