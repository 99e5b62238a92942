// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The right to complete a WR.
//!
//! The core calls through a work completion's `wr_id`, so a driver never sees that. It gets a
//! ticket when it accepts a WR, and spends it on the completion. The ledger of the work queue
//! refuses a ticket whose WR the user may have freed.

use core::num::NonZeroU64;
use kernel::sync::atomic::{Atomic, Relaxed};

/// Stands for one posted WR. Dropping it means that the WR has no completion.
#[must_use]
pub struct Ticket {
    wr_id: u64,
    ledger: LedgerId,
    /// Twice the number of earlier tickets, plus one if the user waits for this completion.
    serial: u64,
    room: u32,
}

impl Ticket {
    pub(crate) fn spend(self) -> u64 {
        self.wr_id
    }

    /// The most bytes that the completion may report.
    pub(crate) fn room(&self) -> u32 {
        self.room
    }

    pub(crate) fn ledger(&self) -> LedgerId {
        self.ledger
    }
}

/// Tells a ledger from all others, past and present.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LedgerId(NonZeroU64);

/// Issues the tickets of one SQ, RQ or SRQ.
pub(crate) struct Ledger {
    pub(crate) id: LedgerId,
    next: Atomic<u64>,
    /// Tickets below this were issued before a reset.
    void_below: Atomic<u64>,
    /// A completion tells the user that the unsignalled WRs before it are over.
    latest_completed: Atomic<u64>,
    /// Whether the user may take the signalled ones to be over as well, as draining does.
    in_order: bool,
}

impl Ledger {
    pub(crate) fn new(in_order: bool) -> Self {
        // Each module has its own copy, which does no harm: tickets never leave their module.
        static LEDGERS: Atomic<u64> = Atomic::new(0);
        Self {
            id: LedgerId(NonZeroU64::MIN.saturating_add(LEDGERS.fetch_add(1, Relaxed))),
            next: Atomic::new(0),
            void_below: Atomic::new(0),
            latest_completed: Atomic::new(0),
            in_order,
        }
    }

    #[inline]
    pub(crate) fn issue(&self, wr_id: u64, signaled: bool, room: u32) -> Ticket {
        let serial = self.next.fetch_add(2, Relaxed) | u64::from(signaled);
        Ticket {
            wr_id,
            ledger: self.id,
            serial,
            room,
        }
    }

    /// Voids every ticket issued so far.
    pub(crate) fn void(&self) {
        self.void_below.store(self.next.load(Relaxed), Relaxed);
    }

    /// Notes that a ticket of this ledger completes, and tells whether its user still expects that.
    #[inline]
    pub(crate) fn settle(&self, ticket: &Ticket) -> bool {
        if ticket.serial < self.void_below.load(Relaxed) {
            return false;
        }
        let mut latest = self.latest_completed.load(Relaxed);
        while latest <= ticket.serial {
            match self
                .latest_completed
                .cmpxchg(latest, ticket.serial, Relaxed)
            {
                Ok(_) => return true,
                Err(now) => latest = now,
            }
        }
        !self.in_order && ticket.serial & 1 != 0
    }
}
