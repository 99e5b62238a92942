// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory of a queue: its buffer, given as a physical address list (PAS), and its doorbell
//! record.

use super::cmd::{CmdError, Tail};
use io::{
    dma::{Block, Paged, Pool},
    pci::PciDev,
};
use kernel::{page::PAGE_SHIFT, prelude::*, sync::Arc};

/// How a buffer lies in its pages, in a queue context's terms.
#[derive(Clone, Copy, Default)]
pub(crate) struct Paging {
    /// Counted from 4 KiB.
    pub(crate) log_page_size: u8,
    /// In 64ths of a page.
    pub(crate) page_offset: u8,
}

impl Paging {
    /// That of the kernel's buffers.
    pub(super) const HOST_PAGES: Self = Self {
        log_page_size: PAGE_SHIFT as u8 - 12,
        page_offset: 0,
    };
}

/// How many addresses a command carries, and those that are not zero.
pub(crate) type PasList<'a> = (usize, KBox<dyn Iterator<Item = u64> + 'a>);

/// Pages that stay mapped for the card for as long as the value lives.
pub(crate) trait Pas: Send + Sync {
    fn list(&self) -> Result<PasList<'_>>;
}

/// A doorbell record that stays mapped for the card for as long as the value lives.
pub(crate) trait DbRecord: Send + Sync {
    fn address(&self) -> u64;
}

/// Calls `send` with the addresses of `pas`, as the end of a command.
#[inline]
pub(super) fn with_tail<R>(
    pas: Option<&dyn Pas>,
    send: impl FnOnce(Tail<'_>) -> Result<R, CmdError>,
) -> Result<R, CmdError> {
    let mut list = pas.map(Pas::list).transpose()?;
    send(match &mut list {
        Some((count, addresses)) => Tail::Addresses(*count, &mut **addresses),
        None => Tail::NONE,
    })
}

/// The memory of a queue, whether the kernel's or a process's. An XRC target QP has none.
#[derive(Clone, Default)]
pub(crate) struct WqMemory {
    pub(crate) pas: Option<Arc<dyn Pas>>,
    pub(crate) paging: Paging,
    pub(crate) db: Option<Arc<dyn DbRecord>>,
}

impl WqMemory {
    pub(super) fn dbr_addr(&self) -> u64 {
        self.db.as_ref().map_or(0, |db| db.address())
    }
}

impl From<&Arc<WqBuffer>> for WqMemory {
    fn from(buffer: &Arc<WqBuffer>) -> Self {
        Self {
            pas: Some(buffer.clone()),
            paging: Paging::HOST_PAGES,
            db: Some(buffer.clone()),
        }
    }
}

/// The zeroed memory of a queue that the kernel owns. The RQ and SQ of a QP share one.
pub(crate) struct WqBuffer {
    pub(crate) pages: Paged,
    /// Two counters, on a cache line of their own.
    db: Block,
}

impl WqBuffer {
    pub(super) fn new(pci: &PciDev, db_pool: &Pool, bytes: usize) -> Result<Arc<Self>> {
        let buffer = Self {
            pages: Paged::new(pci, bytes)?,
            db: db_pool.alloc()?,
        };
        Ok(Arc::new(buffer, GFP_KERNEL)?)
    }

    /// Sets word 0 or 1 of the doorbell record, with no barrier.
    #[inline]
    pub(crate) fn set_db<const WORD: usize>(&self, value: u32) {
        const_assert!(WORD < 2);
        // Cannot fail: the block is a whole, aligned cache line.
        let _ = self.db.store_be32(WORD * size_of::<u32>(), value);
    }
}

impl Pas for Paged {
    fn list(&self) -> Result<PasList<'_>> {
        let addresses = self.addresses();
        Ok((addresses.len(), KBox::new(addresses, GFP_KERNEL)?))
    }
}

impl Pas for WqBuffer {
    fn list(&self) -> Result<PasList<'_>> {
        self.pages.list()
    }
}

impl DbRecord for WqBuffer {
    fn address(&self) -> u64 {
        self.db.address()
    }
}
