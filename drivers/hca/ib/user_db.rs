// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Doorbell records in a process's memory.
//!
//! The library keeps many records on one page. That is pinned once, so it counts once against the
//! limit on locked memory.

use super::User;
use crate::core::DbRecord;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::{umem::Umem, Access};

const RECORD_SIZE: u64 = 8;

struct DbPage {
    umem: Umem,
    dma_address: u64,
    records: usize,
}

/// The pages of one ucontext that hold doorbell records.
#[derive(Clone)]
pub(super) struct UserDbPages(Arc<Mutex<KVec<DbPage>>>);

/// Keeps one doorbell record pinned.
struct UserDb {
    pages: UserDbPages,
    page_address: u64,
    offset: u64,
}

impl UserDbPages {
    pub(super) fn new() -> Result<Self> {
        Arc::pin_init(new_mutex!(KVec::new()), GFP_KERNEL).map(Self)
    }

    /// `user` must be of the ucontext that these pages belong to.
    pub(super) fn pin(&self, user: &User<'_>, address: u64) -> Result<Arc<dyn DbRecord>> {
        if address % RECORD_SIZE != 0 {
            return Err(EINVAL);
        }
        let offset = address % PAGE_SIZE as u64;
        let record = UserDb {
            page_address: self.pin_page(user, address - offset)?,
            pages: self.clone(),
            offset,
        };
        Ok(Arc::new(record, GFP_KERNEL)?)
    }

    /// Counts one more record on a page, and returns its DMA address.
    fn pin_page(&self, user: &User<'_>, address: u64) -> Result<u64> {
        let mut pages = self.0.lock();
        // After a fork, the same address is another page.
        let is_same =
            |page: &&mut DbPage| page.umem.address() == address && page.umem.belongs_to_caller();
        if let Some(page) = pages.iter_mut().rfind(is_same) {
            page.records += 1;
            return Ok(page.dma_address);
        }
        let mut umem = user.umem_get(address, PAGE_SIZE as u64, Access::NONE)?;
        umem.find_best_page_shift(PAGE_SIZE, 0)?;
        let dma_address = umem.dma_blocks().next().ok_or(EINVAL)?;
        pages.push(
            DbPage {
                umem,
                dma_address,
                records: 1,
            },
            GFP_KERNEL,
        )?;
        Ok(dma_address)
    }
}

impl DbRecord for UserDb {
    fn address(&self) -> u64 {
        self.page_address + self.offset
    }
}

impl Drop for UserDb {
    fn drop(&mut self) {
        let mut pages = self.pages.0.lock();
        // Two entries with one DMA address pin the same page, so either will do.
        let Some(index) = pages
            .iter()
            .rposition(|page| page.dma_address == self.page_address)
        else {
            return;
        };
        if let Some(page) = pages.get_mut(index).filter(|page| page.records > 1) {
            page.records -= 1;
        } else {
            drop(pages.remove(index));
        }
    }
}
