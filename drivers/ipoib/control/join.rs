// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Staying in one multicast group.

use super::{Pass, Place};
use crate::{
    counters::Counter,
    protocol::{
        lease::{Clock, Lease},
        wire,
    },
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
    pub(super) fn new(clock: &Clock) -> Self {
        Self {
            membership: None,
            lease: Lease::new(clock),
        }
    }

    /// Makes the join due if the subnet has forgotten it, or may now grant it.
    pub(super) fn check(&mut self, pass: &Pass<'_>) {
        let is_lost = !self.lease.is_asked()
            && self
                .membership
                .as_ref()
                .is_some_and(|member| matches!(member.status(), Some(Err(_))));
        if is_lost || (pass.subnet_changed && self.membership.is_none()) {
            *self = Self::default();
        }
    }

    pub(super) fn ask(
        &mut self,
        pass: &mut Pass<'_>,
        place: &Place,
        group: &wire::Gid,
        state: JoinState,
        create: Option<&GroupAttr>,
    ) {
        pass.interface().counters.add(Counter::Joins, 1);
        match Membership::join(
            pass.port(),
            Gid(place.own.gid),
            Gid(*group),
            place.domain.pkey,
            state,
            create,
            pass.work,
        ) {
            Ok(membership) => {
                self.membership = Some(membership);
                self.lease.ask();
            }
            Err(_) => self.fail(pass),
        }
    }

    /// Returns the answer, once. The caller then grants the lease, or calls [`Join::fail`].
    pub(super) fn answer(&self) -> Option<Result<GroupRecord>> {
        self.membership
            .as_ref()
            .filter(|_| self.lease.is_asked())?
            .status()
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
