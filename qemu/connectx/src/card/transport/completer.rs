// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The completer: what a requester does with ACKs, NAKs and responses, and when none comes.

use connectx::ifc::{AtomicCaps, Qpc, QueryQCounterOut as Counter};
use connectx::Layout;
use ib_fabric::{AethSyndrome, Nak, Operation, Packet};

use super::page_fault::{WqeAccess, WqeUse};
use super::path::ARMED;
use super::wqe::WqeOp;
use crate::card::cq::CqeSyndrome;
use crate::card::formats::CtrlSeg;
use crate::card::host::{Time, MICROSECOND};
use crate::card::mkey::AccessError;
use crate::card::qp::{Qp, QpState};
use crate::card::{Card, MASK_24};

const RETRY_FOREVER: u8 = 7;

/// The wait that an RNR NAK asks for: 10 µs, 20, 30, 40, 60, 80, 120 and so on. Code 0 is last.
fn rnr_delay(code: u8) -> Time {
    let steps = match code {
        0 => 1 << 16,
        1 => 1,
        _ => (2 + Time::from(code % 2)) << (code / 2 - 1),
    };
    steps * 10 * MICROSECOND
}

impl Card {
    /// Returns whether the packet answers something that is outstanding.
    pub(super) fn receive_response(&mut self, qp: &mut Qp, packet: &Packet) -> bool {
        let acknowledged = qp.requester.acknowledged;
        let psn =
            acknowledged + u64::from(packet.bth.psn.wrapping_sub(acknowledged as u32) & MASK_24);
        if qp.state != QpState::Rts || psn >= qp.requester.unassigned {
            return false;
        }
        let is_bare = packet.bth.opcode.operation == Operation::Acknowledge;
        let is_ack = matches!(packet.aeth.syndrome, AethSyndrome::Ack { .. });
        let covered = if is_bare && is_ack { psn + 1 } else { psn };
        self.acknowledge(qp, covered);
        if qp.requester.acknowledged < covered {
            // The responder is past a read or an atomic whose response never came.
            if !qp.requester.is_recovering && !qp.requester.is_paused {
                self.count(qp, Counter::IMPLIED_NAK_SEQ_ERR);
                self.retry(qp);
            }
            return true;
        }
        match packet.aeth.syndrome {
            _ if !is_bare => self.receive_fetched(qp, packet),
            AethSyndrome::Ack { .. } => {}
            AethSyndrome::ReceiverNotReady { timer } => self.wait_for_receiver(qp, timer),
            AethSyndrome::Nak(Nak::PsnSequence) => {
                self.count(qp, Counter::PACKET_SEQ_ERR);
                self.retry(qp);
            }
            AethSyndrome::Nak(nak) => {
                let syndrome = match nak {
                    Nak::RemoteAccess => CqeSyndrome::RemoteAccess,
                    Nak::RemoteOperation => CqeSyndrome::RemoteOp,
                    _ => CqeSyndrome::RemoteInvalReq,
                };
                self.fail_send(qp, syndrome, "the responder refuses it");
            }
        }
        true
    }

    /// Completes the sends and writes before `psn`. Only its response completes a read or an atomic.
    pub(super) fn acknowledge(&mut self, qp: &mut Qp, psn: u64) {
        while let Some(flight) = qp.requester.in_flight.front() {
            if flight.wqe.op.fetches() || psn <= qp.requester.acknowledged {
                break;
            }
            self.progress(qp, psn.min(flight.end), &[]);
        }
    }

    /// Takes the oldest message as received up to `psn`, and completes it if that is all of it.
    fn progress(&mut self, qp: &mut Qp, psn: u64, payload: &[u8]) {
        let requester = &mut qp.requester;
        requester.acknowledged = psn;
        requester.sending = requester.sending.max(psn);
        (requester.retries, requester.rnr_retries) = (0, 0);
        (requester.is_recovering, requester.is_paused) = (false, false);
        if requester
            .in_flight
            .front()
            .is_some_and(|flight| flight.end == psn)
        {
            let wqe = requester.take_oldest().expect("just seen");
            self.complete_send(qp, &wqe, payload);
        }
        self.restart_ack_timer(qp);
        self.schedule(qp);
    }

    /// Takes the response that the oldest message waits for.
    fn receive_fetched(&mut self, qp: &mut Qp, packet: &Packet) {
        let psn = qp.requester.acknowledged;
        let flight = qp
            .requester
            .in_flight
            .front()
            .expect("the PSN is outstanding");
        let (wqe, operation) = (&flight.wqe, packet.bth.opcode.operation);
        let (length, offset) = (wqe.data.len(), (psn - flight.first) * qp.mtu());
        let mut original = match operation {
            Operation::AtomicAcknowledge => packet.atomic_original.to_be_bytes().to_vec(),
            Operation::MaskedAtomicAcknowledge => packet.payload.clone(),
            _ => Vec::new(),
        };
        // The mode is for 8 bytes alone. Other sizes stay big-endian.
        let atomic_caps = &self.firmware.atomic_caps;
        if original.len() == 8 && atomic_caps.get(AtomicCaps::REQ_ENDIANNESS_MODE) != 0 {
            original.reverse();
        }
        let (data, purpose) = match wqe.op {
            WqeOp::Read(_) => (
                operation.is_read_response().then_some(&packet.payload[..]),
                WqeUse::ReadResponse,
            ),
            _ => (
                wqe.op.fetches().then_some(&original[..]),
                WqeUse::AtomicResponse,
            ),
        };
        let Some(data) = data.filter(|data| data.len() as u64 == (length - offset).min(qp.mtu()))
        else {
            return self.fail_send(
                qp,
                CqeSyndrome::BadResp,
                "the response has the wrong kind or length",
            );
        };
        let room =
            self.scatter_to_cqe_size(qp.context.get(Qpc::CQN_SND), qp.context.get(Qpc::CS_REQ));
        let in_cqe = length <= room && wqe.ctrl.get(CtrlSeg::CQ_UPDATE);
        let sig_errors = self.sig_errors;
        let stored = match in_cqe {
            true => self
                .check_scatter(qp.accessor(), &wqe.data, data.len())
                .map_err(AccessError::Denied),
            false => self.scatter(qp.sq_accessor(), &wqe.data, offset, data),
        };
        qp.requester.has_sig_error |= self.sig_errors != sig_errors;
        let parked = match stored {
            Ok(()) => return self.progress(qp, psn + 1, if in_cqe { data } else { &[] }),
            Err(AccessError::PageFault) if wqe.rendezvous.is_none() => {
                let index = wqe.index;
                self.park_requester(
                    qp,
                    WqeAccess {
                        purpose,
                        index,
                        offset,
                    },
                    data.len() as u64,
                )
            }
            Err(error) => Err(error.reason()),
        };
        match parked {
            // The response is dropped, and asked for again when the pages are there.
            Ok(()) => self.go_back(qp),
            Err(reason) => self.fail_send(qp, CqeSyndrome::LocalProt, reason),
        }
    }

    fn wait_for_receiver(&mut self, qp: &mut Qp, timer: u8) {
        self.count(qp, Counter::RNR_NAK_RETRY_ERR);
        let is_free = self.waits_for_receive(qp);
        let (requester, allowed) = (&mut qp.requester, qp.context.get(Qpc::RNR_RETRY));
        if allowed != RETRY_FOREVER && !is_free {
            if requester.rnr_retries == allowed {
                return self.fail_send(
                    qp,
                    CqeSyndrome::RnrRetryExc,
                    "the responder has no receive WQE",
                );
            }
            requester.rnr_retries += 1;
        }
        let deadline = self.host.now + rnr_delay(timer);
        requester.retries = 0;
        requester.sending = requester.acknowledged;
        requester.is_paused = true;
        requester.deadline = Some(deadline);
        self.wake_by(qp, deadline);
    }

    /// Goes back, if the retry count allows. Waiting for pages does not count.
    fn retry(&mut self, qp: &mut Qp) {
        if qp.requester.page_fault.is_some() {
            return self.go_back(qp);
        }
        if qp.requester.retries < qp.context.get(Qpc::RETRY_COUNT) {
            qp.requester.retries += 1;
        } else if qp.context.get(Qpc::PM_STATE) == ARMED {
            self.migrate(qp);
        } else {
            return self.fail_send(qp, CqeSyndrome::TransportRetryExc, "no ACK comes");
        }
        self.go_back(qp);
    }

    /// Goes back to the first packet that is not acknowledged.
    fn go_back(&mut self, qp: &mut Qp) {
        let requester = &mut qp.requester;
        requester.sending = requester.acknowledged;
        (requester.is_recovering, requester.is_paused) = (true, false);
        requester.deadline = None;
        self.schedule(qp);
    }

    pub(super) fn requester_timer(&mut self, qp: &mut Qp) {
        match qp.requester.deadline {
            None => {}
            Some(deadline) if deadline > self.host.now => self.wake_by(qp, deadline),
            Some(_) if qp.requester.is_paused => {
                qp.requester.is_paused = false;
                qp.requester.deadline = None;
                self.schedule(qp);
            }
            Some(_) => {
                self.count(qp, Counter::LOCAL_ACK_TIMEOUT_ERR);
                match self.waits_for_connection(qp) {
                    true => self.go_back(qp),
                    false => self.retry(qp),
                }
            }
        }
    }
}

#[test]
fn rnr_delays_follow_the_specification() {
    let microseconds = [1, 2, 3, 4, 5, 12, 31, 0].map(|code| rnr_delay(code) / MICROSECOND);
    assert_eq!(microseconds, [10, 20, 30, 40, 60, 640, 491_520, 655_360]);
}
