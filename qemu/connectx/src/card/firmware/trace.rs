// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands as JSON lines, decoded by the layouts that describe them.

use std::io::Write;

use connectx::ifc::{Header, Opcode, Status, LAYOUTS};
use connectx::layout::{FieldDescription, Value as _};
use connectx::Layout;
use serde_json::{json, Map, Value};

use crate::card::Card;

/// The name of the layout that a command has.
fn layout_of(opcode: Opcode) -> String {
    use Opcode::*;
    match opcode {
        RstToInitQp | InitToInitQp | InitToRtrQp | RtrToRtsQp | RtsToRtsQp | SqerrToRtsQp => {
            "ModifyQp".into()
        }
        _ if is_on_object(opcode) => "OnObject".into(),
        _ => format!("{opcode:?}"),
    }
}

fn is_on_object(opcode: Opcode) -> bool {
    ["DESTROY_", "DEALLOC_", "2"]
        .iter()
        .any(|prefix| opcode.name().starts_with(prefix))
}

/// The name of the layout that a field holds, if it holds one.
fn nested(layout: &str, field: &str) -> Option<&'static str> {
    Some(match (layout, field) {
        (_, "QPC") => "Qpc",
        (_, "WQ") => "WorkQueue",
        (_, "PRIMARY_ADDRESS_PATH" | "SECONDARY_ADDRESS_PATH") => "AddressPath",
        ("CreateEq", "CONTEXT") => "Eqc",
        ("CreateCq" | "ModifyCq", "CONTEXT") => "Cqc",
        ("CreateMkey", "CONTEXT") => "Mkc",
        ("CreateRmp" | "ModifyRmp", "CONTEXT") => "Rmpc",
        ("CreateXrcSrq", "CONTEXT") => "XrcSrqc",
        ("ModifyHcaVportContext", "CONTEXT") => "VportContext",
        _ => return None,
    })
}

fn decode_field(layout: &str, field: &FieldDescription, bytes: &[u8]) -> Option<Value> {
    let span = bytes.get(field.offset / 8..(field.offset + field.width).div_ceil(8))?;
    if let Some(inner) = nested(layout, field.name) {
        let fields = decode(inner, span);
        (!fields.is_empty()).then_some(fields.into())
    } else if field.width <= 64 {
        Some(u64::load(bytes, field.offset, field.width))
            .filter(|&value| value != 0)
            .map(Value::from)
    } else {
        let hex = span.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        let hex: String = hex
            .filter_map(|digit| char::from_digit(digit.into(), 16))
            .collect();
        span.iter().any(|&byte| byte != 0).then_some(hex.into())
    }
}

/// The fields that are not zero.
fn decode(layout: &str, bytes: &[u8]) -> Map<String, Value> {
    let description = LAYOUTS
        .iter()
        .copied()
        .flatten()
        .find(|found| found.name == layout);
    let fields = description
        .into_iter()
        .flat_map(|description| description.fields);
    fields
        .filter(|field| !["OPCODE", "OP_MOD"].contains(&field.name))
        .filter_map(|field| {
            Some((
                field.name.to_lowercase(),
                decode_field(layout, field, bytes)?,
            ))
        })
        .collect()
}

impl Card {
    /// Writes a line to `sink` for each command from now on.
    pub fn start_trace(&mut self, sink: Box<dyn Write + Send>) {
        self.host.trace = Some(sink);
    }

    pub(super) fn trace(
        &mut self,
        name: &str,
        opcode: Option<Opcode>,
        input: &[u8],
        output: &[u8],
    ) {
        let Some(sink) = &mut self.host.trace else {
            return;
        };
        let mut line = json!({
            "card": self.number,
            "time_ns": self.host.now,
            "command": name,
            "op_mod": Header::from_prefix(input).map(|header| header.get(Header::OP_MOD)),
            "input_length": input.len(),
            "input": opcode.map(|opcode| decode(&layout_of(opcode), input)),
            "status": Status::from_prefix(output).map_or(0, |status| status.get(Status::STATUS)),
        });
        if name.starts_with("CREATE_") || name.starts_with("ALLOC_") {
            line["output"] = decode("Created", output).into();
        }
        if let Err(error) = sink.write_all(format!("{line}\n").as_bytes()) {
            self.host.trace = None;
            self.host.note(format_args!("the trace ends: {error}"));
        }
    }
}
