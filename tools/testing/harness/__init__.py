# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Drives tools/fabric for the guest tests and the benchmark. See Documentation/testing.md."""

from .fabric import Fabric
from .node import Node, Pair
from .process import CHECKOUT, CommandError, Process, Result, wait_for
from .setup import Setup

__all__ = [
    "CHECKOUT",
    "CommandError",
    "Fabric",
    "Node",
    "Pair",
    "Process",
    "Result",
    "Setup",
    "wait_for",
]
