// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One doorbell for all that a poll makes the stack send.
//!
//! Acknowledgements, the data that they release and forwarded packets are sent one at a time from
//! within the poll, so the stack never says that more will follow.

use super::{Lane, MAX_LANES};
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::atomic::{Atomic, AtomicFlag, Relaxed},
};

const NO_CPU: u32 = u32::MAX;

/// Only the polling CPU holds packets back, and it rings for them itself. So no order is needed.
pub(crate) struct Replies {
    polling_cpu: Atomic<u32>,
    /// The lanes that may have packets staged.
    held: [AtomicFlag; MAX_LANES as usize],
}

impl Replies {
    pub(crate) fn new() -> Self {
        Self {
            polling_cpu: Atomic::new(NO_CPU),
            held: core::array::from_fn(|_| AtomicFlag::new(false)),
        }
    }

    /// Starts a poll, which must end with [`Self::release`].
    pub(crate) fn gather(&self) {
        self.polling_cpu.store(CpuId::current().as_u32(), Relaxed);
    }

    /// Tells whether the lane's doorbell can wait for the end of a poll.
    #[inline]
    pub(super) fn hold(&self, lane: usize) -> bool {
        let is_polling = self.polling_cpu.load(Relaxed) == CpuId::current().as_u32();
        let held = self.held.get(lane).filter(|_| is_polling);
        held.inspect(|held| held.store(true, Relaxed)).is_some()
    }

    pub(crate) fn release(&self, lanes: &[Pin<KBox<Lane>>]) {
        // Another CPU may have started the next poll.
        let own = CpuId::current().as_u32();
        let _ = self.polling_cpu.cmpxchg(own, NO_CPU, Relaxed);
        for (lane, held) in lanes.iter().zip(&self.held) {
            if held.load(Relaxed) && held.xchg(false, Relaxed) {
                lane.ring();
            }
        }
    }
}
