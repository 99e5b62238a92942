// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues (SRQs): plain ones, which the card calls RMPs, XRC ones, and the XRQs
//! that match tags.

use connectx::ifc::{
    ArmRq, ArmXrcSrq, CreateRmp, CreateXrcSrq, CreateXrq, ModifyRmp, Opcode, QueryRmpOut,
    QueryXrcSrqOut, QueryXrqOut, Rmpc, Wq, XrcSrqc, Xrqc,
};
use connectx::Layout;

use super::buffer::{dbr_address, QueueBuffer};
use super::cmd::{created, done, parse, reply, require, CmdError, CmdResult, Commands};
use super::eq::EventType;
use super::formats::{Eqe, SrqNextSeg};
use super::tag_list::TagList;
use super::transport::RecvWq;
use super::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::CreateRmp, |card, cmd| card.create_rmp(cmd.input)),
    (Opcode::ModifyRmp, |card, cmd| card.modify_rmp(cmd.input)),
    (Opcode::DestroyRmp, |card, cmd| {
        card.destroy_srq(cmd.number, Kind::Rmp)
    }),
    (Opcode::QueryRmp, |card, cmd| {
        card.query_srq(cmd.number, Kind::Rmp)
    }),
    (Opcode::CreateXrcSrq, |card, cmd| {
        card.create_xrc_srq(cmd.input)
    }),
    (Opcode::ArmXrcSrq, |card, cmd| card.arm_xrc_srq(cmd.input)),
    (Opcode::DestroyXrcSrq, |card, cmd| {
        card.destroy_srq(cmd.number, Kind::Xrc)
    }),
    (Opcode::QueryXrcSrq, |card, cmd| {
        card.query_srq(cmd.number, Kind::Xrc)
    }),
    (Opcode::CreateXrq, |card, cmd| card.create_xrq(cmd.input)),
    (Opcode::ArmRq, |card, cmd| card.arm_xrq(cmd.input)),
    (Opcode::DestroyXrq, |card, cmd| {
        card.destroy_srq(cmd.number, Kind::Xrq)
    }),
    (Opcode::QueryXrq, |card, cmd| {
        card.query_srq(cmd.number, Kind::Xrq)
    }),
];

const RMP_READY: u8 = 1;
const LINKED_LIST: u8 = 0;
const CYCLIC: u8 = 1;
const QUEUE_TYPE_RQ: u8 = 1;
const TOPOLOGY_TAG_MATCHING: u8 = 1;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Rmp,
    Xrc,
    Xrq,
}

enum SrqContext {
    Rmp(Rmpc),
    Xrc(XrcSrqc),
    Xrq(Xrqc, TagList),
}

pub struct Srq {
    context: SrqContext,
    pub pd: u32,
    buffer: QueueBuffer,
    recv_wq: RecvWq,
    /// The WQE that is taken next.
    head: u16,
    /// An event is due when fewer WQEs than this are left.
    limit: u16,
}

impl Srq {
    pub fn xrc(&self) -> Option<&XrcSrqc> {
        match &self.context {
            SrqContext::Xrc(context) => Some(context),
            _ => None,
        }
    }

    fn kind(&self) -> Kind {
        match self.context {
            SrqContext::Rmp(_) => Kind::Rmp,
            SrqContext::Xrc(_) => Kind::Xrc,
            SrqContext::Xrq(..) => Kind::Xrq,
        }
    }

    /// Whether it ignores the links of its WQEs, and whether they have room for links at all.
    fn form(&self) -> (bool, bool) {
        let is_cyclic = |wq: Wq| wq.get(Wq::WQ_TYPE) == CYCLIC;
        match &self.context {
            SrqContext::Rmp(rmpc) => (
                is_cyclic(rmpc.get(Rmpc::WQ)),
                !rmpc.get(Rmpc::BASIC_CYCLIC_RCV_WQE),
            ),
            SrqContext::Xrq(xrqc, _) => (is_cyclic(xrqc.get(Xrqc::WQ)), true),
            SrqContext::Xrc(_) => (false, true),
        }
    }

    pub fn is_xrq(&self) -> bool {
        self.kind() == Kind::Xrq
    }

    pub fn tags(&mut self) -> Option<&mut TagList> {
        match &mut self.context {
            SrqContext::Xrq(_, tags) => Some(tags),
            _ => None,
        }
    }

    /// The CQ and the user index of its CQEs, unless they are those of the QP.
    pub fn own_cq(&self) -> Option<(u32, u32)> {
        match &self.context {
            SrqContext::Rmp(_) => None,
            SrqContext::Xrc(xrc) => Some((xrc.get(XrcSrqc::CQN), xrc.get(XrcSrqc::USER_INDEX))),
            SrqContext::Xrq(xrq, _) => Some((xrq.get(Xrqc::CQN), xrq.get(Xrqc::USER_INDEX))),
        }
    }
}

impl Card {
    fn srq_wq(&self, log_size: u8, log_stride: u8, dbr: u64) -> Result<RecvWq, CmdError> {
        self.within(Caps::LOG_MAX_SRQ_SZ, log_size, "the log of the SRQ's size")?;
        self.check_receive_stride(log_stride)?;
        Ok(RecvWq::new(log_size, log_stride, dbr_address(dbr)?))
    }

    fn add_srq(&mut self, srq: Srq) -> Result<u32, CmdError> {
        let pd = srq.pd;
        self.objects.pds.find(pd)?;
        let number = self
            .objects
            .srqs
            .insert(self.limit(Caps::LOG_MAX_SRQ), |_| srq)?;
        self.objects.pds.hold(pd);
        Ok(number)
    }

    /// An RMP or an XRQ, from its WQ context.
    fn linked_srq(&self, context: SrqContext, wq: &Wq, pages: &[u8]) -> Result<Srq, CmdError> {
        require!(
            wq.get(Wq::WQ_TYPE) == LINKED_LIST
                || (wq.get(Wq::WQ_TYPE) == CYCLIC && wq.get(Wq::WQ_UMEM_VALID)),
            "an SRQ is a linked list, or a ring in a umem"
        );
        let (log_size, log_stride) = (wq.get(Wq::LOG_WQ_SZ), wq.get(Wq::LOG_WQ_STRIDE));
        let recv_wq = self.srq_wq(log_size, log_stride, wq.get(Wq::DBR_ADDR))?;
        let (page_size, offset) = (wq.get(Wq::LOG_WQ_PG_SZ), wq.get(Wq::PAGE_OFFSET));
        Ok(Srq {
            context,
            pd: wq.get(Wq::PD),
            buffer: QueueBuffer::new(pages, page_size, offset, recv_wq.bytes())?,
            recv_wq,
            head: 0,
            limit: wq.get(Wq::LWM),
        })
    }

    fn create_rmp(&mut self, input: &[u8]) -> CmdResult {
        let (command, pages) = parse::<CreateRmp>(input)?;
        let context = command.get(CreateRmp::CONTEXT);
        require!(
            context.get(Rmpc::STATE) == RMP_READY,
            "an RMP starts in the ready state"
        );
        if context.get(Rmpc::BASIC_CYCLIC_RCV_WQE) {
            self.offers(Caps::BASIC_CYCLIC_RCV_WQE)?;
            let wq_type = context.get(Rmpc::WQ).get(Wq::WQ_TYPE);
            require!(wq_type == CYCLIC, "a linked list needs links");
        }
        let srq = self.linked_srq(SrqContext::Rmp(context), &context.get(Rmpc::WQ), pages)?;
        created(self.add_srq(srq)?)
    }

    fn create_xrq(&mut self, input: &[u8]) -> CmdResult {
        self.offers(Caps::TAG_MATCHING)?;
        let (command, pages) = parse::<CreateXrq>(input)?;
        let context = command.get(CreateXrq::CONTEXT);
        require!(
            context.get(Xrqc::TOPOLOGY) == TOPOLOGY_TAG_MATCHING,
            "only the topology of tag matching is offered"
        );
        let log_size = context.get(Xrqc::LOG_MATCHING_LIST_SZ);
        self.within(
            Caps::LOG_TAG_MATCHING_LIST_SZ,
            log_size,
            "log_matching_list_sz",
        )?;
        let cq = context.get(Xrqc::CQN);
        self.objects.cqs.find(cq)?;
        let xrq = SrqContext::Xrq(context, TagList::new(log_size));
        let number = self.add_srq(self.linked_srq(xrq, &context.get(Xrqc::WQ), pages)?)?;
        self.objects.cqs.hold(cq);
        created(number)
    }

    fn arm_xrq(&mut self, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<ArmRq>(input)?;
        require!(command.get(ArmRq::OP_MOD) == 2, "op_mod must be 2");
        self.find_srq(command.get(ArmRq::SRQ_NUMBER), Kind::Xrq)?
            .limit = command.get(ArmRq::LWM);
        done()
    }

    fn create_xrc_srq(&mut self, input: &[u8]) -> CmdResult {
        let (command, pages) = parse::<CreateXrcSrq>(input)?;
        let context = command.get(CreateXrcSrq::CONTEXT);
        let dbr = u64::from(context.get(XrcSrqc::DB_RECORD_ADDR_H)) << 32
            | u64::from(context.get(XrcSrqc::DB_RECORD_ADDR_L)) << 2;
        let log_stride = context.get(XrcSrqc::LOG_RQ_STRIDE) + 4;
        let recv_wq = self.srq_wq(context.get(XrcSrqc::LOG_XRC_SRQ_SIZE), log_stride, dbr)?;
        let (cq, xrcd) = (context.get(XrcSrqc::CQN), context.get(XrcSrqc::XRCD));
        self.objects.cqs.find(cq)?;
        self.objects.xrcds.find(xrcd)?;
        let (page_size, offset) = (
            context.get(XrcSrqc::LOG_PAGE_SIZE),
            context.get(XrcSrqc::PAGE_OFFSET),
        );
        let number = self.add_srq(Srq {
            context: SrqContext::Xrc(context),
            pd: context.get(XrcSrqc::PD),
            buffer: QueueBuffer::new(pages, page_size, offset, recv_wq.bytes())?,
            recv_wq,
            head: 0,
            limit: context.get(XrcSrqc::LWM),
        })?;
        self.objects.cqs.hold(cq);
        self.objects.xrcds.hold(xrcd);
        created(number)
    }

    fn find_srq(&mut self, number: u32, kind: Kind) -> Result<&mut Srq, CmdError> {
        let srq = self.objects.srqs.find(number)?;
        require!(srq.kind() == kind, "SRQ {number:#x} is of the other kind");
        Ok(srq)
    }

    fn destroy_srq(&mut self, number: u32, kind: Kind) -> CmdResult {
        self.find_srq(number, kind)?;
        let srq = self.objects.srqs.remove(number)?;
        self.objects.pds.release(srq.pd);
        if let Some((cq, _)) = srq.own_cq() {
            self.objects.cqs.release(cq);
        }
        if let Some(context) = srq.xrc() {
            self.objects.xrcds.release(context.get(XrcSrqc::XRCD));
        }
        done()
    }

    fn query_srq(&mut self, number: u32, kind: Kind) -> CmdResult {
        let srq = self.find_srq(number, kind)?;
        match &srq.context {
            SrqContext::Xrq(context, tags) => {
                let wq = context.get(Xrqc::WQ).with(Wq::LWM, srq.limit);
                reply(QueryXrqOut::ZERO.with(
                    QueryXrqOut::CONTEXT,
                    tags.report(context.with(Xrqc::WQ, wq)),
                ))
            }
            SrqContext::Rmp(context) => {
                let wq = context.get(Rmpc::WQ).with(Wq::LWM, srq.limit);
                reply(QueryRmpOut::ZERO.with(QueryRmpOut::CONTEXT, context.with(Rmpc::WQ, wq)))
            }
            SrqContext::Xrc(context) => {
                let context = context.with(XrcSrqc::LWM, srq.limit);
                reply(QueryXrcSrqOut::ZERO.with(QueryXrcSrqOut::CONTEXT, context))
            }
        }
    }

    fn modify_rmp(&mut self, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<ModifyRmp>(input)?;
        let context = command.get(ModifyRmp::CONTEXT);
        require!(
            command.get(ModifyRmp::RMP_STATE) == RMP_READY && context.get(Rmpc::STATE) == RMP_READY,
            "an RMP stays in the ready state"
        );
        let srq = self.find_srq(command.get(ModifyRmp::RMPN), Kind::Rmp)?;
        if command.get(ModifyRmp::MODIFY_LWM) {
            srq.limit = context.get(Rmpc::WQ).get(Wq::LWM);
        }
        done()
    }

    fn arm_xrc_srq(&mut self, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<ArmXrcSrq>(input)?;
        require!(command.get(ArmXrcSrq::OP_MOD) == 1, "op_mod must be 1");
        self.find_srq(command.get(ArmXrcSrq::XRC_SRQN), Kind::Xrc)?
            .limit = command.get(ArmXrcSrq::LWM);
        done()
    }

    /// Reads the next WQE into `wqe`, and returns its index and its data segments.
    pub(super) fn take_from_srq<'a>(
        &mut self,
        number: u32,
        wqe: &'a mut [u8],
    ) -> Option<(u16, &'a [u8])> {
        let srq = self.objects.srqs.get_mut(number)?;
        srq.recv_wq.take(&mut self.host)?;
        let index = srq.head;
        let wqe = srq.recv_wq.read(&mut self.host, &srq.buffer, index, wqe)?;
        let (is_cyclic, has_links) = srq.form();
        srq.head = match is_cyclic {
            true => ((u32::from(index) + 1) % srq.recv_wq.size()) as u16,
            false => SrqNextSeg::from_prefix(wqe)?.get(SrqNextSeg::NEXT_WQE_INDEX),
        };
        if u32::from(srq.head) >= srq.recv_wq.size() {
            self.host.misuse(format_args!(
                "a WQE of SRQ {number:#x} links to {}",
                srq.head
            ));
        }
        if srq.limit > 0 && srq.recv_wq.refresh(&mut self.host) < srq.limit {
            srq.limit = 0;
            let event = EventType::SrqRqLimit.eqe().with(Eqe::QUEUE_NUMBER, number);
            // The stock driver finds an RMP's subscribers by this type.
            let is_rmp = srq.kind() == Kind::Rmp;
            self.raise(event.with(Eqe::QUEUE_TYPE, if is_rmp { QUEUE_TYPE_RQ } else { 0 }));
        }
        Some((index, &wqe[if has_links { SrqNextSeg::SIZE } else { 0 }..]))
    }
}
