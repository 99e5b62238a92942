# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Building for a user's kernel, and the parts of the installed commands that need no guest."""

import subprocess

import pytest

from harness import CHECKOUT
from qualification.privacy import scrub

RUSTC = "$(rustc --version)"
GOOD = {
    "RUST": "y",
    "INFINIBAND_USER_ACCESS": "m",
    "INFINIBAND_ON_DEMAND_PAGING": "y",
    "NET_DEVLINK": "y",
    "PAGE_POOL": "y",
    "RUSTC_VERSION_TEXT": RUSTC,
}


def in_root(script, *options):
    command = [CHECKOUT / "qemu/guest/enter", *options, "--", "bash", "-ec", script]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("release", "changes", "complaint"),
    [
        ("6.12.9+deb13-amd64", {}, "need Linux 7.3"),
        ("7.30.1", {}, "need Linux 7.3"),
        ("7.2.6", {"PREEMPT_RT": "y"}, "is a real-time kernel"),
        ("7.2.6", {}, "lacks the kernel's Rust crates"),
        ("7.3.1", {"RUST": "n"}, "built without Rust"),
        ("7.3.1", {"NET_DEVLINK": ""}, "built without devlink"),
        ("7.3.1", {"RUSTC_VERSION_TEXT": "rustc 1.99.0"}, "built by rustc 1.99.0, but here is"),
        ("7.3.1", {}, "lacks the kernel's Rust crates"),
    ],
)
def test_an_unfit_kernel_gets_one_message(release, changes, complaint):
    config = "\n".join(f'CONFIG_{name}="{value}"' for name, value in (GOOD | changes).items())
    result = in_root(
        "mkdir -p /tmp/tree/include/generated\n"
        f"echo '#define UTS_RELEASE \"{release}\"' >/tmp/tree/include/generated/utsrelease.h\n"
        f"cat >/tmp/tree/.config <<END\n{config}\nEND\n"
        "make -s KDIR=/tmp/tree"
    )
    message, make = result.stderr.splitlines()
    assert result.returncode and make.startswith("make: ***")
    assert complaint in message


@pytest.mark.parametrize(
    ("file", "text"), [("net/eth0/type", "1"), ("infiniband/mlx5_0/ports/1/link_layer", "Ethernet")]
)
def test_a_function_that_carries_ethernet_is_left_alone(file, text):
    result = in_root(
        f"cd /sys/bus/pci/devices/0000:3b:00.0; mkdir -p $(dirname {file}); echo {text} >{file}\n"
        "echo 0x15b3 >vendor; /src/tools/install/ibrs use rust 3b:00.0",
        *("--tmpfs", "/sys", "--dir", "/sys/bus/pci/devices/0000:3b:00.0"),
    )
    assert result.returncode == 1
    assert result.stderr == (
        "ibrs: 0000:3b:00.0 is in Ethernet mode, and is taken only with --ethernet\n"
    )


def test_the_installed_sources_of_the_checks_are_complete():
    result = in_root(
        "tools/install/install-files /tmp/stage; cd /tmp/stage/usr/lib/ibrs\n"
        "cc -D_GNU_SOURCE -MM testing/verbs-check/*.c benchmark/*.c"
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.full
def test_make_install_fills_a_folder():
    result = in_root(
        "mkdir /tmp/src; tar -c Makefile Kbuild Cargo.toml *.md LICENSE Documentation "
        "drivers include rust tools | tar -x -C /tmp/src\n"
        "make -s -C /tmp/src KDIR=/kernel/build >&2; ls /tmp/src/build/native/*_rs.ko >&2\n"
        "make -s -C /tmp/src install KDIR=/kernel/build DESTDIR=/tmp/stage >&2\n"
        "find /tmp/stage ! -type d"
    )
    assert result.returncode == 0, result.stderr
    for name in "mlx5_rs.ko", "ipoib_rs.ko", "sbin/ibrs\n", "70-ibrs.rules", "modprobe.d/ibrs.conf":
        assert name in result.stdout


@pytest.mark.parametrize(
    "words",
    ["", "rust", "fast 3b:00.0", "--force rust 3b:00.0", "rust a b", "--once --next-boot rust all"],
)
def test_wrong_words_get_the_usage(words):
    result = in_root(f"/src/tools/install/ibrs use {words}", "--tmpfs", "/sys")
    assert result.returncode == 2
    assert result.stderr.startswith("Usage: ibrs")


def test_a_report_keeps_nothing_that_identifies_a_site():
    private = [
        "0002:c903:0000:0010",
        "0x0002c90300000010",
        "fe80::2:c903:0:10",
        "80:00:02:08:fe:80:00:00:00:00:00:00:00:02:c9:03:00:00:00:10",
        "192.0.2.1",
        "Node7.example.org",
    ]
    public = "mlx5_rs 0000:01:00.0: firmware 12.21.2010, syndrome 0x1234abcd"
    report = {"log": [f"{public} (peer {text})" for text in private], "count": 3}
    hidden = ["[address]"] * 5 + ["[host]"]
    expected = {"log": [f"{public} (peer {mark})" for mark in hidden], "count": 3}
    assert scrub(report, ["node7", "node7.example.org"]) == expected
