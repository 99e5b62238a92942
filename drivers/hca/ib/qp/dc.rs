// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The dynamically connected transport (DC), with which a few QPs reach any number of peers.
//!
//! An initiator (DCI) is an ordinary QP whose WQEs carry their address. A target (DCT) is an object
//! of its own, which receives through an SRQ, and which the card first hears of at RTR.

use super::modify::atomic_mode;
use crate::{
    core::{
        hw::{self, DctParams, DctSpec, SrqKind},
        Resource,
    },
    ib::{ah::encode_path, quota::Owner, IbDev, User},
};
use connectx::ifc::{AtomicCaps, GeneralCaps};
use core::mem::offset_of;
use kernel::{
    prelude::*,
    sync::{new_mutex, Mutex},
};
use rdma::{
    provider::QpInitAttr, Access, AhAttr, GlobalRoute, Mtu, QpAttr, QpAttrMask as Mask,
    QpCreateFlags, QpState,
};

enum DctState {
    Reset,
    Init(DctParams),
    Rtr(hw::Dct),
}

pub(super) struct Dct {
    state: Pin<KBox<Mutex<DctState>>>,
    spec: DctSpec,
}

impl Dct {
    pub(super) fn new(
        device: &IbDev,
        init: &QpInitAttr<'_, IbDev>,
        request: &abi::mlx5_ib_create_qp,
        user: &User<'_>,
    ) -> Result<Self> {
        const KNOWN_FLAGS: u32 = abi::MLX5_QP_FLAG_TYPE_DCT | abi::MLX5_QP_FLAG_SCATTER_CQE;

        if request.flags & !KNOWN_FLAGS != 0 || init.create_flags != QpCreateFlags::NONE {
            return Err(EOPNOTSUPP);
        }
        let srq = init.srq.map(|srq| &srq.shared.hw);
        let spec = DctSpec {
            pd: init.pd.ok_or(EINVAL)?.hw.clone(),
            srq: srq
                .filter(|it| !matches!(it.kind(), SrqKind::Xrc { .. }))
                .ok_or(EINVAL)?
                .clone(),
            cq: init.recv_cq.ok_or(EINVAL)?.shared.hw.clone(),
            access_key: request.access_key(),
            user_index: user.ucontext.user_index(request.uidx)?,
            scatter: request.flags & abi::MLX5_QP_FLAG_SCATTER_CQE != 0
                && device.hca.cap(GeneralCaps::SCTR_DATA_CQE),
        };
        user.udata
            .respond(&abi::mlx5_ib_create_qp_resp::default())?;
        Ok(Self {
            state: KBox::pin_init(new_mutex!(DctState::Reset), GFP_KERNEL)?,
            spec,
        })
    }

    pub(super) fn modify(&self, device: &IbDev, attr: &QpAttr, user: &User<'_>) -> Result {
        let has = |required| attr.has_exactly(Mask::STATE | required, Mask::NONE);
        let state = &mut *self.state.lock();
        *state = match (&*state, attr.qp_state) {
            (DctState::Reset, Some(QpState::Init))
                if has(Mask::ACCESS_FLAGS | Mask::PKEY_INDEX | Mask::PORT) =>
            {
                DctState::Init(init_params(device, attr)?)
            }
            (DctState::Init(params), Some(QpState::Rtr))
                if has(Mask::MIN_RNR_TIMER | Mask::AV | Mask::PATH_MTU) =>
            {
                DctState::Rtr(self.start(device, *params, attr, user)?)
            }
            _ => return Err(EINVAL),
        };
        Ok(())
    }

    /// Makes the card's object, and tells the library its number.
    fn start(
        &self,
        device: &IbDev,
        params: DctParams,
        attr: &QpAttr,
        user: &User<'_>,
    ) -> Result<hw::Dct> {
        type Response = abi::mlx5_ib_modify_qp_resp;

        if user.udata.outlen() < offset_of!(Response, ece_options) {
            return Err(EINVAL);
        }
        let path = encode_path(device, &attr.ah_attr.ok_or(EINVAL)?)?;
        let params = DctParams {
            min_rnr_nak: attr.min_rnr_timer.ok_or(EINVAL)?,
            mtu: attr.path_mtu.ok_or(EINVAL)? as u8,
            tclass: path.tclass,
            flow_label: path.flow_label,
            my_addr_index: path.src_addr_index,
            hop_limit: path.hop_limit,
            eth_prio: path.eth_prio,
            ..params
        };
        let create = || hw::Dct::create(&device.hca, self.spec.clone(), params);
        let dct = device.quota.create(Resource::Qp, Owner::Process, create)?;
        user.udata.respond(&Response {
            response_length: user.udata.outlen().min(size_of::<Response>()) as u32,
            dctn: dct.dctn(),
            ..Default::default()
        })?;
        Ok(dct)
    }

    /// It has a number only from RTR on, and then keeps it.
    pub(super) fn dctn(&self) -> Result<u32> {
        match &*self.state.lock() {
            DctState::Rtr(dct) => Ok(dct.dctn()),
            _ => Err(EINVAL),
        }
    }

    pub(super) fn query(&self) -> Result<QpAttr> {
        let DctState::Rtr(dct) = &*self.state.lock() else {
            return Err(EINVAL);
        };
        let params = dct.query()?;
        let grh = GlobalRoute {
            flow_label: params.flow_label,
            sgid_index: params.my_addr_index,
            hop_limit: params.hop_limit,
            traffic_class: params.tclass,
            ..GlobalRoute::default()
        };
        Ok(QpAttr {
            qp_state: Some(QpState::Rtr),
            qp_access_flags: Some(
                Access::REMOTE_READ.when(params.remote_read)
                    | Access::REMOTE_WRITE.when(params.remote_write)
                    | Access::REMOTE_ATOMIC.when(params.remote_atomic),
            ),
            port_num: Some(params.port.into()),
            pkey_index: Some(params.pkey_index),
            min_rnr_timer: Some(params.min_rnr_nak),
            path_mtu: Mtu::from_raw(params.mtu.into()),
            ah_attr: Some(AhAttr {
                port: params.port.into(),
                grh: Some(grh),
                ..AhAttr::default()
            }),
            ..QpAttr::default()
        })
    }
}

fn init_params(device: &IbDev, attr: &QpAttr) -> Result<DctParams> {
    let access = attr.qp_access_flags.ok_or(EINVAL)?;
    let remote_atomic = access.contains(Access::REMOTE_ATOMIC);
    let mode = || atomic_mode(&device.hca, AtomicCaps::ATOMIC_SIZE_DC);
    Ok(DctParams {
        port: device.port(attr.port_num.ok_or(EINVAL)?)?.hw.number,
        pkey_index: attr
            .pkey_index
            .filter(|&it| it < device.node.pkey_tbl_len)
            .ok_or(EINVAL)?,
        remote_read: access.contains(Access::REMOTE_READ),
        remote_write: access.contains(Access::REMOTE_WRITE),
        remote_atomic,
        atomic_mode: remote_atomic.then(mode).transpose()?.unwrap_or(0),
        counter_set_id: device.q_counter.as_ref().map_or(0, hw::QCounter::id),
        ..DctParams::default()
    })
}
