// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Accepting connections from peers.

use super::{outbound::greeting, Pass, Place};
use crate::{
    counters::Counter,
    data::{fill, ConnectedQp, Stream, MESSAGE_PAGES},
    interface::Device,
    protocol::{
        lease::{LastUse, Millis},
        wire::{Destination, Greeting, FULL_MEMBER},
    },
};
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use netdev::{ethtool::Coalescing, PageChain};
use rdma::{
    consumer::{
        Accept, CompletionQueue, Connection, Listener, Progress, QpConfig, Request,
        SharedReceiveQueue,
    },
    Access, Event, QpAttr, QpCaps, QpCreateFlags, QpState, QpType,
};

/// How many connections may use the shared receive queue.
const MAX_SHARING: usize = 4096;
/// On a card without shared queues: what part of the ring size each connection gets, the least
/// that it gets, and how many there may be.
const OWN_SHARE: u32 = 8;
const LEAST_DEPTH: u32 = 16;
const MAX_SEPARATE: usize = 128;
/// How many free pages are kept for reuse.
const SPARE_PAGES: u32 = 2048;

/// How long a silent connection is kept. Its opener closes it long before, unless it has died.
const IDLE: Millis = 600_000;
/// How long a closed QP gets to give back the shared buffers that it took.
const DRAIN: Millis = 5_000;
/// How long its completions then get to be polled.
const SETTLE: Millis = 500;

/// A sender that finds no buffer tries this often, about 10 ms apart, before it must reconnect.
const RNR_RETRIES: u8 = 6;
const RNR_TIMER: u8 = 20;

/// What all connections use. It is made for the first, since the buffers are large.
struct Queues {
    cq: Arc<CompletionQueue>,
    shared: Option<Arc<SharedReceiveQueue<MESSAGE_PAGES>>>,
    /// The buffers of the shared queue, or else of each connection.
    depth: u32,
    capacity: usize,
    coalescing: Coalescing,
}

fn message_size(pass: &Pass<'_>, place: &Place) -> (usize, u32) {
    let length = greeting(pass, place).receive_size as usize;
    (length, PageChain::<MESSAGE_PAGES>::pages_for(length) as u32)
}

impl Queues {
    fn new(pass: &Pass<'_>, place: &Place) -> Result<Self> {
        let (interface, device) = (pass.interface(), pass.port().device());
        let ((length, pieces), limits) = (message_size(pass, place), device.attributes());
        let wanted = interface.settings().rings.rx.min(limits.max_cqe);
        let shares =
            limits.max_srq > 0 && limits.max_srq_sge >= pieces && limits.max_srq_wr >= LEAST_DEPTH;
        let (depth, capacity, entries) = if shares {
            let depth = wanted.min(limits.max_srq_wr);
            (depth, MAX_SHARING, depth)
        } else {
            let depth = (wanted / OWN_SHARE).max(LEAST_DEPTH);
            let capacity = MAX_SEPARATE.min((limits.max_cqe / depth) as usize);
            (depth, capacity, capacity as u32 * depth)
        };
        let cq = CompletionQueue::new(
            device,
            entries,
            interface.streams.vector,
            interface.streams.napi.clone(),
        )?;
        let mut buffers = None;
        if shares {
            let mut pool = device.page_pool(SPARE_PAGES)?;
            let shared = SharedReceiveQueue::new(&interface.pd, &cq, depth, pieces)?;
            fill(&mut pool, depth, length, || shared.receiver())?;
            buffers = Some((shared, pool));
        }
        let shared = buffers.as_ref().map(|(shared, _)| shared.clone());
        interface.streams.start(cq.clone(), buffers, capacity)?;
        Ok(Self {
            cq,
            shared,
            depth,
            capacity,
            coalescing: Coalescing::default(),
        })
    }

    fn follow_coalescing(&mut self, pass: &Pass<'_>) {
        let wanted = pass.interface().settings().coalescing;
        if core::mem::replace(&mut self.coalescing, wanted) != wanted {
            // The datagram queue has accepted the same values.
            if let Err(error) = self
                .cq
                .moderate(wanted.frames as u16, wanted.microseconds as u16)
            {
                pass.device.warn(format_args!(
                    "connections get no interrupt coalescing: {error:?}"
                ));
            }
        }
    }
}

enum Phase {
    Open {
        connection: Connection,
        last_use: LastUse,
    },
    Closing {
        until: Millis,
    },
}

struct Accepted {
    phase: Phase,
    stream: Arc<Stream>,
    peer: Destination,
}

impl Accepted {
    fn new(
        pass: &Pass<'_>,
        place: &Place,
        queues: &Queues,
        peer: Destination,
        connection: Connection,
    ) -> Result<Self> {
        let (interface, (length, pieces)) = (pass.interface(), message_size(pass, place));
        let mut caps = QpCaps {
            max_send_wr: 1,
            max_send_sge: 1,
            ..QpCaps::default()
        };
        let mut pool = None;
        if queues.shared.is_none() {
            (caps.max_recv_wr, caps.max_recv_sge) = (queues.depth, pieces);
            pool = Some(pass.port().device().page_pool(queues.depth * pieces)?);
        }
        let qp = ConnectedQp::new(&QpConfig {
            kind: QpType::Rc,
            flags: QpCreateFlags::NONE,
            caps,
            pd: &interface.pd,
            send_cq: &queues.cq,
            receive_cq: &queues.cq,
            shared: queues.shared.as_ref(),
            work: pass.work,
        })?;
        qp.modify(&QpAttr {
            qp_access_flags: Some(Access::NONE),
            ..connection.qp_attributes(QpState::Init)?
        })?;
        if let Some(pool) = &mut pool {
            fill(pool, queues.depth, length, || qp.receiver())?;
        }
        let psn = u32::from_ne_bytes(io::random()) >> 8;
        qp.modify(&QpAttr {
            rq_psn: Some(psn),
            min_rnr_timer: Some(RNR_TIMER),
            ..connection.qp_attributes(QpState::Rtr)?
        })?;
        qp.modify(&connection.qp_attributes(QpState::Rts)?)?;

        let stream = Stream::new(qp, pool)?;
        interface.streams.add(&stream)?;
        let terms = Accept {
            qpn: stream.qp.number(),
            psn,
            private_data: &greeting(pass, place).to_bytes(),
            rnr_retry_count: RNR_RETRIES,
            has_shared_queue: queues.shared.is_some(),
        };
        connection
            .accept(&terms)
            .inspect_err(|_| interface.streams.remove(&stream))?;
        Ok(Self {
            phase: Phase::Open {
                connection,
                last_use: LastUse::now(&pass.clock),
            },
            stream,
            peer,
        })
    }

    /// Destroying a QP would lose the shared buffers that it holds, so it first flushes them.
    fn close(&mut self, pass: &Pass<'_>, shares: bool) {
        if matches!(self.phase, Phase::Open { .. }) {
            let drains = shares
                && self
                    .stream
                    .qp
                    .modify(&QpAttr {
                        qp_state: Some(QpState::Error),
                        ..QpAttr::default()
                    })
                    .is_ok();
            self.phase = Phase::Closing {
                until: pass.clock.now() + if drains { DRAIN } else { 0 },
            };
        }
    }

    /// Tells whether the QP is still needed, and otherwise takes it out of the data path.
    fn step(&mut self, pass: &mut Pass<'_>, shares: bool) -> bool {
        let interface = pass.interface();
        let events = self.stream.qp.take_events();
        if let Phase::Open {
            connection,
            last_use,
        } = &mut self.phase
        {
            let activity = self.stream.take_activity();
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
                || connection.progress() == Progress::Ended
                || last_use.expires(activity.used, &pass.clock, IDLE)
            {
                self.close(pass, shares);
            }
        }
        let Phase::Closing { until } = &mut self.phase else {
            return true;
        };
        if events.any(&[Event::QpLastWqeReached]) {
            *until = (*until).min(pass.clock.now() + SETTLE);
        }
        let is_over = pass.clock.reached(*until);
        if is_over {
            interface.streams.remove(&self.stream);
        }
        !is_over
    }
}

pub(super) struct Inbound {
    listener: Listener,
    accepted: KVVec<Accepted>,
    queues: Option<Queues>,
    device: ARef<Device>,
}

impl Drop for Inbound {
    fn drop(&mut self) {
        let streams = &self.device.data().streams;
        for accepted in self.accepted.drain_all() {
            streams.remove(&accepted.stream);
        }
        self.queues = None;
        streams.stop();
    }
}

impl Inbound {
    pub(super) fn new(pass: &Pass<'_>, place: &Place) -> Result<Self> {
        let listener = Listener::new(pass.port().device(), place.own.service(), pass.work)?;
        Ok(Self {
            listener,
            accepted: KVVec::new(),
            queues: None,
            device: pass.device.hold(),
        })
    }

    /// An error drops the request, which rejects it.
    fn accept(&mut self, pass: &Pass<'_>, place: &Place, request: Request) -> Result {
        if request.port != pass.port().number() || request.pkey | FULL_MEMBER != place.domain.pkey {
            return Err(EACCES);
        }
        let peer = Destination {
            gid: request.peer.0,
            qpn: Greeting::parse(&request.private_data).ok_or(EPROTO)?.qpn,
        };
        let queues = match &mut self.queues {
            Some(queues) => queues,
            none => none.insert(Queues::new(pass, place)?),
        };
        // A peer that calls again has given up its last connection.
        for old in self.accepted.iter_mut().filter(|old| old.peer == peer) {
            old.close(pass, queues.shared.is_some());
        }
        if self.accepted.len() >= queues.capacity {
            return Err(ENOSPC);
        }
        self.accepted.reserve(1, GFP_KERNEL)?;
        let accepted = Accepted::new(pass, place, queues, peer, request.connection)?;
        self.accepted
            .push_within_capacity(accepted)
            .map_err(|_| ENOMEM)
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>, place: &Place) {
        let counters = &pass.interface().counters;
        for request in self.listener.take_requests() {
            if let Err(error) = self.accept(pass, place, request) {
                counters.add(Counter::ConnectionFailures, 1);
                io::rate_limited!(pass
                    .device
                    .warn(format_args!("rejected a connection: {error:?}")));
            }
        }
        let Some(queues) = &mut self.queues else {
            return;
        };
        queues.follow_coalescing(pass);
        self.accepted
            .retain(|accepted| accepted.step(pass, queues.shared.is_some()));
        counters.set(Counter::Inbound, self.accepted.len() as u64);
    }
}
