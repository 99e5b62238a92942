// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The work queues of a kernel ULP's QP, as its CQs see them.

use super::{
    rq::Rq,
    send::{PostedWr, SendQueue},
    sq::Retired,
    srq::KernelSrq,
};
use connectx::cqe::CqeOpcode;
use io::work::Work;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        Arc,
    },
};
use rdma::{provider::QpHandle, WcOpcode, WcStatus};

pub(crate) enum RecvQueue {
    None,
    Rq(Pin<KBox<Rq>>),
    Srq(Arc<KernelSrq>),
}

pub(crate) struct KernelQp {
    pub(crate) handle: QpHandle,
    pub(crate) sq: Option<Pin<KBox<SendQueue>>>,
    pub(crate) recv: RecvQueue,
    pub(crate) send_cqn: Option<u32>,
    pub(crate) recv_cqn: Option<u32>,
    /// Whether a receive CQE has the P_Key, as on QP1.
    pub(crate) reports_pkey: bool,
    pub(crate) sends_mads: bool,
    /// A CQE has matched no WQE, so nobody knows which have ended. Later CQEs are ignored.
    pub(crate) is_doubted: AtomicFlag,
    /// The card has been made to forget the QP, and the driver flushes its WRs.
    pub(crate) is_stopped: AtomicFlag,
    /// Settles the doubt, and wakes the users of WRs that the card will not complete.
    pub(crate) repair: Work,
}

impl KernelQp {
    /// Its own queues that complete on a CQ.
    fn completing_on(&self, cqn: u32) -> (Option<&SendQueue>, Option<&Rq>) {
        let rq = match &self.recv {
            RecvQueue::Rq(rq) if self.recv_cqn == Some(cqn) => Some(&**rq),
            _ => None,
        };
        (
            self.sq.as_deref().filter(|_| self.send_cqn == Some(cqn)),
            rq,
        )
    }

    pub(super) fn has_pending(&self, cqn: u32) -> bool {
        let (sq, rq) = self.completing_on(cqn);
        sq.is_some_and(SendQueue::has_pending) || rq.is_some_and(Rq::has_pending)
    }

    /// Tells whether a CQE that names no QP is one that this QP waits for.
    pub(super) fn awaits(&self, cqn: u32, opcode: CqeOpcode, wqe_counter: u16) -> bool {
        let (sq, rq) = self.completing_on(cqn);
        match opcode.is_requester() {
            true => sq.is_some_and(|sq| sq.awaits(wqe_counter)),
            false => rq.is_some_and(|rq| rq.awaits(wqe_counter)),
        }
    }

    pub(super) fn doubt(&self) {
        self.is_doubted.store(true, Release);
        self.repair.schedule();
    }

    /// Retires the oldest WR for a CQ that the card will never complete.
    pub(super) fn retire_lost(&self, cqn: u32, is_card_dead: bool) -> Option<Retired<PostedWr>> {
        let (sq, rq) = self.completing_on(cqn);
        let is_over = is_card_dead || self.is_stopped.load(Acquire);
        sq.and_then(|sq| sq.retire_lost(is_card_dead)).or_else(|| {
            let (ticket, opcode) = (rq.filter(|_| is_over)?.complete()?, WcOpcode::Recv);
            Some(Retired {
                token: PostedWr { ticket, opcode },
                was_abandoned: false,
            })
        })
    }

    pub(super) fn status_of_lost(&self, wr: &Retired<PostedWr>) -> WcStatus {
        // The core frees an SA query twice if its send fails after it has been answered. Success
        // promises nothing about a datagram.
        let may_be_answered = wr.was_abandoned || self.is_doubted.load(Acquire);
        match self.sends_mads && wr.token.opcode == WcOpcode::Send && may_be_answered {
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

    /// Forgets all WRs, once the QP is reset and its CQs are cleaned.
    pub(crate) fn reset(&self) {
        self.is_stopped.store(false, Release);
        self.is_doubted.store(false, Release);
        if let Some(sq) = &self.sq {
            sq.reset();
        }
        if let RecvQueue::Rq(rq) = &self.recv {
            rq.reset();
        }
    }
}
