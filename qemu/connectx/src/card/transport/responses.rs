// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ACKs, NAKs and read and atomic responses that a responder owes, and their packets.

use connectx::ifc::{Qpc, QueryQCounterOut as Counter};
use connectx::Layout;
use ib_fabric::{Aeth, AethSyndrome, Fabric, Nak, Operation, Packet};

use super::page_fault::{Cause, RemoteAccess};
use super::{packet_count, BURST, HALF_OF_PSNS};
use crate::card::cq::CqeSyndrome;
use crate::card::eq::EventType;
use crate::card::mkey::{Access, AccessError, Accessor, MkeyAddr};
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
    /// It becomes one of the others, as the QP can wait for the pages or not.
    PageFault(Cause),
}

impl Rejection {
    pub fn of(error: AccessError, cause: Cause) -> Self {
        match error {
            AccessError::Denied(reason) => Self::Access(reason),
            AccessError::PageFault => Self::PageFault(cause),
        }
    }
}

pub fn valid(holds: bool, reason: &'static str) -> Result<(), Rejection> {
    holds.then_some(()).ok_or(Rejection::Invalid(reason))
}

pub fn enabled(holds: bool) -> Result<(), Rejection> {
    holds
        .then_some(())
        .ok_or(Rejection::Access("the QP does not allow the operation"))
}

pub fn rnr_nak(qp: &Qp) -> AethSyndrome {
    let timer = qp.context.get(Qpc::MIN_RNR_NAK);
    AethSyndrome::ReceiverNotReady { timer }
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
    /// What the memory held.
    Atomic {
        original: Vec<u8>,
        is_masked: bool,
    },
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
                ResponseKind::Atomic {
                    original,
                    is_masked: true,
                } => {
                    packet.bth.opcode.operation = Operation::MaskedAtomicAcknowledge;
                    packet.payload = original;
                }
                ResponseKind::Atomic { original, .. } => {
                    packet.bth.opcode.operation = Operation::AtomicAcknowledge;
                    packet.atomic_original =
                        u64::from_be_bytes(original.try_into().expect("8 bytes"));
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
                    Err(rejection) => {
                        let size = std::mem::take(&mut packet.payload).len() as u64;
                        packet.aeth.syndrome = self.interrupt_read(qp, psn, rejection, size);
                    }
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
            .map_err(|error| {
                let rest = RemoteAccess::whole(Access::RemoteRead, read.source, read.left);
                Rejection::of(error, Cause::Remote(rest))
            })?;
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

    /// The NAK in place of the response at `psn`, whose `size` bytes cannot be read.
    fn interrupt_read(
        &mut self,
        qp: &mut Qp,
        psn: u32,
        rejection: Rejection,
        size: u64,
    ) -> AethSyndrome {
        let rejection = match rejection {
            Rejection::PageFault(_) if qp.responder.is_failing() => {
                Rejection::Access(AccessError::PageFault.reason())
            }
            Rejection::PageFault(cause) => self.park_responder(qp, psn, cause, size),
            other => other,
        };
        if !matches!(rejection, Rejection::NotReady) {
            return self.give_up(qp, rejection);
        }
        // The requester will ask again for all from here on.
        qp.responder.responses.clear();
        rnr_nak(qp)
    }

    /// Refuses the request at `psn`, after the responses that are owed, and fails the QP.
    pub(super) fn reject(
        &mut self,
        fabric: &mut Fabric,
        qp: &mut Qp,
        psn: u32,
        rejection: Rejection,
    ) {
        qp.responder.queue(psn, ResponseKind::Fatal(rejection));
        self.send_responses(fabric, qp);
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
                qp.qpn()
            ));
            if nak == Nak::RemoteAccess {
                self.count(qp, Counter::RESP_REMOTE_ACCESS_ERRORS);
                self.raise_for_qp(qp, EventType::WqAccessError);
            } else {
                self.raise_for_qp(qp, EventType::WqInvalReqError);
            }
        }
        self.fail_qp(qp);
        AethSyndrome::Nak(nak)
    }
}
