# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Moves a card between the two stacks, and in the end puts everything back."""

from dataclasses import dataclass

from cards import interfaces
from cards.card import DRIVERS, IPOIB, Card, loaded_ipoib
from cards.shell import HERE, Failure, let_udev_finish, wait_for


@dataclass(frozen=True)
class Snapshot:
    """All that a move changes."""

    card: Card
    driver: str | None
    override: str
    ipoib: str | None
    saved: interfaces.Saved

    @staticmethod
    def take(card: Card) -> "Snapshot":
        if card.driver not in (None, *DRIVERS.values()):
            raise Failure(f"{card.address} belongs to {card.driver}")
        if card.is_ethernet:
            raise Failure(f"{card.address} is in Ethernet mode, and only InfiniBand is qualified")
        card.check_support()
        saved = interfaces.Saved(interfaces.find())
        return Snapshot(card, card.driver, card.override, loaded_ipoib(), saved)

    def switch(self, driver: str) -> None:
        """Moves the card and IPoIB to one stack, with the interfaces as they were."""
        self.saved.release()
        self._move(driver)
        self._use_ipoib(IPOIB[driver])

    def restore(self) -> None:
        names = {module: name for name, module in DRIVERS.items()}
        self.saved.release()
        if self.driver:
            self._move(names[self.driver])
        elif self.card.driver:
            (self.card.folder / "driver/unbind").write_text(self.card.address)
        (self.card.folder / "driver_override").write_text(self.override + "\n")
        self._use_ipoib(self.ipoib)

    def _move(self, driver: str) -> None:
        HERE.run(f"flock /run/ibrs.lock ibrs move {driver} {self.card.address}")
        wait_for(lambda: any(self.card.folder.glob("infiniband/*")), "the RDMA device")
        let_udev_finish()

    def _use_ipoib(self, wanted: str | None) -> None:
        if wanted:
            HERE.run(f"ibrs ipoib {wanted}")
            self.saved.restore()
        elif loaded := loaded_ipoib():
            HERE.run(f"rmmod {loaded}")
