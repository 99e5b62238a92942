// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Having the QP receive the groups that the resolver has joined, which takes firmware commands.

use super::Pass;
use crate::{
    counters::Counter,
    data::{DatagramQp, Signal, DATAGRAM_PAGES},
    protocol::{lease::Lease, wire::Gid},
};
use core::net::Ipv6Addr;
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::consumer::Attachment;

/// The groups to receive, with their LIDs. Whoever changes them raises [`Signal::Attachments`].
pub(super) type Wanted = Mutex<RBTree<Gid, u16>>;

pub(super) type Attached = Attachment<DATAGRAM_PAGES>;

pub(super) fn attach(pass: &Pass<'_>, gid: Gid, lid: u16) -> Result<Attached> {
    DatagramQp::attach(&pass.interface().lanes[0].qp, rdma::Gid(gid), lid)
}

pub(super) struct Attachments {
    pub(super) wanted: Arc<Wanted>,
    /// In order of their GIDs.
    attached: KVVec<(Gid, Attached)>,
    retry: Lease,
}

impl Attachments {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            wanted: Arc::pin_init(new_mutex!(RBTree::new()), GFP_KERNEL)?,
            attached: KVVec::new(),
            retry: Lease::default(),
        })
    }

    fn add(&mut self, pass: &Pass<'_>, gid: Gid, lid: u16) -> Result {
        if let Err(index) = self.attached.binary_search_by_key(&gid, |group| group.0) {
            self.attached.reserve(1, GFP_KERNEL)?;
            self.attached
                .insert_within_capacity(index, (gid, attach(pass, gid, lid)?))?;
        }
        Ok(())
    }

    /// The first wanted group from `gid` on. The lock is never held over a command.
    fn wanted_from(&self, gid: u128) -> Option<(Gid, u16)> {
        let wanted = self.wanted.lock();
        let first = wanted.cursor_lower_bound(&gid.to_be_bytes())?;
        Some((*first.current().0, *first.current().1))
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>) {
        if !pass.interface().alarm.take(Signal::Attachments) && !self.retry.is_due(&mut pass.clock)
        {
            return;
        }
        self.attached
            .retain(|(gid, attached)| self.wanted.lock().get(gid) == Some(&attached.lid()));
        let (mut next, mut failure) = (Some(0), None);
        while let Some((gid, lid)) = next.and_then(|from| self.wanted_from(from)) {
            next = u128::from_be_bytes(gid).checked_add(1);
            if let Err(error) = self.add(pass, gid, lid) {
                pass.interface().counters.add(Counter::JoinFailures, 1);
                failure = Some((Ipv6Addr::from(gid), error));
            }
        }
        let Some((gid, error)) = failure else {
            return self.retry.grant();
        };
        if self.retry.failures() == 0 {
            io::rate_limited!(pass.device.warn(format_args!(
                "cannot join group {gid}, trying again: {error:?}"
            )));
        }
        self.retry.fail(&mut pass.clock);
    }
}
