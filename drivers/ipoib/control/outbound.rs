// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Opening a connection to a peer. Each side opens its own, and sends only on that.

use super::{Pass, Place};
use crate::{
    counters::Counter,
    data::{self, ConnectedQp, Outbound, Reliable, Route, CONNECTION_DEPTH},
    protocol::{
        lease::Lease,
        mtu::{self, Mode},
        wire::{Destination, Greeting, HEADER},
    },
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    consumer::{AddressHandle, Connect, Connection, Progress, QpConfig},
    Access, QpAttr, QpCaps, QpCreateFlags, QpState, QpType,
};

/// About two seconds, in the connection manager's code.
const RESPONSE_TIMEOUT: u8 = 19;
const REQUEST_RETRIES: u8 = 4;

/// What this interface tells the other end of a connection.
pub(super) fn greeting(pass: &Pass<'_>, place: &Place) -> Greeting {
    Greeting {
        qpn: place.own.qpn,
        receive_size: pass.interface().family.limits.connected_mtu + HEADER as u32,
    }
}

struct Call {
    connection: Connection,
    qp: Arc<ConnectedQp>,
    /// Stands for the path that the connection takes.
    handle: Arc<AddressHandle>,
    lane: usize,
    is_open: bool,
}

impl Call {
    fn place(pass: &Pass<'_>, place: &Place, peer: &Destination, route: Route) -> Result<Self> {
        let (interface, lane) = (pass.interface(), data::lane_for(pass.device, peer));
        let cq = &interface.lanes.get(lane).ok_or(EINVAL)?.cq;
        let qp = ConnectedQp::new(&QpConfig {
            kind: QpType::Rc,
            flags: QpCreateFlags::NONE,
            caps: QpCaps {
                max_send_wr: CONNECTION_DEPTH,
                max_send_sge: interface.family.limits.send_pieces,
                ..QpCaps::default()
            },
            pd: &interface.pd,
            send_cq: cq,
            receive_cq: cq,
            shared: None,
            work: pass.work,
        })?;
        qp.modify(&QpAttr {
            qp_state: Some(QpState::Init),
            port_num: Some(pass.port().number()),
            pkey_index: Some(place.pkey_index),
            qp_access_flags: Some(Access::NONE),
            ..QpAttr::default()
        })?;
        let terms = Connect {
            path: route.path.as_ref().ok_or(EINVAL)?,
            service: peer.service(),
            qpn: qp.number(),
            private_data: &greeting(pass, place).to_bytes(),
            response_timeout: RESPONSE_TIMEOUT,
            request_retries: REQUEST_RETRIES,
            // TCP retransmits, and the sooner a dead peer is noticed, the sooner its packets go.
            retry_count: 0,
        };
        Ok(Self {
            connection: Connection::connect(pass.port().device(), &terms, pass.work)?,
            qp,
            handle: route.handle,
            lane,
            is_open: false,
        })
    }

    fn open(&mut self, pass: &Pass<'_>, peer: &Destination, reply: &[u8]) -> Result {
        let mtu = mtu::within(Greeting::parse(reply).ok_or(EPROTO)?.receive_size);
        for state in [QpState::Rtr, QpState::Rts] {
            self.qp.modify(&self.connection.qp_attributes(state)?)?;
        }
        self.connection.confirm()?;
        let interface = pass.interface();
        interface.lanes[self.lane].add(Outbound::new(self.qp.clone(), *peer, mtu))?;
        self.is_open = true;
        interface
            .neighbours
            .connections
            .set(pass.device, peer, Reliable::Open(self.qp.key()));
        Ok(())
    }
}

/// Keeps a connection to one peer, for as long as packets ask for it.
#[derive(Default)]
pub(super) struct Dialer {
    pub(super) is_wanted: bool,
    call: Option<Call>,
    lease: Lease,
}

impl Dialer {
    pub(super) fn has_qp(&self) -> bool {
        self.call.is_some()
    }

    pub(super) fn is_due(&self, pass: &mut Pass<'_>) -> bool {
        self.is_wanted && self.lease.is_due(&mut pass.clock)
    }

    pub(super) fn dial(&mut self, pass: &mut Pass<'_>, place: &Place, peer: &Destination) {
        let Some(route) = pass.interface().neighbours.paths.get(&peer.gid) else {
            return self.reset(pass, peer);
        };
        self.call = Call::place(pass, place, peer, route).ok();
        if self.call.is_some() {
            self.lease.ask();
        } else {
            pass.interface()
                .counters
                .add(Counter::ConnectionFailures, 1);
            self.fall_back(pass, peer);
        }
    }

    /// Starts afresh if the connection is not on the peer's present path.
    pub(super) fn follow_path(&mut self, pass: &Pass<'_>, peer: &Destination) {
        let (Some(call), Some(route)) =
            (&self.call, pass.interface().neighbours.paths.get(&peer.gid))
        else {
            return;
        };
        if !Arc::ptr_eq(&call.handle, &route.handle) {
            self.reset(pass, peer);
        }
    }

    /// Acts on what became of the connection. An error says that it failed.
    pub(super) fn follow(
        &mut self,
        pass: &mut Pass<'_>,
        peer: &Destination,
        may_be_broken: bool,
    ) -> Result {
        let interface = pass.interface();
        if self.is_wanted && interface.mode() == Mode::Datagram {
            self.reset(pass, peer);
        }
        let Some(call) = &mut self.call else {
            return Ok(());
        };
        let result = match call.connection.progress() {
            Progress::Started => return Ok(()),
            Progress::Ended if call.is_open => Ok(()),
            Progress::Ended => Err(ECONNREFUSED),
            Progress::Replied(_)
                if call.is_open
                    && may_be_broken
                    && interface.lanes[call.lane].has_failed(&call.qp) =>
            {
                Err(ECONNRESET)
            }
            Progress::Replied(_) if call.is_open => return Ok(()),
            Progress::Replied(reply) => match call.open(pass, peer, &reply) {
                Ok(()) => {
                    self.lease.grant();
                    return Ok(());
                }
                error => error,
            },
        };
        if call.is_open {
            self.reset(pass, peer);
        } else {
            self.fall_back(pass, peer);
        }
        result
    }

    /// Sends datagrams until a later attempt succeeds.
    fn fall_back(&mut self, pass: &mut Pass<'_>, peer: &Destination) {
        self.call = None;
        self.lease.fail(&mut pass.clock);
        pass.interface()
            .neighbours
            .connections
            .set(pass.device, peer, Reliable::Refused);
    }

    /// Closes the connection. The next packet asks for a new one.
    pub(super) fn reset(&mut self, pass: &Pass<'_>, peer: &Destination) {
        let (interface, call) = (pass.interface(), core::mem::take(self).call);
        interface
            .neighbours
            .connections
            .set(pass.device, peer, Reliable::Unused);
        if let Some(call) = call {
            interface.lanes[call.lane].remove(&call.qp);
        }
    }
}
