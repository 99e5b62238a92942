// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Receive WQEs: taking them from their queue, filling, completing and flushing them.

use connectx::ifc::{Qpc, QueryQCounterOut as Counter, XrcSrqc};
use connectx::Layout;
use ib_fabric::Packet;

use super::page_fault::{WqeAccess, WqeUse};
use super::sg_list::SgList;
use super::tag_matching::TmInfo;
use super::wq::DS;
use crate::card::cq::{CqeOpcode, CqeSyndrome};
use crate::card::formats::Cqe;
use crate::card::mkey::{AccessError, Accessor};
use crate::card::qp::{Qp, RqType, ServiceType};
use crate::card::{Caps, Card, MASK_24};

const LONGEST_WQE: usize = 512;
/// The user index of a queue whose owner wants CQEs of version 0.
const NO_USER_INDEX: u32 = MASK_24;

/// Where the CQE of a receive goes, and how it names the WQE.
#[derive(Clone, Copy)]
pub struct Origin {
    cq: u32,
    srq_or_user_index: u32,
    index: u16,
}

pub struct ReceiveWqe {
    origin: Origin,
    accessor: Accessor,
    /// `None` if the WQE is malformed.
    list: Option<SgList>,
    /// Where the driver finds the WQE after a page fault. `None` for an XRQ, which has no paging.
    queue: Option<WqeUse>,
    pub tag_matching: Option<TmInfo>,
}

impl ReceiveWqe {
    /// What a page fault at `offset` tells the driver.
    pub fn access(&self, offset: u64) -> Option<WqeAccess> {
        let index = self.origin.index;
        self.queue.map(|purpose| WqeAccess {
            purpose,
            index,
            offset,
        })
    }
}

impl Card {
    /// What a CQE of the current version says in place of an SRQ number.
    pub(super) fn user_index(&self, user_index: u32, srq: u32) -> u32 {
        match self.firmware.caps.get(Caps::CQE_VERSION) == 1 && user_index != NO_USER_INDEX {
            true => user_index,
            false => srq,
        }
    }

    /// How many bytes a CQE can carry, given a QP's `cs_req` or `cs_res`.
    pub(super) fn scatter_to_cqe_size(&self, cq: u32, mode: u8) -> u64 {
        match mode & 0xf {
            0 => 0,
            2 if self
                .objects
                .cqs
                .get(cq)
                .is_some_and(|cq| cq.cqe_size() == 128) =>
            {
                64
            }
            _ => 32,
        }
    }

    /// Whose MKeys a request to the QP uses. An XRC request names an SRQ, and acts as that.
    pub(super) fn responder_accessor(&self, qp: &Qp, packet: &Packet) -> Option<Accessor> {
        if qp.service != ServiceType::Xrc {
            return Some(qp.accessor());
        }
        let srq = self.objects.srqs.get(packet.xrc_srq)?;
        let is_in_domain = srq.xrc()?.get(XrcSrqc::XRCD) == qp.context.get(Qpc::XRCD);
        is_in_domain.then_some(Accessor {
            pd: srq.pd,
            ..qp.accessor()
        })
    }

    pub(super) fn origin(&self, qp: &Qp, srq: u32, index: u16) -> Origin {
        let (cq, user_index) = match self.objects.srqs.get(srq).and_then(|srq| srq.own_cq()) {
            Some(own) => own,
            None => (
                qp.context.get(Qpc::CQN_RCV),
                qp.context.get(Qpc::USER_INDEX),
            ),
        };
        Origin {
            cq,
            srq_or_user_index: self.user_index(user_index, srq),
            index,
        }
    }

    /// Takes the receive WQE for the message that `packet` belongs to.
    pub(super) fn take_receive(&mut self, qp: &mut Qp, packet: &Packet) -> Option<ReceiveWqe> {
        let wqe = qp
            .responder
            .receive
            .take()
            .or_else(|| self.fetch_receive(qp, packet.xrc_srq));
        if wqe.is_none() {
            self.count(qp, Counter::OUT_OF_BUFFER);
            self.host.drops.lacks_receive();
        }
        wqe
    }

    fn fetch_receive(&mut self, qp: &mut Qp, xrc_srq: u32) -> Option<ReceiveWqe> {
        let (mut room, mut accessor) = ([0; LONGEST_WQE], qp.accessor());
        let (srq, (index, entry)) = match &mut qp.rq {
            RqType::ZeroLen => return None,
            RqType::Regular(recv_wq) => {
                let index = recv_wq.take(&mut self.host)?;
                (
                    0,
                    (
                        index,
                        recv_wq.read(&mut self.host, &qp.buffer, index, &mut room)?,
                    ),
                )
            }
            RqType::Srq(srq) => {
                let srq = if qp.service == ServiceType::Xrc {
                    xrc_srq
                } else {
                    *srq
                };
                accessor.pd = self.objects.srqs.get(srq)?.pd;
                (srq, self.take_from_srq(srq, &mut room)?)
            }
        };
        if self.traces(qp) {
            let used = SgList::of_receive(entry).map_or(0, |list| list.count());
            let segments = entry.chunks(DS).take(used + 1);
            self.trace_wqe(
                qp,
                "receive",
                segments.map(|bytes| ("DataSeg", bytes.to_vec())).collect(),
            );
        }
        let list = SgList::of_receive(entry).inspect_err(|reason| {
            self.host.misuse(format_args!(
                "receive WQE {index} of QP {:#x}: {reason}",
                qp.number
            ));
        });
        let queue = match self.objects.srqs.get(srq) {
            None => Some(WqeUse::Rq),
            Some(found) => (!found.is_xrq()).then_some(WqeUse::Srq(srq)),
        };
        Some(ReceiveWqe {
            origin: self.origin(qp, srq, index),
            accessor,
            list: list.ok(),
            queue,
            tag_matching: None,
        })
    }

    /// The buffer of a matched tag, in the place of a WQE.
    pub(super) fn tag_buffer(&self, qp: &Qp, xrq: u32, list: SgList, info: TmInfo) -> ReceiveWqe {
        let pd = self.objects.srqs.get(xrq).expect("the QP holds it").pd;
        ReceiveWqe {
            origin: self.origin(qp, xrq, 0),
            accessor: Accessor {
                pd,
                ..qp.accessor()
            },
            list: Some(list),
            queue: None,
            tag_matching: Some(info),
        }
    }

    /// Whether a whole message goes into its CQE, and not into the WQE's buffers.
    pub(super) fn fits_cqe(&self, qp: &Qp, wqe: &ReceiveWqe, len: usize) -> bool {
        wqe.tag_matching.is_none()
            && len as u64 <= self.scatter_to_cqe_size(wqe.origin.cq, qp.context.get(Qpc::CS_RES))
    }

    /// Stores data at `offset`, or only checks that it could if it goes in the CQE.
    pub(super) fn fill(
        &mut self,
        wqe: &ReceiveWqe,
        offset: u64,
        data: &[u8],
        in_cqe: bool,
    ) -> Result<(), (CqeSyndrome, AccessError)> {
        let list = wqe
            .list
            .as_ref()
            .ok_or((CqeSyndrome::LocalQpOp, "it is malformed".into()))?;
        if offset + data.len() as u64 > list.len() {
            return Err((
                CqeSyndrome::LocalLength,
                "the message is longer than its buffers".into(),
            ));
        }
        let stored = match in_cqe {
            true => self
                .check_scatter(wqe.accessor, list, data.len())
                .map_err(AccessError::Denied),
            false => self.scatter(wqe.accessor, list, offset, data),
        };
        stored.map_err(|error| (CqeSyndrome::LocalProt, error))
    }

    pub(super) fn post_receive_cqe(&mut self, qp: &Qp, origin: Origin, cqe: Cqe, payload: &[u8]) {
        let cqe = cqe
            .with(Cqe::SRQN_UIDX, origin.srq_or_user_index)
            .with(Cqe::QPN, qp.qpn())
            .with(Cqe::WQE_COUNTER, origin.index);
        self.complete(origin.cq, cqe, payload);
    }

    pub(super) fn complete_receive(&mut self, qp: &Qp, wqe: ReceiveWqe, cqe: Cqe, payload: &[u8]) {
        let cqe = wqe.tag_matching.map_or(cqe, |info| info.mark(cqe));
        self.post_receive_cqe(qp, wqe.origin, cqe, payload);
    }

    fn complete_failed_receive(&mut self, qp: &Qp, origin: Origin, syndrome: CqeSyndrome) {
        self.count(qp, Counter::RESP_CQE_ERROR);
        match syndrome {
            CqeSyndrome::WrFlush => self.count(qp, Counter::RESP_CQE_FLUSH_ERROR),
            CqeSyndrome::LocalLength => self.count(qp, Counter::RESP_LOCAL_LENGTH_ERROR),
            _ => {}
        }
        let cqe = CqeOpcode::RespErr.cqe().with(Cqe::SYNDROME, syndrome as u8);
        self.post_receive_cqe(qp, origin, cqe, &[]);
    }

    pub(super) fn fail_receive(
        &mut self,
        qp: &Qp,
        wqe: ReceiveWqe,
        syndrome: CqeSyndrome,
        reason: &str,
    ) {
        self.host.note(format_args!(
            "a receive on QP {:#x} fails with {syndrome:?}: {reason}",
            qp.number
        ));
        self.abandon_receive(qp, wqe, syndrome);
    }

    fn abandon_receive(&mut self, qp: &Qp, wqe: ReceiveWqe, syndrome: CqeSyndrome) {
        match wqe.tag_matching.filter(|info| info.is_matched()) {
            Some(info) => self.post_receive_cqe(qp, wqe.origin, info.cancellation(), &[]),
            None => self.complete_failed_receive(qp, wqe.origin, syndrome),
        }
    }

    pub(super) fn flush_receives(&mut self, qp: &mut Qp) {
        if let Some(wqe) = qp.responder.receive.take() {
            self.abandon_receive(qp, wqe, CqeSyndrome::WrFlush);
        }
        while let RqType::Regular(recv_wq) = &mut qp.rq {
            let Some(index) = recv_wq.take(&mut self.host) else {
                break;
            };
            self.complete_failed_receive(qp, self.origin(qp, 0, index), CqeSyndrome::WrFlush);
        }
    }
}

/// The CQE of the message that `packet` ends.
pub fn cqe_of(packet: &Packet, length: u64) -> Cqe {
    let operation = packet.bth.opcode.operation;
    let cqe = match (
        operation.is_write(),
        operation.has_immediate(),
        operation.has_invalidate(),
    ) {
        (true, ..) => CqeOpcode::RespWrImm
            .cqe()
            .with(Cqe::IMM_INVAL_PKEY, packet.immediate),
        (_, true, _) => CqeOpcode::RespSendImm
            .cqe()
            .with(Cqe::IMM_INVAL_PKEY, packet.immediate),
        (_, _, true) => CqeOpcode::RespSendInv
            .cqe()
            .with(Cqe::IMM_INVAL_PKEY, packet.invalidate_rkey),
        _ => CqeOpcode::RespSend
            .cqe()
            .with(Cqe::IMM_INVAL_PKEY, packet.bth.pkey.into()),
    };
    let cqe = cqe
        .with(Cqe::BYTE_CNT, length as u32)
        .with(Cqe::SOLICITED, packet.bth.solicited)
        .with(Cqe::SLID, packet.lrh.slid)
        .with(Cqe::SL, packet.lrh.sl);
    super::roce::describe(cqe, packet)
}
