// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Logging that a device or a remote node cannot turn into a flood.

use kernel::{
    sync::atomic::{Atomic, Relaxed},
    time::{ClockSource, Monotonic, NSEC_PER_SEC},
};

/// Lets through about `BURST` messages in five seconds.
pub struct RateLimit<const BURST: u32 = 10> {
    period: Atomic<i64>,
    count: Atomic<u32>,
}

impl<const BURST: u32> RateLimit<BURST> {
    const PERIOD: i64 = 5 * NSEC_PER_SEC;

    /// Makes a limit that has let nothing through yet.
    #[expect(
        clippy::new_without_default,
        reason = "statics need a constant function"
    )]
    pub const fn new() -> Self {
        Self {
            period: Atomic::new(0),
            count: Atomic::new(0),
        }
    }

    /// Tells whether one more message may go out. Works in any context.
    pub fn allows(&self) -> bool {
        let period = Monotonic::ktime_get() / Self::PERIOD;
        if self.period.xchg(period, Relaxed) != period {
            self.count.store(0, Relaxed);
        }
        self.count.fetch_add(1, Relaxed) < BURST
    }
}

/// Runs a logging statement, unless this place has logged much of late.
#[macro_export]
macro_rules! rate_limited {
    ($log:expr) => {{
        static LIMIT: $crate::log::RateLimit = $crate::log::RateLimit::new();
        if LIMIT.allows() {
            $log;
        }
    }};
}

/// A [`rate_limited!`] form of `dev_warn!`.
#[macro_export]
macro_rules! warn_limited {
    ($($argument:tt)*) => {
        $crate::rate_limited!(::kernel::dev_warn!($($argument)*))
    };
}
