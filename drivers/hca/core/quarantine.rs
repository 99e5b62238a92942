// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Keeps what the card may still use, until it certainly cannot.

use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        new_mutex, Arc, Mutex,
    },
};

/// Memory, and objects, that the card has been told of.
type Held = Arc<dyn Send + Sync>;

enum Phase {
    /// The card is running, and only a reset makes it forget these.
    Holding(KVec<Held>),
    /// The card has forgotten everything.
    Lifted,
    /// The card could not be made to forget.
    Permanent,
}

#[pin_data]
pub(super) struct Quarantine {
    #[pin]
    phase: Mutex<Phase>,
    /// There was no memory to keep track of something.
    has_leaked: AtomicFlag,
}

impl Quarantine {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            phase <- new_mutex!(Phase::Holding(KVec::new())),
            has_leaked: AtomicFlag::new(false),
        })
    }

    /// Keeps `held` alive for as long as the card may use them.
    pub(super) fn hold(&self, held: Held) {
        let mut phase = self.phase.lock();
        let is_safe = match &mut *phase {
            Phase::Holding(list) => list.push(held.clone(), GFP_KERNEL).is_ok(),
            phase => matches!(phase, Phase::Lifted),
        };
        if !is_safe {
            core::mem::forget(held.clone());
            self.has_leaked.store(true, Relaxed);
        }
    }

    pub(super) fn len(&self) -> usize {
        match &*self.phase.lock() {
            Phase::Holding(held) => held.len(),
            Phase::Lifted | Phase::Permanent => 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0 && !self.has_leaked.load(Relaxed)
    }

    /// Frees everything, now and from now on.
    pub(super) fn lift(&self) {
        // Dropped without the lock, since a parent among them comes back to `hold`.
        let held = core::mem::replace(&mut *self.phase.lock(), Phase::Lifted);
        drop(held);
    }

    /// Leaks everything, now and from now on.
    pub(super) fn make_permanent(&self) {
        let held = core::mem::replace(&mut *self.phase.lock(), Phase::Permanent);
        core::mem::forget(held);
    }
}
