# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Removes from a report whatever could identify a site."""

import re
from collections.abc import Iterable
from typing import Any

_IDENTIFIERS = re.compile(
    # GIDs, GUIDs, IPv6 and link addresses, but no PCI address, which has a function after a dot.
    r"(?<![\w:])(?![0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d)[0-9a-f]{0,4}(:[0-9a-f]{0,4}){2,}(?![\w:])"
    r"|\b(0x)?[0-9a-f]{14,16}\b"
    r"|\b\d{1,3}(\.\d{1,3}){3}\b",
    re.IGNORECASE,
)


def scrub(value: Any, names: Iterable[str]) -> Any:
    """Replaces addresses, GUIDs and the given host names, in all the text within `value`."""
    names = sorted(filter(None, names), key=len, reverse=True)
    if isinstance(value, dict):
        return {key: scrub(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [scrub(item, names) for item in value]
    if not isinstance(value, str):
        return value
    value = _IDENTIFIERS.sub("[address]", value)
    for name in names:
        value = re.sub(rf"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", "[host]", value, flags=re.I)
    return value
