// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! PDs and XRCDs. To the card, each is only a number.

use super::{Provider, User};
use crate::core::{Hca, Kind, Object};
use connectx::ifc::{GeneralCaps, Opcode};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    provider,
    uverbs::ioctl::{kind, Attr, AttrSpec, Attrs, Handle, Method, Out},
};

#[derive(Clone)]
pub(crate) struct Pd(Arc<Object>);

impl Pd {
    pub(super) fn new(hca: &Hca) -> Result<Self> {
        Ok(Self(Arc::new(
            Object::allocate(hca, Opcode::AllocPd, Opcode::DeallocPd)?,
            GFP_KERNEL,
        )?))
    }

    pub(super) fn number(&self) -> u32 {
        self.0.number()
    }
}

impl provider::Pd<Provider> for Pd {
    fn alloc_pd(device: &Provider, user: Option<User<'_>>) -> Result<Self> {
        let room = |_| device.hca.room_for_user(Kind::Pd);
        let _room = user.as_ref().map(room).transpose()?;
        let pd = Self::new(&device.hca)?;
        let response = abi::mlx5_ib_alloc_pd_resp { pdn: pd.number() };
        user.map_or(Ok(()), |user| user.udata.respond(&response))?;
        Ok(pd)
    }
}

const HANDLE: Attr<Handle<kind::Pd>> = Attr::handle(abi::MLX5_IB_ATTR_QUERY_PD_HANDLE);
const PDN: Attr<Out<u32>> = Attr::output(abi::MLX5_IB_ATTR_QUERY_PD_RESP_PDN);

/// Tells a process that imports a PD its number.
pub(super) struct QueryPd;

impl Method<Provider> for QueryPd {
    type Object = kind::Pd;

    const ID: u32 = abi::MLX5_IB_METHOD_PD_QUERY;
    const ATTRS: &'static [AttrSpec] = &[HANDLE.spec(), PDN.spec()];

    fn handle(_: &Provider, _: User<'_>, attrs: &Attrs<'_, Provider>) -> Result {
        attrs.output(PDN, &attrs.object(HANDLE)?.number())
    }
}

#[derive(Clone)]
pub(crate) struct Xrcd(Arc<Object>);

impl Xrcd {
    pub(super) fn new(hca: &Hca) -> Result<Self> {
        Ok(Self(Arc::new(
            Object::allocate(hca, Opcode::AllocXrcd, Opcode::DeallocXrcd)?,
            GFP_KERNEL,
        )?))
    }

    pub(super) fn number(&self) -> u32 {
        self.0.number()
    }
}

impl provider::Xrcd<Provider> for Xrcd {
    fn alloc_xrcd(device: &Provider) -> Result<Self> {
        device.require(GeneralCaps::XRC)?;
        Self::new(&device.hca)
    }
}
