// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The card's multicast table, of which processes cannot take all.

use crate::core::Hca;
use connectx::{
    ifc::{AttachToMcg, DetachFromMcg, GeneralCaps},
    wq::from_log_cap,
    Layout,
};
use io::{task::Caller, warn_limited};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::Gid;

/// The kernel alone may use the last sixteenth of each limit, up to this many.
const MOST_RESERVED: u32 = 1024;

#[pin_data]
pub(super) struct Multicast {
    hca: Arc<Hca>,
    #[pin]
    table: Mutex<Table>,
}

/// It also counts the attachments that are under way.
struct Table {
    members: RBTree<Gid, u32>,
    groups: u32,
}

impl Multicast {
    pub(super) fn new(hca: &Arc<Hca>) -> Result<Pin<KBox<Self>>> {
        let multicast = pin_init!(Self {
            hca: hca.clone(),
            table <- new_mutex!(Table { members: RBTree::new(), groups: 0 }),
        });
        KBox::pin_init(multicast, GFP_KERNEL)
    }

    /// The QP must not be in the group yet.
    pub(super) fn attach(&self, qp_number: u32, group: Gid, is_for_process: bool) -> Result {
        self.take_place(group, is_for_process)?;
        let command = AttachToMcg::default()
            .with(AttachToMcg::QPN, qp_number)
            .with(AttachToMcg::MULTICAST_GID, group.0);
        self.hca
            .exec(&command)
            .inspect_err(|_| self.free_place(group))?;
        Ok(())
    }

    pub(super) fn detach(&self, qp_number: u32, group: Gid) {
        let command = DetachFromMcg::default()
            .with(DetachFromMcg::QPN, qp_number)
            .with(DetachFromMcg::MULTICAST_GID, group.0);
        self.hca.release(&command);
        self.free_place(group);
    }

    fn take_place(&self, group: Gid, is_for_process: bool) -> Result {
        let (table, caps) = (&mut *self.table.lock(), &self.hca.caps.general);
        if let Some(members) = table.members.get_mut(&group) {
            let limit = caps.get(GeneralCaps::MAX_QP_MCG);
            self.check(
                "places in a multicast group",
                *members,
                limit,
                is_for_process,
            )?;
            *members += 1;
        } else {
            let limit = from_log_cap(caps.get(GeneralCaps::LOG_MAX_MCG));
            self.check("multicast groups", table.groups, limit, is_for_process)?;
            table.members.try_create_and_insert(group, 1, GFP_KERNEL)?;
            table.groups += 1;
        }
        Ok(())
    }

    fn free_place(&self, group: Gid) {
        let table = &mut *self.table.lock();
        match table.members.get_mut(&group) {
            Some(members @ 2..) => *members -= 1,
            _ => table.groups -= u32::from(table.members.remove(&group).is_some()),
        }
    }

    fn check(&self, what: &str, used: u32, limit: u32, is_for_process: bool) -> Result {
        let reserved = limit.div_ceil(16).min(MOST_RESERVED);
        if used < limit - if is_for_process { reserved } else { 0 } {
            return Ok(());
        }
        warn_limited!(
            self.hca.device(),
            "out of {} for {}: {} in use, the limit is {}, with {} kept for the kernel. {}\n",
            what,
            Caller::current(),
            used,
            limit,
            reserved,
            "Detach QPs from groups that they no longer need"
        );
        Err(ENOMEM)
    }
}
