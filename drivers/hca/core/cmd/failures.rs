// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The latest commands that failed.

use super::error::{CmdError, OpcodeName};
use io::task::Caller;
use kernel::{
    fmt,
    prelude::*,
    sync::{new_mutex, Mutex},
    time::{Delta, Instant, Monotonic},
};

const KEPT: usize = 16;
/// A failure that repeats within this time of its last repeat is counted, and not logged.
const QUIET: Delta = Delta::from_secs(300);

#[derive(Clone, Copy)]
struct Failure {
    opcode: u16,
    error: CmdError,
    count: u32,
    latest: Instant<Monotonic>,
    caller: Caller,
}

/// It outlives a reset, since the failures that led to one are those that an operator looks for.
#[pin_data]
pub(crate) struct FailureLog {
    /// The latest first.
    #[pin]
    list: Mutex<[Option<Failure>; KEPT]>,
}

impl FailureLog {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            list <- new_mutex!([None; KEPT]),
        })
    }

    /// Returns whether the failure is worth a line in the log.
    pub(super) fn record(&self, opcode: u16, error: CmdError) -> bool {
        let mut list = self.list.lock();
        let is_same = |failure: &Failure| (failure.opcode, failure.error) == (opcode, error);
        let place = list
            .iter()
            .position(|failure| failure.as_ref().is_some_and(is_same));
        list[..=place.unwrap_or(KEPT - 1)].rotate_right(1);
        let earlier = list[0].filter(is_same);
        list[0] = Some(Failure {
            opcode,
            error,
            count: earlier.map_or(1, |earlier| earlier.count.saturating_add(1)),
            latest: Instant::now(),
            caller: Caller::current(),
        });
        earlier.is_none_or(|earlier| earlier.latest.elapsed() > QUIET)
    }

    pub(crate) fn show(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.list.lock().iter().flatten().try_for_each(|failure| {
            out.write_fmt(fmt!(
                "{} {}; {} times, last {} ms ago for {}\n",
                OpcodeName(failure.opcode),
                failure.error,
                failure.count,
                failure.latest.elapsed().as_millis(),
                failure.caller
            ))
        })
    }
}
