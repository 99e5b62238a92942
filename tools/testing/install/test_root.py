# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What `ibrs use` finds beneath a root file system, in made-up trees of /proc and /sys."""

import pytest

from cards.root import Need, needs

CARD, LOCAL = "0000:3b:00.0", "0000:00:17.0"
NFS = "0:40 / {} rw - nfs4 head:/root rw,clientaddr=192.0.2.2,addr=192.0.2.1"
SERVER = Need("/", server="192.0.2.1")
SRP = f"sys/devices/pci0000:3a/{CARD}/host7/target7:0:0/7:0:0:0/block/sdb"
SATA = f"sys/devices/pci0000:00/{LOCAL}/ata1/host0/target0:0:0/0:0:0:0/block/sda"
SESSION = "sys/devices/platform/host3/session1"
CONNECTION = "connection1:0/iscsi_connection/connection1:0"
VIRTUAL = "sys/devices/virtual"

# Each has its mounts, its files, its links, and what it needs.
MACHINES = {
    "local root, NFS home": (
        ["8:0 / / rw - ext4 /dev/sda rw", NFS.format("/home")],
        {f"{SATA}/size": ""},
        {"sys/dev/block/8:0": SATA},
        {Need("/", function=LOCAL), Need("/usr", function=LOCAL)},
    ),
    "NFS over the initramfs": (["0:2 / / rw - rootfs rootfs rw", NFS.format("/")], {}, {}, SERVER),
    "NFS for /usr alone": (
        ["0:2 / / rw - tmpfs tmpfs rw", NFS.format("/usr")],
        {},
        {},
        {Need("/usr", server="192.0.2.1")},
    ),
    "NFS over IPv6": (
        ["0:40 / / rw - nfs4 [2001:db8::1]:/root rw,addr=2001:db8::1"],
        {},
        {},
        Need("/", server="2001:db8::1"),
    ),
    "Lustre": (["0:40 / / rw - lustre 192.0.2.1@o2ib:/fs rw"], {}, {}, SERVER),
    "a partition on SRP": (
        ["8:17 / / rw shared:1 - xfs /dev/sdb1 rw"],
        {f"{SRP}/sdb1/partition": "1"},
        {"sys/dev/block/8:17": f"{SRP}/sdb1"},
        Need("/", function=CARD),
    ),
    "LVM on iSCSI": (
        ["253:0 / / rw - ext4 /dev/mapper/root rw"],
        {
            f"{SESSION}/{CONNECTION}/persistent_address": "192.0.2.1",
            f"{SESSION}/target3:0:0/3:0:0:0/block/sdc/size": "",
        },
        {
            "sys/dev/block/253:0": f"{VIRTUAL}/block/dm-0",
            f"{VIRTUAL}/block/dm-0/slaves/sdc": f"{SESSION}/target3:0:0/3:0:0:0/block/sdc",
        },
        SERVER,
    ),
    "the second disk of a btrfs": (
        ["0:30 /@ / rw - btrfs /dev/vda rw"],
        {f"{SRP}/size": "", f"{VIRTUAL}/block/vda/size": ""},
        {"sys/fs/btrfs/id/devices/vda": f"{VIRTUAL}/block/vda", "sys/fs/btrfs/id/devices/sdb": SRP},
        Need("/", function=CARD),
    ),
    "an overlay on an image on NFS": (
        [
            r"0:50 / / rw - overlay overlay rw,lowerdir=/run/my\040image,upperdir=/run/rw",
            "0:20 / /run rw - tmpfs tmpfs rw",
            r"7:0 / /run/my\040image ro - squashfs /dev/loop0 ro",
            NFS.format("/run/medium"),
        ],
        {
            f"{VIRTUAL}/block/loop0/loop/backing_file": "/run/medium/root.img",
            **dict.fromkeys(["run/medium/root.img", "run/my image/etc", "run/rw/etc"], ""),
        },
        {"sys/dev/block/7:0": f"{VIRTUAL}/block/loop0"},
        SERVER,
    ),
    "an overlay on NFS that is out of sight": (
        ["0:50 / / rw - overlay overlay rw,lowerdir=/lower", NFS.format("/home")],
        {
            "proc/1/net/nfsfs/volumes": "NV SERVER PORT DEV FSID FSC\n"
            "v4 c0000201 801 0:39 0:0 no\nv4 c0000209 801 0:40 0:0 no"
        },
        {},
        SERVER,
    ),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_the_root_is_followed_to_its_server_or_its_card(tmp_path, machine):
    mounts, files, links, expected = MACHINES[machine]
    table = "".join(f"1 1 {mount}\n" for mount in mounts)
    for name, text in {**files, "usr/bin": "", "proc/1/mountinfo": table}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name, target in {**links, "proc/1/root": "."}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(tmp_path / target)
    if isinstance(expected, Need):
        expected = {expected, Need("/usr", expected.server, expected.function)}
    assert needs(tmp_path) == expected
