// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ACKs, NAKs and read and atomic responses that a responder owes, and their packets.

use connectx::ifc::QueryQCounterOut as Counter;
use ib_fabric::{Aeth, AethSyndrome, Fabric, Nak, Operation, Packet};

use super::{packet_count, BURST, HALF_OF_PSNS};
use crate::card::cq::CqeSyndrome;
use crate::card::eq::EventType;
use crate::card::mkey::{Access, Accessor, MkeyAddr};
use crate::card::qp::Qp;
use crate::card::{Card, MASK_24};

/// Why a request is not carried out.
#[derive(Clone, Copy)]
pub enum Rejection {
    NotReady,
    Invalid(&'static str),
    Access(&'static str),
    /// The receive WQE is at fault, and has completed with this.
    Receive(CqeSyndrome),
}

pub struct PendingRead {
    pub accessor: Accessor,
    pub source: MkeyAddr,
    pub left: u64,
    pub is_started: bool,
}

pub enum ResponseKind {
    Bare(AethSyndrome),
    Read(PendingRead),
    Atomic(u64),
    /// A NAK after which the QP fails.
    Fatal(Rejection),
}

pub struct Response {
    pub psn: u32,
    pub msn: u32,
    pub kind: ResponseKind,
}

impl Response {
    pub fn ends_before(&self, psn: u32, mtu: u64) -> bool {
        let packets = match &self.kind {
            ResponseKind::Read(read) => packet_count(read.left, mtu) as u32,
            _ => 1,
        };
        psn.wrapping_sub(self.psn + packets) & MASK_24 < HALF_OF_PSNS
    }
}

impl Card {
    pub(super) fn send_responses(&mut self, fabric: &mut Fabric, qp: &mut Qp) {
        for _ in 0..BURST {
            let Some(Response { psn, msn, kind }) = qp.responder.responses.pop_front() else {
                return;
            };
            let mut packet = self.packet_to_peer(fabric, qp, psn);
            packet.aeth = Aeth {
                syndrome: AethSyndrome::ACK,
                msn,
            };
            match kind {
                ResponseKind::Bare(syndrome) => packet.aeth.syndrome = syndrome,
                ResponseKind::Atomic(original) => {
                    packet.bth.opcode.operation = Operation::AtomicAcknowledge;
                    packet.atomic_original = original;
                }
                ResponseKind::Read(read) => match self.continue_read(qp, read, &mut packet) {
                    Ok(None) => {}
                    Ok(Some(rest)) => {
                        let psn = (psn + 1) & MASK_24;
                        qp.responder.responses.push_front(Response {
                            psn,
                            msn,
                            kind: ResponseKind::Read(rest),
                        });
                    }
                    Err(rejection) => packet.aeth.syndrome = self.give_up(qp, rejection),
                },
                ResponseKind::Fatal(rejection) => {
                    packet.aeth.syndrome = self.give_up(qp, rejection)
                }
            }
            self.emit(fabric, packet);
        }
        self.schedule(qp);
    }

    /// Makes `packet` the next response to a read, and returns what is then left of the read.
    fn continue_read(
        &mut self,
        qp: &Qp,
        read: PendingRead,
        packet: &mut Packet,
    ) -> Result<Option<PendingRead>, Rejection> {
        let size = read.left.min(qp.mtu());
        packet.payload = vec![0; size as usize];
        if size > 0 {
            self.read_data(
                read.accessor,
                read.source,
                &mut packet.payload,
                Access::RemoteRead,
            )
            .map_err(Rejection::Access)?;
        }
        let left = read.left - size;
        packet.bth.opcode.operation = match (read.is_started, left > 0) {
            (false, false) => Operation::ReadResponseOnly,
            (false, true) => Operation::ReadResponseFirst,
            (true, true) => Operation::ReadResponseMiddle,
            (true, false) => Operation::ReadResponseLast,
        };
        Ok((left > 0).then(|| PendingRead {
            source: read.source.plus(size),
            left,
            is_started: true,
            ..read
        }))
    }

    /// Fails the QP, and returns the NAK that tells the requester.
    fn give_up(&mut self, qp: &mut Qp, rejection: Rejection) -> AethSyndrome {
        let nak = match rejection {
            Rejection::Invalid(_) | Rejection::Receive(CqeSyndrome::LocalLength) => {
                Nak::InvalidRequest
            }
            Rejection::Access(_) => Nak::RemoteAccess,
            _ => Nak::RemoteOperation,
        };
        if let Rejection::Invalid(reason) | Rejection::Access(reason) = rejection {
            self.host.note(format_args!(
                "QP {:#x} refuses a request: {reason}",
                qp.number
            ));
            if nak == Nak::RemoteAccess {
                self.count(qp, Counter::RESP_REMOTE_ACCESS_ERRORS);
                self.raise_for(qp.number, EventType::WqAccessError);
            } else {
                self.raise_for(qp.number, EventType::WqInvalReqError);
            }
        }
        self.fail_qp(qp);
        AethSyndrome::Nak(nak)
    }
}
