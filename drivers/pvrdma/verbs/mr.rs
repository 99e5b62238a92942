// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions (MRs).

use super::{access_bits, ucontext::Pd, Provider, User};
use crate::device::{formats::CreateMr, HwObject, ObjectType, PageDir};
use io::{task::Caller, warn_limited};
use kernel::{page::PAGE_SIZE, prelude::*};
use rdma::{
    provider::{self, MrRange},
    Access,
};

pub(crate) struct Mr(HwObject);

impl provider::Mr<Provider> for Mr {
    fn get_dma_mr(provider: &Provider, pd: &Pd, access: Access) -> Result<Self> {
        const DMA_MR: u32 = 1;

        if !access.within(Access::LOCAL_WRITE | Access::RELAXED_ORDERING) {
            return Err(EOPNOTSUPP);
        }
        let (pd, access) = (pd.0.handle, access_bits(access));
        let command = CreateMr {
            pd,
            access,
            flags: DMA_MR,
            ..Default::default()
        };
        HwObject::create(&provider.device, ObjectType::Mr, &command, None).map(Self)
    }

    fn reg_user_mr(
        provider: &Provider,
        pd: &Pd,
        region: MrRange,
        access: Access,
        user: User<'_>,
    ) -> Result<Self> {
        let device = &provider.device;
        if !(1..=device.caps.max_mr_size).contains(&region.length) {
            return Err(EINVAL);
        }
        // Processes post past the kernel, so this is the one place to stop them from losing data.
        let remote = [
            Access::REMOTE_WRITE,
            Access::REMOTE_READ,
            Access::REMOTE_ATOMIC,
        ];
        if device.quirks.only_sends() && remote.into_iter().any(|flag| access.contains(flag)) {
            warn_limited!(
                device.pci,
                "{} is refused an MR with remote access: QEMU has only sends and receives\n",
                Caller::current()
            );
            return Err(EOPNOTSUPP);
        }
        let mut umem = user.umem_get(region.start, region.length, access)?;
        umem.find_best_page_shift(PAGE_SIZE, region.iova)?;
        let page_dir = PageDir::pinned(&device.pci, umem, None)?;
        let (start, length) = device.quirks.region(region.iova, region.length);
        let command = CreateMr {
            start,
            length,
            pdir_dma: page_dir.pdir_dma,
            pd: pd.0.handle,
            access: access_bits(access),
            flags: 0,
            pages: page_dir.pages,
        };
        HwObject::create(device, ObjectType::Mr, &command, Some(page_dir)).map(Self)
    }

    fn keys(&self) -> (u32, u32) {
        self.0.details.into()
    }
}
