// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Protection domains (PDs) and XRC domains (XRCDs).

use super::{devx::Listing, quota::Owner, IbDev, User};
use crate::core::{
    hw::{self, Xrcd},
    Resource,
};
use connectx::ifc::GeneralCaps;
use core::ops::Deref;
use kernel::prelude::*;
use rdma::{
    provider,
    uverbs::ioctl::{kind, Attr, AttrSpec, Attrs, Handle, Method, Out},
};

pub(crate) struct Pd {
    _name: Option<Listing>,
    pub(super) hw: hw::Pd,
}

impl Deref for Pd {
    type Target = hw::Pd;

    fn deref(&self) -> &hw::Pd {
        &self.hw
    }
}

impl provider::Pd<IbDev> for Pd {
    fn alloc_pd(device: &IbDev, user: Option<User<'_>>) -> Result<Self> {
        let devx = user.as_ref().and_then(|user| user.ucontext.devx.as_ref());
        let alloc = || hw::Pd::alloc_for(&device.hca, devx.map(|it| &it.uctx));
        let pd = device.quota.create(Resource::Pd, Owner::of(&user), alloc)?;
        let response = abi::mlx5_ib_alloc_pd_resp { pdn: pd.pdn() };
        user.map_or(Ok(()), |user| user.udata.respond(&response))?;
        Ok(Self {
            _name: devx.map(|it| it.names.add_pd(&pd)).transpose()?,
            hw: pd,
        })
    }
}

const HANDLE: Attr<Handle<kind::Pd>> = Attr::handle(abi::MLX5_IB_ATTR_QUERY_PD_HANDLE);
const PDN: Attr<Out<u32>> = Attr::output(abi::MLX5_IB_ATTR_QUERY_PD_RESP_PDN);

/// Tells a process that imports a PD its number.
pub(super) struct QueryPd;

impl Method<IbDev> for QueryPd {
    type Object = kind::Pd;

    const ID: u32 = abi::MLX5_IB_METHOD_PD_QUERY;
    const ATTRS: &'static [AttrSpec] = &[HANDLE.spec(), PDN.spec()];

    fn handle(_: &IbDev, _: User<'_>, attrs: &Attrs<'_, IbDev>) -> Result {
        attrs.output(PDN, &attrs.object(HANDLE)?.pdn())
    }
}

impl provider::Xrcd<IbDev> for Xrcd {
    fn alloc_xrcd(device: &IbDev) -> Result<Self> {
        device.hca.require(GeneralCaps::XRC)?;
        Self::alloc(&device.hca)
    }
}
