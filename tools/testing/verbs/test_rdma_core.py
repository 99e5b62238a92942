# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""rdma-core's own tests, unmodified, as Debian's python3-pyverbs ships them."""

import pytest

from harness import Setup
from harness.verbs_check import reserve_huge_pages

from .rdma_core import assert_section_passes


@pytest.mark.parametrize(
    "setup",
    [
        pytest.param(Setup("stock,stock"), id="stock", marks=pytest.mark.full),
        pytest.param(Setup("rust,stock"), id="rust"),
        *(
            pytest.param(
                Setup(f"{name},{name}", profile=f"{first},{second}"),
                id=f"{name}-{second}",
                marks=pytest.mark.full,
            )
            for first, second in (("cx8", "cx8"), ("cx6", "cx6-dual"), ("cx6", "cx6-vf"))
            for name in ("stock", "rust")
        ),
    ],
)
def test_every_listed_test_passes(fabric):
    node = fabric.nodes[0 if fabric.setup.profile == "cx4" else 1]
    reserve_huge_pages(node, 16)
    assert_section_passes(node, "every card")
