// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The tables in which the transmit path looks up how to reach a destination.

mod ah_table;
mod cm_table;
mod hash_map;
mod table;

pub(crate) use ah_table::{AhTable, Route};
pub(crate) use cm_table::{CmTable, CmTxState};

use crate::{
    counters::Counters,
    works::{WorkFlag, Works},
};
use kernel::{prelude::*, sync::Arc};

/// How many paths are kept: one to each of a subnet's 49,151 ports, and some for alias GUIDs.
pub(crate) const MAX_PATHS: usize = 65_536;
/// IPv6 finds each neighbour through a solicited-node group of its own.
const MAX_GROUPS: usize = MAX_PATHS;

pub(crate) struct NeighTables {
    /// By GID.
    pub(crate) paths: AhTable,
    /// By MGID.
    pub(crate) groups: AhTable,
    /// By GID and UD QPN.
    pub(crate) connections: CmTable,
    pub(crate) counters: Arc<Counters>,
}

impl NeighTables {
    pub(crate) fn new(works: &Arc<Works>) -> Result<Self> {
        let counters = Arc::new(Counters::new(), GFP_KERNEL)?;
        Ok(Self {
            // As many again may wait for the SA, so that unknown ports push out no known one.
            paths: AhTable::new(2 * MAX_PATHS, works, WorkFlag::PathWanted, &counters)?,
            groups: AhTable::new(MAX_GROUPS, works, WorkFlag::GroupWanted, &counters)?,
            connections: CmTable::new(works, &counters)?,
            counters,
        })
    }

    pub(crate) fn clear(&self) {
        self.paths.clear();
        self.groups.clear();
        self.connections.clear();
    }
}
