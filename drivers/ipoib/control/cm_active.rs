// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The active side of a connection: sending the REQ and the RTU, and giving the RC QP to a ring.

use super::pass::{Endpoint, Pass};
use crate::{
    cm::{CmTx, RcQp, CM_TX_DEPTH},
    counters::Counter,
    interface::Interface,
    neigh::{CmTxState, Route},
    protocol::{cm::CmPrivateData, mode::Mode, mtu, retry::Retry, wire::Destination},
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    consumer::{Ah, CmId, CmReqParam, CmState, QpInitAttr},
    Access, QpAttr, QpCaps, QpCreateFlags, QpState, QpType,
};

/// About two seconds, as the CM encodes a time-out.
const RESPONSE_TIMEOUT: u8 = 19;
const MAX_CM_RETRIES: u8 = 4;

struct ActiveConnection {
    cm_id: CmId,
    qp: Arc<RcQp>,
    /// Stands for the path that the connection takes.
    ah: Arc<Ah>,
    ring: usize,
    is_established: bool,
}

impl ActiveConnection {
    fn send_req(
        pass: &Pass<'_>,
        endpoint: &Endpoint,
        peer: &Destination,
        route: Route,
    ) -> Result<Self> {
        let (interface, ring) = (pass.interface(), Interface::ring_for(pass.device, peer));
        let cq = pass.resources.send_cqs.get(ring).ok_or(EINVAL)?;
        let qp = RcQp::create(&QpInitAttr {
            qp_type: QpType::Rc,
            flags: QpCreateFlags::NONE,
            caps: QpCaps {
                max_send_wr: CM_TX_DEPTH,
                max_send_sge: interface.port.caps.max_send_sge,
                ..QpCaps::default()
            },
            pd: &pass.resources.pd,
            send_cq: cq,
            recv_cq: cq,
            srq: None,
            work: pass.work,
        })?;
        qp.modify_qp(&QpAttr {
            qp_state: Some(QpState::Init),
            port_num: Some(pass.port().number()),
            pkey_index: Some(endpoint.pkey_index),
            qp_access_flags: Some(Access::NONE),
            ..QpAttr::default()
        })?;
        let req = CmReqParam {
            path: route.path_record.as_ref().ok_or(EINVAL)?,
            service_id: peer.service_id(),
            qp_num: qp.qp_num(),
            private_data: &pass.cm_private_data(endpoint).to_bytes(),
            response_timeout: RESPONSE_TIMEOUT,
            max_cm_retries: MAX_CM_RETRIES,
            // TCP retransmits, and the sooner a dead peer is noticed, the sooner its packets go.
            retry_count: 0,
        };
        Ok(Self {
            cm_id: CmId::send_req(pass.port().device(), &req, pass.work)?,
            qp,
            ah: route.ah,
            ring,
            is_established: false,
        })
    }

    /// Follows the peer's REP.
    fn establish(&mut self, pass: &Pass<'_>, peer: &Destination, rep_data: &[u8]) -> Result {
        let mtu = mtu::within(CmPrivateData::parse(rep_data).ok_or(EPROTO)?.receive_size);
        for state in [QpState::Rtr, QpState::Rts] {
            self.qp.modify_qp(&self.cm_id.init_qp_attr(state)?)?;
        }
        self.cm_id.send_rtu()?;
        let interface = pass.interface();
        interface.tx_rings[self.ring].add_cm_tx(CmTx::new(self.qp.clone(), *peer, mtu))?;
        self.is_established = true;
        let state = CmTxState::Established(self.qp.key());
        pass.requeue(interface.neigh.connections.set(peer, state));
        Ok(())
    }
}

/// Keeps a connection to one peer, for as long as packets ask for it.
#[derive(Default)]
pub(super) struct CmConnector {
    pub(super) is_wanted: bool,
    connection: Option<ActiveConnection>,
    retry: Retry,
}

impl CmConnector {
    pub(super) fn has_qp(&self) -> bool {
        self.connection.is_some()
    }

    pub(super) fn is_due(&self, pass: &mut Pass<'_>) -> bool {
        self.is_wanted && self.retry.is_due(&mut pass.clock)
    }

    pub(super) fn connect(&mut self, pass: &mut Pass<'_>, endpoint: &Endpoint, peer: &Destination) {
        let Some(route) = pass.interface().neigh.paths.get(&peer.gid) else {
            return self.reset(pass, peer);
        };
        self.connection = ActiveConnection::send_req(pass, endpoint, peer, route).ok();
        if self.connection.is_some() {
            self.retry.start();
        } else {
            pass.interface()
                .counters
                .add(Counter::ConnectionFailures, 1);
            self.fall_back(pass, peer);
        }
    }

    /// Starts afresh if the connection is not on the peer's present path.
    pub(super) fn follow_path(&mut self, pass: &Pass<'_>, peer: &Destination) {
        let (Some(connection), Some(route)) = (
            &self.connection,
            pass.interface().neigh.paths.get(&peer.gid),
        ) else {
            return;
        };
        if !Arc::ptr_eq(&connection.ah, &route.ah) {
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
        let Some(connection) = &mut self.connection else {
            return Ok(());
        };
        let result = match connection.cm_id.state() {
            CmState::Pending => return Ok(()),
            CmState::Closed if connection.is_established => Ok(()),
            CmState::Closed => Err(ECONNREFUSED),
            CmState::RepReceived(_)
                if connection.is_established
                    && may_be_broken
                    && interface.tx_rings[connection.ring].has_cm_tx_failed(&connection.qp) =>
            {
                Err(ECONNRESET)
            }
            CmState::RepReceived(_) if connection.is_established => return Ok(()),
            CmState::RepReceived(rep_data) => match connection.establish(pass, peer, &rep_data) {
                Ok(()) => {
                    self.retry.succeed();
                    return Ok(());
                }
                error => error,
            },
        };
        if connection.is_established {
            self.reset(pass, peer);
        } else {
            self.fall_back(pass, peer);
        }
        result
    }

    /// Sends UD packets until a later attempt succeeds.
    fn fall_back(&mut self, pass: &mut Pass<'_>, peer: &Destination) {
        self.connection = None;
        self.retry.fail(&mut pass.clock);
        let connections = &pass.interface().neigh.connections;
        pass.requeue(connections.set(peer, CmTxState::Refused));
    }

    /// Closes the connection. The next packet asks for a new one.
    pub(super) fn reset(&mut self, pass: &Pass<'_>, peer: &Destination) {
        let (interface, connection) = (pass.interface(), core::mem::take(self).connection);
        pass.requeue(interface.neigh.connections.set(peer, CmTxState::Unused));
        if let Some(connection) = connection {
            interface.tx_rings[connection.ring].remove_cm_tx(&connection.qp);
        }
    }
}
