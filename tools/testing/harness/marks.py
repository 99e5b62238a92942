# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Decorators that say which fabrics a test runs on."""

from typing import Any

import pytest

from .setup import Setup

PAIRINGS = ("stock-stock", "rust-stock", "stock-rust", "rust-rust")


def on(*setups: Setup | str, full: tuple[Setup | str, ...] = ()) -> pytest.MarkDecorator:
    """Runs the test with `fabric` as each setup. A string is short for `Setup(string)`.

    Those in `full` run only under `make test-full`.
    """
    cases = []
    for given in (*full, *setups):
        setup = Setup(given) if isinstance(given, str) else given
        marks = [pytest.mark.full] if given in full else []
        cases.append(pytest.param(setup, id=setup.name, marks=marks))
    return pytest.mark.parametrize("setup", cases)


def pairings(*names: str, full: tuple[str, ...] = (), **options: Any) -> pytest.MarkDecorator:
    """Runs the test with `pair` as each SERVER-CLIENT pairing of drivers, by default all four.

    Those in `full` run only under `make test-full`. The options are those of `Setup`.
    A mixed fabric has the Rust driver on node 1, so both directions share a boot.
    """
    cases = []
    for name in dict.fromkeys((names or PAIRINGS) + full):
        drivers = name.split("-")
        setup = Setup(",".join(sorted(drivers)), **options)
        server = 1 if drivers == sorted(drivers) else 2
        marks = [pytest.mark.full] if name in full else []
        cases.append(
            pytest.param(setup, server, id="-".join([name, *setup.variations]), marks=marks)
        )
    return pytest.mark.parametrize(("setup", "server_node"), cases)


def quick_pairings(*names: str) -> pytest.MarkDecorator:
    """Runs the test on all four pairings, of which `make test` takes only those named."""
    return pairings(*names, full=tuple(n for n in PAIRINGS if n not in names))
