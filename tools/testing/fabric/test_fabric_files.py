# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Topologies and OpenSM's files as administrators have them."""

import json

import pytest

from harness import CHECKOUT, Process

SHARP = CHECKOUT / "qemu/fabric/tests/data/sharp.txt"


def cards(folder, topology, *options):
    output = Process(folder, "show", "--json", f"--topology={topology}", *options).wait().stdout
    return [(card["replaces"], card["attached_to"]) for card in json.loads(output)["cards"]]


def check(folder, config, *options):
    (folder / "opensm.conf").write_bytes(config)
    arguments = "up", "--check", f"--sm-config={folder}/opensm.conf", *options
    return Process(folder / "fabric", *arguments).wait(900, check=False)


def test_seats_are_chosen_in_the_order_of_the_nodes(tmp_path):
    assert cards(tmp_path, SHARP, "--seat=gpu1 mlx5_1,0xc02,login") == [
        ("gpu1 mlx5_1", "right:1"),
        ("gpu1 mlx5_0", "left:2"),
        ("login mlx5_0", "left:1"),
    ]


def test_a_terminal_log_that_windows_has_saved_is_read(tmp_path):
    log = f"[me@login ~]$ sudo ibnetdiscover\n{SHARP.read_text()}[me@login ~]$ "
    (tmp_path / "log.txt").write_text(log, encoding="utf-16", newline="\r\n")
    assert cards(tmp_path, tmp_path / "log.txt") == cards(tmp_path, SHARP)


def test_a_sites_settings_are_kept_and_its_machine_is_left_out(tmp_path):
    (tmp_path / "roots.txt").write_text("0xa00\r\n")
    lines = [
        "\ufefflmc 1",
        "guid 0xc01 # ours",
        "log_file /var/log/opensm-rail0.log",
        "daemon FALSE",
        "routing_engine ar_updn",
        "root_guid_file /etc/opensm/roots.txt",
        "qos_policy_file /nowhere/qos-policy.conf",
        "cn_guid_file (null)",
    ]
    result = check(tmp_path, "\r\n".join(lines).encode())
    assert result.ok
    assert result.stdout.split("\n\n")[1:] == [
        "/share/fabric-sm/opensm.conf:\nlmc 1\nrouting_engine updn\n"
        "root_guid_file /share/fabric-sm/root_guid_file\ncn_guid_file (null)",
        "/share/fabric-sm/root_guid_file:\n0xa00\n",
    ]
    noted = [line.split(": ")[1] for line in result.stderr.splitlines() if "opensm.conf" in line]
    assert noted == ["line 2", "line 3", "line 5", "line 7"]
    assert not (tmp_path / "fabric").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("root_guid_file /nowhere/roots.txt", "copy it to"),
        ("routing_engine dfp2", "--routing"),
        ("disable_multicast TRUE", "IPoIB"),
        ("lmc = 2", "a name, a space and a value"),
    ],
)
def test_a_setting_that_cannot_work_is_named_at_once(tmp_path, line, cause):
    result = check(tmp_path, f"# A comment\n{line}\n".encode())
    assert not result.ok
    assert f"opensm.conf: line 2: `{line}`" in result.stderr
    assert cause in result.stderr


def test_an_option_outranks_the_file(tmp_path):
    result = check(tmp_path, b"routing_engine dfp2\n", "--routing=minhop")
    assert result.ok
    assert "dfp2" not in result.stdout
