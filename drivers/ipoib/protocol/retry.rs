// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! When to send a request, when to retry it, and when to forget its result.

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
    InFlight,
    Succeeded,
}

/// The timing of one request: a PathRecord query, a multicast join or a CM REQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    phase: Phase,
    failures: u32,
}

impl Default for Retry {
    /// Due at once.
    fn default() -> Self {
        Self {
            phase: Phase::Due(0),
            failures: 0,
        }
    }
}

impl Retry {
    /// Due from now on, so after all that were due before.
    pub fn new(clock: &Clock) -> Self {
        Self {
            phase: Phase::Due(clock.now),
            failures: 0,
        }
    }

    /// When to send the request, unless that has been done.
    pub fn due(&self) -> Option<Millis> {
        match self.phase {
            Phase::Due(time) => Some(time),
            Phase::InFlight | Phase::Succeeded => None,
        }
    }

    /// Tells whether it is time to send the request.
    pub fn is_due(&self, clock: &mut Clock) -> bool {
        self.due().is_some_and(|time| clock.reached(time))
    }

    /// Tells whether a response is awaited.
    pub fn is_in_flight(&self) -> bool {
        self.phase == Phase::InFlight
    }

    /// How many attempts in a row have failed.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// The request has been sent.
    pub fn start(&mut self) {
        self.phase = Phase::InFlight;
    }

    /// The request has succeeded.
    pub fn succeed(&mut self) {
        (self.phase, self.failures) = (Phase::Succeeded, 0);
    }

    /// The request failed or timed out. Each failure in a row doubles the pause, up to a limit.
    /// Returns when to retry.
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
