// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A ticket is honoured only while its user still waits for the WR.

use super::for_all;
use crate::ticket::Ledger;
use proptest::{collection::vec, prelude::*, sample::Index};

#[derive(Clone, Debug)]
enum Step {
    Post { is_signaled: bool },
    Complete(Index),
    Reset,
}

#[test]
fn a_ticket_is_refused_once_its_user_may_have_freed_the_wr() {
    let step = prop_oneof![
        5 => any::<bool>().prop_map(|is_signaled| Step::Post { is_signaled }),
        4 => any::<Index>().prop_map(Step::Complete),
        1 => Just(Step::Reset),
    ];
    for_all((any::<bool>(), vec(step, 0..60)), |(in_order, steps)| {
        let ledger = Ledger::new(in_order);
        // In the order of posting: the ticket, whether it is signalled, and whether it is awaited.
        let mut held = Vec::new();
        for step in steps {
            match step {
                Step::Post { is_signaled } => {
                    held.push((ledger.issue(0, is_signaled, 0), is_signaled, true))
                }
                Step::Complete(_) if held.is_empty() => {}
                Step::Complete(index) => {
                    let index = index.index(held.len());
                    let (ticket, _, is_awaited) = held.remove(index);
                    assert_eq!(ledger.settle(&ticket), is_awaited);
                    for (_, is_signaled, earlier) in &mut held[..index] {
                        *earlier &= !is_awaited || (*is_signaled && !in_order);
                    }
                }
                Step::Reset => {
                    ledger.void();
                    held.iter_mut().for_each(|entry| entry.2 = false);
                }
            }
        }
    });
}

#[test]
fn a_ticket_keeps_its_wr_id_its_room_and_its_queue() {
    let (own, other) = (Ledger::new(true), Ledger::new(true));
    let ticket = own.issue(u64::MAX, true, 77);
    assert!(ticket.ledger() == own.id && ticket.ledger() != other.id);
    assert_eq!((ticket.room(), ticket.spend()), (77, u64::MAX));
}
