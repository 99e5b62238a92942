// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The page offsets of `mmap`. libmlx5 puts a command in the second byte, and an index around it.
//!
//! The core's entries lie at the command and the index in their natural order, so that those of
//! several pages are in one piece.

use core::ops::RangeInclusive;
use kernel::page::PAGE_SHIFT;

const fn entries(commands: RangeInclusive<u32>) -> RangeInclusive<u32> {
    (*commands.start() << 16)..=((*commands.end() << 16) | 0xffff)
}

/// The library builds these offsets itself, from the index.
pub(super) const DM_ENTRIES: RangeInclusive<u32> =
    entries(abi::MLX5_IB_MMAP_DEVICE_MEM..=abi::MLX5_IB_MMAP_DEVICE_MEM);
/// The library takes these offsets as they are. No command has such a number.
pub(super) const OTHER_ENTRIES: RangeInclusive<u32> =
    entries(abi::MLX5_IB_MMAP_DEVICE_MEM + 1..=0xff);

/// Splits a page offset into its command and its index.
pub(super) fn decode(pgoff: usize) -> Option<(u32, u32)> {
    let pgoff = u32::try_from(pgoff).ok().filter(|it| it >> 24 == 0)?;
    Some(((pgoff >> 8) & 0xff, (pgoff & 0xff) | (pgoff >> 16 << 8)))
}

/// Where the core has the entry for a command and an index.
pub(super) fn entry(command: u32, index: u32) -> usize {
    ((command << 16) | index) as usize
}

/// The byte offset at which a process maps an entry.
pub(super) fn offset_of(entry: usize) -> u64 {
    let (command, index) = (entry >> 16, entry & 0xffff);
    (((command << 8) | (index & 0xff) | (index >> 8 << 16)) as u64) << PAGE_SHIFT
}
