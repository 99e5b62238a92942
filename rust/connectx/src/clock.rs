// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns the card's free-running timer into the time of day, as libmlx5 does for a CQE's time stamp.

/// `nsec + (((now - cycles) & MASK) * mult + frac >> shift)` is the time when the timer reads `now`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct TimeCounter {
    pub cycles: u64,
    pub nsec: u64,
    pub frac: u64,
    pub mult: u32,
    pub shift: u32,
}

const NSEC_PER_MSEC: u64 = 1_000_000;

impl TimeCounter {
    /// The bits of the timer that every card has.
    pub const MASK: u64 = (1 << 41) - 1;

    /// Starts at `nsec`, when a timer of `khz` reads `cycles`. Refuses a timer that stands still.
    pub fn new(khz: u32, cycles: u64, nsec: u64) -> Option<Self> {
        // The largest shift whose multiplier fits.
        let mult =
            |shift: u32| u32::try_from((NSEC_PER_MSEC << shift).checked_div(khz.into())?).ok();
        let (shift, mult) = (0..=32)
            .rev()
            .find_map(|shift| Some((shift, mult(shift)?)))?;
        Some(Self {
            cycles,
            nsec,
            frac: 0,
            mult,
            shift,
        })
    }

    /// How many nanoseconds may pass between two calls of [`Self::advance`], with half to spare.
    pub fn overflow_period(&self) -> u64 {
        let mult = u64::from(self.mult.max(1));
        ((u64::MAX / 2 / mult).min(Self::MASK / 3) * mult) >> self.shift
    }

    /// Moves on to when the timer reads `cycles`.
    pub fn advance(&mut self, cycles: u64) {
        let passed = cycles.wrapping_sub(self.cycles) & Self::MASK;
        let scaled = passed
            .wrapping_mul(self.mult.into())
            .wrapping_add(self.frac);
        self.nsec = self.nsec.wrapping_add(scaled >> self.shift);
        (self.cycles, self.frac) = (cycles, scaled & ((1 << self.shift) - 1));
    }
}
