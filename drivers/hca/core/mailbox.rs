// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A command or a reply, spread over a descriptor and mailboxes.

use connectx::{
    cmd::{self, CmdMsg, MailboxTrailer, INLINE_SIZE, MAILBOX_DATA_SIZE},
    Layout,
};
use io::dma::{Block, Pool};
use kernel::prelude::*;

pub(super) struct Message {
    /// The part that travels in the descriptor.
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
            let link = MailboxTrailer::ZERO
                .with(MailboxTrailer::NEXT, next)
                .with(MailboxTrailer::BLOCK_NUM, number as u32)
                .with(MailboxTrailer::TOKEN, token);
            mailbox.write(MAILBOX_DATA_SIZE, link.as_bytes())?;
        }
        Ok(Self {
            inline: [0; INLINE_SIZE],
            mailboxes,
            length,
        })
    }

    pub(super) fn extent(&self) -> CmdMsg {
        CmdMsg {
            length: self.length,
            mailbox: self.mailboxes.first().map_or(0, |first| first.address()),
        }
    }

    #[inline]
    pub(super) fn write(&mut self, start: usize, bytes: &[u8]) -> Result {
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
