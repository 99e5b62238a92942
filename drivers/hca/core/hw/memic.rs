// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for device memory (MEMIC).
//!
//! It appears in a window of BAR 0. The driver picks the pages of that for each allocation, so that
//! no two processes map the same one.

use crate::core::{CmdError, Hca};
use connectx::{
    cmd::status,
    ifc::{AllocMemic, AllocMemicOut, DeallocMemic, DeviceMemCaps},
    Layout,
};
use core::ops::Range;
use io::mmio::{BarRange, Caching};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// Sizes and alignments count from two to this power.
const LOG_UNIT: u32 = 6;
/// libmlx5 has 16 bits for a page's index.
const MAX_PAGES: usize = 1 << 16;

#[pin_data]
pub(crate) struct MemicWindow {
    hca: Arc<Hca>,
    /// In BAR 0.
    start: u64,
    #[pin]
    is_taken: Mutex<KVVec<bool>>,
}

impl MemicWindow {
    /// Returns nothing on a card without device memory.
    pub(crate) fn new(hca: &Arc<Hca>) -> Result<Option<Arc<Self>>> {
        let caps = &hca.caps.device_mem;
        if !caps.get(DeviceMemCaps::MEMIC) {
            return Ok(None);
        }
        let pages = (caps.get(DeviceMemCaps::MEMIC_BAR_SIZE) as usize / PAGE_SIZE).min(MAX_PAGES);
        let is_taken = KVVec::from_elem(false, pages, GFP_KERNEL)?;
        let window = pin_init!(Self {
            hca: hca.clone(),
            start: caps.get(DeviceMemCaps::MEMIC_BAR_START_ADDR),
            is_taken <- new_mutex!(is_taken),
        });
        Arc::pin_init(window, GFP_KERNEL).map(Some)
    }

    pub(crate) fn max_size(&self) -> u32 {
        self.hca.caps.device_mem.get(DeviceMemCaps::MAX_MEMIC_SIZE)
    }

    /// Allocates zeroed device memory.
    pub(crate) fn alloc(self: &Arc<Self>, length: u64, log_alignment: u32) -> Result<Memic> {
        let log_alignment = u8::try_from(log_alignment.saturating_sub(LOG_UNIT))?;
        let most = self
            .hca
            .caps
            .device_mem
            .get(DeviceMemCaps::LOG_MAX_MEMIC_ADDR_ALIGNMENT);
        if length == 0 || length > self.max_size().into() || log_alignment > most {
            return Err(EINVAL);
        }
        let size = (length as usize).next_multiple_of(1 << LOG_UNIT);
        let (count, mut from) = (size.div_ceil(PAGE_SIZE), 0);
        loop {
            let pages = self.take(from, count).ok_or(ENOMEM)?;
            let start = self.start.wrapping_add((pages.start * PAGE_SIZE) as u64);
            let place = |range: BarRange| {
                let command = AllocMemic::default()
                    .with(AllocMemic::RANGE_START_ADDR, start)
                    .with(AllocMemic::RANGE_SIZE, range.size() as u32)
                    .with(AllocMemic::MEMIC_SIZE, size as u32)
                    .with(AllocMemic::LOG_MEMIC_ADDR_ALIGNMENT, log_alignment);
                self.hca
                    .cmd()
                    .exec_quietly(&command)
                    .map(|reply| (range, reply))
            };
            let range = BarRange::new(self.hca.pci(), 0, start, count * PAGE_SIZE);
            let error = match range.map_err(Into::into).and_then(place) {
                Ok((range, reply)) => {
                    let address = reply.get(AllocMemicOut::MEMIC_START_ADDR);
                    let offset = address.wrapping_sub(start) as usize;
                    let memic = Memic {
                        address,
                        size,
                        offset,
                        range,
                        pages,
                        window: self.clone(),
                    };
                    return memic.clear().map(|()| memic);
                }
                Err(error) => error,
            };
            if !error.may_take_effect() {
                self.give_back(pages.clone());
            }
            // That one means that the memory behind these pages is taken.
            let CmdError::Refused {
                status: status::NO_RES_ERR,
                ..
            } = error
            else {
                return Err(error.into());
            };
            from = pages.start + 1;
        }
    }

    fn take(&self, from: usize, count: usize) -> Option<Range<usize>> {
        let (is_taken, mut run) = (&mut *self.is_taken.lock(), 0);
        let last = (from..is_taken.len()).find(|&page| {
            run = if is_taken[page] { 0 } else { run + 1 };
            run == count
        })?;
        let pages = last + 1 - count..last + 1;
        is_taken.get_mut(pages.clone())?.fill(true);
        Some(pages)
    }

    fn give_back(&self, pages: Range<usize>) {
        self.is_taken
            .lock()
            .get_mut(pages)
            .unwrap_or_default()
            .fill(false);
    }
}

/// Some device memory. Dropping it sleeps.
pub(crate) struct Memic {
    /// In BAR 0, which is how an MKey names it.
    pub(super) address: u64,
    size: usize,
    /// Where in `range` it starts.
    pub(crate) offset: usize,
    pub(crate) range: BarRange,
    pages: Range<usize>,
    window: Arc<MemicWindow>,
}

impl Memic {
    /// The card does not promise to hide what the last owner left.
    fn clear(&self) -> Result {
        // That is how the process will map it, and a page has one cache type.
        let mapping = self.range.map(Caching::WriteCombined)?;
        let end = self
            .offset
            .checked_add(self.size)
            .filter(|_| self.offset < PAGE_SIZE);
        for offset in (self.offset..end.ok_or(EIO)?).step_by(1 << LOG_UNIT) {
            mapping.write_block(offset, &[0; 8]).map_err(|_| EIO)?;
        }
        io::barrier::mb(io::barrier::Full);
        // A read cannot overtake the writes.
        mapping.read_be32(self.offset).map(drop)
    }
}

impl Drop for Memic {
    fn drop(&mut self) {
        let command = DeallocMemic::default()
            .with(DeallocMemic::MEMIC_START_ADDR, self.address)
            .with(DeallocMemic::MEMIC_SIZE, self.size as u32);
        // It reaches no host memory, so losing it is not worth a reset.
        if self.window.hca.firmware.try_release(&command).is_ok() {
            self.window.give_back(self.pages.clone());
        }
    }
}
