# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The commands of `ibrs` that choose and guard. The script has checked the words, and moves."""

import signal
import sys

from . import interfaces, rules
from .card import Card
from .rules import Choice, Width
from .shell import SIGNALS, Failure
from .use import Request, guard_boot, say, use


def status() -> None:
    row = "{:13} {:10} {:8} {:12} {}".format
    print(row("ADDRESS", "DRIVER", "AT BOOT", "DEVICE", "RULE"))
    for card in Card.all():
        rule, choice = rules.decide(card)
        boot = "stock" if choice == Choice.STOCK else "rust"
        device = ",".join(card.names("infiniband")) or "-"
        print(row(card.address, card.driver or "none", boot, device, rule or "-"))
    for file in rules.strays():
        say(f"{str(file)!r} is no rule, and is ignored")


def chosen(card: Card) -> bool:
    """Prints the options for `ibrs boot`. Fails with the reason if a choice cannot be met."""
    rule, choice = rules.decide(card)
    if choice == Choice.ETHERNET:
        print("--ethernet")
    if not rule and card.is_mlx5 and (unmet := rules.about(card)):
        is_named = rules.width(next(iter(unmet))) <= Width.NAME
        if card.is_ethernet and Choice.ETHERNET not in unmet.values():
            if is_named:
                raise Failure("it is in Ethernet mode, and was not chosen with --ethernet")
        elif is_named or card.is_free:
            card.check_support()
    return choice != Choice.STOCK


def is_pending(card: Card) -> bool:
    """Whether it is about to bring ipoib_rs."""
    return not (card.driver or card.is_ethernet) and rules.decide(card)[1] != Choice.STOCK


def run(arguments: list[str]) -> bool:
    match arguments:
        case ["use", driver, word, *flags]:
            options = {flag.removeprefix("--").replace("-", "_"): True for flag in flags}
            use(Request(driver, word, **options))
        case ["status"]:
            status()
        case ["chosen", address]:
            return chosen(Card(address))
        case ["pending"]:
            return any(map(is_pending, Card.all()))
        case ["guard", address]:
            guard_boot([Card(address)], interfaces.find({address}))
        case _:
            raise Failure("see `ibrs --help`")
    return True


def main() -> int:
    for number in SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        return 0 if run(sys.argv[1:]) else 1
    except (Failure, OSError) as failure:
        say(str(failure))
    except KeyboardInterrupt:
        say("interrupted")
    return 1


sys.exit(main())
