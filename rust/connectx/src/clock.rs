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
    nominal_mult: u32,
}

const NSEC_PER_MSEC: u64 = 1_000_000;

impl TimeCounter {
    /// The bits of the timer that every card has.
    pub const MASK: u64 = (1 << 41) - 1;

    /// The most that [`Self::set_rate`] may change the rate, in parts per billion.
    pub const MAX_ADJ: i32 = 50_000_000;

    /// Starts at `nsec`, when a timer of `khz` reads `cycles`. Refuses a timer that stands still.
    pub fn new(khz: u32, cycles: u64, nsec: u64) -> Option<Self> {
        // The largest shift whose multiplier fits, with a bit to spare for `set_rate`.
        let mult =
            |shift: u32| i32::try_from((NSEC_PER_MSEC << shift).checked_div(khz.into())?).ok();
        let (shift, mult) = (0..=32)
            .rev()
            .find_map(|shift| Some((shift, mult(shift)?)))?;
        Some(Self {
            cycles,
            nsec,
            frac: 0,
            mult: mult as u32,
            nominal_mult: mult as u32,
            shift,
        })
    }

    /// How many nanoseconds may pass between two calls of [`Self::advance`], with half to spare.
    pub fn overflow_period(&self) -> u64 {
        let mult = u64::from(self.mult.max(1));
        ((u64::MAX / 2 / mult).min(Self::MASK / 3) * mult) >> self.shift
    }

    /// Makes the time run faster than the timer, by so many 65,536ths of a part per million. Call
    /// [`Self::advance`] first.
    pub fn set_rate(&mut self, scaled_ppm: i64) {
        const ONE: i64 = 1_000_000 << 16;
        const LIMIT: i64 = TimeCounter::MAX_ADJ as i64 * 65_536 / 1000;
        let nominal = i64::from(self.nominal_mult);
        self.mult = (nominal + nominal * scaled_ppm.clamp(-LIMIT, LIMIT) / ONE) as u32;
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
