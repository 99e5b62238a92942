// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Page faults: the EQE that asks the driver for pages, and the command that lets the QP go on.
//!
//! A QP has at most one fault as a requester and one as a responder. A requester that waits sends
//! nothing, and a responder answers with RNR NAKs.

use std::collections::HashMap;

use connectx::ifc::{OdpCaps, OdpTransportCaps as Can, Opcode, PageFaultResume};
use connectx::layout::Field;
use connectx::Layout;
use ib_fabric::Fabric;

use super::responses::Rejection;
use crate::card::cmd::{done, parse, require, CmdResult, Commands};
use crate::card::cq::CqeSyndrome;
use crate::card::eq::EventType;
use crate::card::formats::{Eqe, RdmaFaultEqe, WqeFaultEqe};
use crate::card::mkey::{Access, AccessError, Denied, MkeyAddr};
use crate::card::qp::{Qp, ServiceType};
use crate::card::{Card, MASK_24};

pub const COMMANDS: Commands = &[(Opcode::PageFaultResume, |card, cmd| {
    card.resume(cmd.fabric, cmd.input)
})];

/// The reason of a request whose fault the driver has answered with an error.
pub const UNRESOLVED: Denied = "the driver cannot resolve its page fault";

const SUBTYPE_RDMA: u8 = 1;

// The types of fault. Bit 0 is set for a requester, bit 1 for a write and bit 2 for RDMA.
const TYPE_SRQ: u8 = 0;
const TYPE_SEND_OR_WRITE: u8 = 1;
const TYPE_RECEIVE: u8 = 2;
const TYPE_READ_OR_ATOMIC: u8 = 3;
const TYPE_RDMA_READ: u8 = 4;
const TYPE_RDMA_WRITE: u8 = 6;

/// Which of its WQEs a QP was working on.
#[derive(Clone, Copy, PartialEq)]
pub enum WqeUse {
    Gather,
    ReadResponse,
    AtomicResponse,
    Rq,
    Srq(u32),
}

/// A place in the data of a WQE.
#[derive(Clone, Copy)]
pub struct WqeAccess {
    pub purpose: WqeUse,
    pub index: u16,
    pub offset: u64,
}

/// A place in the memory that a peer's request names.
#[derive(Clone, Copy)]
pub struct RemoteAccess {
    pub right: Access,
    pub start: MkeyAddr,
    pub offset: u64,
    /// Of the whole message, if the packet tells it.
    pub length: Option<u64>,
}

impl RemoteAccess {
    pub fn whole(right: Access, start: MkeyAddr, length: u64) -> Self {
        Self {
            right,
            start,
            offset: 0,
            length: Some(length),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Cause {
    Wqe(WqeAccess),
    Remote(RemoteAccess),
}

impl Cause {
    /// The type of the fault, and the capability that lets the access wait for it.
    fn kind(self) -> (u8, Field<Can, bool>) {
        match self {
            Self::Wqe(access) => match access.purpose {
                WqeUse::Gather => (TYPE_SEND_OR_WRITE, Can::SEND),
                WqeUse::ReadResponse => (TYPE_READ_OR_ATOMIC, Can::READ),
                WqeUse::AtomicResponse => (TYPE_READ_OR_ATOMIC, Can::ATOMIC),
                WqeUse::Rq => (TYPE_RECEIVE, Can::RECEIVE),
                WqeUse::Srq(_) => (TYPE_SRQ, Can::SRQ_RECEIVE),
            },
            Self::Remote(access) => match access.right {
                Access::RemoteRead => (TYPE_RDMA_READ, Can::READ),
                Access::Atomic => (TYPE_RDMA_WRITE, Can::ATOMIC),
                _ => (TYPE_RDMA_WRITE, Can::WRITE),
            },
        }
    }

    fn wq_number(self, qp: &Qp, token: u32) -> u32 {
        match self {
            Self::Wqe(WqeAccess {
                purpose: WqeUse::Srq(srq),
                ..
            }) => srq,
            Self::Wqe(_) => qp.number,
            Self::Remote(_) => token,
        }
    }

    fn eqe(self, qp: &Qp, token: u32, packet_length: u16) -> Eqe {
        let (fault_type, _) = self.kind();
        let eqe = EventType::PageFault.eqe();
        Eqe(match self {
            Self::Wqe(access) => {
                WqeFaultEqe(eqe.0)
                    .with(WqeFaultEqe::BYTES_COMMITTED, access.offset as u32)
                    .with(WqeFaultEqe::WQE_INDEX, access.index)
                    .with(WqeFaultEqe::PACKET_LENGTH, packet_length)
                    .with(WqeFaultEqe::TOKEN, token)
                    .with(WqeFaultEqe::FAULT_TYPE, fault_type)
                    .with(WqeFaultEqe::WQ_NUMBER, self.wq_number(qp, token))
                    .0
            }
            Self::Remote(access) => {
                RdmaFaultEqe(eqe.with(Eqe::SUB_TYPE, SUBTYPE_RDMA).0)
                    .with(RdmaFaultEqe::BYTES_COMMITTED, access.offset as u32)
                    .with(RdmaFaultEqe::R_KEY, access.start.mkey)
                    .with(RdmaFaultEqe::PACKET_LENGTH, packet_length)
                    .with(RdmaFaultEqe::RDMA_OP_LEN, access.length.unwrap_or(0) as u32)
                    .with(RdmaFaultEqe::RDMA_VA, access.start.address)
                    .with(RdmaFaultEqe::FAULT_TYPE, fault_type)
                    .with(RdmaFaultEqe::TOKEN, token)
                    .0
            }
        })
    }
}

struct PageFault {
    qp: u32,
    cause: Cause,
    wq_number: u32,
}

/// The faults that the driver has not answered, by token. Their QPs may be gone.
#[derive(Default)]
pub struct PageFaults {
    pending: HashMap<u32, PageFault>,
    last_token: u32,
}

impl Card {
    /// Raises the EQE and returns its token, unless the access cannot wait.
    pub(super) fn raise_page_fault(
        &mut self,
        qp: &Qp,
        cause: Cause,
        packet_length: u64,
    ) -> Result<u32, Denied> {
        let caps = self.firmware.odp_caps.get(match qp.service {
            ServiceType::Rc => OdpCaps::RC,
            ServiceType::Ud => OdpCaps::UD,
            ServiceType::Xrc => OdpCaps::XRC,
            ServiceType::Dci | ServiceType::Dcr => OdpCaps::DC,
            _ => return Err(AccessError::PageFault.reason()),
        });
        if !caps.get(cause.kind().1) {
            return Err(AccessError::PageFault.reason());
        }
        if self.eq_for(EventType::PageFault as u8).is_none() {
            let reason = "an MTT entry or a KSM is absent, and no EQ takes page faults";
            self.host.violation(reason);
            return Err(reason);
        }
        let faults = &mut self.objects.page_faults;
        faults.last_token = (faults.last_token + 1) & MASK_24;
        let token = faults.last_token;
        let wq_number = cause.wq_number(qp, token);
        faults.pending.insert(
            token,
            PageFault {
                qp: qp.number,
                cause,
                wq_number,
            },
        );
        self.raise(cause.eqe(qp, token, packet_length as u16));
        Ok(token)
    }

    /// Has a requester wait for pages. If it waits already, it will meet this fault again.
    pub(super) fn park_requester(
        &mut self,
        qp: &mut Qp,
        access: WqeAccess,
        packet_length: u64,
    ) -> Result<(), Denied> {
        if qp.requester.page_fault.is_none() {
            qp.requester.page_fault =
                Some(self.raise_page_fault(qp, Cause::Wqe(access), packet_length)?);
        }
        Ok(())
    }

    /// Has a responder wait for pages, and returns its answer to the request at `psn`.
    pub(super) fn park_responder(
        &mut self,
        qp: &mut Qp,
        psn: u32,
        cause: Cause,
        packet_length: u64,
    ) -> Rejection {
        if qp.responder.page_fault.is_none() {
            match self.raise_page_fault(qp, cause, packet_length) {
                Ok(token) => qp.responder.page_fault = Some((token, psn)),
                Err(reason) => return self.fail_access(qp, cause, reason),
            }
        }
        Rejection::NotReady
    }

    /// What becomes of a request whose pages the responder cannot have.
    fn fail_access(&mut self, qp: &mut Qp, cause: Cause, reason: Denied) -> Rejection {
        match qp
            .responder
            .receive
            .take_if(|_| matches!(cause, Cause::Wqe(_)))
        {
            Some(wqe) => {
                self.fail_receive(qp, wqe, CqeSyndrome::LocalProt, reason);
                Rejection::Receive(CqeSyndrome::LocalProt)
            }
            None => Rejection::Access(reason),
        }
    }

    fn resume(&mut self, fabric: &mut Fabric, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<PageFaultResume>(input)?;
        let (token, has_failed) = (
            command.get(PageFaultResume::FAULT_TOKEN),
            command.get(PageFaultResume::ERROR),
        );
        let pending = &mut self.objects.page_faults.pending;
        let expected = pending
            .get(&token)
            .map(|fault| (fault.cause.kind().0, fault.wq_number));
        let (fault_type, wq) = (
            command.get(PageFaultResume::PAGE_FAULT_TYPE),
            command.get(PageFaultResume::WQ_NUMBER),
        );
        require!(
            expected == Some((fault_type, wq)),
            "no fault of type {fault_type} on WQ {wq:#x} has the token {token:#x}"
        );
        let PageFault { qp, cause, .. } = pending.remove(&token).expect("just found");
        self.with_qp(qp, |card, qp| {
            if qp
                .requester
                .page_fault
                .take_if(|waits| *waits == token)
                .is_some()
            {
                if let (true, Cause::Wqe(access)) = (has_failed, cause) {
                    qp.requester.doom(access.index);
                }
                card.schedule(qp);
            } else if let Some((_, psn)) = qp
                .responder
                .page_fault
                .take_if(|(waits, _)| *waits == token)
            {
                if has_failed && qp.can_receive() {
                    let rejection = card.fail_access(qp, cause, UNRESOLVED);
                    card.reject(fabric, qp, psn, rejection);
                }
            }
        });
        done()
    }
}
