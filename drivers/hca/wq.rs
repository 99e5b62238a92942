// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The queues of kernel users: posting, polling and arming.
//!
//! None of that sleeps or allocates. Lock order: a completion queue, then one work queue.

mod cq;
mod rq;
mod sq;
mod srq;
mod umr;
mod wqe;

pub(crate) use self::{
    cq::CompletionQueue,
    rq::ReceiveQueue,
    sq::{Batch, SendOptions, SendQueue},
    srq::SharedQueue,
    umr::{KeyChange, KeyFailure, KeyRing},
    wqe::{key_context, FastRegion, Route, Translations},
};

use crate::core::{DoorbellRecord, Hca};
use connectx::cqe::CqeOpcode;
use io::{dma::Paged, work::Work};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        Arc,
    },
};
use rdma::{
    provider::{QpHandle, Ticket},
    WcOpcode, WcStatus,
};

/// The ring and the doorbell record of a queue. The two rings of a QP share one of each.
pub(crate) struct QueueMemory {
    pub(crate) buffer: Paged,
    pub(crate) record: DoorbellRecord,
}

impl QueueMemory {
    pub(crate) fn new(hca: &Hca, bytes: usize) -> Result<Arc<Self>> {
        let memory = Self {
            buffer: Paged::new(hca.device(), bytes)?,
            record: DoorbellRecord::new(hca)?,
        };
        Ok(Arc::new(memory, GFP_KERNEL)?)
    }
}

/// A request that has ended.
struct Retired {
    ticket: Ticket,
    opcode: WcOpcode,
    /// The card has forgotten it in a reset of the QP, so no CQE is its own.
    was_abandoned: bool,
}

/// Where a QP's receive requests come from.
pub(crate) enum Receives {
    None,
    Own(Pin<KBox<ReceiveQueue>>),
    Shared(Arc<SharedQueue>),
}

/// The work queues of a QP, as its completion queues see them.
pub(crate) struct WorkQueues {
    pub(crate) handle: QpHandle,
    pub(crate) sends: Option<Pin<KBox<SendQueue>>>,
    pub(crate) receives: Receives,
    pub(crate) send_cq: u32,
    pub(crate) receive_cq: u32,
    /// Whether a receive completion has the P_Key, as on QP1.
    pub(crate) reports_pkey: bool,
    pub(crate) sends_management: bool,
    /// A CQE has matched no request, so nobody knows which have ended. Later CQEs are ignored.
    pub(crate) is_doubted: AtomicFlag,
    /// The card has been made to forget the QP, and the driver flushes its requests.
    pub(crate) is_stopped: AtomicFlag,
    /// Settles the doubt, and wakes the users of requests that the card will not complete.
    pub(crate) repair: Work,
}

impl WorkQueues {
    /// Its own queues that complete on CQ number `cq`.
    fn completing_on(&self, cq: u32) -> (Option<&SendQueue>, Option<&ReceiveQueue>) {
        let receives = match &self.receives {
            Receives::Own(receives) if self.receive_cq == cq => Some(&**receives),
            _ => None,
        };
        let sends = self.sends.as_deref().filter(|_| self.send_cq == cq);
        (sends, receives)
    }

    fn has_pending(&self, cq: u32) -> bool {
        let (sends, receives) = self.completing_on(cq);
        sends.is_some_and(SendQueue::has_pending) || receives.is_some_and(ReceiveQueue::has_pending)
    }

    /// Tells whether a CQE that names no QP is one that this QP waits for.
    fn awaits(&self, cq: u32, kind: CqeOpcode, counter: u16) -> bool {
        let (sends, receives) = self.completing_on(cq);
        match kind.is_requester() {
            true => sends.is_some_and(|sends| sends.awaits(counter)),
            false => receives.is_some_and(|receives| receives.awaits(counter)),
        }
    }

    fn doubt(&self) {
        self.is_doubted.store(true, Release);
        self.repair.schedule();
    }

    /// Retires the oldest request for CQ number `cq` that the card will never complete.
    fn retire_lost(&self, cq: u32, is_card_dead: bool) -> Option<Retired> {
        let (sends, receives) = self.completing_on(cq);
        let is_over = is_card_dead || self.is_stopped.load(Acquire);
        sends
            .and_then(|sends| sends.retire_lost(is_card_dead))
            .or_else(|| {
                Some(Retired {
                    ticket: receives.filter(|_| is_over)?.complete()?,
                    opcode: WcOpcode::Recv,
                    was_abandoned: false,
                })
            })
    }

    fn status_of_lost(&self, request: &Retired) -> WcStatus {
        // The core frees a query twice if its send fails after it has been answered. Success
        // promises nothing about a datagram.
        let may_be_answered = request.was_abandoned || self.is_doubted.load(Acquire);
        match self.sends_management && request.opcode == WcOpcode::Send && may_be_answered {
            true => WcStatus::Success,
            false => WcStatus::WrFlushErr,
        }
    }

    /// Call this after posting.
    #[inline]
    pub(crate) fn flush_if_stopped(&self) {
        if self.is_stopped.load(Acquire) {
            self.repair.schedule();
        }
    }

    /// Forgets all requests, once the QP is reset and its completions are purged.
    pub(crate) fn reset(&self) {
        self.is_stopped.store(false, Release);
        self.is_doubted.store(false, Release);
        if let Some(sends) = &self.sends {
            sends.reset();
        }
        if let Receives::Own(receives) = &self.receives {
            receives.reset();
        }
    }
}

/// A table of `count` empty places, one for each request that may be pending.
fn vacancies<T>(count: u32) -> Result<KVVec<Option<T>>> {
    let mut table = KVVec::with_capacity(count as usize, GFP_KERNEL)?;
    (0..count).try_for_each(|_| table.push(None, GFP_KERNEL))?;
    Ok(table)
}
