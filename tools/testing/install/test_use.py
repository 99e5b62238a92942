# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""`ibrs use`: what it refuses, when it asks, and what it keeps. Node 2 is under test."""

import re

import pytest

from harness import Pair, Setup
from harness.faults import FUNCTION
from harness.ipoib import forget_neighbours, reach
from harness.marks import on
from harness.storage import connect_nvme, export_nvme, mount_nfs

from .readme import recipe

IBRS = "/src/tools/install/ibrs"
SECOND = "0000:02:00.0"
two_cards = on(Setup("rust,rust", cards="1,2"))


def driver(node, card=FUNCTION):
    return node.run(f"basename $(readlink /sys/bus/pci/devices/{card}/driver)").stdout.strip()


def answering(answer, command):
    """Runs the command on a terminal."""
    return f"echo {answer} | script -qec '{command}' /dev/null"


def identity(node):
    """It changes with any move."""
    return driver(node), node.read("/sys/class/net/ib0/ifindex")


def with_root(folder, command):
    """Runs the command where the root is `folder`, with the node's own programs in it."""
    return f"""unshare -m sh -ec '
        cd {folder}; mkdir -p usr etc proc sys dev run src; cp -dn /bin /sbin /lib /lib64 .
        for name in usr etc proc sys dev run src; do mount --rbind /$name $name; done
        exec chroot . {command}'"""


def nvme_folder(fabric, pair):
    export_nvme(fabric, pair.server)
    disk = connect_nvme(pair)
    pair.client.run(f"busybox mke2fs {disk} 2048; mount -t ext4 {disk} /mnt")
    pair.client.defer("umount /mnt")
    return "/mnt"


def nfs_folder(_, pair):
    return mount_nfs(pair)


@on("rust,rust")
def test_a_card_in_use_is_not_taken_unasked(pair):
    node = pair.client
    before = identity(node)
    node.serve("exec ibv_rc_pingpong -p {port}")
    warning = f"{FUNCTION} is in use by: ib0, ibv_rc_pingpong."
    refusal = node.run(f"{IBRS} use --once stock {FUNCTION}", check=False)
    assert refusal.status == 1
    assert refusal.stderr == f"ibrs: {warning} Pass --yes to take it all the same.\n"
    refusal = node.run(answering("n", f"{IBRS} use --once stock {FUNCTION}"), check=False)
    assert refusal.status == 1
    assert f"{warning} Interrupt them? [y/N]" in refusal.stdout
    assert identity(node) == before


@on("rust,rust")
@pytest.mark.parametrize("make", [nvme_folder, pytest.param(nfs_folder, marks=pytest.mark.full)])
def test_the_card_that_carries_the_root_is_refused(fabric, pair, make):
    node = pair.client
    before, folder = identity(node), make(fabric, pair)
    # The second moves nothing now, but would at the next boot.
    for words in "--once stock", "rust":
        refusal = node.run(with_root(folder, f"{IBRS} use --yes {words} {FUNCTION}"), check=False)
        assert refusal.status == 1
        assert f"ibrs: ib0 carries / from {pair.server.ip}, and the move" in refusal.stderr
    # udev may repeat the event of a card that is ours already.
    node.run(with_root(folder, f"{IBRS} boot {FUNCTION}"))
    assert identity(node) == before
    assert not node.succeeds("test -e /etc/ibrs/cards")


@pytest.mark.full
@two_cards
def test_a_root_on_another_card_keeps_the_ipoib_driver(fabric, pair):
    node = pair.client
    fabric.spent = True
    node.run(f"for card in {FUNCTION} {SECOND}; do {IBRS} use --once --yes stock $card; done")
    forget_neighbours(*pair)
    reach(node, pair.server.ip)
    before, folder = identity(node), nvme_folder(fabric, pair)
    for command in f"use --once --yes rust {SECOND}", f"boot {SECOND}", f"boot {FUNCTION}":
        refusal = node.run(with_root(folder, f"{IBRS} {command}"), check=False)
        assert refusal.status == 1
        assert "ib0 carries / from" in refusal.stderr
    assert f"{SECOND} stays with mlx5_core: ib0 carries /" in node.dmesg()
    assert (identity(node), driver(node, SECOND)) == (before, "mlx5_core")


@pytest.mark.full
@two_cards
def test_a_rule_moves_every_card_now_or_at_the_next_boot(fabric, pair):
    peer, node = pair
    fabric.spent = True

    def status():
        return [line.split() for line in node.run(f"{IBRS} status").stdout.splitlines()[1:]]

    before = identity(node)
    node.run(f"{IBRS} use --next-boot rust all; {IBRS} use --next-boot stock mlx5_1")
    assert identity(node) == before
    assert status() == [
        [FUNCTION, "mlx5_rs", "rust", "mlx5_0", "all"],
        [SECOND, "mlx5_rs", "stock", "mlx5_1", "mlx5_1"],
    ]
    refusal = node.run(f"{IBRS} use stock all", check=False)
    assert f"{FUNCTION}, {SECOND} are in use by: ib0." in refusal.stderr
    for words, row in (
        ("stock all", "mlx5_core stock -"),
        ("rust 15b3:1013", "mlx5_rs rust 15b3:1013"),
    ):
        node.run(f"{IBRS} use --yes {words}", 300)
        assert [f"{each[1]} {each[2]} {each[4]}" for each in status()] == [row] * 2
        forget_neighbours(peer)
        reach(node, peer.ip)


CONFIGURE = """
ip link set ib0 down; ip link set ib0 name fabric; ip address flush dev fabric
echo connected >/sys/class/net/fabric/mode; echo 1 >/sys/class/net/fabric/umcast
ip link set fabric mtu 9000 txqueuelen 777 alias 'to the switch' up
sysctl -q net.ipv4.conf.fabric.arp_ignore=2 net.ipv6.neigh.fabric.gc_stale_time=99
ethtool -K fabric gro off; ethtool -C fabric rx-usecs 5 rx-frames 7
ip address add 192.0.2.2/24 broadcast + dev fabric
ip address add 10.1.0.2 peer 10.1.0.1 label fabric:p dev fabric
ip address add 2001:db8::2/64 nodad dev fabric
ip route add 198.51.100.0/24 via 192.0.2.1 metric 7 mtu 1400
ip route add default via 192.0.2.1 table 9
ip route add 203.0.113.0/24 nexthop via 192.0.2.1 nexthop via 192.0.2.3 weight 2
ip route add 2001:db8:1::/64 via 2001:db8::1
ip neighbour add 192.0.2.9 lladdr $(cat /sys/class/net/fabric/broadcast) dev fabric

echo 0x8123 >/sys/class/net/fabric/create_child; ip address add 10.2.0.2/24 dev fabric.8123
ip netns add box; ip link add link fabric name inner type ipoib pkey 0xffff
ip link set inner netns box; ip -n box address add 10.3.0.2/24 dev inner
ip -n box link set inner mtu 1500 up; ip -n box route add default via 10.3.0.1

ip link set ib1 name rail
ip link add bond1 type bond mode active-backup miimon 100; ip link set rail master bond1
ip address add 10.4.0.2/24 dev bond1; ip link set bond1 mtu 2000 up
"""
SETTINGS = r"""
cd /sys/class/net; ls . /sys/bus/pci/devices/*/net | grep -v inner
grep . fabric/mode fabric/umcast fabric/ifalias fabric/tx_queue_len fabric.8123/pkey
grep . fabric/mtu rail/mtu fabric/flags rail/flags bond1/bonding/slaves
sysctl net.ipv4.conf.fabric.arp_ignore net.ipv6.neigh.fabric.gc_stale_time
ethtool -k fabric | grep generic-receive; ethtool -c fabric | grep '^rx-\(usecs\|frames\):'
ip neighbour show nud permanent
ip -n box -d link show inner | grep -o 'mtu 1500\|pkey *0x....\|,UP'
for ip in ip 'ip -n box'; do
    $ip -o address show scope global | cut -d' ' -f2- | sort
    $ip -o route show table all | grep -v 'proto kernel' | sed 's/ linkdown//g' | sort
done
"""


@pytest.mark.full
@two_cards
def test_interfaces_come_back_with_their_settings(fabric, pair):
    peer, node = pair
    fabric.spent = True
    # Nothing but `ibrs` may configure a new ib0.
    node.run("mount --bind /usr/bin/true /usr/local/sbin/fabric-hotplug")
    node.run(CONFIGURE)
    before = node.run(SETTINGS).stdout
    # The first takes one card's interfaces. The others change the IPoIB driver of both.
    for words, ipoib in (
        (f"stock {FUNCTION}", "ipoib_rs"),
        (f"stock {SECOND}", "ib_ipoib"),
        (f"rust {FUNCTION}", "ipoib_rs"),
    ):
        node.run(f"{IBRS} use --once --yes {words}", 300)
        assert node.run("cd /sys/module; ls -d *ipoib*").stdout == f"{ipoib}\n"
        assert node.run(SETTINGS).stdout == before
        forget_neighbours(peer)
        reach(node, peer.ip, "-s 8000")
    assert (driver(node), driver(node, SECOND)) == ("mlx5_rs", "mlx5_core")
    node.run("echo 0x8123 >/sys/class/net/fabric/delete_child")


def rings(node):
    if node.succeeds("test -d /sys/module/ib_ipoib"):
        sizes = node.read("/sys/module/ib_ipoib/parameters/*_queue_size").split()
    else:
        sizes = re.findall(r"^[RT]X:\s+(\d+)", node.run("ethtool -g ib0").stdout, re.MULTILINE)[2:]
    return dict(zip(("recv", "send"), map(int, sizes), strict=True))


@pytest.mark.full
@on("rust,rust")
def test_the_sites_ring_sizes_carry_over(fabric, pair):
    node = pair.client
    fabric.spent = True
    site = "/etc/modprobe.d/site.conf"
    node.run(f"cp /src/tools/install/ibrs.conf /etc/modprobe.d; ln -s {IBRS} /usr/sbin")
    node.run("sed -i /ipoib/d /etc/modprobe.d/fabric.conf")

    # As at a boot, where rdma-core asks for ib_ipoib.
    node.run(f"echo options ib_ipoib recv_queue_size=1000 send-queue-size=2 >{site}")
    node.run("rmmod ipoib_rs; modprobe ib_ipoib; test -d /sys/module/ipoib_rs")
    assert rings(node) == {"recv": 1024, "send": 16}
    node.run(f"echo options ipoib_rs send_queue_size=100 >>{site}")
    node.run("rmmod ipoib_rs; modprobe ib_ipoib")
    assert rings(node) == {"recv": 1024, "send": 100}

    node.run(f"rm {site}; rmmod ipoib_rs; ibrs use --once stock {FUNCTION}")
    node.run("modprobe ib_ipoib recv_queue_size=2048")
    node.run(f"ibrs use --once --yes rust {FUNCTION}")
    assert rings(node) == {"recv": 2048, "send": 256}
    node.run(f"ibrs use --once --yes stock {FUNCTION}")
    assert rings(node) == {"recv": 2048, "send": 128}


@pytest.mark.full
@on("stock,stock")
def test_the_readmes_commands_ask_for_a_card_and_give_it_back(fabric):
    peer, node = fabric.nodes
    fabric.spent = True
    # test_package.py runs the block before, which builds and installs the package.
    status, take, give_back = recipe()[1]
    node.run(f"ln -s {IBRS} /usr/sbin")
    assert re.search(f"{FUNCTION} +mlx5_core", node.run(status).stdout)
    for command, modules in (take, ("mlx5_rs", "ipoib_rs")), (give_back, ("mlx5_core", "ib_ipoib")):
        asked = node.run(answering("y", command.replace("ADDRESS", FUNCTION))).stdout
        assert "is in use by: ib0. Interrupt them?" in asked
        assert driver(node) == modules[0]
        node.run(f"test -d /sys/module/{modules[1]} -a ! -e /etc/ibrs/cards")
        forget_neighbours(peer)
        reach(node, peer.ip)
        Pair(peer, node).run("ibv_rc_pingpong -e -n 10 -p {port}")


CONFIGURE_ETHERNET = """
ip link set eth0 down; ip link set eth0 name uplink address 02:00:00:00:07:07 mtu 4000 up
ip link add link uplink name storage type vlan id 7; ip link set storage mtu 3000 up
ip address add 10.7.0.2/24 dev storage
ip route add 198.51.100.0/24 via 192.0.2.1; ip route add 203.0.113.0/24 via 10.7.0.1
"""
ETHERNET_SETTINGS = """
cd /sys/class/net; grep . uplink/address uplink/mtu uplink/flags storage/mtu storage/flags
ip -d link show storage | grep -o 'storage@uplink\\|802.1Q id 7'
ip -o address show scope global | cut -d' ' -f2- | sort; ip route | sed 's/ linkdown//'
ls -d /sys/module/*ipoib* || true
"""


@pytest.mark.full
@on(Setup("stock,stock", profile="cx6-eth"))
def test_ethernet_moves_only_when_asked_and_keeps_its_settings(fabric, pair):
    peer, node = pair
    fabric.spent = True
    node.run("mount --bind /usr/bin/true /usr/local/sbin/fabric-hotplug")
    node.run(CONFIGURE_ETHERNET)
    before, index = node.run(ETHERNET_SETTINGS).stdout, node.read("/sys/class/net/uplink/ifindex")
    for words, complaint in (
        ("--yes rust uplink", "is taken only with --ethernet"),
        ("--yes rust all", "matches no function"),
        ("--ethernet rust all", "is in use by: storage, uplink."),
    ):
        assert complaint in node.run(f"{IBRS} use {words}", check=False).stderr
    assert node.read("/sys/class/net/uplink/ifindex") == index

    for words, module, rules in (
        ("--ethernet rust all", "mlx5_rs", "/etc/ibrs/cards/all:ethernet\n"),
        ("stock all", "mlx5_core", ""),
    ):
        node.run(f"{IBRS} use --yes {words}", 300)
        assert driver(node) == module
        assert node.run("grep -r . /etc/ibrs/cards", check=False).stdout == rules
        assert node.run(ETHERNET_SETTINGS).stdout == before
        node.wait_until(f"ping -c 1 -W 2 {peer.ip}")

    # As at a boot where the PCI class has hidden the mode.
    assert not node.succeeds(f"{IBRS} boot {FUNCTION}")
    assert driver(node) == "mlx5_core"
    assert "was not chosen with --ethernet" in node.dmesg()
