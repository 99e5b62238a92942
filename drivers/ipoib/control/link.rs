// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Joining the broadcast group, on which all else depends.

use super::{
    join::{is_refusal, Join},
    online::Online,
    Pass, Place, PATH_TIMEOUT_MS,
};
use crate::protocol::{
    carrier::{Capacity, Reason},
    wire::Destination,
};
use kernel::prelude::*;
use rdma::{
    consumer::{GroupRecord, JoinState, PathQuery, PathRequest},
    Gid,
};

/// How many refusals in a row end a link that is online. A new subnet manager may not be ready.
const TOLERATED_REFUSALS: u32 = 3;

pub(super) struct Link {
    pub(super) place: Place,
    /// It outlasts a lost membership, so that a change of subnet manager costs no packet.
    online: Option<Online>,
    broadcast: Join,
    /// After a refusal, this asks what the group demands.
    inquiry: Option<PathQuery>,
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
                self.broadcast.grant(pass);
                self.joined(pass, &group)?;
            }
            Some(Err(error)) => {
                self.broadcast.fail(pass);
                self.not_joined(pass, error);
            }
            None => (),
        }
        if self.broadcast.is_due(pass) {
            self.broadcast.ask(
                pass,
                &self.place,
                &Destination::broadcast(self.place.pkey),
                JoinState::Full,
                None,
            );
        }
        if let Some(answer) = self.inquiry.as_ref().and_then(PathQuery::answer) {
            self.inquiry = None;
            self.reason = match answer {
                Err(error) if !is_refusal(error) => Reason::Refused,
                _ => {
                    let group = answer.ok().map(|path| Capacity {
                        rate: path.rate(),
                        mtu: path.mtu().unwrap_or_default().bytes(),
                    });
                    Reason::for_refusal(self.place.pkey, self.place.capacity, group)
                }
            };
        }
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
        if !is_refusal(error)
            || (self.online.is_some() && self.broadcast.lease.failures() <= TOLERATED_REFUSALS)
        {
            return;
        }
        self.online = None;
        let request = PathRequest {
            source: None,
            destination: Gid(Destination::broadcast(self.place.pkey).gid),
            pkey: self.place.pkey,
            traffic_class: None,
            timeout_ms: PATH_TIMEOUT_MS,
        };
        if self.inquiry.is_none() {
            self.inquiry = PathQuery::new(pass.port(), &request, pass.work())
                .inspect_err(|_| self.reason = Reason::Refused)
                .ok();
        }
    }
}
