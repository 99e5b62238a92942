// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device memory (DM), which UCX uses to send short messages without a read over PCIe.

use super::{mmap::DM_ENTRIES, IbDev, User};
use crate::core::hw::Memic;
use io::mmio::{BarRange, Caching};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    provider,
    uverbs::{
        ioctl::{kind, Attr, AttrSpec, Attrs, Const, Handle, Method, Out},
        MmapEntry, MmapHandle,
    },
};

/// The memory stays until its last mapping and its last MR have gone.
impl MmapEntry for Memic {
    fn mapping(&self) -> (&BarRange, Caching) {
        (&self.range, Caching::WriteCombined)
    }
}

pub(crate) struct Dm {
    entry: MmapHandle<Memic>,
    memic: Arc<Memic>,
    length: u64,
}

impl Dm {
    pub(super) fn memic(&self) -> &Arc<Memic> {
        &self.memic
    }

    fn describe(
        &self,
        attrs: &Attrs<'_, IbDev>,
        offset: Attr<Out<u64>>,
        page: Attr<Out<u16>>,
    ) -> Result {
        attrs.output(offset, &(self.memic.offset as u64))?;
        attrs.output(page, &(self.entry.pgoff() as u16))
    }
}

const TYPE: Attr<Const> = Attr::constant(abi::MLX5_IB_ATTR_ALLOC_DM_REQ_TYPE).optional();
const START_OFFSET: Attr<Out<u64>> = Attr::output(abi::MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET);
const PAGE_INDEX: Attr<Out<u16>> =
    Attr::output(abi::MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX).optional();

impl provider::Dm<IbDev> for Dm {
    const ALLOC_ATTRS: &'static [AttrSpec] = &[TYPE.spec(), START_OFFSET.spec(), PAGE_INDEX.spec()];

    fn alloc_dm(
        device: &IbDev,
        length: u64,
        log_alignment: u32,
        user: User<'_>,
        attrs: &Attrs<'_, IbDev>,
    ) -> Result<Self> {
        // The other types are for steering Ethernet in software.
        if attrs.is_present(TYPE) && attrs.constant(TYPE)? != abi::MLX5_IB_UAPI_DM_TYPE_MEMIC.into()
        {
            return Err(EOPNOTSUPP);
        }
        let window = device.memic.as_ref().ok_or(EOPNOTSUPP)?;
        let memic = Arc::new(window.alloc(length, log_alignment)?, GFP_KERNEL)?;
        let entry = user.mmap_entry_insert(DM_ENTRIES, memic.clone())?;
        let dm = Self {
            entry,
            memic,
            length,
        };
        dm.describe(attrs, START_OFFSET, PAGE_INDEX).map(|()| dm)
    }
}

const QUERY_HANDLE: Attr<Handle<kind::Dm>> = Attr::handle(abi::MLX5_IB_ATTR_QUERY_DM_REQ_HANDLE);
const QUERY_START_OFFSET: Attr<Out<u64>> =
    Attr::output(abi::MLX5_IB_ATTR_QUERY_DM_RESP_START_OFFSET);
const QUERY_PAGE_INDEX: Attr<Out<u16>> = Attr::output(abi::MLX5_IB_ATTR_QUERY_DM_RESP_PAGE_INDEX);
const QUERY_LENGTH: Attr<Out<u64>> = Attr::output(abi::MLX5_IB_ATTR_QUERY_DM_RESP_LENGTH);

/// Tells a process that imports some device memory how to map it.
pub(super) struct QueryDm;

impl Method<IbDev> for QueryDm {
    type Object = kind::Dm;

    const ID: u32 = abi::MLX5_IB_METHOD_DM_QUERY;
    const ATTRS: &'static [AttrSpec] = &[
        QUERY_HANDLE.spec(),
        QUERY_START_OFFSET.spec(),
        QUERY_PAGE_INDEX.spec(),
        QUERY_LENGTH.spec(),
    ];

    fn handle(_: &IbDev, _: User<'_>, attrs: &Attrs<'_, IbDev>) -> Result {
        let dm = attrs.object(QUERY_HANDLE)?;
        dm.describe(attrs, QUERY_START_OFFSET, QUERY_PAGE_INDEX)?;
        attrs.output(QUERY_LENGTH, &dm.length)
    }
}
