# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""`ibrs use`: finds the functions, guards their move, and records the choice."""

import fcntl
import os
import sys
from dataclasses import dataclass

from . import interfaces, rules
from .card import DRIVERS, IPOIB, Card, aliases, loaded_ipoib
from .guards import confirm, refuse_root
from .interfaces import Interface
from .rules import Choice, Width
from .shell import HERE, Failure, uninterrupted

LOCK = "/run/ibrs.lock"


@dataclass(frozen=True)
class Request:
    driver: str
    word: str
    ethernet: bool = False
    once: bool = False
    next_boot: bool = False
    yes: bool = False

    @property
    def choice(self) -> Choice:
        if self.driver == "stock":
            return Choice.STOCK
        return Choice.ETHERNET if self.ethernet else Choice.RUST


def say(text: str) -> None:
    print(f"ibrs: {text}", file=sys.stderr)


def select(rule: str, request: Request) -> list[Card]:
    """The functions to move. A wide rule passes over those that are unfit, and others fail."""
    cards, is_wide = rules.named(rule), rules.width(rule) > Width.NAME
    if not (cards or is_wide or request.next_boot):
        raise Failure(f"{request.word} is no ConnectX function. `ibrs status` lists them.")
    if request.driver == "stock":
        return [card for card in cards if not is_wide or card.driver == DRIVERS["rust"]]
    for card in cards:
        if card.is_ethernet and not request.ethernet:
            text = f"{card.address} is in Ethernet mode, and is taken only with --ethernet"
            if not is_wide:
                raise Failure(text)
            say(text)
    # The next boot may be that of another kernel.
    if request.next_boot and not aliases():
        return []
    for card in cards:
        if not (is_wide and aliases()):
            card.check_support()
    taken = [card for card in cards if rules.takes(rule, request.choice, card)]
    if not (taken or request.next_boot):
        raise Failure(f"{request.word} matches no function that mlx5_rs can take")
    return taken


def made_anew(cards: list[Card], driver: str, present: list[Interface]) -> list[Interface]:
    """What a move takes away: the cards' interfaces, and all of IPoIB's if its driver changes."""
    ours = [each for each in Card.all() if each not in cards and each.driver == DRIVERS["rust"]]
    ours += cards if driver == "rust" else []
    ipoib = IPOIB["stock" if all(card.is_ethernet for card in ours) else "rust"]
    moving = [card for card in cards if card.driver != DRIVERS[driver]]
    ports = {port for card in moving for port in (card.address, *card.guids())}
    return [i for i in present if i.port in ports or (i.is_ipoib and loaded_ipoib() != ipoib)]


def guard_boot(cards: list[Card], present: list[Interface]) -> None:
    """A boot starts on the stock drivers, so a lasting choice moves everything each time."""
    changes_ipoib = not all(card.is_ethernet for card in cards)
    refuse_root(cards, [i for i in present if changes_ipoib or not i.is_ipoib])


def _move(cards: list[Card], request: Request, rule: str) -> None:
    present = interfaces.find({card.address for card in cards})
    lost = made_anew(cards, request.driver, present)
    moving = [card for card in cards if card.driver != DRIVERS[request.driver]]
    if request.driver == "rust" and not request.once:
        guard_boot(cards, present)
    if moving or lost:
        refuse_root(moving, lost)
    if not request.yes:
        confirm(cards, {user for card in moving for user in card.users()}, lost)
    # The terminal may be on the other end of one of these interfaces.
    with uninterrupted(), interfaces.kept(lost):
        # If a move fails, the next boot is to have the stock driver.
        if request.driver == "stock" and not request.once:
            rules.record(rule, request.choice)
        for card in cards:
            HERE.run(f"ibrs move {request.driver} {card.address} {'--ethernet' * request.ethernet}")
        if request.driver == "rust" and not request.once:
            rules.record(rule, request.choice)


def use(request: Request) -> None:
    rule = rules.parse(request.word)
    cards = select(rule, request)
    if os.geteuid() != 0:
        raise Failure("only root can move a card")
    with open(LOCK, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if cards and not request.next_boot:
            _move(cards, request, rule)
        elif not request.once:
            if cards and request.driver == "rust":
                guard_boot(cards, interfaces.find({card.address for card in cards}))
            rules.record(rule, request.choice)
    if not request.once and rules.width(rule) == Width.ADDRESS and not rules.named(rule):
        say(f"the choice is recorded, but there is no ConnectX function at {rule} now")
