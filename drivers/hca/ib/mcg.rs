// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The card's table of multicast groups (MCGs), of which processes cannot take all.

use super::quota::{self, Owner};
use crate::core::{hw, Hca};
use connectx::{ifc::GeneralCaps, wq::from_log_cap};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::Gid;

#[pin_data]
pub(super) struct McgTable {
    hca: Arc<Hca>,
    #[pin]
    counts: Mutex<McgCounts>,
}

/// It also counts the attachments that are under way.
struct McgCounts {
    members: RBTree<Gid, u32>,
    groups: u32,
}

impl McgTable {
    pub(super) fn new(hca: &Arc<Hca>) -> Result<Arc<Self>> {
        let table = pin_init!(Self {
            hca: hca.clone(),
            counts <- new_mutex!(McgCounts { members: RBTree::new(), groups: 0 }),
        });
        Arc::pin_init(table, GFP_KERNEL)
    }

    /// The QP must not be in the group yet.
    pub(super) fn attach(&self, qp: &hw::Qp, mgid: Gid, owner: Owner) -> Result {
        self.take_place(mgid, owner)?;
        qp.attach_to_mcg(mgid.0)
            .inspect_err(|_| self.free_place(mgid))
    }

    pub(super) fn detach(&self, qp: &hw::Qp, mgid: Gid) {
        qp.detach_from_mcg(mgid.0);
        self.free_place(mgid);
    }

    fn take_place(&self, mgid: Gid, owner: Owner) -> Result {
        let counts = &mut *self.counts.lock();
        if let Some(members) = counts.members.get_mut(&mgid) {
            let limit = self.hca.cap(GeneralCaps::MAX_QP_MCG);
            self.check("places in a multicast group", *members, limit, owner)?;
            *members += 1;
        } else {
            let limit = from_log_cap(self.hca.cap(GeneralCaps::LOG_MAX_MCG));
            self.check("multicast groups", counts.groups, limit, owner)?;
            counts.members.try_create_and_insert(mgid, 1, GFP_KERNEL)?;
            counts.groups += 1;
        }
        Ok(())
    }

    fn free_place(&self, mgid: Gid) {
        let counts = &mut *self.counts.lock();
        match counts.members.get_mut(&mgid) {
            Some(members @ 2..) => *members -= 1,
            _ => counts.groups -= u32::from(counts.members.remove(&mgid).is_some()),
        }
    }

    fn check(&self, what: &str, used: u32, limit: u32, owner: Owner) -> Result {
        const REMEDY: &str = "Detach QPs from groups that they no longer need";

        let reserved = owner.reserved(limit);
        if used < limit - reserved {
            return Ok(());
        }
        io::rate_limited!(quota::complain(
            &self.hca,
            what,
            [used, limit, reserved],
            REMEDY
        ));
        Err(ENOMEM)
    }
}
