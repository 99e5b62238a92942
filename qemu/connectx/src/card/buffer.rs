// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The buffer of a WQ, CQ or EQ, from the page addresses (PAS) in its command.

use super::cmd::{require, CmdError, CmdStatus};
use super::host::Host;
use crate::dma::Unmapped;

#[derive(Default)]
pub struct QueueBuffer {
    pages: Vec<u64>,
    page_shift: u32,
    start: u64,
}

impl QueueBuffer {
    /// Takes the addresses of `size` bytes from the end of a command. `log_page_size` counts from
    /// 4 KiB, and `page_offset` in 64ths of a page.
    pub fn new(
        list: &[u8],
        log_page_size: u8,
        page_offset: u8,
        size: u64,
    ) -> Result<Self, CmdError> {
        require!(log_page_size < 32, "log_page_size is {log_page_size}");
        let page_shift = 12 + u32::from(log_page_size);
        let start = u64::from(page_offset) << (page_shift - 6);
        let count = if size == 0 {
            0
        } else {
            (start + size).div_ceil(1 << page_shift) as usize
        };
        let pages: Vec<u64> = words(list).take(count).collect();
        if pages.len() < count {
            let reason = format!("the queue needs {count} pages and has {}", pages.len());
            return Err(CmdError::new(CmdStatus::BadInputLen, reason));
        }
        for &page in &pages {
            require!(
                page != 0 && page % (1 << page_shift) == 0,
                "a page is at {page:#x}"
            );
        }
        Ok(Self {
            pages,
            page_shift,
            start,
        })
    }

    /// The DMA address of a byte. An entry that is aligned to its size lies within one page.
    pub fn address(&self, offset: u64) -> u64 {
        let at = self.start + offset;
        self.pages[(at >> self.page_shift) as usize] + at % (1 << self.page_shift)
    }

    /// Reads a WQE, which starts on 64 bytes or is shorter than that.
    pub fn read(&self, host: &mut Host, offset: u64, data: &mut [u8]) -> Result<(), Unmapped> {
        for (at, block) in (offset..).step_by(64).zip(data.chunks_mut(64)) {
            host.read(self.address(at), block, "a WQE")?;
        }
        Ok(())
    }
}

/// The big-endian 64-bit words of a list.
pub fn words(list: &[u8]) -> impl Iterator<Item = u64> + '_ {
    list.chunks_exact(8)
        .map(|word| u64::from_be_bytes(word.try_into().expect("8 bytes")))
}

/// Checks the address of a doorbell record.
pub fn dbr_address(address: u64) -> Result<u64, CmdError> {
    require!(
        address != 0 && address % 4 == 0,
        "the doorbell record is at {address:#x}"
    );
    Ok(address)
}
