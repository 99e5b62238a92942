// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A region's pages, where the card can read them during a request that changes a key.

use crate::core::Hca;
use connectx::wqe::WQEBB;
use io::dma::{Block, Buffer, Memory, Pool};
use kernel::prelude::*;

const ENTRY: usize = size_of::<u64>();
const READ_WRITE: u64 = 3;
/// The size of a pooled list.
const SHORT: usize = 4096;

enum Storage {
    Pooled(Block),
    Own(Buffer),
}

pub(in crate::ib) struct PageList {
    storage: Storage,
    bytes: usize,
}

impl PageList {
    /// The most pages that every card takes in a request.
    pub(in crate::ib) const MOST_PAGES: usize = 1 << 16;

    pub(in crate::ib) fn pool(hca: &Hca) -> Result<Pool> {
        Pool::new(hca.device(), c"page lists", SHORT, SHORT)
    }

    /// A long list needs contiguous memory, which a busy node may lack.
    pub(in crate::ib) fn new(
        hca: &Hca,
        pool: &Pool,
        pages: impl ExactSizeIterator<Item = u64>,
    ) -> Result<Self> {
        let bytes = (pages.len() * ENTRY).next_multiple_of(WQEBB);
        let storage = match bytes {
            ..=SHORT => Storage::Pooled(pool.alloc()?),
            _ => Storage::Own(Buffer::new(hca.device(), bytes)?),
        };
        let list = Self { storage, bytes };
        let memory = list.memory();
        for (index, page) in pages.enumerate() {
            memory.write(index * ENTRY, &(page | READ_WRITE).to_be_bytes())?;
        }
        Ok(list)
    }

    fn memory(&self) -> &Memory {
        match &self.storage {
            Storage::Pooled(block) => block,
            Storage::Own(buffer) => buffer,
        }
    }

    pub(in crate::ib) fn address(&self) -> u64 {
        self.memory().address()
    }

    /// In whole blocks, which end in zeros.
    pub(in crate::ib) fn bytes(&self) -> usize {
        self.bytes
    }
}
