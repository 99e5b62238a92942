# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Faults under traffic. After each one, node 2 must come back unaided, and the traffic too."""

import random
import time

import pytest

from harness import Pair, Setup, wait_for
from harness.faults import BIND, RESET, UNBIND, holdings, wait_clean, wait_recovered, warm_up
from harness.ipoib import reach
from harness.marks import on
from harness.programs import program
from harness.verbs_check import check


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
    "garble": until_counted("garble 10", "injected", RESET),
}


def shuffled_rounds(seed, seconds=0):
    """Each round has every strike once. The first is finished however slow the machine is."""
    chance, end = random.Random(seed), time.monotonic() + seconds
    yield from chance.sample(list(STRIKES), len(STRIKES))
    while True:
        for name in chance.sample(list(STRIKES), len(STRIKES)):
            if time.monotonic() > end:
                return
            yield name


def wait_for_success(loads):
    for load, count in [(load, load.output.count("ok")) for load in loads]:
        load.wait_until(lambda load=load, count=count: load.output.count("ok") > count, "a success")


def soak(fabric, names):
    peer, node = fabric.nodes
    warm_up(node)
    before = holdings(node)
    fabric.allow_violation(r"UAR \d+ does not serve")
    fabric.allow_warning("NETDEV WATCHDOG", node)
    again = "while :; do {} >/dev/null 2>&1 && echo ok || sleep 1; sleep 0.5; done".format
    loads = [
        peer.spawn(again(f"ping -q -c 20 -i 0.05 -s 3000 {node.ip}")),
        node.spawn(again(program("verbs-tour"))),
    ]
    wait_for_success(loads)
    for name in names:
        print(name)
        STRIKES[name](node)
        node.wait_interface()
        reach(peer, node.ip)
        wait_for_success(loads)
    for load in loads:
        load.kill()
    node.run(RESET)
    node.wait_interface()
    check(Pair(peer, node), "rc_data")
    warm_up(node)
    wait_clean(node, before)


@on("rust,rust")
def test_four_faults_in_a_row(fabric):
    soak(fabric, ["rebind", "vanish", "drop", "fatal"])


@pytest.mark.full
@on("rust,rust")
def test_every_fault_in_a_random_order(fabric):
    soak(fabric, shuffled_rounds(7))


@pytest.mark.full
@pytest.mark.debug_only
@on(Setup("rust,rust", kernel="debug", iommu=True))
@pytest.mark.parametrize("seed", [1, 2], ids="seed{}".format)
def test_a_quarter_of_an_hour_of_random_faults(fabric, seed):
    soak(fabric, shuffled_rounds(seed, 15 * 60))
