# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What an operator sees of a card and does to it: sysfs, counters, `rdma`, cgroups, diagnostics."""

import json
import re

from harness import wait_for
from harness.marks import on
from harness.verbs_check import DEVICE, PORT, check, check_locally, counter, lid

each_driver = on("rust,stock", full=("stock,stock",))

IDLE_CLIENT = "ibv_rc_pingpong -p {port}"


def files(node, folder, names="*"):
    lines = node.run(f"cd {folder}; grep -H '' {names}").stdout.splitlines()
    return dict(line.split(":", 1) for line in lines)


def rdma(node, command):
    return json.loads(node.run(f"rdma -j {command}").stdout)


@each_driver
def test_sysfs_identifies_the_card(node):
    assert files(node, DEVICE, "board_id hca_type fw_ver hw_rev node_type node_guid") == {
        "board_id": "MT_2180110032",
        "hca_type": "MT4115",
        "fw_ver": "12.21.2010",
        "hw_rev": "0",
        "node_type": "1: CA",
        "node_guid": "0002:c903:0000:0010",
    }
    assert files(node, PORT, "rate link_layer gids/0 pkeys/0 pkeys/127") == {
        "rate": "100 Gb/sec (4X EDR)",
        "link_layer": "InfiniBand",
        "gids/0": "fe80:0000:0000:0000:0002:c903:0000:0010",
        "pkeys/0": "0xffff",
        "pkeys/127": "0x0000",
    }


@each_driver
def test_the_node_description_reaches_the_subnet(pair):
    node, observer = pair
    node.defer(f"printf '{node.read(f'{DEVICE}/node_desc')}' >{DEVICE}/node_desc")
    node.run(f"printf 'rack 7 mlx5_0' >{DEVICE}/node_desc")
    assert node.read(f"{DEVICE}/node_desc") == "rack 7 mlx5_0"
    assert observer.run(f"smpquery nodedesc {lid(node)}").stdout.endswith(".rack 7 mlx5_0\n")
    observer.wait_until(f"saquery NodeRecord {lid(node)} | grep -q 'rack 7 mlx5_0'")


@each_driver
def test_port_counters_agree_with_perfquery(pair):
    node, observer = pair
    before = files(node, f"{PORT}/counters")
    assert before.keys() == files(observer, f"{PORT}/counters").keys()
    pair.run("ibv_rc_pingpong -e -n 10 -s 100000 -p {port}")
    reports = [where.run(f"perfquery -x {lid(node)} 1").stdout for where in pair]
    after = files(node, f"{PORT}/counters")
    for name, field in ("port_rcv_data", "PortRcvData"), ("port_xmit_data", "PortXmitData"):
        for report in reports:
            words = int(re.search(rf"{field}:\.+(\d+)", report)[1])
            assert int(before[name]) + 10 * 100000 // 4 < words <= int(after[name])


@each_driver
def test_hardware_counters_count_requests_and_errors(pair):
    node = pair.server
    names = "rx_write_requests", "rx_read_requests", "rx_atomic_requests", "out_of_buffer"

    def read():
        (link,) = rdma(node, "statistic show link mlx5_0/1")
        return [link[name] for name in names]

    before = read()
    check(pair, "fence atomics missing_receive")
    expected = [count + more for count, more in zip(before, (1, 1, 3, 1), strict=True)]
    # The core serves a reading again for some milliseconds.
    wait_for(lambda: read() == expected, f"{names} to be {expected}", 10)
    assert [counter(node, f"hw_counters/{name}") for name in names] == expected


# The stock driver allocates these in the name of a user context, of which the model has none.
@on("rust,stock")
def test_a_qp_can_have_counters_of_its_own(pair):
    node = pair.server
    node.defer("rdma statistic qp set link mlx5_0/1 auto off")
    node.run("rdma statistic qp set link mlx5_0/1 auto type on")
    server, _ = node.serve(f"exec {IDLE_CLIENT}")
    check(pair, "fence")
    (counters,) = rdma(node, "statistic qp show link mlx5_0/1")
    assert (counters["qp-type"], counters["rx_read_requests"]) == ("RC", 1)
    server.kill()
    node.wait_until("! rdma statistic qp show | grep -q cntn")


@each_driver
def test_rdma_resource_lists_the_objects_of_a_process(node):
    server, _ = node.serve(f"exec {IDLE_CLIENT}")
    owned = {
        kind: [o for o in rdma(node, f"resource show {kind}") if o["comm"] == "ibv_rc_pingpong"]
        for kind in ("ctx", "pd", "mr", "cq", "qp")
    }
    assert [len(objects) for objects in owned.values()] == [1] * 5
    assert (owned["qp"][0]["type"], owned["qp"][0]["state"]) == ("RC", "INIT")
    assert owned["mr"][0]["mrlen"] == 4096
    assert {"SMI", "GSI"} <= {qp["type"] for qp in rdma(node, "resource show qp")}
    server.kill()
    node.wait_until("! rdma resource show pd | grep -q ibv_rc_pingpong")


@each_driver
def test_the_rdma_cgroup_limits_objects(node):
    group = "/sys/fs/cgroup/limited"
    node.run(f"echo +rdma >/sys/fs/cgroup/cgroup.subtree_control; mkdir {group}")
    node.defer(f"rmdir {group}")
    join = f"echo $$ >{group}/cgroup.procs;"

    node.run(f"echo mlx5_0 hca_object=100 >{group}/rdma.max")
    check_locally(node, "flush", join)
    for limit in "hca_object=3", "hca_object=max hca_handle=0":
        node.run(f"echo mlx5_0 {limit} >{group}/rdma.max")
        result = node.run(f"{join} {IDLE_CLIENT.format(port=1)}", check=False)
        assert "Couldn't" in result.stderr
    node.wait_until(f"grep -q 'mlx5_0 hca_handle=0 hca_object=0' {group}/rdma.current")


@each_driver
def test_the_subnet_manager_s_changes_raise_events(fabric, node):
    partitions = "/tmp/partitions.conf"
    node.run(f"echo 'Default=0x7fff,ipoib:ALL=full; Other=0x0042:ALL=full;' >{partitions}")
    watcher = node.spawn("exec ibv_asyncwatch")
    watcher.wait_for_output("async event FD")

    def restart_manager(options, pkey):
        events = watcher.output.count("CLIENT_REREGISTER")
        node.run(f"fabric-sm start {options}")
        node.wait_until(f"grep -q {pkey} {PORT}/pkeys/1")
        wait_for(lambda: watcher.output.count("CLIENT_REREGISTER") > events, "a reregistration")

    # ib_ipoib can oops on such events: see harness/upstream.py.
    stock = [each for each in fabric.nodes if each.ipoib == "stock"]
    for each in stock:
        each.run("ip link set ib0 down")
    restart_manager(f"-P {partitions}", "0x8042")
    watcher.wait_for_output("IBV_EVENT_PKEY_CHANGE")
    restart_manager("", "0x0000")
    node.wait_until("saquery -t 3000 -g | grep -q ff12:401b:ffff::ffff:ffff")
    for each in stock:
        each.run("ip link set ib0 up")
    for each in fabric.nodes:
        each.wait_interface()
    node.wait_until(f"ping -c1 -W1 {fabric.nodes[1].ip}")
