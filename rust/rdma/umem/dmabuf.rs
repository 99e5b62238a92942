// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Umems in a dma-buf, which its exporter may move or revoke at any time.

use super::{dma_blocks, find_best_page_shift};
use crate::{provider::registration::generic_device, Access};
use core::{marker::PhantomData, ptr, ptr::NonNull};
use io::{module::Hold, pci::PciDev};
use kernel::{
    device::Device,
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{aref::ARef, Arc},
    types::ScopeGuard,
};

/// What a driver keeps about the device's view of a dma-buf.
pub trait Importer: Send + Sync + 'static {
    /// Takes all the pages away from the device. This must not fail, and reclaim may be waiting for
    /// it. It never overlaps with [`DmabufUmem::map`].
    fn invalidate_mappings(&self);
}

type AnyImporter = Arc<dyn Importer>;

/// A part of a dma-buf that is attached to a device. Dropping it sleeps.
///
/// # Invariants
///
/// `raw` is owned, and the two devices are those that releasing it needs. Its `private` is null, or
/// a box of an `AnyImporter` that this value owns. The reservation lock guards `private` and `sgt`.
pub struct DmabufUmem {
    raw: NonNull<sys::ib_umem_dmabuf>,
    _device: ARef<Device>,
    parent: PciDev,
    _module: Hold,
}

// SAFETY: Any task may release the umem.
unsafe impl Send for DmabufUmem {}
// SAFETY: Every method takes the reservation lock.
unsafe impl Sync for DmabufUmem {}

impl DmabufUmem {
    /// # Safety
    ///
    /// `device` must be registered, below `parent`.
    pub(crate) unsafe fn new(
        device: *mut sys::ib_device,
        parent: &PciDev,
        fd: i32,
        (offset, length): (u64, u64),
        access: Access,
    ) -> Result<Self> {
        const OPS: &sys::dma_buf_attach_ops = &sys::dma_buf_attach_ops {
            allow_peer2peer: true,
            invalidate_mappings: Some(invalidate_mappings),
        };
        let (offset, length, _module) = (offset.try_into()?, length.try_into()?, Hold::new()?);
        // SAFETY: The device is registered, with a DMA device. The call checks the rest.
        unsafe {
            let raw = sys::ib_umem_dmabuf_get(device, offset, length, fd, access.0 as c_int, OPS);
            // INVARIANT: The core has zeroed `private`.
            Ok(Self {
                raw: NonNull::new(from_err_ptr(raw)?).ok_or(EINVAL)?,
                _device: Device::get_device(generic_device(device)),
                parent: parent.clone(),
                _module,
            })
        }
    }

    fn locked<R>(&self, action: impl FnOnce(*mut sys::ib_umem_dmabuf) -> R) -> R {
        let raw = self.raw.as_ptr();
        // SAFETY: By the invariants.
        unsafe { sys::ib_umem_dmabuf_revoke_lock(raw) };
        // SAFETY: This task has the lock.
        let _unlock = ScopeGuard::new(|| unsafe { sys::ib_umem_dmabuf_revoke_unlock(raw) });
        action(raw)
    }

    /// Lets [`Self::map`] work from now on. `importer` hears whenever its pages are to go.
    pub fn open(&self, importer: Arc<dyn Importer>) -> Result {
        let importer = KBox::new(importer, GFP_KERNEL)?;
        // SAFETY: The lock is held.
        self.locked(|raw| unsafe {
            (*raw).private.is_null().then_some(()).ok_or(EBUSY)?;
            (*raw).private = KBox::into_raw(importer).cast();
            Ok(())
        })
    }

    /// Maps the pages if they are not, and has `load` give them to the device. They stay in place
    /// until the importer has been told otherwise. Fails with `ENOENT` unless the umem is open.
    pub fn map<R>(&self, load: impl FnOnce(&mut MappedDmabuf<'_>) -> Result<R>) -> Result<R> {
        self.locked(|raw| {
            // SAFETY: The lock is held, and the device is bound.
            let map = || unsafe {
                (!(*raw).private.is_null()).then_some(()).ok_or(ENOENT)?;
                to_result(sys::ib_umem_dmabuf_map_pages(raw))
            };
            self.parent.while_bound(map).ok_or(ENODEV)??;
            // INVARIANT: It is mapped, and `load` cannot keep the value.
            load(&mut MappedDmabuf {
                // SAFETY: By the invariants.
                raw: unsafe { &raw mut (*raw).umem },
                log_page_size: None,
                lock: PhantomData,
            })
        })
    }

    /// Has the importer give up the pages, and forgets it.
    pub fn close(&self) {
        // SAFETY: The lock is held, so the importer is ours to take.
        let _importer = self.locked(|raw| unsafe {
            self.parent.while_bound(|| invalidate(raw));
            let importer = core::mem::replace(&mut (*raw).private, ptr::null_mut());
            (!importer.is_null()).then(|| KBox::<AnyImporter>::from_raw(importer.cast()))
        });
    }
}

impl Drop for DmabufUmem {
    fn drop(&mut self) {
        self.close();
        // SAFETY: By the invariants, and the parent is bound.
        let release = || unsafe { sys::ib_umem_release(&raw mut (*self.raw.as_ptr()).umem) };
        if self.parent.while_bound(release).is_none() {
            // The attachment stays, and its exporter may call this module.
            core::mem::forget(Hold::new());
        }
    }
}

/// The pages of a dma-buf, while they cannot move.
///
/// # Invariants
///
/// `raw` is mapped, and this task has its reservation lock, throughout `'a`.
pub struct MappedDmabuf<'a> {
    raw: *mut sys::ib_umem,
    log_page_size: Option<u8>,
    lock: PhantomData<&'a mut &'a ()>,
}

impl MappedDmabuf<'_> {
    /// Like [`Umem::find_best_page_shift`](super::Umem::find_best_page_shift).
    pub fn find_best_page_shift(&mut self, sizes: usize, iova: u64) -> Result<u8> {
        // SAFETY: By the invariants.
        self.log_page_size = unsafe { find_best_page_shift(self.raw, sizes, iova) };
        self.log_page_size.ok_or(EINVAL)
    }

    /// The DMA addresses of the pages whose size [`Self::find_best_page_shift`] chose.
    #[inline]
    pub fn dma_blocks(&self) -> impl ExactSizeIterator<Item = u64> + '_ {
        // SAFETY: By the invariants.
        unsafe { dma_blocks(self.raw, self.log_page_size) }
    }
}

/// # Safety
///
/// `raw` must be that of a [`DmabufUmem`], and its reservation lock must be held.
unsafe fn invalidate(raw: *mut sys::ib_umem_dmabuf) {
    // SAFETY: By the requirement, and the invariants of that type.
    unsafe {
        let importer = (*raw).private.cast::<AnyImporter>().as_ref();
        if let Some(importer) = importer.filter(|_| !(*raw).sgt.is_null()) {
            importer.invalidate_mappings();
            sys::ib_umem_dmabuf_unmap_pages(raw);
        }
    }
}

/// # Safety
///
/// Only the dma-buf core may call this, for an attachment that [`DmabufUmem::new`] has made.
unsafe extern "C" fn invalidate_mappings(attachment: *mut sys::dma_buf_attachment) {
    // SAFETY: It holds the reservation lock, and the RDMA core has put the umem there.
    unsafe { invalidate((*attachment).importer_priv.cast()) };
}
