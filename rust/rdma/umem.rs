// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Umems: memory of a process, as a device sees it. A [`Umem`] is pinned, an [`OdpUmem`] is paged on
//! demand, and a [`DmabufUmem`] belongs to another driver, which may move it.

mod blocks;
mod dmabuf;
mod odp;

pub use dmabuf::{DmabufUmem, Importer, MappedDmabuf};
pub use odp::{AddressSpace, DmaPage, FaultMode, OdpUmem, PageTable, PageWindow};

use crate::provider::registration::generic_device;
use crate::{scatterlist, Access};
use core::ptr::{self, NonNull};
use io::task::Caller;
use kernel::{
    device::Device,
    error::{from_err_ptr, to_result},
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::aref::ARef,
};

/// Memory of a process that is pinned and mapped for a device. Dropping it sleeps.
///
/// # Invariants
///
/// `raw` is owned, and the two devices are those that releasing it needs.
pub struct Umem {
    raw: NonNull<sys::ib_umem>,
    log_page_size: Option<u8>,
    _device: ARef<Device>,
    parent: io::pci::PciDev,
}

// SAFETY: Any task may release pinned memory.
unsafe impl Send for Umem {}
// SAFETY: Methods that take `&self` only read.
unsafe impl Sync for Umem {}

/// Names the limit on locked memory, if that is what keeps the caller from pinning `length` more.
fn explain_limit(device: &Device, length: usize) {
    // SAFETY: The calls read the running task's own limit and count.
    let (limit, pages) = unsafe { (sys::rs_memlock_limit(), sys::rs_current_pinned_pages()) };
    let pinned = pages.saturating_mul(PAGE_SIZE);
    // A range can touch one more page than its length fills.
    if pinned.saturating_add(length).saturating_add(PAGE_SIZE) > limit {
        io::warn_limited!(
            device,
            "out of locked memory for {}: {} KiB in use, {} KiB wanted, the limit is {} KiB. Raise `ulimit -l`\n",
            Caller::current(),
            pinned / 1024,
            length.div_ceil(1024),
            limit / 1024
        );
    }
}

impl Umem {
    /// # Safety
    ///
    /// `device` must be registered, below `parent`.
    pub(crate) unsafe fn new(
        device: *mut sys::ib_device,
        parent: &io::pci::PciDev,
        address: u64,
        length: u64,
        access: Access,
    ) -> Result<Self> {
        // An ODP umem is another type.
        if access.contains(Access::ON_DEMAND) {
            return Err(EOPNOTSUPP);
        }
        let (length, access) = (length.try_into()?, access.0 as c_int);
        // SAFETY: The device is registered, with a DMA device. The call checks the range.
        unsafe {
            let raw = sys::ib_umem_get_attr_or_va(device, ptr::null(), 0, address, length, access);
            let raw = from_err_ptr(raw).inspect_err(|&error| {
                if error == ENOMEM {
                    explain_limit(Device::from_raw(generic_device(device)), length);
                }
            })?;
            Ok(Self {
                raw: NonNull::new(raw).ok_or(EINVAL)?,
                log_page_size: None,
                _device: Device::get_device(generic_device(device)),
                parent: parent.clone(),
            })
        }
    }

    /// Like [`Self::new`], for a part of the dma-buf `fd`. Its exporter cannot move it meanwhile.
    ///
    /// # Safety
    ///
    /// `device` must be registered, below `parent`.
    pub(crate) unsafe fn pin_dmabuf(
        device: *mut sys::ib_device,
        parent: &io::pci::PciDev,
        fd: i32,
        (offset, length): (u64, u64),
        access: Access,
    ) -> Result<Self> {
        let (offset, length, access) = (offset.try_into()?, length.try_into()?, access.0 as c_int);
        // SAFETY: The device is registered, with a DMA device. The call checks the rest, and
        // `ib_umem_release` takes this type too.
        unsafe {
            let raw = sys::ib_umem_dmabuf_get_pinned(device, offset, length, fd, access);
            Ok(Self {
                raw: NonNull::new(&raw mut (*from_err_ptr(raw)?).umem).ok_or(EINVAL)?,
                log_page_size: None,
                _device: Device::get_device(generic_device(device)),
                parent: parent.clone(),
            })
        }
    }

    fn raw(&self) -> &sys::ib_umem {
        // SAFETY: By the invariant. Only `find_best_page_shift` changes it.
        unsafe { self.raw.as_ref() }
    }

    /// The address in the process, or the offset in a dma-buf.
    pub fn address(&self) -> u64 {
        self.raw().address as u64
    }

    /// The length in bytes.
    pub fn length(&self) -> u64 {
        self.raw().length as u64
    }

    /// Whether the device may write to the memory.
    pub fn is_writable(&self) -> bool {
        self.raw().writable() != 0
    }

    /// Picks the largest page size in the mask `sizes` with which the device can see the first
    /// byte at `iova`. Returns its base-2 logarithm.
    pub fn find_best_page_shift(&mut self, sizes: usize, iova: u64) -> Result<u8> {
        let host_pages_do = sizes & PAGE_SIZE != 0
            && (iova ^ self.address()) % PAGE_SIZE as u64 == 0
            && iova.checked_add(self.length()).is_some();
        let (raw, is_settled) = (self.raw.as_ptr(), host_pages_do && self.has_lone_page());
        // SAFETY: The memory is mapped, and ours alone.
        self.log_page_size = unsafe {
            if is_settled {
                (*raw).iova = iova;
                Some(PAGE_SHIFT as u8)
            } else {
                find_best_page_shift(raw, sizes, iova)
            }
        };
        self.log_page_size.ok_or(EINVAL)
    }

    /// Whether an early segment is one host page, away from both its neighbours. No larger size can
    /// then serve, which saves the core a walk through all of them.
    fn has_lone_page(&self) -> bool {
        const LOOKED_AT: usize = 16;

        // An exporter's segments need not be whole pages.
        if self.raw().is_dmabuf() != 0 {
            return false;
        }
        // SAFETY: The memory stays mapped while it is borrowed.
        let mut early = unsafe { dma_segments(self.raw.as_ptr()) }.take(LOOKED_AT);
        let (Some(mut before), Some(mut segment)) = (early.next(), early.next()) else {
            return false;
        };
        let adjoin = |(address, length): (u64, u32), (next, _): (u64, u32)| {
            address.wrapping_add(length.into()) == next
        };
        for after in early {
            if segment.1 as usize == PAGE_SIZE
                && !adjoin(before, segment)
                && !adjoin(segment, after)
            {
                return true;
            }
            (before, segment) = (segment, after);
        }
        false
    }

    /// The DMA addresses of the pages whose size [`Self::find_best_page_shift`] chose.
    #[inline]
    pub fn dma_blocks(&self) -> impl ExactSizeIterator<Item = u64> + '_ {
        // SAFETY: The memory stays mapped, and only a `&mut self` changes its page size.
        unsafe { dma_blocks(self.raw.as_ptr(), self.log_page_size) }
    }

    /// Copies from `offset` bytes into the memory. The process may be changing it.
    pub fn copy_from(&self, offset: usize, bytes: &mut [u8]) -> Result {
        // Only its exporter may touch the pages of a dma-buf.
        if self.raw().is_dmabuf() != 0 {
            return Err(EOPNOTSUPP);
        }
        let to = bytes.as_mut_ptr().cast();
        // SAFETY: The pages are pinned, and `to` has that room. The call checks the range.
        to_result(unsafe { sys::ib_umem_copy_from(to, self.raw.as_ptr(), offset, bytes.len()) })
    }
}

/// # Safety
///
/// `umem` must be mapped, and nobody else may use it meanwhile.
unsafe fn find_best_page_shift(umem: *mut sys::ib_umem, sizes: usize, iova: u64) -> Option<u8> {
    // SAFETY: By the requirement.
    let size = unsafe { sys::ib_umem_find_best_pgsz(umem, sizes, iova) };
    size.checked_ilog2().map(|log| log as u8)
}

/// # Safety
///
/// `umem` must stay mapped for as long as the result is used. `log_page_size` must be what
/// was last chosen for it.
#[inline]
unsafe fn dma_blocks(
    umem: *mut sys::ib_umem,
    log_page_size: Option<u8>,
) -> impl ExactSizeIterator<Item = u64> {
    let size = 1 << log_page_size.unwrap_or(0);
    // SAFETY: By the requirement. The calls only read the memory's description.
    unsafe {
        let count = log_page_size.map_or(0, |_| sys::rs_ib_umem_num_dma_blocks(umem, size));
        let offset = (*umem).address % PAGE_SIZE;
        blocks::blocks(dma_segments(umem), offset as u64, size as u64, count)
    }
}

/// # Safety
///
/// `umem` must stay mapped for as long as the result is used.
#[inline]
unsafe fn dma_segments(umem: *mut sys::ib_umem) -> impl Iterator<Item = (u64, u32)> {
    // SAFETY: By the requirement.
    unsafe {
        let sys::sg_table { sgl, nents, .. } = (*umem).sgt_append.sgt;
        scatterlist::dma_segments(sgl, nents)
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // SAFETY: By the invariant, and the parent is bound. Later, unmapping would hit other
        // memory.
        let release = || unsafe { sys::ib_umem_release(self.raw.as_ptr()) };
        self.parent.while_bound(release);
    }
}
