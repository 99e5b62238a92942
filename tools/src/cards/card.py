# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""One ConnectX function: what it is, and who uses it."""

import functools
import json
import platform
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from .shell import HERE, Failure, Host, wait_for

PCI = Path("/sys/bus/pci/devices")
DRIVERS = {"stock": "mlx5_core", "rust": "mlx5_rs"}
IPOIB = {"stock": "ib_ipoib", "rust": "ipoib_rs"}
# ConnectX-4 Lx with its virtual function, -6 Dx and -6 Lx.
ETHERNET_ONLY = {"15b3:1015", "15b3:1016", "15b3:101d", "15b3:101f"}
# Kernel users that come and go with the device.
INFRASTRUCTURE = {"ib_core", "mlx5_ib", "mlx5_rs", *IPOIB.values()}


def _read(path: Path) -> str:
    return path.read_text().strip()


def _optional(path: Path) -> str:
    try:
        return _read(path)
    except OSError:
        return ""


def _only(folder: Path) -> Path | None:
    return next(folder.glob("*"), None)


def loaded_ipoib() -> str | None:
    return next((name for name in IPOIB.values() if Path("/sys/module", name).exists()), None)


@functools.cache
def aliases() -> list[str]:
    """The patterns of the functions that mlx5_rs binds. There are none if this kernel lacks it."""
    return HERE.run("modinfo -F alias mlx5_rs 2>/dev/null || true").stdout.split()


def _any_is_open(files: set[str]) -> bool:
    links = HERE.run("find /proc/[0-9]*/fd -type l -printf '%l\\n' 2>/dev/null || true").stdout
    return not files.isdisjoint(links.splitlines())


@dataclass(frozen=True)
class Card:
    address: str

    @staticmethod
    def all() -> list["Card"]:
        """An image that is being built may have no /sys."""
        return [Card(f.name) for f in sorted(PCI.glob("*")) if _optional(f / "vendor") == "0x15b3"]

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
    def override(self) -> str:
        return _optional(self.folder / "driver_override").replace("(null)", "")

    @property
    def pci_id(self) -> str:
        return f"15b3:{_optional(self.folder / 'device').removeprefix('0x')}"

    @property
    def is_mlx5(self) -> bool:
        """The vendor also makes bridges, switches, and the older cards of mlx4."""
        is_network = _optional(self.folder / "class").startswith(("0x02", "0x0c06"))
        return is_network and "15b3:1011" <= self.pci_id < "15b3:c000"

    @property
    def is_vf(self) -> bool:
        return (self.folder / "physfn").exists()

    @property
    def is_ethernet(self) -> bool:
        """Without a driver to ask, the PCI class tells, which the firmware sets by the mode."""
        if layers := set(map(_optional, self.folder.glob("infiniband/*/ports/*/link_layer"))):
            return "Ethernet" in layers
        return (
            "1" in map(_optional, self.folder.glob("net/*/type"))
            or _optional(self.folder / "class").startswith("0x0200")
            or self.pci_id in ETHERNET_ONLY
        )

    @property
    def is_supported(self) -> bool:
        alias = _optional(self.folder / "modalias")
        return any(fnmatchcase(alias, pattern) for pattern in aliases())

    @property
    def is_free(self) -> bool:
        """Whether nobody has given it to a third driver, such as vfio-pci."""
        return {self.driver or "", self.override} <= {"", *DRIVERS.values()}

    def names(self, kind: str) -> list[str]:
        """Those of its `infiniband` or `net` devices."""
        return sorted(device.name for device in self.folder.glob(f"{kind}/*"))

    def check_support(self) -> None:
        """driver_override would make mlx5_rs try any function."""
        if not aliases():
            raise Failure(f"mlx5_rs is not installed for Linux {platform.release()}")
        if not self.is_supported:
            raise Failure(f"mlx5_rs does not support {self.address}")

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
