# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""`tools/fabric show`, and OpenSM's engines on each kind of topology."""

import json
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import CHECKOUT, Process, Setup, wait_for
from harness.marks import on

from .subnet import SVG, carry_traffic, manage_from, on_a_tree, restore_manager_later, show


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("dragonfly:7", {"switches": "1386", "adapters": "9702", "diameter": "3"}),
        ("slim-fly:19", {"switches": "722", "diameter": "2"}),
        ("fat-tree:2x36", {"switches": "54", "cables": "1296", "bisection": "324"}),
        ("mesh:6x6", {"bisection": "6 (estimate; at least 5)"}),
    ],
)
def test_show_agrees_with_the_published_sizes(tmp_path, spec, expected):
    output = Process(tmp_path, "show", f"--topology={spec}").wait().stdout
    assert dict(line.split(None, 1) for line in output.splitlines()).items() >= expected.items()


def test_show_draws_every_cable_and_the_route(tmp_path):
    drawing = tmp_path / "tree.svg"
    options = "--topology=fat-tree:3x4", "--nodes=3", "--route", "3", "1", f"--svg={drawing}"
    facts = json.loads(Process(tmp_path, "show", "--json", *options).wait().stdout)
    paths = {
        group.get("id"): len(group.findall(f"{SVG}path"))
        for group in ElementTree.parse(drawing).iter(f"{SVG}g")
    }
    assert paths["cables"] == facts["cables"] == 48
    assert paths["route"] == len(facts["route"]["exits"]) == 6
    assert facts["route"]["exits"][0] == "node3:1"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--topology=fat-tree:3x64", "49,151 unicast LIDs"),
        (f"--topology={CHECKOUT}/Makefile", r"Makefile: line \d+: "),
        ("--topology=mesh:2 --nodes=3", "3 cards need as many adapters"),
        ("--topology=mesh:70", "63 hops"),
        ("--topology=dragonfly:1 --routing=torus-2QoS", "needs a mesh or torus"),
        ("--partitions=missing.conf", "cannot read missing.conf"),
    ],
)
def test_up_refuses_a_bad_subnet_before_it_starts_anything(tmp_path, options, cause):
    result = Process(tmp_path / "fabric", "up", *options.split()).wait(900, check=False)
    assert not result.ok
    assert re.search(cause, result.stderr)
    assert not (tmp_path / "fabric").exists()


def test_the_models_memory_grows_in_step_with_the_ports(tmp_path):
    def kibibytes(spec):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        command = [CHECKOUT / "build/bin/connectx-model", "--dir=.", "--profile=cx4,cx4"]
        with subprocess.Popen([*command, f"--topology={spec}"], cwd=folder) as model:
            try:
                wait_for((folder / "control.sock").exists, "the model")
                status = Path(f"/proc/{model.pid}/status").read_text()
            finally:
                model.kill()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1])

    # Each has eight times the ports of the last.
    small, medium, large = (kibibytes(f"fat-tree:3x{radix}") for radix in (8, 16, 32))
    assert large - medium < 1.25 * 8 * (medium - small)


@pytest.mark.full
@on(
    *(
        Setup("stock,rust", topology=topology, routing=routing)
        for topology, routing in [
            ("fat-tree:3x4,up=2/1", "ftree"),
            ("mesh:3x4", "torus-2QoS"),
            ("torus:4x5", "torus-2QoS"),
            ("hypercube:4", "updn"),
            ("flattened-butterfly:3x3", "minhop"),
            ("dragonfly:2", "dfsssp"),
            ("slim-fly:5,adapters=1", "dfsssp"),
        ]
    )
)
def test_opensm_routes_each_topology(fabric, pair):
    """`up` has checked the engine on the stock node. The Rust one then gives out new LIDs."""
    carry_traffic(pair)
    manage_from(fabric, pair.client, "--reassign_lids")
    pair.client.run(f"fabric-sm check {fabric.setup.routing}")
    carry_traffic(pair)

    facts = show(fabric)
    assert facts["route"]["arrives"]
    assert len(facts["route"]["exits"]) >= facts["diameter"] + 2
    (fabric.share / "found.txt").write_text(pair.client.run("ibnetdiscover").stdout)
    found = show(fabric, f"--topology={fabric.share}/found.txt")
    for size in "switches", "adapters", "cables", "diameter":
        assert found[size] == facts[size]


@on_a_tree
@pytest.mark.parametrize("engine", ["minhop", "updn"])
def test_other_engines_route_a_tree(fabric, pair, engine):
    restore_manager_later(fabric)
    manage_from(fabric, pair.server, f"--routing_engine {engine}")
    pair.server.run(f"fabric-sm check {engine}")
    assert not pair.server.succeeds("fabric-sm check ftree")
    carry_traffic(pair)


@pytest.mark.full
@on(Setup("rust,stock", topology="fat-tree:2x36", routing="ftree"))
def test_the_648_port_tree_comes_up_whole(pair):
    links = pair.server.run("iblinkinfo --switches-only", 600).stdout
    assert len(re.findall(r"Active/ +LinkUp", links)) == 54 * 36
    carry_traffic(pair)
