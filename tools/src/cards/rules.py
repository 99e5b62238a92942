# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Which functions go to mlx5_rs at boot.

Each rule is a file, whose name says which functions it is about. Of those about one function, the
narrowest decides.
"""

import re
from enum import Enum, IntEnum
from pathlib import Path

from .card import Card
from .shell import Failure

FOLDER = Path("/etc/ibrs/cards")


class Choice(Enum):
    """What a rule's file holds."""

    RUST = ""
    ETHERNET = "ethernet"
    """As RUST, and also if the function is in Ethernet mode."""
    STOCK = "stock"


class Width(IntEnum):
    ADDRESS = 0
    NAME = 1
    ID = 2
    ALL = 3


_FORMS = {
    Width.ADDRESS: r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]",
    Width.NAME: r"mlx5_(0|[1-9][0-9]{0,4})",
    Width.ID: r"15b3:[0-9a-f]{4}",
    Width.ALL: "all",
}


def _width(text: str) -> Width | None:
    return next((width for width, form in _FORMS.items() if re.fullmatch(form, text)), None)


def width(rule: str) -> Width:
    found = _width(rule)
    if found is None:
        raise Failure(
            f"{rule!r} is no PCI address, no device here, no id such as 15b3:101b, and not `all`."
            " `ibrs status` lists the functions."
        )
    return found


def _in_order() -> list[Card]:
    """At boot there are no names yet, so mlx5_N goes by the order in which stock gives them out."""
    return sorted((card for card in Card.all() if card.is_mlx5), key=lambda card: card.is_vf)


def named(rule: str) -> list[Card]:
    """The functions here that a rule is about."""
    if width(rule) == Width.NAME:
        return _in_order()[int(rule.removeprefix("mlx5_")) :][:1]
    return [card for card in Card.all() if rule in ("all", card.address, card.pci_id)]


def parse(word: str) -> str:
    """The rule for an operator's word. A name that may not last gives way to the address."""
    for rule in word.lower(), f"0000:{word.lower()}":
        if _width(rule) not in (None, Width.NAME):
            return rule
    for card in Card.all():
        if word in card.names("infiniband") + card.names("net"):
            return word if _width(word) == Width.NAME and named(word) == [card] else card.address
    width(word)
    return word


def _files() -> dict[str, Path]:
    return {file.name.lower(): file for file in sorted(FOLDER.glob("*")) if file.is_file()}


def strays() -> list[Path]:
    """The files that are no rules."""
    return [file for name, file in _files().items() if _width(name) is None]


def _read(file: Path) -> Choice:
    with file.open("rb") as stream:
        # That leaves out a byte order mark, and the zeros of UTF-16.
        text = stream.read(4096).replace(b"\0", b"").decode("ascii", "ignore")
    lines = {line.strip().lower() for line in text.splitlines()}
    return next((c for c in (Choice.STOCK, Choice.ETHERNET) if c.value in lines), Choice.RUST)


def listed() -> dict[str, Choice]:
    """All rules, the narrowest first."""
    files = {name: file for name, file in _files().items() if _width(name) is not None}
    return {rule: _read(files[rule]) for rule in sorted(files, key=width)}


def about(card: Card) -> dict[str, Choice]:
    return {
        rule: choice
        for rule, choice in listed().items()
        if rule in ("all", card.address, card.pci_id)
        or (width(rule) == Width.NAME and card in named(rule))
    }


def takes(rule: str, choice: Choice, card: Card) -> bool:
    """Whether a rule for mlx5_rs applies to one of the functions that it is about."""
    if card.is_ethernet and choice != Choice.ETHERNET:
        return False
    return card.is_supported and (width(rule) <= Width.NAME or card.is_free)


def decide(card: Card) -> tuple[str | None, Choice]:
    """The rule that decides for a function at boot, and what it says."""
    for rule, choice in about(card).items():
        if choice == Choice.STOCK or takes(rule, choice, card):
            return rule, choice
    return None, Choice.STOCK


def _remove(rule: str) -> None:
    if file := _files().get(rule):
        file.unlink()


def record(rule: str, choice: Choice) -> None:
    """Makes the next boot give this choice to all that the rule is about."""
    cards, to_stock = named(rule), choice == Choice.STOCK
    affected = [card for card in cards if choice != Choice.RUST or not card.is_ethernet]
    others = {r: c for card in affected for r, c in about(card).items()}
    if to_stock and (not cards or rule == "all"):
        others = listed()
    for other, theirs in others.items():
        is_covered = width(other) < width(rule) and (cards or rule == "all")
        if is_covered and (to_stock or theirs == Choice.STOCK):
            _remove(other)
    is_exception = any(width(r) > width(rule) and c != Choice.STOCK for r, c in others.items())
    if to_stock and not is_exception:
        _remove(rule)
        return
    FOLDER.mkdir(parents=True, exist_ok=True)
    _files().get(rule, FOLDER / rule).write_text(choice.value and f"{choice.value}\n")
