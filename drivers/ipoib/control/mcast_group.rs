// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One multicast group: its JoinState, its AH and its expiry.

use super::{
    mcast_attach::WantedMgids,
    mcast_join::{is_refusal, McastJoin},
    pass::{Endpoint, Pass, IDLE},
};
use crate::{
    neigh::Route,
    protocol::{
        retry::{LastUse, Millis},
        wire::Gid,
    },
    works::WorkFlag,
};
use core::net::Ipv6Addr;
use kernel::{prelude::*, rbtree::RBTreeNode};
use rdma::consumer::{Ah, JoinState, MCMemberRecord};

/// How long an unused send-only group is kept if its join fails.
const IDLE_UNRESOLVED: Millis = 10_000;

/// The MCMemberRecord of a joined group, and the AH made from it.
pub(super) struct McastRoute {
    pub(super) record: MCMemberRecord,
    route: Route,
}

impl McastRoute {
    pub(super) fn new(
        pass: &Pass<'_>,
        endpoint: &Endpoint,
        record: &MCMemberRecord,
    ) -> Result<Self> {
        let ah_attr = record.ah_attr(pass.port(), endpoint.gid_index);
        Ok(Self {
            record: *record,
            route: Route {
                ah: Ah::create(&pass.resources.pd, &ah_attr)?,
                ah_attr,
                path_record: None,
            },
        })
    }

    pub(super) fn install(&self, pass: &Pass<'_>, mgid: &Gid) {
        let routes = &pass.interface().neigh.groups;
        pass.requeue(routes.set(mgid, self.route.clone()));
    }
}

pub(super) struct McastGroup {
    pub(super) mgid: Gid,
    /// Whether it is in the stack's multicast list. Otherwise it is send-only.
    pub(super) is_subscribed: bool,
    /// It outlasts a lost membership, since the switches still forward.
    pub(super) joined: Option<McastRoute>,
    pub(super) join: McastJoin,
    /// There is one while the group is among the routes.
    pub(super) last_use: Option<LastUse>,
    /// Whether the SA refused a join as SendOnlyFullMember, which old SMs lack.
    is_non_member: bool,
}

impl McastGroup {
    pub(super) fn new(pass: &Pass<'_>, mgid: Gid, is_subscribed: bool) -> Self {
        Self {
            mgid,
            is_subscribed,
            joined: None,
            join: McastJoin::new(&pass.clock),
            last_use: None,
            is_non_member: false,
        }
    }

    pub(super) fn join_state(&self) -> JoinState {
        match (self.is_subscribed, self.is_non_member) {
            (true, _) => JoinState::FullMember,
            (false, false) => JoinState::SendOnlyFullMember,
            (false, true) => JoinState::SendOnlyNonMember,
        }
    }

    fn follow(
        &mut self,
        pass: &Pass<'_>,
        endpoint: &Endpoint,
        record: &MCMemberRecord,
        wanted: &WantedMgids,
    ) -> Result {
        if self
            .joined
            .as_ref()
            .is_some_and(|old| old.record == *record)
        {
            return Ok(());
        }
        let joined = McastRoute::new(pass, endpoint, record)?;
        if self.is_subscribed {
            let node = RBTreeNode::new(self.mgid, record.mlid, GFP_KERNEL)?;
            wanted.lock().insert(node);
            pass.interface().works.raise(WorkFlag::Attachments);
        }
        self.joined.insert(joined).install(pass, &self.mgid);
        Ok(())
    }

    pub(super) fn take_response(
        &mut self,
        pass: &mut Pass<'_>,
        endpoint: &Endpoint,
        wanted: &WantedMgids,
    ) {
        let Some(response) = self.join.response() else {
            return;
        };
        let Err(error) = response.and_then(|record| self.follow(pass, endpoint, &record, wanted))
        else {
            return self.join.retry.succeed();
        };
        let is_first = self.join.retry.failures() == 0;
        self.join.fail(pass);
        if is_refusal(error) {
            self.is_non_member = !self.is_non_member;
        }
        // The packets wait through the first failure, which may be only for its JoinState.
        if self.joined.is_none() && !is_first {
            self.note_use(pass);
            pass.interface().neigh.groups.fail(&self.mgid);
        }
        if is_first && self.is_subscribed && (response.is_ok() || is_refusal(error)) {
            let mgid = Ipv6Addr::from(self.mgid);
            io::rate_limited!(pass.device.warn(format_args!(
                "cannot join MGID {mgid}, trying again: {error:?}"
            )));
        }
    }

    fn note_use(&mut self, pass: &Pass<'_>) {
        if self.last_use.is_some() && pass.interface().neigh.groups.take_used(&self.mgid) {
            self.last_use = Some(LastUse::now(&pass.clock));
        }
    }

    /// Forgets the route if it is idle, and tells whether the group is still needed.
    pub(super) fn age(&mut self, pass: &Pass<'_>) -> bool {
        let limit = match (&self.joined, self.join.retry.failures()) {
            (Some(_), _) => IDLE,
            // Its packets wait for its turn.
            (None, 0) => return true,
            (None, _) => IDLE_UNRESOLVED,
        };
        self.note_use(pass);
        let expires = |last_use: &mut LastUse| last_use.expires(false, &pass.clock, limit);
        if self.last_use.take_if(expires).is_some() {
            pass.interface().neigh.groups.remove(&self.mgid);
        }
        self.is_subscribed || self.last_use.is_some()
    }
}
