// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queue entries.

use crate::Layout;

crate::layouts! {
    /// An entry of 64 bytes.
    Cqe[64] {
        PATH_BITS: u8 = 0x89 + 7;
        SLID: u16 = 0xb0 + 16;
        GRH: u8 = 0xc2 + 2;
        SL: u8 = 0xc4 + 4;
        SOURCE_QPN: u32 = 0xc8 + 24;
        L4_OK: bool = 0xe5 + 1;
        L3_OK: bool = 0xe6 + 1;
        /// Immediate data, the invalidated key, or on QP1 the P_Key.
        OPERAND: u32 = 0x120 + 32;
        LENGTH: u32 = 0x160 + 32;
        VENDOR_SYNDROME: u8 = 0x1b0 + 8;
        SYNDROME: u8 = 0x1b8 + 8;
        QPN: u32 = 0x1c8 + 24;
        /// The block at which a send entry starts, or the index of a shared receive entry.
        COUNTER: u16 = 0x1e0 + 16;
        OPCODE: u8 = 0x1f8 + 4;
        OWNER: bool = 0x1ff + 1;
    }

    /// A request for an event, in the queue's record and in its doorbell.
    Arm[4] {
        /// The whole.
        REQUEST: u32 = 0x00 + 32;
        SEQUENCE: u8 = 0x02 + 2;
        SOLICITED_ONLY: bool = 0x07 + 1;
        CONSUMED: u32 = 0x08 + 24;
    }
}

/// What an entry reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Sent,
    SendFailed,
    Received,
    ReceivedImmediate,
    ReceivedInvalidate,
    WrittenImmediate,
    ReceiveFailed,
}

impl Kind {
    /// Whether it concerns the send queue.
    #[inline]
    pub fn is_send(self) -> bool {
        matches!(self, Self::Sent | Self::SendFailed)
    }
}

impl Cqe {
    /// The last byte of an entry that the card has never written.
    pub const UNUSED: u8 = 0xf0;

    /// Whether an entry that ends in `last_byte` is number `count` of a ring of `entries`.
    #[inline]
    pub fn is_ready(last_byte: u8, count: u32, entries: u32) -> bool {
        last_byte & Self::UNUSED != Self::UNUSED
            && (last_byte & 1 != 0) == Self::lap(count, entries)
    }

    /// The owner bit with which the card writes entry number `count` of a ring of `entries`.
    #[inline]
    pub fn lap(count: u32, entries: u32) -> bool {
        count & entries != 0
    }

    /// What the entry reports, if it concerns a request.
    #[inline]
    pub fn kind(&self) -> Option<Kind> {
        Some(match self.get(Self::OPCODE) {
            0 => Kind::Sent,
            1 => Kind::WrittenImmediate,
            2 => Kind::Received,
            3 => Kind::ReceivedImmediate,
            4 => Kind::ReceivedInvalidate,
            13 => Kind::SendFailed,
            14 => Kind::ReceiveFailed,
            _ => return None,
        })
    }
}
