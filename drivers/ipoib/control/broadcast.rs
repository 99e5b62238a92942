// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Joining the broadcast group, on which all else depends.

use super::{
    mcast_join::{is_refusal, McastJoin},
    online::Online,
    pass::{Endpoint, Pass},
};
use crate::protocol::carrier::{Capacity, NoCarrier};
use kernel::prelude::*;
use rdma::{
    consumer::{JoinState, MCMemberRecord, PathQuery, PathRequest},
    Gid,
};

/// How many refusals in a row end a link that is online. A new SM may not be ready.
const TOLERATED_REFUSALS: u32 = 3;

/// A PathRecord query that helps to explain a refused join.
#[derive(Clone, Copy)]
enum Diagnosis {
    /// What rate and MTU does the group demand?
    Group,
    /// Does the SA know even the path to the SM?
    Sm,
}

/// The interface's link: its join of the broadcast group, and all that rests on that.
pub(super) struct BroadcastLink {
    pub(super) endpoint: Endpoint,
    /// It outlasts a lost membership, so that an SM failover costs no packet.
    online: Option<Online>,
    broadcast: McastJoin,
    diagnosis_query: Option<(Diagnosis, PathQuery)>,
    reason: NoCarrier,
}

impl BroadcastLink {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            online: None,
            broadcast: McastJoin::default(),
            diagnosis_query: None,
            reason: NoCarrier::Joining,
        }
    }

    /// Returns the reason for no carrier, if there is one.
    pub(super) fn step(&mut self, pass: &mut Pass<'_>) -> Result<Option<NoCarrier>> {
        match self.broadcast.response() {
            Some(Ok(group)) => {
                self.broadcast.retry.succeed();
                self.joined(pass, &group)?;
            }
            Some(Err(error)) => {
                self.broadcast.fail(pass);
                self.not_joined(pass, error);
            }
            None => (),
        }
        self.broadcast.check(pass);
        if self.broadcast.retry.is_due(&mut pass.clock) {
            self.broadcast.send(
                pass,
                &self.endpoint,
                &self.endpoint.domain.broadcast().gid,
                JoinState::FullMember,
                None,
            );
        }
        self.follow_diagnosis(pass);
        let Some(online) = &mut self.online else {
            return Ok(Some(self.reason));
        };
        online.step(pass, &self.endpoint);
        Ok(None)
    }

    fn joined(&mut self, pass: &mut Pass<'_>, group: &MCMemberRecord) -> Result {
        (self.diagnosis_query, self.reason) = (None, NoCarrier::Joining);
        match &mut self.online {
            Some(online) if online.attributes() == group.attributes => {
                online.rejoined(pass, &self.endpoint, group)
            }
            _ => {
                self.online = None;
                self.online = Some(Online::start(pass, &self.endpoint, group)?);
                // The MTU may be new even if the carrier is not.
                pass.device.schedule_work();
                Ok(())
            }
        }
    }

    fn not_joined(&mut self, pass: &Pass<'_>, error: Error) {
        if error == ETIMEDOUT
            || (error == EAGAIN && self.broadcast.retry.failures() > TOLERATED_REFUSALS)
        {
            self.reason = NoCarrier::SmSilent;
        }
        let is_tolerated =
            self.online.is_some() && self.broadcast.retry.failures() <= TOLERATED_REFUSALS;
        if is_refusal(error) && !is_tolerated && self.diagnosis_query.is_none() {
            self.diagnose(pass, Diagnosis::Group);
        }
    }

    /// If the query cannot be sent, the next refusal tries again.
    fn diagnose(&mut self, pass: &Pass<'_>, diagnosis: Diagnosis) {
        let mgid = Gid(self.endpoint.domain.broadcast().gid);
        let request = match diagnosis {
            Diagnosis::Group => Ok(PathRequest::Group(mgid)),
            Diagnosis::Sm => pass.port().query_port().map(|port| PathRequest::Lid {
                sgid: Gid(self.endpoint.own.gid),
                dlid: port.sm_lid as u16,
            }),
        };
        let query = request.and_then(|request| PathQuery::send(pass.port(), request, pass.work));
        self.diagnosis_query = query.ok().map(|query| (diagnosis, query));
    }

    fn follow_diagnosis(&mut self, pass: &Pass<'_>) {
        let Some((diagnosis, Some(response))) = self
            .diagnosis_query
            .as_ref()
            .map(|(diagnosis, query)| (*diagnosis, query.response()))
        else {
            return;
        };
        self.diagnosis_query = None;
        let group = match (diagnosis, response) {
            (Diagnosis::Group, Ok(path)) => Some(Capacity {
                rate: path.rate(),
                mtu: path.mtu().unwrap_or_default().bytes(),
            }),
            (Diagnosis::Group, Err(error)) if is_refusal(error) => {
                return self.diagnose(pass, Diagnosis::Sm)
            }
            (Diagnosis::Sm, Ok(_)) => None,
            (_, Err(_)) => {
                self.reason = NoCarrier::SmSilent;
                return;
            }
        };
        self.reason =
            NoCarrier::for_refusal(self.endpoint.domain.pkey, self.endpoint.capacity, group);
        self.online = None;
    }
}
