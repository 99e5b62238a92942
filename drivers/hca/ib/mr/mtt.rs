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

/// The size of a pooled buffer, and of the reserve.
const SHORT: usize = 4 << 10;
/// The larger sizes to try. A UMR counts octowords in 16 bits, and a busy node may lack so much
/// contiguous memory.
const LONG: [usize; 2] = [512 << 10, 64 << 10];

/// The size of an MTT in the card's unit.
pub(super) fn octowords(entries: usize) -> Result<u32> {
    Ok(entries.div_ceil(DS / ENTRY_SIZE).try_into()?)
}

#[pin_data]
pub(super) struct MttBuffers {
    pci: PciDev,
    pool: Pool,
    /// Lets an update go on when no memory can be had.
    #[pin]
    reserve: Mutex<Buffer>,
}

impl MttBuffers {
    pub(super) fn new(pci: &PciDev) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            pci: pci.clone(),
            pool: Pool::new(pci, c"MTT entries", SHORT, SHORT)?,
            reserve <- new_mutex!(Buffer::new(pci, SHORT)?),
        })
    }

    /// Lends `user` a buffer for `entries`, or the largest that can be had. This cannot fail.
    pub(super) fn lend<R>(&self, entries: usize, user: impl FnOnce(&Memory) -> R) -> R {
        let wanted = entries.saturating_mul(ENTRY_SIZE);
        let sizes = [wanted.min(LONG[0]).next_multiple_of(MTT_ALIGN), LONG[1]];
        let mut long = sizes
            .into_iter()
            .filter(|&size| size > SHORT && size <= sizes[0]);
        let (own, pooled, reserve);
        let memory: &Memory =
            if let Some(buffer) = long.find_map(|size| Buffer::new(&self.pci, size).ok()) {
                own = buffer;
                &own
            } else if let Ok(block) = self.pool.alloc() {
                pooled = block;
                &pooled
            } else {
                reserve = self.reserve.lock();
                &reserve
            };
        user(memory)
    }
}

/// Fills `buffer` with the next of `pages`, and pads them with zeros. Returns the bytes written.
pub(super) fn write(buffer: &Memory, pages: &mut impl Iterator<Item = u64>) -> Result<usize> {
    let mut bytes = 0;
    for page in pages.take(buffer.size() / ENTRY_SIZE) {
        buffer.write(bytes, &(page | MTT_READ_WRITE).to_be_bytes())?;
        bytes += ENTRY_SIZE;
    }
    let padded = bytes.next_multiple_of(MTT_ALIGN);
    buffer.write(bytes, &[0; MTT_ALIGN][..padded - bytes])?;
    Ok(padded)
}
