// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Staying in one multicast group.

use super::{Pass, Place};
use crate::{
    counters::Counter,
    protocol::{lease::Lease, wire::Destination},
};
use kernel::prelude::*;
use rdma::{
    consumer::{GroupAttr, GroupRecord, JoinState, Membership},
    Gid,
};

/// A join that is made again whenever it fails or the subnet forgets it.
#[derive(Default)]
pub(super) struct Join {
    membership: Option<Membership>,
    pub(super) lease: Lease,
}

impl Join {
    /// Tells whether it is time to [`Join::ask`].
    pub(super) fn is_due(&mut self, pass: &mut Pass<'_>) -> bool {
        let is_lost = !self.lease.is_asked()
            && self
                .membership
                .as_ref()
                .is_some_and(|member| matches!(member.status(), Some(Err(_))));
        if is_lost || (pass.subnet_changed && self.membership.is_none()) {
            *self = Self::default();
        }
        self.lease.is_due(&mut pass.clock)
    }

    pub(super) fn ask(
        &mut self,
        pass: &mut Pass<'_>,
        place: &Place,
        group: &Destination,
        state: JoinState,
        create: Option<&GroupAttr>,
    ) {
        pass.interface().counters.add(Counter::Joins, 1);
        match Membership::join(
            pass.port(),
            Gid(place.own.gid),
            Gid(group.gid),
            place.pkey,
            state,
            create,
            pass.work(),
        ) {
            Ok(membership) => {
                self.membership = Some(membership);
                self.lease.ask();
            }
            Err(_) => self.fail(pass),
        }
    }

    /// Returns the answer, once. The caller then calls [`Join::grant`] or [`Join::fail`].
    pub(super) fn answer(&self) -> Option<Result<GroupRecord>> {
        self.membership
            .as_ref()
            .filter(|_| self.lease.is_asked())?
            .status()
    }

    pub(super) fn grant(&mut self, pass: &mut Pass<'_>) {
        self.lease.grant(&mut pass.clock, None);
    }

    pub(super) fn fail(&mut self, pass: &mut Pass<'_>) {
        pass.interface().counters.add(Counter::JoinFailures, 1);
        self.membership = None;
        self.lease.fail(&mut pass.clock);
    }
}

/// Tells whether the answer was no. A node whose subnet manager has exited says that to everything.
pub(super) fn is_refusal(error: Error) -> bool {
    error == EINVAL
}
