// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for shared receive queues (SRQs). The card has one type of object for XRC, the XRQ
//! for tag matching, and the receive memory pool (RMP) for the rest.

use super::{
    cq::Cq,
    pd::{Pd, Xrcd},
};
use crate::core::{
    object::{Object, ObjectType},
    CmdError, Hca, Resource, WqMemory,
};
use connectx::{
    ifc::{
        ArmRq, ArmXrcSrq, CreateRmp, CreateXrcSrq, CreateXrq, GeneralCaps, MboxIn, ModifyRmp,
        Opcode, QueryRmp, QueryRmpOut, QueryXrcSrq, QueryXrcSrqOut, QueryXrq, QueryXrqOut, Rmpc,
        Wq, XrcSrqc, Xrqc,
    },
    wq::WqSize,
    wqe::DS,
    Layout,
};
use kernel::{prelude::*, sync::Arc};

pub(super) const RMP: ObjectType = ObjectType {
    destroy: Opcode::DestroyRmp,
    resource: Some(Resource::Srq),
    class: None,
};

const XRC_SRQ: ObjectType = ObjectType {
    destroy: Opcode::DestroyXrcSrq,
    ..RMP
};

pub(super) const XRQ: ObjectType = ObjectType {
    destroy: Opcode::DestroyXrq,
    ..RMP
};

const RMP_READY: u8 = 1;

#[derive(Clone)]
pub(crate) enum SrqKind {
    Rmp,
    Xrc { xrcd: Xrcd, cq: Cq },
    TagMatching { log_list_size: u8, cq: Cq },
}

pub(crate) struct SrqSpec {
    pub(crate) size: WqSize,
    pub(crate) memory: WqMemory,
    pub(crate) pd: Pd,
    pub(crate) kind: SrqKind,
    pub(crate) wq_signature: bool,
    /// Not for an RMP.
    pub(crate) user_index: u32,
}

impl SrqSpec {
    fn wq(&self) -> Result<Wq> {
        let paging = self.memory.paging;
        // The field is one bit short of a page.
        if paging.page_offset >> Wq::PAGE_OFFSET.width() != 0 {
            return Err(EINVAL);
        }
        Ok(Wq::ZERO
            .with(Wq::WQ_SIGNATURE, self.wq_signature)
            .with(Wq::LOG_WQ_SZ, self.size.log_size)
            .with(Wq::LOG_WQ_STRIDE, self.size.log_stride)
            .with(Wq::LOG_WQ_PG_SZ, paging.log_page_size)
            .with(Wq::PAGE_OFFSET, paging.page_offset)
            .with(Wq::PD, self.pd.pdn())
            .with(Wq::DBR_ADDR, self.memory.dbr_addr()))
    }

    fn create_xrq(&self, log_list_size: u8, cq: &Cq) -> Result<CreateXrq> {
        const TAG_MATCHING: u8 = 1;
        const RENDEZVOUS: u8 = 1;

        let context = Xrqc::ZERO
            .with(Xrqc::TOPOLOGY, TAG_MATCHING)
            .with(Xrqc::OFFLOAD, RENDEZVOUS)
            .with(Xrqc::LOG_MATCHING_LIST_SZ, log_list_size)
            .with(Xrqc::USER_INDEX, self.user_index)
            .with(Xrqc::CQN, cq.cqn())
            .with(Xrqc::WQ, self.wq()?);
        Ok(CreateXrq::default().with(CreateXrq::CONTEXT, context))
    }

    fn create_xrc_srq(&self, hca: &Hca, xrcd: &Xrcd, cq: &Cq) -> CreateXrcSrq {
        let (paging, dbr_addr) = (self.memory.paging, self.memory.dbr_addr());
        let has_index = hca.cap(GeneralCaps::CQE_VERSION) > 0;
        let context = XrcSrqc::ZERO
            .with(XrcSrqc::WQ_SIGNATURE, self.wq_signature)
            .with(XrcSrqc::LOG_XRC_SRQ_SIZE, self.size.log_size)
            .with(
                XrcSrqc::LOG_RQ_STRIDE,
                self.size.log_stride - DS.ilog2() as u8,
            )
            .with(XrcSrqc::LOG_PAGE_SIZE, paging.log_page_size)
            .with(XrcSrqc::PAGE_OFFSET, paging.page_offset)
            .with(XrcSrqc::PD, self.pd.pdn())
            .with(XrcSrqc::XRCD, xrcd.xrcdn())
            .with(XrcSrqc::CQN, cq.cqn())
            .with(
                XrcSrqc::USER_INDEX,
                if has_index { self.user_index } else { 0 },
            )
            .with(XrcSrqc::DB_RECORD_ADDR_H, (dbr_addr >> 32) as u32)
            .with(XrcSrqc::DB_RECORD_ADDR_L, dbr_addr as u32 >> 2);
        CreateXrcSrq::default().with(CreateXrcSrq::CONTEXT, context)
    }
}

fn ready_rmp(wq: Wq) -> Rmpc {
    Rmpc::ZERO.with(Rmpc::STATE, RMP_READY).with(Rmpc::WQ, wq)
}

struct SharedSrq {
    object: Object,
    kind: SrqKind,
}

#[derive(Clone)]
pub(crate) struct Srq(Arc<SharedSrq>);

impl Srq {
    pub(crate) fn create(hca: &Hca, spec: SrqSpec) -> Result<Self, CmdError> {
        let (firmware, pas, kind) = (&hca.firmware, spec.memory.pas.clone(), spec.kind.clone());
        let object = match &kind {
            SrqKind::Rmp => {
                let command = CreateRmp::default().with(CreateRmp::CONTEXT, ready_rmp(spec.wq()?));
                let command = MboxIn::stamp(command, spec.pd.uid());
                Object::create(firmware, RMP, &command, pas.as_deref(), spec)
            }
            SrqKind::Xrc { xrcd, cq } => {
                let command = spec.create_xrc_srq(hca, xrcd, cq);
                Object::create(firmware, XRC_SRQ, &command, pas.as_deref(), spec)
            }
            SrqKind::TagMatching { log_list_size, cq } => {
                let command = MboxIn::stamp(spec.create_xrq(*log_list_size, cq)?, spec.pd.uid());
                Object::create(firmware, XRQ, &command, pas.as_deref(), spec)
            }
        };
        Ok(Self(Arc::new(
            SharedSrq {
                object: object?,
                kind,
            },
            GFP_KERNEL,
        )?))
    }

    pub(crate) fn srqn(&self) -> u32 {
        self.0.object.number
    }

    pub(crate) fn kind(&self) -> &SrqKind {
        &self.0.kind
    }

    /// The limit watermark: fewer WQEs than this raise an event.
    pub(crate) fn query_lwm(&self) -> Result<u16> {
        let (cmd, srqn) = (&self.0.object.firmware.cmd, self.srqn());
        Ok(match self.kind() {
            SrqKind::Rmp => {
                let reply = cmd.exec(&QueryRmp::default().with(QueryRmp::RMPN, srqn))?;
                reply.get(QueryRmpOut::CONTEXT).get(Rmpc::WQ).get(Wq::LWM)
            }
            SrqKind::Xrc { .. } => {
                let reply = cmd.exec(&QueryXrcSrq::default().with(QueryXrcSrq::XRC_SRQN, srqn))?;
                reply.get(QueryXrcSrqOut::CONTEXT).get(XrcSrqc::LWM)
            }
            SrqKind::TagMatching { .. } => {
                let reply = cmd.exec(&QueryXrq::default().with(QueryXrq::XRQN, srqn))?;
                reply.get(QueryXrqOut::CONTEXT).get(Xrqc::WQ).get(Wq::LWM)
            }
        })
    }

    pub(crate) fn arm(&self, lwm: u16) -> Result {
        let (cmd, srqn) = (&self.0.object.firmware.cmd, self.srqn());
        match self.kind() {
            SrqKind::Rmp => cmd.exec(
                &(self.0.object.stamp(ModifyRmp::default()))
                    .with(ModifyRmp::RMPN, srqn)
                    .with(ModifyRmp::RMP_STATE, RMP_READY)
                    .with(ModifyRmp::MODIFY_LWM, true)
                    .with(ModifyRmp::CONTEXT, ready_rmp(Wq::ZERO.with(Wq::LWM, lwm))),
            ),
            SrqKind::Xrc { .. } => cmd.exec(
                &ArmXrcSrq::default()
                    .with(ArmXrcSrq::OP_MOD, 1)
                    .with(ArmXrcSrq::XRC_SRQN, srqn)
                    .with(ArmXrcSrq::LWM, lwm),
            ),
            SrqKind::TagMatching { .. } => cmd.exec(
                &(self.0.object.stamp(ArmRq::default()))
                    .with(ArmRq::OP_MOD, 2)
                    .with(ArmRq::SRQ_NUMBER, srqn)
                    .with(ArmRq::LWM, lwm),
            ),
        }?;
        Ok(())
    }
}
