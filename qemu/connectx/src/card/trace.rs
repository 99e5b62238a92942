// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands and the kernel's WQEs as JSON lines, decoded by their layouts.
//!
//! Fields that are zero are left out. Bits that no field covers appear as `unknown_OFFSET`.

use std::io::Write;

use connectx::ifc::{
    AccessReg, HostEndianness, MboxIn, MboxOut, NodeDescription, Opcode, Paos, Pcap, Pfcc, Pmtu,
    Ppcnt, Ptys, Pvlc, Qpc, Qpts, Register,
};
use connectx::layout::{Description, FieldDescription, Value as _};
use connectx::Layout;
use serde_json::{json, Map, Value};

use super::buffer::words;
use super::qp::Qp;
use super::{formats, ifc, Card};

/// The segments of a WQE: the name of each one's layout, and its bytes.
pub type TracedSegs = Vec<(&'static str, Vec<u8>)>;

fn describe(layout: &str) -> Option<&'static Description> {
    let modules = connectx::ifc::LAYOUTS
        .iter()
        .copied()
        .chain([formats::LAYOUTS, ifc::LAYOUTS]);
    modules
        .flatten()
        .find(|description| description.name == layout)
}

/// What the trace calls a part of `layout`. Only [`formats`] quotes names for the trace.
fn shown(layout: &str, quoted: Option<&'static str>) -> Option<&'static str> {
    quoted.filter(|_| formats::LAYOUTS.iter().any(|format| format.name == layout))
}

fn layout_of(opcode: Opcode) -> &'static Description {
    use Opcode::*;
    let name = match opcode {
        Rst2InitQp | Init2InitQp | Init2RtrQp | Rtr2RtsQp | Rts2RtsQp | Sqerr2RtsQp => {
            "ModifyQp".into()
        }
        _ => format!("{opcode:?}"),
    };
    describe(&name)
        .or(describe("ObjCmd"))
        .expect("ObjCmd is a layout")
}

/// The name of the layout that a field holds, if it holds one.
fn nested(layout: &str, field: &str) -> Option<&'static str> {
    Some(match (layout, field) {
        (_, "QPC") => "Qpc",
        (_, "WQ") => "Wq",
        (_, "PRIMARY_ADDRESS_PATH" | "SECONDARY_ADDRESS_PATH") => "AddressPath",
        ("CreateEq", "CONTEXT") => "Eqc",
        ("CreateCq" | "ModifyCq", "CONTEXT") => "Cqc",
        ("CreateMkey", "CONTEXT") => "Mkc",
        ("CreateRmp" | "ModifyRmp", "CONTEXT") => "Rmpc",
        ("CreateXrcSrq", "CONTEXT") => "XrcSrqc",
        ("CreateTir" | "ModifyTir", "CONTEXT") => "Tirc",
        ("CreateFlowGroup", "MASK") | ("SetFlowTableEntry", "VALUE") => "OuterHeaders",
        ("ModifyNicVportContext", "CONTEXT") => "NicVportContext",
        ("CreateDct", "CONTEXT") => "Dctc",
        ("CreateXrq", "CONTEXT") => "Xrqc",
        ("OdpCaps", "RC" | "UC" | "UD" | "XRC" | "DC") => "OdpTransportCaps",
        ("ModifyHcaVportContext", "CONTEXT") => "HcaVportContext",
        _ => return None,
    })
}

/// The name of the layout that follows a command, if one does.
fn appendix(opcode: Opcode, input: &[u8]) -> Option<&'static str> {
    let command = AccessReg::from_prefix(input)?;
    Some(match (opcode, command.get(AccessReg::REGISTER_ID)) {
        (Opcode::SetHcaCap, _) if command.get(AccessReg::OP_MOD) == 0 => "GeneralCaps",
        (Opcode::SetHcaCap, _) if command.get(AccessReg::OP_MOD) == 4 => "OdpCaps",
        (Opcode::SetHcaCap, _) if command.get(AccessReg::OP_MOD) == 8 => "RoceCaps",
        (Opcode::SetHcaCap, _) => "AtomicCaps",
        (Opcode::AccessReg, Paos::ID) => "Paos",
        (Opcode::AccessReg, Pfcc::ID) => "Pfcc",
        (Opcode::AccessReg, Qpts::ID) => "Qpts",
        (Opcode::AccessReg, Pcap::ID) => "Pcap",
        (Opcode::AccessReg, Pmtu::ID) => "Pmtu",
        (Opcode::AccessReg, Ppcnt::ID) => "Ppcnt",
        (Opcode::AccessReg, Ptys::ID) => "Ptys",
        (Opcode::AccessReg, Pvlc::ID) => "Pvlc",
        (Opcode::AccessReg, NodeDescription::ID) => "NodeDescription",
        (Opcode::AccessReg, HostEndianness::ID) => "HostEndianness",
        _ => return None,
    })
}

fn decode_field(layout: &str, field: &FieldDescription, bytes: &[u8]) -> Option<Value> {
    let span = &bytes[field.offset / 8..(field.offset + field.width).div_ceil(8)];
    if let Some(inner) = nested(layout, field.name) {
        let fields = decode(inner, span);
        (!fields.is_empty()).then_some(fields.into())
    } else if field.width <= 64 {
        let value = u64::load(bytes, field.offset, field.width);
        (value != 0).then_some(value.into())
    } else {
        let digits = span.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        let hex: String = digits
            .filter_map(|digit| char::from_digit(digit.into(), 16))
            .collect();
        span.iter().any(|&byte| byte != 0).then_some(hex.into())
    }
}

fn decode(layout: &str, bytes: &[u8]) -> Map<String, Value> {
    let description = describe(layout).expect("only layouts are named");
    let mut bytes = bytes.to_vec();
    bytes.resize(description.size, 0);
    let (mut fields, mut rest) = (Map::new(), bytes.clone());
    for field in description.fields {
        let name = shown(layout, field.ifc_name).unwrap_or(field.name);
        fields
            .extend(decode_field(layout, field, &bytes).map(|value| (name.to_lowercase(), value)));
        for bit in field.offset..field.offset + field.width {
            rest[bit / 8] &= !(0x80 >> (bit % 8));
        }
    }
    fields.extend(unknown(&rest, 0));
    fields
}

/// The bytes from `start` on that are not zero.
fn unknown(bytes: &[u8], start: usize) -> impl Iterator<Item = (String, Value)> + '_ {
    let set = bytes.iter().enumerate().skip(start);
    set.filter(|&(_, &byte)| byte != 0)
        .map(|(offset, &byte)| (format!("unknown_{offset:#x}"), byte.into()))
}

fn decode_command(opcode: Opcode, input: &[u8]) -> Map<String, Value> {
    let mut bare = MboxIn::from_prefix(input).expect("the input is padded");
    let uid = bare.get(MboxIn::UID);
    bare.set(MboxIn::OPCODE, 0);
    bare.set(MboxIn::UID, 0);
    bare.set(MboxIn::OP_MOD, 0);
    let layout = layout_of(opcode);
    let mut fields = decode(
        layout.name,
        &[bare.as_bytes(), &input[MboxIn::SIZE..]].concat(),
    );
    fields.extend((uid != 0).then(|| ("uid".into(), uid.into())));
    let tail = input.get(layout.size..).unwrap_or_default();
    if let Some(appendix) = appendix(opcode, input) {
        let mut data = decode(appendix, tail);
        let size = describe(appendix).map_or(0, |layout| layout.size);
        data.extend(unknown(tail, size));
        fields.insert("data".into(), data.into());
    } else if !tail.is_empty() {
        let low_bits = words(tail).fold(0, |bits, entry| bits | entry & 0xfff);
        fields.insert(
            "list".into(),
            json!({"entries": tail.len() / 8, "low_bits": low_bits}),
        );
    }
    fields
}

impl Card {
    /// Writes the trace to `sink` from now on.
    pub fn start_trace(&mut self, sink: Box<dyn Write + Send>) {
        self.host.trace = Some(sink);
    }

    fn write_trace(&mut self, mut line: Value) {
        line["card"] = self.number.into();
        line["time_ns"] = self.host.now.into();
        let text = format!("{line}\n");
        if let Some(Err(error)) = self
            .host
            .trace
            .as_mut()
            .map(|sink| sink.write_all(text.as_bytes()))
        {
            self.host.trace = None;
            self.host.note(format_args!("the trace ends: {error}"));
        }
    }

    pub(super) fn trace_command(
        &mut self,
        name: &str,
        opcode: Option<Opcode>,
        input: &[u8],
        output: &[u8],
    ) {
        if self.host.trace.is_none() {
            return;
        }
        let mut line = json!({
            "command": name,
            "op_mod": MboxIn::from_prefix(input).map(|header| header.get(MboxIn::OP_MOD)),
            "input_length": input.len(),
            "output_length": self.commands.output_length,
            "input": opcode.map(|opcode| decode_command(opcode, input)),
            "status": MboxOut::from_prefix(output).map_or(0, |status| status.get(MboxOut::STATUS)),
        });
        if opcode == Some(Opcode::AllocMemic) {
            line["output"] = decode("AllocMemicOut", output).into();
        } else if name.starts_with("CREATE_") || name.starts_with("ALLOC_") {
            line["output"] = decode("CreateOut", output).into();
        }
        self.write_trace(line);
    }

    /// Whether the QP's WQEs are traced. Only a kernel QP may register memory.
    pub(super) fn traces(&self, qp: &Qp) -> bool {
        self.host.trace.is_some() && qp.context.get(Qpc::FRE)
    }

    /// Records a WQE from the "send" or the "receive" queue.
    pub(super) fn trace_wqe(&mut self, qp: &Qp, queue: &str, parts: TracedSegs) {
        let segments: Vec<_> = parts
            .iter()
            .map(|(layout, bytes)| {
                let quoted = describe(layout).and_then(|description| description.ifc_name);
                json!({shown(layout, quoted).unwrap_or(layout): decode(layout, bytes)})
            })
            .collect();
        self.write_trace(json!({"work": queue, "qpn": qp.number, "segments": segments}));
    }
}
