// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! SA queries and joins that wait their turn.

use crate::protocol::{
    retry::{Clock, Millis},
    wire::Gid,
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
};

/// GIDs, each with a `T`, in the order in which they fall due.
pub(super) struct DueQueue<T>(RBTree<(Millis, Gid), T>);

impl<T: Copy> DueQueue<T> {
    pub(super) fn new() -> Self {
        Self(RBTree::new())
    }

    /// Adds `gid` for `time`, unless it is there.
    pub(super) fn add(&mut self, time: Millis, gid: Gid, value: T) -> Result {
        if self.0.get(&(time, gid)).is_none() {
            self.0.insert(RBTreeNode::new(
                (time, gid),
                value,
                GFP_ATOMIC | __GFP_NOWARN,
            )?);
        }
        Ok(())
    }

    /// Takes the first if it is due, and otherwise plans a pass for it.
    pub(super) fn take_due(&mut self, clock: &mut Clock) -> Option<(Gid, T)> {
        let first = self.0.cursor_front_mut()?;
        let (&(time, gid), &value) = first.current();
        clock.reached(time).then(|| {
            first.remove_current();
            (gid, value)
        })
    }

    /// Makes all due by `now`.
    pub(super) fn hurry(&mut self, now: Millis) {
        while let Some(late) = self.0.cursor_lower_bound_mut(&(now + 1, Gid::default())) {
            let (&(_, gid), &value) = late.current();
            let room = late.remove_current().1.into_reservation();
            self.0.insert(room.into_node((now, gid), value));
        }
    }
}
