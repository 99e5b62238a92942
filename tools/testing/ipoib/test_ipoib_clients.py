# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What runs on top of the interface: DHCP, tcpdump, SCTP, VXLAN and bonding."""

import itertools
import re

import pytest

from harness import Pair, wait_for
from harness.ipoib import (
    MIB,
    MODULES,
    against_stock,
    ask_for_sweep,
    attribute,
    forget_neighbours,
    on_three_nodes,
    reach,
    reload,
    transfer,
    wait_carrier,
)

NETWORKD = """
mkdir -p /run/systemd/network
printf '[Match]\\nName=ib0\\n[Network]\\nDHCP=ipv4\\nKeepConfiguration=static\\n' \\
    >/run/systemd/network/ib0.network
printf '[DHCPv4]\\nClientIdentifier=mac\\n' >>/run/systemd/network/ib0.network
[ -s /etc/machine-id ] || echo 0123456789abcdef0123456789abcdef >/etc/machine-id
# With a read-only /sys, it does not wait for udev.
exec unshare -m sh -c 'mount -o remount,bind,ro /sys; exec /usr/lib/systemd/systemd-networkd'
"""

# dhcpcd has packet filters for Ethernet alone, so it cannot ask for an IPv4 address here.
DHCPCD = """
printf 'duid\\nipv6only\\nnoipv6rs\\nnodelay\\nscript /bin/true\\nia_na\\n' >/tmp/dhcpcd.conf
rm -f /var/lib/dhcpcd/*.lease6
exec dhcpcd --nobackground --config /tmp/dhcpcd.conf ib0
"""


def lease(node, client, network):
    """Runs a client until ib0 has an address in the network."""

    def address():
        return re.search(rf"{re.escape(network)}\w+", node.run("ip address show ib0").stdout)

    with node.spawn(client) as process:
        return process.wait_until(address, "a lease")[0]


@against_stock()
@pytest.mark.parametrize(
    ("client", "network", "prefix", "reply"),
    [
        pytest.param(NETWORKD, "10.9.0.", 24, "BOOTP/DHCP, Reply", id="networkd"),
        pytest.param(
            DHCPCD, "2001:db8:9::", 64, "dhcp6 reply", id="dhcpcd", marks=pytest.mark.full
        ),
    ],
)
def test_dhcp_gives_the_same_address_after_a_reload(pair, client, network, prefix, reply):
    node, peer = pair
    node.after_test(lambda: forget_neighbours(peer))
    node.after_test(lambda: reload(node, node.ipoib))
    peer.defer(f"ip address del {network}1/{prefix} dev ib0")
    peer.run(f"ip address add {network}1/{prefix} dev ib0")
    peer.wait_until("! ip address show ib0 | grep -q tentative")
    peer.spawn(
        f"dnsmasq -d -p 0 -i ib0 --no-ping -l /tmp/leases -F {network}100,{network}199"
    ).wait_for_output("IP range")
    capture = node.spawn("tcpdump -Z root -l -n -i ib0 udp port 67 or udp port 547")
    capture.wait_for_output("listening on")
    first, address = lease(node, client, network), attribute(node, "address")
    capture.wait_for_output(reply)
    capture.kill()

    reload(node, node.ipoib)
    assert attribute(node, "address") != address
    # The server would answer to the old QPN until its entry aged, while the client backed off.
    forget_neighbours(peer)
    assert lease(node, client, network) == first


@against_stock()
def test_sctp_carries_data(pair):
    for node in pair:
        node.run("modprobe sctp")
    reach(pair.client, pair.server.ip)
    for server, client in pair, pair[::-1]:
        port = 5000 + server.number
        server.spawn(f"socat -u OPEN:/usr/bin/bash SCTP-LISTEN:{port}")
        client.wait_until(f"socat -u SCTP:{server.ip}:{port} - | cmp - /usr/bin/bash")


@against_stock()
def test_vxlan_carries_ethernet(pair):
    for node, peer in pair, pair[::-1]:
        node.defer("ip link del overlay")
        node.run(
            f"ip link add overlay type vxlan id 7 dev ib0 remote {peer.ip} dstport 4789\n"
            f"ip address add 10.7.0.{node.number}/24 dev overlay; ip link set overlay up"
        )
    reach(pair.server, "10.7.0.2")
    transfer(pair, MIB, "10.7.0.1")
    transfer(Pair(pair.client, pair.server), MIB, "10.7.0.2")


@on_three_nodes
def test_a_bond_fails_over_and_back(pair):
    peer, node = pair
    node.after_test(node.wait_interface)
    node.defer(f"ip link del bond1 || true; modprobe {MODULES[node.ipoib]}")
    peer.defer("ip address del 10.8.0.1/24 dev ib0; ip neigh flush all")
    node.run(
        """ip address flush dev ib0; ip link set ib0 down
        ip link add bond1 type bond mode active-backup miimon 100 num_grat_arp 5
        ip link set ib0 master bond1; ip link set ib1 master bond1
        ip link set bond1 type bond primary ib0
        ip address add 10.8.0.2/24 dev bond1; ip link set bond1 up"""
    )
    peer.run("ip address add 10.8.0.1/24 dev ib0")
    for slave in "ib0", "ib1":
        wait_carrier(node, slave)
    reach(peer, "10.8.0.2")
    ping = peer.spawn("ping -i 0.1 10.8.0.2")
    listener, port = node.serve("socat -u TCP-LISTEN:{port} -")
    peer.spawn(f"n=0; while echo $((n += 1)); do sleep 0.2; done | socat -u - TCP:10.8.0.2:{port}")

    def progress():
        return ping.output.count("bytes from"), listener.output.count("\n")

    def wait_for_progress():
        pings, lines = progress()
        wait_for(lambda: progress()[0] > pings + 2 and progress()[1] > lines + 1, "traffic")

    for _ in range(10):
        for up, active in (False, "ib1"), (True, "ib0"):
            node.link(up)
            ask_for_sweep(peer)
            node.wait_until(f"grep -qx {active} /sys/class/net/bond1/bonding/active_slave")
            wait_for_progress()
    # Counted in pings, which a slow host delays along with all else.
    answered = sorted(int(number) for number in re.findall(r"icmp_seq=(\d+) ttl", ping.output))
    assert max(after - before for before, after in itertools.pairwise(answered)) < 30
    lines = listener.output.split()[:-1]
    assert lines == [str(number + 1) for number in range(len(lines))]
    Pair(node, peer).run(
        "rping -s -p {port} -a 10.8.0.2 -C 3", "rping -c -p {port} -a 10.8.0.2 -C 3 -V", "cm"
    )

    node.run(f"rmmod {MODULES[node.ipoib]}")
    assert not node.succeeds("ls /sys/class/net | grep ^ib")
