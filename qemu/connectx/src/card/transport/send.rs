// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The send queue: doorbells, fetching, completion and flushing.

use connectx::ifc::{Qpc, QueryQCounterOut as Counter};
use connectx::Layout;

use super::ring::BLOCK;
use super::wqe::{SendWqe, Work};
use crate::card::cq::{Completion, Syndrome};
use crate::card::formats::{ControlSegment as Control, Cqe};
use crate::card::qp::{Qp, Service, State};
use crate::card::Card;

/// Where the send count lies in a QP's doorbell record.
const SEND_RECORD: u64 = 4;
const LONGEST_WQE: usize = 16 * BLOCK;

impl Card {
    /// Takes a doorbell. `snapshot` gets the work request that it names, as the ring holds it.
    pub(in crate::card) fn ring(
        &mut self,
        qp: &mut Qp,
        doorbell: &Control,
        snapshot: &mut Vec<u8>,
    ) {
        let number = qp.number;
        let Some(ring) = qp.send_ring else {
            return self.host.violation(format_args!(
                "QP {number:#x} is rung, and has no send queue"
            ));
        };
        if qp.state == State::Reset || (qp.service == Service::Umr && self.profile.has_stuck_umr) {
            return;
        }
        let Some(record) = self
            .host
            .read_record(qp.context.get(Qpc::DBR_ADDR) + SEND_RECORD)
        else {
            return;
        };
        let (requester, index) = (&mut qp.requester, doorbell.get(Control::INDEX));
        let recorded = (record as u16).wrapping_sub(requester.posted);
        let ahead = index.wrapping_sub(requester.posted);
        if (record as u16).wrapping_sub(requester.fetched) > ring.size() {
            return self.host.violation(format_args!(
                "the record of QP {number:#x} overfills its send queue"
            ));
        }
        // An index from the past is harmless: posting that fails half way rings with a stale one.
        let is_new = ahead < ring.size();
        if is_new && ahead + doorbell.blocks() > recorded {
            self.host.violation(format_args!(
                "QP {number:#x} is rung before its record is written"
            ));
        }
        if is_new && !self.profile.fetches_early {
            requester.posted = requester
                .posted
                .wrapping_add(recorded.min(ahead + doorbell.blocks()));
            snapshot.resize(doorbell.bytes(), 0);
            ring.read(&mut self.host, &qp.buffer, index, snapshot);
        } else {
            requester.posted = record as u16;
        }
        self.schedule(qp);
    }

    /// Steps over the next work request, and returns it undecoded.
    fn skip_send(&mut self, qp: &mut Qp) -> Option<SendWqe> {
        let requester = &mut qp.requester;
        let (index, waiting) = (
            requester.fetched,
            requester.posted.wrapping_sub(requester.fetched),
        );
        let ring = qp.send_ring.filter(|_| waiting > 0)?;
        let control = ring
            .control(&mut self.host, &qp.buffer, index)
            .unwrap_or(Control::ZERO);
        requester.fetched = index.wrapping_add(control.blocks().min(waiting));
        Some(SendWqe::undecoded(index, control))
    }

    pub(super) fn fetch_send(&mut self, qp: &mut Qp) -> Option<SendWqe> {
        let mut wqe = self.skip_send(qp)?;
        let mut room = [0; LONGEST_WQE];
        let bytes = &mut room[..wqe.control.bytes()];
        qp.send_ring?
            .read(&mut self.host, &qp.buffer, wqe.index, bytes);
        let is_whole = qp.requester.fetched.wrapping_sub(wqe.index) == wqe.control.blocks();
        let mut parts = self.traces(qp).then(Vec::new);
        let decoded = if is_whole {
            wqe.decode(qp, bytes, parts.as_mut())
        } else {
            Err("it ends beyond the doorbell record")
        };
        if let Some(parts) = parts {
            self.trace_work(qp, "send", parts);
        }
        if let Err(reason) = decoded {
            self.host.violation(format_args!(
                "work request {} of QP {:#x}: {reason}",
                wqe.index, qp.number
            ));
        }
        let is_exposed = std::mem::take(&mut qp.requester.needs_fence);
        if is_exposed
            && wqe.control.get(Control::FENCE) == 0
            && !matches!(wqe.work, Work::Umr(_) | Work::Nop)
        {
            self.host.violation(format_args!(
                "QP {:#x} has no fence after a key is registered",
                qp.number
            ));
        }
        Some(wqe)
    }

    fn post_send_completion(&mut self, qp: &Qp, wqe: &SendWqe, cqe: Cqe, payload: &[u8]) {
        let cqe = cqe
            .with(
                Cqe::SRQ_OR_USER_INDEX,
                self.user_index(qp.context.get(Qpc::USER_INDEX), 0),
            )
            .with(Cqe::SEND_OPCODE, wqe.control.get(Control::OPCODE))
            .with(Cqe::QPN, qp.number)
            .with(Cqe::WQE_COUNTER, wqe.index);
        self.complete(qp.context.get(Qpc::CQN_SND), cqe, payload);
    }

    pub(super) fn complete_send(&mut self, qp: &Qp, wqe: &SendWqe, payload: &[u8]) {
        if wqe.control.get(Control::SIGNALLED) {
            let cqe = Completion::Request
                .entry()
                .with(Cqe::BYTE_COUNT, wqe.data.len() as u32);
            self.post_send_completion(qp, wqe, cqe, payload);
        }
    }

    fn complete_failed_send(&mut self, qp: &Qp, wqe: &SendWqe, syndrome: Syndrome) {
        self.count(qp, Counter::REQ_CQE_ERROR);
        match syndrome {
            Syndrome::Flushed => self.count(qp, Counter::REQ_CQE_FLUSH_ERROR),
            Syndrome::RemoteInvalidRequest => self.count(qp, Counter::REQ_REMOTE_INVALID_REQUEST),
            Syndrome::RemoteAccess => self.count(qp, Counter::REQ_REMOTE_ACCESS_ERRORS),
            Syndrome::RetriesExceeded => self.count(qp, Counter::REQ_TRANSPORT_RETRIES_EXCEEDED),
            Syndrome::RnrRetriesExceeded => self.count(qp, Counter::REQ_RNR_RETRIES_EXCEEDED),
            _ => {}
        }
        let cqe = Completion::RequestError
            .entry()
            .with(Cqe::SYNDROME, syndrome as u8);
        self.post_send_completion(qp, wqe, cqe, &[]);
    }

    /// Fails the oldest work request, and with it the send queue or the whole QP.
    pub(super) fn fail_send(&mut self, qp: &mut Qp, syndrome: Syndrome, reason: &str) {
        self.host.note(format_args!(
            "a send on QP {:#x} fails with {syndrome:?}: {reason}",
            qp.number
        ));
        if let Some(wqe) = qp.requester.take_oldest() {
            self.complete_failed_send(qp, &wqe, syndrome);
        }
        if qp.service.is_reliable() || qp.service == Service::Umr {
            self.fail_qp(qp);
        } else {
            qp.state = State::SendError;
            self.flush_sends(qp);
        }
    }

    pub(super) fn flush_sends(&mut self, qp: &mut Qp) {
        while let Some(wqe) = qp.requester.take_oldest().or_else(|| self.skip_send(qp)) {
            self.complete_failed_send(qp, &wqe, Syndrome::Flushed);
        }
        qp.requester.abandon_sent();
    }
}
