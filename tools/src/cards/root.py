# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Follows the system's own file systems down to the servers and PCI functions beneath them."""

import ipaddress
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

SYSTEM = "/", "/usr"
_FUNCTION = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_LAYERS = re.compile(r"(?:^|,)(?:lowerdir\+?|upperdir|datadir\+)=([^,]*)")


@dataclass(frozen=True)
class Need:
    """A mount point needs a server, by its IP address, or a PCI function."""

    mount: str
    server: str = ""
    function: str = ""


@dataclass(frozen=True)
class _Mount:
    device: str
    point: str
    kind: str
    source: str
    options: str

    @staticmethod
    def parse(line: str) -> "_Mount":
        left, right = (
            [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), word) for word in half]
            for half in (half.split(" ") for half in line.split(" - ", 1))
        )
        return _Mount(left[2], left[4], *right[:3])


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _addresses(text: str) -> Iterator[str]:
    for word in re.findall(r"\d+(?:\.\d+){3}|[0-9a-f]*(?::[0-9a-f]*){2,}", text):
        with suppress(ValueError):
            yield str(ipaddress.ip_address(word))


class _Walk:
    """The storage beneath one mount point, as one process sees it."""

    def __init__(self, top: Path, process: str, point: str) -> None:
        self._top = top
        self._process = top / "proc" / process
        self._point = point
        self._mounts = list(map(_Mount.parse, _text(self._process / "mountinfo").splitlines()))
        self._seen: set[_Mount] = set()

    def _servers(self, text: str) -> Iterator[Need]:
        return (Need(self._point, server=address) for address in _addresses(text))

    def file(self, path: str) -> Iterator[Need]:
        if not (self._process / "root" / path.lstrip("/")).exists():
            yield from self._hidden_nfs()
            return
        above = [mount for mount in self._mounts if PurePath(path).is_relative_to(mount.point)]
        # Of two mounts on one point, the later covers the earlier.
        mount = max(reversed(above), key=lambda mount: len(mount.point), default=None)
        if mount and mount not in self._seen:
            self._seen.add(mount)
            yield from self._mount(mount)

    def _hidden_nfs(self) -> Iterator[Need]:
        """What an initramfs has mounted for an overlay or an image can be left out of sight."""
        visible = {mount.device for mount in self._mounts}
        for line in _text(self._process / "net/nfsfs/volumes").splitlines()[1:]:
            _, server, _, device = line.split()[:4]
            if device not in visible:
                yield from self._servers(str(ipaddress.ip_address(bytes.fromhex(server))))

    def _mount(self, mount: _Mount) -> Iterator[Need]:
        if mount.kind == "overlay":
            for path in filter(None, ":".join(_LAYERS.findall(mount.options)).split(":")):
                yield from self.file(path)
        elif (disk := self._top / "sys/dev/block" / mount.device).exists():
            yield from self._disk(disk)
        elif mount.kind == "btrfs":
            name = (self._top / mount.source.lstrip("/")).resolve().name
            for member in self._top.glob(f"sys/fs/btrfs/*/devices/{name}"):
                for disk in member.parent.iterdir():
                    yield from self._disk(disk)
        else:
            # NFS and SMB have an option for it. Lustre, Ceph and 9P have it in the source.
            options = re.findall(r"\b(?:mon_)?addr=([^,]*)", mount.options)
            yield from self._servers(" ".join([mount.source, *options]))

    def _disk(self, link: Path) -> Iterator[Need]:
        disk = link.resolve()
        if (disk / "partition").exists():
            disk = disk.parent
        for lower in disk.glob("slaves/*"):
            yield from self._disk(lower)
        if image := _text(disk / "loop/backing_file"):
            yield from self.file(image)
        # An SRP or iSER host is a child of its card.
        yield from (Need(self._point, function=f) for f in disk.parts if _FUNCTION.fullmatch(f))
        for session in filter(lambda folder: folder.name.startswith("session"), disk.parents):
            for portal in session.glob("connection*/iscsi_connection/*/persistent_address"):
                yield from self._servers(_text(portal))
        # The device of an NVMe disk is its controller, or a subsystem with a link to each.
        for controller in disk / "device", *disk.glob("device/nvme*"):
            for target in re.findall(r"\btraddr=([^,]*)", _text(controller / "address")):
                yield from self._servers(target)


def needs(top: Path = Path("/")) -> set[Need]:
    """Init's view counts too, since this process may be in a chroot."""
    return {
        need
        for process in ("self", "1")
        for point in SYSTEM
        for need in _Walk(top, process, point).file(point)
    }
