# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Guards a move for `ibrs use`, which has checked the arguments and holds the lock."""

import argparse
import signal
import sys

from . import interfaces
from .card import DRIVERS, IPOIB, Card, loaded_ipoib
from .guards import confirm, refuse_root
from .interfaces import Interface
from .shell import HERE, SIGNALS, Failure, uninterrupted


def made_anew(card: Card, driver: str, present: list[Interface]) -> list[Interface]:
    """The interfaces that a move takes away: the card's, or all if the IPoIB driver changes."""
    others = [each for each in Card.all() if each != card]
    any_is_ours = driver == "rust" or any(each.driver == DRIVERS["rust"] for each in others)
    if loaded_ipoib() != IPOIB["rust" if any_is_ours else "stock"]:
        return present
    guids = card.guids() if card.driver != DRIVERS[driver] else set()
    return [interface for interface in present if interface.guid in guids]


def use(card: Card, driver: str, options: argparse.Namespace) -> None:
    present = interfaces.find()
    lost = made_anew(card, driver, present)
    moves = card.driver != DRIVERS[driver]
    # A boot starts on the stock drivers, so a lasting choice moves everything each time.
    if driver == "rust" and not options.once:
        refuse_root(card, present)
    elif moves or lost:
        refuse_root(card if moves else None, lost)
    if options.check:
        return
    if not options.yes:
        confirm(card, card.users() if moves else set(), lost)
    # The terminal may be on the other end of one of these interfaces.
    with uninterrupted(), interfaces.kept(lost):
        HERE.run(f"ibrs move {'--once' if options.once else ''} {driver} {card.address}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="ibrs use")
    for flag in "--once", "--yes", "--check":
        parser.add_argument(flag, action="store_true")
    parser.add_argument("driver", choices=DRIVERS)
    parser.add_argument("address")
    options = parser.parse_args()
    for number in SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        use(Card(options.address), options.driver, options)
    except (Failure, OSError) as failure:
        print(f"ibrs: {failure}", file=sys.stderr)
    except KeyboardInterrupt:
        print("ibrs: interrupted", file=sys.stderr)
    else:
        return 0
    return 1


sys.exit(main())
