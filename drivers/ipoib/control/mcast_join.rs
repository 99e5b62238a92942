// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Staying a member of one multicast group.

use super::pass::{Endpoint, Pass};
use crate::{
    counters::Counter,
    protocol::{
        retry::{Clock, Retry},
        wire,
    },
};
use kernel::prelude::*;
use rdma::{
    consumer::{JoinState, MCMemberRecord, McastAttr, SaMulticast},
    Gid,
};

/// A join that is made again whenever it fails or the SA forgets it.
#[derive(Default)]
pub(super) struct McastJoin {
    membership: Option<SaMulticast>,
    pub(super) retry: Retry,
}

impl McastJoin {
    pub(super) fn new(clock: &Clock) -> Self {
        Self {
            membership: None,
            retry: Retry::new(clock),
        }
    }

    /// Makes the join due if the SA has forgotten it, or may now accept it.
    pub(super) fn check(&mut self, pass: &Pass<'_>) {
        let is_lost = !self.retry.is_in_flight()
            && self
                .membership
                .as_ref()
                .is_some_and(|member| matches!(member.status(), Some(Err(_))));
        if is_lost || (pass.subnet_changed && self.membership.is_none()) {
            *self = Self::default();
        }
    }

    pub(super) fn send(
        &mut self,
        pass: &mut Pass<'_>,
        endpoint: &Endpoint,
        mgid: &wire::Gid,
        join_state: JoinState,
        create: Option<&McastAttr>,
    ) {
        pass.interface().counters.add(Counter::Joins, 1);
        match SaMulticast::join(
            pass.port(),
            Gid(endpoint.own.gid),
            Gid(*mgid),
            endpoint.domain.pkey,
            join_state,
            create,
            pass.work,
        ) {
            Ok(membership) => {
                self.membership = Some(membership);
                self.retry.start();
            }
            Err(_) => self.fail(pass),
        }
    }

    /// Returns the SA's response, once. The caller then notes success, or calls
    /// [`McastJoin::fail`].
    pub(super) fn response(&self) -> Option<Result<MCMemberRecord>> {
        self.membership
            .as_ref()
            .filter(|_| self.retry.is_in_flight())?
            .status()
    }

    pub(super) fn fail(&mut self, pass: &mut Pass<'_>) {
        pass.interface().counters.add(Counter::JoinFailures, 1);
        self.membership = None;
        self.retry.fail(&mut pass.clock);
    }
}

/// Tells whether the SA refused a request. A node whose SM has exited refuses them all.
pub(super) fn is_refusal(error: Error) -> bool {
    error == EINVAL
}
