// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues (CQs).

use super::{devx::Listing, quota::Owner, user_buf, IbDev, User};
use crate::{
    core::{
        hw::{self, CqSpec, CqeFormat, MiniCqeFormat},
        CqEvent, Hca, Resource, Subscription, WqMemory,
    },
    wq::{CqRing, KernelCq},
};
use connectx::ifc::GeneralCaps;
use core::mem::offset_of;
use kernel::{prelude::*, sync::Arc};
use rdma::{
    provider::{self, CqEvents, CqInitAttr, WcArray},
    Access,
};

/// What a QP needs of a CQ on which it completes.
#[derive(Clone)]
pub(super) struct CqRef {
    pub(super) hw: hw::Cq,
    /// Present for a kernel ULP.
    pub(super) kernel: Option<Arc<KernelCq>>,
    events: CqEvents,
}

impl CqRef {
    /// Wakes a kernel ULP for the WRs that the card will never complete.
    pub(super) fn flush(&self) {
        if let Some(kernel) = &self.kernel {
            kernel.request_flush();
            self.events.completed();
        }
    }

    fn kernel(&self) -> Result<&KernelCq> {
        self.kernel.as_deref().ok_or(EINVAL)
    }
}

pub(crate) struct Cq {
    _name: Option<Listing>,
    _events: Subscription,
    pub(super) shared: CqRef,
}

fn cqe_format(hca: &Hca, request: &abi::mlx5_ib_create_cq) -> Result<CqeFormat> {
    let is_wide = request.cqe_size == 128;
    let is_padded = u32::from(request.flags) & abi::MLX5_IB_CREATE_CQ_FLAGS_CQE_128B_PAD != 0;
    if is_padded && !(is_wide && hca.cap(GeneralCaps::CQE_128_ALWAYS)) {
        return Err(EOPNOTSUPP);
    }
    let compression = || {
        hca.require(if is_wide {
            GeneralCaps::CQE_COMPRESSION_128
        } else {
            GeneralCaps::CQE_COMPRESSION
        })?;
        match request.cqe_comp_res_format.into() {
            abi::MLX5_IB_CQE_RES_FORMAT_HASH => Ok(MiniCqeFormat::Hash),
            abi::MLX5_IB_CQE_RES_FORMAT_CSUM => Ok(MiniCqeFormat::Csum),
            abi::MLX5_IB_CQE_RES_FORMAT_CSUM_STRIDX => hca
                .require(GeneralCaps::MINI_CQE_RESP_STRIDE_INDEX)
                .map(|()| MiniCqeFormat::CsumStrideIndex),
            _ => Err(EINVAL),
        }
    };
    let compression = (request.cqe_comp_en != 0).then(compression).transpose()?;
    Ok(CqeFormat {
        is_padded,
        compression,
    })
}

fn create_for_user(device: &IbDev, attr: &CqInitAttr, user: &User<'_>) -> Result<hw::Cq> {
    let (hca, ucontext) = (&device.hca, user.ucontext);
    let request: abi::mlx5_ib_create_cq = user
        .udata
        .read(offset_of!(abi::mlx5_ib_create_cq, reserved0))?;
    if (request.reserved0, request.reserved1) != (0, 0) {
        return Err(EOPNOTSUPP);
    }
    // The library names no UAR only if it could get none.
    if request.flags == 0 {
        return Err(ENOMEM);
    }
    let other_flags = u32::from(request.flags) & !abi::MLX5_IB_CREATE_CQ_FLAGS_CQE_128B_PAD;
    if other_flags != abi::MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX {
        return Err(EOPNOTSUPP);
    }
    let size = hca
        .limits
        .size_cq(attr.cqe, request.cqe_size)
        .ok_or(EINVAL)?;
    let uar = ucontext.uars.find(request.uar_page_index.into())?;
    let (pas, paging) = user_buf::pin(user, request.buf_addr, size.bytes(), Access::LOCAL_WRITE)?;
    let spec = CqSpec {
        size,
        memory: WqMemory {
            pas: Some(pas),
            paging,
            db: Some(ucontext.db_pages.pin(user, request.db_addr)?),
        },
        uar: Some(uar),
        comp_vector: attr.comp_vector,
        ignore_overrun: attr.ignore_overrun,
        format: cqe_format(hca, &request)?,
    };
    let cq = (device.quota).create(Resource::Cq, Owner::Process, || hw::Cq::create(hca, spec))?;
    user.udata.respond(&abi::mlx5_ib_create_cq_resp {
        cqn: cq.cqn(),
        reserved: 0,
    })?;
    Ok(cq)
}

impl provider::Cq<IbDev> for Cq {
    fn create_cq(device: &IbDev, attr: CqInitAttr, user: Option<User<'_>>) -> Result<Self> {
        let hca = &device.hca;
        if attr.ignore_overrun {
            hca.require(GeneralCaps::CQ_OI)?;
        }
        let (cq, kernel) = match &user {
            Some(user) => (create_for_user(device, &attr, user)?, None),
            None => {
                let create = || CqRing::create(hca, attr.cqe, attr.comp_vector);
                let (cq, ring) = device.quota.create(Resource::Cq, Owner::Kernel, create)?;
                let kernel = KernelCq::new(hca, &device.mkeys.sig_mrs, cq.cqn(), ring)?;
                (cq, Some(kernel))
            }
        };
        let shared = CqRef {
            hw: cq,
            kernel: kernel.clone(),
            events: attr.events.clone(),
        };
        let events = attr.events;
        let handler = move |event| match event {
            CqEvent::Completion => {
                kernel.iter().for_each(|kernel| kernel.count_event());
                events.completed();
            }
            CqEvent::Error => events.failed(),
            CqEvent::CardDead => {
                if kernel.as_ref().is_some_and(|kernel| kernel.has_pending()) {
                    events.completed();
                }
            }
        };
        let devx = user.and_then(|user| user.ucontext.devx.as_ref());
        Ok(Self {
            _name: devx.map(|it| it.names.add_cq(&shared.hw)).transpose()?,
            _events: hca.notifier.cqs.subscribe(shared.hw.cqn(), handler)?,
            shared,
        })
    }

    fn cqe(&self) -> u32 {
        self.shared.hw.size().entries() - 1
    }

    fn resize_cq(&self, device: &IbDev, cqe: u32, user: User<'_>) -> Result {
        let hca = &device.hca;
        hca.require(GeneralCaps::CQ_RESIZE)?;
        let request: abi::mlx5_ib_resize_cq =
            user.udata.read(size_of::<abi::mlx5_ib_resize_cq>())?;
        if (request.reserved0, request.reserved1) != (0, 0) {
            return Err(EOPNOTSUPP);
        }
        let size = hca.limits.size_cq(cqe, request.cqe_size.into());
        let size = size
            .filter(|_| self.shared.kernel.is_none())
            .ok_or(EINVAL)?;
        self.shared.hw.resize(size, || {
            let (pas, paging) =
                user_buf::pin(&user, request.buf_addr, size.bytes(), Access::LOCAL_WRITE)?;
            Ok((pas, paging))
        })
    }

    fn modify_cq(&self, device: &IbDev, count: u16, period: u16) -> Result {
        device.hca.require(GeneralCaps::CQ_MODERATION)?;
        self.shared.hw.set_moderation(count, period)
    }

    fn poll_cq(&self, out: &mut WcArray<'_>) -> Result {
        self.shared.kernel().map(|kernel| kernel.poll(out))
    }

    fn req_notify_cq(&self, solicited_only: bool) -> Result<bool> {
        self.shared.kernel()?.arm(solicited_only);
        Ok(false)
    }
}
