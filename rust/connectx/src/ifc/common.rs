// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Layouts that many commands share.

use super::Opcode;
use crate::{Command, Layout};

crate::layouts! {
    /// The start of every command.
    Header[16] = "alloc_pd_in" {
        OPCODE: u16 = 0x00 + 16;
        UID: u16 = 0x10 + 16;
        OP_MOD: u16 = 0x30 + 16;
    }

    /// The start of every reply, and the whole of most.
    Status[16] = "destroy_qp_out" {
        STATUS: u8 = 0x00 + 8;
        SYNDROME: u32 = 0x20 + 32;
    }

    /// Allocates a PD, UAR, XRC domain or queue counter, as the opcode says.
    Allocate[16] = "alloc_pd_in" {
        OPCODE: u16 = 0x00 + 16;
    }

    /// The reply to any command that makes an object.
    Created[16] = "create_qp_out" {
        NUMBER as "qpn": u32 = 0x48 + 24;
    }

    /// Names one object to destroy, or a QP to move to the reset or error state.
    OnObject[16] = "destroy_qp_in" {
        OPCODE: u16 = 0x00 + 16;
        NUMBER as "qpn": u32 = 0x48 + 24;
    }
}

impl Allocate {
    /// Makes the command.
    pub fn new(opcode: Opcode) -> Self {
        Self::ZERO.with(Self::OPCODE, opcode as u16)
    }
}

impl Command for Allocate {
    type Reply = Created;
}

impl OnObject {
    /// Makes the command.
    pub fn new(opcode: Opcode, number: u32) -> Self {
        Self::ZERO
            .with(Self::OPCODE, opcode as u16)
            .with(Self::NUMBER, number)
    }
}

impl Command for OnObject {
    type Reply = Status;
}
