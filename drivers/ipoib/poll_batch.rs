// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One doorbell for all that a NAPI poll makes the stack send.
//!
//! Acknowledgements, the data that they release and forwarded packets are sent one at a time from
//! within the poll, so the stack never sets `xmit_more` for them.

use crate::{port::MAX_TX_RINGS, tx_ring::TxRing};
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::atomic::{Atomic, AtomicFlag, Relaxed},
};

const NO_CPU: u32 = u32::MAX;

/// Only the polling CPU holds packets back, and it posts them itself. So no order is needed.
pub(crate) struct PollBatch {
    polling_cpu: Atomic<u32>,
    /// The rings that may have WRs staged.
    held: [AtomicFlag; MAX_TX_RINGS as usize],
}

impl PollBatch {
    pub(crate) fn new() -> Self {
        Self {
            polling_cpu: Atomic::new(NO_CPU),
            held: core::array::from_fn(|_| AtomicFlag::new(false)),
        }
    }

    /// Starts a poll, which must end with [`Self::end`].
    pub(crate) fn begin(&self) {
        self.polling_cpu.store(CpuId::current().as_u32(), Relaxed);
    }

    /// Tells whether the ring's doorbell can wait for the end of a poll.
    #[inline]
    pub(crate) fn hold(&self, ring: usize) -> bool {
        let is_polling = self.polling_cpu.load(Relaxed) == CpuId::current().as_u32();
        let held = self.held.get(ring).filter(|_| is_polling);
        held.inspect(|held| held.store(true, Relaxed)).is_some()
    }

    pub(crate) fn end(&self, rings: &[Pin<KBox<TxRing>>]) {
        // Another CPU may have started the next poll.
        let own = CpuId::current().as_u32();
        let _ = self.polling_cpu.cmpxchg(own, NO_CPU, Relaxed);
        for (ring, held) in rings.iter().zip(&self.held) {
            if held.load(Relaxed) && held.xchg(false, Relaxed) {
                ring.ring_doorbell();
            }
        }
    }
}
