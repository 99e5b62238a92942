# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The kernel's ULPs: fio over each storage protocol, and RDS.

The server of a pairing is the target, and the client the initiator.
"""

import pytest

from harness import wait_for
from harness.faults import Log
from harness.features import BOTH
from harness.marks import pairings
from harness.storage import (
    CONFIG,
    NQN,
    connect_iser,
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
    verify(pair, connect_iser(pair), 64 * MIB)


def verify_protected(pair, disk, guard):
    """First the kernel makes and checks the protection information, and then the card does."""
    integrity = f"/sys/block/{disk.removeprefix('/dev/')}/integrity"
    assert pair.client.read(f"{integrity}/format") == f"T10-DIF-TYPE1-{guard}"
    assert all(node.stats()["objects"]["psv"] for node in pair)
    for by_kernel in 1, 0:
        pair.client.run(f"cd {integrity}; echo {by_kernel} | tee write_generate read_verify")
        verify(pair, disk, 4 * MIB)


def write_block(node, disk, text, ref_tag=5):
    """Writes `text` and zeros to block 5, with the guard of a block of zeros."""
    check_guard_and_ref_tag = 0b101 << 26
    return node.run(
        f"""
        cd /tmp; printf '{text}' >block; truncate -s 512 block
        printf '\\0\\0\\0\\0\\0\\0\\0\\{ref_tag:o}' >tuple
        taskset 1 nvme io-passthru {disk} --opcode=1 --namespace-id=1 --write --cdw10=5 --cdw14=5 \\
            --cdw12={check_guard_and_ref_tag} --input-file=block --data-len=512 \\
            --metadata=tuple --metadata-len=8
        """,
        check=False,
    )


@pytest.mark.full
@BOTH.pair
def test_nvme_with_t10_dif(fabric, pair):
    # On the debug kernel the export stays.
    fabric.spent |= fabric.setup.kernel == "debug"
    export_nvme(fabric, pair.server, is_protected=True)
    host, disk, logs = pair.client, connect_nvme(pair), [Log(node) for node in pair]
    verify_protected(pair, disk, "CRC")
    assert not any(log.lines("PI error") for log in logs)

    # The same MRs serve each write, so each must be ready for another error.
    for _ in range(3):
        assert write_block(host, disk, "").ok
        assert "Guard Check Error" in write_block(host, disk, "corrupt").output
    assert "Reference Tag Check Error" in write_block(host, disk, "", ref_tag=6).output
    for log in logs:
        assert len(log.lines("PI error found type 0")) == 3
        assert len(log.lines("PI error found type 1 expected 0x5 vs actual 0x6")) == 1
    host.run(f"dd if={disk} iflag=direct skip=5 count=1 | cmp -n 512 - /dev/zero")


@pytest.mark.full
@BOTH.pair
def test_iser_with_t10_dif(pair):
    # The initiator's card turns IP checksums in memory into CRCs on the wire.
    verify_protected(pair, connect_iser(pair, is_protected=True), "IP")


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
