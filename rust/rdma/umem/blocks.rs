// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Cuts the DMA segments of a umem into blocks of one size, as `rdma_umem_for_each_dma_block` does.
//! The core's iterator is a call of some 60 instructions, a tenth of all that a small page costs.

/// The first `count` blocks of `size` bytes, a power of two. Each segment is an address and a
/// length, and the memory starts `offset` bytes into the first.
///
/// `size` must suit the segments: one that starts within a block continues the one before it.
#[inline]
pub(crate) fn blocks(
    mut segments: impl Iterator<Item = (u64, u32)>,
    offset: u64,
    size: u64,
    count: usize,
) -> impl ExactSizeIterator<Item = u64> {
    let within = size.wrapping_sub(1);
    let (first, length) = segments.next().unwrap_or_default();
    let mut next = first.wrapping_add(offset & !within) & !within;
    // Of the segment, from `next` on. An end address would wrap at the top of the address space.
    let mut left = i64::from(length).wrapping_add(first.wrapping_sub(next) as i64);
    (0..count).map(move |_| {
        while left <= 0 {
            let Some((address, length)) = segments.next() else {
                // Too few segments. No address beyond them may come out.
                return next.wrapping_sub(size);
            };
            let shared = address.wrapping_neg() & within;
            next = address.wrapping_add(shared);
            left = i64::from(length).wrapping_sub(shared as i64);
        }
        left = left.wrapping_sub(size as i64);
        let after = next.wrapping_add(size);
        core::mem::replace(&mut next, after)
    })
}
