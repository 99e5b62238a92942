# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The README's commands, for the tests that run them."""

import re

from harness import CHECKOUT


def recipe() -> list[list[str]]:
    """The lines of each block under "Trying it on a card", without their comments."""
    section = (CHECKOUT / "README.md").read_text().split("## Trying it on a card")[1]
    blocks = re.findall(r"```sh\n(.*?)```", section.split("\n## ")[0], re.DOTALL)
    return [[line.split("#")[0].strip() for line in block.splitlines()] for block in blocks]
