# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Compares what two drivers sent to a card, as the model's trace records it.

Each command, and each segment of a work request, becomes a shape: its fields, less what changes
from run to run. Shapes are grouped by kind, such as `INIT2RTR_QP user RC`. One that the other
driver never sent is compared with the nearest of its kind that it did send.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Shape = tuple[tuple[str, str], ...]
Shapes = dict[str, set[Shape]]

EXPLAINED = Path(__file__).with_name("equivalence.txt")

SERVICES = {0: "RC", 1: "UC", 2: "UD", 3: "XRC", 5: "DCI", 7: "QP0", 8: "QP1", 0xC: "UMR"}
OPCODES = {0: "NOP", 1: "SEND_INV", 8: "WRITE", 0xA: "SEND", 0xE: "LSO", 0x10: "READ", 0x25: "UMR"}
KEY_MODES = "physical", "pages", "pieces", "equal pieces"
EVENTS = {0: "completions", 1 << 0xA: "commands", 1 << 0xB: "pages", 1 << 0xC: "page faults"}
END_OF_LIST = 0x100
PKEYS = 128
NVME_PAGES = 260
TRAP_REPRESS = 7
PERIOD_MODE = 0x10
LONGEST_ADAPTIVE_PERIOD = 32

# The fields that hold an object's number, and the commands that make such an object.
MAKERS = {
    "pd": ["ALLOC_PD"],
    "xrcd": ["ALLOC_XRCD"],
    "uar_page": ["ALLOC_UAR"],
    "counter_set_id": ["ALLOC_Q_COUNTER"],
    "c_eqn": ["CREATE_EQ"],
    "cqn": ["CREATE_CQ"],
    "cqn_snd": ["CREATE_CQ"],
    "cqn_rcv": ["CREATE_CQ"],
    "rmpn": ["CREATE_RMP"],
    "xrc_srqn": ["CREATE_XRC_SRQ"],
    "srqn_rmpn_xrqn": ["CREATE_RMP", "CREATE_XRC_SRQ", "CREATE_XRQ"],
    "srqn_xrqn": ["CREATE_RMP", "CREATE_XRC_SRQ", "CREATE_XRQ"],
}
# Addresses, and numbers that the card, the subnet manager or chance chooses. Only whether they are
# zero is compared. The model checks that they name what they should.
ARBITRARY = {
    *("dbr_addr", "start_addr", "address", "page", "db_record_addr_l", "sw_owner_id"),
    *("number", "qpn", "remote_qpn", "immediate", "key", "next_send_psn", "next_rcv_psn"),
    *("uid", "dlid", "dgid", "multicast_gid", "length", "mad", "driver_version"),
    *("fault_token", "wq_number", "mkey_index", "xrqn", "memic_start_addr", "range_start_addr"),
    *("table_id", "table_miss_id", "rqn", "sqn", "rqtn", "tirn", "indirect_table"),
    *("rx_hash_toeplitz_key", "tis_num_0", "tis", "transport_domain", "underlay_qpn"),
    *("flow_label", "udp_sport"),
}
# These follow from a region's length and from how its pages happen to lie.
REGION_SHAPE = {
    *("len", "log_page_size", "octwords", "entries"),
    *("translations_octword_size", "translations_octword_actual_size"),
}
# Like the arbitrary ones, but they can be zero by chance.
IGNORED = {"mkey_7_0", "db_record_addr_h", "index", "offset_low", "offset_high"}
# How each driver lays out its tables and lists, and sizes its rings. The model checks them.
LAYOUT = {
    *("level", "log_size", "group_id", "flow_index", "start_flow_index", "end_flow_index"),
    *("table_index", "log_wq_sz", "log_wq_stride", "rqt_actual_size", "rqt_max_size"),
    *("entries", "low_bits", "input_length", "allowed_list_size"),
}
LAID_OUT = re.compile(r"FLOW_|L2_TABLE|NIC_VPORT|_RQT?\b|_SQ\b")


def _flatten(fields: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


class _Reader:
    """Follows one card's trace, and remembers what each number names."""

    def __init__(self) -> None:
        self.shapes: Shapes = defaultdict(set)
        self._made: set[tuple[str, int]] = set()
        self._qps: dict[int, str] = {}

    def _text(self, kind: str, name: str, value: Any) -> str:
        for maker in MAKERS.get(name, []):
            if (maker, value) in self._made:
                return f"from {maker}"
        is_constant = (name, value) in (("key", END_OF_LIST), ("qpn", 0xFFFFFF), ("uid", 0xFFFF))
        is_region = kind.endswith(("free pages", "valid pages")) or kind.startswith(
            "send on kernel UMR"
        )
        if (name in ARBITRARY and not is_constant) or (is_region and name in REGION_SHAPE):
            return "set"
        return f"{value:#x}" if isinstance(value, int) and value > 9999 else str(value)

    def _add(self, kind: str, fields: Json) -> None:
        named = ((path, path.rsplit(".")[-1], value) for path, value in _flatten(fields))
        shape = [
            (path, self._text(kind, name, value))
            for path, name, value in named
            if value and name not in IGNORED and not (name in LAYOUT and LAID_OUT.search(kind))
        ]
        self.shapes[kind].add(tuple(sorted(shape)))

    def _subject(self, name: str, op_mod: int, fields: Json) -> str:
        """What sets a command apart from others with its opcode."""
        context = fields.get("context", {})
        if name == "CREATE_QP":
            qpc = fields["qpc"]
            service = "QP1 sender" if "deth_sqpn" in qpc else SERVICES[qpc.get("st", 0)]
            service += " target" if service == "XRC" and "no_sq" in qpc else ""
            return f"{'kernel' if 'fre' in qpc else 'user'} {service}"
        if name.endswith(("_QP", "_MCG")):
            return self._qps[fields.get("qpn") or fields["number"]]
        if name == "CREATE_EQ":
            return EVENTS.get(int(fields.get("event_bitmask", "0")[:16], 16), "others")
        if name == "CREATE_MKEY":
            mode = KEY_MODES[context.get("access_mode_1_0", 0)]
            if "free" in context and context["translations_octword_size"] == NVME_PAGES:
                return "for fast registration"
            return f"{'free' if 'free' in context else 'valid'} {mode}"
        if name == "ACCESS_REG":
            return f"{'read' if op_mod else 'write'} {fields['register_id']:#x}"
        if name == "MAD_IFC":
            mad = bytes.fromhex(fields["mad"])
            # With op_mod 3 the driver asks for itself. Otherwise it passes a request on.
            asks = f" attribute {int.from_bytes(mad[16:18]):#x}" if op_mod == 3 else ""
            return f"class {mad[1]:#x}{asks}"
        return f"op_mod {op_mod}" if op_mod else ""

    def command(self, line: Json) -> None:
        name, op_mod = line["command"], line["op_mod"]
        fields = dict(line["input"] or {})
        if name == "MAD_IFC" and bytes.fromhex(fields["mad"])[3] == TRAP_REPRESS:
            # Unloading raises a trap, and the subnet manager's answer races with the end of QP0.
            return
        period = fields.get("context", {}).get("cq_period", 0)
        if name == "MODIFY_CQ" and 0 < period <= LONGEST_ADAPTIVE_PERIOD:
            # The core adapts moderation by the clock. The work also sets a longer period itself.
            return
        if name == "MODIFY_CQ" and fields.get("field_select", 0) & PERIOD_MODE:
            # So does stock's netdev.
            return
        subject = self._subject(name, op_mod, fields)
        fields |= {key: line[key] for key in ("op_mod", "status", "input_length", "output_length")}
        if "list" in fields:
            fields["input_length"] -= 8 * fields["list"]["entries"]
        if name == "MANAGE_PAGES":
            # How many pages move at once depends on timing, so the sizes count from that.
            count = fields.pop("input_num_entries", 0)
            if "list" in fields:
                fields["list"] = fields["list"] | {"entries": fields["list"]["entries"] - count}
            elif op_mod:
                fields["output_length"] -= 8 * count
        if name == "QUERY_HCA_VPORT_PKEY" and fields.get("pkey_index", 0) < PKEYS:
            fields["pkey_index"] = "in the table"
        self._add(f"{name} {subject}".strip(), fields)

        if "number" in line.get("output", {}) and not line["status"]:
            self._made.add((name, line["output"]["number"]))
            if name == "CREATE_QP":
                self._qps[line["output"]["number"]] = subject

    def work(self, line: Json) -> None:
        segments = [next(iter(segment.items())) for segment in line["segments"]]
        kind = f"{line['work']} on {self._qps[line['qpn']]}"
        if line["work"] == "send":
            opcode = segments[0][1].get("opcode", 0)
            kind += f", {OPCODES.get(opcode, opcode)}"
        # How many pieces a packet has is its sender's affair. The model checks the size.
        self._add(kind, {"segments": " ".join(dict.fromkeys(name for name, _ in segments))})
        for name, fields in segments:
            self._add(f"{kind}, {name}", fields | {"size_in_octwords": 0})


def shapes(trace: Iterable[Json]) -> Shapes:
    """Takes the lines for one card, from the loading of its driver on."""
    reader = _Reader()
    for line in trace:
        (reader.command if "command" in line else reader.work)(line)
    return dict(reader.shapes)


def _unequal(kind: str, rust: Shape, stock: Shape) -> list[str]:
    ours, theirs = dict(rust), dict(stock)
    return [
        f"{kind}: {name} is {ours.get(name, 0)}, on stock {theirs.get(name, 0)}"
        for name in sorted(ours | theirs)
        if ours.get(name) != theirs.get(name)
    ]


def differences(rust: Shapes, stock: Shapes) -> set[str]:
    """One line for each, as equivalence.txt has them."""
    found = {f"{kind}: only on stock" for kind in stock.keys() - rust.keys()}
    found |= {f"{kind}: never on stock" for kind in rust.keys() - stock.keys()}
    for kind in rust.keys() & stock.keys():
        ours, theirs = sorted(rust[kind]), sorted(stock[kind])
        choices = [
            *([_unequal(kind, shape, other) for other in theirs] for shape in ours),
            *([_unequal(kind, other, shape) for other in ours] for shape in theirs),
        ]
        for lines in choices:
            found.update(sorted(lines, key=len)[0])
    # The segments of a request that one driver never posts say nothing more.
    alone = rust.keys() ^ stock.keys()
    return {line for line in found if line.split(":")[0].rpartition(", ")[0] not in alone}


def explained() -> dict[str, set[str]]:
    """The lines under each name in a heading. Every paragraph must start with its reason."""
    sections: dict[str, set[str]] = defaultdict(set)
    names: list[str] = []
    for paragraph in EXPLAINED.read_text().strip().split("\n\n"):
        lines = [line for line in paragraph.splitlines() if not line.startswith("#")]
        if paragraph.startswith("["):
            names = paragraph.strip("[]").split()
        elif not paragraph.startswith("#"):
            raise ValueError(f"{EXPLAINED.name} gives no reason for: {lines[0]}")
        else:
            for name in names:
                sections[name].update(lines)
    return sections


def complaint(found: set[str], profile: str) -> str:
    """What to change in the list, if anything. Those of `cx4` hold for the other profiles too, and
    those of `channels` for all that have enhanced IPoIB or Ethernet."""
    listed = explained()
    channels = listed["channels"] if profile not in ("cx4", "minimal") else set()
    new = sorted(found - listed["cx4"] - channels - listed[profile])
    gone = sorted((listed[profile] | (channels if profile == "cx6" else set())) - found)
    where = f"section [{profile}] of tools/testing/verbs/{EXPLAINED.name}"
    advice = {
        f"Remove these differences, or add them to {where}, under a comment that says why "
        "firmware accepts them:": new,
        f"These differences are gone, so take them out of {where}:": gone,
    }
    return "\n\n".join("\n".join([text, *lines]) for text, lines in advice.items() if lines)
