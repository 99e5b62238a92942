// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Ucontexts: what a process holds while it has the device open.

use super::{
    ioctl::{AttrSpec, Attrs},
    mmap::{mmap_free, MmapTable},
    MmapEntry, MmapHandle, MmapRequest, Udata,
};
use crate::{
    provider::{
        device::{driver, DeviceObject},
        object::{status, Object},
        DeviceOps,
    },
    umem::{AddressSpace, DmabufUmem, Umem},
    Access,
};
use core::ops::RangeInclusive;
use kernel::{prelude::*, sync::Arc};

/// A ucontext.
pub trait Ucontext<D: DeviceOps>: Sized + Send + Sync {
    /// What the driver adds to the core's `QUERY_CONTEXT` method. With none, it lacks the method.
    const QUERY_ATTRS: &'static [AttrSpec] = &[];

    /// Opens the device.
    fn alloc_ucontext(device: &D, udata: &Udata<'_>) -> impl PinInit<Self, Error>;

    /// Describes the ucontext to a process that imports it.
    fn query_ucontext(&self, _device: &D, _attrs: &Attrs<'_, D>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Serves an `mmap`. Once the request has been mapped, the call succeeds whatever this returns.
    fn mmap(&self, device: &D, request: MmapRequest<'_>) -> Result;
}

/// The driver's value is dropped first, since it may hold handles of the table.
#[pin_data]
struct UcontextData<D: DeviceOps> {
    #[pin]
    ucontext: D::Ucontext,
    mmap_table: MmapTable,
}

type UcontextObject<D> = Object<sys::ib_ucontext, UcontextData<D>>;

/// The process on whose behalf a verb runs.
///
/// # Invariants
///
/// `raw` is a ucontext of a device of `D` throughout `'a`.
pub struct User<'a, D: DeviceOps> {
    /// Its ucontext.
    pub ucontext: &'a D::Ucontext,
    /// The data from its library.
    pub udata: Udata<'a>,
    raw: *mut sys::ib_ucontext,
}

impl<D: DeviceOps> User<'_, D> {
    /// # Safety
    ///
    /// `udata` must be null, or that of a running verb that creates or changes an object of a
    /// device of `D`. The result must not outlive that verb.
    pub(crate) unsafe fn from_raw(udata: *mut sys::ib_udata) -> Option<Self> {
        // SAFETY: The core has looked up the ucontext of such a verb, and keeps it alive.
        let user = || unsafe { Self::new(sys::rs_rdma_udata_to_context(udata), udata) };
        (!udata.is_null()).then(user)
    }

    /// # Safety
    ///
    /// These must be the ucontext and udata of a running verb of a device of `D`. The result must
    /// not outlive that verb.
    pub(crate) unsafe fn new(raw: *mut sys::ib_ucontext, udata: *mut sys::ib_udata) -> Self {
        // SAFETY: By the requirement.
        unsafe {
            Self {
                ucontext: &UcontextObject::<D>::get(raw).ucontext,
                udata: Udata::from_raw(udata),
                raw,
            }
        }
    }

    /// Pins memory of the process, counts it against its limit and maps it for the device.
    pub fn umem_get(&self, address: u64, length: u64, access: Access) -> Result<Umem> {
        // SAFETY: By the invariant. The device is registered while its verb runs.
        unsafe {
            let device = (*self.raw).device;
            let parent = &DeviceObject::<D>::get(device).parent;
            Umem::new(device, parent, address, length, access)
        }
    }

    /// Pins `length` bytes of the process's dma-buf `fd`, from `offset`, and maps them.
    pub fn umem_dmabuf_get_pinned(
        &self,
        fd: i32,
        offset: u64,
        length: u64,
        access: Access,
    ) -> Result<Umem> {
        // SAFETY: By the invariant. The device is registered while its verb runs.
        unsafe {
            let device = (*self.raw).device;
            let parent = &DeviceObject::<D>::get(device).parent;
            Umem::pin_dmabuf(device, parent, fd, (offset, length), access)
        }
    }

    /// Attaches the device to `length` bytes of the process's dma-buf `fd`, from `offset`.
    pub fn umem_dmabuf_get(
        &self,
        fd: i32,
        offset: u64,
        length: u64,
        access: Access,
    ) -> Result<DmabufUmem> {
        // SAFETY: By the invariant. The device is registered while its verb runs.
        unsafe {
            let device = (*self.raw).device;
            let parent = &DeviceObject::<D>::get(device).parent;
            DmabufUmem::new(device, parent, fd, (offset, length), access)
        }
    }

    /// The memory of the process, for paging on demand. Fails if DMA may need bounce buffers.
    pub fn address_space(&self) -> Result<AddressSpace> {
        // SAFETY: By the invariant.
        AddressSpace::current(&unsafe { DeviceObject::<D>::get((*self.raw).device) }.parent)
    }

    /// Gives `entry` an offset in the ucontext, at which its first page lies within `pgoffs`.
    pub fn mmap_entry_insert<E: MmapEntry>(
        &self,
        pgoffs: RangeInclusive<u32>,
        entry: Arc<E>,
    ) -> Result<MmapHandle<E>> {
        // SAFETY: By the invariant. The table is dropped before the core frees the ucontext.
        unsafe {
            let table = &UcontextObject::<D>::get(self.raw).mmap_table;
            table.insert(self.raw, pgoffs, entry)
        }
    }
}

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.size_ib_ucontext = UcontextObject::<D>::SIZE;
    ops.alloc_ucontext = Some(alloc_ucontext::<D>);
    ops.dealloc_ucontext = Some(dealloc_ucontext::<D>);
    ops.disassociate_ucontext = Some(disassociate_ucontext);
    ops.mmap = Some(mmap::<D>);
    ops.mmap_free = Some(mmap_free);
    if !D::Ucontext::QUERY_ATTRS.is_empty() {
        ops.query_ucontext = Some(query_ucontext::<D>);
    }
}

unsafe extern "C" fn alloc_ucontext<D: DeviceOps>(
    raw: *mut sys::ib_ucontext,
    udata: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, udata) = unsafe { (driver::<D>((*raw).device), &Udata::from_raw(udata)) };
    let data = try_pin_init!(UcontextData::<D> {
        mmap_table: MmapTable::new()?,
        ucontext <- D::Ucontext::alloc_ucontext(device, udata),
    });
    // SAFETY: The ucontext is new.
    unsafe { UcontextObject::<D>::create(raw, data) }
}

unsafe extern "C" fn query_ucontext<D: DeviceOps>(
    raw: *mut sys::ib_ucontext,
    attrs: *mut sys::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The callback contract. The device's definition adds these attributes to the method.
    let (device, data, attrs) = unsafe {
        (
            driver::<D>((*raw).device),
            UcontextObject::<D>::get(raw),
            Attrs::new(attrs, D::Ucontext::QUERY_ATTRS),
        )
    };
    status(|| data.ucontext.query_ucontext(device, &attrs))
}

unsafe extern "C" fn dealloc_ucontext<D: DeviceOps>(raw: *mut sys::ib_ucontext) {
    // SAFETY: The callback contract.
    unsafe { UcontextObject::<D>::destroy(raw) };
}

/// Its presence lets the core remove the device while processes have it open.
extern "C" fn disassociate_ucontext(_: *mut sys::ib_ucontext) {}

unsafe extern "C" fn mmap<D: DeviceOps>(
    raw: *mut sys::ib_ucontext,
    vma: *mut sys::vm_area_struct,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, data, request) = unsafe {
        (
            driver::<D>((*raw).device),
            UcontextObject::<D>::get(raw),
            MmapRequest::new(raw, vma),
        )
    };
    let outcome = data.ucontext.mmap(device, request);
    // SAFETY: The callback contract. The core sets this field as it lists the mapping.
    let is_listed = !unsafe { (*vma).vm_private_data }.is_null();
    // After an error the VMA would be freed, and yet stay on that list.
    status(|| if is_listed { Ok(()) } else { outcome })
}
