// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory behind a process's region.

use crate::ib::{buffer::PAGE_SIZES, Provider, User};
use connectx::{ifc::Mkc, Layout};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use rdma::{provider::MrRange, umem::Umem, Access};

/// Memory of a process, which a region shares with the one that replaces it.
pub(super) struct Pinned {
    pub(super) memory: Umem,
    iova: u64,
    log_page_size: u8,
    /// The device's count of registered pages, of which these are part.
    total: Arc<Atomic<usize>>,
}

impl Pinned {
    pub(super) fn new(
        device: &Provider,
        region: MrRange,
        access: Access,
        user: &User<'_>,
    ) -> Result<Arc<Self>> {
        let mut memory = user.umem_get(region.start, region.length, access)?;
        let log_page_size = memory.find_best_page_shift(PAGE_SIZES, region.iova)?;
        let pinned = Self {
            memory,
            iova: region.iova,
            log_page_size,
            total: device.registered_pages.clone(),
        };
        pinned.total.add(pinned.host_pages(), Relaxed);
        Ok(Arc::new(pinned, GFP_KERNEL)?)
    }

    fn host_pages(&self) -> usize {
        (self.memory.address() as usize % PAGE_SIZE + self.memory.length() as usize)
            .div_ceil(PAGE_SIZE)
    }

    pub(super) fn allows(&self, access: Access) -> bool {
        self.memory.is_writable() || !access.needs_writable_memory()
    }

    pub(super) fn region(&self) -> MrRange {
        MrRange {
            start: self.memory.address(),
            length: self.memory.length(),
            iova: self.iova,
        }
    }

    /// Adds the range and the size of its pages to a key's context.
    pub(super) fn describe(&self, context: Mkc) -> Mkc {
        context
            .with(Mkc::START_ADDR, self.iova)
            .with(Mkc::LEN, self.memory.length())
            .with(Mkc::LOG_PAGE_SIZE, self.log_page_size)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.total.fetch_sub(self.host_pages(), Relaxed);
    }
}
