// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A command or a reply, spread over its queue entry and a chain of mailboxes.

use connectx::{
    cmd::{self, CmdMsg, MailboxTrailer, INLINE_SIZE, MAILBOX_DATA_SIZE},
    Layout,
};
use io::dma::{Block, Pool};
use kernel::prelude::*;

/// What follows the fixed part of a command.
pub(crate) enum Tail<'a> {
    Bytes(&'a [u8]),
    /// So many big-endian addresses: those of the iterator, and then zeros.
    Addresses(usize, &'a mut dyn Iterator<Item = u64>),
}

impl Tail<'_> {
    pub(crate) const NONE: Self = Self::Bytes(&[]);

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Addresses(count, _) => count.saturating_mul(size_of::<u64>()),
        }
    }
}

pub(super) struct Message {
    /// The part that travels in the queue entry.
    pub(super) inline: [u8; INLINE_SIZE],
    mailboxes: KVVec<Block>,
    length: u32,
}

impl Message {
    /// Makes a message of `length` zeros. A short one allocates nothing.
    pub(super) fn new(pool: &Pool, length: usize, token: u8) -> Result<Self> {
        let length = u32::try_from(length).map_err(|_| E2BIG)?;
        let count = cmd::mailbox_count(length as usize);
        let mut mailboxes = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            mailboxes.push(pool.alloc()?, GFP_KERNEL)?;
        }
        for (number, mailbox) in mailboxes.iter().enumerate() {
            let next = mailboxes.get(number + 1).map_or(0, |next| next.address());
            let trailer = MailboxTrailer::ZERO
                .with(MailboxTrailer::NEXT, next)
                .with(MailboxTrailer::BLOCK_NUM, number as u32)
                .with(MailboxTrailer::TOKEN, token);
            mailbox.write(MAILBOX_DATA_SIZE, trailer.as_bytes())?;
        }
        Ok(Self {
            inline: [0; INLINE_SIZE],
            mailboxes,
            length,
        })
    }

    pub(super) fn msg(&self) -> CmdMsg {
        CmdMsg {
            length: self.length,
            mailbox: self.mailboxes.first().map_or(0, |first| first.address()),
        }
    }

    /// The message must have been made for the length of both parts.
    pub(super) fn fill(&mut self, head: &[u8], tail: Tail<'_>) -> Result {
        self.write(0, head)?;
        let addresses = match tail {
            Tail::Bytes(bytes) => return self.write(head.len(), bytes),
            Tail::Addresses(_, addresses) => addresses,
        };
        let (size, mut run) = (self.length as usize, [0; MAILBOX_DATA_SIZE]);
        for at in (head.len()..size).step_by(run.len()) {
            let run = &mut run[..MAILBOX_DATA_SIZE.min(size - at)];
            for word in run.chunks_exact_mut(size_of::<u64>()) {
                word.copy_from_slice(&addresses.next().unwrap_or(0).to_be_bytes());
            }
            self.write(at, run)?;
        }
        Ok(())
    }

    fn write(&mut self, start: usize, bytes: &[u8]) -> Result {
        for chunk in cmd::msg_chunks(start, bytes.len()) {
            let bytes = &bytes[chunk.bytes];
            match chunk.mailbox {
                None => self.inline[chunk.offset..][..bytes.len()].copy_from_slice(bytes),
                Some(number) => self.mailbox(number)?.write(chunk.offset, bytes)?,
            }
        }
        Ok(())
    }

    pub(super) fn read(&self, start: usize, bytes: &mut [u8]) -> Result {
        for chunk in cmd::msg_chunks(start, bytes.len()) {
            let bytes = &mut bytes[chunk.bytes];
            match chunk.mailbox {
                None => bytes.copy_from_slice(&self.inline[chunk.offset..][..bytes.len()]),
                Some(number) => self.mailbox(number)?.read_into(chunk.offset, bytes)?,
            }
        }
        Ok(())
    }

    fn mailbox(&self, number: usize) -> Result<&Block> {
        self.mailboxes.get(number).ok_or(EINVAL)
    }
}
