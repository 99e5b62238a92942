// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The pending WRs of a work queue that completes them in order.

use super::Ticket;
use kernel::prelude::*;

/// Keeps the tickets of a ring. WRs are counted from 0, and the count wraps.
pub struct Backlog {
    posted: u32,
    completed: u32,
    tickets: KVVec<Option<Ticket>>,
}

impl Backlog {
    /// Makes room for `entries` WRs, a power of two. Sleeps.
    pub fn new(entries: u32) -> Result<Self> {
        if !entries.is_power_of_two() {
            return Err(EINVAL);
        }
        let mut tickets = KVVec::with_capacity(entries as usize, GFP_KERNEL)?;
        (0..entries).try_for_each(|_| tickets.push(None, GFP_KERNEL))?;
        Ok(Self {
            posted: 0,
            completed: 0,
            tickets,
        })
    }

    /// How many WRs have been posted.
    #[inline]
    pub fn posted(&self) -> u32 {
        self.posted
    }

    /// Whether no WR is pending.
    pub fn is_empty(&self) -> bool {
        self.posted == self.completed
    }

    /// The count of the oldest WR, if one is pending.
    pub fn oldest(&self) -> Option<u32> {
        (!self.is_empty()).then_some(self.completed)
    }

    /// The count of the next WR, or `ENOMEM` if there is no room for it.
    #[inline]
    pub fn vacancy(&self) -> Result<u32> {
        let pending = self.posted.wrapping_sub(self.completed) as usize;
        (pending < self.tickets.len())
            .then_some(self.posted)
            .ok_or(ENOMEM)
    }

    /// Adds a WR, for which there must be a [vacancy](Self::vacancy).
    #[inline]
    pub fn push(&mut self, ticket: Ticket) {
        self.exchange(self.posted, Some(ticket));
        self.posted = self.posted.wrapping_add(1);
    }

    /// Retires the oldest WR.
    #[inline]
    pub fn pop(&mut self) -> Option<Ticket> {
        self.pop_through(self.completed)
    }

    /// Retires WR `count` and those before it, if it is pending.
    #[inline]
    pub fn pop_through(&mut self, count: u32) -> Option<Ticket> {
        if count.wrapping_sub(self.completed) >= self.posted.wrapping_sub(self.completed) {
            return None;
        }
        self.completed = count.wrapping_add(1);
        self.exchange(count, None)
    }

    /// Counts the pending WRs from 0. Returns the entry at which they used to start.
    pub fn rewind(&mut self) -> u32 {
        let first = self.completed as usize & self.tickets.len().wrapping_sub(1);
        self.tickets.rotate_left(first);
        (self.posted, self.completed) = (self.posted.wrapping_sub(self.completed), 0);
        first as u32
    }

    /// Forgets all WRs, and counts from 0 again.
    pub fn clear(&mut self) {
        (self.posted, self.completed) = (0, 0);
    }

    #[inline]
    fn exchange(&mut self, count: u32, ticket: Option<Ticket>) -> Option<Ticket> {
        let index = count as usize & self.tickets.len().wrapping_sub(1);
        core::mem::replace(self.tickets.get_mut(index)?, ticket)
    }
}
