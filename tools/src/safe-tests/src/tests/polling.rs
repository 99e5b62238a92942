// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A UMR is polled for about as long as a sleep costs, and seldom in vain.

use super::for_all;
use crate::polling::Polling;
use proptest::collection::vec;

const MICROSECOND: i64 = 1000;

/// Runs UMRs that take `duration`, and returns how many slept and the time polled in vain.
fn run(polling: &mut Polling, count: usize, duration: i64, wake_up: i64) -> (usize, i64) {
    let (mut sleeps, mut wasted) = (0, 0);
    for _ in 0..count {
        match polling.take() {
            Some(time) if time >= duration => {
                polling.succeeded();
                continue;
            }
            Some(time) => {
                polling.failed();
                wasted += time;
            }
            None => {}
        }
        polling.woke(wake_up);
        sleeps += 1;
    }
    (sleeps, wasted)
}

#[test]
fn a_umr_that_is_quicker_than_a_wake_up_soon_stops_sleeping() {
    for_all(1..=200 * MICROSECOND, |duration| {
        let polling = &mut Polling::new();
        run(polling, 200, duration, duration);
        assert_eq!(run(polling, 1000, duration, duration), (0, 0));
    });
}

#[test]
fn a_slow_umr_sleeps_and_wastes_little_whatever_came_before() {
    let history = vec(-MICROSECOND..1_000_000 * MICROSECOND, 0..100);
    for_all((history, 1..5 * MICROSECOND), |(history, wake_up)| {
        let polling = &mut Polling::new();
        history.into_iter().for_each(|nanos| polling.woke(nanos));
        run(polling, 200, 201 * MICROSECOND, wake_up);
        let (sleeps, wasted) = run(polling, 1300, 20 * MICROSECOND, wake_up);
        assert_eq!(sleeps, 1300);
        assert!(wasted <= 21 * 10 * MICROSECOND);
    });
}

#[test]
fn one_late_wake_up_changes_little_and_many_have_a_limit() {
    let polling = &mut Polling::new();
    polling.woke(i64::MAX);
    assert!(polling.take().unwrap() < 12 * MICROSECOND);
    (0..1000).for_each(|_| polling.woke(i64::MAX));
    assert_eq!(polling.take(), Some(200 * MICROSECOND));
}
