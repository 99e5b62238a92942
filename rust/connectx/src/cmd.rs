// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command interface: an entry in the command queue, and a chain of mailboxes each way.

use crate::Layout;
use core::ops::Range;

/// The bytes of a command's input, and of its output, that the command queue entry holds.
pub const INLINE_SIZE: usize = 16;
/// The bytes of data in a mailbox. Its [`MailboxTrailer`] follows them.
pub const MAILBOX_DATA_SIZE: usize = 512;
/// The size of a mailbox.
pub const MAILBOX_SIZE: usize = MAILBOX_DATA_SIZE + MailboxTrailer::SIZE;
/// The alignment of a mailbox.
pub const MAILBOX_ALIGN: usize = 1024;

crate::layouts! {
    /// One slot of the command queue.
    CmdQueueEntry[64] = "cmd_queue_entry" {
        TYPE: u8 = 0x00 + 8;
        INPUT_LENGTH: u32 = 0x20 + 32;
        INPUT_MAILBOX_H as "input_mailbox_pointer_63_32": u32 = 0x40 + 32;
        INPUT_MAILBOX_L as "input_mailbox_pointer_31_9": u32 = 0x60 + 23;
        INPUT_INLINE as "command_input_inline_data": [u8; 16] = 0x80 + 128;
        OUTPUT_INLINE as "command_output_inline_data": [u8; 16] = 0x100 + 128;
        OUTPUT_MAILBOX_H as "output_mailbox_pointer_63_32": u32 = 0x180 + 32;
        OUTPUT_MAILBOX_L as "output_mailbox_pointer_31_9": u32 = 0x1a0 + 23;
        OUTPUT_LENGTH: u32 = 0x1c0 + 32;
        TOKEN: u8 = 0x1e0 + 8;
        SIGNATURE: u8 = 0x1e8 + 8;
        /// The delivery status: why the command did not reach the firmware, or zero.
        STATUS: u8 = 0x1f8 + 7;
        /// Set while the card owns the slot.
        OWNERSHIP: bool = 0x1ff + 1;
    }

    /// What follows the data in a mailbox: the rest of `struct mlx5_cmd_prot_block`.
    MailboxTrailer[64] {
        NEXT: u64 = 0x180 + 64;
        BLOCK_NUM: u32 = 0x1c0 + 32;
        TOKEN: u8 = 0x1e8 + 8;
    }
}

/// The input or the output of a command.
#[derive(Clone, Copy)]
pub struct CmdMsg {
    /// The bytes in all, the inline ones included.
    pub length: u32,
    /// The DMA address of the first mailbox, or zero.
    pub mailbox: u64,
}

impl CmdQueueEntry {
    const TYPE_PCI: u8 = 7;

    /// Makes a signed entry that the card owns.
    pub fn new(inline: [u8; INLINE_SIZE], input: CmdMsg, output: CmdMsg, token: u8) -> Self {
        let unsigned = Self::ZERO
            .with(Self::TYPE, Self::TYPE_PCI)
            .with(Self::INPUT_INLINE, inline)
            .with(Self::INPUT_LENGTH, input.length)
            .with(Self::INPUT_MAILBOX_H, (input.mailbox >> 32) as u32)
            .with(Self::INPUT_MAILBOX_L, input.mailbox as u32 >> 9)
            .with(Self::OUTPUT_LENGTH, output.length)
            .with(Self::OUTPUT_MAILBOX_H, (output.mailbox >> 32) as u32)
            .with(Self::OUTPUT_MAILBOX_L, output.mailbox as u32 >> 9)
            .with(Self::TOKEN, token)
            .with(Self::OWNERSHIP, true);
        let sum = unsigned.0.iter().fold(0, |sum, byte| sum ^ byte);
        unsigned.with(Self::SIGNATURE, !sum)
    }

    /// Tells from the byte that holds [`CmdQueueEntry::OWNERSHIP`] whether the card owns the slot.
    #[inline]
    pub fn is_hw_owned(last_byte: u8) -> bool {
        last_byte & 1 != 0
    }
}

/// The number of mailboxes for a message of `length` bytes.
#[inline]
pub fn mailbox_count(length: usize) -> usize {
    length
        .saturating_sub(INLINE_SIZE)
        .div_ceil(MAILBOX_DATA_SIZE)
}

/// A run of a message's bytes that lie together.
#[derive(Debug, PartialEq, Eq)]
pub struct MsgChunk {
    /// Which mailbox holds it, or `None` for the inline bytes.
    pub mailbox: Option<usize>,
    /// Where it starts in there.
    pub offset: usize,
    /// Which of the bytes asked for it holds.
    pub bytes: Range<usize>,
}

/// Finds the `length` bytes at `start` of a message.
#[inline]
pub fn msg_chunks(start: usize, length: usize) -> impl Iterator<Item = MsgChunk> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let (mailbox, offset, size) = match (start + done).checked_sub(INLINE_SIZE) {
            None => (None, start + done, INLINE_SIZE),
            Some(at) => (
                Some(at / MAILBOX_DATA_SIZE),
                at % MAILBOX_DATA_SIZE,
                MAILBOX_DATA_SIZE,
            ),
        };
        let bytes = done..length.min(done + size - offset);
        done = bytes.end;
        (!bytes.is_empty()).then_some(MsgChunk {
            mailbox,
            offset,
            bytes,
        })
    })
}

/// The statuses with which firmware refuses a command.
pub mod status {
    /// It does not know the opcode.
    pub const BAD_OP_ERR: u8 = 0x02;
    /// A field is out of range.
    pub const BAD_PARAM_ERR: u8 = 0x03;
    /// An object does not exist.
    pub const BAD_RES_ERR: u8 = 0x05;
    /// An object is in use.
    pub const RES_BUSY: u8 = 0x06;
    /// It cannot take the command yet.
    pub const NOT_READY: u8 = 0x07;
    /// The command would pass a limit.
    pub const LIM_ERR: u8 = 0x08;
    /// An object is in the wrong state.
    pub const BAD_RES_STATE_ERR: u8 = 0x09;
    /// An index is out of range.
    pub const IX_ERR: u8 = 0x0a;
    /// It has run out of something.
    pub const NO_RES_ERR: u8 = 0x0f;
    /// A QP is in the wrong state.
    pub const BAD_QP_STATE_ERR: u8 = 0x10;
    /// It has dropped a MAD.
    pub const BAD_PKT_ERR: u8 = 0x30;
    /// A CQ holds more CQEs than its new size.
    pub const BAD_SIZE_OUTS_CQES_ERR: u8 = 0x40;
}
