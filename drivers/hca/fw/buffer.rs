// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory of the queues that the kernel owns.

use super::Hca;
use io::dma::{Block, Buffer, Memory};
use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
};

/// Zeroed coherent memory in separate pages, which the card sees as one run.
///
/// An access that is out of range or crosses into another page fails with `EINVAL`.
pub(crate) struct QueueBuffer {
    pages: KVVec<Buffer>,
}

impl QueueBuffer {
    /// The page size as queue contexts give it, counted from 4 KiB.
    pub(crate) const LOG_PAGE_SIZE: u8 = PAGE_SHIFT as u8 - 12;

    /// Allocates `size` bytes, rounded up to whole pages.
    pub(crate) fn new(hca: &Hca, size: usize) -> Result<Self> {
        let count = size.div_ceil(PAGE_SIZE);
        let mut pages = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            pages.push(Buffer::new(hca.device(), PAGE_SIZE)?, GFP_KERNEL)?;
        }
        Ok(Self { pages })
    }

    /// The address of each page.
    pub(crate) fn addresses(&self) -> impl ExactSizeIterator<Item = u64> + '_ {
        self.pages.iter().map(|page| page.address())
    }

    #[inline]
    fn page(&self, offset: usize) -> Result<&Memory> {
        Ok(self.pages.get(offset / PAGE_SIZE).ok_or(EINVAL)?)
    }

    /// Reads one byte.
    #[inline]
    pub(crate) fn load_u8(&self, offset: usize) -> Result<u8> {
        self.page(offset)?.load_u8(offset % PAGE_SIZE)
    }

    /// Copies `N` bytes out.
    #[inline]
    pub(crate) fn read<const N: usize>(&self, offset: usize) -> Result<[u8; N]> {
        self.page(offset)?.read(offset % PAGE_SIZE)
    }

    /// Copies `bytes` in.
    #[inline]
    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) -> Result {
        self.page(offset)?.write(offset % PAGE_SIZE, bytes)
    }
}

/// Two words in which a queue's counters wait for the card, on a cache line of their own.
pub(crate) struct DoorbellRecord(Block);

impl DoorbellRecord {
    /// Allocates a record that holds zeros.
    pub(crate) fn new(hca: &Hca) -> Result<Self> {
        hca.records.alloc().map(Self)
    }

    /// The address for the queue's context.
    pub(crate) fn address(&self) -> u64 {
        self.0.address()
    }

    /// Sets word 0 or 1, with no barrier.
    #[inline]
    pub(crate) fn store<const WORD: usize>(&self, value: u32) {
        const_assert!(WORD < 2);
        // Cannot fail: the block is a whole, aligned cache line.
        let _ = self.0.store_be32(WORD * size_of::<u32>(), value);
    }
}
