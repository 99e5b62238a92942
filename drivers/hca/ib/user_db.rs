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
    rbtree::RBTree,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::{umem::Umem, Access};

const RECORD_SIZE: u64 = 8;

/// An address space and a page in it. After a fork, the same address is another page.
type DbKey = (usize, u64);

struct DbPage {
    _umem: Umem,
    dma_address: u64,
    records: usize,
}

/// The pages of one ucontext that hold doorbell records.
#[derive(Clone)]
pub(super) struct UserDbPages(Arc<Mutex<RBTree<DbKey, DbPage>>>);

/// Keeps one doorbell record pinned.
struct UserDb {
    pages: UserDbPages,
    key: DbKey,
    dma_address: u64,
}

impl UserDbPages {
    pub(super) fn new() -> Result<Self> {
        Arc::pin_init(new_mutex!(RBTree::new()), GFP_KERNEL).map(Self)
    }

    /// `user` must be of the ucontext that these pages belong to.
    pub(super) fn pin(&self, user: &User<'_>, address: u64) -> Result<Arc<dyn DbRecord>> {
        if address % RECORD_SIZE != 0 {
            return Err(EINVAL);
        }
        let offset = address % PAGE_SIZE as u64;
        let key = (io::task::mm_id().ok_or(EINVAL)?, address - offset);
        let record = UserDb {
            dma_address: self.pin_page(user, key)? + offset,
            pages: self.clone(),
            key,
        };
        Ok(Arc::new(record, GFP_KERNEL)?)
    }

    /// Counts one more record on a page, and returns its DMA address.
    fn pin_page(&self, user: &User<'_>, key @ (_, address): DbKey) -> Result<u64> {
        let mut pages = self.0.lock();
        if let Some(page) = pages.get_mut(&key) {
            page.records += 1;
            return Ok(page.dma_address);
        }
        let mut umem = user.umem_get(address, PAGE_SIZE as u64, Access::NONE)?;
        umem.find_best_page_shift(PAGE_SIZE, 0)?;
        let dma_address = umem.dma_blocks().next().ok_or(EINVAL)?;
        let page = DbPage {
            _umem: umem,
            dma_address,
            records: 1,
        };
        pages.try_create_and_insert(key, page, GFP_KERNEL)?;
        Ok(dma_address)
    }
}

impl DbRecord for UserDb {
    fn address(&self) -> u64 {
        self.dma_address
    }
}

impl Drop for UserDb {
    fn drop(&mut self) {
        let mut pages = self.pages.0.lock();
        match pages.get_mut(&self.key) {
            Some(page) if page.records > 1 => page.records -= 1,
            _ => drop(pages.remove(&self.key)),
        }
    }
}
