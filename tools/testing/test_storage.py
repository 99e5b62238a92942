# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The kernel's own users of the verbs: fio over each storage protocol, and RDS.

The server of a pairing is the target, and the client the initiator.
"""

import json

import pytest

from harness import wait_for
from harness.marks import pairings

MIB = 1 << 20
CONFIG = "/sys/kernel/config"
PORT = "/sys/class/infiniband/mlx5_0/ports/1"
NQN = "nqn.2014-08.org.example:ibrs"
IQN = "iqn.2014-08.org.example:ibrs"

both_roles = pairings("stock-stock", "rust-stock", "stock-rust")


def load(node, modules):
    node.run(f"modprobe -a {modules}")
    # Killed programs and closed connections hold a module for a little longer.
    node.after_test(lambda: node.wait_until(f"modprobe -r {modules}"))


def make_folder(node, path):
    """Makes a configfs object that lasts as long as the test."""
    node.run(f"mkdir {path}")
    node.defer(f"rmdir {path}")
    return path


def make_link(node, target, path):
    node.run(f"ln -s {target} {path}")
    node.defer(f"rm {path}")


def ram_disk(node):
    node.run("modprobe brd rd_nr=1 rd_size=65536")
    node.defer("rmmod brd")
    return "/dev/ram0"


def find_disk(node, pattern):
    def found():
        return node.run(f"ls -d {pattern} && test -b /dev/$(basename {pattern})", check=False)

    wait_for(lambda: found().ok, f"a disk on {node}")
    return "/dev/" + found().stdout.strip().rsplit("/")[-1]


def verify(pair, path, size):
    """Writes random blocks and checks each one, then makes sure that RDMA carried them."""

    def ip_bytes():
        counts = pair.client.read("/sys/class/net/ib0/statistics/[rt]x_bytes")
        return sum(map(int, counts.split()))

    before = ip_bytes()
    # Buffers that start inside a page need a first-byte offset in their registration.
    fio = pair.client.run(
        f"fio --name=verify --filename={path} --size={size} --direct=1 --rw=randwrite"
        " --bsrange=4k-1m --ioengine=libaio --iodepth=8 --iomem_align=512 --thread"
        " --verify=crc32c --verify_fatal=1 --verify_state_save=0 --output-format=json",
        timeout=600,
    )
    (job,) = json.loads(fio.stdout)["jobs"]
    assert job["error"] == 0
    assert job["read"]["io_bytes"] == job["write"]["io_bytes"] > 0.9 * size
    assert ip_bytes() - before < size / 10


def export_nvme(fabric, target):
    """On the debug kernel the export, and whatever the test did before it, lasts for the boot.

    Lockdep takes a listener's mutex for a connection's. So on either driver it can see a cycle in
    nvmet when the port is closed, and then turns itself off.
    """
    is_kept = fabric.setup.kernel == "debug"
    if is_kept and target.succeeds(f"test -d {CONFIG}/nvmet/ports/1"):
        return
    disk = ram_disk(target)
    load(target, "nvmet_rdma")
    subsystem = make_folder(target, f"{CONFIG}/nvmet/subsystems/{NQN}")
    namespace = make_folder(target, f"{subsystem}/namespaces/1")
    port = make_folder(target, f"{CONFIG}/nvmet/ports/1")
    target.run(f"""
        echo 1 >{subsystem}/attr_allow_any_host
        printf {disk} >{namespace}/device_path
        echo 1 >{namespace}/enable
        cd {port}
        echo rdma >addr_trtype
        echo ipv4 >addr_adrfam
        echo {target.ip} >addr_traddr
        echo 4420 >addr_trsvcid
    """)
    make_link(target, subsystem, f"{port}/subsystems/{NQN}")
    if is_kept:
        fabric.keep_changes()


def connect_nvme(pair):
    target, initiator = pair
    load(initiator, "nvme_rdma")
    initiator.run(f"nvme connect -t rdma -a {target.ip} -s 4420 -n {NQN} --keep-alive-tmo=120")
    initiator.defer(f"nvme disconnect -n {NQN}")
    return find_disk(initiator, "/sys/block/nvme?n1")


def scsi_backstore(target):
    disk = ram_disk(target)
    load(target, "target_core_iblock")
    adapter = make_folder(target, f"{CONFIG}/target/core/iblock_0")
    store = make_folder(target, f"{adapter}/disk")
    target.run(f"printf udev_path={disk} >{store}/control; echo 1 >{store}/enable")
    return store


def export_lun(target, group, store):
    make_link(target, store, make_folder(target, f"{group}/lun/lun_0") + "/disk")


@pairings("rust-stock", "stock-rust")
def test_nvme_briefly(fabric, pair):
    export_nvme(fabric, pair.server)
    verify(pair, connect_nvme(pair), 8 * MIB)


@pytest.mark.full
@both_roles
def test_nvme(fabric, pair):
    export_nvme(fabric, pair.server)
    verify(pair, connect_nvme(pair), 64 * MIB)


def mount_nfs(pair):
    """Mounts a folder of the server over RDMA until the test ends, and returns the mount point."""
    server, client = pair
    load(server, "nfsd rpcrdma")
    server.run("mkdir -p /tmp/export; mount -t nfsd nfsd /proc/fs/nfsd")
    server.defer("umount --lazy /proc/fs/nfsd; rm -r /tmp/export")
    server.run(f"exportfs -o rw,fsid=0,insecure,no_root_squash {client.ip}:/tmp/export")
    server.defer("exportfs -ua; exportfs -f")
    server.spawn("rpc.mountd --foreground --no-nfs-version 3")
    server.run("rpc.nfsd --no-nfs-version 3 --rdma=20049 --grace-time 10 2")
    server.defer("rpc.nfsd 0")

    load(client, "nfsv4 rpcrdma")
    client.run(f"mount -t nfs4 -o rdma,port=20049 {server.ip}:/ /mnt")
    client.defer("! mountpoint -q /mnt || umount /mnt")
    assert "proto=rdma" in client.read("/proc/mounts")
    return "/mnt"


@pytest.mark.full
@both_roles
def test_nfs(pair):
    verify(pair, f"{mount_nfs(pair)}/file", 64 * MIB)


@pytest.mark.full
@both_roles
def test_srp(pair):
    target, initiator = pair
    store = scsi_backstore(target)
    load(target, "ib_srpt")
    gid, initiator_gid = (node.read(f"{PORT}/gids/0").replace(":", "") for node in pair)
    port = make_folder(target, make_folder(target, f"{CONFIG}/target/srpt") + f"/0x{gid}")
    group = make_folder(target, f"{port}/tpgt_1")
    export_lun(target, group, store)
    access = make_folder(target, f"{group}/acls/0x{initiator_gid[16:]:0>32}")
    make_link(target, f"{group}/lun/lun_0", make_folder(target, f"{access}/lun_0") + "/disk")
    target.run(f"echo 1 >{group}/enable")
    target.defer(f"echo 0 >{group}/enable")

    load(initiator, "ib_srp sd_mod")
    found = wait_for(lambda: initiator.run("ibsrpdm -c").stdout.strip(), "the SRP target")
    initiator.run(f"echo {found} >/sys/class/infiniband_srp/srp-mlx5_0-1/add_target")
    verify(pair, find_disk(initiator, "/sys/block/sd?"), 64 * MIB)


@pytest.mark.full
@both_roles
def test_iser(pair):
    target, initiator = pair
    store = scsi_backstore(target)
    load(target, "ib_isert")
    name = make_folder(target, make_folder(target, f"{CONFIG}/target/iscsi") + f"/{IQN}")
    group = make_folder(target, f"{name}/tpgt_1")
    export_lun(target, group, store)
    portal = make_folder(target, f"{group}/np/{target.ip}:3260")
    target.run(f"""
        echo 1 >{portal}/iser
        cd {group}
        echo 0 >attrib/authentication
        echo 0 >attrib/demo_mode_write_protect
        echo 1 >attrib/generate_node_acls
        echo 1 >enable
    """)

    load(initiator, "ib_iser sd_mod")
    initiator.run(f"echo InitiatorName={IQN}:initiator >/etc/iscsi/initiatorname.iscsi")
    daemon = initiator.spawn("iscsid --foreground")
    daemon.wait_until(lambda: "ISCSIADM" in initiator.read("/proc/net/unix"), "iscsid's socket")
    record = f"iscsiadm -m node -T {IQN} -p {target.ip} -I iser"
    initiator.run(f"{record} -o new; {record} --login")
    initiator.defer(f"{record} --logout; {record} -o delete")
    assert initiator.run("iscsiadm -m session").stdout.startswith("iser:")
    verify(pair, find_disk(initiator, "/sys/block/sd?"), 64 * MIB)


@pytest.mark.full
@both_roles
def test_rds(fabric, pair):
    # Unloading rds_rdma after traffic makes the kernel warn of leaks, on the stock driver too.
    fabric.spent = True
    for node in pair:
        node.run("modprobe rds_rdma")
    program = "python3 /src/tools/testing/rds_echo.py"
    server = pair.server.spawn(f"{program} {pair.server.ip}")
    server.wait_for_output("bound")
    client = pair.client.run(f"{program} {pair.client.ip} {pair.server.ip}", timeout=600)
    assert "200 messages came back unchanged" in client.stdout
