// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Umems: pinned memory that commands name by a number, so that no process gives a DMA address.

use super::{
    names::{Listing, Part},
    DevxContext,
};
use crate::{
    core::{
        hw::{self, UmemSpec},
        Pas, PasList,
    },
    ib::{user_buf::PAGE_SIZES, IbDev, User},
};
use connectx::devx::{Facts, Name};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use rdma::{
    umem::Umem,
    uverbs::ioctl::{
        Attr, AttrSpec, Attrs, Const, Flags, In, Method, NewHandle, Out, RawFd, Uobject,
    },
    Access,
};

pub(super) struct UmemObject(Listing);

impl Uobject for UmemObject {
    const ID: u32 = abi::MLX5_IB_OBJECT_DEVX_UMEM;
    const DESTROY_METHOD: u32 = abi::MLX5_IB_METHOD_DEVX_UMEM_DEREG;
    const DESTROY_HANDLE: u32 = abi::MLX5_IB_ATTR_DEVX_UMEM_DEREG_HANDLE;

    fn is_in_use(&self) -> bool {
        self.0.is_in_use()
    }
}

/// The pages of a umem, each with its rights.
struct Mtt(Arc<Umem>);

impl Pas for Mtt {
    fn list(&self) -> Result<PasList<'_>> {
        const READ: u64 = 1;
        const WRITE: u64 = 2;
        let rights = READ | if self.0.is_writable() { WRITE } else { 0 };
        let entries = self.0.dma_blocks().map(move |page| page | rights);
        Ok((entries.len(), KBox::new(entries, GFP_KERNEL)?))
    }
}

/// Those of the `wanted` page sizes that cover no host page beyond the umem, since the firmware
/// knows its length only in pages.
fn page_sizes(wanted: u64, length: u64) -> Result<usize> {
    let wanted = wanted as usize & PAGE_SIZES;
    let largest = (1usize << length.trailing_zeros().min(31)).max(PAGE_SIZE);
    match wanted & (largest | (largest - 1)) {
        _ if wanted == 0 => Err(EINVAL),
        0 => Ok(PAGE_SIZE),
        sizes => Ok(sizes),
    }
}

const HANDLE: Attr<NewHandle<UmemObject>> =
    Attr::new_handle(abi::MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE);
const ADDR: Attr<In<u64>> = Attr::input(abi::MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR);
const LEN: Attr<In<u64>> = Attr::input(abi::MLX5_IB_ATTR_DEVX_UMEM_REG_LEN);
const DMABUF_FD: Attr<RawFd> = Attr::raw_fd(abi::MLX5_IB_ATTR_DEVX_UMEM_REG_DMABUF_FD).optional();
const ACCESS: Attr<Flags> = Attr::flags(abi::MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS).optional();
const PGSZ_BITMAP: Attr<Const> =
    Attr::constant(abi::MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP).optional();
const OUT_ID: Attr<Out<u32>> = Attr::output(abi::MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID);

fn pin(user: &User<'_>, attrs: &Attrs<'_, IbDev>) -> Result<Umem> {
    let allowed =
        Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ | Access::RELAXED_ORDERING;
    let access = attrs.access(ACCESS, allowed)?;
    if access.contains(Access::REMOTE_WRITE) && !access.contains(Access::LOCAL_WRITE) {
        return Err(EINVAL);
    }
    let (address, length) = (attrs.input(ADDR)?, attrs.input(LEN)?);
    match attrs.is_present(DMABUF_FD) {
        _ if length == 0 => Err(EINVAL),
        true => user.umem_dmabuf_get_pinned(attrs.raw_fd(DMABUF_FD)?, address, length, access),
        false => user.umem_get(address, length, access),
    }
}

pub(super) struct RegisterUmem;

impl Method<IbDev> for RegisterUmem {
    type Object = UmemObject;
    const ID: u32 = abi::MLX5_IB_METHOD_DEVX_UMEM_REG;
    const ATTRS: &'static [AttrSpec] = &[
        HANDLE.spec(),
        ADDR.spec(),
        LEN.spec(),
        DMABUF_FD.spec(),
        ACCESS.spec(),
        PGSZ_BITMAP.spec(),
        OUT_ID.spec(),
    ];

    fn handle(device: &IbDev, user: User<'_>, attrs: &Attrs<'_, IbDev>) -> Result {
        let (devx, mut pages) = (DevxContext::of(&user)?, pin(&user, attrs)?);
        let wanted = attrs
            .is_present(PGSZ_BITMAP)
            .then(|| attrs.constant(PGSZ_BITMAP));
        let sizes = page_sizes(wanted.unwrap_or(Ok(u64::MAX))?, pages.length())?;
        let start = pages.address() % PAGE_SIZE as u64;
        // Larger pages than the host's must not start before the umem either.
        let sizes = if start == 0 {
            sizes
        } else {
            page_sizes(sizes as u64, 1)?
        };
        let shift = pages.find_best_page_shift(sizes, start)?;

        let pages = Arc::new(pages, GFP_KERNEL)?;
        let (entries, page_offset) = (pages.dma_blocks().len(), (start % (1 << shift)) as u32);
        let spec = UmemSpec {
            mtt: Arc::new(Mtt(pages.clone()), GFP_KERNEL)?,
            entries,
            log_page_size: shift.saturating_sub(12),
            page_offset,
        };
        let create = || hw::DevxObject::create_umem(&devx.uctx, spec);
        let object = device.mkeys.in_turn(entries, create)?;

        let facts = Facts::Umem {
            page_offset,
            length: pages.length(),
            is_writable: pages.is_writable(),
        };
        let id = object.number();
        let listing = devx
            .names
            .add(Name::Umem(id), facts, Part::Pages(pages), object);
        attrs.create(HANDLE, listing.map(UmemObject))?;
        attrs.output(OUT_ID, &id)
    }
}
