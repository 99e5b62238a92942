// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Ucontexts, each with its UAR, and PDs.

use super::{Provider, User};
use crate::device::{uar_range, HwObject, ObjectType};
use io::{
    mmio::{BarRange, Caching},
    table::Table,
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    provider,
    uverbs::{self, MmapRequest, Udata},
};

/// The right to a UAR.
struct UarIndex(Arc<Table<()>>, u32);

impl UarIndex {
    fn new(provider: &Provider) -> Result<Self> {
        let uars = &provider.uars;
        let free = (1..=provider.device.limit(ObjectType::Ucontext))
            .find(|&index| uars.with(index, |()| ()).is_none() && uars.insert(index, ()).is_ok());
        Ok(Self(uars.clone(), free.ok_or(ENOMEM)?))
    }
}

impl Drop for UarIndex {
    fn drop(&mut self) {
        self.0.remove(self.1);
    }
}

pub(crate) struct Ucontext {
    object: HwObject,
    uar: BarRange,
    _uar_index: UarIndex,
}

/// The handle of the ucontext that a new object belongs to.
pub(super) fn owner(user: Option<&User<'_>>) -> u32 {
    user.map_or(0, |user| user.ucontext.object.handle)
}

impl uverbs::Ucontext<Provider> for Ucontext {
    fn alloc_ucontext(provider: &Provider, data: &Udata<'_>) -> Result<Self> {
        let (device, uar_index) = (&provider.device, UarIndex::new(provider)?);
        let (uar, pfn) = uar_range(&device.pci, uar_index.1 as usize)?;
        let object = HwObject::create(device, ObjectType::Ucontext, &pfn, None)?;
        data.respond(&abi::pvrdma_alloc_ucontext_resp {
            qp_tab_size: device.caps.max_qp,
            reserved: 0,
        })?;
        Ok(Self {
            object,
            uar,
            _uar_index: uar_index,
        })
    }

    fn mmap(&self, _: &Provider, request: MmapRequest<'_>) -> Result {
        match request.pgoff() {
            0 => request.map(&self.uar, Caching::Uncached),
            _ => Err(EINVAL),
        }
    }
}

pub(crate) struct Pd(pub(super) HwObject);

impl provider::Pd<Provider> for Pd {
    fn alloc_pd(provider: &Provider, user: Option<User<'_>>) -> Result<Self> {
        let object = HwObject::create(
            &provider.device,
            ObjectType::Pd,
            &owner(user.as_ref()),
            None,
        )?;
        let response = abi::pvrdma_alloc_pd_resp {
            pdn: object.handle,
            reserved: 0,
        };
        user.map_or(Ok(()), |user| user.udata.respond(&response))?;
        Ok(Self(object))
    }
}
