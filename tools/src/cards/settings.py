# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Reads the settings of one interface, as the commands that would make them."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from .shell import Host

Link = dict[str, Any]
"""An entry of `ip -details -json address`."""

# These cannot be written, follow the link, or are old names of others.
_SKIPPED_SYSCTLS = "mc_forwarding", "mtu", "base_reachable_time", "retrans_time"
# Routes that come back by themselves, and words for a route's state that `ip` does not take back.
_AUTOMATIC = re.compile(r"\bproto (kernel|ra)\b")
_STATE = re.compile(r"\\|\b(linkdown|dead|error -?\d+)\b|(?<=\d)sec\b")


def kind(link: Link) -> str | None:
    """As in `ip link add type`."""
    found: str | None = link.get("linkinfo", {}).get("info_kind")
    return found


def _command(*words: object) -> str:
    return shlex.join(map(str, words))


def _ethtool(host: Host, option: str, name: str) -> dict[str, Any]:
    """Without ethtool, nobody has changed these."""
    output = host.run(f"{_command('ethtool', '--json', option, name)} || true").stdout
    try:
        return dict(json.loads(output)[0])
    except (ValueError, IndexError):
        return {}


def tuning(host: Host, name: str) -> dict[str, str]:
    """The sysctls, offloads and coalescing that this interface has, each with its command."""
    found = {}
    folders = [f"/proc/sys/net/ipv{v}/{part}/{name}" for v in (4, 6) for part in ("conf", "neigh")]
    skipped = [f"--exclude={file}" for file in _SKIPPED_SYSCTLS]
    listing = host.run(f"{_command('grep', '-rs', *skipped, '', *folders)} || true").stdout
    for path, value in (line.split(":", 1) for line in listing.splitlines()):
        found[path] = f"{_command('echo', value)} >{shlex.quote(path)}"
    for feature, state in _ethtool(host, "-k", name).items():
        if isinstance(state, dict) and state["fixed"] is False:
            word = "on" if state["requested"] else "off"
            found[feature] = _command("ethtool", "-K", name, feature, word)
    coalescing = _ethtool(host, "-c", name)
    for key in "rx-usecs", "rx-frames":
        if key in coalescing and not coalescing.get("adaptive-rx"):
            found[key] = _command("ethtool", "-C", name, key, coalescing[key])
    return found


def own_addresses(link: Link) -> list[dict[str, Any]]:
    """Those that the kernel would not make again by itself."""
    return [
        address
        for address in link["addr_info"]
        if not address.get("protocol", "").startswith("kernel") and "temporary" not in address
    ]


def _addresses(link: Link) -> Iterator[str]:
    for address in own_addresses(link):
        words = [address["local"], "peer", address["address"]] if "address" in address else []
        words = words or [address["local"]]
        words[-1] += f"/{address['prefixlen']}"
        for key in "broadcast", "scope", "label", "metric":
            words += [key, address[key]] if key in address else []
        words += [flag for flag in ("nodad", "noprefixroute", "autojoin") if flag in address]
        words += ["valid_lft", address["valid_life_time"]]
        words += ["preferred_lft", address["preferred_life_time"]]
        yield _command("ip", "address", "replace", *words, "dev", link["ifname"])


def addressing(host: Host, link: Link) -> list[str]:
    """The commands for its addresses, permanent neighbours and routes."""
    name = link["ifname"]
    commands = list(_addresses(link))
    neighbours = _command("ip", "-j", "neighbour", "show", "dev", name, "nud", "permanent")
    for entry in json.loads(host.run(neighbours).stdout):
        words = entry["dst"], "lladdr", entry["lladdr"], "dev", name
        commands.append(_command("ip", "neighbour", "replace", *words))
    # A route goes with its device, and also with its source address.
    marks = [f" dev {name} ", *(f" src {address['local']} " for address in link["addr_info"])]
    for family in "-4", "-6":
        for route in host.run(f"ip -o {family} route show table all").stdout.splitlines():
            if any(mark in f"{route} " for mark in marks) and not _AUTOMATIC.search(route):
                plain = _STATE.sub("", route).split()
                commands.append(_command("ip", family, "route", "append", *plain))
    return commands


def link_changes(wanted: Link, now: Link) -> Iterator[str]:
    """The commands that make the link `now` like `wanted`."""

    def set_(*words: object) -> str:
        return _command("ip", "link", "set", "dev", wanted["ifname"], *words)

    is_ipoib = kind(wanted) == "ipoib"
    for key in ("mode", "umcast") if is_ipoib else ():
        value = wanted["linkinfo"]["info_data"][key]
        if value != now["linkinfo"]["info_data"][key]:
            yield set_("type", "ipoib", key, value)
    # An Ethernet bond gives its own address to its members.
    is_own = is_ipoib or wanted.get("linkinfo", {}).get("info_slave_kind") != "bond"
    # Only the last 8 bytes of a longer address are not the driver's and the subnet's to choose.
    if is_own and wanted["address"][-23:] != now["address"][-23:]:
        yield f"{set_('down')}; {set_('address', now['address'][:-23] + wanted['address'][-23:])}"
    for key, word in ("txqlen", "txqueuelen"), ("ifalias", "alias"), ("group", "group"):
        if key in wanted and wanted[key] != now.get(key):
            yield set_(word, wanted[key])
    for other in sorted(set(wanted.get("altnames", [])) - set(now.get("altnames", []))):
        yield _command("ip", "link", "property", "add", "dev", wanted["ifname"], "altname", other)
    yield set_("mtu", wanted["mtu"])
    if "master" in wanted and wanted["master"] != now.get("master"):
        yield f"{set_('down')}; {set_('master', wanted['master'])}"
    yield set_("up" if "UP" in wanted["flags"] else "down")
