// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The time of day follows the card's timer, across its wraps.

use connectx::clock::TimeCounter;
use proptest::{prelude::*, test_runner::RngSeed};

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn it_is_true_to_a_millionth_even_if_each_update_is_late(khz in 1_000..2_000_000u32, start: u64) {
        let mut counter = TimeCounter::new(khz, start, 0).unwrap();
        let step = u128::from(counter.overflow_period()) * 3 / 2 * u128::from(khz) / 1_000_000;
        prop_assert!(counter.overflow_period() > 1_000_000_000);
        for count in 1..=2000 {
            counter.advance(start.wrapping_add((count * step) as u64) & TimeCounter::MASK);
        }
        let exact = (2000 * step * 1_000_000 / u128::from(khz)) as u64;
        prop_assert!(counter.nsec.abs_diff(exact) <= exact / 1_000_000);
    }
}

#[test]
fn a_timer_without_a_frequency_is_refused() {
    assert_eq!(TimeCounter::new(0, 0, 0), None);
}
