# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The package, in a copy of the guest root that boots under systemd and udev.

With --keep-fabric the copy stays in build/test/package, and the next run takes it as it is.
"""

import json
import shutil

import pytest

from harness import CHECKOUT, Setup
from harness.rsh import remote_shell
from harness.verbs_check import check_locally

from .readme import recipe
from .roots import (
    APT,
    FOLDERS,
    OTHER,
    OURS,
    QUIETEN,
    SLOW,
    booted,
    chroot,
    connect,
    copy_root,
    driver,
    finish_booting,
    give_address,
    ipoib,
    run,
)

pytestmark = pytest.mark.full

FOLDER = FOLDERS / "package"


def install(root):
    clone = root.with_name("clone")
    run("git", "clone", "--quiet", CHECKOUT, clone)
    # The root has the headers and the source of its kernel already.
    _, build, installation = recipe()[0]
    run("sh", "-c", build, cwd=clone)
    (package,) = clone.glob(installation.removeprefix("apt install ./"))
    copy_root(root)
    shutil.copy(package, root / "ibrs.deb")
    chroot(
        root,
        f"""
        {APT} update
        {APT} install /ibrs.deb
        install -D /dev/null /etc/ibrs/cards/{OURS}
        {QUIETEN}
        """,
    )


@pytest.fixture(scope="module")
def root(pytestconfig):
    keep, root = pytestconfig.getoption("--keep-fabric"), FOLDER / "root"
    if not (keep and (root / "etc/ibrs/cards").exists()):
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir(parents=True)
        install(root)
    yield root
    if not keep:
        shutil.rmtree(root)


def test_dkms_has_built_the_modules(root):
    assert "installed" in chroot(root, "dkms status ibrs")
    modules = sorted(path.name.split(".")[0] for path in root.glob("lib/modules/*/updates/dkms/*"))
    assert modules == ["ipoib_rs", "mlx5_rs"]


def settings(node):
    """All that qualifying a card must put back."""
    return node.run(f"""
        cat /sys/bus/pci/devices/{OURS}/driver_override
        ibrs status
        ls -d /sys/module/*ipoib*
        ip -o -4 address | cut -d' ' -f2- | cut -d/ -f1 | sort
        ip -4 route | sed 's/ linkdown//'
        grep . /sys/class/net/ib*/mode /sys/class/net/ib*/mtu /sys/class/net/ib*/flags
    """).stdout


class TestOnABootedNode:
    """Node 1 has two cards, of which the first is chosen. The tests run in order."""

    @pytest.fixture(scope="class")
    @classmethod
    def nodes(cls, root):
        with booted(FOLDER / "fabric", Setup("none,none", cards="2,1"), f"--root={root}") as fabric:
            connect(*fabric.nodes)
            yield fabric.nodes

    @pytest.fixture(scope="class")
    @classmethod
    def qualify(cls, nodes):
        node, peer = nodes
        node.run(f"""
            name=$(ls /sys/bus/pci/devices/{OURS}/net)
            ip link set $name mtu 1500
            ip route add 198.51.100.0/24 via {peer.ip}
        """)
        options = f"--peer {peer.ip} --rsh {remote_shell(node, peer)} --output /share/report.json"
        return f"ibrs-qualify {OURS} --quick {options}"

    def test_the_chosen_card_is_ours_and_the_other_is_not(self, nodes):
        node, peer = nodes
        node.wait_until(f"ls /sys/bus/pci/devices/{OTHER}/net/*")
        assert (driver(node, OURS), driver(node, OTHER)) == ("mlx5_rs", "mlx5_core")
        assert (driver(peer, OURS), ipoib(node), ipoib(peer)) == ("mlx5_rs", "ipoib_rs", "ipoib_rs")
        peer.run("/usr/lib/ibrs/bin/verbs-check local rc_data", SLOW)

    def test_qualifying_asks_before_it_takes_a_card_in_use(self, nodes, qualify):
        refusal = nodes[0].run(qualify, SLOW, check=False)
        assert not refusal.ok and "is in use by" in refusal.stderr
        assert driver(nodes[0], OURS) == "mlx5_rs"

    def test_interrupted_qualifying_puts_the_card_back(self, nodes, qualify):
        node, peer = nodes
        before = settings(node)
        process = node.spawn(f"echo $$ >/tmp/pid; exec {qualify} --yes")
        process.wait_for_output("rc_data", SLOW)
        assert (driver(node, OURS), ipoib(node)) == ("mlx5_core", "ib_ipoib")
        node.run("kill -INT $(cat /tmp/pid)")
        assert "interrupted" in process.wait(SLOW, check=False).stderr
        assert settings(node) == before
        node.wait_until(f"ping -c 1 -W 2 {peer.ip}")

    def test_the_card_qualifies(self, nodes, qualify):
        node, peer = nodes
        before = settings(node)
        node.run(f"{qualify} --yes", SLOW)
        assert settings(node) == before
        text = node.read("/share/report.json")
        report = json.loads(text)
        assert report["card"]["hca_type"] == "MT4115"
        for name in "stock", "rust":
            results = report["drivers"][name]
            assert set(results["checks"].values()) == {"ok"}
            for row in results["benchmark"].values():
                # So few objects may fit in memory that the kernel had to spare.
                assert row["median"] > 0 or row["unit"] == "B"
            assert results["benchmark"].keys() >= {"ib_write_bw", "iperf3", "qp_setup"}
        guid = node.read(f"/sys/bus/pci/devices/{OURS}/infiniband/*/node_guid")
        for private in guid, guid.replace(":", ""), node.name, peer.ip:
            assert private not in text

    def test_the_report_loads_as_a_profile(self, nodes):
        report = FOLDER / "fabric/share/report.json"
        with booted(FOLDER / "report", Setup("rust", profile=f"report:{report}")) as fabric:
            page = f"/sys/kernel/debug/mlx5_rs-{OURS}/general_caps"
            found = fabric.nodes[0].run(f"od -An -v -tx1 {page} | tr -d ' \\n'").stdout
            assert found == json.loads(report.read_text())["capabilities"]["general"]

    def test_one_command_moves_a_card(self, nodes):
        node, peer = nodes
        for name, module, ipoib_module, chosen in (
            ("stock", "mlx5_core", "ib_ipoib", ""),
            ("rust", "mlx5_rs", "ipoib_rs", OURS),
        ):
            node.run(f"ibrs use --yes {name} {OURS}", SLOW)
            assert (driver(node, OURS), driver(node, OTHER)) == (module, "mlx5_core")
            assert ipoib(node) == ipoib_module
            assert node.run("ls /etc/ibrs/cards").stdout.strip() == chosen
            node.wait_until(f"ping -c 1 -W 2 {peer.ip}", 300)


def test_a_function_in_ethernet_mode_goes_to_the_stock_driver(root):
    with booted(FOLDER / "ethernet", Setup("none", profile="cx6-eth"), f"--root={root}") as fabric:
        (node,) = fabric.nodes
        finish_booting(node)
        assert driver(node, OURS) == "mlx5_core"
        assert f"{OURS} stays with mlx5_core: it is in Ethernet mode" in node.dmesg()
        # We have not even looked at it.
        assert node.stats()["commands"]["ENABLE_HCA"] == 1


def test_the_stock_driver_is_back_after_removal(root):
    removed = root.with_name("removed")
    shutil.rmtree(removed, ignore_errors=True)
    run("cp", "-al", root, removed)
    chroot(removed, f"{APT} remove ibrs-dkms")
    assert not [*removed.glob("lib/modules/*/updates/*/*"), *removed.glob("usr/lib/ibrs")]
    with booted(FOLDER / "removed-fabric", Setup("none"), f"--root={removed}") as fabric:
        (node,) = fabric.nodes
        finish_booting(node)
        give_address(node)
        assert (driver(node, OURS), ipoib(node)) == ("mlx5_core", "ib_ipoib")
        node.spawn("opensm --timeout 3000")
        node.wait_until("grep -qx up /sys/class/net/ib*/operstate", 300)
        check_locally(node, "fence")
    shutil.rmtree(removed)
