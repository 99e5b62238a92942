# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The fixtures of the guest tests. See Documentation/testing.md."""

import os
import signal
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from harness import CHECKOUT, Fabric, Node, Pair, Setup
from harness.pool import Pool

POOL = pytest.StashKey[Pool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--keep-fabric",
        action="store_true",
        help="leave the last fabric up, in build/test, and use one that is still up there",
    )


def pytest_configure(config: pytest.Config) -> None:
    folder = Path(os.environ.get("FABRIC_DIR") or CHECKOUT / "build").absolute() / "test"
    config.stash[POOL] = pool = Pool(folder, config.getoption("--keep-fabric"))
    config.add_cleanup(pool.close)
    # So that `timeout` takes the fabric down as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Puts tests with the same setup together on one worker, and otherwise keeps their order."""

    def boot(item: pytest.Item) -> str:
        setup = item.callspec.params.get("setup") if hasattr(item, "callspec") else None
        return setup.name if isinstance(setup, Setup) else ""

    items.sort(key=boot)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(boot(item) or "host"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Adds the logs to a failure, and keeps what it left behind from the next test."""
    report = yield
    fabric = item.config.stash[POOL].current
    if report.failed and fabric and "fabric" in getattr(item, "fixturenames", ()):
        report.sections.extend(fabric.logs().items())
        fabric.spent = True
    return report


@pytest.fixture
def fabric(setup: Setup, pytestconfig: pytest.Config) -> Iterator[Fabric]:
    """The fabric that `on` or `pairings` chose. A warning or a violation fails the test."""
    running = pytestconfig.stash[POOL].get(setup)
    yield running
    running.finish_test()


@pytest.fixture
def node(fabric: Fabric) -> Node:
    """Node 1."""
    return fabric.nodes[0]


@pytest.fixture
def server_node() -> int:
    """The number of the node that is `pair.server`, unless `pairings` chooses it."""
    return 1


@pytest.fixture
def pair(fabric: Fabric, server_node: int) -> Pair:
    first, second = fabric.nodes[:2]
    return Pair(first, second) if server_node == 1 else Pair(second, first)
