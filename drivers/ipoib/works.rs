// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How the data path and the stack wake the two works of the control plane.

use io::work::{Queue, Work};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Full},
        Arc,
    },
};

/// What a work is woken for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WorkFlag {
    /// The UD data path has failed.
    UdError,
    /// The ring sizes or the number of transmit rings have changed.
    Resized,
    /// Some packet wants a connection to its peer.
    ConnectionWanted,
    /// Some RC QP no longer sends.
    CmTxError,
    /// Some path has changed.
    PathChanged,
    /// The MGIDs to attach have changed.
    Attachments,
    /// The stack's multicast list has changed. From here on the flags are for the resolver.
    McastList,
    /// The broadcast group was joined again.
    Rejoined,
    /// Some packet needs an AH for an MGID.
    GroupWanted,
    /// Some packet needs a PathRecord.
    PathWanted,
}

/// The triggers of an interface's works, which can be used in any context.
pub(crate) struct Works {
    pub(crate) control: Work,
    pub(crate) resolver: Work,
    flags: [AtomicFlag; WorkFlag::PathWanted as usize + 1],
}

impl Works {
    pub(crate) fn new(resolver_queue: &Queue) -> Result<Arc<Self>> {
        let works = Self {
            control: Work::new(&Queue::for_reclaim(c"ipoib_control")?)?,
            resolver: Work::with_class(resolver_queue, kernel::static_lock_class!())?,
            flags: core::array::from_fn(|_| AtomicFlag::new(false)),
        };
        Ok(Arc::new(works, GFP_KERNEL)?)
    }

    /// Sets `flag`, and schedules the work that it is for.
    #[cold]
    #[inline(never)]
    pub(crate) fn raise(&self, flag: WorkFlag) {
        if self.flags[flag as usize].xchg(true, Full) {
            return;
        }
        if flag < WorkFlag::McastList {
            self.control.schedule();
        } else {
            self.resolver.schedule();
        }
    }

    /// Tells whether `flag` was raised since the last call.
    pub(crate) fn take(&self, flag: WorkFlag) -> bool {
        self.flags[flag as usize].xchg(false, Full)
    }
}
