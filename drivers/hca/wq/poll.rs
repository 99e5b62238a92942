// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The CQ of a kernel ULP, which turns CQEs into work completions.

use super::{
    cq::CqRing,
    qp::{KernelQp, RecvQueue},
    send::PostedWr,
    signature::SigMrs,
    sq::Retired,
};
use crate::core::Hca;
use connectx::{
    cqe::{Cqe, CqeOpcode, CqeSyndrome},
    signature::SigErrCqe,
    Layout,
};
use io::{
    sync::{new_irq_lock, IrqLock},
    warn_limited,
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        atomic::{Acquire, Atomic, Relaxed},
        Arc,
    },
};
use rdma::{
    provider::{NetworkType, Wc, WcArray},
    WcFlags, WcOpcode, WcStatus,
};

type QpTable = RBTree<u32, Arc<KernelQp>>;

#[pin_data]
pub(crate) struct KernelCq {
    hca: Arc<Hca>,
    sig_mrs: Arc<SigMrs>,
    cqn: u32,
    is_roce: bool,
    arm_sn: Atomic<u32>,
    #[pin]
    state: IrqLock<PollState>,
}

struct PollState {
    ring: CqRing,
    /// Each CQ has its own table, so that polling shares nothing with other CQs.
    qps: QpTable,
    /// Some of them may have WRs that the card will never complete.
    must_flush: bool,
}

impl KernelCq {
    pub(crate) fn new(
        hca: &Arc<Hca>,
        sig_mrs: &Arc<SigMrs>,
        cqn: u32,
        ring: CqRing,
    ) -> Result<Arc<Self>> {
        let cq = pin_init!(Self {
            hca: hca.clone(),
            sig_mrs: sig_mrs.clone(),
            cqn,
            is_roce: hca.caps.general.is_ethernet(),
            arm_sn: Atomic::new(0),
            state <- new_irq_lock!(PollState { ring, qps: RBTree::new(), must_flush: false }),
        });
        Arc::pin_init(cq, GFP_KERNEL)
    }

    pub(crate) fn attach(&self, qpn: u32, qp: Arc<KernelQp>) -> Result {
        let node = RBTreeNode::new(qpn, qp, GFP_KERNEL)?;
        // Bound, so that it is dropped after the lock.
        let _replaced = self.state.lock().qps.insert(node);
        Ok(())
    }

    pub(crate) fn detach(&self, qpn: u32) {
        self.clean(qpn);
        let _node = self.state.lock().qps.remove_node(&qpn);
    }

    /// Removes the CQEs of a QP that has been reset.
    pub(crate) fn clean(&self, qpn: u32) {
        let PollState { ring, qps, .. } = &mut *self.state.lock();
        ring.clean(qpn, |cqe| {
            // An MR may outlive the QP, and must keep count.
            self.take_sig_error(cqe);
            // An SRQ outlives the QP, and needs its WQE back.
            if let (Some(qp), Some(opcode)) = (qps.get(&qpn), cqe.opcode()) {
                if is_from_srq(qp, opcode) {
                    let _ = retire(qp, opcode, cqe);
                }
            }
        });
    }

    #[inline]
    pub(crate) fn poll(&self, out: &mut WcArray<'_>) {
        let state = &mut *self.state.lock();
        let mut consumed = 0;
        for _ in 0..state.ring.entries() {
            let Some(cqe) = (!out.is_full())
                .then(|| state.ring.peek(consumed))
                .flatten()
            else {
                break;
            };
            let is_spent = deliver(&state.qps, &cqe, self.is_roce, out).unwrap_or_else(|| {
                self.take_stray(&state.qps, &cqe);
                true
            });
            consumed += u32::from(is_spent);
        }
        state.ring.consume(consumed);
        if state.must_flush || self.hca.is_dead() {
            self.flush(state, out);
        }
    }

    /// Tells whether the CQE reports a signature error.
    fn take_sig_error(&self, cqe: &Cqe) -> bool {
        let is_sig_error = cqe.get(Cqe::OPCODE) == SigErrCqe::OPCODE;
        if is_sig_error {
            self.sig_mrs.report(&SigErrCqe(cqe.0));
        }
        is_sig_error
    }

    /// Takes a CQE that ends no WR.
    #[cold]
    fn take_stray(&self, qps: &QpTable, cqe: &Cqe) {
        let (qpn, counter) = (cqe.get(Cqe::QPN), cqe.get(Cqe::WQE_COUNTER));
        let sq = qps.get(&qpn).and_then(|qp| qp.sq.as_ref());
        if cqe.opcode() == Some(CqeOpcode::ReqErr) && sq.is_some_and(|sq| sq.is_chained(counter)) {
            // The WR ends with its last WQE, which is flushed.
            if cqe.syndrome() != Some(CqeSyndrome::WrFlushErr) {
                warn_limited!(
                    self.hca.pci(),
                    "QP {:#x} cannot register an MR with signatures: syndrome {:#x}\n",
                    qpn,
                    cqe.get(Cqe::SYNDROME)
                );
            }
        } else if !self.take_sig_error(cqe) {
            self.blame(qps, cqe);
        }
    }

    /// Doubts the QP that a stray CQE names, or else each for which it may have been meant.
    #[cold]
    fn blame(&self, qps: &QpTable, cqe: &Cqe) {
        let qpn = cqe.get(Cqe::QPN);
        warn_limited!(
            self.hca.pci(),
            "CQ {:#x}: a CQE for QP {:#x} matches no WQE\n",
            self.cqn,
            qpn
        );
        if let Some(qp) = qps.get(&qpn) {
            qp.doubt();
        } else if let Some(opcode) = cqe.opcode() {
            qps.values()
                .filter(|qp| qp.awaits(self.cqn, opcode, cqe.get(Cqe::WQE_COUNTER)))
                .for_each(|qp| qp.doubt());
        }
    }

    /// Has the next poll look for WRs that the card will never complete.
    pub(crate) fn request_flush(&self) {
        self.state.lock().must_flush = true;
    }

    /// Ends those WRs, since their users wait for them.
    #[cold]
    fn flush(&self, state: &mut PollState, out: &mut WcArray<'_>) {
        let is_card_dead = self.hca.is_dead();
        for qp in state.qps.values() {
            while !out.is_full() {
                let Some(wr) = qp.retire_lost(self.cqn, is_card_dead) else {
                    break;
                };
                end_lost(qp, wr, out);
            }
        }
        state.must_flush = out.is_full();
    }

    /// Tells whether any WR has yet to complete here, leaving aside those of SRQs.
    pub(crate) fn has_pending(&self) -> bool {
        let state = self.state.lock();
        let mut qps = state.qps.values();
        qps.any(|qp| qp.has_pending(self.cqn))
    }

    #[inline]
    pub(crate) fn arm(&self, solicited_only: bool) {
        let state = self.state.lock();
        state.ring.arm(self.arm_sn.load(Relaxed), solicited_only);
    }

    /// Call this at each completion event, before its user can arm again.
    #[inline]
    pub(crate) fn count_event(&self) {
        self.arm_sn.add(1, Relaxed);
    }
}

fn is_from_srq(qp: &KernelQp, opcode: CqeOpcode) -> bool {
    !opcode.is_requester() && matches!(qp.recv, RecvQueue::Srq(_))
}

#[cold]
fn end_lost(qp: &KernelQp, wr: Retired<PostedWr>, out: &mut WcArray<'_>) {
    let wc = Wc {
        status: qp.status_of_lost(&wr),
        opcode: wr.token.opcode,
        ..Wc::default()
    };
    // Fails only if the user no longer waits for the WR.
    let _ = out.push(&qp.handle, wr.token.ticket, &wc);
}

#[inline]
fn retire(qp: &KernelQp, opcode: CqeOpcode, cqe: &Cqe) -> Option<Retired<PostedWr>> {
    let wqe_counter = cqe.get(Cqe::WQE_COUNTER);
    let ticket = match &qp.recv {
        _ if opcode.is_requester() => return qp.sq.as_ref()?.complete(wqe_counter),
        RecvQueue::Rq(rq) => rq.complete()?,
        RecvQueue::Srq(srq) => srq.complete(wqe_counter)?,
        RecvQueue::None => return None,
    };
    let opcode = match opcode {
        CqeOpcode::RespWrImm => WcOpcode::RecvRdmaWithImm,
        _ => WcOpcode::Recv,
    };
    Some(Retired {
        token: PostedWr { ticket, opcode },
        was_abandoned: false,
    })
}

/// Returns whether the CQE is spent, or `None` if it matches nothing.
#[inline]
fn deliver(qps: &QpTable, cqe: &Cqe, is_roce: bool, out: &mut WcArray<'_>) -> Option<bool> {
    let (qp, cqe_opcode) = (qps.get(&cqe.get(Cqe::QPN))?, cqe.opcode()?);
    // The CQEs of an SRQ say which WQE they end.
    if qp.is_doubted.load(Acquire) && !is_from_srq(qp, cqe_opcode) {
        return Some(true);
    }
    let wr = retire(qp, cqe_opcode, cqe)?;
    if wr.was_abandoned {
        end_lost(qp, wr, out);
        return Some(false);
    }
    let PostedWr { ticket, opcode } = wr.token;
    let received = |flags: WcFlags| Wc {
        wc_flags: flags | WcFlags::GRH.when(cqe.get(Cqe::GRH) != 0),
        byte_len: cqe.get(Cqe::BYTE_CNT),
        ex: cqe.get(Cqe::IMM_INVAL_PKEY),
        src_qp: cqe.get(Cqe::RQPN),
        slid: cqe.get(Cqe::SLID),
        sl: cqe.get(if is_roce { Cqe::VLAN_PRIO } else { Cqe::SL }),
        roce: is_roce.then(|| roce_headers(cqe)),
        dlid_path_bits: cqe.get(Cqe::ML_PATH),
        pkey: qp.reports_pkey.then(|| cqe.get(Cqe::IMM_INVAL_PKEY) as u16),
        ..Wc::default()
    };
    let wc = match cqe_opcode {
        CqeOpcode::Req => Wc {
            byte_len: match opcode {
                WcOpcode::RdmaRead => cqe.get(Cqe::BYTE_CNT),
                WcOpcode::CompSwap | WcOpcode::FetchAdd => size_of::<u64>() as u32,
                _ => 0,
            },
            ..Wc::default()
        },
        CqeOpcode::RespSend => {
            received(WcFlags::IP_CSUM_OK.when(cqe.get(Cqe::L3_OK) && cqe.get(Cqe::L4_OK)))
        }
        CqeOpcode::RespSendImm | CqeOpcode::RespWrImm => received(WcFlags::WITH_IMM),
        CqeOpcode::RespSendInv => received(WcFlags::WITH_INVALIDATE),
        CqeOpcode::ReqErr | CqeOpcode::RespErr => Wc {
            status: cqe.syndrome().map_or(WcStatus::GeneralErr, status),
            vendor_err: cqe.get(Cqe::VENDOR_ERR_SYND).into(),
            ..Wc::default()
        },
    };
    // Fails only if the user no longer waits for the WR.
    let _ = out.push(&qp.handle, ticket, &Wc { opcode, ..wc });
    Some(true)
}

fn roce_headers(cqe: &Cqe) -> (NetworkType, Option<u16>) {
    let network = match cqe.get(Cqe::SL) & 3 {
        1 => NetworkType::Ipv6,
        2 => NetworkType::Ipv4,
        _ => NetworkType::RoceV1,
    };
    (
        network,
        cqe.get(Cqe::HAS_VLAN).then(|| cqe.get(Cqe::VLAN_ID)),
    )
}

fn status(syndrome: CqeSyndrome) -> WcStatus {
    match syndrome {
        CqeSyndrome::LocalLengthErr => WcStatus::LocLenErr,
        CqeSyndrome::LocalQpOpErr => WcStatus::LocQpOpErr,
        CqeSyndrome::LocalProtErr => WcStatus::LocProtErr,
        CqeSyndrome::WrFlushErr => WcStatus::WrFlushErr,
        CqeSyndrome::MwBindErr => WcStatus::MwBindErr,
        CqeSyndrome::BadRespErr => WcStatus::BadRespErr,
        CqeSyndrome::LocalAccessErr => WcStatus::LocAccessErr,
        CqeSyndrome::RemoteInvalReqErr => WcStatus::RemInvReqErr,
        CqeSyndrome::RemoteAccessErr => WcStatus::RemAccessErr,
        CqeSyndrome::RemoteOpErr => WcStatus::RemOpErr,
        CqeSyndrome::TransportRetryExcErr => WcStatus::RetryExcErr,
        CqeSyndrome::RnrRetryExcErr => WcStatus::RnrRetryExcErr,
        CqeSyndrome::RemoteAbortedErr => WcStatus::RemAbortErr,
    }
}
