# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The verbs that Lustre's LNet relies on, from a kernel client of ours."""

import re

import pytest

from harness.faults import Log
from harness.marks import on
from harness.programs import kernel_module
from harness.setup import GUARDED


@pytest.mark.full
@pytest.mark.debug_too
@on(GUARDED, "rust,stock")
def test_the_verbs_work_as_lnet_uses_them(fabric):
    credits = {}
    for node in fabric.nodes:
        log = Log(node)
        module = kernel_module("kernel-check/lnet_verbs.ko", node.kernel)
        node.run(f"insmod {module}; rmmod lnet_verbs", 300)
        text = "\n".join(log.lines("lnet_verbs: "))
        assert re.findall(r"\w+: (?:ok|failed)$", text, re.M) == ["pages: ok", "gaps: ok"], text
        credits[node.driver] = min(map(int, re.findall(r"(\d+) credits", text)))
    # LNet's default is 8. Sites that ask for more get what a send queue can hold.
    assert credits["rust"] >= 31, credits
