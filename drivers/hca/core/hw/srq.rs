// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for shared receive queues (SRQs). The card has one type of object for XRC, and the
//! receive memory pool (RMP) for the rest.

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
        ArmXrcSrq, CreateRmp, CreateXrcSrq, GeneralCaps, ModifyRmp, Opcode, QueryRmp, QueryRmpOut,
        QueryXrcSrq, QueryXrcSrqOut, Rmpc, Wq, XrcSrqc,
    },
    wq::WqSize,
    wqe::DS,
    Layout,
};
use kernel::{prelude::*, sync::Arc};

const RMP: ObjectType = ObjectType {
    destroy: Opcode::DestroyRmp,
    resource: Some(Resource::Srq),
};

const XRC_SRQ: ObjectType = ObjectType {
    destroy: Opcode::DestroyXrcSrq,
    ..RMP
};

const RMP_READY: u8 = 1;

pub(crate) struct SrqSpec {
    pub(crate) size: WqSize,
    pub(crate) memory: WqMemory,
    pub(crate) pd: Pd,
    pub(crate) xrc: Option<(Xrcd, Cq)>,
    pub(crate) wq_signature: bool,
    /// For XRC alone.
    pub(crate) user_index: u32,
}

impl SrqSpec {
    fn create_rmp(&self) -> Result<CreateRmp> {
        let paging = self.memory.paging;
        // An RMP's field is one bit short of a page.
        if paging.page_offset >> Wq::PAGE_OFFSET.width() != 0 {
            return Err(EINVAL);
        }
        let wq = Wq::ZERO
            .with(Wq::WQ_SIGNATURE, self.wq_signature)
            .with(Wq::LOG_WQ_SZ, self.size.log_size)
            .with(Wq::LOG_WQ_STRIDE, self.size.log_stride)
            .with(Wq::LOG_WQ_PG_SZ, paging.log_page_size)
            .with(Wq::PAGE_OFFSET, paging.page_offset)
            .with(Wq::PD, self.pd.pdn())
            .with(Wq::DBR_ADDR, self.memory.dbr_addr());
        Ok(CreateRmp::default().with(CreateRmp::CONTEXT, ready_rmp(wq)))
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

#[derive(Clone)]
pub(crate) struct Srq {
    object: Arc<Object>,
    pub(crate) is_xrc: bool,
}

impl Srq {
    pub(crate) fn create(hca: &Hca, spec: SrqSpec) -> Result<Self, CmdError> {
        let (firmware, pas, is_xrc) = (&hca.firmware, spec.memory.pas.clone(), spec.xrc.is_some());
        let object = match &spec.xrc {
            Some((xrcd, cq)) => {
                let command = spec.create_xrc_srq(hca, xrcd, cq);
                Object::create(firmware, XRC_SRQ, &command, pas.as_deref(), spec)
            }
            None => Object::create(firmware, RMP, &spec.create_rmp()?, pas.as_deref(), spec),
        };
        let object = Arc::new(object?, GFP_KERNEL)?;
        Ok(Self { object, is_xrc })
    }

    pub(crate) fn srqn(&self) -> u32 {
        self.object.number
    }

    /// The limit watermark: fewer WQEs than this raise an event.
    pub(crate) fn query_lwm(&self) -> Result<u16> {
        let (cmd, srqn) = (&self.object.firmware.cmd, self.srqn());
        Ok(if self.is_xrc {
            let reply = cmd.exec(&QueryXrcSrq::default().with(QueryXrcSrq::XRC_SRQN, srqn))?;
            reply.get(QueryXrcSrqOut::CONTEXT).get(XrcSrqc::LWM)
        } else {
            let reply = cmd.exec(&QueryRmp::default().with(QueryRmp::RMPN, srqn))?;
            reply.get(QueryRmpOut::CONTEXT).get(Rmpc::WQ).get(Wq::LWM)
        })
    }

    pub(crate) fn arm(&self, lwm: u16) -> Result {
        let (cmd, srqn) = (&self.object.firmware.cmd, self.srqn());
        if self.is_xrc {
            let command = ArmXrcSrq::default()
                .with(ArmXrcSrq::OP_MOD, 1)
                .with(ArmXrcSrq::XRC_SRQN, srqn)
                .with(ArmXrcSrq::LWM, lwm);
            cmd.exec(&command)?;
        } else {
            let command = ModifyRmp::default()
                .with(ModifyRmp::RMPN, srqn)
                .with(ModifyRmp::RMP_STATE, RMP_READY)
                .with(ModifyRmp::MODIFY_LWM, true)
                .with(ModifyRmp::CONTEXT, ready_rmp(Wq::ZERO.with(Wq::LWM, lwm)));
            cmd.exec(&command)?;
        }
        Ok(())
    }
}
