# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""When a teardown returns, the card has let go or has had its DMA cut, though its caller is killed.

Node 2 is under test. Node 1 runs OpenSM, and keeps sending to what is being torn down, so that the
IOMMU would catch a write to freed memory.
"""

import re
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import pytest

from harness import Setup, wait_for
from harness.faults import (
    BIND,
    FUNCTION,
    UNBIND,
    assert_forgotten,
    drain_mkey_cache,
    holdings,
    set_command_timeout,
    usage,
    wait_clean,
    wait_unanswered,
    warm_up,
)
from harness.ipoib import ask_for_sweep, forget_neighbours, reach
from harness.marks import on
from harness.programs import program
from harness.storage import NQN, export_nvme

pytestmark = pytest.mark.debug_too

# Teardown is mostly waiting for grace periods.
GUARDED = Setup("rust,rust", iommu=True, append="rcupdate.rcu_expedited=1")
LETS_GO = re.compile("DESTROY_|DEALLOC_|2ERR_QP|2RST_QP|DETACH_|TEARDOWN_HCA|DISABLE_HCA")
CALLER = "/tmp/caller"
PCI_COMMAND = f"od -An -tu1 -j4 -N1 /sys/bus/pci/devices/{FUNCTION}/config"
BUS_MASTER = 4


def as_caller(command):
    """A script that ends when the task that runs the command has gone."""
    return f"sh -c 'echo $$ >{CALLER}; {command}' || true"


@contextmanager
def verbs(pair):
    yield as_caller(f"exec {program('verbs-tour')} >/dev/null")


@contextmanager
def process_exit(pair):
    peer, node = pair
    writes = "ib_write_bw -F -D 3600 -t 1 -s 64 -p {port}"
    server, port = node.serve(f"echo $$ >{CALLER}; exec {writes}")
    received = node.stats()["rx_packets"]
    with server, peer.spawn(f"{writes.format(port=port)} {node.ip}") as writer:
        writer.wait_until(lambda: node.stats()["rx_packets"] > received + 100, "RDMA writes")
        yield f"read pid <{CALLER}; kill -9 $pid; while [ -e /proc/$pid ]; do sleep 0.1; done"


@contextmanager
def interface(pair):
    peer, node = pair
    node.run("""
        echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
        ip link add link ib0 name child type ipoib
        ip address add 10.9.0.2/24 dev child; ip link set child up
    """)
    peer.run("ip address replace 10.9.0.1/24 dev ib0; ip neighbour flush dev ib0")
    reach(peer, "10.9.0.2")
    with peer.spawn("ping -q -i 0.1 10.9.0.2"):
        yield as_caller("exec ip link del child")
    peer.run("ip address del 10.9.0.1/24 dev ib0")
    node.run("echo 0 >/proc/sys/net/ipv4/conf/all/arp_ignore; ! ip link show child")


@contextmanager
def nvme(pair):
    target, node = pair
    # A controller that is being deleted ignores flushed requests, and waits for their time-out.
    node.run(f"""
        modprobe nvme_rdma; echo 8 >/sys/module/nvme_core/parameters/admin_timeout
        nvme connect -t rdma -a {target.ip} -s 4420 -n {NQN} -i 1
    """)
    yield as_caller("echo 1 >$(echo /sys/class/nvme/nvme*)/delete_controller")
    assert node.run("ls /sys/class/nvme").stdout == ""


@contextmanager
def driver(pair):
    peer, node = pair
    # Unbinding destroys the cached MKeys, so there must be as many each time.
    drain_mkey_cache(node)
    warm_up(node)
    reach(peer, node.ip)
    with peer.spawn(f"ping -q -i 0.1 {node.ip}"):
        yield as_caller(UNBIND)
    assert_forgotten(node)
    node.run(BIND)
    wait_working(pair)


def wait_working(pair):
    peer, node = pair
    node.wait_until("grep -q LinkUp /sys/class/infiniband/mlx5_0/ports/1/phys_state")
    ask_for_sweep(peer)
    node.wait_interface()
    forget_neighbours(peer)
    warm_up(node)


def commands_of(pair, teardown):
    """Runs a teardown undisturbed, and lists its commands as (name, nth of that name)."""
    node = pair.client
    # The first run also meets what is made on first use, and what other tests have left.
    for _ in range(2):
        with teardown(pair) as script:
            before = Counter(node.stats()["commands"])
            node.run(script)
            counts = Counter(node.stats()["commands"]) - before
    # Beyond a few, they are the MKeys of an MR pool.
    return [
        (name, nth)
        for name, count in sorted(counts.items())
        for nth in range(1, count + 1)
        if LETS_GO.match(name) and (count <= 8 or nth in (1, 2, count))
    ]


def kill_during(node, script, name, nth):
    """Stops the firmware at a command of the script, and kills the caller."""
    injected = node.stats()["injected"]
    node.fault(f"cmd-only {name}")
    node.fault(f"cmd-hang {nth}")
    caller = node.spawn(f"{script}; {PCI_COMMAND}")
    caller.wait_until(lambda: node.stats()["injected"] > injected, f"{name} number {nth}")
    node.run(f"kill -9 $(cat {CALLER}) || true")
    return caller


@on(GUARDED)
def test_a_killed_destroy_waits_for_the_card(pair):
    node = pair.client
    warm_up(node)
    before, resets = holdings(node), node.stats()["resets"]
    with interface(pair) as script:
        caller = kill_during(node, script, "2RST_QP", 1)
        wait_unanswered(node, 7)
        assert caller.running
        node.fault("clear")
        caller.wait()
        dropped = node.stats()["dropped"]
        wait_for(lambda: node.stats()["dropped"] > dropped + 2, "packets for the QP that has gone")
    assert node.stats()["resets"] == resets
    wait_clean(node, before)


def sweep(test):
    """A ConnectX-6 adds objects to the tour of the verbs, and channels to an interface."""
    cases = [(each, GUARDED) for each in (verbs, process_exit, interface, nvme, driver)]
    cases += [(each, replace(GUARDED, profile="cx6")) for each in (verbs, interface)]
    names = [f"{teardown.__name__}-{setup.name}" for teardown, setup in cases]
    return pytest.mark.full(pytest.mark.parametrize(("teardown", "setup"), cases, ids=names)(test))


@pytest.fixture
def commands(fabric, pair, teardown):
    if teardown is nvme:
        export_nvme(fabric, pair.server)
    found = commands_of(pair, teardown)
    assert len(found) >= 5
    return found


@sweep
def test_killed_with_slow_firmware(pair, teardown, commands):
    node = pair.client
    warm_up(node)
    before, resets = holdings(node), node.stats()["resets"]
    for command in commands:
        print(command)
        with teardown(pair) as script:
            caller = kill_during(node, script, *command)
            assert caller.running
            node.fault("clear")
            node.fault("cmd-delay 10000")
            caller.wait()
            node.fault("clear")
        assert node.stats()["resets"] == resets
        assert usage(node, "held until a reset") == 0
        wait_clean(node, before)


@pytest.mark.parametrize("half", [0, 1], ids=["even", "odd"])
@sweep
def test_killed_with_silent_firmware(pair, teardown, commands, half):
    node = pair.client
    set_command_timeout(node, 3)
    wait_working(pair)
    before = holdings(node)
    for command in commands[half::2]:
        print(command)
        resets = node.stats()["resets"]
        with teardown(pair) as script:
            pci_command = int(kill_during(node, script, *command).wait().stdout.split()[-1])
            # DMA comes back only after a reset.
            assert not pci_command & BUS_MASTER or node.stats()["resets"] > resets
            wait_for(lambda resets=resets: node.stats()["resets"] > resets, "a reset")
        wait_working(pair)
        assert usage(node, "held until a reset") == 0
        wait_clean(node, before)
