// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How many requests to have in flight at the SA.
//!
//! The RDMA core repeats an unanswered request up to ten times. With a fixed number in flight, an
//! SA that has fallen behind gets ever more copies, and answers only those that have timed out.

use super::retry::Millis;

/// The core starts to repeat a join after this long.
const SLOW: Millis = 300;
const LEAST: usize = 4;

/// Grows with each prompt response, and halves with each slow one.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    size: usize,
    most: usize,
}

impl Window {
    /// Starts small, since all nodes of a subnet may start at once.
    pub fn new(most: usize) -> Self {
        let size = LEAST.min(most);
        Self { size, most }
    }

    /// How many requests may be in flight.
    pub fn size(&self) -> usize {
        self.size
    }

    /// A request has ended after `took`, well or not.
    pub fn note(&mut self, took: Millis) {
        let size = match took < SLOW {
            true => self.size + 1,
            false => self.size / 2,
        };
        self.size = size.max(LEAST).min(self.most);
    }
}
