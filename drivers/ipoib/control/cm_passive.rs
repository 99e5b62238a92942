// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The passive side of a connection: answering a REQ with a REP, and giving the RC QP its buffers.

use super::{
    cm_rx_queues::{message_size, RxQueues},
    pass::{Endpoint, Pass},
};
use crate::{
    cm::{CmRxQp, RcQp},
    counters::Counter,
    interface::IpoibDevice,
    protocol::{
        cm::CmPrivateData,
        retry::{LastUse, Millis},
        wire::{Destination, FULL_MEMBER},
    },
    rx::post_buffers,
};
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use rdma::{
    consumer::{CmId, CmListener, CmRepParam, CmReq, CmState, QpInitAttr},
    Access, Event, QpAttr, QpCaps, QpCreateFlags, QpState, QpType,
};

/// How long a silent connection is kept. Its active side closes it long before, unless it has died.
const IDLE: Millis = 600_000;
/// How long a closed QP gets to give back the SRQ's buffers that it took.
const DRAIN: Millis = 5_000;
/// How long its WCs then get to be polled.
const SETTLE: Millis = 500;

/// A sender that gets RNR NAKs retries this often, about 10 ms apart, before it must reconnect.
const RNR_RETRIES: u8 = 6;
const MIN_RNR_TIMER: u8 = 20;

enum PassiveState {
    Open { cm_id: CmId, last_use: LastUse },
    Closing { until: Millis },
}

struct PassiveConnection {
    state: PassiveState,
    rx_qp: Arc<CmRxQp>,
    peer: Destination,
}

impl PassiveConnection {
    fn new(
        pass: &Pass<'_>,
        endpoint: &Endpoint,
        queues: &RxQueues,
        peer: Destination,
        cm_id: CmId,
    ) -> Result<Self> {
        let (interface, (length, sges)) = (pass.interface(), message_size(pass, endpoint));
        let mut caps = QpCaps {
            max_send_wr: 1,
            max_send_sge: 1,
            ..QpCaps::default()
        };
        let mut pool = None;
        if queues.srq.is_none() {
            (caps.max_recv_wr, caps.max_recv_sge) = (queues.depth, sges);
            pool = Some(pass.port().device().page_pool(queues.depth * sges)?);
        }
        let qp = RcQp::create(&QpInitAttr {
            qp_type: QpType::Rc,
            flags: QpCreateFlags::NONE,
            caps,
            pd: &pass.resources.pd,
            send_cq: &queues.cq,
            recv_cq: &queues.cq,
            srq: queues.srq.as_ref(),
            work: pass.work,
        })?;
        qp.modify_qp(&QpAttr {
            qp_access_flags: Some(Access::NONE),
            ..cm_id.init_qp_attr(QpState::Init)?
        })?;
        if let Some(pool) = &mut pool {
            post_buffers(pool, queues.depth, length, || qp.recv_queue())?;
        }
        let psn = u32::from_ne_bytes(io::random()) >> 8;
        qp.modify_qp(&QpAttr {
            rq_psn: Some(psn),
            min_rnr_timer: Some(MIN_RNR_TIMER),
            ..cm_id.init_qp_attr(QpState::Rtr)?
        })?;
        qp.modify_qp(&cm_id.init_qp_attr(QpState::Rts)?)?;

        let rx_qp = CmRxQp::new(qp, pool)?;
        interface.cm_rx.add(&rx_qp)?;
        let rep = CmRepParam {
            qp_num: rx_qp.qp.qp_num(),
            starting_psn: psn,
            private_data: &pass.cm_private_data(endpoint).to_bytes(),
            rnr_retry_count: RNR_RETRIES,
            srq: queues.srq.is_some(),
        };
        cm_id
            .send_rep(&rep)
            .inspect_err(|_| interface.cm_rx.remove(&rx_qp))?;
        Ok(Self {
            state: PassiveState::Open {
                cm_id,
                last_use: LastUse::now(&pass.clock),
            },
            rx_qp,
            peer,
        })
    }

    /// Destroying a QP would lose the SRQ's buffers that it holds, so it first flushes them.
    fn close(&mut self, pass: &Pass<'_>, has_srq: bool) {
        if matches!(self.state, PassiveState::Open { .. }) {
            let drains = has_srq
                && self
                    .rx_qp
                    .qp
                    .modify_qp(&QpAttr {
                        qp_state: Some(QpState::Error),
                        ..QpAttr::default()
                    })
                    .is_ok();
            self.state = PassiveState::Closing {
                until: pass.clock.now() + if drains { DRAIN } else { 0 },
            };
        }
    }

    /// Tells whether the QP is still needed, and otherwise takes it out of the data path.
    fn step(&mut self, pass: &mut Pass<'_>, has_srq: bool) -> bool {
        let interface = pass.interface();
        let events = self.rx_qp.qp.take_events();
        if let PassiveState::Open { cm_id, last_use } = &mut self.state {
            let activity = self.rx_qp.take_activity();
            let failed = activity.failed
                || events.any(&[
                    Event::QpFatal,
                    Event::QpReqErr,
                    Event::QpAccessErr,
                    Event::QpLastWqeReached,
                ]);
            interface
                .counters
                .add(Counter::ConnectionFailures, failed.into());
            if failed
                || cm_id.state() == CmState::Closed
                || last_use.expires(activity.used, &pass.clock, IDLE)
            {
                self.close(pass, has_srq);
            }
        }
        let PassiveState::Closing { until } = &mut self.state else {
            return true;
        };
        if events.any(&[Event::QpLastWqeReached]) {
            *until = (*until).min(pass.clock.now() + SETTLE);
        }
        let is_over = pass.clock.reached(*until);
        if is_over {
            interface.cm_rx.remove(&self.rx_qp);
        }
        !is_over
    }
}

/// Listens on the interface's service ID, and keeps the connections that it has accepted.
pub(super) struct CmAcceptor {
    listener: CmListener,
    accepted: KVVec<PassiveConnection>,
    queues: Option<RxQueues>,
    device: ARef<IpoibDevice>,
}

impl Drop for CmAcceptor {
    fn drop(&mut self) {
        let cm_rx = &self.device.data().cm_rx;
        for accepted in self.accepted.drain_all() {
            cm_rx.remove(&accepted.rx_qp);
        }
        self.queues = None;
        cm_rx.stop();
    }
}

impl CmAcceptor {
    pub(super) fn new(pass: &Pass<'_>, endpoint: &Endpoint) -> Result<Self> {
        let listener =
            CmListener::listen(pass.port().device(), endpoint.own.service_id(), pass.work)?;
        Ok(Self {
            listener,
            accepted: KVVec::new(),
            queues: None,
            device: pass.device.hold(),
        })
    }

    /// An error drops the CM ID, which sends a REJ.
    fn accept(&mut self, pass: &Pass<'_>, endpoint: &Endpoint, req: CmReq) -> Result {
        if req.port != pass.port().number() || req.pkey | FULL_MEMBER != endpoint.domain.pkey {
            return Err(EACCES);
        }
        let peer = Destination {
            gid: req.remote_gid.0,
            qpn: CmPrivateData::parse(&req.private_data).ok_or(EPROTO)?.qpn,
        };
        let queues = match &mut self.queues {
            Some(queues) => queues,
            none => none.insert(RxQueues::new(pass, endpoint)?),
        };
        // A peer that sends another REQ has given up its last connection.
        for old in self.accepted.iter_mut().filter(|old| old.peer == peer) {
            old.close(pass, queues.srq.is_some());
        }
        if self.accepted.len() >= queues.capacity {
            return Err(ENOSPC);
        }
        self.accepted.reserve(1, GFP_KERNEL)?;
        let accepted = PassiveConnection::new(pass, endpoint, queues, peer, req.cm_id)?;
        self.accepted
            .push_within_capacity(accepted)
            .map_err(|_| ENOMEM)
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>, endpoint: &Endpoint) {
        let counters = &pass.interface().counters;
        for req in self.listener.take_requests() {
            if let Err(error) = self.accept(pass, endpoint, req) {
                counters.add(Counter::ConnectionFailures, 1);
                io::rate_limited!(pass
                    .device
                    .warn(format_args!("rejected a CM REQ: {error:?}")));
            }
        }
        let Some(queues) = &mut self.queues else {
            return;
        };
        queues.follow_coalesce(pass);
        self.accepted
            .retain(|accepted| accepted.step(pass, queues.srq.is_some()));
        counters.set(Counter::ConnectionsIn, self.accepted.len() as u64);
    }
}
