// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! When to ask the subnet for something, ask again, and forget it.

/// A time or a span in milliseconds.
pub type Millis = u64;

const FIRST_RETRY: Millis = 250;
const LAST_RETRY: Millis = 8_000;

/// The time of one pass of a work, and when the next is needed.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    now: Millis,
    next: Millis,
}

impl Clock {
    /// Starts a pass. The next comes no later than `next`.
    pub fn new(now: Millis, next: Millis) -> Self {
        Self { now, next }
    }

    /// The time.
    pub fn now(&self) -> Millis {
        self.now
    }

    /// Tells whether `time` has come, and otherwise plans a pass for it.
    pub fn reached(&mut self, time: Millis) -> bool {
        if time > self.now {
            self.next = self.next.min(time);
        }
        time <= self.now
    }

    /// The span until the next pass.
    pub fn pause(&self) -> Millis {
        self.next.saturating_sub(self.now)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Due(Millis),
    Asked,
    Granted,
}

/// The timing of one thing that has to be asked for: a path, a join or a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    phase: Phase,
    failures: u32,
}

impl Default for Lease {
    /// Due at once.
    fn default() -> Self {
        Self {
            phase: Phase::Due(0),
            failures: 0,
        }
    }
}

impl Lease {
    /// Due from now on, so after all that were due before.
    pub fn new(clock: &Clock) -> Self {
        Self {
            phase: Phase::Due(clock.now),
            failures: 0,
        }
    }

    /// When to ask, unless that has been done.
    pub fn due(&self) -> Option<Millis> {
        match self.phase {
            Phase::Due(time) => Some(time),
            Phase::Asked | Phase::Granted => None,
        }
    }

    /// Tells whether it is time to ask.
    pub fn is_due(&self, clock: &mut Clock) -> bool {
        self.due().is_some_and(|time| clock.reached(time))
    }

    /// Tells whether an answer is awaited.
    pub fn is_asked(&self) -> bool {
        self.phase == Phase::Asked
    }

    /// How many attempts in a row have failed.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// The question is out.
    pub fn ask(&mut self) {
        self.phase = Phase::Asked;
    }

    /// The answer was yes.
    pub fn grant(&mut self) {
        (self.phase, self.failures) = (Phase::Granted, 0);
    }

    /// The answer was no, or none came. Each failure in a row doubles the pause, up to a limit.
    /// Returns when to ask again.
    pub fn fail(&mut self, clock: &mut Clock) -> Millis {
        let time = clock.now + (FIRST_RETRY << self.failures.min(16)).min(LAST_RETRY);
        (self.phase, self.failures) = (Phase::Due(time), self.failures.saturating_add(1));
        clock.reached(time);
        time
    }
}

/// When something was last used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastUse(Millis);

impl LastUse {
    /// It is in use now.
    pub fn now(clock: &Clock) -> Self {
        Self(clock.now)
    }

    /// Notes whether it was `used` since the last call, and tells whether it has idled for `limit`.
    pub fn expires(&mut self, used: bool, clock: &Clock, limit: Millis) -> bool {
        if used {
            self.0 = clock.now;
        }
        clock.now.saturating_sub(self.0) >= limit
    }
}
