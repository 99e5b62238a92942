// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A process's use of a device, and the private data that its verbs carry.

use super::ioctl;
use crate::{
    provider::{
        device::{driver, DeviceObject},
        object::{status, Object},
        DeviceOps,
    },
    umem::Umem,
    Access,
};
use core::{marker::PhantomData, ptr};
use io::mmio::{BarRange, Caching};
use kernel::{
    error::to_result,
    mm::virt::{flags, VmaRef},
    page::PAGE_SHIFT,
    prelude::*,
};
use zerocopy::Immutable;

/// What a process holds while it has the device open.
pub trait Ucontext<D: DeviceOps>: Sized + Send + Sync {
    /// The driver's attribute in the reply to a process that imports the context.
    const QUERY_REPLY: Option<ioctl::Attribute> = None;

    /// Opens the device.
    fn alloc_ucontext(device: &D, data: &Udata<'_>) -> Result<Self>;

    /// Fills in [`Self::QUERY_REPLY`].
    fn query_ucontext(&self, _device: &D, _call: &ioctl::Call<'_>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Serves an `mmap` at a page offset below [`ioctl::FIRST_OBJECT_PAGE`]. Once the request
    /// has been mapped, the call succeeds whatever this returns.
    fn mmap(&self, device: &D, request: MmapRequest<'_>) -> Result;
}

pub(crate) type UcontextObject<D> = Object<sys::ib_ucontext, <D as DeviceOps>::Ucontext>;

/// The data that the driver's library adds to a verb, and the room for the reply.
///
/// # Invariants
///
/// `raw` is valid throughout `'a`, in the calling task.
pub struct Udata<'a> {
    raw: *mut sys::ib_udata,
    call: PhantomData<&'a ()>,
}

impl Udata<'_> {
    /// The room for the reply in bytes.
    pub fn outlen(&self) -> usize {
        // SAFETY: By the invariant.
        unsafe { (*self.raw).outlen }
    }

    /// Copies the request, which has at least `least` bytes. What an older library leaves out
    /// reads as zero, and what a newer one adds must be zero.
    pub fn read<T: FromBytes>(&self, least: usize) -> Result<T> {
        let mut request = T::new_zeroed();
        let place = ptr::from_mut(&mut request).cast();
        // SAFETY: The call writes the bytes of `request`, which any bytes leave valid.
        to_result(unsafe {
            sys::_ib_copy_validate_udata_in(self.raw, place, size_of::<T>(), least)
        })?;
        Ok(request)
    }

    /// Copies as much of `reply` as there is room for, and clears the rest of the room.
    pub fn respond<T: IntoBytes + Immutable>(&self, reply: &T) -> Result {
        let bytes = reply.as_bytes();
        // SAFETY: The call reads `bytes`.
        to_result(unsafe { sys::_ib_respond_udata(self.raw, bytes.as_ptr().cast(), bytes.len()) })
    }
}

/// The process on whose behalf a verb runs.
pub struct User<'a, D: DeviceOps> {
    /// Its context.
    pub ucontext: &'a D::Ucontext,
    /// The data from its library.
    pub udata: Udata<'a>,
    device: *mut sys::ib_device,
}

impl<D: DeviceOps> User<'_, D> {
    /// # Safety
    ///
    /// `raw` must be null, or the data of a running verb that creates or changes an object of a
    /// device of `D`. The result must not outlive that verb.
    pub(crate) unsafe fn from_raw(raw: *mut sys::ib_udata) -> Option<Self> {
        // SAFETY: The core has looked up the context of such a verb, and keeps it alive.
        (!raw.is_null()).then(|| unsafe {
            let context = sys::rs_rdma_udata_to_context(raw);
            let data = Udata {
                raw,
                call: PhantomData,
            };
            Self {
                ucontext: UcontextObject::<D>::get(context),
                udata: data,
                device: (*context).device,
            }
        })
    }

    /// Pins memory of the process, counts it against its limit and maps it for the device.
    pub fn umem_get(&self, address: u64, length: u64, access: Access) -> Result<Umem> {
        // SAFETY: The device is registered while its verb runs.
        unsafe {
            let parent = &DeviceObject::<D>::get(self.device).parent;
            Umem::new(self.device, parent, address, length, access)
        }
    }
}

/// A call to `mmap`.
///
/// # Invariants
///
/// `vma` is being set up for `context`, throughout `'a`. `entry` is null or one of that context's.
pub struct MmapRequest<'a> {
    context: *mut sys::ib_ucontext,
    vma: &'a VmaRef,
    entry: *mut sys::rdma_user_mmap_entry,
}

impl MmapRequest<'_> {
    /// The offset that the process passed, in pages.
    pub fn pgoff(&self) -> usize {
        // SAFETY: By the invariant.
        unsafe { (*self.vma.as_ptr()).vm_pgoff }
    }

    /// Maps the whole of `window`. The core takes the mapping away when the device goes.
    pub fn map(self, window: &BarRange, caching: Caching) -> Result {
        let (vma, first) = (
            self.vma.as_ptr(),
            (window.physical() >> PAGE_SHIFT) as usize,
        );
        // SAFETY: By the invariant. A window is registers, so the process reaches no memory.
        to_result(unsafe {
            let mut protection = (*vma).vm_page_prot;
            match caching {
                Caching::Uncached => sys::rs_pgprot_noncached(&mut protection),
                Caching::WriteCombined => sys::rs_pgprot_writecombine(&mut protection),
            }
            sys::rdma_user_mmap_io(
                self.context,
                vma,
                first,
                window.size(),
                protection,
                self.entry,
            )
        })
    }

    /// Like [`Self::map`], for registers that the process may never write.
    pub fn map_read_only(self, window: &BarRange) -> Result {
        if self.vma.flags() & flags::WRITE != 0 {
            return Err(EPERM);
        }
        // SAFETY: The area is being set up, and is not writable.
        unsafe { sys::rs_vm_flags_clear(self.vma.as_ptr(), flags::MAYWRITE) };
        self.map(window, Caching::Uncached)
    }
}

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.size_ib_ucontext = UcontextObject::<D>::SIZE;
    ops.alloc_ucontext = Some(alloc_ucontext::<D>);
    ops.dealloc_ucontext = Some(dealloc_ucontext::<D>);
    ops.disassociate_ucontext = Some(disassociate_ucontext);
    ops.mmap = Some(mmap::<D>);
}

unsafe extern "C" fn alloc_ucontext<D: DeviceOps>(
    raw: *mut sys::ib_ucontext,
    udata: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    let device = unsafe { driver::<D>((*raw).device) };
    let data = Udata {
        raw: udata,
        call: PhantomData,
    };
    // SAFETY: The context is new.
    unsafe { UcontextObject::<D>::create(raw, || D::Ucontext::alloc_ucontext(device, &data)) }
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
    let (device, context, area) = unsafe {
        (
            driver::<D>((*raw).device),
            UcontextObject::<D>::get(raw),
            VmaRef::from_raw(vma),
        )
    };
    let mut request = MmapRequest {
        context: raw,
        vma: area,
        entry: ptr::null_mut(),
    };
    status(|| {
        if request.pgoff() < ioctl::FIRST_OBJECT_PAGE as usize {
            let outcome = context.mmap(device, request);
            // SAFETY: The callback contract. The core sets this field as it lists the mapping.
            let is_listed = !unsafe { (*vma).vm_private_data }.is_null();
            // After an error the area would be freed, and yet stay on that list.
            return if is_listed { Ok(()) } else { outcome };
        }
        // SAFETY: The callback contract.
        let entry = unsafe { sys::rdma_user_mmap_entry_get(raw, vma) };
        if entry.is_null() {
            return Err(EINVAL);
        }
        request.entry = entry;
        // SAFETY: Every entry is one of an ioctl object, and we hold a reference to this one.
        let (window, caching) = ioctl::Object::mapping(unsafe { ioctl::object_of::<D>(entry) });
        let outcome = request.map(window, caching);
        // SAFETY: That reference is no longer used. A mapping has taken its own.
        unsafe { sys::rdma_user_mmap_entry_put(entry) };
        outcome
    })
}
