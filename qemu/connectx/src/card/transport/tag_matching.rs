// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tag matching: the WQEs that edit an XRQ's tag list, the sends that match it, and rendezvous.

use connectx::ifc::Qpc;
use connectx::Layout;
use ib_fabric::Packet;

use super::receive::{Origin, ReceiveWqe};
use super::sg_list::{SgList, Sge};
use super::wqe::{ImmOrInv, SendWqe, WqeOp};
use crate::card::cq::{CqeOpcode, CqeSyndrome};
use crate::card::formats::{Cqe, CtrlSeg, Rvh, TmSeg, Tmh};
use crate::card::mkey::{Denied, MkeyAddr};
use crate::card::qp::{Qp, RqType};
use crate::card::tag_list::TagList;
use crate::card::Card;

// The opcodes of a tag matching header.
const NO_TAG: u8 = 0;
const RNDV: u8 = 1;
const FIN: u8 = 2;
const EAGER: u8 = 3;

// Those of an operation on the list.
const NOP: u8 = 0;
const APPEND: u8 = 1;
const REMOVE: u8 = 2;

/// The longest rendezvous request that the card serves itself.
const LONGEST_RNDV: usize = 64;

/// The `app_op` of a CQE.
#[derive(Clone, Copy, PartialEq)]
pub enum TmOp {
    /// A tag has matched, and its data is yet to come.
    Consumed = 0x1,
    /// That data has come.
    Expected = 0x2,
    Unexpected = 0x3,
    NoTag = 0x4,
    Append = 0x5,
    Remove = 0x6,
    Noop = 0x7,
    /// Both of the first two.
    ConsumedMsg = 0xa,
    /// The buffer holds a rendezvous request, whose data software must fetch.
    ConsumedMsgSwRndv = 0xb,
    Canceled = 0xc,
}

/// What tag matching adds to a CQE.
#[derive(Clone, Copy)]
pub struct TmInfo {
    op: TmOp,
    /// The entry and the header that matched it, if any did.
    index: u16,
    header: Tmh,
}

impl TmInfo {
    fn new(op: TmOp) -> Self {
        Self {
            op,
            index: 0,
            header: Tmh::ZERO,
        }
    }

    pub fn mark(self, cqe: Cqe) -> Cqe {
        cqe.with(Cqe::APP, 1)
            .with(Cqe::APP_OP, self.op as u8)
            .with(Cqe::APP_INFO, self.index)
            .with(Cqe::TMH, self.header)
    }

    /// Whether the buffer is a tag's, and not a WQE of the XRQ.
    pub fn is_matched(self) -> bool {
        !matches!(self.op, TmOp::Unexpected | TmOp::NoTag)
    }

    /// The bytes at the start of the message that the buffer does not get.
    pub fn hidden_bytes(self) -> usize {
        match self.op {
            TmOp::ConsumedMsg | TmOp::Expected => Tmh::SIZE,
            _ => 0,
        }
    }

    /// The CQE that gives back a tag whose data will not come.
    pub fn cancellation(self) -> Cqe {
        Self {
            op: TmOp::Canceled,
            ..self
        }
        .mark(CqeOpcode::RespSend.cqe())
    }
}

/// A request that the card makes for a rendezvous, and that is in no SQ.
#[derive(Clone, Copy)]
pub enum Rendezvous {
    Read(Origin, TmInfo),
    Fin,
}

/// What is left to do with the first packet of a send.
pub enum Matching {
    /// It goes to the next WQE, whose CQE gets this.
    Unmatched(Option<TmInfo>),
    Matched(ReceiveWqe),
    /// Nothing, since the card fetches the data.
    Offloaded,
}

impl Card {
    fn tags_of(&mut self, qp: &Qp) -> Option<(u32, &mut TagList)> {
        let RqType::Srq(xrq) = qp.rq else { return None };
        Some((xrq, self.objects.srqs.get_mut(xrq)?.tags()?))
    }

    pub(super) fn edit_tag_list(
        &mut self,
        qp: &Qp,
        wqe: &SendWqe,
        segment: &TmSeg,
    ) -> Result<(), (CqeSyndrome, Denied)> {
        let refuse = |reason| (CqeSyndrome::LocalQpOp, reason);
        let (xrq, tags) = self.tags_of(qp).ok_or(refuse("the QP has no XRQ"))?;
        if segment.get(TmSeg::HAS_SW_CNT) {
            tags.sync(segment.get(TmSeg::SW_CNT));
        }
        let index = segment.get(TmSeg::INDEX);
        let (op, has_succeeded) = match segment.get(TmSeg::OPCODE) {
            NOP => (TmOp::Noop, true),
            APPEND => {
                let (tag, mask) = (
                    segment.get(TmSeg::APPEND_TAG),
                    segment.get(TmSeg::APPEND_MASK),
                );
                tags.append(tag, mask, wqe.data.clone(), index)
                    .map_err(refuse)?;
                (TmOp::Append, true)
            }
            REMOVE => (TmOp::Remove, tags.remove(index)),
            _ => return Err(refuse("the tag list has no such operation")),
        };
        if segment.get(TmSeg::CQE_REQ) {
            let cqe = (TmInfo::new(op).mark(CqeOpcode::NoPacket.cqe()))
                .with(Cqe::TM_SUCCESS, has_succeeded)
                .with(Cqe::HW_PHASE_CNT, tags.hw_phase());
            self.post_receive_cqe(qp, self.origin(qp, xrq, wqe.index), cqe, &[]);
        }
        Ok(())
    }

    /// Looks for the tag of a send, given its first packet.
    pub(super) fn match_tag(&mut self, qp: &mut Qp, packet: &Packet) -> Matching {
        let Some((xrq, tags)) = self.tags_of(qp) else {
            return Matching::Unmatched(None);
        };
        let header =
            Tmh::from_prefix(&packet.payload).unwrap_or(Tmh::ZERO.with(Tmh::OPCODE, NO_TAG));
        let opcode = header.get(Tmh::OPCODE);
        if ![EAGER, RNDV].contains(&opcode) {
            return Matching::Unmatched(Some(TmInfo::new(TmOp::NoTag)));
        }
        let Some(entry) = tags.take_match(header.get(Tmh::TAG)) else {
            return Matching::Unmatched(Some(TmInfo::new(TmOp::Unexpected)));
        };
        let (origin, index) = (self.origin(qp, xrq, 0), entry.index);
        let whole = |op| TmInfo { op, index, header };
        let is_only = packet.bth.opcode.operation.is_last();
        let offloads =
            qp.context.get(Qpc::OFFLOAD_TYPE) != 0 && packet.payload.len() <= LONGEST_RNDV;
        let request = Rvh::from_prefix(&packet.payload[Tmh::SIZE..]).filter(|request| {
            opcode == RNDV && offloads && u64::from(request.get(Rvh::LEN)) <= entry.buffer.len()
        });
        let info = match (opcode, request) {
            (RNDV, None) => whole(TmOp::ConsumedMsgSwRndv),
            (EAGER, _) if is_only => whole(TmOp::ConsumedMsg),
            _ => {
                let cqe = whole(TmOp::Consumed).mark(CqeOpcode::NoPacket.cqe());
                self.post_receive_cqe(qp, origin, cqe, &[]);
                TmInfo {
                    index,
                    ..TmInfo::new(TmOp::Expected)
                }
            }
        };
        let Some(request) = request else {
            return Matching::Matched(self.tag_buffer(qp, xrq, entry.buffer, info));
        };
        let source = MkeyAddr {
            mkey: request.get(Rvh::RKEY),
            address: request.get(Rvh::VA),
        };
        let sink = entry.buffer.truncated(request.get(Rvh::LEN).into());
        let fin = SgList(vec![Sge::Inline(header.with(Tmh::OPCODE, FIN).0.to_vec())]);
        // The fence keeps the FIN back until the data has come.
        let ctrl = CtrlSeg::ZERO.with(CtrlSeg::FENCE, super::requester::FULL_FENCE);
        for (op, data, step) in [
            (WqeOp::Read(source), sink, Rendezvous::Read(origin, info)),
            (WqeOp::Send(ImmOrInv::None), fin, Rendezvous::Fin),
        ] {
            let (rendezvous, bare) = (Some(step), SendWqe::undecoded(0, ctrl));
            qp.requester.offloaded.push_back(SendWqe {
                op,
                data,
                rendezvous,
                ..bare
            });
        }
        self.schedule(qp);
        Matching::Offloaded
    }

    /// Counts a message that has taken a WQE of an XRQ.
    pub(super) fn count_unmatched(&mut self, qp: &Qp, info: TmInfo) {
        if let Some((_, tags)) = self.tags_of(qp).filter(|_| info.op == TmOp::Unexpected) {
            tags.count_unexpected();
        }
    }

    /// Completes a request of a rendezvous. `length` is `None` if it has failed.
    pub(super) fn complete_rendezvous(&mut self, qp: &Qp, step: Rendezvous, length: Option<u64>) {
        let Rendezvous::Read(origin, info) = step else {
            return;
        };
        let cqe = match length {
            Some(length) => info
                .mark(CqeOpcode::RespSend.cqe())
                .with(Cqe::BYTE_CNT, length as u32),
            None => info.cancellation(),
        };
        self.post_receive_cqe(qp, origin, cqe, &[]);
    }
}
