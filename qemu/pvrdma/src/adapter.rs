// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queues, and the messages between them. A message moves as soon as it can, within a call.

use std::collections::VecDeque;

use crate::table::Table;
use crate::{Gid, Piece, Region, MAX_CQS, MTU, QP_NUMBERS};

/// The values are those of `enum ibv_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success = 0,
    LocalLength = 1,
    LocalProtection = 4,
    Flushed = 5,
    RemoteInvalidRequest = 9,
    RemoteOperation = 11,
    RetriesExceeded = 12,
}

/// The values are those of `enum ibv_qp_state`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QpState {
    #[default]
    Reset = 0,
    Init = 1,
    Rtr = 2,
    Rts = 3,
    Error = 6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub id: u64,
    pub qp: u32,
    pub status: Status,
    /// The bytes received.
    pub length: u32,
    /// The sender of a datagram. Its global route header comes before the payload.
    pub source: Option<u32>,
}

pub struct Request {
    pub id: u64,
    pub pieces: Vec<Piece>,
}

/// Where a datagram goes.
pub struct Destination {
    pub qp: u32,
    pub qkey: u32,
    pub source_gid: Gid,
    pub gid: Gid,
}

#[derive(Clone, Copy, Default)]
pub struct QpSetup {
    pub datagrams: bool,
    pub pd: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
    pub srq: Option<u32>,
}

#[derive(Default)]
pub struct QpChange {
    pub state: Option<QpState>,
    pub peer: Option<u32>,
    pub qkey: Option<u32>,
}

#[derive(Default)]
struct Qp {
    setup: QpSetup,
    state: QpState,
    peer: u32,
    qkey: u32,
    /// Those that wait for the peer, as with endless RNR retries.
    sends: VecDeque<Request>,
    receives: VecDeque<Request>,
}

struct Srq {
    pd: u32,
    limit: u32,
    receives: VecDeque<Request>,
}

/// A method that creates an object returns its number, unless there are too many.
pub struct Adapter {
    regions: Table<Region>,
    cqs: Table<VecDeque<Completion>>,
    qps: Table<Qp>,
    srqs: Table<Srq>,
    /// The completion queues that have had news since their last event.
    pub(crate) due: VecDeque<u32>,
}

impl Default for Adapter {
    fn default() -> Self {
        Self {
            regions: Table::new(1..u32::MAX),
            cqs: Table::new(1..MAX_CQS + 1),
            // QEMU itself plays QP1.
            qps: Table::new(2..QP_NUMBERS),
            srqs: Table::new(1..u32::MAX),
            due: VecDeque::new(),
        }
    }
}

fn route_header(to: &Destination, payload: usize) -> Vec<u8> {
    const VERSION: [u8; 4] = [0x60, 0, 0, 0];
    const NEXT_HEADER_AND_HOPS: [u8; 2] = [0x1b, 1];
    let length = (payload as u16).to_be_bytes();
    [
        &VERSION[..],
        &length,
        &NEXT_HEADER_AND_HOPS,
        &to.source_gid,
        &to.gid,
    ]
    .concat()
}

impl Adapter {
    pub fn register(&mut self, region: Region) -> Option<u32> {
        self.regions.add(region)
    }

    pub fn deregister(&mut self, key: u32) {
        self.regions.remove(&key);
    }

    pub fn create_cq(&mut self) -> Option<u32> {
        self.cqs.add(VecDeque::new())
    }

    pub fn destroy_cq(&mut self, cq: u32) {
        self.cqs.remove(&cq);
    }

    pub(crate) fn has_cqs(&self) -> bool {
        !self.cqs.is_empty()
    }

    pub fn poll(&mut self, cq: u32) -> Option<Completion> {
        self.cqs.get_mut(&cq)?.pop_front()
    }

    pub fn create_srq(&mut self, pd: u32, limit: u32) -> Option<u32> {
        let receives = VecDeque::new();
        self.srqs.add(Srq {
            pd,
            limit,
            receives,
        })
    }

    /// The limit is only stored, since QEMU passes on no events.
    pub fn srq_limit(&mut self, srq: u32) -> Option<&mut u32> {
        self.srqs.get_mut(&srq).map(|srq| &mut srq.limit)
    }

    pub fn destroy_srq(&mut self, srq: u32) {
        self.srqs.remove(&srq);
    }

    pub fn create_qp(&mut self, setup: QpSetup) -> Option<u32> {
        self.qps.add(Qp {
            setup,
            ..Qp::default()
        })
    }

    pub fn modify_qp(&mut self, number: u32, change: &QpChange) -> Option<()> {
        let qp = self.qps.get_mut(&number)?;
        // QEMU keeps a reset to itself, so it shows only as a step back to INIT.
        if change.state == Some(QpState::Init) && qp.state != QpState::Init {
            qp.sends.clear();
            qp.receives.clear();
        }
        qp.state = change.state.unwrap_or(qp.state);
        qp.peer = change.peer.unwrap_or(qp.peer);
        qp.qkey = change.qkey.unwrap_or(qp.qkey);
        self.advance();
        Some(())
    }

    pub fn qp_state(&self, number: u32) -> Option<QpState> {
        self.qps.get(&number).map(|qp| qp.state)
    }

    pub fn destroy_qp(&mut self, number: u32) {
        self.qps.remove(&number);
        for cq in self.cqs.values_mut() {
            cq.retain(|completion| completion.qp != number);
        }
    }

    pub fn post_receive(&mut self, qp: u32, request: Request) -> Option<()> {
        self.qps.get_mut(&qp)?.receives.push_back(request);
        self.advance();
        Some(())
    }

    pub fn post_shared_receive(&mut self, srq: u32, request: Request) -> Option<()> {
        self.srqs.get_mut(&srq)?.receives.push_back(request);
        self.advance();
        Some(())
    }

    pub fn post_send(&mut self, qp: u32, request: Request) -> Option<()> {
        self.qps.get_mut(&qp)?.sends.push_back(request);
        self.advance();
        Some(())
    }

    /// A datagram that finds no receive request is lost, and its sender is not told.
    pub fn post_datagram(&mut self, from: u32, request: Request, to: &Destination) -> Option<()> {
        const USE_OWN_QKEY: u32 = 1 << 31;

        let sender = self.qps.get(&from)?;
        let setup = sender.setup;
        let qkey = if to.qkey & USE_OWN_QKEY == 0 {
            to.qkey
        } else {
            sender.qkey
        };
        let status = match self.regions.gather(setup.pd, &request.pieces) {
            Err(status) => status,
            Ok(payload) if payload.len() > MTU => Status::LocalLength,
            Ok(payload) => {
                let listens = |qp: &Qp| qp.setup.datagrams && qp.qkey == qkey;
                if self.qps.get(&to.qp).is_some_and(listens) && self.can_receive(to.qp) {
                    let message = [route_header(to, payload.len()), payload].concat();
                    self.deliver(to.qp, &message, Some(from));
                }
                Status::Success
            }
        };
        self.finish(setup.send_cq, from, &request, status);
        Some(())
    }

    /// Moves every message that can move, and flushes the queue pairs that have failed.
    fn advance(&mut self) {
        while let Some(number) = self.qps.keys().copied().find(|&qp| self.has_work(qp)) {
            self.step(number);
        }
    }

    fn has_work(&self, number: u32) -> bool {
        let qp = &self.qps[&number];
        match qp.state {
            QpState::Error => !(qp.sends.is_empty() && qp.receives.is_empty()),
            _ => !qp.sends.is_empty() && (self.refuses(qp.peer) || self.can_receive(qp.peer)),
        }
    }

    /// A queue pair that is gone does not refuse: sends to it wait, as with no time-out. Failing
    /// them at once would break `ibv_srq_pingpong`, which ends with spare sends in flight.
    fn refuses(&self, number: u32) -> bool {
        let qp = self.qps.get(&number);
        qp.is_some_and(|qp| qp.setup.datagrams || qp.state == QpState::Error)
    }

    fn can_receive(&self, number: u32) -> bool {
        let Some(qp) = self.qps.get(&number) else {
            return false;
        };
        let shared = qp.setup.srq.and_then(|srq| self.srqs.get(&srq));
        let receives = shared.map_or(&qp.receives, |srq| &srq.receives);
        matches!(qp.state, QpState::Rtr | QpState::Rts) && !receives.is_empty()
    }

    /// Completes one request of a queue pair that [has work](Self::has_work).
    fn step(&mut self, number: u32) -> Option<()> {
        let qp = self.qps.get_mut(&number)?;
        let (setup, state, peer) = (qp.setup, qp.state, qp.peer);
        let Some(request) = qp.sends.pop_front() else {
            let request = qp.receives.pop_front()?;
            self.finish(setup.receive_cq, number, &request, Status::Flushed);
            return Some(());
        };
        let status = match self.regions.gather(setup.pd, &request.pieces) {
            _ if state == QpState::Error => Status::Flushed,
            Err(status) => status,
            Ok(_) if self.refuses(peer) => Status::RetriesExceeded,
            Ok(message) => match self.deliver(peer, &message, None)? {
                Status::Success => Status::Success,
                Status::LocalLength => Status::RemoteInvalidRequest,
                _ => Status::RemoteOperation,
            },
        };
        self.finish(setup.send_cq, number, &request, status);
        Some(())
    }

    /// Puts a message in the next receive request, and returns how that ended.
    fn deliver(&mut self, number: u32, message: &[u8], source: Option<u32>) -> Option<Status> {
        let qp = self.qps.get_mut(&number)?;
        let cq = qp.setup.receive_cq;
        let (pd, request) = match qp.setup.srq.and_then(|srq| self.srqs.get_mut(&srq)) {
            Some(srq) => (srq.pd, srq.receives.pop_front()?),
            None => (qp.setup.pd, qp.receives.pop_front()?),
        };
        let outcome = self.regions.scatter(pd, &request.pieces, message);
        let status = outcome.err().unwrap_or(Status::Success);
        let (id, length) = (request.id, message.len() as u32);
        self.complete(
            cq,
            Completion {
                id,
                qp: number,
                status,
                length,
                source,
            },
        );
        Some(status)
    }

    fn finish(&mut self, cq: u32, qp: u32, request: &Request, status: Status) {
        self.complete(
            cq,
            Completion {
                id: request.id,
                qp,
                status,
                length: 0,
                source: None,
            },
        );
    }

    fn complete(&mut self, cq: u32, completion: Completion) {
        if let Some(qp) = self.qps.get_mut(&completion.qp) {
            if completion.status != Status::Success && !qp.setup.datagrams {
                qp.state = QpState::Error;
            }
        }
        if let Some(completions) = self.cqs.get_mut(&cq) {
            completions.push_back(completion);
            if !self.due.contains(&cq) {
                self.due.push_back(cq);
            }
        }
    }
}
