// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All that says how to reach a destination.

use super::{
    connections::Connections,
    routes::{Routes, MAX_PATHS},
    Alarm, Signal,
};
use crate::counters::Counters;
use kernel::{prelude::*, sync::Arc};

/// IPv6 finds each neighbour through a group of its own.
const MAX_GROUPS: usize = MAX_PATHS;

pub(crate) struct Neighbours {
    pub(crate) paths: Routes,
    pub(crate) groups: Routes,
    pub(crate) connections: Connections,
    pub(crate) counters: Arc<Counters>,
}

impl Neighbours {
    pub(crate) fn new(alarm: &Arc<Alarm>) -> Result<Self> {
        let counters = Arc::new(Counters::new(), GFP_KERNEL)?;
        Ok(Self {
            // As many again may wait for an answer, so that unknown ports push out no known one.
            paths: Routes::new(2 * MAX_PATHS, alarm, Signal::Paths, &counters)?,
            groups: Routes::new(MAX_GROUPS, alarm, Signal::Groups, &counters)?,
            connections: Connections::new(alarm, &counters)?,
            counters,
        })
    }

    pub(crate) fn clear(&self) {
        self.paths.clear();
        self.groups.clear();
        self.connections.clear();
    }
}
