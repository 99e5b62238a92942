// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How long a caller polls for its UMR before it sleeps.
//!
//! Polling pays while it costs less than an interrupt, a sleep and a wake-up would. That is a few
//! microseconds on bare metal and many times more in a VM or from a deep C-state, so it is measured.
//! A poll that ends in sleep is wasted, as happens with long MTTs and on a busy card.

const MIN_NANOS: i64 = 10_000;
/// As long as an idle guest polls by default (`guest_halt_poll_ns`).
const MAX_NANOS: i64 = 200_000;
const MAX_SKIPS: u8 = 64;

pub(super) struct Polling {
    nanos: i64,
    /// After each wasted poll in a row, twice as many callers sleep at once.
    skips: u8,
    skips_left: u8,
}

impl Polling {
    pub(super) fn new() -> Self {
        Self {
            nanos: MIN_NANOS,
            skips: 0,
            skips_left: 0,
        }
    }

    /// For how many nanoseconds the next request may be polled.
    pub(super) fn take(&mut self) -> Option<i64> {
        let is_due = self.skips_left == 0;
        self.skips_left = self.skips_left.saturating_sub(1);
        is_due.then_some(self.nanos)
    }

    pub(super) fn succeeded(&mut self) {
        self.skips = 0;
    }

    pub(super) fn failed(&mut self) {
        self.skips_left = self.skips;
        self.skips = (2 * self.skips).clamp(1, MAX_SKIPS);
    }

    /// A sleeper ran again `nanos` after its wake-up. Falling asleep costs about as much again.
    pub(super) fn woke(&mut self, nanos: i64) {
        // One that waited for a CPU must not count for much.
        let cost = 2 * nanos.min(self.nanos);
        self.nanos = (self.nanos + (cost - self.nanos) / 8).clamp(MIN_NANOS, MAX_NANOS);
    }
}
