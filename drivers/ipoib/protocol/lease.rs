// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! When to ask the subnet for something, ask again, and forget it.

/// A time or a span in milliseconds.
pub type Millis = u64;

const FIRST_RETRY: Millis = 250;
const LAST_RETRY: Millis = 8_000;

/// The time of one pass of the control work, and when the next is needed.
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
    Granted { at: Millis, until: Option<Millis> },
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
    /// Tells whether it is time to ask.
    pub fn is_due(&self, clock: &mut Clock) -> bool {
        match self.phase {
            Phase::Due(time)
            | Phase::Granted {
                until: Some(time), ..
            } => clock.reached(time),
            Phase::Asked | Phase::Granted { until: None, .. } => false,
        }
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

    /// The answer was yes, for `lifetime` or for good.
    pub fn grant(&mut self, clock: &mut Clock, lifetime: Option<Millis>) {
        let until = lifetime.map(|lifetime| clock.now + lifetime);
        *self = Self {
            phase: Phase::Granted {
                at: clock.now,
                until,
            },
            failures: 0,
        };
        self.is_due(clock);
    }

    /// The answer was no, or none came. Each failure in a row doubles the pause, up to a limit.
    pub fn fail(&mut self, clock: &mut Clock) {
        let pause = (FIRST_RETRY << self.failures.min(16)).min(LAST_RETRY);
        *self = Self {
            phase: Phase::Due(clock.now + pause),
            failures: self.failures.saturating_add(1),
        };
        self.is_due(clock);
    }

    /// The subnet has changed, so this is due at once unless it is being asked for.
    pub fn hurry(&mut self) {
        if !self.is_asked() {
            *self = Self::default();
        }
    }

    /// What was granted looks wrong. It is asked for again once it is `min_age` old, so that a
    /// remote node cannot have us flood the subnet manager.
    pub fn doubt(&mut self, min_age: Millis) {
        if let Phase::Granted { at, until } = &mut self.phase {
            *until = Some(until.map_or(*at + min_age, |until| until.min(*at + min_age)));
        }
    }
}

/// When something was last used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
