# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The kernel's ULPs: fio over each storage protocol, and RDS.

The server of a pairing is the target, and the client the initiator.
"""

import pytest

from harness import wait_for
from harness.faults import Log
from harness.marks import pairings
from harness.storage import (
    CONFIG,
    NQN,
    connect_nvme,
    export_lun,
    export_nvme,
    find_disk,
    load,
    make_folder,
    make_link,
    mount_nfs,
    scsi_backstore,
    verify,
)

MIB = 1 << 20
PORT = "/sys/class/infiniband/mlx5_0/ports/1"
IQN = "iqn.2014-08.org.example:ibrs"

both_roles = pairings("stock-stock", "rust-stock", "stock-rust")


@pairings("rust-stock", "stock-rust")
def test_nvme_briefly(fabric, pair):
    export_nvme(fabric, pair.server)
    verify(pair, connect_nvme(pair), 8 * MIB)


@pytest.mark.full
@both_roles
def test_nvme(fabric, pair):
    export_nvme(fabric, pair.server)
    verify(pair, connect_nvme(pair), 64 * MIB)


@pytest.mark.full
@pytest.mark.debug_too
@pairings("rust-stock")
def test_an_nvme_target_closes_its_port_under_a_connection(fabric, pair):
    target = pair.server
    # Lockdep may turn itself off: see export_nvme. KASAN and the leak scan carry on.
    fabric.spent = True
    log, link = Log(target), f"{CONFIG}/nvmet/ports/1/subsystems/{NQN}"
    export_nvme(fabric, target)
    before = target.stats()["objects"]["qp"]
    verify(pair, connect_nvme(pair), 2 * MIB)
    connected = target.stats()["objects"]["qp"]
    assert connected > before

    target.run(f"rm {link}")
    target.wait_until("! rdma resource show qp | grep -q nvmet_rdma")
    assert target.stats()["objects"]["qp"] < connected
    target.run(f"ln -s {CONFIG}/nvmet/subsystems/{NQN} {link}")
    if log.lines("possible circular locking dependency"):
        assert log.lines("handler_mutex") and log.lines(r"\[nvmet_rdma")
        fabric.allow_warning("possible circular locking dependency|Call Trace:", target)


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
    program = "python3 /src/tools/testing/programs/rds_echo.py"
    server = pair.server.spawn(f"{program} {pair.server.ip}")
    server.wait_for_output("bound")
    client = pair.client.run(f"{program} {pair.client.ip} {pair.server.ip}", timeout=600)
    assert "200 messages came back unchanged" in client.stdout
