// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A PCI function with one BAR, which counts its DMA allocations.

use kernel::prelude::*;
use std::sync::{
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    Arc,
};

pub const BAR_START: u64 = 0x8000_0000;
pub const BAR_LENGTH: u64 = 0x4000;

#[derive(Clone, Default)]
pub struct PciDev {
    is_unbound: Arc<AtomicBool>,
    pub allocations: Arc<AtomicUsize>,
}

impl PciDev {
    pub fn unbind(&self) {
        self.is_unbound.store(true, SeqCst);
    }

    pub fn while_bound<R>(&self, action: impl FnOnce() -> R) -> Option<R> {
        (!self.is_unbound.load(SeqCst)).then(action)
    }

    pub fn with_bound<R>(&self, action: impl FnOnce(&Arc<Self>) -> R) -> Option<R> {
        self.while_bound(|| action(&Arc::new(self.clone())))
    }

    pub fn memory_bar(&self, bar: u32) -> Result<(u64, u64)> {
        (bar == 0).then_some((BAR_START, BAR_LENGTH)).ok_or(ENODEV)
    }

    pub fn as_raw(&self) -> *const Self {
        self
    }
}
