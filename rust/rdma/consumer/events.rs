// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Asynchronous events, collected for a work to look at.

use crate::Event;
use io::{module::Hold, work::Work};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full, Relaxed},
};

/// A set of events.
#[derive(Clone, Copy, Default)]
pub struct Events(u32);

impl Events {
    /// Tells whether there are none.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Tells whether any of `events` is in the set.
    pub fn any(self, events: &[Event]) -> bool {
        events
            .iter()
            .any(|&event| self.0 & (1 << event as u32) != 0)
    }
}

/// The events of a port or a QP that its work has not seen yet.
pub(super) struct PendingEvents {
    events: Atomic<u32>,
    work: Work,
    /// For the event handler, which stays if its QP cannot be destroyed.
    _module: Hold,
}

impl PendingEvents {
    pub(super) fn new(work: &Work) -> Result<Self> {
        Ok(Self {
            events: Atomic::new(0),
            work: work.clone(),
            _module: Hold::new()?,
        })
    }

    pub(super) fn add(&self, event: sys::ib_event_type) {
        let bit = 1u32.checked_shl(event).unwrap_or(0);
        let mut seen = self.events.load(Relaxed);
        while let Err(now) = self.events.cmpxchg(seen, seen | bit, Full) {
            seen = now;
        }
        self.work.schedule();
    }

    pub(super) fn take(&self) -> Events {
        Events(self.events.xchg(0, Full))
    }
}
