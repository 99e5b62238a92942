// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Compares our firmware layouts with the kernel's.

use connectx::ifc::{self, CreateOut, ObjCmd, Opcode};
use ifc_check::{conditions, placement};

#[test]
fn every_field_matches_the_header() {
    for module in ifc::LAYOUTS {
        ifc_check::layouts(module).unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
fn only_three_registers_are_missing_from_the_header() {
    let layouts = ifc::LAYOUTS.iter().copied().flatten();
    let unchecked: Vec<_> = layouts
        .filter(|l| l.ifc_name.is_none())
        .map(|l| l.name)
        .collect();
    assert_eq!(
        unchecked,
        ["McqiVersion", "NodeDescription", "HostEndianness"]
    );
}

#[test]
fn every_opcode_matches_the_header() {
    let equal = |opcode: &Opcode| format!("MLX5_CMD_OP_{} == {}", opcode.name(), *opcode as u16);
    conditions(Opcode::ALL.iter().map(equal)).unwrap();
}

#[test]
fn every_object_keeps_its_number_in_the_shared_place() {
    let objects = [
        ("create_cq", "destroy_cq", "cqn", 24),
        ("create_dct", "destroy_dct", "dctn", 24),
        ("create_dct", "drain_dct", "dctn", 24),
        ("create_eq", "destroy_eq", "eq_number", 8),
        ("create_mkey", "destroy_mkey", "mkey_index", 24),
        ("create_qp", "qp_2err", "qpn", 24),
        ("create_qp", "qp_2rst", "qpn", 24),
        ("create_rmp", "destroy_rmp", "rmpn", 24),
        ("create_sq", "destroy_sq", "sqn", 24),
        ("create_xrc_srq", "destroy_xrc_srq", "xrc_srqn", 24),
        ("create_xrq", "destroy_xrq", "xrqn", 24),
        ("alloc_pd", "dealloc_pd", "pd", 24),
        ("alloc_uar", "dealloc_uar", "uar", 24),
        ("alloc_xrcd", "dealloc_xrcd", "xrcd", 24),
        ("alloc_q_counter", "dealloc_q_counter", "counter_set_id", 8),
    ];
    let reply_end = CreateOut::NUMBER.byte_offset() * 8 + CreateOut::NUMBER.width();
    let command_end = ObjCmd::NUMBER.byte_offset() * 8 + ObjCmd::NUMBER.width();
    let all = objects
        .into_iter()
        .flat_map(|(create, destroy, member, width)| {
            let reply = placement(&format!("{create}_out"), member, reply_end - width, width);
            let command = placement(&format!("{destroy}_in"), member, command_end - width, width);
            reply.into_iter().chain(command)
        });
    conditions(all).unwrap();
}

#[test]
fn a_misplaced_field_is_caught() {
    connectx::layouts! {
        Wrong[16] = "create_qp_out" {
            QPN: u32 = 0x40 + 24;
        }
    }
    assert_eq!(Wrong::QPN.byte_offset(), 8);
    assert!(ifc_check::layouts(LAYOUTS)
        .unwrap_err()
        .contains("qpn) == 0x40"));
}
