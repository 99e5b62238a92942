# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The administrator's tools, which must say the same on a Rust node as on a stock one."""

import re

from harness import Process, wait_for
from harness.ipoib import guid, reach
from harness.marks import on
from harness.verbs_check import PORT, lid

from .subnet import carry_traffic, on_a_tree, show

ATTRIBUTES = {
    "NI": "NodeType",
    "ND": "Node Description",
    "PI": "LinkSpeedExtActive",
    "PIE": "FECModeActive",
    "PKeys": "0xffff",
    "SL2VL": "ports: in",
    "VLArb": "WEIGHT",
    "GI": "guids capacity",
    "MEPI": "LinkSpeedSupported",
}


def switch_lids(node):
    listing = node.run("ibswitches").stdout
    return {name: int(lid) for name, lid in re.findall(r'"(.+)" base port 0 lid (\d+)', listing)}


def output(node, command):
    result = node.run(command)
    assert result.stderr == "", result
    return result.stdout


def same(pair, command, scrub="^$"):
    """Returns the output, which must have the same lines on both nodes apart from `scrub`."""
    outputs = [re.sub(scrub, "", output(node, command), flags=re.MULTILINE) for node in pair]
    assert sorted(outputs[0].splitlines()) == sorted(outputs[1].splitlines()), command
    return outputs[0]


def same_of_itself(pair, command, scrub="^$"):
    """As `same`, for a command about the node's own port."""
    outputs = []
    for node in pair:
        text = output(node, command).replace(guid(node)[2:], "GUID")
        # Only one of them has a subnet manager.
        text = re.sub(r"(Cap\w* ?[mM]ask:\W*0x\w+)a$", r"\g<1>8", text, flags=re.MULTILINE)
        text = re.sub(rf"\s*IsSM$|^(Lid|\s*Base lid):\W*{lid(node)}$", "", text, flags=re.MULTILINE)
        outputs.append(re.sub(scrub, "", text, flags=re.MULTILINE))
    assert outputs[0] == outputs[1], command
    return outputs[0]


def counter(text, name):
    return int(re.search(rf"^{name}:\.+(\d+)$", text, re.MULTILINE)[1])


@on("rust,stock")
def test_a_node_describes_its_own_port_as_stock_does(pair):
    script = "; ".join(f"smpquery -D {name} 0" for name in ATTRIBUTES)
    text = same_of_itself(pair, f"ibstat; {script}", r"Violations:.*")
    assert all(word in text for word in [*ATTRIBUTES.values(), "Rate: 100"])


@on_a_tree
def test_the_fabric_is_listed_alike(pair):
    assert same(pair, "ibnetdiscover", "^#.*").count("4xEDR") == 2 * 16
    assert len(same(pair, "ibnodes").splitlines()) == 14
    assert len(same(pair, "ibswitches").splitlines()) == 6
    assert len(re.findall(r"4X +25.78125 Gbps Active/ +LinkUp", same(pair, "iblinkinfo"))) == 32
    assert "State: Active" in same_of_itself(pair, "ibstat")
    assert "SMINFO_MASTER" in same(pair, "sminfo", r"activity count \d+")


@on_a_tree
def test_routes_are_read_alike(fabric, pair):
    switches, ends = switch_lids(pair.server), [lid(node) for node in pair]
    for name in "leaf-1", "spine-2":
        assert "Channel Adapter portguid" in same(pair, f"ibroute {switches[name]}")
    assert re.search(r"^0xc000 +x", same(pair, f"ibroute -M {switches['leaf-1']}"), re.MULTILINE)

    trace = same(pair, f"ibtracert {ends[0]} {ends[1]}")
    exits = show(fabric)["route"]["exits"]
    assert re.findall(r"^\[(\d+)\] ->", trace, re.MULTILINE) == [e.split(":")[1] for e in exits]
    assert re.findall(r'-> switch .*"(.+)"', trace) == [e.split(":")[0] for e in exits[1:]]


@on_a_tree
def test_every_attribute_is_read_alike(pair):
    switch = switch_lids(pair.server)["spine-1"]
    light = re.search(r'"host-\d+" lid (\d+)', output(pair.server, "ibnetdiscover"))[1]
    for name, word in ATTRIBUTES.items():
        assert word in same_of_itself(pair, f"smpquery -D {name} 0", r"Violations:.*")
        for target in switch, light, *map(lid, pair):
            port = "" if name in ("NI", "ND", "GI") else "1"
            text = same(pair, f"smpquery {name} {target} {port}", r"^LocalPort:.*|^# .*")
            assert word in text, name
    assert "InboundPartEnf:..................1" in same(pair, f"smpquery SI {switch}")


@on_a_tree
def test_the_sa_answers_alike(pair):
    ends = [lid(node) for node in pair]
    # Most of these answers take several RMPP segments.
    for query, word, count in [
        ("NR", "NodeRecord dump", 14),
        ("LR", "LinkRecord dump", 32),
        ("SWIR", "SwitchInfoRecord dump", 6),
        ("LFTR", "LFT Record dump", 6),
        ("-s", "EndPortLid", 1),
        (f"--src-to-dst {ends[0]}:{ends[1]}", "rate....................0x90", 1),
        ("-c", "SA ClassPortInfo", 1),
    ]:
        assert same(pair, f"saquery {query}").count(word) == count, query
    assert "ff12:401b:ffff::ffff:ffff" in same(pair, "saquery -g")


@on_a_tree
def test_ibping_is_answered(pair):
    for server, client in pair, reversed(pair):
        with server.spawn("exec ibping -S"):
            client.wait_until(f"ibping -c 1 {lid(server)} | grep Pong")
            text = client.run(f"ibping -f -c 20 -t 5000 {lid(server)}").stdout
            assert f"{server.name}." in text
            assert "20 packets transmitted, 20 received" in text


@on_a_tree
def test_counters_show_traffic_and_errors(fabric, pair):
    leaf = switch_lids(pair.server)["leaf-1"]
    for node in pair:
        node.run(f"perfquery -x -R {leaf} 1")
        before = counter(output(node, "perfquery -x"), "PortXmitData")
        pair.run("ib_write_bw -F -b -n 16 -p {port}")
        words = (
            counter(output(node, f"perfquery -x {leaf} 1"), "PortRcvData"),
            counter(output(node, "perfquery -x"), "PortXmitData") - before,
        )
        assert all(1 << 18 < count < 1.1 * (1 << 18) for count in words)
    assert "PortXmitWait" in same_of_itself(pair, "perfquery", r"\d+")

    # An adapter's own counters cannot be reset through the stock driver, nor through ours.
    pair.server.run("ibqueryerrors --switch -k", check=False)
    for state in "down", "up":
        Process(fabric.folder, "link", "leaf-3:1", state).wait()
    pair.server.wait_until("[ $(iblinkinfo | grep -c Active) = 32 ]")
    report = same(pair, "ibqueryerrors --switch --skip-sl -s PortXmitWait || [ $? = 1 ]")
    assert re.search(r'"leaf-3"\n(.*ALL.*\n)?.* port 1: \[LinkDownedCounter == 1\]', report), report


@on_a_tree
def test_ibportstate_disables_and_narrows_a_link(fabric, pair):
    switches = switch_lids(pair.server)
    assert "Active" in same(pair, f"ibportstate {switches['spine-1']} 2 query", r"^# .*")
    for node in pair:
        port = f"ibportstate {switches['leaf-3']} 1"
        node.run(f"{port} disable")
        assert "PhysLinkState:...................Disabled" in output(node, port)
        assert "leaf-3:1" in show(fabric)["down"]
        node.run(f"{port} enable")
        node.wait_until(f"{port} | grep 'LinkState:.*Active'")

    # The other node narrows the link of the one that has the subnet manager.
    port = f"ibportstate {switches['leaf-1']} 1"
    for change, rate in ("width 1 espeed 1", "14 Gb/sec (1X FDR)"), ("width 255 espeed 31", "100 "):
        pair.client.run(f"{port} {change} reset")
        wait_for(lambda rate=rate: pair.server.read(f"{PORT}/rate").startswith(rate), rate)
        pair.server.wait_active()
        reach(pair.client, pair.server.ip)
    carry_traffic(pair)


@on_a_tree
def test_osmtest_passes(fabric, pair):
    inventories = []
    for node in pair:
        node.run("cd /tmp; osmtest -t 5000 -f c", 600)
        inventories.append(sorted(node.read("/tmp/osmtest.dat").splitlines()))
    assert inventories[0] == inventories[1]
    for node in pair:
        result = node.run("cd /tmp; osmtest -t 5000 -f a", 900)
        assert 'OSMTEST: TEST "All Validations" PASS' in result.stdout
