// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A QP's SQ: doorbells, fetching, completion and flushing.

use connectx::ifc::{Qpc, QueryQCounterOut as Counter};
use connectx::Layout;

use super::wq::WQEBB;
use super::wqe::{SendWqe, WqeOp};
use crate::card::cq::{CqeOpcode, CqeSyndrome};
use crate::card::formats::{Cqe, CtrlSeg};
use crate::card::qp::{Qp, QpState, ServiceType};
use crate::card::Card;

/// Where the SQ's counter lies in a QP's doorbell record.
const SND_DBR: u64 = 4;
const LONGEST_WQE: usize = 16 * WQEBB;

impl Card {
    /// Takes a doorbell. `snapshot` gets the WQE that it names, as the SQ holds it.
    pub(in crate::card) fn sq_doorbell(
        &mut self,
        qp: &mut Qp,
        doorbell: &CtrlSeg,
        snapshot: &mut Vec<u8>,
    ) {
        let number = qp.number;
        let Some(wq) = qp.sq else {
            return self
                .host
                .misuse(format_args!("QP {number:#x} is rung, and has no SQ"));
        };
        self.explain_early_send(qp);
        if qp.state == QpState::Rst
            || (qp.service == ServiceType::RegUmr && self.profile.has_stuck_umr)
        {
            return;
        }
        let Some(record) = self.host.read_dbr(qp.context.get(Qpc::DBR_ADDR) + SND_DBR) else {
            return;
        };
        let (requester, index) = (&mut qp.requester, doorbell.get(CtrlSeg::WQE_INDEX));
        let recorded = (record as u16).wrapping_sub(requester.posted);
        let ahead = index.wrapping_sub(requester.posted);
        if (record as u16).wrapping_sub(requester.fetched) > wq.size() {
            return self.host.misuse(format_args!(
                "the doorbell record of QP {number:#x} overfills its SQ"
            ));
        }
        // An index from the past is harmless: posting that fails half way rings with a stale one.
        let is_new = ahead < wq.size();
        if is_new && ahead + doorbell.wqebbs() > recorded {
            self.host.misuse(format_args!(
                "QP {number:#x} is rung before its doorbell record is written"
            ));
        }
        if is_new && !self.profile.fetches_early {
            requester.posted = requester
                .posted
                .wrapping_add(recorded.min(ahead + doorbell.wqebbs()));
            snapshot.resize(doorbell.bytes(), 0);
            wq.read(&mut self.host, &qp.buffer, index, snapshot);
        } else {
            requester.posted = record as u16;
        }
        self.schedule(qp);
    }

    /// Steps over the next WQE, and returns it undecoded.
    fn skip_send(&mut self, qp: &mut Qp) -> Option<SendWqe> {
        let requester = &mut qp.requester;
        let (index, waiting) = (
            requester.fetched,
            requester.posted.wrapping_sub(requester.fetched),
        );
        let wq = qp.sq.filter(|_| waiting > 0)?;
        let ctrl = wq
            .ctrl(&mut self.host, &qp.buffer, index)
            .unwrap_or(CtrlSeg::ZERO);
        requester.fetched = index.wrapping_add(ctrl.wqebbs().min(waiting));
        Some(SendWqe::undecoded(index, ctrl))
    }

    pub(super) fn fetch_send(&mut self, qp: &mut Qp) -> Option<SendWqe> {
        let mut wqe = self.skip_send(qp)?;
        let mut room = [0; LONGEST_WQE];
        let bytes = &mut room[..wqe.ctrl.bytes()];
        qp.sq?.read(&mut self.host, &qp.buffer, wqe.index, bytes);
        let is_whole = qp.requester.fetched.wrapping_sub(wqe.index) == wqe.ctrl.wqebbs();
        let mut parts = self.traces(qp).then(Vec::new);
        let decoded = if is_whole {
            wqe.decode(qp, bytes, parts.as_mut())
        } else {
            Err("it ends beyond the doorbell record")
        };
        if let Some(parts) = parts {
            self.trace_wqe(qp, "send", parts);
        }
        if let Err(reason) = decoded {
            self.host.misuse(format_args!(
                "WQE {} of QP {:#x}: {reason}",
                wqe.index, qp.number
            ));
        }
        let is_exposed = std::mem::take(&mut qp.requester.needs_fence);
        if is_exposed
            && wqe.ctrl.get(CtrlSeg::FENCE) == 0
            && !matches!(wqe.op, WqeOp::Umr(_) | WqeOp::SetPsv(_) | WqeOp::Nop)
        {
            self.host.misuse(format_args!(
                "QP {:#x} has no fence after a UMR that registers memory",
                qp.number
            ));
        }
        Some(wqe)
    }

    fn post_send_cqe(&mut self, qp: &Qp, wqe: &SendWqe, cqe: Cqe, payload: &[u8]) {
        let cqe = cqe
            .with(
                Cqe::SRQN_UIDX,
                self.user_index(qp.context.get(Qpc::USER_INDEX), 0),
            )
            .with(Cqe::WQE_OPCODE, wqe.ctrl.get(CtrlSeg::OPCODE))
            .with(Cqe::QPN, qp.number)
            .with(Cqe::WQE_COUNTER, wqe.index);
        self.complete(qp.context.get(Qpc::CQN_SND), cqe, payload);
    }

    pub(super) fn complete_send(&mut self, qp: &Qp, wqe: &SendWqe, payload: &[u8]) {
        if let Some(step) = wqe.rendezvous {
            self.complete_rendezvous(qp, step, Some(wqe.data.len()));
        } else if wqe.ctrl.get(CtrlSeg::CQ_UPDATE) {
            let cqe = CqeOpcode::Req
                .cqe()
                .with(Cqe::BYTE_CNT, wqe.data.len() as u32);
            self.post_send_cqe(qp, wqe, cqe, payload);
        }
    }

    fn complete_failed_send(&mut self, qp: &Qp, wqe: &SendWqe, syndrome: CqeSyndrome) {
        if let Some(step) = wqe.rendezvous {
            return self.complete_rendezvous(qp, step, None);
        }
        self.count(qp, Counter::REQ_CQE_ERROR);
        match syndrome {
            CqeSyndrome::WrFlush => self.count(qp, Counter::REQ_CQE_FLUSH_ERROR),
            CqeSyndrome::RemoteInvalReq => self.count(qp, Counter::REQ_REMOTE_INVALID_REQUEST),
            CqeSyndrome::RemoteAccess => self.count(qp, Counter::REQ_REMOTE_ACCESS_ERRORS),
            CqeSyndrome::TransportRetryExc => {
                self.count(qp, Counter::REQ_TRANSPORT_RETRIES_EXCEEDED)
            }
            CqeSyndrome::RnrRetryExc => self.count(qp, Counter::REQ_RNR_RETRIES_EXCEEDED),
            _ => {}
        }
        let cqe = CqeOpcode::ReqErr.cqe().with(Cqe::SYNDROME, syndrome as u8);
        self.post_send_cqe(qp, wqe, cqe, &[]);
    }

    /// Fails the oldest WQE, and with it the SQ or the whole QP.
    pub(super) fn fail_send(&mut self, qp: &mut Qp, syndrome: CqeSyndrome, reason: &str) {
        self.host.note(format_args!(
            "a send on QP {:#x} fails with {syndrome:?}: {reason}{}",
            qp.number,
            self.last_drop(qp, syndrome)
        ));
        if let Some(wqe) = qp.requester.take_oldest() {
            self.complete_failed_send(qp, &wqe, syndrome);
        }
        if qp.service.is_reliable() || qp.service == ServiceType::RegUmr {
            self.fail_qp(qp);
        } else {
            qp.state = QpState::Sqer;
            self.flush_sends(qp);
        }
    }

    pub(super) fn flush_sends(&mut self, qp: &mut Qp) {
        while let Some(wqe) = qp.requester.take_oldest().or_else(|| self.skip_send(qp)) {
            self.complete_failed_send(qp, &wqe, CqeSyndrome::WrFlush);
        }
        qp.requester.abandon_sent();
        qp.requester.page_fault = None;
    }
}
