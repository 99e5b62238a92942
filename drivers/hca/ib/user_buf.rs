// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The buffers of queues in a process's memory.

use super::User;
use crate::core::{Paging, Pas, PasList};
use kernel::{prelude::*, sync::Arc};
use rdma::{umem::Umem, Access};

/// Queue contexts count page sizes from this one.
const LOG_BASE_PAGE: u8 = 12;
const BASE_PAGE: u64 = 1 << LOG_BASE_PAGE;
/// A context gives the buffer's offset in 64ths of a page.
const OFFSET_STEP: u64 = BASE_PAGE / 64;

/// The page sizes that an MKey or a queue can have: 4 KiB to 2 GiB.
pub(super) const PAGE_SIZES: usize = 0xffff_f000;

impl Pas for Umem {
    fn list(&self) -> Result<PasList<'_>> {
        let blocks = self.dma_blocks();
        Ok((blocks.len(), KBox::new(blocks, GFP_KERNEL)?))
    }
}

pub(super) fn pin(
    user: &User<'_>,
    address: u64,
    bytes: usize,
    access: Access,
) -> Result<(Arc<Umem>, Paging)> {
    let offset = address % BASE_PAGE;
    if offset % OFFSET_STEP != 0 {
        return Err(EINVAL);
    }
    let sizes = if offset == 0 {
        PAGE_SIZES
    } else {
        BASE_PAGE as usize
    };
    let mut umem = user.umem_get(address, bytes as u64, access)?;
    let paging = Paging {
        log_page_size: umem
            .find_best_page_shift(sizes, offset)?
            .saturating_sub(LOG_BASE_PAGE),
        page_offset: (offset / OFFSET_STEP) as u8,
    };
    Ok((Arc::new(umem, GFP_KERNEL)?, paging))
}
