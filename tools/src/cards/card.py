# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""One ConnectX function: what it is, and who uses it."""

import json
from dataclasses import dataclass
from pathlib import Path

from .shell import HERE, Failure, Host, wait_for

PCI = Path("/sys/bus/pci/devices")
DRIVERS = {"stock": "mlx5_core", "rust": "mlx5_rs"}
IPOIB = {"stock": "ib_ipoib", "rust": "ipoib_rs"}
# Kernel users that come and go with the device.
INFRASTRUCTURE = {"ib_core", "mlx5_ib", "mlx5_rs", *IPOIB.values()}


def _read(path: Path) -> str:
    return path.read_text().strip()


def _only(folder: Path) -> Path | None:
    return next(folder.glob("*"), None)


def loaded_ipoib() -> str | None:
    return next((name for name in IPOIB.values() if Path("/sys/module", name).exists()), None)


def _any_is_open(files: set[str]) -> bool:
    links = HERE.run("find /proc/[0-9]*/fd -type l -printf '%l\\n' 2>/dev/null || true").stdout
    return not files.isdisjoint(links.splitlines())


@dataclass(frozen=True)
class Card:
    address: str

    @staticmethod
    def all() -> list["Card"]:
        return [Card(f.name) for f in sorted(PCI.iterdir()) if _read(f / "vendor") == "0x15b3"]

    @staticmethod
    def find(address: str | None) -> "Card":
        found = [
            card.address
            for card in Card.all()
            if address in (None, card.address, card.address.removeprefix("0000:"))
        ]
        if len(found) > 1:
            raise Failure(f"name one of these cards: {', '.join(found)}")
        if not found:
            raise Failure(f"there is no ConnectX card{f' at {address}' if address else ''}")
        return Card(found[0])

    @property
    def folder(self) -> Path:
        return PCI / self.address

    @property
    def driver(self) -> str | None:
        link = self.folder / "driver"
        return link.resolve().name if link.exists() else None

    @property
    def device(self) -> Path:
        device = _only(self.folder / "infiniband")
        if not device:
            raise Failure(f"{self.address} has no RDMA device")
        return device

    def identity(self) -> dict[str, str]:
        pci = "vendor", "device", "revision", "subsystem_vendor", "subsystem_device"
        facts = {name: _read(self.folder / name) for name in pci}
        for name in "board_id", "hca_type", "fw_ver", "ports/1/rate":
            facts[Path(name).name] = _read(self.device / name)
        return facts

    def capabilities(self) -> dict[str, str]:
        """The capability pages, in hexadecimal. Only our driver shows them."""
        folder = Path(f"/sys/kernel/debug/mlx5_rs-{self.address}")
        return {
            kind: (folder / f"{kind}_caps").read_bytes().hex() for kind in ("general", "atomic")
        }

    def guids(self) -> set[str]:
        gids = self.folder.glob("infiniband/*/ports/*/gids/0")
        return {_read(gid).replace(":", "")[-16:] for gid in gids}

    def users(self) -> set[str]:
        """The programs and modules that a move would disturb."""
        users = set()
        if (self.folder / "virtfn0").exists():
            users.add("virtual functions")
        if _only(self.folder / "infiniband"):
            for kind in "ctx", "pd":
                listing = HERE.run(f"rdma -j resource show {kind} dev {self.device.name}").stdout
                owners = (each.get("comm", "a program") for each in json.loads(listing or "[]"))
                users |= {owner.strip("[]") for owner in owners}
            if _any_is_open({f"/dev/infiniband/{n.name}" for n in self.folder.glob("*_mad/*")}):
                users.add("a subnet manager or a diagnostic tool")
        return users - INFRASTRUCTURE

    def wait_until_active(self) -> None:
        state = self.device / "ports/1/state"
        wait_for(lambda: "ACTIVE" in _read(state), "a subnet manager to activate the port")

    def alone(self) -> Host:
        """This node, where a program sees no other RDMA device."""
        verbs = _only(self.folder / "infiniband_verbs")
        if not verbs:
            raise Failure("ib_uverbs is not loaded")
        hide = "mount -t tmpfs none /dev/infiniband"
        for node in filter(Path.exists, [verbs, Path("/sys/class/misc/rdma_cm")]):
            numbers = _read(node / "dev").replace(":", " ")
            hide += f"; mknod /dev/infiniband/{node.name} c {numbers}"
        return Host(wrap=lambda script: ["unshare", "-m", "sh", "-ec", f"{hide}; {script}"])
