// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory behind an MKey.

use super::pager::PagedMr;
use crate::{
    core::{
        hw::{Memic, MkeyRange},
        Pas, PasList,
    },
    ib::{user_buf::PAGE_SIZES, User},
    wq::Xlt,
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use rdma::{provider::MrRange, umem::Umem, Access};

/// What must stay for as long as the card may use an MKey.
#[derive(Clone)]
pub(super) enum Backing {
    /// Nothing of its own: it is free, or covers DMA addresses.
    None,
    /// Other MKeys, which its process names in up to so many KLMs. It is an MW, or from DEVX.
    Indirect(u32),
    /// Pinned memory of a process.
    Umem(Arc<MrUmem>),
    /// Memory that is paged on demand, or a dma-buf.
    Paged(Arc<PagedMr>),
    /// Device memory.
    Memic(#[expect(dead_code, reason = "it is only held")] Arc<Memic>),
    /// The list that a fast registration reads. The pages are its ULP's.
    Frwr(Arc<Xlt>),
    /// The inner MKey and the PSVs of an MR with signatures.
    Signature(#[expect(dead_code, reason = "it is only held")] Arc<dyn Send + Sync>),
}

/// A umem, which an MR shares with the one that replaces it.
pub(super) struct MrUmem {
    umem: Umem,
    iova: u64,
    log_page_size: u8,
    /// The device's count of registered pages, of which these are part.
    total: Arc<Atomic<usize>>,
}

impl MrUmem {
    pub(super) fn pin(
        user: &User<'_>,
        range: MrRange,
        access: Access,
        total: &Arc<Atomic<usize>>,
    ) -> Result<Arc<Self>> {
        let mut umem = user.umem_get(range.start, range.length, access)?;
        let pinned = Self {
            log_page_size: umem.find_best_page_shift(PAGE_SIZES, range.iova)?,
            umem,
            iova: range.iova,
            total: total.clone(),
        };
        total.add(pinned.host_pages(), Relaxed);
        Ok(Arc::new(pinned, GFP_KERNEL)?)
    }

    fn host_pages(&self) -> usize {
        (self.umem.address() as usize % PAGE_SIZE + self.umem.length() as usize).div_ceil(PAGE_SIZE)
    }

    pub(super) fn allows(&self, access: Access) -> bool {
        self.umem.is_writable() || !access.needs_writable_memory()
    }

    pub(super) fn range(&self) -> MkeyRange {
        MkeyRange {
            iova: self.iova,
            length: self.umem.length(),
            log_page_size: self.log_page_size,
        }
    }

    pub(super) fn dma_blocks(&self) -> impl ExactSizeIterator<Item = u64> + '_ {
        self.umem.dma_blocks()
    }

    pub(super) fn mtt_entries(&self) -> usize {
        self.dma_blocks().len()
    }
}

impl Pas for MrUmem {
    /// A command carries an MTT in whole octowords.
    fn list(&self) -> Result<PasList<'_>> {
        let (count, addresses) = self.umem.list()?;
        Ok((count.next_multiple_of(2), addresses))
    }
}

impl Drop for MrUmem {
    fn drop(&mut self) {
        self.total.fetch_sub(self.host_pages(), Relaxed);
    }
}
