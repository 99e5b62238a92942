// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Walks a mapped scatterlist.

use core::ptr;

/// The DMA address and the length of each entry.
///
/// # Safety
///
/// `list` must have `count` mapped entries for as long as the result is used.
#[inline]
pub(crate) unsafe fn dma_segments(
    mut list: *const sys::scatterlist,
    count: u32,
) -> impl Iterator<Item = (u64, u32)> {
    // SAFETY: By the requirement. Each entry but the last is followed by another, or by a link to one.
    (0..count).map(move |_| unsafe {
        let segment = ((*list).dma_address, (*list).dma_length);
        // This is `sg_next`. A call would cost as much again as the whole loop.
        let (chain, end) = (sys::SG_CHAIN as usize, sys::SG_END as usize);
        if (*list).page_link & end == 0 {
            list = list.add(1);
            if (*list).page_link & chain != 0 {
                list = ptr::with_exposed_provenance((*list).page_link & !(chain | end));
            }
        }
        segment
    })
}
