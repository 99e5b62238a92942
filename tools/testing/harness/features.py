# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The drivers on which the features of a ConnectX-6 are tested.

All of these tests share one boot for each pairing. It has a strict IOMMU, so the model counts a
violation if the card touches a page that the driver has given up.
"""

from dataclasses import dataclass

import pytest

from .marks import pairings


@dataclass(frozen=True)
class Drivers:
    """Decorators that give a test its fabrics."""

    pair: pytest.MarkDecorator
    """For a test of `pair`."""
    server: pytest.MarkDecorator
    """For a test that uses only `pair.server`."""


def _on_cx6(*names: str, full: tuple[str, ...] = ()) -> pytest.MarkDecorator:
    return pairings(*names, full=full, profile="cx6", iommu=True)


RUST = Drivers(_on_cx6("rust-stock"), _on_cx6("rust-stock"))
BOTH = Drivers(
    _on_cx6("rust-stock", "stock-rust", full=("stock-stock",)),
    _on_cx6("rust-stock", full=("stock-stock",)),
)


FLEET = pairings("rust-rust", full=("stock-stock",), profile="cx6,cx6-vf")
"""A physical function as the server, and a virtual one as the client."""
