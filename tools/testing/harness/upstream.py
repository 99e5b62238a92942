# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Keeps one defect of the in-tree ib_ipoib from deciding a test.

When a join fails, ipoib_mcast_join_complete() clears the group's BUSY flag and its `mc`, unlocks,
and only then calls complete(). A flush that comes in between sees nothing to wait for and frees the
group. A port event does both: it fails the joins under way, and starts a flush. So a stock node can
oops whenever its port becomes active with ib0 up, as at every boot. No code of ours takes part.
"""

import warnings

import pytest
from _pytest.runner import runtestprotocol

from .pool import Pool


class JoinRace:
    """A pytest plug-in. A test that fails beside that very oops runs once more, on a fresh boot."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        self._pool.latest = self._pool.current
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        fabric = self._pool.latest
        if any(report.failed for report in reports) and fabric and fabric.met_join_race():
            warnings.warn(f"ib_ipoib oopsed in {fabric.folder}, so this ran again", stacklevel=1)
            fabric.spent = True
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True
