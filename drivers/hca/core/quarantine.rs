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
pub(super) type Resources = Arc<dyn Send + Sync>;

enum State {
    /// The card is running, and only a reset makes it forget these.
    Holding(KVec<Resources>),
    /// The card has forgotten everything.
    Lifted,
    /// The card could not be made to forget.
    Permanent,
}

#[pin_data]
pub(super) struct Quarantine {
    #[pin]
    state: Mutex<State>,
    /// There was no memory to keep track of something.
    has_leaked: AtomicFlag,
}

impl Quarantine {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state <- new_mutex!(State::Holding(KVec::new())),
            has_leaked: AtomicFlag::new(false),
        })
    }

    /// Keeps `resources` alive for as long as the card may use them.
    pub(super) fn hold(&self, resources: Resources) {
        let mut state = self.state.lock();
        let is_safe = match &mut *state {
            State::Holding(held) => held.push(resources.clone(), GFP_KERNEL).is_ok(),
            state => matches!(state, State::Lifted),
        };
        if !is_safe {
            core::mem::forget(resources.clone());
            self.has_leaked.store(true, Relaxed);
        }
    }

    pub(super) fn len(&self) -> usize {
        match &*self.state.lock() {
            State::Holding(held) => held.len(),
            State::Lifted | State::Permanent => 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0 && !self.has_leaked.load(Relaxed)
    }

    /// Frees everything, now and from now on.
    pub(super) fn lift(&self) {
        // Dropped without the lock, since a parent among them comes back to `hold`.
        let held = core::mem::replace(&mut *self.state.lock(), State::Lifted);
        drop(held);
    }

    /// Leaks everything, now and from now on.
    pub(super) fn make_permanent(&self) {
        let held = core::mem::replace(&mut *self.state.lock(), State::Permanent);
        core::mem::forget(held);
    }
}
