# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What an operator's tools show of a card: devlink, hwmon, its clock and the log."""

import json

import pytest

from harness import wait_for
from harness.faults import Log
from harness.features import FLEET
from harness.marks import pairings
from harness.verbs_check import DEVICE

pytestmark = pytest.mark.full

OURS = pairings("rust-rust", profile="cx6,cx6-vf")
CARD = "pci/0000:01:00.0"
HWMON = "/sys/bus/pci/devices/0000:01:00.0/hwmon/hwmon*"


def devlink(node, arguments):
    return json.loads(node.run(f"devlink -j {arguments}").stdout)


def reporter(node, name):
    return devlink(node, f"health show {CARD} reporter {name}")["health"][CARD][0]


def wait_logged(node, log, **texts):
    log.wait(texts[node.driver])


@pytest.fixture
def node(pair):
    return pair.server


@FLEET
def test_devlink_tells_the_versions(node):
    running = {"fw.version": "20.39.1002", "fw": "20.39.1002"}
    assert devlink(node, f"dev info {CARD}")["info"][CARD]["versions"] == {
        "fixed": {"fw.psid": node.read(f"{DEVICE}/board_id")},
        "running": running,
        "stored": running,
    }


@FLEET
def test_the_sensors_follow_the_card(node):
    def sensors(name):
        return node.read(f"{HWMON}/{name}")

    assert [sensors(name) for name in ("name", "temp1_label", "temp2_label")] == [
        "mlx5",
        "asic",
        "sensor64",
    ]
    assert (sensors("temp1_crit"), sensors("temp2_input")) == ("105000", "40000")
    node.fault("temperature 80")
    node.fault("temperature 61")
    assert (sensors("temp1_input"), sensors("temp1_highest")) == ("61000", "80000")
    node.run(f"echo 1 | tee {HWMON}/temp1_reset_history")
    assert sensors("temp1_highest") == "61000"


@FLEET
def test_node_exporter_reports_the_temperature(node):
    node.fault("temperature 72")
    exporter = "prometheus-node-exporter --collector.disable-defaults --collector.hwmon"
    process, port = node.serve(f"exec {exporter} --web.listen-address=127.0.0.1:{{port}}")
    with process:
        request = b"GET /metrics HTTP/1.0\r\n\r\n"
        page = node.run(f"socat -t 120 -,ignoreeof TCP:127.0.0.1:{port}", stdin=request).stdout
    lines = [line for line in page.splitlines() if line.startswith("node_hwmon_temp_celsius")]
    assert lines[0].endswith('sensor="temp1"} 72')


@FLEET
def test_heat_is_logged_and_counted(node):
    log, errors = Log(node), reporter(node, "fw")["error"]
    node.fault("temperature 110")
    wait_logged(node, log, rust="the chip is too hot", stock="High temperature on sensors")
    wait_for(lambda: reporter(node, "fw")["error"] > errors, "the reporter to count the error")
    assert devlink(node, f"health diagnose {CARD} reporter fw")["Syndrome"] == 0x10


@FLEET
def test_cable_events_are_logged(pair):
    node = pair.server
    log = Log(node)
    node.fault("bad-cable")
    wait_logged(node, log, rust="module 0 is damaged", stock="Bad or shorted cable")
    node.link(False)
    wait_logged(node, log, rust="module 0 is unplugged", stock="Cable unplugged")
    node.link(True)
    wait_logged(node, log, rust="module 0 is plugged in", stock="Cable plugged")
    node.wait_interface()


@FLEET
def test_the_ptp_clock_can_be_set(node):
    script = f"""
import glob, os, time
(name,) = map(os.path.basename, glob.glob("{DEVICE}/device/ptp/ptp*"))
clock = ~os.open(f"/dev/{{name}}", os.O_RDWR) << 3 | 3
time.clock_settime(clock, 1000)
first = time.clock_gettime(clock)
while time.clock_gettime(clock) == first:
    pass
time.clock_settime(clock, time.time())
print(first)
"""
    assert 1000 <= float(node.run("python3", stdin=script.encode()).stdout) < 1100
    assert node.read(f"{DEVICE}/device/ptp/ptp*/max_adjustment") == "50000000"


@OURS
def test_a_slow_slot_is_logged(pair):
    assert "the slot carries 64 Gb/s, which is less than the link's 200" in pair.server.dmesg()
    assert "the slot carries" not in pair.client.dmesg()


@OURS
def test_the_parameters_can_be_read(node):
    assert node.read("/sys/module/mlx5_rs/parameters/chosen_only") == "N"
    assert node.read("/sys/module/mlx5_rs/parameters/command_timeout") == "0"
    assert node.read("/sys/module/ipoib_rs/parameters/recv_queue_size") == "512"
    assert "send_queue_size:Packets in each" in node.run("modinfo ipoib_rs").stdout


@pytest.mark.debug_too
@OURS
def test_a_failure_is_dumped_and_can_wait_for_the_operator(pair):
    node = pair.client
    before = reporter(node, "fw_fatal")

    def has_recovered(times):
        now = reporter(node, "fw_fatal")
        counts = now["error"] - before["error"], now["recover"] - before["recover"]
        return (now["state"], *counts) == ("healthy", times, times)

    def diagnosis():
        return devlink(node, f"health diagnose {CARD} reporter fw_fatal")

    resets = diagnosis()["Resets"]
    node.run(f"devlink health dump clear {CARD} reporter fw_fatal")
    node.fault("fatal")
    wait_for(lambda: has_recovered(1), "the recovery to be counted")
    dump = devlink(node, f"health dump show {CARD} reporter fw_fatal")
    assert (dump["Cause"], dump["Syndrome"]) == ("its firmware asks for a reset", 1)
    assert len(dump["health_buffer"]) == 64
    node.wait_interface()

    node.run(f"devlink health set {CARD} reporter fw_fatal auto_recover false")
    node.defer(f"devlink health set {CARD} reporter fw_fatal auto_recover true")
    log = Log(node)
    node.fault("fatal")
    wait_logged(node, log, rust="stays down until `devlink health recover`")
    assert diagnosis() == {"State": "dead", "Resets": resets + 1}
    node.run(f"devlink health recover {CARD} reporter fw_fatal")
    wait_for(lambda: diagnosis() == {"State": "running", "Resets": resets + 2}, "the restart")
    assert has_recovered(2)
    node.wait_interface()
    pair.server.run("ip neighbour flush dev ib0")
    node.run(f"ping -c1 -w60 {pair.server.ip}")
