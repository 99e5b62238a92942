// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Keeps what the card may still use, until it certainly cannot.

use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

enum State {
    /// The card is running, and nothing has gone wrong.
    Clean,
    /// The card is running, and only a reset makes it forget these.
    Holding(KVec<Arc<dyn Send + Sync>>),
    /// The card has forgotten everything.
    Lifted,
    /// The card could not be made to forget.
    Permanent,
}

#[pin_data]
pub(super) struct Quarantine {
    #[pin]
    state: Mutex<State>,
}

impl Quarantine {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state <- new_mutex!(State::Clean),
        })
    }

    /// Keeps `resources` alive for as long as the card may use them.
    pub(super) fn hold(&self, resources: &Arc<impl Send + Sync + 'static>) {
        let mut state = self.state.lock();
        if let State::Clean = *state {
            *state = State::Holding(KVec::new());
        }
        let is_safe = match &mut *state {
            State::Holding(held) => held.push(resources.clone(), GFP_KERNEL).is_ok(),
            state => matches!(state, State::Lifted),
        };
        if !is_safe {
            core::mem::forget(resources.clone());
        }
    }

    /// Like [`Quarantine::hold`], for resources that are not shared.
    pub(super) fn take<T: Send + Sync + 'static>(&self, resources: T) {
        match kernel::sync::UniqueArc::new_uninit(GFP_KERNEL | __GFP_NOWARN) {
            Ok(room) => self.hold(&room.write(resources).into()),
            Err(_) => core::mem::forget(resources),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(*self.state.lock(), State::Clean)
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
