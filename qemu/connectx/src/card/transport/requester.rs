// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The requester: turns WQEs into packets, and goes back when one is lost.
//!
//! Its PSNs count on in 64 bits, and only the wire sees them wrap.

use std::collections::VecDeque;

use connectx::ifc::{AddressPath, Qpc};
use connectx::Layout;
use ib_fabric::{AtomicEth, Fabric, Operation, Reth};

use super::dc::is_connected_to;
use super::page_fault::{WqeAccess, WqeUse, UNRESOLVED};
use super::wqe::{ImmOrInv, SendWqe, WqeOp};
use super::{packet_count, patience::Patience, BURST};
use crate::card::cq::CqeSyndrome;
use crate::card::eq::EventType;
use crate::card::formats::{AtomicSeg, CtrlSeg};
use crate::card::host::{Time, MILLISECOND};
use crate::card::mkey::{AccessError, Denied};
use crate::card::qp::{Qp, QpState};
use crate::card::{Caps, Card, MASK_24};

/// How many packets may be unacknowledged.
const WINDOW: u64 = 256;
const ACK_INTERVAL: u64 = 32;
/// From this value on, a fence waits for earlier reads and atomics.
pub const FULL_FENCE: u8 = 2;

/// A message that has its PSNs.
pub struct InFlight {
    pub wqe: SendWqe,
    pub first: u64,
    pub end: u64,
}

#[derive(Default)]
pub struct Requester {
    /// Counts of WQEBBs: those that doorbells have announced, and those read from the SQ.
    pub posted: u16,
    pub fetched: u16,
    /// A WQE that has been read, and waits for earlier ones or for its pages.
    waiting: Option<SendWqe>,
    /// The card's own requests, which go before the next WQE.
    pub offloaded: VecDeque<SendWqe>,
    pub in_flight: VecDeque<InFlight>,
    /// How many of the messages in flight are reads or atomics.
    fetches: usize,
    /// The first PSN that is not acknowledged.
    pub acknowledged: u64,
    /// The next one to send, or to send again.
    pub sending: u64,
    /// The first that no message has yet.
    pub unassigned: u64,
    pub retries: u8,
    pub rnr_retries: u8,
    pub patience: Patience,
    /// It has gone back, and ignores signs of the same loss until it makes progress.
    pub is_recovering: bool,
    /// It waits for the deadline because of an RNR NAK, or of a UMR's delay.
    pub is_paused: bool,
    /// The waiting UMR has had its delay.
    is_delayed: bool,
    /// The token of the page fault that it waits for.
    pub page_fault: Option<u32>,
    pub deadline: Option<Time>,
    /// The last WQE registered memory, and software cannot know that it has finished.
    pub needs_fence: bool,
    /// The data of a WQE has had a signature error, so a QP with `drain_sigerr` stops at a fence.
    pub has_sig_error: bool,
}

impl Requester {
    pub fn start(&mut self, context: &Qpc) {
        self.unassigned = context.get(Qpc::NEXT_SEND_PSN).into();
        self.abandon_sent();
    }

    /// Gives up on whatever has been sent and not acknowledged.
    pub fn abandon_sent(&mut self) {
        (self.acknowledged, self.sending) = (self.unassigned, self.unassigned);
        self.deadline = None;
        self.needs_fence = false;
    }

    pub fn report(&self, context: &mut Qpc) {
        context.set(Qpc::NEXT_SEND_PSN, self.unassigned as u32);
        context.set(
            Qpc::LAST_ACKED_PSN,
            (self.acknowledged as u32).wrapping_sub(1),
        );
        context.set(Qpc::HW_SQ_WQEBB_COUNTER, self.fetched);
        context.set(Qpc::SW_SQ_WQEBB_COUNTER, self.posted);
    }

    pub fn take_oldest(&mut self) -> Option<SendWqe> {
        let Some(InFlight { wqe, .. }) = self.in_flight.pop_front() else {
            return self.waiting.take().or_else(|| self.offloaded.pop_front());
        };
        self.fetches -= usize::from(wqe.op.fetches());
        Some(wqe)
    }

    /// Makes a WQE fail when its turn comes, unless it has completed.
    pub fn doom(&mut self, index: u16) {
        let in_flight = self.in_flight.iter_mut().map(|flight| &mut flight.wqe);
        for wqe in in_flight.chain(&mut self.waiting) {
            wqe.is_doomed |= wqe.index == index && wqe.rendezvous.is_none();
        }
    }

    /// Uses up one PSN, for a packet that nothing acknowledges.
    pub fn next_datagram_psn(&mut self) -> u32 {
        self.unassigned += 1;
        self.abandon_sent();
        (self.unassigned - 1) as u32 & MASK_24
    }
}

fn send_operation(is_first: bool, is_last: bool, extra: ImmOrInv) -> Operation {
    match (is_first, is_last, extra) {
        (true, false, _) => Operation::SendFirst,
        (false, false, _) => Operation::SendMiddle,
        (false, true, ImmOrInv::None) => Operation::SendLast,
        (false, true, ImmOrInv::Immediate) => Operation::SendLastImmediate,
        (false, true, ImmOrInv::Invalidate) => Operation::SendLastInvalidate,
        (true, true, ImmOrInv::None) => Operation::SendOnly,
        (true, true, ImmOrInv::Immediate) => Operation::SendOnlyImmediate,
        (true, true, ImmOrInv::Invalidate) => Operation::SendOnlyInvalidate,
    }
}

fn write_operation(is_first: bool, is_last: bool, extra: ImmOrInv) -> Operation {
    match (is_first, is_last, extra == ImmOrInv::Immediate) {
        (true, false, _) => Operation::WriteFirst,
        (false, false, _) => Operation::WriteMiddle,
        (false, true, false) => Operation::WriteLast,
        (false, true, true) => Operation::WriteLastImmediate,
        (true, true, false) => Operation::WriteOnly,
        (true, true, true) => Operation::WriteOnlyImmediate,
    }
}

impl Card {
    pub(super) fn send_requests(&mut self, fabric: &mut Fabric, qp: &mut Qp) {
        for _ in 0..BURST {
            let requester = &qp.requester;
            let is_held = requester.is_paused
                || requester.page_fault.is_some()
                || requester.sending - requester.acknowledged >= WINDOW;
            if is_held || qp.state != QpState::Rts {
                return;
            }
            let has_advanced = match requester.sending < requester.unassigned {
                true => self.send_packet(fabric, qp),
                false => self.begin_next(fabric, qp),
            };
            if !has_advanced {
                return;
            }
        }
        self.schedule(qp);
    }

    /// Why a WQE cannot be carried out, if it cannot.
    fn flaw(&self, qp: &Qp, wqe: &SendWqe) -> Option<(CqeSyndrome, &'static str)> {
        let length = wqe.data.len();
        match wqe.op {
            WqeOp::Malformed => Some((CqeSyndrome::LocalQpOp, "it is malformed")),
            _ if wqe.is_doomed => Some((CqeSyndrome::LocalProt, UNRESOLVED)),
            WqeOp::MaskedAtomic { size, .. } if !self.offers_masked_atomic(qp, size) => Some((
                CqeSyndrome::LocalQpOp,
                "no masked atomic of that size is offered",
            )),
            WqeOp::MaskedAtomic { size, .. } if length != size as u64 => Some((
                CqeSyndrome::LocalLength,
                "its buffer has another size than its operands",
            )),
            WqeOp::Atomic { .. } if !self.firmware.caps.get(Caps::ATOMIC) => {
                Some((CqeSyndrome::LocalQpOp, "atomics are not offered"))
            }
            WqeOp::Atomic { .. } if length != 8 => {
                Some((CqeSyndrome::LocalLength, "an atomic has 8 bytes"))
            }
            WqeOp::Send(_) | WqeOp::Write(..) | WqeOp::Read(_)
                if length > 1 << qp.context.get(Qpc::LOG_MSG_MAX) =>
            {
                Some((CqeSyndrome::LocalLength, "the message is too long"))
            }
            _ => None,
        }
    }

    /// Starts the next WQE. Returns false if there is none, or it has to wait.
    fn begin_next(&mut self, fabric: &mut Fabric, qp: &mut Qp) -> bool {
        let ready = qp
            .requester
            .waiting
            .take()
            .or_else(|| qp.requester.offloaded.pop_front());
        let Some(wqe) = ready.or_else(|| self.fetch_send(qp)) else {
            return false;
        };
        let (flaw, requester) = (self.flaw(qp, &wqe), &qp.requester);
        let is_message = flaw.is_none() && wqe.op.is_message();
        let new_target = wqe.av.filter(|av| !is_connected_to(qp, av));
        let may_drain =
            qp.context.get(Qpc::DRAIN_SIGERR) && wqe.ctrl.get(CtrlSeg::FENCE) >= FULL_FENCE;
        if may_drain && requester.has_sig_error && requester.in_flight.is_empty() {
            // Software may rewrite the WQE, so it is read again.
            (qp.requester.fetched, qp.requester.has_sig_error) = (wqe.index, false);
            qp.state = QpState::Sqd;
            self.raise_for(qp.number, EventType::SqDrained);
            return false;
        }
        let must_wait = match is_message && new_target.is_none() {
            false => !requester.in_flight.is_empty(),
            true if may_drain && requester.has_sig_error => true,
            true if wqe.ctrl.get(CtrlSeg::FENCE) >= FULL_FENCE => requester.fetches > 0,
            true => wqe.op.fetches() && requester.fetches >= 1 << qp.context.get(Qpc::LOG_SRA_MAX),
        };
        if must_wait || matches!(wqe.op, WqeOp::Umr(_)) && self.delay_umr(qp) {
            qp.requester.waiting = Some(wqe);
            return false;
        }
        if is_message {
            if let Some(av) = new_target {
                self.connect_dci(qp, &av);
            }
            let first = qp.requester.unassigned;
            let end = first + packet_count(wqe.data.len(), qp.mtu());
            qp.requester.unassigned = end;
            qp.requester.fetches += usize::from(wqe.op.fetches());
            qp.requester
                .in_flight
                .push_back(InFlight { wqe, first, end });
            return true;
        }
        let result = match (flaw, &wqe.op) {
            (Some(flaw), _) => Err(flaw),
            (None, WqeOp::Umr(umr)) => self.execute_umr(qp, &wqe, umr),
            (None, WqeOp::SetPsv(segment)) => {
                qp.requester.needs_fence = !wqe.ctrl.get(CtrlSeg::CQ_UPDATE);
                self.set_psv(qp.context.get(Qpc::PD), segment)
                    .map_err(|reason| (CqeSyndrome::LocalQpOp, reason))
            }
            (None, WqeOp::TagList(segment)) => self.edit_tag_list(qp, &wqe, segment),
            (None, WqeOp::Datagram(datagram)) => self.send_datagram(fabric, qp, &wqe, datagram),
            _ => Ok(()),
        };
        match result {
            Ok(()) if qp.requester.page_fault.is_some() => qp.requester.waiting = Some(wqe),
            Ok(()) => self.complete_send(qp, &wqe, &[]),
            Err((syndrome, reason)) => {
                qp.requester.waiting = Some(wqe);
                self.fail_send(qp, syndrome, reason);
            }
        }
        true
    }

    /// Pauses the requester at every other call, and tells whether it did.
    fn delay_umr(&mut self, qp: &mut Qp) -> bool {
        let requester = &mut qp.requester;
        if std::mem::take(&mut requester.is_delayed) || self.faults.umr_delay == 0 {
            return false;
        }
        let deadline = self.host.now + self.faults.umr_delay;
        (requester.is_paused, requester.is_delayed) = (true, true);
        requester.deadline = Some(deadline);
        self.wake_by(qp, deadline);
        true
    }

    /// Reads data of a WQE. Returns `None` if the requester now waits for its pages.
    pub(super) fn gather_for(
        &mut self,
        qp: &mut Qp,
        wqe: &SendWqe,
        offset: u64,
        len: u64,
    ) -> Result<Option<Vec<u8>>, Denied> {
        let sig_errors = self.sig_errors;
        let gathered = self.gather(qp.sq_accessor(), &wqe.data, offset, len as usize);
        qp.requester.has_sig_error |= self.sig_errors != sig_errors;
        match gathered {
            Ok(data) => Ok(Some(data)),
            Err(AccessError::Denied(reason)) => Err(reason),
            Err(AccessError::PageFault) => {
                let (purpose, index) = (WqeUse::Gather, wqe.index);
                self.park_requester(
                    qp,
                    WqeAccess {
                        purpose,
                        index,
                        offset,
                    },
                    len,
                )
                .map(|()| None)
            }
        }
    }

    /// Sends the packet whose turn it is. Returns false if its data cannot be read.
    fn send_packet(&mut self, fabric: &mut Fabric, qp: &mut Qp) -> bool {
        let psn = qp.requester.sending;
        let in_flight = std::mem::take(&mut qp.requester.in_flight);
        let position = in_flight.partition_point(|flight| flight.end <= psn);
        let sent = self.emit_request(fabric, qp, &in_flight[position], psn);
        qp.requester.in_flight = in_flight;
        match sent {
            Ok(Some(next)) => qp.requester.sending = next,
            Ok(None) => return false,
            Err(reason) => {
                // Earlier messages complete first, and their ACK brings us here again.
                if position == 0 {
                    self.fail_send(qp, CqeSyndrome::LocalProt, reason);
                }
                return false;
            }
        }
        if !qp.service.is_reliable() {
            self.acknowledge(qp, qp.requester.sending);
        } else if qp.requester.deadline.is_none() {
            self.restart_ack_timer(qp);
        }
        true
    }

    /// Returns the PSN of the next packet, or `None` if this one waits for its pages.
    fn emit_request(
        &mut self,
        fabric: &mut Fabric,
        qp: &mut Qp,
        flight: &InFlight,
        psn: u64,
    ) -> Result<Option<u64>, Denied> {
        let InFlight { wqe, first, end } = flight;
        if wqe.is_doomed {
            return Err(UNRESOLVED);
        }
        let (length, offset) = (wqe.data.len(), (psn - first) * qp.mtu());
        let (is_first, is_last) = (psn == *first, psn + 1 == *end);
        let mut packet = self.packet_to_peer(fabric, qp, psn as u32);
        packet.bth.opcode.operation = match wqe.op {
            WqeOp::Send(extra) => send_operation(is_first, is_last, extra),
            WqeOp::Write(target, extra) => {
                packet.reth = Reth {
                    address: target.address,
                    rkey: target.mkey,
                    length: length as u32,
                };
                write_operation(is_first, is_last, extra)
            }
            WqeOp::Read(source) => {
                let address = source.plus(offset).address;
                packet.reth = Reth {
                    address,
                    rkey: source.mkey,
                    length: (length - offset) as u32,
                };
                Operation::ReadRequest
            }
            WqeOp::Atomic {
                target,
                operands,
                is_swap,
            } => {
                packet.atomic = AtomicEth {
                    address: target.address,
                    rkey: target.mkey,
                    swap_or_add: operands.get(AtomicSeg::SWAP_ADD),
                    compare: operands.get(AtomicSeg::COMPARE),
                };
                if is_swap {
                    Operation::CompareSwap
                } else {
                    Operation::FetchAdd
                }
            }
            WqeOp::MaskedAtomic {
                target,
                size,
                ref operands,
                is_swap,
            } => {
                packet.reth = Reth {
                    address: target.address,
                    rkey: target.mkey,
                    length: size as u32,
                };
                packet.payload.clone_from(operands);
                match is_swap {
                    true => Operation::MaskedCompareSwap,
                    false => Operation::MaskedFetchAdd,
                }
            }
            _ => unreachable!("only messages are in flight"),
        };
        let operation = packet.bth.opcode.operation;
        if !wqe.op.fetches() {
            let Some(data) = self.gather_for(qp, wqe, offset, (length - offset).min(qp.mtu()))?
            else {
                return Ok(None);
            };
            packet.payload = data;
        }
        let consumes_receive = operation.is_send() || operation.has_immediate();
        packet.bth.solicited = is_last && consumes_receive && wqe.ctrl.get(CtrlSeg::SOLICITED);
        packet.bth.ack_request =
            qp.service.is_reliable() && (operation.is_last() || psn % ACK_INTERVAL == 0);
        packet.immediate = wqe.ctrl.get(CtrlSeg::IMM);
        packet.invalidate_rkey = packet.immediate;
        packet.xrc_srq = wqe.xrc_srq;
        self.emit(fabric, packet);
        Ok(Some(if wqe.op.fetches() { *end } else { psn + 1 }))
    }

    /// Runs the ACK timer afresh, if a packet is outstanding.
    pub(super) fn restart_ack_timer(&mut self, qp: &mut Qp) {
        qp.requester.patience.attempt = self.host.now;
        let exponent = qp.path().get(AddressPath::ACK_TIMEOUT);
        let is_needed = exponent != 0 && qp.requester.acknowledged < qp.requester.sending;
        qp.requester.deadline =
            is_needed.then(|| self.host.now + MILLISECOND.max(4096 << exponent));
        if let Some(deadline) = qp.requester.deadline {
            self.wake_by(qp, deadline);
        }
    }
}
