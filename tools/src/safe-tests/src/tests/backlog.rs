// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A backlog is a queue of bounded length.

use super::for_all;
use crate::{backlog::Backlog, prelude::*, ticket::Ledger, Ticket};
use proptest::{collection::vec, prelude::*};
use std::collections::VecDeque;

#[derive(Clone, Debug)]
enum Step {
    Push,
    Pop,
    /// The distance from the oldest WR.
    PopThrough(i32),
    Rewind,
    Clear,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        12 => Just(Step::Push),
        4 => Just(Step::Pop),
        4 => (-20..20).prop_map(Step::PopThrough),
        1 => Just(Step::Rewind),
        1 => Just(Step::Clear),
    ];
    vec(step, 0..100)
}

#[test]
fn a_backlog_behaves_like_a_bounded_queue() {
    for_all((0..5u32, steps()), |(log_entries, steps)| {
        let (entries, ledger) = (1 << log_entries, Ledger::new(true));
        let mut backlog = Backlog::new(entries).unwrap();
        let (mut pending, mut oldest) = (VecDeque::new(), 0u32);
        for (wr_id, step) in (0..).zip(steps) {
            let posted = oldest + pending.len() as u32;
            assert_eq!(backlog.posted(), posted);
            assert_eq!(backlog.oldest(), pending.front().map(|_| oldest));
            let distance = match step {
                Step::Push if pending.len() as u32 == entries => {
                    assert_eq!(backlog.vacancy(), Err(ENOMEM));
                    continue;
                }
                Step::Push => {
                    assert_eq!(backlog.vacancy(), Ok(posted));
                    backlog.push(ledger.issue(wr_id, true, 0));
                    pending.push_back(wr_id);
                    continue;
                }
                Step::Rewind => {
                    assert_eq!(backlog.rewind(), std::mem::take(&mut oldest) % entries);
                    continue;
                }
                Step::Clear => {
                    backlog.clear();
                    (pending, oldest) = Default::default();
                    continue;
                }
                Step::Pop => 0,
                Step::PopThrough(distance) => distance,
            };
            let retired = match step {
                Step::Pop => backlog.pop(),
                _ => backlog.pop_through(oldest.wrapping_add_signed(distance)),
            };
            let expected = pending.get(distance as usize).copied();
            assert_eq!(retired.map(Ticket::spend), expected);
            if expected.is_some() {
                pending.drain(..=distance as usize);
                oldest += distance as u32 + 1;
            }
        }
    });
}

#[test]
fn the_size_is_a_power_of_two() {
    for entries in [0, 3, 6, u32::MAX] {
        assert_eq!(Backlog::new(entries).err(), Some(EINVAL));
    }
}
