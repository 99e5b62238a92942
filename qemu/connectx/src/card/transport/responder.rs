// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The responder of a connected QP: carries out requests in order, and answers them.

use std::collections::VecDeque;

use connectx::ifc::{Qpc, QueryQCounterOut as Counter};
use connectx::Layout;
use ib_fabric::{AethSyndrome, Fabric, Nak, Operation, Packet};

use super::page_fault::{Cause, RemoteAccess};
use super::receive::{cqe_of, ReceiveWqe};
use super::responses::{enabled, rnr_nak, valid, PendingRead, Rejection, Response, ResponseKind};
use super::tag_matching::Matching;
use super::{packet_count, HALF_OF_PSNS};
use crate::card::formats::Cqe;
use crate::card::host::Time;
use crate::card::mkey::{Access, AccessError, Accessor, MkeyAddr};
use crate::card::qp::Qp;
use crate::card::{Card, MASK_24};

/// As many as a requester can have outstanding.
const REMEMBERED_ATOMICS: usize = 16;

/// A message of which the first packet has come, and the last has not.
#[derive(Clone, Copy)]
enum Incoming {
    Send {
        received: u64,
    },
    Write {
        target: MkeyAddr,
        received: u64,
        length: u64,
    },
}

#[derive(Default)]
pub struct Responder {
    pub expected_psn: u32,
    msn: u32,
    incoming: Option<Incoming>,
    /// The receive WQE that is being filled.
    pub receive: Option<ReceiveWqe>,
    /// Reads are answered in the QP's turn, and later responses wait behind them.
    pub responses: VecDeque<Response>,
    /// The PSNs and results of the latest atomics, which must not be done twice.
    atomics: VecDeque<(u32, Vec<u8>)>,
    /// A NAK is out, so later packets are dropped until the expected one comes.
    has_sent_nak: bool,
    /// The token of the page fault that it waits for, and the PSN that met it.
    pub page_fault: Option<(u32, u32)>,
    pub is_established: bool,
    pub flush_interval: Time,
}

impl Responder {
    pub fn queue(&mut self, psn: u32, kind: ResponseKind) {
        self.responses.push_back(Response {
            psn,
            msn: self.msn,
            kind,
        });
    }

    pub fn is_failing(&self) -> bool {
        self.responses
            .back()
            .is_some_and(|response| matches!(response.kind, ResponseKind::Fatal(_)))
    }
}

fn atomic_response(packet: &Packet, original: Vec<u8>) -> ResponseKind {
    let is_masked = packet.bth.opcode.operation.is_masked_atomic();
    ResponseKind::Atomic {
        original,
        is_masked,
    }
}

fn target_of(packet: &Packet) -> MkeyAddr {
    MkeyAddr {
        mkey: packet.reth.rkey,
        address: packet.reth.address,
    }
}

impl Card {
    /// Returns whether the packet was carried out or answered.
    pub(super) fn receive_reliable(
        &mut self,
        fabric: &mut Fabric,
        qp: &mut Qp,
        packet: &Packet,
    ) -> bool {
        let (psn, expected) = (packet.bth.psn, qp.responder.expected_psn);
        if qp.responder.is_failing() {
            return false;
        }
        let result = match psn.wrapping_sub(expected) & MASK_24 {
            0 if qp.responder.page_fault.is_some() => Err(Rejection::NotReady),
            0 => self.carry_out(qp, packet),
            HALF_OF_PSNS.. => self.repeat(qp, packet),
            _ if qp.responder.has_sent_nak => return false,
            _ => {
                self.count(qp, Counter::OUT_OF_SEQUENCE);
                qp.responder.has_sent_nak = true;
                qp.responder.queue(
                    expected,
                    ResponseKind::Bare(AethSyndrome::Nak(Nak::PsnSequence)),
                );
                Ok(())
            }
        };
        match result.map_err(|rejection| self.settle(qp, packet, rejection)) {
            Ok(()) => {}
            Err(Rejection::NotReady) => {
                qp.responder.has_sent_nak = true;
                qp.responder.queue(psn, ResponseKind::Bare(rnr_nak(qp)));
            }
            Err(rejection) => qp.responder.queue(psn, ResponseKind::Fatal(rejection)),
        }
        match qp
            .responder
            .responses
            .front()
            .map(|response| &response.kind)
        {
            Some(ResponseKind::Read(_)) => self.schedule(qp),
            Some(_) => self.send_responses(fabric, qp),
            None => {}
        }
        true
    }

    /// Raises the page fault that a request has met, if it has met one.
    fn settle(&mut self, qp: &mut Qp, packet: &Packet, rejection: Rejection) -> Rejection {
        match rejection {
            Rejection::PageFault(cause) => {
                self.park_responder(qp, packet.bth.psn, cause, packet.payload.len() as u64)
            }
            other => other,
        }
    }

    /// A UC QP drops a message that has lost a packet, and starts at the next.
    pub(super) fn receive_unreliable(&mut self, qp: &mut Qp, packet: &Packet) -> bool {
        if packet.bth.psn != qp.responder.expected_psn || packet.bth.opcode.operation.is_first() {
            qp.responder.incoming = None;
        }
        qp.responder.expected_psn = packet.bth.psn;
        let result = self.carry_out(qp, packet);
        let result = result.map_err(|rejection| self.settle(qp, packet, rejection));
        if let Err(rejection) = result {
            qp.responder.incoming = None;
            self.host.drops.rejects(rejection);
            if matches!(rejection, Rejection::Receive(_)) {
                self.fail_qp(qp);
            }
        }
        result.is_ok()
    }

    /// Carries out the request that was expected next.
    fn carry_out(&mut self, qp: &mut Qp, packet: &Packet) -> Result<(), Rejection> {
        let (operation, size) = (packet.bth.opcode.operation, packet.payload.len() as u64);
        let accessor = self
            .responder_accessor(qp, packet)
            .ok_or(Rejection::Invalid("the XRCD has no such SRQ"))?;
        valid(
            operation.is_first() == qp.responder.incoming.is_none(),
            "the opcode is out of order",
        )?;
        valid(
            size == qp.mtu() || (size < qp.mtu() && operation.is_last()),
            "the payload does not fit the MTU",
        )?;

        let mut packets = 1;
        let kind = if operation.is_send() {
            self.receive_send(qp, accessor, packet).map(|()| None)
        } else if operation.is_write() {
            self.receive_write(qp, accessor, packet).map(|()| None)
        } else if operation == Operation::ReadRequest {
            self.count(qp, Counter::RX_READ_REQUESTS);
            packets = packet_count(packet.reth.length.into(), qp.mtu()) as u32;
            self.begin_read(qp, packet).map(Some)
        } else {
            let original = self.receive_atomic(qp, accessor, packet)?;
            if qp.responder.atomics.len() == REMEMBERED_ATOMICS {
                qp.responder.atomics.pop_front();
            }
            qp.responder
                .atomics
                .push_back((packet.bth.psn, original.clone()));
            Ok(Some(atomic_response(packet, original)))
        }?;

        let responder = &mut qp.responder;
        responder.has_sent_nak = false;
        responder.expected_psn = (packet.bth.psn + packets) & MASK_24;
        if operation.is_last() {
            responder.incoming = None;
            responder.msn = (responder.msn + 1) & MASK_24;
        }
        let wants_ack = packet.bth.ack_request && qp.service.is_reliable();
        if let Some(kind) = kind.or(wants_ack.then_some(ResponseKind::Bare(AethSyndrome::ACK))) {
            responder.queue(packet.bth.psn, kind);
        }
        Ok(())
    }

    /// Answers a request that has been carried out before.
    fn repeat(&mut self, qp: &mut Qp, packet: &Packet) -> Result<(), Rejection> {
        self.count(qp, Counter::DUPLICATE_REQUEST);
        let mtu = qp.mtu();
        let (psn, operation, responder) = (
            packet.bth.psn,
            packet.bth.opcode.operation,
            &mut qp.responder,
        );
        // The requester has gone back, and will ask again for all from here on.
        responder
            .responses
            .retain(|response| response.ends_before(psn, mtu));
        if operation == Operation::ReadRequest {
            let kind = self.begin_read(qp, packet)?;
            qp.responder.queue(psn, kind);
        } else if operation.has_atomic_eth() || operation.is_masked_atomic() {
            if let Some((_, original)) = responder.atomics.iter().rfind(|(done, _)| *done == psn) {
                responder.queue(psn, atomic_response(packet, original.clone()));
            }
        } else if packet.bth.ack_request {
            responder.queue(psn, ResponseKind::Bare(AethSyndrome::ACK));
        }
        Ok(())
    }

    fn receive_send(
        &mut self,
        qp: &mut Qp,
        accessor: Accessor,
        packet: &Packet,
    ) -> Result<(), Rejection> {
        let operation = packet.bth.opcode.operation;
        let offset = match qp.responder.incoming {
            None => 0,
            Some(Incoming::Send { received }) => received,
            Some(Incoming::Write { .. }) => {
                return Err(Rejection::Invalid("a send within a write"))
            }
        };
        let matching = match operation.is_first() {
            true => self.match_tag(qp, packet),
            false => Matching::Unmatched(None),
        };
        let wqe = match matching {
            Matching::Offloaded => return Ok(()),
            Matching::Matched(wqe) => wqe,
            Matching::Unmatched(info) => {
                let mut wqe = self.take_receive(qp, packet).ok_or(Rejection::NotReady)?;
                if let Some(info) = info {
                    self.count_unmatched(qp, info);
                    wqe.tag_matching = Some(info);
                }
                wqe
            }
        };
        let header = wqe.tag_matching.filter(|_| operation.is_first());
        let data = &packet.payload[header.map_or(0, |info| info.hidden_bytes())..];
        let in_cqe = operation.is_first() && self.fits_cqe(qp, &wqe, data.len());
        match (self.fill(&wqe, offset, data, in_cqe), wqe.access(offset)) {
            (Ok(()), _) => {}
            (Err((_, AccessError::PageFault)), Some(access)) => {
                qp.responder.receive = Some(wqe);
                return Err(Rejection::PageFault(Cause::Wqe(access)));
            }
            (Err((syndrome, error)), _) => {
                self.fail_receive(qp, wqe, syndrome, error.reason());
                return Err(Rejection::Receive(syndrome));
            }
        }
        let received = offset + data.len() as u64;
        if operation.has_invalidate() {
            if let Err(reason) = self.invalidate_for_peer(accessor, packet.invalidate_rkey) {
                qp.responder.receive = Some(wqe);
                return Err(Rejection::Access(reason));
            }
        }
        if operation.is_last() {
            let cqe = cqe_of(packet, received).with(Cqe::RQPN, qp.context.get(Qpc::REMOTE_QPN));
            self.complete_receive(qp, wqe, cqe, if in_cqe { data } else { &[] });
        } else {
            qp.responder.receive = Some(wqe);
            qp.responder.incoming = Some(Incoming::Send { received });
        }
        Ok(())
    }

    fn receive_write(
        &mut self,
        qp: &mut Qp,
        accessor: Accessor,
        packet: &Packet,
    ) -> Result<(), Rejection> {
        let (operation, data) = (packet.bth.opcode.operation, &packet.payload[..]);
        let (target, offset, length) = match qp.responder.incoming {
            None => (target_of(packet), 0, u64::from(packet.reth.length)),
            Some(Incoming::Write {
                target,
                received,
                length,
            }) => (target, received, length),
            Some(Incoming::Send { .. }) => return Err(Rejection::Invalid("a write within a send")),
        };
        let received = offset + data.len() as u64;
        valid(
            received <= length && operation.is_last() == (received == length),
            "the length is wrong",
        )?;
        enabled(qp.context.get(Qpc::RWE))?;
        if operation.is_first() && length > 0 {
            self.check_mkey(accessor, target, length, Access::RemoteWrite)
                .map_err(Rejection::Access)?;
        }
        if operation.has_immediate() {
            qp.responder.receive = Some(self.take_receive(qp, packet).ok_or(Rejection::NotReady)?);
        }
        if !data.is_empty() {
            let cause = Cause::Remote(RemoteAccess {
                right: Access::RemoteWrite,
                start: target,
                offset,
                length: operation.is_first().then_some(length),
            });
            self.write_data(accessor, target.plus(offset), data, Access::RemoteWrite)
                .map_err(|error| Rejection::of(error, cause))?;
        }
        qp.responder.incoming = Some(Incoming::Write {
            target,
            received,
            length,
        });
        if operation.is_last() {
            self.count(qp, Counter::RX_WRITE_REQUESTS);
        }
        if let Some(wqe) = qp.responder.receive.take_if(|_| operation.has_immediate()) {
            let cqe = cqe_of(packet, length).with(Cqe::RQPN, qp.context.get(Qpc::REMOTE_QPN));
            self.complete_receive(qp, wqe, cqe, &[]);
        }
        Ok(())
    }

    pub(super) fn check_depth(qp: &Qp) -> Result<(), Rejection> {
        let responses = qp.responder.responses.iter();
        let busy = responses
            .filter(|response| {
                matches!(
                    response.kind,
                    ResponseKind::Read(_) | ResponseKind::Atomic { .. }
                )
            })
            .count();
        valid(
            busy < 1 << qp.context.get(Qpc::LOG_RRA_MAX),
            "too many reads and atomics are outstanding",
        )
    }

    fn begin_read(&mut self, qp: &Qp, packet: &Packet) -> Result<ResponseKind, Rejection> {
        let accessor = self
            .responder_accessor(qp, packet)
            .ok_or(Rejection::Invalid("the XRCD has no such SRQ"))?;
        let (source, left) = (target_of(packet), u64::from(packet.reth.length));
        valid(
            left <= 1 << qp.context.get(Qpc::LOG_MSG_MAX),
            "the message is too long",
        )?;
        enabled(qp.context.get(Qpc::RRE))?;
        Self::check_depth(qp)?;
        if left > 0 {
            self.check_mkey(accessor, source, left, Access::RemoteRead)
                .map_err(Rejection::Access)?;
        }
        Ok(ResponseKind::Read(PendingRead {
            accessor,
            source,
            left,
            is_started: false,
        }))
    }
}
