# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Random faults under traffic. After each one, node 2 must come back unaided."""

import random
import time
from collections import Counter

import pytest

from faults import BIND, RESET, UNBIND, holdings, wait_clean, wait_recovered, warm_up
from harness import Pair, Setup, wait_for
from harness.ipoib import reach
from harness.marks import on
from harness.programs import program
from verbs_check import check


def dies(fault):
    def strike(node):
        resets = node.stats()["resets"]
        node.fault(fault)
        wait_recovered(node, resets)

    return strike


def until_counted(fault, count, then=""):
    def strike(node):
        before = node.stats()[count]
        node.fault(fault)
        wait_for(lambda: node.stats()[count] > before, f"{fault} to happen")
        node.fault("clear")
        node.run(then or "true")

    return strike


def vanishes(node):
    node.fault("pci-remove")
    node.wait_until("test ! -e /sys/class/infiniband/mlx5_0")
    node.fault("clear")


def flaps(node):
    node.link(False)
    node.wait_until("grep -q DOWN /sys/class/infiniband/mlx5_0/ports/1/state")
    node.link(True)


STRIKES = {
    "fatal": dies("fatal"),
    "freeze": dies("freeze"),
    "vanish": vanishes,
    "flap": flaps,
    "reset": lambda node: node.run(RESET),
    "rebind": lambda node: node.run(f"{UNBIND}; {BIND}"),
    "drop": until_counted("drop 5", "dropped"),
    "corrupt": until_counted("corrupt 5", "crc_errors"),
    "late": until_counted("cmd-late 2", "injected"),
    "refusal": until_counted("cmd-fail 30", "injected"),
    "lost interrupt": until_counted("lose-interrupts 1", "injected", RESET),
    "nonsense": until_counted("garble 10", "injected", RESET),
}


def shuffled_rounds():
    """Each round has every strike once, so that a slow machine still meets them all."""
    chance = random.Random(7)
    while True:
        yield from chance.sample(list(STRIKES), len(STRIKES))


def soak(fabric, is_over):
    peer, node = fabric.nodes
    warm_up(node)
    before = holdings(node)
    fabric.allow_violation(r"UAR \d+ does not serve")
    fabric.allow_warning("NETDEV WATCHDOG")
    again = "while :; do {} >/dev/null 2>&1 || sleep 1; sleep 0.5; done".format
    loads = [
        peer.spawn(again(f"ping -q -c 20 -i 0.05 -s 3000 {node.ip}")),
        node.spawn(again(program("verbs-tour"))),
    ]
    names, done = shuffled_rounds(), Counter()
    while not is_over(done):
        name = next(names)
        print(name)
        STRIKES[name](node)
        node.wait_ib0()
        reach(peer, node.ip)
        done[name] += 1
    for load in loads:
        load.kill()
    node.run(RESET)
    node.wait_ib0()
    check(Pair(peer, node), "rc_data")
    warm_up(node)
    wait_clean(node, before)
    return done


@on("rust,rust")
def test_a_few_random_faults(fabric):
    soak(fabric, lambda done: done.total() == 4)


@pytest.mark.full
@pytest.mark.debug_only
@on(Setup("rust,rust", kernel="debug", iommu=True))
def test_half_an_hour_of_random_faults(fabric):
    end = time.monotonic() + 30 * 60
    done = soak(fabric, lambda _: time.monotonic() > end)
    print(done)
    assert set(done) == set(STRIKES)
