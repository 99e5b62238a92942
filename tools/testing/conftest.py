# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The fixtures of the guest tests. See Documentation/testing.md."""

import dataclasses
import os
import signal
from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from harness import CHECKOUT, Fabric, Node, Pair, Setup
from harness.pool import Pool
from harness.upstream import JoinRace
from lanes import LANES

pytest.register_assert_rewrite("harness.mpi", "harness.storage", "verbs.traffic")

POOL = pytest.StashKey[Pool]()
ENDS_BOOT = pytest.StashKey[bool]()
LEAKS = "/sys/kernel/debug/kmemleak"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--keep-fabric",
        action="store_true",
        help="leave the last fabric up, in build/test, and use one that is still up there",
    )
    parser.addoption(
        "--debug-kernel",
        action="store_true",
        help="run the tests of the ConnectX model on the debug kernel, behind the IOMMU",
    )
    parser.addoption(
        "--shard",
        choices=[f"{lane}/{name}" for lane in LANES for name in LANES[lane].names],
        metavar="LANE/NAME",
        help="leave out the tests that lanes.py has in other shards",
    )


def pytest_configure(config: pytest.Config) -> None:
    folder = Path(os.environ.get("FABRIC_DIR") or CHECKOUT / "build").absolute() / "test"
    config.stash[POOL] = pool = Pool(folder, config.getoption("--keep-fabric"))
    config.add_cleanup(pool.close)
    config.pluginmanager.register(JoinRace(pool))
    # So that `timeout` takes the fabric down as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def setup_of(item: pytest.Item | None) -> Setup | None:
    """The fabric on which the test runs."""
    setup = getattr(getattr(item, "callspec", None), "params", {}).get("setup")
    if not item or not isinstance(setup, Setup):
        return None
    if item.config.getoption("--debug-kernel"):
        return dataclasses.replace(setup, kernel="debug", iommu=True)
    return setup


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Puts tests with the same setup together on one worker, and otherwise keeps their order.

    The setup with the most tests comes first, and small fabrics, which are quick, come last. So
    the workers end at about the same time.
    """

    def boot(item: pytest.Item) -> tuple[int, str]:
        setup = setup_of(item)
        return (-setup.nodes, setup.name) if setup else (0, "host")

    if config.getoption("--debug-kernel"):
        items[:] = [item for item in items if getattr(setup_of(item), "device", "") == "connectx"]
    if shard := config.getoption("--shard"):
        lane, name = shard.split("/")
        items[:] = [item for item in items if LANES[lane].shard_of(item.nodeid) == name]
    busiest = [key for key, _ in Counter(map(boot, items)).most_common(1)]
    items.sort(key=lambda item: (boot(item) not in busiest, boot(item)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(boot(item)[1]))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    item.stash[ENDS_BOOT] = setup_of(item) != setup_of(nextitem)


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
def fabric(setup: Setup, request: pytest.FixtureRequest) -> Iterator[Fabric]:
    """The fabric that `on` or `pairings` chose. A warning or a violation fails the test."""
    running = request.config.stash[POOL].get(setup_of(request.node) or setup)
    yield running
    running.finish_test()
    if running.setup.kernel == "debug" and (running.spent or request.node.stash[ENDS_BOOT]):
        for guest in running.nodes:
            # An object is a suspect only if it has not changed since the scan before.
            scans = f"for scan in 1 2; do echo scan >{LEAKS}; done; cat {LEAKS}"
            assert guest.run(scans, timeout=600).stdout == "", f"{guest} has leaked memory"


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
