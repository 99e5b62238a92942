// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Doorbell records in a process's memory.
//!
//! The library keeps many records on one page. That is pinned once, so it counts once against the
//! limit on locked memory.

use super::User;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::{umem::Umem, Access};

const RECORD_SIZE: u64 = 8;

struct Page {
    memory: Umem,
    bus_address: u64,
    records: usize,
}

/// The pages of one context that hold records.
#[derive(Clone)]
pub(super) struct UserRecords(Arc<Mutex<KVec<Page>>>);

/// Keeps one record pinned.
pub(super) struct UserRecord {
    pages: UserRecords,
    page_address: u64,
    offset: u64,
}

impl UserRecords {
    pub(super) fn new() -> Result<Self> {
        Arc::pin_init(new_mutex!(KVec::new()), GFP_KERNEL).map(Self)
    }
}

impl UserRecord {
    pub(super) fn pin(user: &User<'_>, address: u64) -> Result<Self> {
        if address % RECORD_SIZE != 0 {
            return Err(EINVAL);
        }
        let offset = address % PAGE_SIZE as u64;
        let owner = &user.ucontext.records;
        let mut pages = owner.0.lock();
        // After a fork, the same address is another page.
        let is_same = |page: &&mut Page| {
            page.memory.address() == address - offset && page.memory.belongs_to_caller()
        };
        let page_address = match pages.iter_mut().rfind(is_same) {
            Some(page) => {
                page.records += 1;
                page.bus_address
            }
            None => {
                let mut memory = user.umem_get(address - offset, PAGE_SIZE as u64, Access::NONE)?;
                memory.find_best_page_shift(PAGE_SIZE, 0)?;
                let bus_address = memory.dma_blocks().next().ok_or(EINVAL)?;
                pages.push(
                    Page {
                        memory,
                        bus_address,
                        records: 1,
                    },
                    GFP_KERNEL,
                )?;
                bus_address
            }
        };
        Ok(Self {
            pages: owner.clone(),
            page_address,
            offset,
        })
    }

    pub(super) fn address(&self) -> u64 {
        self.page_address + self.offset
    }
}

impl Drop for UserRecord {
    fn drop(&mut self) {
        let mut pages = self.pages.0.lock();
        // Two entries with one bus address pin the same page, so either will do.
        let Some(index) = pages
            .iter()
            .rposition(|page| page.bus_address == self.page_address)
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
