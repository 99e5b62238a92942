// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues (SRQs).

use super::{
    devx::Listing,
    mr::{UserWq, UserWqs, WqListing, WqeSource},
    quota::Owner,
    user_buf, IbDev, User,
};
use crate::{
    core::{
        hw::{self, SrqKind, SrqSpec, NO_USER_INDEX},
        Resource, Subscription, WqMemory,
    },
    wq::KernelSrq,
};
use connectx::{eqe::SrqEvent, ifc::GeneralCaps, wq::WqSize};
use core::mem::offset_of;
use kernel::{prelude::*, sync::Arc};
use rdma::{
    provider::{self, RecvWrList, SrqAttr, SrqInitAttr, SrqType},
    umem::Umem,
    Access, Event,
};

/// What a QP needs of the SRQ from which it receives.
#[derive(Clone)]
pub(super) struct SrqRef {
    pub(super) hw: hw::Srq,
    /// Present for a kernel ULP.
    pub(super) kernel: Option<Arc<KernelSrq>>,
}

pub(crate) struct Srq {
    _name: Option<Listing>,
    _events: Subscription,
    _listing: Option<WqListing>,
    pub(super) shared: SrqRef,
    size: WqSize,
    max_sge: u32,
}

fn kind(device: &IbDev, srq_type: SrqType<'_, IbDev>) -> Result<SrqKind> {
    Ok(match srq_type {
        SrqType::Basic => SrqKind::Rmp,
        SrqType::Xrc { xrcd, cq } => SrqKind::Xrc {
            xrcd: xrcd.clone(),
            cq: cq.shared.hw.clone(),
        },
        SrqType::TagMatching { max_num_tags, cq } => {
            device.hca.require(GeneralCaps::TAG_MATCHING)?;
            // The list always has one entry that is free.
            let log_list_size = max_num_tags.checked_ilog2().ok_or(EINVAL)? as u8 + 1;
            if log_list_size > device.hca.cap(GeneralCaps::LOG_TAG_MATCHING_LIST_SZ) {
                return Err(EINVAL);
            }
            SrqKind::TagMatching {
                log_list_size,
                cq: cq.shared.hw.clone(),
            }
        }
    })
}

/// Adds to `spec` what a process's library has chosen, and returns the buffer.
fn read_request(user: &User<'_>, spec: &mut SrqSpec) -> Result<Arc<Umem>> {
    let request: abi::mlx5_ib_create_srq = user
        .udata
        .read(offset_of!(abi::mlx5_ib_create_srq, reserved0))?;
    let unknown_flags = request.flags & !abi::MLX5_SRQ_FLAG_SIGNATURE;
    if (unknown_flags, request.reserved0, request.reserved1) != (0, 0, 0) {
        return Err(EOPNOTSUPP);
    }
    spec.wq_signature = request.flags != 0;
    if !matches!(spec.kind, SrqKind::Rmp) {
        spec.user_index = user.ucontext.user_index(request.uidx)?;
    }
    let (pas, paging) = user_buf::pin(user, request.buf_addr, spec.size.bytes(), Access::NONE)?;
    spec.memory = WqMemory {
        pas: Some(pas.clone()),
        paging,
        db: Some(user.ucontext.db_pages.pin(user, request.db_addr)?),
    };
    Ok(pas)
}

impl provider::Srq<IbDev> for Srq {
    fn create_srq(
        device: &IbDev,
        init: SrqInitAttr<'_, IbDev>,
        user: Option<User<'_>>,
    ) -> Result<Self> {
        let (hca, max_sge) = (&device.hca, init.attr.max_sge);
        let size = hca
            .limits
            .size_srq(init.attr.max_wr, max_sge)
            .ok_or(EINVAL)?;
        let mut spec = SrqSpec {
            size,
            memory: WqMemory::default(),
            pd: init.pd.hw.clone(),
            kind: kind(device, init.srq_type)?,
            wq_signature: false,
            user_index: NO_USER_INDEX,
        };
        let (buffer, kernel) = match &user {
            Some(user) => (Some(read_request(user, &mut spec)?), None),
            None if !matches!(spec.kind, SrqKind::Rmp) => return Err(EOPNOTSUPP),
            None => {
                let buffer = hca.alloc_wq_buffer(size.bytes())?;
                spec.memory = (&buffer).into();
                (None, Some(KernelSrq::new(buffer, size)?))
            }
        };
        let create = || hw::Srq::create(hca, spec);
        let srq = device
            .quota
            .create(Resource::Srq, Owner::of(&user), create)?;
        let response = abi::mlx5_ib_create_srq_resp {
            srqn: srq.srqn(),
            reserved: 0,
        };
        let devx = user.as_ref().and_then(|user| user.ucontext.devx.as_ref());
        user.map_or(Ok(()), |user| user.udata.respond(&response))?;
        let list = |(wqs, buffer): (&UserWqs, _)| {
            let rq = Some((UserWq { offset: 0, size }, true));
            wqs.add_srq(
                srq.srqn(),
                WqeSource {
                    buffer,
                    pdn: init.pd.pdn(),
                    sq: None,
                    rq,
                },
            )
        };
        let _listing = device.mkeys.user_wqs().zip(buffer).map(list).transpose()?;
        let events = init.events;
        let handler = move |event| match event {
            SrqEvent::RqLimit => events.raise(Event::SrqLimitReached),
            SrqEvent::CatasError => events.raise(Event::SrqErr),
        };
        Ok(Self {
            _name: devx.map_or(Ok(None), |it| it.names.add_srq(&srq))?,
            _events: hca.notifier.srqs.subscribe(srq.srqn(), handler)?,
            _listing,
            shared: SrqRef { hw: srq, kernel },
            size,
            max_sge,
        })
    }

    fn srq_num(&self) -> u32 {
        self.shared.hw.srqn()
    }

    fn max_wr(&self) -> u32 {
        self.size.entries() - 1
    }

    fn query_srq(&self, _device: &IbDev) -> Result<SrqAttr> {
        Ok(SrqAttr {
            max_wr: self.max_wr(),
            max_sge: self.max_sge,
            srq_limit: self.shared.hw.query_lwm()?.into(),
        })
    }

    fn modify_srq(&self, _device: &IbDev, limit: u32) -> Result {
        if limit > self.max_wr() {
            return Err(EINVAL);
        }
        self.shared.hw.arm(limit.try_into()?)
    }

    fn post_srq_recv(&self, wrs: &mut RecvWrList<'_>) -> Result {
        self.shared.kernel.as_ref().ok_or(EINVAL)?.post(wrs)
    }
}
