// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Whether a caller polls for its UMR before it sleeps.
//!
//! A short UMR takes less time than an interrupt and a wake-up would. But a poll that ends in sleep
//! is wasted, as happens with long MTTs and on a busy card.

use kernel::time::Delta;

pub(super) const POLL_TIME: Delta = Delta::from_micros(10);
const MAX_SKIPS: u8 = 64;

/// After each wasted poll in a row, twice as many callers sleep at once.
#[derive(Default)]
pub(super) struct Polling {
    skips: u8,
    skips_left: u8,
}

impl Polling {
    /// Call this once for each request.
    pub(super) fn is_due(&mut self) -> bool {
        let is_due = self.skips_left == 0;
        self.skips_left = self.skips_left.saturating_sub(1);
        is_due
    }

    pub(super) fn succeeded(&mut self) {
        self.skips = 0;
    }

    pub(super) fn failed(&mut self) {
        self.skips_left = self.skips;
        self.skips = (2 * self.skips).clamp(1, MAX_SKIPS);
    }
}
