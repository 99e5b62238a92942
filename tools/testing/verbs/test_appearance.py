# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A program sees the same card on either driver. appearance.txt explains each difference."""

import re
from collections import Counter
from pathlib import Path

import pytest

from harness.marks import pairings
from harness.verbs_check import DEVICE

EXPLAINED = Path(__file__).with_name("appearance.txt")
VIEWS = {
    "ibv_devinfo": "ibv_devinfo -v",
    "ucx_info": "ucx_info -d",
    "fi_info": "fi_info -v -p verbs",
    "sysfs": f"cd {DEVICE}/; find . -printf '%M %p\\n'",
}
# What tells any two nodes apart.
IDENTITY = r"(0002:c903|fe80:|2001:db8:)[\w:]*|port_lid:.*|192\.0\.2\.\d+|node\d"


def lines(node, view):
    text = re.sub(IDENTITY, "*", node.run(VIEWS[view], timeout=600).stdout)
    return Counter(" ".join(line.lstrip("#").split()) for line in text.splitlines())


def explained(view):
    """The lines of the view's section, each of which must stand under a reason."""
    section = re.search(rf"^\[{view}\]\n(.*?)(?=^\[|\Z)", EXPLAINED.read_text(), re.M | re.S)
    paragraphs = [text.splitlines() for text in section[1].strip().split("\n\n") if text]
    assert all(paragraph[0].startswith("#") for paragraph in paragraphs)
    return {line for paragraph in paragraphs for line in paragraph if not line.startswith("#")}


@pairings("rust-stock", profile="cx6", iommu=True)
@pytest.mark.parametrize(
    "view",
    [
        "ibv_devinfo",
        "sysfs",
        pytest.param("ucx_info", marks=pytest.mark.full),
        pytest.param("fi_info", marks=pytest.mark.full),
    ],
)
def test_every_difference_is_explained(pair, view):
    rust, stock = (lines(node, view) for node in pair)
    assert any("mlx5_0" in line or "hca_type" in line for line in stock)
    found = {f"only on ours: {line}" for line in rust - stock}
    found |= {f"only on stock: {line}" for line in stock - rust}
    new, stale = sorted(found - explained(view)), sorted(explained(view) - found)
    if new or stale:
        advice = ["Remove these differences, or explain them:", *new, "These are gone:", *stale]
        pytest.fail("\n".join([f"In [{view}] of {EXPLAINED.name}", *advice]), pytrace=False)
