// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Joining the broadcast group, on which all else depends.

use super::{
    join::{is_refusal, Join},
    online::Online,
    Pass, Place,
};
use crate::protocol::carrier::{Capacity, Reason};
use kernel::prelude::*;
use rdma::{
    consumer::{GroupRecord, JoinState, PathQuery, PathRequest},
    Gid,
};

/// How many refusals in a row end a link that is online. A new subnet manager may not be ready.
const TOLERATED_REFUSALS: u32 = 3;

/// A question that helps to explain a refused join.
#[derive(Clone, Copy)]
enum Topic {
    /// What does the group demand?
    Group,
    /// Does the subnet manager know even the path to itself?
    SubnetManager,
}

pub(super) struct Link {
    pub(super) place: Place,
    /// It outlasts a lost membership, so that a change of subnet manager costs no packet.
    online: Option<Online>,
    broadcast: Join,
    inquiry: Option<(Topic, PathQuery)>,
    reason: Reason,
}

impl Link {
    pub(super) fn new(place: Place) -> Self {
        Self {
            place,
            online: None,
            broadcast: Join::default(),
            inquiry: None,
            reason: Reason::Joining,
        }
    }

    /// Returns the reason for no carrier, if there is one.
    pub(super) fn step(&mut self, pass: &mut Pass<'_>) -> Result<Option<Reason>> {
        match self.broadcast.answer() {
            Some(Ok(group)) => {
                self.broadcast.lease.grant();
                self.joined(pass, &group)?;
            }
            Some(Err(error)) => {
                self.broadcast.fail(pass);
                self.not_joined(pass, error);
            }
            None => (),
        }
        self.broadcast.check(pass);
        if self.broadcast.lease.is_due(&mut pass.clock) {
            self.broadcast.ask(
                pass,
                &self.place,
                &self.place.domain.broadcast().gid,
                JoinState::Full,
                None,
            );
        }
        self.follow_inquiry(pass);
        let Some(online) = &mut self.online else {
            return Ok(Some(self.reason));
        };
        online.step(pass, &self.place);
        Ok(None)
    }

    fn joined(&mut self, pass: &mut Pass<'_>, group: &GroupRecord) -> Result {
        (self.inquiry, self.reason) = (None, Reason::Joining);
        match &mut self.online {
            Some(online) if online.attributes() == group.attributes => {
                online.rejoined(pass, &self.place, group)
            }
            _ => {
                self.online = None;
                self.online = Some(Online::start(pass, &self.place, group)?);
                // The MTU may be new even if the carrier is not.
                pass.device.defer();
                Ok(())
            }
        }
    }

    fn not_joined(&mut self, pass: &Pass<'_>, error: Error) {
        if error == ETIMEDOUT
            || (error == EAGAIN && self.broadcast.lease.failures() > TOLERATED_REFUSALS)
        {
            self.reason = Reason::SubnetManagerSilent;
        }
        let is_tolerated =
            self.online.is_some() && self.broadcast.lease.failures() <= TOLERATED_REFUSALS;
        if is_refusal(error) && !is_tolerated && self.inquiry.is_none() {
            self.inquire(pass, Topic::Group);
        }
    }

    /// If the question cannot be put, the next refusal tries again.
    fn inquire(&mut self, pass: &Pass<'_>, topic: Topic) {
        let request = match topic {
            Topic::Group => Ok(PathRequest::Group(Gid(self.place.domain.broadcast().gid))),
            Topic::SubnetManager => pass.port().query().map(|port| PathRequest::Lid {
                source: Gid(self.place.own.gid),
                destination: port.sm_lid as u16,
            }),
        };
        let query = request.and_then(|request| PathQuery::new(pass.port(), request, pass.work));
        self.inquiry = query.ok().map(|query| (topic, query));
    }

    fn follow_inquiry(&mut self, pass: &Pass<'_>) {
        let Some((topic, Some(answer))) = self
            .inquiry
            .as_ref()
            .map(|(topic, query)| (*topic, query.answer()))
        else {
            return;
        };
        self.inquiry = None;
        let group = match (topic, answer) {
            (Topic::Group, Ok(path)) => Some(Capacity {
                rate: path.rate(),
                mtu: path.mtu().unwrap_or_default().bytes(),
            }),
            (Topic::Group, Err(error)) if is_refusal(error) => {
                return self.inquire(pass, Topic::SubnetManager)
            }
            (Topic::SubnetManager, Ok(_)) => None,
            (_, Err(_)) => {
                self.reason = Reason::SubnetManagerSilent;
                return;
            }
        };
        self.reason = Reason::for_refusal(self.place.domain.pkey, self.place.capacity, group);
        self.online = None;
    }
}
