// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Layouts that many commands share.

use super::Opcode;
use crate::{layout::Field, Command, Layout};

crate::layouts! {
    /// The start of every command.
    MboxIn[16] = "alloc_pd_in" {
        OPCODE: u16 = 0x00 + 16;
        UID: u16 = 0x10 + 16;
        OP_MOD: u16 = 0x30 + 16;
    }

    /// The start of every reply, and the whole of most.
    MboxOut[16] = "destroy_qp_out" {
        STATUS: u8 = 0x00 + 8;
        SYNDROME: u32 = 0x20 + 32;
    }

    /// Allocates a PD, UAR, XRCD or Q counter set, as the opcode says.
    AllocObj[16] = "alloc_pd_in" {
        OPCODE: u16 = 0x00 + 16;
    }

    /// The reply to any command that makes an object.
    CreateOut[16] = "create_qp_out" {
        NUMBER as "qpn": u32 = 0x48 + 24;
    }

    /// Names one object to destroy, or a QP to move to the reset or error state.
    ObjCmd[16] = "destroy_qp_in" {
        OPCODE: u16 = 0x00 + 16;
        NUMBER as "qpn": u32 = 0x48 + 24;
    }
}

impl MboxIn {
    /// Has the firmware run `command` for the user context `uid`. The kernel's is 0.
    #[inline]
    pub fn stamp<C: Command>(mut command: C, uid: u16) -> C {
        command.set(const { Field::new(0x10, 16) }, uid);
        command
    }
}

impl AllocObj {
    /// Makes the command.
    pub fn new(opcode: Opcode) -> Self {
        Self::ZERO.with(Self::OPCODE, opcode as u16)
    }
}

impl Command for AllocObj {
    type Reply = CreateOut;
}

impl ObjCmd {
    /// Makes the command.
    pub fn new(opcode: Opcode, number: u32) -> Self {
        Self::ZERO
            .with(Self::OPCODE, opcode as u16)
            .with(Self::NUMBER, number)
    }
}

impl Command for ObjCmd {
    type Reply = MboxOut;
}
