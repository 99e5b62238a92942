# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The interfaces that go with their driver or their card, and making them again."""

import json
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from . import settings
from .namespaces import OURS, Namespace, namespaces
from .shell import Failure, let_udev_finish, wait_for

PATIENCE = 30
"""Seconds for a setting that needs carrier, such as a route from a new IPv6 address."""


@dataclass(frozen=True)
class Interface:
    namespace: Namespace
    link: settings.Link
    port: str
    """What is the same under every driver: the GUID for IPoIB, and otherwise the PCI address."""

    @property
    def name(self) -> str:
        return str(self.link["ifname"])

    @property
    def is_ipoib(self) -> bool:
        return settings.kind(self.link) == "ipoib"

    @property
    def is_child(self) -> bool:
        return bool(self.link.get("link") or self.link.get("link_index"))

    @property
    def is_in_use(self) -> bool:
        # Ethernet may have users that it does not show, such as a macvlan in a container.
        is_up = not self.is_ipoib and "UP" in self.link["flags"]
        return is_up or bool(settings.own_addresses(self.link)) or "master" in self.link

    @property
    def place(self) -> tuple[Namespace, str, str]:
        return self.namespace, self.name, self.port


def _ports(links: list[settings.Link], functions: Collection[str]) -> Iterator[str | None]:
    by_name = {link["ifname"]: link for link in links}
    for link in links:
        if settings.kind(link) == "ipoib":
            yield str(link.get("permaddr", link["address"])).replace(":", "")[-16:]
        else:
            lower = by_name.get(link.get("link"), {}) if settings.kind(link) == "vlan" else link
            yield lower["parentdev"] if lower.get("parentdev") in functions else None


def find(functions: Collection[str] = ()) -> list[Interface]:
    """All of IPoIB's, and the Ethernet interfaces of these PCI functions with their VLANs."""
    found = []
    for namespace in namespaces():
        links = json.loads(namespace.host.run("ip -d -j address").stdout)
        ports = zip(links, _ports(links, functions), strict=True)
        found += [Interface(namespace, link, port) for link, port in ports if port]
    return found


def _ip_link(*words: str) -> str:
    return shlex.join(["ip", "link", *words])


def _make_again(wanted: list[Interface]) -> Iterator[str]:
    """The commands that give each port's new interface its old name, children and namespace."""
    present = find({interface.port for interface in wanted})
    places = {interface.place for interface in present}
    missing = [interface for interface in wanted if interface.place not in places]
    ports = {i.port: i.name for i in present if not i.is_child and i.namespace.is_ours}
    # Spare names first, since two interfaces may have each other's.
    spare = {interface.place: f"ibrs{index}" for index, interface in enumerate(missing)}
    for interface in missing:
        if not interface.is_child and interface.port in ports:
            yield _ip_link("set", "dev", ports[interface.port], "name", spare[interface.place])
            ports[interface.port] = spare[interface.place]

    def order(interface: Interface) -> int:
        """A port leaves for another namespace only when its children have been made."""
        return 1 if interface.is_child else 0 if interface.namespace.is_ours else 2

    for interface in sorted((i for i in missing if i.port in ports), key=order):
        name, port = spare[interface.place], ports[interface.port]
        if not interface.is_child:
            ports[interface.port] = interface.name
        elif not interface.is_ipoib:
            tag = interface.link["linkinfo"]["info_data"]
            vlan = "vlan", "protocol", tag["protocol"], "id", str(tag["id"])
            yield _ip_link("add", "link", port, "name", name, "type", *vlan)
        elif by_sysfs := re.fullmatch(rf"{re.escape(port)}\.([0-9a-f]{{4}})", interface.name):
            # Only a child that was made this way answers to delete_child.
            yield f"echo 0x{by_sysfs[1]} >/sys/class/net/{shlex.quote(port)}/create_child"
            name = interface.name
        else:
            pkey = interface.link["linkinfo"]["info_data"]["key"]
            yield _ip_link("add", "link", port, "name", name, "type", "ipoib", "pkey", pkey)
        away = [] if interface.namespace.is_ours else ["netns", interface.namespace.path]
        yield _ip_link("set", "dev", name, *away, "name", interface.name)


def _attempt(steps: list[tuple[Namespace, str]]) -> dict[tuple[Namespace, str], str]:
    """Runs all, whichever fail, and returns those with their errors."""
    failures = {}
    for namespace, command in steps:
        try:
            namespace.host.run(command)
        except Failure as failure:
            if "File exists" not in str(failure):
                failures[namespace, command] = str(failure)
    return failures


class Saved:
    """Interfaces as they are now."""

    def __init__(self, interfaces: list[Interface]) -> None:
        self._interfaces = sorted(interfaces, key=lambda interface: interface.is_child)
        self._tuning = {i.place: settings.tuning(i.namespace.host, i.name) for i in interfaces}
        addressing = [
            (interface.namespace, command)
            for interface in interfaces
            for command in settings.addressing(interface.namespace.host, interface.link)
        ]
        # A route may need the address of another interface, or a route to its gateway.
        self._addressing = sorted(
            dict.fromkeys(addressing), key=lambda step: (" route " in step[1], " via " in step[1])
        )

    def release(self) -> None:
        """The kernel would destroy an InfiniBand bond along with its last slave."""
        for interface in self._interfaces:
            if interface.is_ipoib and "master" in interface.link:
                interface.namespace.host.succeeds(
                    _ip_link("set", "dev", interface.name, "nomaster")
                )

    def _changes(self, wanted: Interface, now: Interface) -> Iterator[str]:
        old = self._tuning[wanted.place]
        for key, command in settings.tuning(now.namespace.host, now.name).items():
            if old.get(key, command) != command:
                yield old[key]
        yield from settings.link_changes(wanted.link, now.link)

    def restore(self) -> None:
        """One setting that fails does not keep the others away."""
        if not self._interfaces:
            return
        let_udev_finish()
        problems = list(_attempt([(OURS, step) for step in _make_again(self._interfaces)]).values())
        # udev applies the site's sysctls to a new name.
        let_udev_finish()
        present = {now.place: now for now in find({i.port for i in self._interfaces})}
        steps = []
        for interface in self._interfaces:
            if now := present.get(interface.place):
                steps += [(now.namespace, command) for command in self._changes(interface, now)]
            else:
                problems.append(f"{interface.name} has not come back")
        failures = dict.fromkeys(steps + self._addressing, "")

        def is_done() -> bool:
            nonlocal failures
            failures = _attempt(list(failures))
            return not failures or bool(problems)

        with suppress(Failure):
            wait_for(is_done, "the settings", PATIENCE)
        if problems := problems + list(failures.values()):
            raise Failure("\n  ".join(["these settings are not as they were:", *problems]))


@contextmanager
def kept(interfaces: list[Interface]) -> Iterator[None]:
    """Brings the interfaces back after whatever takes them away, even if that fails."""
    saved = Saved(interfaces)
    saved.release()
    try:
        yield
    except Failure as failure:
        try:
            saved.restore()
        except Failure as second:
            raise Failure(f"{failure}\n{second}") from None
        raise
    saved.restore()
