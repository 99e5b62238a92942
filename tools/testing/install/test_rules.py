# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The rules of /etc/ibrs/cards, on a made-up /sys."""

import random

import pytest

from cards import card, rules, use
from cards.card import Card
from cards.rules import Choice
from cards.shell import Failure

INFINIBAND, ETHERNET, BRIDGE = "0x020700", "0x020000", "0x060400"
FUNCTIONS = {
    "0000:01:00.0": ("1003", "0x028000"),
    "0000:02:00.0": ("1978", BRIDGE),
    "0000:3b:00.0": ("101b", INFINIBAND),
    "0000:3b:00.1": ("101b", ETHERNET),
    "0000:5e:00.0": ("1021", INFINIBAND),
    "0000:af:00.0": ("101d", INFINIBAND),
}
_, _, CX6, CX6_ETHERNET, CX7, DX = FUNCTIONS


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    for address, (device, kind) in FUNCTIONS.items():
        folder = tmp_path / "pci" / address
        folder.mkdir(parents=True)
        files = {"vendor": "0x15b3", "device": f"0x{device}", "class": kind, "modalias": device}
        for name, text in files.items():
            (folder / name).write_text(f"{text}\n")
    monkeypatch.setattr(card, "PCI", tmp_path / "pci")
    monkeypatch.setattr(rules, "FOLDER", tmp_path / "cards")
    monkeypatch.setattr(use, "LOCK", tmp_path / "lock")
    for module in card, use:
        monkeypatch.setattr(module, "aliases", lambda: ["101[bd]", "1021"])
    monkeypatch.setattr(use.os, "geteuid", lambda: 0)
    # These would look at the host's own network.
    monkeypatch.setattr(use.interfaces, "find", lambda functions: [])
    monkeypatch.setattr(use, "refuse_root", lambda cards, lost: None)


def choose(driver, word, ethernet=False):
    use.use(use.Request(driver, word, ethernet, next_boot=True))


def ours():
    return [each.address for each in Card.all() if rules.decide(each)[1] != Choice.STOCK]


def files():
    return {file.name: file.read_text() for file in rules.FOLDER.glob("*")}


@pytest.mark.parametrize(
    ("word", "ethernet", "taken"),
    [
        ("all", False, [CX6, CX7]),
        ("all", True, [CX6, CX6_ETHERNET, CX7, DX]),
        ("15B3:101B", False, [CX6]),
        ("15b3:101b", True, [CX6, CX6_ETHERNET]),
        ("15b3:101d", False, []),
        ("15b3:1003", True, []),
        ("mlx5_2", False, [CX7]),
        ("mlx5_9", False, []),
        ("3B:00.0", False, [CX6]),
        ("3b:00.1", True, [CX6_ETHERNET]),
    ],
)
def test_a_rule_takes_what_it_names(word, ethernet, taken):
    choose("rust", word, ethernet)
    assert ours() == taken
    choose("stock", word)
    assert files() == {}


@pytest.mark.parametrize(
    ("word", "complaint"),
    [
        ("3b:00.1", "only with --ethernet"),
        ("mlx5_3", "only with --ethernet"),
        ("01:00.0", "does not support"),
        *((word, "is no PCI address") for word in ("../x", "ib9", "8086:1000", "*", "all\n")),
    ],
)
def test_a_bad_choice_is_not_recorded(word, complaint):
    with pytest.raises(Failure, match=complaint):
        choose("rust", word)
    assert files() == {}


@pytest.mark.parametrize(
    ("content", "taken"),
    [
        (b"", [CX6]),
        (b"not ethernet, and not stock", [CX6]),
        (b"\xef\xbb\xbfEthernet \r\n", [CX6, CX6_ETHERNET]),
        ("stock\r\n".encode("utf-16"), []),
    ],
)
def test_files_that_were_written_by_hand(content, taken):
    rules.FOLDER.mkdir()
    for name in CX6, CX6_ETHERNET.upper(), "all.bak":
        (rules.FOLDER / name).write_bytes(content)
    assert ours() == taken
    assert [file.name for file in rules.strays()] == ["all.bak"]


def test_a_name_is_kept_only_if_a_boot_can_tell_it():
    for address, path in (CX6, "infiniband/mlx5_0"), (CX7, "infiniband/mlx5_1"), (CX7, "net/ib7"):
        (card.PCI / address / path).mkdir(parents=True)
    assert list(map(rules.parse, ["mlx5_0", "mlx5_1", "ib7"])) == ["mlx5_0", CX7, CX7]


def test_a_wide_rule_leaves_a_function_to_a_third_driver():
    (card.PCI / CX7 / "driver_override").write_text("vfio-pci\n")
    choose("rust", "all")
    assert ours() == [CX6]


def test_an_ethernet_function_that_was_given_back_stays_back():
    choose("rust", "all", ethernet=True)
    choose("stock", CX6_ETHERNET)
    choose("rust", "15b3:101b")
    assert ours() == [CX6, CX7, DX]


def test_an_image_gets_rules_and_exceptions_without_cards(tmp_path, monkeypatch):
    with monkeypatch.context() as image:
        image.setattr(card, "PCI", tmp_path / "nothing")
        image.setattr(use, "aliases", list)
        choose("rust", "all")
        choose("stock", "mlx5_0")
    assert files() == {"all": "", "mlx5_0": "stock\n"}
    assert ours() == [CX7]


def test_the_last_word_about_each_function_holds():
    words = ["all", "15b3:101b", "15b3:1021", "mlx5_0", "mlx5_2", CX6, CX7]
    generator, expected = random.Random(1), set()
    for _ in range(150):
        driver, word = generator.choice(["rust", "stock"]), generator.choice(words)
        named = {each.address for each in rules.named(word)} & {CX6, CX7}
        expected = expected | named if driver == "rust" else expected - named
        choose(driver, word)
        assert ours() == sorted(expected), files()
