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
                Setup(f"{name},{name}", profile="cx8,cx8"), id=f"{name}-cx8", marks=pytest.mark.full
            )
            for name in ("stock", "rust")
        ),
    ],
)
def test_every_listed_test_passes(node):
    reserve_huge_pages(node, 16)
    assert_section_passes(node, "every card")
