// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory translation tables (MTTs), which list the pages of an MKey. The card reads the entries
//! from these buffers during a UMR.

use crate::wq::{MTT_ALIGN, MTT_READ_WRITE};
use connectx::wqe::DS;
use io::{
    dma::{Buffer, Memory, Pool},
    pci::PciDev,
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Mutex},
};

pub(super) const ENTRY_SIZE: usize = size_of::<u64>();

/// A UMR writes whole blocks of so many entries.
pub(super) const BLOCK: usize = MTT_ALIGN / ENTRY_SIZE;

/// The size of a pooled buffer, and of each reserved one.
const SHORT: usize = 4 << 10;
/// So many page faults and invalidations can be updating an MTT at once.
const RESERVES: usize = 8;
/// The larger sizes to try. A UMR counts octowords in 16 bits, and a busy node may lack so much
/// contiguous memory.
const LONG: [usize; 2] = [(1 << 20) - MTT_ALIGN, 64 << 10];

/// The size of an MTT in the card's unit.
pub(super) fn octowords(entries: usize) -> Result<u32> {
    Ok(entries.div_ceil(DS / ENTRY_SIZE).try_into()?)
}

pub(super) struct MttBuffers {
    pci: PciDev,
    pool: Pool,
    /// Each is held only for one UMR after another, so reclaim may wait for them.
    reserves: KVec<Pin<KBox<Mutex<Buffer>>>>,
}

impl MttBuffers {
    pub(super) fn new(pci: &PciDev) -> Result<Self> {
        let mut reserves = KVec::new();
        for _ in 0..RESERVES {
            reserves.push(
                KBox::pin_init(new_mutex!(Buffer::new(pci, SHORT)?), GFP_KERNEL)?,
                GFP_KERNEL,
            )?;
        }
        let pool = Pool::new(pci, c"MTT entries", SHORT, SHORT)?;
        Ok(Self {
            pci: pci.clone(),
            pool,
            reserves,
        })
    }

    /// Lends `user` a buffer for `entries`, or the largest that can be had.
    pub(super) fn lend(&self, entries: usize, user: &mut dyn FnMut(&Memory) -> Result) -> Result {
        let wanted = entries.saturating_mul(ENTRY_SIZE);
        // A block of the pool would have to be cleared first.
        if let Some(reserve) = self
            .reserves
            .iter()
            .filter(|_| wanted <= SHORT)
            .find_map(|it| it.try_lock())
        {
            return user(&reserve);
        }
        let sizes = [wanted.min(LONG[0]).next_multiple_of(MTT_ALIGN), LONG[1]];
        let mut long = sizes
            .into_iter()
            .filter(|&size| size > SHORT && size <= sizes[0]);
        if let Some(buffer) = long.find_map(|size| Buffer::new(&self.pci, size).ok()) {
            user(&buffer)
        } else if let Ok(block) = self.pool.alloc() {
            user(&block)
        } else {
            self.lend_reserve(0, user)
        }
    }

    /// Lends `user` a buffer without allocating. `hint` spreads the callers who have to wait.
    pub(super) fn lend_reserve(
        &self,
        hint: u32,
        user: &mut dyn FnMut(&Memory) -> Result,
    ) -> Result {
        let free = self.reserves.iter().find_map(|it| it.try_lock());
        user(&free.unwrap_or_else(|| self.reserves[hint as usize % RESERVES].lock()))
    }
}

/// The entry for a page that may be read and written.
pub(super) fn present(address: u64) -> u64 {
    address | MTT_READ_WRITE
}

/// So many entries on which the card faults.
pub(super) fn absent(count: usize) -> impl ExactSizeIterator<Item = u64> + Clone {
    core::iter::repeat_n(0, count)
}

/// Fills `buffer` with the next of `entries`, and pads them with zeros. Returns the bytes written.
pub(super) fn write(buffer: &Memory, entries: &mut impl Iterator<Item = u64>) -> Result<usize> {
    let bytes = buffer.fill_be64(entries)?;
    let padded = bytes.next_multiple_of(MTT_ALIGN);
    buffer.write(bytes, &[0; MTT_ALIGN][..padded - bytes])?;
    Ok(padded)
}
