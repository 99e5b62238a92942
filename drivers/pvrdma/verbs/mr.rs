// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions.

use super::{access_bits, context::Pd, Provider, User};
use crate::device::{formats::CreateMr, Backing, Kind, Object};
use io::{task::Caller, warn_limited};
use kernel::{page::PAGE_SIZE, prelude::*};
use rdma::{
    provider::{self, MrRange},
    Access,
};

pub(crate) struct Mr(Object);

impl provider::Mr<Provider> for Mr {
    fn get_dma_mr(provider: &Provider, pd: &Pd, access: Access) -> Result<Self> {
        const BUS_ADDRESSES: u32 = 1;

        if !access.within(Access::LOCAL_WRITE | Access::RELAXED_ORDERING) {
            return Err(EOPNOTSUPP);
        }
        let (pd, access) = (pd.0.handle, access_bits(access));
        let command = CreateMr {
            pd,
            access,
            flags: BUS_ADDRESSES,
            ..Default::default()
        };
        Object::create(&provider.device, Kind::Mr, &command, None).map(Self)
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
        if device.quirks.only_sends() && remote.into_iter().any(|right| access.contains(right)) {
            warn_limited!(
                device.pci,
                "{} is refused a region with remote rights: QEMU has only sends and receives\n",
                Caller::current()
            );
            return Err(EOPNOTSUPP);
        }
        let mut memory = user.umem_get(region.start, region.length, access)?;
        memory.find_best_page_shift(PAGE_SIZE, region.iova)?;
        let backing = Backing::pinned(&device.pci, memory, None)?;
        let (start, length) = device.quirks.region(region.iova, region.length);
        let command = CreateMr {
            start,
            length,
            directory: backing.directory,
            pd: pd.0.handle,
            access: access_bits(access),
            flags: 0,
            pages: backing.pages,
        };
        Object::create(device, Kind::Mr, &command, Some(backing)).map(Self)
    }

    fn keys(&self) -> (u32, u32) {
        self.0.details.into()
    }
}
