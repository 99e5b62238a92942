// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Mapping parts of a BAR, or a page of the driver's, into a process.

use crate::provider::object::Object;
use core::{
    ops::{Deref, RangeInclusive},
    ptr::{self, NonNull},
};
use io::mmio::{BarRange, Caching};
use kernel::{
    error::to_result,
    mm::virt::{flags, VmaNew, VmaRef},
    page::{Page, PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{atomic::Atomic, new_mutex, Arc, Mutex},
};

/// What a process may map at an offset that the core chooses. A driver may have any number of
/// such types. The value lives until its [`MmapHandle`] and its last mapping are gone.
pub trait MmapEntry: Send + Sync + 'static {
    /// The registers, and how to map them.
    fn mapping(&self) -> (&BarRange, Caching);
}

type EntryObject = Object<sys::rdma_user_mmap_entry, Arc<dyn MmapEntry>>;

/// Tells the handles of a ucontext whether it still exists, since a driver can keep one longer.
pub(super) struct MmapTable(Arc<Mutex<bool>>);

impl MmapTable {
    pub(super) fn new() -> Result<Self> {
        Arc::pin_init(new_mutex!(true), GFP_KERNEL).map(Self)
    }

    /// # Safety
    ///
    /// `ucontext` must be live, and be freed only after `self` is dropped.
    pub(super) unsafe fn insert<E: MmapEntry>(
        &self,
        ucontext: *mut sys::ib_ucontext,
        pgoffs: RangeInclusive<u32>,
        value: Arc<E>,
    ) -> Result<MmapHandle<E>> {
        let (size, (first, last)) = (value.mapping().0.size(), pgoffs.into_inner());
        let entry = EntryObject::boxed(Ok(value.clone() as Arc<dyn MmapEntry>))?;
        // SAFETY: The entry is new. On success the core counts one reference to it, which is ours.
        unsafe {
            let raw = entry.as_ptr();
            to_result(sys::rdma_user_mmap_entry_insert_range(
                ucontext, raw, size, first, last,
            ))
            .inspect_err(|_| mmap_free(raw))?;
        }
        Ok(MmapHandle {
            entry,
            ucontext_exists: self.0.clone(),
            value,
        })
    }
}

impl Drop for MmapTable {
    fn drop(&mut self) {
        *self.0.lock() = false;
    }
}

/// Lets a process map an [`MmapEntry`]. Dropping it refuses new mappings, and sleeps.
///
/// One that outlives its ucontext leaks the entry, and the core warns.
///
/// # Invariants
///
/// This value owns a reference to `entry`, whose ucontext is live while the mutex holds `true`.
pub struct MmapHandle<E> {
    entry: NonNull<sys::rdma_user_mmap_entry>,
    ucontext_exists: Arc<Mutex<bool>>,
    value: Arc<E>,
}

// SAFETY: Any task may remove an entry, and `E` is `Send` and `Sync`.
unsafe impl<E: MmapEntry> Send for MmapHandle<E> {}
// SAFETY: A shared handle gives only the offset, which never changes, and the value.
unsafe impl<E: MmapEntry> Sync for MmapHandle<E> {}

impl<E> MmapHandle<E> {
    /// The entry's first page, for [`MmapRequest::map_entry`].
    pub fn pgoff(&self) -> usize {
        // SAFETY: By the invariant.
        unsafe { (*self.entry.as_ptr()).start_pgoff }
    }

    /// The same in bytes.
    pub fn offset(&self) -> u64 {
        (self.pgoff() as u64) << PAGE_SHIFT
    }
}

impl<E> Deref for MmapHandle<E> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.value
    }
}

impl<E> Drop for MmapHandle<E> {
    fn drop(&mut self) {
        let ucontext_exists = self.ucontext_exists.lock();
        if *ucontext_exists {
            // SAFETY: By the invariant. The call drops our reference.
            unsafe { sys::rdma_user_mmap_entry_remove(self.entry.as_ptr()) };
        }
    }
}

pub(super) unsafe extern "C" fn mmap_free(entry: *mut sys::rdma_user_mmap_entry) {
    // SAFETY: `insert` boxed the entry, and its last reference is gone.
    unsafe { EntryObject::free(entry) };
}

/// A page in which a driver publishes numbers for processes to read.
pub struct InfoPage(Page);

impl InfoPage {
    /// Allocates a page of zeros.
    pub fn new() -> Result<Self> {
        Ok(Self(Page::alloc_page(GFP_KERNEL | __GFP_ZERO)?))
    }

    /// The page's words, in the CPU's byte order.
    pub fn words(&self) -> &[Atomic<u32>; PAGE_SIZE / size_of::<u32>()] {
        // SAFETY: The page is ours, initialised, and in the direct map. Nothing else writes to it.
        unsafe { &*sys::rs_page_address(self.0.as_ptr()).cast() }
    }
}

/// A call to `mmap`. The core takes every mapping of a BAR away when the device goes.
///
/// # Invariants
///
/// `vma` is being set up for `ucontext`, throughout `'a`.
pub struct MmapRequest<'a> {
    ucontext: *mut sys::ib_ucontext,
    vma: &'a VmaRef,
}

impl MmapRequest<'_> {
    /// # Safety
    ///
    /// These must be the arguments of a running `mmap`, which the result must not outlive.
    pub(super) unsafe fn new(
        ucontext: *mut sys::ib_ucontext,
        vma: *mut sys::vm_area_struct,
    ) -> Self {
        // SAFETY: By the requirement.
        let vma = unsafe { VmaRef::from_raw(vma) };
        Self { ucontext, vma }
    }

    /// The offset that the process passed, in pages.
    pub fn pgoff(&self) -> usize {
        // SAFETY: By the invariant.
        unsafe { (*self.vma.as_ptr()).vm_pgoff }
    }

    /// Maps the whole of `range`.
    pub fn map(self, range: &BarRange, caching: Caching) -> Result {
        // SAFETY: There is no entry.
        unsafe { self.remap(range, caching, ptr::null_mut()) }
    }

    /// Like [`Self::map`], for registers that the process may never write.
    pub fn map_read_only(self, range: &BarRange) -> Result {
        self.forbid_writing()?;
        self.map(range, Caching::Uncached)
    }

    /// Maps `page` for reading. The mapping keeps the page, even after the device has gone.
    pub fn map_info(self, page: &InfoPage) -> Result {
        if self.vma.end() - self.vma.start() != PAGE_SIZE || self.vma.flags() & flags::SHARED == 0 {
            return Err(EINVAL);
        }
        self.forbid_writing()?;
        // SAFETY: By the invariant, the VMA is being set up.
        let vma = unsafe { VmaNew::from_raw(self.vma.as_ptr()) };
        vma.set_mixedmap().vm_insert_page(vma.start(), &page.0)
    }

    fn forbid_writing(&self) -> Result {
        if self.vma.flags() & flags::WRITE != 0 {
            return Err(EPERM);
        }
        // SAFETY: The VMA is being set up, and is not writable.
        unsafe { sys::rs_vm_flags_clear(self.vma.as_ptr(), flags::MAYWRITE) };
        Ok(())
    }

    /// Maps the whole of the ucontext's [`MmapEntry`] that starts at page `pgoff`.
    pub fn map_entry(self, pgoff: usize) -> Result {
        // SAFETY: By the invariant.
        let entry = unsafe { sys::rdma_user_mmap_entry_get_pgoff(self.ucontext, pgoff) };
        if entry.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: `insert` makes every entry, and we hold a reference to this one until the last
        // line. A mapping takes its own.
        unsafe {
            let (range, caching) = EntryObject::get(entry).mapping();
            let outcome = self.remap(range, caching, entry);
            sys::rdma_user_mmap_entry_put(entry);
            outcome
        }
    }

    /// # Safety
    ///
    /// `entry` must be null, or an entry of the ucontext to which the caller holds a reference.
    unsafe fn remap(
        self,
        range: &BarRange,
        caching: Caching,
        entry: *mut sys::rdma_user_mmap_entry,
    ) -> Result {
        let (vma, pfn) = (self.vma.as_ptr(), (range.physical() >> PAGE_SHIFT) as usize);
        // SAFETY: By the invariant and the requirement. A BAR holds no RAM, so the process reaches
        // no memory of the kernel's.
        to_result(unsafe {
            let mut prot = (*vma).vm_page_prot;
            match caching {
                Caching::Uncached => sys::rs_pgprot_noncached(&mut prot),
                Caching::WriteCombined => sys::rs_pgprot_writecombine(&mut prot),
            }
            sys::rdma_user_mmap_io(self.ucontext, vma, pfn, range.size(), prot, entry)
        })
    }
}
