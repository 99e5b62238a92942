// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Attaching the multicast groups that the resolver has joined, which takes firmware commands.

use super::{attachment::Attachment, pass::Pass};
use crate::{
    counters::Counter,
    protocol::{retry::Retry, wire::Gid},
    works::WorkFlag,
};
use core::net::Ipv6Addr;
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{new_mutex, Arc, Mutex},
};

/// The MGIDs to attach, with their MLIDs. Whoever changes them raises [`WorkFlag::Attachments`].
pub(super) type WantedMgids = Mutex<RBTree<Gid, u16>>;

pub(super) struct McastAttachments {
    pub(super) wanted: Arc<WantedMgids>,
    /// In order of their MGIDs.
    attached: KVVec<(Gid, Attachment)>,
    retry: Retry,
}

impl McastAttachments {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            wanted: Arc::pin_init(new_mutex!(RBTree::new()), GFP_KERNEL)?,
            attached: KVVec::new(),
            retry: Retry::default(),
        })
    }

    fn add(&mut self, pass: &Pass<'_>, mgid: Gid, mlid: u16) -> Result {
        if let Err(index) = self.attached.binary_search_by_key(&mgid, |group| group.0) {
            self.attached.reserve(1, GFP_KERNEL)?;
            self.attached
                .insert_within_capacity(index, (mgid, Attachment::new(pass, mgid, mlid, None)?))?;
        }
        Ok(())
    }

    /// The first wanted MGID from `mgid` on. The lock is never held over a command.
    fn wanted_from(&self, mgid: u128) -> Option<(Gid, u16)> {
        let wanted = self.wanted.lock();
        let first = wanted.cursor_lower_bound(&mgid.to_be_bytes())?;
        Some((*first.current().0, *first.current().1))
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>) {
        if !pass.interface().works.take(WorkFlag::Attachments)
            && !self.retry.is_due(&mut pass.clock)
        {
            return;
        }
        self.attached
            .retain(|(mgid, attached)| self.wanted.lock().get(mgid) == Some(&attached.mlid()));
        let (mut next, mut failure) = (Some(0), None);
        while let Some((mgid, mlid)) = next.and_then(|from| self.wanted_from(from)) {
            next = u128::from_be_bytes(mgid).checked_add(1);
            if let Err(error) = self.add(pass, mgid, mlid) {
                pass.interface().counters.add(Counter::JoinFailures, 1);
                failure = Some((Ipv6Addr::from(mgid), error));
            }
        }
        let Some((mgid, error)) = failure else {
            return self.retry.succeed();
        };
        if self.retry.failures() == 0 {
            io::rate_limited!(pass.device.warn(format_args!(
                "cannot attach MGID {mgid}, trying again: {error:?}"
            )));
        }
        self.retry.fail(&mut pass.clock);
    }
}
