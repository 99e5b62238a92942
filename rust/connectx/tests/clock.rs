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

#[test]
fn the_rate_can_be_changed_within_its_limit() {
    let second_lasts = |scaled_ppm| {
        let mut counter = TimeCounter::new(156_250, 0, 0).unwrap();
        counter.set_rate(1 << 30);
        counter.set_rate(scaled_ppm);
        counter.advance(156_250_000);
        (counter.nsec + 5) / 10 * 10
    };
    assert_eq!(second_lasts(0), 1_000_000_000);
    assert_eq!(second_lasts(-100 << 16), 999_900_000);
    assert_eq!(second_lasts(i64::MAX), 1_050_000_000);
    assert_eq!(second_lasts(i64::MIN), 950_000_000);
}
