// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A process's context with its doorbell page, and protection domains.

use super::{Provider, User};
use crate::device::{doorbell_page, Kind, Object};
use io::{
    mmio::{BarRange, Caching},
    table::Table,
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    provider,
    uverbs::{self, MmapRequest, Udata},
};

/// The right to a doorbell page.
struct Claim(Arc<Table<()>>, u32);

impl Claim {
    fn new(provider: &Provider) -> Result<Self> {
        let pages = &provider.doorbell_pages;
        let free = (1..=provider.device.limit(Kind::Context))
            .find(|&page| pages.with(page, |()| ()).is_none() && pages.insert(page, ()).is_ok());
        Ok(Self(pages.clone(), free.ok_or(ENOMEM)?))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.remove(self.1);
    }
}

pub(crate) struct Context {
    object: Object,
    doorbells: BarRange,
    _claim: Claim,
}

/// The handle of the context that a new object belongs to.
pub(super) fn owner(user: Option<&User<'_>>) -> u32 {
    user.map_or(0, |user| user.ucontext.object.handle)
}

impl uverbs::Ucontext<Provider> for Context {
    fn alloc_ucontext(provider: &Provider, data: &Udata<'_>) -> Result<Self> {
        let (device, claim) = (&provider.device, Claim::new(provider)?);
        let (doorbells, frame) = doorbell_page(&device.pci, claim.1 as usize)?;
        let object = Object::create(device, Kind::Context, &frame, None)?;
        data.respond(&abi::pvrdma_alloc_ucontext_resp {
            qp_tab_size: device.caps.max_qp,
            reserved: 0,
        })?;
        Ok(Self {
            object,
            doorbells,
            _claim: claim,
        })
    }

    fn mmap(&self, _: &Provider, request: MmapRequest<'_>) -> Result {
        match request.pgoff() {
            0 => request.map(&self.doorbells, Caching::Uncached),
            _ => Err(EINVAL),
        }
    }
}

pub(crate) struct Pd(pub(super) Object);

impl provider::Pd<Provider> for Pd {
    fn alloc_pd(provider: &Provider, user: Option<User<'_>>) -> Result<Self> {
        let object = Object::create(&provider.device, Kind::Pd, &owner(user.as_ref()), None)?;
        let response = abi::pvrdma_alloc_pd_resp {
            pdn: object.handle,
            reserved: 0,
        };
        user.map_or(Ok(()), |user| user.udata.respond(&response))?;
        Ok(Self(object))
    }
}
