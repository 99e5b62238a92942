# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Children, partitions and namespaces."""

from harness import Pair, wait_for
from harness.ipoib import (
    MIB,
    PARTITIONS,
    add_child,
    against_stock,
    attribute,
    counters,
    enhanced,
    guid,
    on_three_nodes,
    reach,
    set_partitions,
    transfer,
    wait_carrier,
    wait_reason,
)
from harness.marks import on


def pkey_index(node, pkey):
    table = "/sys/class/infiniband/mlx5_0/ports/1/pkeys"
    return node.run(f"cd {table}; grep -lx {pkey:#06x} * || true").stdout.strip()


def add_children(nodes, name, pkey, network):
    for node in nodes:
        add_child(node, name, pkey, f"{network}.{node.number}/24")
    for node in nodes:
        wait_carrier(node, name)


@on_three_nodes
def test_a_limited_member_reaches_only_full_members(fabric):
    manager, node, other = fabric.nodes
    set_partitions(manager, f"Mixed=0x0123,ipoib:ALL=limited,{guid(manager)}=full")
    node.defer("echo 0x8123 >/sys/class/net/ib0/delete_child")
    node.run(
        "echo 0x0123 >/sys/class/net/ib0/create_child\n"
        "ip address add 10.1.23.2/24 dev ib0.0123; ip link set ib0.0123 up"
    )
    assert attribute(node, "pkey", "ib0.0123") == "0x8123"
    assert attribute(node, "parent", "ib0.0123") == "ib0"
    assert not node.succeeds("echo 0x8123 >/sys/class/net/ib0/create_child")
    add_children((manager, other), "mixed", 0x8123, "10.1.23")
    for limited in node, other:
        reach(limited, "10.1.23.1")
    Pair(node, manager).run(
        "rping -s -p {port} -a 10.1.23.2 -C 3", "rping -c -p {port} -a 10.1.23.2 -C 3 -V", "cm"
    )

    sent = int(attribute(node, "statistics/tx_packets", "ib0.0123"))
    assert not node.succeeds("ping -c 2 -W 1 10.1.23.3")
    assert int(attribute(node, "statistics/tx_packets", "ib0.0123")) > sent
    # Had the ARP request arrived, its receiver would know the sender.
    assert other.run("ip neigh show 10.1.23.2").stdout == ""


@against_stock()
def test_a_pkey_without_the_member_bit_is_no_duplicate(pair):
    node, peer = pair
    write = "echo {} >/sys/class/net/ib0/{}_child".format
    node.run(write(0x7FFF, "create"))
    node.defer(write(0xFFFF, "delete"))
    assert not node.succeeds(write(0x7FFF, "create"))
    peer.defer("ip address del 10.1.70.2/24 dev ib0")
    peer.run("ip address add 10.1.70.2/24 dev ib0")
    node.run("ip address add 10.1.70.1/24 dev ib0.7fff; ip link set ib0.7fff up")
    wait_carrier(node, "ib0.7fff")
    reach(node, "10.1.70.2")

    node.run(f"{write(0x8170, 'create')}; {write(0x0170, 'create')}; {write(0x8170, 'delete')}")
    node.defer(write(0x8170, "delete"))
    # The stock driver deletes after the write has returned.
    node.wait_until('cd /sys/class/net; [ "$(echo ib0.?170)" = ib0.0170 ]')


@against_stock()
def test_a_partition_can_have_another_scope(pair):
    node, peer = pair
    # OpenSM gives the group that `ipoib` makes no other scope.
    set_partitions(node, "Site=0x0180:\nmgid=ff15:401b::ffff:ffff,scope=5\nALL=full")
    broadcast = "00:ff:ff:ff:ff:15:40:1b:81:80:00:00:00:00:00:00:ff:ff:ff:ff"
    for each in pair:
        each.defer("ip link del site")
        each.run(
            f"""ip link add link ib0 name site type ipoib pkey 0x8180
            ip link set site broadcast {broadcast}; ip link set site up
            ip address add 10.1.80.{each.number}/24 dev site
            ip address add 2001:db8:80::{each.number}/64 dev site nodad"""
        )
    reach(node, "10.1.80.2")
    reach(peer, "2001:db8:80::1")
    assert attribute(node, "broadcast", "site") == broadcast


@on_three_nodes
def test_a_child_follows_the_pkey_table(fabric):
    manager, node, peer = fabric.nodes
    wanted = "Wanted=0x0130,ipoib:ALL=full"
    for each in node, peer:
        add_child(each, "late", 0x8130, f"10.1.30.{each.number}/24")
    wait_reason(node, "late", "partition absent: P_Key 0x8130")
    assert attribute(node, "carrier", "late") == "0"

    set_partitions(manager, wanted)
    reach(node, "10.1.30.3")
    first = pkey_index(node, 0x8130)

    set_partitions(manager)
    wait_for(lambda: not pkey_index(node, 0x8130), "the P_Key to go")
    wait_carrier(node, "late", on=False)
    wait_reason(node, "late", "partition absent")

    # OpenSM gives a P_Key its old index back unless it has been restarted.
    others = "".join(f"Other{key}={key:#06x}:ALL=full;\n" for key in range(0x100, 0x110))
    manager.run("fabric-sm stop")
    manager.run(f"cat >>{PARTITIONS}; fabric-sm start", stdin=f"{others}{wanted};\n".encode())
    assert wait_for(lambda: pkey_index(node, 0x8130), "the P_Key to return") != first
    reach(node, "10.1.30.3")
    reach(node, peer.ip)


# With stock's enhanced IPoIB, a child receives no more than fits its parent's MTU.
@on("rust,stock", full=("stock,stock", enhanced("rust,rust")))
def test_the_broadcast_group_sets_the_mtu_and_may_refuse(pair):
    node = pair.server
    set_partitions(
        node,
        "Large=0x0140,ipoib,mtu=5:ALL=full",
        "Fast=0x0141,ipoib,rate=21:ALL=full",
        "Bare=0x0142:ALL=full",
    )
    add_children(pair, "large", 0x8140, "10.1.40")
    assert (attribute(node, "mtu"), attribute(node, "mtu", "large")) == ("2044", "4092")
    reach(node, "10.1.40.2", "-M do -s 4064")
    transfer(pair, MIB, "10.1.40.1")

    add_child(node, "fast", 0x8141, "10.1.41.1/24")
    add_child(node, "bare", 0x8142, "10.1.42.1/24")
    wait_reason(node, "fast", "join refused: the group.s rate is 4")
    wait_reason(node, "bare", "join refused: partition 0x8142 has no broadcast group")
    assert attribute(node, "carrier", "fast") == attribute(node, "carrier", "bare") == "0"


@against_stock()
def test_a_node_forwards_between_partitions_and_namespaces(pair):
    node, peer = pair
    set_partitions(node, "Left=0x0150,ipoib:ALL=full", "Right=0x0151,ipoib:ALL=full")
    add_children(pair, "left", 0x8150, "10.1.50")
    add_children(pair, "right", 0x8151, "10.1.51")
    node.defer("echo 0 >/proc/sys/net/ipv4/ip_forward")
    node.run("echo 1 >/proc/sys/net/ipv4/ip_forward")
    peer.defer("ip -n box link del right; ip netns del box")
    peer.run(
        """ip netns add box; ip link set right netns box
        ip -n box address add 10.1.51.2/24 dev right; ip -n box link set right up
        ip route add 10.1.51.0/24 via 10.1.50.1"""
    )
    peer.wait_until("ip -n box route replace default via 10.1.51.1")
    reach(peer, "10.1.51.2", "-s 5000")
    peer.spawn("ip netns exec box socat -u OPEN:/usr/bin/bash TCP-LISTEN:7")
    peer.wait_until("socat -u TCP:10.1.51.2:7 - | cmp - /usr/bin/bash")


@against_stock()
def test_a_child_works_in_a_namespace_and_comes_back(pair):
    node, peer = pair
    add_child(node, "guest", 0xFFFF, "10.1.60.1/24")
    peer.defer("ip address del 10.1.60.2/24 dev ib0")
    peer.run("ip address add 10.1.60.2/24 dev ib0")
    # It shares its partition and GID with ib0, so only the address tells rdma_cm which is meant.
    reach(peer, "10.1.60.1")
    Pair(node, peer).run(
        "rping -s -p {port} -a 10.1.60.1 -C 3", "rping -c -p {port} -a 10.1.60.1 -C 3 -V", "cm"
    )
    node.run(
        """ip netns add box; ip link set guest netns box
        ip -n box address add 10.1.60.3/24 dev guest; ip -n box link set guest up"""
    )
    node.wait_until("ip netns exec box ping -c 1 -W 3 10.1.60.2")
    node.run("ip netns del box")
    node.wait_until("[ -e /sys/class/net/guest ]")


@on("rust,stock", full=(enhanced("rust,rust"),))
def test_a_child_that_is_made_with_fewer_cpus_carries_both_modes(pair):
    node, online = pair.server, "/sys/devices/system/cpu/cpu1/online"
    node.defer(f"echo 1 >{online}")
    node.run(f"echo 0 >{online}")
    set_partitions(node, "Few=0x0190,ipoib:ALL=full")
    add_children(pair, "few", 0x8190, "10.1.90")
    assert node.run("ls /sys/class/net/few/queues").stdout.split() == ["rx-0", "tx-0"]
    node.run(f"echo 1 >{online}")
    for mode in "datagram", "connected":
        for each in pair:
            each.run(f"ip link set few type ipoib mode {mode}")
        for cpu in range(2):
            node.wait_until(f"taskset -c {cpu} ping -c 1 -W 3 10.1.90.2")
        transfer(pair, MIB, "10.1.90.1")
    assert counters(node, "few")["connections_out"] == 1
