# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Exports storage from one node and attaches it to another, until the end of the test."""

import json

from .fabric import Fabric
from .node import Node, Pair
from .process import Result, wait_for

CONFIG = "/sys/kernel/config"
NQN = "nqn.2014-08.org.example:ibrs"
IQN = "iqn.2014-08.org.example:ibrs"


def load(node: Node, modules: str) -> None:
    node.run(f"modprobe -a {modules}")
    # Killed programs and closed connections hold a module for a little longer.
    node.after_test(lambda: node.wait_until(f"modprobe -r {modules}"))


def make_folder(node: Node, path: str) -> str:
    """Makes a configfs object that lasts as long as the test."""
    node.run(f"mkdir {path}")
    node.defer(f"rmdir {path}")
    return path


def make_link(node: Node, target: str, path: str) -> None:
    node.run(f"ln -s {target} {path}")
    node.defer(f"rm {path}")


def ram_disk(node: Node) -> str:
    node.run("modprobe brd rd_nr=1 rd_size=65536")
    node.defer("rmmod brd")
    return "/dev/ram0"


def find_disk(node: Node, pattern: str) -> str:
    def found() -> Result:
        return node.run(f"ls -d {pattern} && test -b /dev/$(basename {pattern})", check=False)

    wait_for(lambda: found().ok, f"a disk on {node}")
    return "/dev/" + found().stdout.strip().rsplit("/")[-1]


def protected_disk(node: Node) -> str:
    """A disk in RAM that keeps T10-DIF of type 1, and checks it at each read and write."""
    load(node, "sd_mod")
    node.run("modprobe scsi_debug dev_size_mb=32 dif=1 dix=1 delay=0")
    node.after_test(lambda: node.wait_until("rmmod scsi_debug"))
    return find_disk(node, "/sys/block/sd?")


def export_nvme(fabric: Fabric, target: Node, is_protected: bool = False) -> None:
    """On the debug kernel the export, and whatever the test did before it, lasts for the boot.

    Lockdep takes a listener's mutex for a connection's. So on either driver it can see a cycle in
    nvmet when the port is closed, and then turns itself off. test_storage.py closes it on a boot
    of its own.
    """
    is_kept = fabric.setup.kernel == "debug"
    if is_kept and target.succeeds(f"test -d {CONFIG}/nvmet/ports/1"):
        return
    disk = protected_disk(target) if is_protected else ram_disk(target)
    load(target, "nvmet_rdma")
    subsystem = make_folder(target, f"{CONFIG}/nvmet/subsystems/{NQN}")
    namespace = make_folder(target, f"{subsystem}/namespaces/1")
    port = make_folder(target, f"{CONFIG}/nvmet/ports/1")
    target.run(f"""
        echo 1 >{subsystem}/attr_allow_any_host
        echo {is_protected:d} >{subsystem}/attr_pi_enable
        printf {disk} >{namespace}/device_path
        echo 1 >{namespace}/enable
        cd {port}
        echo rdma >addr_trtype
        echo ipv4 >addr_adrfam
        echo {target.ip} >addr_traddr
        echo 4420 >addr_trsvcid
        echo {is_protected:d} >param_pi_enable
    """)
    make_link(target, subsystem, f"{port}/subsystems/{NQN}")
    if is_kept:
        fabric.keep_changes()


def connect_nvme(pair: Pair) -> str:
    target, initiator = pair
    load(initiator, "nvme_rdma")
    initiator.run(f"nvme connect -t rdma -a {target.ip} -s 4420 -n {NQN} --keep-alive-tmo=120")
    initiator.defer(f"nvme disconnect -n {NQN}")
    return find_disk(initiator, "/sys/block/nvme?n1")


def mount_nfs(pair: Pair) -> str:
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


def scsi_backstore(target: Node, is_protected: bool = False) -> str:
    disk = protected_disk(target) if is_protected else ram_disk(target)
    load(target, "target_core_iblock")
    adapter = make_folder(target, f"{CONFIG}/target/core/iblock_0")
    store = make_folder(target, f"{adapter}/disk")
    target.run(f"printf udev_path={disk} >{store}/control; echo 1 >{store}/enable")
    return store


def export_lun(target: Node, group: str, store: str) -> None:
    make_link(target, store, make_folder(target, f"{group}/lun/lun_0") + "/disk")


def connect_iser(pair: Pair, is_protected: bool = False) -> str:
    """Exports a disk of the server, and returns its path on the client."""
    target, initiator = pair
    store = scsi_backstore(target, is_protected)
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
        echo {is_protected:d} >attrib/t10_pi
        echo 1 >enable
    """)

    initiator.run(f"modprobe ib_iser pi_enable={is_protected:d}")
    load(initiator, "ib_iser sd_mod")
    initiator.run(f"echo InitiatorName={IQN}:initiator >/etc/iscsi/initiatorname.iscsi")
    daemon = initiator.spawn("iscsid --foreground")
    daemon.wait_until(lambda: "ISCSIADM" in initiator.read("/proc/net/unix"), "iscsid's socket")
    record = f"iscsiadm -m node -T {IQN} -p {target.ip} -I iser"
    initiator.run(f"{record} -o new; {record} --login")
    initiator.defer(f"{record} --logout; {record} -o delete")
    assert initiator.run("iscsiadm -m session").stdout.startswith("iser:")
    return find_disk(initiator, "/sys/block/sd?")


def verify(pair: Pair, path: str, size: int) -> None:
    """Writes random blocks and checks each one, then makes sure that RDMA carried them."""

    def ip_bytes() -> int:
        counts = pair.client.read(f"/sys/class/net/{pair.client.interface}/statistics/[rt]x_bytes")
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
