# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The binary packages: their signatures, an upgrade to them, and nodes without a compiler.

With --keep-fabric the root stays in build/test/binary, and the next run takes it as it is.
"""

import json
import shutil
import subprocess

import pytest

from harness import CHECKOUT, Setup

from .roots import (
    APT,
    FOLDERS,
    OTHER,
    OURS,
    QUIETEN,
    SLOW,
    booted,
    chroot,
    connect,
    copy_root,
    driver,
    finish_booting,
    ipoib,
    run,
)

pytestmark = pytest.mark.full

FOLDER = FOLDERS / "binary"
RELEASED = "8b373eb"
TRAILER = b"~Module signature appended~\n"


def version():
    return run(CHECKOUT / "tools/install/version").strip()


def on_builder(script):
    """Runs a script on a build host, whose home is FOLDER."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    return run(
        *("env", "IBRS_PACKAGES=openssl rpm", CHECKOUT / "qemu/guest/enter"),
        *("--bind", FOLDER, "/mnt", "--setenv", "HOME", "/mnt", "--tmpfs", "/var/tmp"),
        *("--setenv", "IBRS_VERSION", version(), "--", "bash", "-ec", script),
    )


@pytest.fixture(scope="module")
def debs():
    on_builder("""
        rm -rf /mnt/debs; mkdir /mnt/debs
        make -s binary-deb KDIR=/kernel/build >/tmp/paths; cp $(cat /tmp/paths) /mnt/debs
    """)
    return FOLDER / "debs"


def assert_signed(unpacked):
    """Checks each module against the certificate that comes with it, and sees a change noticed."""
    modules = sorted(unpacked.glob("usr/lib/modules/*/updates/ibrs/*"))
    assert [module.name for module in modules] == ["ipoib_rs.ko", "mlx5_rs.ko"]
    for module in modules:
        data = module.read_bytes()
        assert data.endswith(TRAILER)
        end = len(data) - len(TRAILER) - 12
        start = end - int.from_bytes(data[end + 8 : end + 12])
        assert f"version={version()}\0".encode() in data[:start]
        (unpacked / "signature").write_bytes(data[start:end])
        (unpacked / "intact").write_bytes(data[:start])
        (unpacked / "changed").write_bytes(data[:start] + b"x")
        passed = on_builder(f"""
            cd /mnt/{unpacked.name}; openssl x509 -in usr/share/ibrs/*.der -out pem
            for file in intact changed; do
                if openssl cms -verify -binary -inform DER -in signature -content $file \\
                    -certfile pem -CAfile pem -purpose any &>/dev/null; then echo $file; fi
            done
        """)
        assert passed.split() == ["intact"]


def test_the_modules_are_signed_with_a_key_that_stays_private(debs):
    on_builder(f"cd /mnt; rm -rf deb; for file in {debs.name}/*; do dpkg -x $file deb; done")
    assert_signed(FOLDER / "deb")
    key = FOLDER / ".config/ibrs/signing.key"
    assert key.stat().st_mode & 0o077 == 0
    files = [file for file in (FOLDER / "deb").rglob("*") if file.is_file()]
    assert not any(b"PRIVATE KEY" in file.read_bytes() for file in files)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [("SIGN_KEY=a", "give both"), ("SIGN_KEY=Kbuild SIGN_CERT=Kbuild", "cannot sign with")],
)
def test_a_bad_key_is_refused(options, complaint):
    assert complaint in on_builder(f"! make -s binary-deb KDIR=/kernel/build {options}")


def test_the_rpms_hold_what_the_debs_do(debs):
    """Debian's rpm knows none of the packages that the spec needs for building."""
    listings = on_builder(f"""
        rm -rf build/rpm /mnt/rpm; mkdir /mnt/rpm
        make -s binary-rpm KDIR=/kernel/build RPMBUILD=--nodeps &>/tmp/log || cat /tmp/log
        for file in build/rpm/*/*.rpm; do rpm2cpio $file | cpio -id --quiet -D /mnt/rpm; done
        (cd /mnt/rpm; find ./usr ! -type d ! -path '*/.build-id/*'); echo ---
        for file in /mnt/{debs.name}/*; do dpkg --fsys-tarfile $file | tar -t | grep -v '/$'; done
    """)
    rpm, deb = (sorted(listing.split()) for listing in listings.split("---"))
    assert rpm == deb and "./usr/sbin/ibrs" in rpm
    assert_signed(FOLDER / "rpm")


def upgrade(root, debs):
    """From the released package to the new one, back, and then to the binary ones."""
    old = FOLDER / "released"
    shutil.rmtree(old, ignore_errors=True)
    old.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASED], cwd=CHECKOUT)
    subprocess.run(["tar", "-x"], input=archive, cwd=old, check=True)
    copy_root(root)
    shutil.copytree(debs, root / "debs")
    for name, tree in ("old", old), ("new", CHECKOUT):
        shutil.copy(tree / run(tree / "tools/install/make-deb").strip(), root / f"{name}.deb")
    chroot(
        root,
        f"""
        note() {{ echo $(ls /etc/ibrs/cards) $(ibrs --version 2>/dev/null) >>/history; }}
        # Without headers, DKMS builds nothing. test_package.py sees it build.
        rm /usr/lib/modules/*/build
        {APT} update
        {APT} install /old.deb; install -D /dev/null /etc/ibrs/cards/{OURS}; note
        {APT} install /new.deb; note
        {APT} install --allow-downgrades /old.deb
        {APT} install /debs/*.deb; note
        {APT} purge ibrs-dkms dkms 'gcc' gcc-14 'cpp*' 'clang*' 'binutils*' 'rustc*' 'lld*'; note
        {QUIETEN}
        """,
    )


@pytest.fixture(scope="module")
def root(pytestconfig, request):
    keep, root = pytestconfig.getoption("--keep-fabric"), FOLDER / "root"
    if not (keep and (root / "etc/.updated").exists()):
        shutil.rmtree(root, ignore_errors=True)
        upgrade(root, request.getfixturevalue("debs"))
    yield root
    if not keep:
        shutil.rmtree(root)


def test_an_upgrade_keeps_the_chosen_cards(root):
    history = (root / "history").read_text().splitlines()
    assert history == [OURS, *[f"{OURS} ibrs {version()}"] * 3]


def test_nodes_without_a_compiler_boot_to_traffic_and_qualify(root):
    with booted(FOLDER / "fabric", Setup("none,none", cards="2,1"), f"--root={root}") as fabric:
        node, peer = fabric.nodes
        for compiler in "cc", "gcc", "gcc-14", "clang-19", "rustc", "as", "ld":
            assert not node.succeeds(f"command -v {compiler}")
        connect(node, peer)
        assert (driver(node, OURS), driver(node, OTHER)) == ("mlx5_rs", "mlx5_core")
        assert (driver(peer, OURS), ipoib(node), ipoib(peer)) == ("mlx5_rs", "ipoib_rs", "ipoib_rs")
        assert "ibrs module signing key" in node.run("modinfo -F signer mlx5_rs").stdout
        node.run(f"ibrs-qualify {OURS} --quick --yes --output /share/report.json", SLOW)
        report = json.loads(node.read("/share/report.json"))
        assert (report["format"], report["version"]) == (
            1,
            node.read("/sys/module/mlx5_rs/version"),
        )
        for results in report["drivers"]["stock"], report["drivers"]["rust"]:
            assert set(results["checks"].values()) == {"ok"}


def test_one_image_serves_nodes_with_different_cards(root):
    image = root.with_name("image")
    shutil.rmtree(image, ignore_errors=True)
    run("cp", "-al", root, image)
    for words in "stock all", "rust all", "--ethernet rust mlx5_1":
        chroot(image, f"ibrs use --next-boot {words}")
    setup = Setup("none,none", cards="1,2", profile="cx6,cx6-eth")
    with booted(FOLDER / "image-fabric", setup, f"--root={image}") as fabric:
        node, other = fabric.nodes
        for each in fabric.nodes:
            finish_booting(each)
        node.wait_until("test -d /sys/module/ipoib_rs")
        assert driver(node, OURS) == "mlx5_rs"
        assert (driver(other, OURS), driver(other, OTHER)) == ("mlx5_core", "mlx5_rs")
        other.wait_until("test -d /sys/module/ib_ipoib")
    shutil.rmtree(image)
