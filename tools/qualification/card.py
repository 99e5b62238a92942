# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""One ConnectX function: what it is, who uses it, and moving it between the drivers."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .shell import HERE, Failure, Host, wait_for

PCI = Path("/sys/bus/pci/devices")
DRIVERS = {"stock": "mlx5_core", "rust": "mlx5_rs"}
IPOIB = {"stock": "ib_ipoib", "rust": "ipoib_rs"}
# Kernel users that come and go with the device.
INFRASTRUCTURE = {"ib_core", "mlx5_ib", *IPOIB.values()}
# Routes that come back by themselves.
_AUTOMATIC = re.compile(r"proto (kernel|ra)\b")


def _read(path: Path) -> str:
    return path.read_text().strip()


def _only(folder: Path) -> Path | None:
    return next(folder.glob("*"), None)


def _is_loaded(module: str) -> bool:
    return Path("/sys/module", module).exists()


def _let_udev_rename() -> None:
    HERE.succeeds("udevadm settle --timeout=120")


def _any_is_open(files: set[str]) -> bool:
    links = HERE.run("find /proc/[0-9]*/fd -type l -printf '%l\\n' 2>/dev/null || true").stdout
    return not files.isdisjoint(links.splitlines())


@dataclass(frozen=True)
class Card:
    address: str

    @staticmethod
    def find(address: str | None) -> "Card":
        found = [
            function.name
            for function in sorted(PCI.iterdir())
            if _read(function / "vendor") == "0x15b3"
            and address in (None, function.name, function.name.removeprefix("0000:"))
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

    def users(self) -> list[str]:
        """Those whom a move would disturb. It restarts IPoIB on every card."""
        users = set()
        if _only(self.folder / "infiniband"):
            listing = HERE.run(f"rdma -j resource show pd dev {self.device.name}").stdout
            users = {domain["comm"].strip("[]") for domain in json.loads(listing or "[]")}
            if _any_is_open({f"/dev/infiniband/{n.name}" for n in self.folder.glob("*_mad/*")}):
                users.add("a subnet manager or a diagnostic tool")
        addressed = {interface.name for interface in Interface.all() if interface.addresses}
        return sorted(users - INFRASTRUCTURE | addressed)

    def move(self, driver: str) -> None:
        HERE.run(f"ibrs use --once {driver} {self.address}")
        wait_for(lambda: _only(self.folder / "infiniband"), "the RDMA device")
        _let_udev_rename()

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


@dataclass(frozen=True)
class Interface:
    """The settings of an IPoIB interface, which are lost with its driver."""

    name: str
    function: str
    pkey: str
    is_child: bool
    mode: str
    link: dict[str, Any]
    addresses: list[str]
    routes: list[str]

    @staticmethod
    def all() -> list["Interface"]:
        found = []
        for link in json.loads(HERE.run("ip -j address").stdout):
            name = link["ifname"]
            folder = Path("/sys/class/net", name)
            if not (folder / "pkey").exists():
                continue
            routes = HERE.run(f"ip -4 route show dev {name}; ip -6 route show dev {name}").stdout
            found.append(
                Interface(
                    name,
                    (folder / "device").resolve().name,
                    _read(folder / "pkey"),
                    (folder / "parent").exists(),
                    _read(folder / "mode"),
                    link,
                    [
                        f"{address['local']}/{address['prefixlen']}"
                        for address in link["addr_info"]
                        if address["scope"] != "link"
                    ],
                    [route for route in routes.splitlines() if not _AUTOMATIC.search(route)],
                )
            )
        return sorted(found, key=lambda interface: interface.is_child)

    def _parent(self) -> str | None:
        folders = (PCI / self.function / "net").glob("*")
        return next((f.name for f in folders if not (f / "parent").exists()), None)

    def restore(self) -> None:
        wait_for(self._parent, f"the interface {self.name}")
        _let_udev_rename()
        parent, name = self._parent(), shlex.quote(self.name)
        if not Path("/sys/class/net", self.name).exists():
            create = f"ip link add link {parent} name {name} type ipoib pkey {self.pkey}"
            rename = f"ip link set {parent} down; ip link set {parent} name {name}"
            HERE.run(create if self.is_child else rename)
        mode = f"/sys/class/net/{name}/mode"
        steps = [f"grep -qx {self.mode} {mode} || echo {self.mode} >{mode}"]
        steps += [f"ip address replace {address} dev {name}" for address in self.addresses]
        if "master" in self.link:
            steps += [
                f"ip link set {name} down",
                f"ip link set {name} master {self.link['master']}",
            ]
        steps.append(f"ip link set {name} {'up' if 'UP' in self.link['flags'] else 'down'}")
        HERE.run("\n".join(steps))
        # The MTU may have to wait for the broadcast group.
        wait_for(lambda: HERE.succeeds(f"ip link set {name} mtu {self.link['mtu']}"), "the MTU")
        for route in self.routes:
            HERE.run(f"ip route replace {route.replace('linkdown', '')} dev {name}")


@dataclass(frozen=True)
class Snapshot:
    """All that a move changes."""

    card: Card
    driver: str | None
    override: str
    ipoib: str | None
    interfaces: list[Interface]

    @staticmethod
    def take(card: Card) -> "Snapshot":
        if card.driver not in (None, *DRIVERS.values()):
            raise Failure(f"{card.address} belongs to {card.driver}")
        HERE.run(f"ibrs check {card.address}")
        override = _read(card.folder / "driver_override").replace("(null)", "")
        ipoib = next(filter(_is_loaded, IPOIB.values()), None)
        return Snapshot(card, card.driver, override, ipoib, Interface.all())

    def switch(self, driver: str) -> None:
        """Moves the card and IPoIB to one stack, with the interfaces as they were."""
        self.card.move(driver)
        self._use_ipoib(IPOIB[driver])

    def restore(self) -> None:
        names = {module: name for name, module in DRIVERS.items()}
        if self.driver:
            self.card.move(names[self.driver])
        elif self.card.driver:
            (self.card.folder / "driver/unbind").write_text(self.card.address)
        (self.card.folder / "driver_override").write_text(self.override + "\n")
        self._use_ipoib(self.ipoib)

    def _use_ipoib(self, wanted: str | None) -> None:
        for module in IPOIB.values():
            if module != wanted and _is_loaded(module):
                HERE.run(f"rmmod {module}")
        if wanted:
            HERE.run(f"modprobe --ignore-install {wanted}")
            self._restore_interfaces()

    def _restore_interfaces(self) -> None:
        """One that fails does not keep the others down."""
        failures = []
        for interface in self.interfaces:
            try:
                interface.restore()
            except Failure as failure:
                failures.append(f"{interface.name} is not as it was: {failure}")
        if failures:
            raise Failure("; ".join(failures))
