// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues: plain ones (RMP) and those of XRC domains.

use connectx::ifc::{
    ArmXrcSrq, CreateRmp, CreateXrcSrq, ModifyRmp, QueryRmpOut, QueryXrcSrqOut, Rmpc, Wq, XrcSrqc,
};
use connectx::Layout;

use super::buffer::{record_address, Buffer};
use super::eq::Event;
use super::firmware::created;
use super::formats::SrqLink;
use super::refusal::{done, parse, reply, require, Refusal, Reply};
use super::transport::ReceiveRing;
use super::{Caps, Card};

const RMP_READY: u8 = 1;
const LINKED_LIST: u8 = 0;

#[derive(Clone, Copy)]
enum Context {
    Plain(Rmpc),
    Xrc(XrcSrqc),
}

pub struct Srq {
    context: Context,
    pub pd: u32,
    buffer: Buffer,
    ring: ReceiveRing,
    /// The entry that is taken next.
    head: u16,
    /// An event is due when fewer entries than this are left.
    limit: u16,
}

impl Srq {
    pub fn xrc(&self) -> Option<&XrcSrqc> {
        match &self.context {
            Context::Xrc(context) => Some(context),
            Context::Plain(_) => None,
        }
    }
}

impl Card {
    fn srq_ring(&self, log_size: u8, log_stride: u8, record: u64) -> Result<ReceiveRing, Refusal> {
        self.within(Caps::LOG_MAX_SRQ_SZ, log_size, "the log of the SRQ's size")?;
        self.check_receive_stride(log_stride)?;
        Ok(ReceiveRing::new(
            log_size,
            log_stride,
            record_address(record)?,
        ))
    }

    fn add_srq(&mut self, srq: Srq) -> Result<u32, Refusal> {
        let pd = srq.pd;
        self.objects.pds.find(pd)?;
        let number = self
            .objects
            .srqs
            .insert(self.limit(Caps::LOG_MAX_SRQ), |_| srq)?;
        self.objects.pds.hold(pd);
        Ok(number)
    }

    pub(super) fn create_rmp(&mut self, input: &[u8]) -> Reply {
        let (command, pages) = parse::<CreateRmp>(input)?;
        let context = command.get(CreateRmp::CONTEXT);
        let wq = context.get(Rmpc::WQ);
        require!(
            context.get(Rmpc::STATE) == RMP_READY,
            "an RMP starts in the ready state"
        );
        require!(
            wq.get(Wq::WQ_TYPE) == LINKED_LIST,
            "an RMP is a linked list"
        );
        let (log_size, log_stride) = (wq.get(Wq::LOG_WQ_SZ), wq.get(Wq::LOG_WQ_STRIDE));
        let ring = self.srq_ring(log_size, log_stride, wq.get(Wq::DBR_ADDR))?;
        let (page_size, offset) = (wq.get(Wq::LOG_WQ_PG_SZ), wq.get(Wq::PAGE_OFFSET));
        created(self.add_srq(Srq {
            context: Context::Plain(context),
            pd: wq.get(Wq::PD),
            buffer: Buffer::new(pages, page_size, offset, ring.bytes())?,
            ring,
            head: 0,
            limit: wq.get(Wq::LWM),
        })?)
    }

    pub(super) fn create_xrc_srq(&mut self, input: &[u8]) -> Reply {
        let (command, pages) = parse::<CreateXrcSrq>(input)?;
        let context = command.get(CreateXrcSrq::CONTEXT);
        let record = u64::from(context.get(XrcSrqc::DB_RECORD_ADDR_H)) << 32
            | u64::from(context.get(XrcSrqc::DB_RECORD_ADDR_L)) << 2;
        let log_stride = context.get(XrcSrqc::LOG_RQ_STRIDE) + 4;
        let ring = self.srq_ring(context.get(XrcSrqc::LOG_XRC_SRQ_SIZE), log_stride, record)?;
        let (cq, xrcd) = (context.get(XrcSrqc::CQN), context.get(XrcSrqc::XRCD));
        self.objects.cqs.find(cq)?;
        self.objects.xrcds.find(xrcd)?;
        let (page_size, offset) = (
            context.get(XrcSrqc::LOG_PAGE_SIZE),
            context.get(XrcSrqc::PAGE_OFFSET),
        );
        let number = self.add_srq(Srq {
            context: Context::Xrc(context),
            pd: context.get(XrcSrqc::PD),
            buffer: Buffer::new(pages, page_size, offset, ring.bytes())?,
            ring,
            head: 0,
            limit: context.get(XrcSrqc::LWM),
        })?;
        self.objects.cqs.hold(cq);
        self.objects.xrcds.hold(xrcd);
        created(number)
    }

    pub(super) fn find_srq(&mut self, number: u32, is_xrc: bool) -> Result<&mut Srq, Refusal> {
        let srq = self.objects.srqs.find(number)?;
        require!(
            srq.xrc().is_some() == is_xrc,
            "SRQ {number:#x} is of the other kind"
        );
        Ok(srq)
    }

    pub(super) fn destroy_srq(&mut self, number: u32, is_xrc: bool) -> Reply {
        self.find_srq(number, is_xrc)?;
        let srq = self.objects.srqs.remove(number)?;
        self.objects.pds.release(srq.pd);
        if let Some(context) = srq.xrc() {
            self.objects.cqs.release(context.get(XrcSrqc::CQN));
            self.objects.xrcds.release(context.get(XrcSrqc::XRCD));
        }
        done()
    }

    pub(super) fn query_srq(&mut self, number: u32, is_xrc: bool) -> Reply {
        let srq = self.find_srq(number, is_xrc)?;
        match srq.context {
            Context::Plain(context) => {
                let wq = context.get(Rmpc::WQ).with(Wq::LWM, srq.limit);
                reply(QueryRmpOut::ZERO.with(QueryRmpOut::CONTEXT, context.with(Rmpc::WQ, wq)))
            }
            Context::Xrc(context) => {
                let context = context.with(XrcSrqc::LWM, srq.limit);
                reply(QueryXrcSrqOut::ZERO.with(QueryXrcSrqOut::CONTEXT, context))
            }
        }
    }

    pub(super) fn modify_rmp(&mut self, input: &[u8]) -> Reply {
        let (command, _) = parse::<ModifyRmp>(input)?;
        let context = command.get(ModifyRmp::CONTEXT);
        require!(
            command.get(ModifyRmp::RMP_STATE) == RMP_READY && context.get(Rmpc::STATE) == RMP_READY,
            "an RMP stays in the ready state"
        );
        let srq = self.find_srq(command.get(ModifyRmp::RMPN), false)?;
        if command.get(ModifyRmp::MODIFY_LWM) {
            srq.limit = context.get(Rmpc::WQ).get(Wq::LWM);
        }
        done()
    }

    pub(super) fn arm_xrc_srq(&mut self, input: &[u8]) -> Reply {
        let (command, _) = parse::<ArmXrcSrq>(input)?;
        require!(command.get(ArmXrcSrq::OP_MOD) == 1, "op_mod must be 1");
        self.find_srq(command.get(ArmXrcSrq::XRC_SRQN), true)?.limit = command.get(ArmXrcSrq::LWM);
        done()
    }

    /// Reads the next entry into `entry`, and returns its index and its data segments.
    pub(super) fn take_from_srq<'a>(
        &mut self,
        number: u32,
        entry: &'a mut [u8],
    ) -> Option<(u16, &'a [u8])> {
        let srq = self.objects.srqs.get_mut(number)?;
        srq.ring.take(&mut self.host)?;
        let index = srq.head;
        let entry = srq.ring.read(&mut self.host, &srq.buffer, index, entry)?;
        srq.head = SrqLink::from_prefix(entry)?.get(SrqLink::NEXT);
        if u32::from(srq.head) >= srq.ring.size() {
            self.host.violation(format_args!(
                "an entry of SRQ {number:#x} links to {}",
                srq.head
            ));
        }
        if srq.limit > 0 && srq.ring.refresh(&mut self.host) < srq.limit {
            srq.limit = 0;
            self.raise_for(number, Event::SrqLimit);
        }
        Some((index, &entry[SrqLink::SIZE..]))
    }
}
