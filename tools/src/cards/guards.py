# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What stands between an operator and a move that would hurt."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from . import root
from .card import Card
from .interfaces import Interface
from .shell import HERE, Failure


def _with_lower(device: Path) -> Iterator[str]:
    """A network device and those beneath it, such as a bond's slaves."""
    yield device.resolve().name
    for lower in device.glob("lower_*"):
        yield from _with_lower(lower)


def _devices_towards(address: str) -> Iterator[str]:
    for route in json.loads(HERE.run(f"ip -j route get {address} || true").stdout or "[]"):
        yield from _with_lower(Path("/sys/class/net", route["dev"]))


def refuse_root(cards: list[Card], lost: list[Interface]) -> None:
    """Fails if the node could not read its own files without these cards or interfaces."""
    names = {interface.name for interface in lost if interface.namespace.is_ours}
    for need in root.needs():
        if Card(need.function) in cards:
            raise Failure(f"{need.function} carries {need.mount}, so it must keep its driver")
        if need.server and (found := names.intersection(_devices_towards(need.server))):
            raise Failure(
                f"{min(found)} carries {need.mount} from {need.server},"
                " and the move would take it down"
            )


def confirm(cards: list[Card], users: set[str], lost: list[Interface]) -> None:
    """Asks if the move would disturb anybody."""
    users = users | {interface.name for interface in lost if interface.is_in_use}
    if not users:
        return
    subject = ", ".join(card.address for card in cards) + (" is" if len(cards) == 1 else " are")
    warning = f"{subject} in use by: {', '.join(sorted(users))}."
    if not (sys.stdin and sys.stdin.isatty()):
        raise Failure(f"{warning} Pass --yes to take it all the same.")
    print(f"{warning} Interrupt them? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Failure("the card was left alone")
