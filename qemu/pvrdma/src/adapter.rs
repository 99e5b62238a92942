// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queues, and the messages between them. A message moves as soon as it can, within a call.

use std::collections::VecDeque;

use crate::table::Table;
use crate::{Gid, MemoryRegion, Sge, MAX_CQS, MTU, QP_NUMBERS};

/// The values are those of `enum ibv_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WcStatus {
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
pub struct WorkCompletion {
    pub id: u64,
    pub qp: u32,
    pub status: WcStatus,
    /// The bytes received.
    pub length: u32,
    /// The sender of a datagram. Its GRH comes before the payload.
    pub source: Option<u32>,
}

pub struct WorkRequest {
    pub id: u64,
    pub sg_list: Vec<Sge>,
}

/// Where a datagram goes.
pub struct UdDestination {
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
    sends: VecDeque<WorkRequest>,
    receives: VecDeque<WorkRequest>,
}

struct Srq {
    pd: u32,
    limit: u32,
    receives: VecDeque<WorkRequest>,
}

/// A method that creates an object returns its number, unless there are too many.
pub struct Adapter {
    mrs: Table<MemoryRegion>,
    cqs: Table<VecDeque<WorkCompletion>>,
    qps: Table<Qp>,
    srqs: Table<Srq>,
    /// The CQs that have had news since their last event.
    pub(crate) due: VecDeque<u32>,
}

impl Default for Adapter {
    fn default() -> Self {
        Self {
            mrs: Table::new(1..u32::MAX),
            cqs: Table::new(1..MAX_CQS + 1),
            // QEMU itself plays QP1.
            qps: Table::new(2..QP_NUMBERS),
            srqs: Table::new(1..u32::MAX),
            due: VecDeque::new(),
        }
    }
}

fn grh(to: &UdDestination, payload: usize) -> Vec<u8> {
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
    pub fn reg_mr(&mut self, region: MemoryRegion) -> Option<u32> {
        self.mrs.add(region)
    }

    pub fn dereg_mr(&mut self, key: u32) {
        self.mrs.remove(&key);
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

    pub fn poll(&mut self, cq: u32) -> Option<WorkCompletion> {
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

    pub fn post_recv(&mut self, qp: u32, request: WorkRequest) -> Option<()> {
        self.qps.get_mut(&qp)?.receives.push_back(request);
        self.advance();
        Some(())
    }

    pub fn post_srq_recv(&mut self, srq: u32, request: WorkRequest) -> Option<()> {
        self.srqs.get_mut(&srq)?.receives.push_back(request);
        self.advance();
        Some(())
    }

    pub fn post_send(&mut self, qp: u32, request: WorkRequest) -> Option<()> {
        self.qps.get_mut(&qp)?.sends.push_back(request);
        self.advance();
        Some(())
    }

    /// A datagram that finds no receive WR is lost, and its sender is not told.
    pub fn post_datagram(
        &mut self,
        from: u32,
        request: WorkRequest,
        to: &UdDestination,
    ) -> Option<()> {
        const USE_OWN_QKEY: u32 = 1 << 31;

        let sender = self.qps.get(&from)?;
        let setup = sender.setup;
        let qkey = if to.qkey & USE_OWN_QKEY == 0 {
            to.qkey
        } else {
            sender.qkey
        };
        let status = match self.mrs.gather(setup.pd, &request.sg_list) {
            Err(status) => status,
            Ok(payload) if payload.len() > MTU => WcStatus::LocalLength,
            Ok(payload) => {
                let listens = |qp: &Qp| qp.setup.datagrams && qp.qkey == qkey;
                if self.qps.get(&to.qp).is_some_and(listens) && self.can_receive(to.qp) {
                    let message = [grh(to, payload.len()), payload].concat();
                    self.deliver(to.qp, &message, Some(from));
                }
                WcStatus::Success
            }
        };
        self.finish(setup.send_cq, from, &request, status);
        Some(())
    }

    /// Moves every message that can move, and flushes the QPs that have failed.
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

    /// A QP that is gone does not refuse: sends to it wait, as with no time-out. Failing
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

    /// Completes one WR of a QP that [has work](Self::has_work).
    fn step(&mut self, number: u32) -> Option<()> {
        let qp = self.qps.get_mut(&number)?;
        let (setup, state, peer) = (qp.setup, qp.state, qp.peer);
        let Some(request) = qp.sends.pop_front() else {
            let request = qp.receives.pop_front()?;
            self.finish(setup.receive_cq, number, &request, WcStatus::Flushed);
            return Some(());
        };
        let status = match self.mrs.gather(setup.pd, &request.sg_list) {
            _ if state == QpState::Error => WcStatus::Flushed,
            Err(status) => status,
            Ok(_) if self.refuses(peer) => WcStatus::RetriesExceeded,
            Ok(message) => match self.deliver(peer, &message, None)? {
                WcStatus::Success => WcStatus::Success,
                WcStatus::LocalLength => WcStatus::RemoteInvalidRequest,
                _ => WcStatus::RemoteOperation,
            },
        };
        self.finish(setup.send_cq, number, &request, status);
        Some(())
    }

    /// Puts a message in the next receive WR, and returns how that ended.
    fn deliver(&mut self, number: u32, message: &[u8], source: Option<u32>) -> Option<WcStatus> {
        let qp = self.qps.get_mut(&number)?;
        let cq = qp.setup.receive_cq;
        let (pd, request) = match qp.setup.srq.and_then(|srq| self.srqs.get_mut(&srq)) {
            Some(srq) => (srq.pd, srq.receives.pop_front()?),
            None => (qp.setup.pd, qp.receives.pop_front()?),
        };
        let outcome = self.mrs.scatter(pd, &request.sg_list, message);
        let status = outcome.err().unwrap_or(WcStatus::Success);
        let (id, length) = (request.id, message.len() as u32);
        self.complete(
            cq,
            WorkCompletion {
                id,
                qp: number,
                status,
                length,
                source,
            },
        );
        Some(status)
    }

    fn finish(&mut self, cq: u32, qp: u32, request: &WorkRequest, status: WcStatus) {
        self.complete(
            cq,
            WorkCompletion {
                id: request.id,
                qp,
                status,
                length: 0,
                source: None,
            },
        );
    }

    fn complete(&mut self, cq: u32, completion: WorkCompletion) {
        if let Some(qp) = self.qps.get_mut(&completion.qp) {
            if completion.status != WcStatus::Success && !qp.setup.datagrams {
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
