// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How a command travels: a descriptor in the queue, and a chain of mailboxes each way.

use crate::Layout;
use core::ops::Range;

/// The bytes of a command, and of its reply, that the descriptor holds.
pub const INLINE_SIZE: usize = 16;
/// The bytes of data in a mailbox. Its [`Link`] follows them.
pub const MAILBOX_DATA: usize = 512;
/// The size of a mailbox.
pub const MAILBOX_SIZE: usize = MAILBOX_DATA + Link::SIZE;
/// The alignment of a mailbox.
pub const MAILBOX_ALIGN: usize = 1024;

crate::layouts! {
    /// One slot of the command queue.
    Descriptor[64] = "cmd_queue_entry" {
        TYPE: u8 = 0x00 + 8;
        INPUT_LENGTH: u32 = 0x20 + 32;
        INPUT_HIGH as "input_mailbox_pointer_63_32": u32 = 0x40 + 32;
        INPUT_LOW as "input_mailbox_pointer_31_9": u32 = 0x60 + 23;
        INPUT as "command_input_inline_data": [u8; 16] = 0x80 + 128;
        OUTPUT as "command_output_inline_data": [u8; 16] = 0x100 + 128;
        OUTPUT_HIGH as "output_mailbox_pointer_63_32": u32 = 0x180 + 32;
        OUTPUT_LOW as "output_mailbox_pointer_31_9": u32 = 0x1a0 + 23;
        OUTPUT_LENGTH: u32 = 0x1c0 + 32;
        TOKEN: u8 = 0x1e0 + 8;
        SIGNATURE: u8 = 0x1e8 + 8;
        /// Why the command did not reach the firmware, or zero.
        STATUS: u8 = 0x1f8 + 7;
        /// Set while the card owns the slot.
        OWNERSHIP: bool = 0x1ff + 1;
    }

    /// The end of a mailbox.
    Link[64] {
        NEXT: u64 = 0x180 + 64;
        BLOCK_NUMBER: u32 = 0x1c0 + 32;
        TOKEN: u8 = 0x1e8 + 8;
    }
}

/// One direction of a command.
#[derive(Clone, Copy)]
pub struct Extent {
    /// The bytes in all, those in the descriptor included.
    pub length: u32,
    /// The address of the first mailbox, or zero.
    pub first: u64,
}

impl Descriptor {
    const OVER_PCI: u8 = 7;

    /// Makes a signed descriptor that the card owns.
    pub fn new(inline: [u8; INLINE_SIZE], input: Extent, output: Extent, token: u8) -> Self {
        let unsigned = Self::ZERO
            .with(Self::TYPE, Self::OVER_PCI)
            .with(Self::INPUT, inline)
            .with(Self::INPUT_LENGTH, input.length)
            .with(Self::INPUT_HIGH, (input.first >> 32) as u32)
            .with(Self::INPUT_LOW, input.first as u32 >> 9)
            .with(Self::OUTPUT_LENGTH, output.length)
            .with(Self::OUTPUT_HIGH, (output.first >> 32) as u32)
            .with(Self::OUTPUT_LOW, output.first as u32 >> 9)
            .with(Self::TOKEN, token)
            .with(Self::OWNERSHIP, true);
        let sum = unsigned.0.iter().fold(0, |sum, byte| sum ^ byte);
        unsigned.with(Self::SIGNATURE, !sum)
    }

    /// Tells from the byte that holds [`Descriptor::OWNERSHIP`] whether the card owns the slot.
    #[inline]
    pub fn card_owns(last_byte: u8) -> bool {
        last_byte & 1 != 0
    }
}

/// The number of mailboxes for a message of `length` bytes.
#[inline]
pub fn mailbox_count(length: usize) -> usize {
    length.saturating_sub(INLINE_SIZE).div_ceil(MAILBOX_DATA)
}

/// A run of a message's bytes that lie together.
#[derive(Debug, PartialEq, Eq)]
pub struct Piece {
    /// Which mailbox holds it, or `None` for the descriptor.
    pub mailbox: Option<usize>,
    /// Where it starts in there.
    pub offset: usize,
    /// Which of the bytes asked for it holds.
    pub bytes: Range<usize>,
}

/// Finds the `length` bytes at `start` of a message.
#[inline]
pub fn pieces(start: usize, length: usize) -> impl Iterator<Item = Piece> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let (mailbox, offset, size) = match (start + done).checked_sub(INLINE_SIZE) {
            None => (None, start + done, INLINE_SIZE),
            Some(at) => (Some(at / MAILBOX_DATA), at % MAILBOX_DATA, MAILBOX_DATA),
        };
        let bytes = done..length.min(done + size - offset);
        done = bytes.end;
        (!bytes.is_empty()).then_some(Piece {
            mailbox,
            offset,
            bytes,
        })
    })
}

/// The statuses with which firmware refuses a command.
pub mod status {
    /// It does not know the opcode.
    pub const BAD_OPCODE: u8 = 0x02;
    /// A field is out of range.
    pub const BAD_PARAMETER: u8 = 0x03;
    /// An object does not exist.
    pub const BAD_RESOURCE: u8 = 0x05;
    /// An object is in use.
    pub const RESOURCE_BUSY: u8 = 0x06;
    /// It cannot take the command yet.
    pub const NOT_READY: u8 = 0x07;
    /// The command would pass a limit.
    pub const OVER_LIMIT: u8 = 0x08;
    /// An object is in the wrong state.
    pub const BAD_RESOURCE_STATE: u8 = 0x09;
    /// An index is out of range.
    pub const BAD_INDEX: u8 = 0x0a;
    /// It has run out of something.
    pub const EXHAUSTED: u8 = 0x0f;
    /// A QP is in the wrong state.
    pub const BAD_QP_STATE: u8 = 0x10;
    /// It has dropped a management packet.
    pub const BAD_PACKET: u8 = 0x30;
    /// A CQ holds more entries than its new size.
    pub const TOO_MANY_CQES: u8 = 0x40;
}
