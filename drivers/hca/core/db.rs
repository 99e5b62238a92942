// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory of the queues that the kernel owns.

use super::Hca;
use io::dma::Block;
use kernel::{page::PAGE_SHIFT, prelude::*};

/// The page size of a [`Paged`](io::dma::Paged) ring as queue contexts give it, from 4 KiB.
pub(crate) const LOG_PAGE_SIZE: u8 = PAGE_SHIFT as u8 - 12;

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
