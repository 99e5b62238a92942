// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues. The card has one kind of object for XRC, and another for the rest.

use super::{
    buffer::{Backing, UserRing},
    cq::CqLink,
    pd::{Pd, Xrcd},
    ucontext::NO_USER_INDEX,
    user_db::UserRecord,
    Provider, User,
};
use crate::{
    core::{Hca, Kind, Object, Subscription},
    wq::{QueueMemory, SharedQueue},
};
use connectx::{
    eqe::SrqEvent,
    ifc::{
        ArmXrcSrq, CreateRmp, CreateXrcSrq, GeneralCaps, ModifyRmp, Opcode, QueryRmp, QueryRmpOut,
        QueryXrcSrq, QueryXrcSrqOut, Rmpc, Wq, XrcSrqc,
    },
    wq::{WqLimits, WqSize},
    wqe::DS,
    Layout,
};
use core::mem::offset_of;
use kernel::{prelude::*, sync::Arc};
use rdma::{
    provider::{self, RecvWrList, SrqAttr, SrqInitAttr},
    Access, Event,
};

const RMP_READY: u8 = 1;

struct Resources {
    backing: Backing,
    pd: Pd,
    xrc: Option<(Xrcd, CqLink)>,
}

/// What a process's library chooses.
struct UserOptions {
    signatures: bool,
    user_index: u32,
}

const KERNEL_OPTIONS: UserOptions = UserOptions {
    signatures: false,
    user_index: NO_USER_INDEX,
};

/// What a QP needs of the queue from which it receives.
#[derive(Clone)]
pub(super) struct SrqLink {
    object: Arc<Object<Resources>>,
    /// Present for a kernel user.
    pub(super) queue: Option<Arc<SharedQueue>>,
}

pub(crate) struct Srq {
    _events: Subscription,
    pub(super) link: SrqLink,
    shape: WqSize,
    pieces: u32,
}

impl Resources {
    fn plain_command(&self, shape: WqSize, options: &UserOptions) -> CreateRmp {
        let paging = self.backing.paging();
        let ring = Wq::ZERO
            .with(Wq::WQ_SIGNATURE, options.signatures)
            .with(Wq::LOG_WQ_SZ, shape.log_size)
            .with(Wq::LOG_WQ_STRIDE, shape.log_stride)
            .with(Wq::LOG_WQ_PG_SZ, paging.log_page_size)
            .with(Wq::PAGE_OFFSET, paging.page_offset)
            .with(Wq::PD, self.pd.number())
            .with(Wq::DBR_ADDR, self.backing.record_address());
        let context = Rmpc::ZERO.with(Rmpc::STATE, RMP_READY).with(Rmpc::WQ, ring);
        CreateRmp::default().with(CreateRmp::CONTEXT, context)
    }

    fn xrc_command(
        &self,
        hca: &Hca,
        shape: WqSize,
        options: &UserOptions,
        xrc: &(Xrcd, CqLink),
    ) -> CreateXrcSrq {
        let (paging, record) = (self.backing.paging(), self.backing.record_address());
        let has_index = hca.caps.general.get(GeneralCaps::CQE_VERSION) > 0;
        let context = XrcSrqc::ZERO
            .with(XrcSrqc::WQ_SIGNATURE, options.signatures)
            .with(XrcSrqc::LOG_XRC_SRQ_SIZE, shape.log_size)
            .with(XrcSrqc::LOG_RQ_STRIDE, shape.log_stride - DS.ilog2() as u8)
            .with(XrcSrqc::LOG_PAGE_SIZE, paging.log_page_size)
            .with(XrcSrqc::PAGE_OFFSET, paging.page_offset)
            .with(XrcSrqc::PD, self.pd.number())
            .with(XrcSrqc::XRCD, xrc.0.number())
            .with(XrcSrqc::CQN, xrc.1.number())
            .with(
                XrcSrqc::USER_INDEX,
                if has_index { options.user_index } else { 0 },
            )
            .with(XrcSrqc::DB_RECORD_ADDR_H, (record >> 32) as u32)
            .with(XrcSrqc::DB_RECORD_ADDR_L, record as u32 >> 2);
        CreateXrcSrq::default().with(CreateXrcSrq::CONTEXT, context)
    }
}

impl SrqLink {
    fn new(hca: &Hca, shape: WqSize, resources: Resources, options: &UserOptions) -> Result<Self> {
        let queue = match &resources.backing {
            Backing::Kernel(memory) => Some(SharedQueue::new(memory.clone(), shape)?),
            _ => None,
        };
        let destroy = if resources.xrc.is_some() {
            Opcode::DestroyXrcSrq
        } else {
            Opcode::DestroyRmp
        };
        let object = Object::create(hca, destroy, resources, |resources| match &resources.xrc {
            Some(xrc) => resources
                .backing
                .exec(hca, &resources.xrc_command(hca, shape, options, xrc)),
            None => resources
                .backing
                .exec(hca, &resources.plain_command(shape, options)),
        })?;
        Ok(Self {
            object: Arc::new(object, GFP_KERNEL)?,
            queue,
        })
    }

    /// A queue to which nothing is ever posted.
    pub(super) fn filler(
        hca: &Hca,
        limits: &WqLimits,
        pd: &Pd,
        xrc: Option<(Xrcd, CqLink)>,
    ) -> Result<Self> {
        let shape = limits.size_srq(1, 1).ok_or(EINVAL)?;
        let backing = Backing::Kernel(QueueMemory::new(hca, shape.bytes())?);
        let link = Self::new(
            hca,
            shape,
            Resources {
                backing,
                pd: pd.clone(),
                xrc,
            },
            &KERNEL_OPTIONS,
        )?;
        Ok(Self {
            queue: None,
            ..link
        })
    }

    pub(super) fn number(&self) -> u32 {
        self.object.number()
    }

    pub(super) fn is_xrc(&self) -> bool {
        self.object.resources().xrc.is_some()
    }
}

fn pin(user: &User<'_>, shape: WqSize, is_xrc: bool) -> Result<(Backing, UserOptions)> {
    let data: abi::mlx5_ib_create_srq = user
        .udata
        .read(offset_of!(abi::mlx5_ib_create_srq, reserved0))?;
    if data.flags & !abi::MLX5_SRQ_FLAG_SIGNATURE != 0 || data.reserved0 != 0 || data.reserved1 != 0
    {
        return Err(EOPNOTSUPP);
    }
    let options = UserOptions {
        signatures: data.flags != 0,
        user_index: if is_xrc {
            user.ucontext.user_index(data.uidx)?
        } else {
            NO_USER_INDEX
        },
    };
    let ring = UserRing::pin(user, data.buf_addr, shape.bytes(), Access::NONE)?;
    // An RMP's field is one bit short of a page.
    if !is_xrc && ring.paging.page_offset >> Wq::PAGE_OFFSET.width() != 0 {
        return Err(EINVAL);
    }
    Ok((
        Backing::User(Some(ring), UserRecord::pin(user, data.db_addr)?),
        options,
    ))
}

impl provider::Srq<Provider> for Srq {
    fn create_srq(
        device: &Provider,
        request: SrqInitAttr<'_, Provider>,
        user: Option<User<'_>>,
    ) -> Result<Self> {
        let (hca, pieces) = (&device.hca, request.attr.max_sge);
        let shape = device
            .limits
            .size_srq(request.attr.max_wr, pieces)
            .ok_or(EINVAL)?;
        let xrc = request
            .xrc
            .map(|(xrcd, cq)| (xrcd.clone(), cq.link.clone()));
        let room = |_| hca.room_for_user(Kind::Srq);
        let _room = user.as_ref().map(room).transpose()?;
        let (backing, options) = match &user {
            Some(user) => pin(user, shape, xrc.is_some())?,
            None if xrc.is_some() => return Err(EOPNOTSUPP),
            None => (
                Backing::Kernel(QueueMemory::new(hca, shape.bytes())?),
                KERNEL_OPTIONS,
            ),
        };
        let link = SrqLink::new(
            hca,
            shape,
            Resources {
                backing,
                pd: request.pd.clone(),
                xrc,
            },
            &options,
        )?;
        let response = abi::mlx5_ib_create_srq_resp {
            srqn: link.number(),
            reserved: 0,
        };
        user.map_or(Ok(()), |user| user.udata.respond(&response))?;
        let events = request.events;
        let handler = move |event| match event {
            SrqEvent::RqLimit => events.raise(Event::SrqLimitReached),
            SrqEvent::CatasError => events.raise(Event::SrqErr),
        };
        Ok(Self {
            _events: hca.events.on_srq(link.number(), handler)?,
            link,
            shape,
            pieces,
        })
    }

    fn srq_num(&self) -> u32 {
        self.link.number()
    }

    fn max_wr(&self) -> u32 {
        self.shape.entries() - 1
    }

    fn query_srq(&self, device: &Provider) -> Result<SrqAttr> {
        let (hca, number) = (&device.hca, self.link.number());
        let limit = if self.link.is_xrc() {
            let reply = hca.exec(&QueryXrcSrq::default().with(QueryXrcSrq::XRC_SRQN, number))?;
            reply.get(QueryXrcSrqOut::CONTEXT).get(XrcSrqc::LWM)
        } else {
            let reply = hca.exec(&QueryRmp::default().with(QueryRmp::RMPN, number))?;
            reply.get(QueryRmpOut::CONTEXT).get(Rmpc::WQ).get(Wq::LWM)
        };
        Ok(SrqAttr {
            max_wr: self.max_wr(),
            max_sge: self.pieces,
            srq_limit: limit.into(),
        })
    }

    fn modify_srq(&self, device: &Provider, limit: u32) -> Result {
        if limit > self.max_wr() {
            return Err(EINVAL);
        }
        let (hca, number, limit) = (&device.hca, self.link.number(), limit.try_into()?);
        if self.link.is_xrc() {
            let command = ArmXrcSrq::default()
                .with(ArmXrcSrq::OP_MOD, 1)
                .with(ArmXrcSrq::XRC_SRQN, number);
            hca.exec(&command.with(ArmXrcSrq::LWM, limit))?;
        } else {
            let ring = Wq::ZERO.with(Wq::LWM, limit);
            let command = ModifyRmp::default()
                .with(ModifyRmp::RMPN, number)
                .with(ModifyRmp::RMP_STATE, RMP_READY)
                .with(ModifyRmp::MODIFY_LWM, true)
                .with(
                    ModifyRmp::CONTEXT,
                    Rmpc::ZERO.with(Rmpc::STATE, RMP_READY).with(Rmpc::WQ, ring),
                );
            hca.exec(&command)?;
        }
        Ok(())
    }

    fn post_srq_recv(&self, requests: &mut RecvWrList<'_>) -> Result {
        self.link.queue.as_ref().ok_or(EINVAL)?.post(requests)
    }
}
