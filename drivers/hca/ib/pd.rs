// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Protection domains and XRC domains. To the card, each is only a number.

use super::{Provider, User};
use crate::core::{Hca, Kind, Object};
use connectx::ifc::{GeneralCaps, Opcode};
use kernel::{prelude::*, sync::Arc};
use rdma::{provider, uverbs::ioctl};

const NUMBER: ioctl::Attribute = ioctl::Attribute::Output {
    id: ioctl::DRIVER + 1,
    least: size_of::<u32>() as u16,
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
    const QUERY_REPLY: Option<ioctl::Attribute> = Some(NUMBER);

    fn alloc_pd(device: &Provider, user: Option<User<'_>>) -> Result<Self> {
        let room = |_| device.hca.room_for_user(Kind::Pd);
        let _room = user.as_ref().map(room).transpose()?;
        let pd = Self::new(&device.hca)?;
        user.map_or(Ok(()), |user| user.udata.respond(&pd.number()))?;
        Ok(pd)
    }

    fn query(&self, call: &ioctl::Call<'_>) -> Result {
        call.output(NUMBER, &self.number())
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
