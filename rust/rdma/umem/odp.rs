// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Umems for on-demand paging (ODP). Nothing is pinned: a device gets each page when it faults, and
//! loses it before the kernel does anything else with it.
//!
//! The core's `ib_umem_odp` allocates an entry for every page at registration, and lets concurrent
//! faults write to those without a lock. Here a fault works on its own copy, and only the parts that
//! are mapped take memory.

use crate::Access;
use core::{ops::Range, ptr};
use io::{module::Hold, pci::PciDev};
use kernel::{
    error::to_result,
    mm::{Mm, MmWithUser},
    page::PAGE_SHIFT,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{aref::ARef, new_mutex, Mutex},
    time::{msecs_to_jiffies, Delta, Instant, Monotonic},
    types::Opaque,
};

const VALID: usize = sys::hmm_pfn_flags_HMM_PFN_VALID;
const WRITE: usize = sys::hmm_pfn_flags_HMM_PFN_WRITE;
/// The CPU goes on using the pages, so they cannot go through a bounce buffer.
const DMA_ATTRS: usize = sys::DMA_ATTR_REQUIRE_COHERENT as usize;
const DIRECTION: sys::dma_data_direction = sys::dma_data_direction::DMA_BIDIRECTIONAL;
/// How long a fault goes on trying while invalidations overtake it.
const PATIENCE: Delta = Delta::from_secs(1);
const LEAF_PAGES: usize = PageWindow::PAGES;

/// The memory of a process, for one device.
#[derive(Clone)]
pub struct AddressSpace {
    mm: ARef<Mm>,
    parent: PciDev,
}

impl AddressSpace {
    /// That of the running task.
    pub(crate) fn current(parent: &PciDev) -> Result<Self> {
        // SAFETY: The device is alive.
        if unsafe { sys::rs_dma_dev_need_sync(parent.as_raw()) } {
            return Err(EOPNOTSUPP);
        }
        let task = current!();
        let mm: &Mm = task.mm().ok_or(EINVAL)?;
        Ok(Self {
            mm: mm.into(),
            parent: parent.clone(),
        })
    }

    /// The end of the addresses that `mmap` gives the running task, unless that asks for higher ones.
    pub fn default_end() -> u64 {
        // SAFETY: At most it reads a flag of the running task.
        unsafe { sys::rs_default_map_window() as u64 }
    }
}

/// What a device may do with a page.
#[derive(Clone, Copy)]
pub struct DmaPage {
    /// The DMA address.
    pub address: u64,
    /// Whether the device may write to it, and not only read.
    pub is_writable: bool,
}

/// One page of a umem.
#[derive(Clone, Copy, Default)]
struct Entry {
    /// Zero unless it is mapped for DMA. It loses `VALID` when the device is about to lose it, and
    /// has `WRITE` if the device may ever have written to it.
    hmm_pfn: usize,
    dma_address: u64,
}

type Leaf = KVVec<Entry>;

/// A change to the device's page table, and the entries around it.
pub struct PageWindow<'a> {
    /// The indices of the pages that may have changed.
    pub changed: Range<usize>,
    leaf: &'a [Entry],
}

impl PageWindow<'_> {
    /// A window starts at a multiple of this, and has so many pages.
    pub const PAGES: usize = 512;

    /// What the device should have for any page of the window.
    pub fn get(&self, index: usize) -> Option<DmaPage> {
        let entry = self
            .leaf
            .get(index.wrapping_sub(self.changed.start / LEAF_PAGES * LEAF_PAGES))?;
        (entry.hmm_pfn & VALID != 0).then_some(DmaPage {
            address: entry.dma_address,
            is_writable: entry.hmm_pfn & WRITE != 0,
        })
    }
}

/// The device's page table for one umem. Reclaim may be waiting for these methods, so they must
/// not allocate, or wait for anything that does. They never overlap.
pub trait PageTable: Send + Sync + 'static {
    /// Gives the device more pages, or more rights.
    fn map(&self, window: &PageWindow<'_>) -> Result;

    /// Takes `count` pages away from the device. They are freed next, so this must not fail.
    fn unmap(&self, window: &PageWindow<'_>, count: usize);
}

/// What a fault does about pages that the CPU lacks too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FaultMode {
    /// Leaves them out.
    Snapshot,
    /// Reads them in. The device gets no new right to write.
    Read,
    /// Also makes them writable, if the umem is.
    Write,
}

#[derive(Default)]
struct Pages {
    /// By their first index, divided by `LEAF_PAGES`. None is empty.
    leaves: RBTree<usize, Leaf>,
    is_closed: bool,
}

/// A range of a process's addresses, of which a device has the pages that it has faulted on.
/// Dropping it sleeps.
///
/// # Invariants
///
/// After `new`, `notifier` watches `range` in `space.mm`. Every entry of `pages` that
/// is not zero is mapped for DMA, and its page has not been invalidated, so it is alive.
#[pin_data(PinnedDrop)]
#[repr(C)]
pub struct OdpUmem<T: PageTable> {
    #[pin]
    notifier: Opaque<sys::mmu_interval_notifier>,
    #[pin]
    pages: Mutex<Pages>,
    /// Whole pages.
    range: Range<usize>,
    page_shift: u32,
    is_writable: bool,
    space: AddressSpace,
    table: T,
    _module: Hold,
}

// SAFETY: Any task may remove a notifier, and the rest is `Send`.
unsafe impl<T: PageTable> Send for OdpUmem<T> {}
// SAFETY: The kernel locks the notifier, and the rest is `Sync`.
unsafe impl<T: PageTable> Sync for OdpUmem<T> {}

impl AddressSpace {
    /// The size of the pages of an [`OdpUmem`] with this access, as a logarithm.
    pub fn page_shift(access: Access) -> u8 {
        match access.contains(Access::HUGETLB) {
            true => sys::RS_HPAGE_SHIFT as u8,
            false => PAGE_SHIFT as u8,
        }
    }
}

impl<T: PageTable> OdpUmem<T> {
    const OPS: &'static sys::mmu_interval_notifier_ops = &sys::mmu_interval_notifier_ops {
        invalidate: Some(Self::invalidate),
        ..pin_init::zeroed()
    };

    /// Watches the pages that hold `addresses`. The first of them has index 0 in `table`, which
    /// must be empty.
    pub fn new(
        space: &AddressSpace,
        addresses: Range<u64>,
        access: Access,
        table: T,
    ) -> impl PinInit<Self, Error> + '_ {
        pin_init::pin_init_scope(move || {
            let page_shift = u32::from(AddressSpace::page_shift(access));
            let start = usize::try_from(addresses.start)? >> page_shift << page_shift;
            let end = usize::try_from(addresses.end)?.checked_next_multiple_of(1 << page_shift);
            let range = start..end.filter(|_| !addresses.is_empty()).ok_or(EINVAL)?;
            let mm = space
                .mm
                .mmget_not_zero()
                .map(MmWithUser::into_mmput_async)
                .ok_or(EFAULT)?;
            let umem = try_pin_init!(Self {
                notifier <- Opaque::ffi_init(|slot: *mut sys::mmu_interval_notifier| {
                    // SAFETY: `slot` has room for a notifier. One of zeros has no `mm`.
                    unsafe { slot.write(Default::default()) }
                }),
                pages <- new_mutex!(Pages::default()),
                range,
                page_shift,
                is_writable: access.needs_writable_memory(),
                space: space.clone(),
                table,
                _module: Hold::new()?,
            });
            Ok(umem.pin_chain(move |umem| {
                let (notifier, range) = (umem.notifier.get(), &umem.range);
                // SAFETY: The umem is whole and pinned, and its drop removes the notifier. `mm`
                // has a user.
                to_result(unsafe {
                    sys::mmu_interval_notifier_insert(
                        notifier,
                        mm.as_raw(),
                        range.start,
                        range.len(),
                        Self::OPS,
                    )
                })
                // SAFETY: Nobody else has seen the notifier.
                .inspect_err(|_| unsafe { (*notifier).mm = ptr::null_mut() })
            }))
        })
    }

    /// The driver's value.
    pub fn table(&self) -> &T {
        &self.table
    }

    /// Whether the device may be given pages to write to.
    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// Gives the device the pages that hold `addresses`, and returns how many it has of those.
    ///
    /// Fails with `EFAULT` if the process has no such memory, with `EAGAIN` if that keeps changing,
    /// and with `ENOENT` once the umem is closed.
    pub fn fault(&self, addresses: Range<u64>, mode: FaultMode) -> Result<usize> {
        let (start, end) = (
            usize::try_from(addresses.start)?,
            usize::try_from(addresses.end)?,
        );
        if start < self.range.start || end > self.range.end {
            return Err(EFAULT);
        }
        let _mm = self
            .space
            .mm
            .mmget_not_zero()
            .map(MmWithUser::into_mmput_async)
            .ok_or(EFAULT)?;
        let Range {
            start: mut first,
            end,
        } = self.indices(start..end);
        // The first of a huge page's small ones stands for all.
        let step = if self.page_shift == PAGE_SHIFT as u32 {
            LEAF_PAGES
        } else {
            1
        };
        let mut pfns = KVec::from_elem(0, step.min(end.saturating_sub(first)), GFP_KERNEL)?;
        let mut mapped = 0;
        while first < end {
            let count = (step - first % step).min(end - first);
            let pfns = pfns.get_mut(..count).ok_or(EINVAL)?;
            // SAFETY: `_mm` is a user.
            mapped += unsafe { self.fault_leaf(first, pfns, mode) }?;
            first += count;
            kernel::task::might_sleep();
        }
        Ok(mapped)
    }

    /// Takes all pages from the device, which gets no more. Only the first call uses the table.
    pub fn close(&self) {
        let pages = &mut *self.pages.lock();
        pages.is_closed = true;
        self.unmap(pages, 0..usize::MAX);
    }

    /// Closes the umem if the device has none of its pages, and tells whether it did.
    pub fn close_if_unused(&self) -> bool {
        let pages = &mut *self.pages.lock();
        pages.is_closed |= pages.leaves.is_empty();
        pages.is_closed
    }

    /// The pages that hold some of `addresses`.
    fn indices(&self, addresses: Range<usize>) -> Range<usize> {
        let offset = |at: usize| at.clamp(self.range.start, self.range.end) - self.range.start;
        match addresses.is_empty() {
            true => 0..0,
            false => {
                offset(addresses.start) >> self.page_shift
                    ..offset(addresses.end).div_ceil(1 << self.page_shift)
            }
        }
    }

    /// Maps as many pages as `pfns` holds, from index `first`. They lie in one leaf.
    ///
    /// # Safety
    ///
    /// The address space must have a user.
    unsafe fn fault_leaf(
        &self,
        first: usize,
        pfns: &mut [usize],
        mode: FaultMode,
    ) -> Result<usize> {
        let start = self.range.start + (first << self.page_shift);
        let (began, key, mut spare) = (Instant::<Monotonic>::now(), first / LEAF_PAGES, None);
        let may_write = self.is_writable && mode != FaultMode::Read;
        loop {
            if self.pages.lock().is_closed {
                return Err(ENOENT);
            }
            let mut range = sys::hmm_range {
                notifier: self.notifier.get(),
                start,
                end: start + (pfns.len() << PAGE_SHIFT),
                hmm_pfns: pfns.as_mut_ptr(),
                // The flags that ask for a fault are those that answer it.
                default_flags: match mode {
                    FaultMode::Snapshot => 0,
                    _ => VALID | if may_write { WRITE } else { 0 },
                },
                ..Default::default()
            };
            let timeout = msecs_to_jiffies(PATIENCE.as_millis() as u32);
            // SAFETY: The range is the notifier's, and `pfns` has an entry for each page of it.
            to_result(unsafe { sys::hmm_range_fault_unlocked_timeout(&mut range, timeout) })
                .map_err(|error| if error == EBUSY { EAGAIN } else { error })?;

            let mut pages = self.pages.lock();
            if pfns.iter().all(|pfn| pfn & VALID == 0) {
                return Ok(0);
            }
            if spare.is_none() && pages.leaves.get(&key).is_none() {
                // Reclaim takes the lock.
                drop(pages);
                let size = (self.range.len() >> self.page_shift).saturating_sub(key * LEAF_PAGES);
                let leaf = Leaf::from_elem(Entry::default(), size.min(LEAF_PAGES), GFP_KERNEL)?;
                spare = Some(RBTreeNode::new(key, leaf, GFP_KERNEL)?);
                pages = self.pages.lock();
            }
            // SAFETY: The notifier is inserted, and its callback takes the lock that is held.
            let is_stale =
                unsafe { sys::rs_mmu_interval_read_retry(range.notifier, range.notifier_seq) };
            if !is_stale && !pages.is_closed {
                if let Some(node) = spare.take_if(|_| pages.leaves.get(&key).is_none()) {
                    pages.leaves.insert(node);
                }
                // SAFETY: No invalidation has come since the pages were found.
                return unsafe { self.map(&mut pages, first, pfns, may_write) };
            }
            if began.elapsed() > PATIENCE {
                return Err(EAGAIN);
            }
        }
    }

    /// # Safety
    ///
    /// `pfns` must be what the process has from index `first`, and must not have been invalidated.
    unsafe fn map(
        &self,
        pages: &mut Pages,
        first: usize,
        pfns: &[usize],
        may_write: bool,
    ) -> Result<usize> {
        let key = first / LEAF_PAGES;
        let leaf = pages.leaves.get_mut(&key).ok_or(EINVAL)?;
        let (rights, mut count) = (if may_write { WRITE } else { 0 }, 0);
        let entries = leaf.iter_mut().skip(first % LEAF_PAGES).zip(pfns);
        let outcome = entries
            .filter(|(_, &pfn)| pfn & VALID != 0)
            .try_for_each(|(entry, &pfn)| {
                if entry.hmm_pfn == 0 {
                    // SAFETY: By the requirement, the page is alive.
                    entry.dma_address = unsafe { self.map_for_dma(pfn) }?;
                    entry.hmm_pfn = pfn & !WRITE;
                }
                // A page changes only after an invalidation, but it can become writable without one.
                entry.hmm_pfn |= pfn & rights;
                count += 1;
                Ok(())
            });
        let changed = first..first + pfns.len();
        if count > 0 {
            self.table.map(&PageWindow { changed, leaf })?;
        } else if leaf.iter().all(|entry| entry.hmm_pfn == 0) {
            pages.leaves.remove(&key);
        }
        outcome.map(|()| count)
    }

    /// # Safety
    ///
    /// `pfn` must be a valid one from HMM, whose page is alive.
    unsafe fn map_for_dma(&self, pfn: usize) -> Result<u64> {
        let (device, size) = (self.space.parent.as_raw(), 1 << self.page_shift);
        // SAFETY: The device is bound. The page is RAM, and is mapped in a piece of that size.
        let map = || unsafe {
            let is_whole = sys::rs_hmm_pfn_to_map_order(pfn) + PAGE_SHIFT as u32 >= self.page_shift;
            if !is_whole || sys::rs_is_pci_p2pdma_page(sys::rs_hmm_pfn_to_page(pfn)) {
                return Err(EINVAL);
            }
            let address = sys::dma_map_phys(
                device,
                sys::rs_hmm_pfn_to_phys(pfn),
                size,
                DIRECTION,
                DMA_ATTRS,
            );
            (sys::rs_dma_mapping_error(device, address) == 0)
                .then_some(address)
                .ok_or(ENOMEM)
        };
        self.space.parent.while_bound(map).ok_or(ENODEV)?
    }

    fn unmap(&self, pages: &mut Pages, indices: Range<usize>) {
        let mut next = pages
            .leaves
            .cursor_lower_bound_mut(&(indices.start / LEAF_PAGES));
        while let Some(mut cursor) = next {
            let (&key, leaf) = cursor.current_mut();
            let base = key * LEAF_PAGES;
            if base >= indices.end {
                return;
            }
            let (mut changed, mut count) = (None::<Range<usize>>, 0);
            for (index, entry) in (base..).zip(leaf.iter_mut()) {
                if entry.hmm_pfn != 0 && indices.contains(&index) {
                    entry.hmm_pfn &= !VALID;
                    changed.get_or_insert(index..index).end = index + 1;
                    count += 1;
                }
            }
            if let Some(changed) = changed {
                self.table.unmap(&PageWindow { changed, leaf }, count);
            }
            let gone = leaf
                .iter_mut()
                .filter(|it| it.hmm_pfn != 0 && it.hmm_pfn & VALID == 0);
            gone.for_each(|entry| self.release(core::mem::take(entry)));
            next = match leaf.iter().all(|entry| entry.hmm_pfn == 0) {
                true => cursor.remove_current().0,
                false => cursor.move_next(),
            };
        }
    }

    /// `entry` has just left `pages`, whose lock is held.
    fn release(&self, entry: Entry) {
        let (device, size) = (self.space.parent.as_raw(), 1 << self.page_shift);
        // SAFETY: The device is bound, and `map_for_dma` mapped the page with these values.
        let unmap = || unsafe {
            sys::dma_unmap_phys(device, entry.dma_address, size, DIRECTION, DMA_ATTRS)
        };
        self.space.parent.while_bound(unmap);
        if entry.hmm_pfn & WRITE != 0 {
            // SAFETY: The page stays mapped in the process until its invalidation has had the lock.
            unsafe { sys::set_page_dirty(sys::rs_hmm_pfn_to_page(entry.hmm_pfn | VALID)) };
        }
    }

    /// # Safety
    ///
    /// Only the kernel may call this, with the notifier of an `OdpUmem<T>`.
    unsafe extern "C" fn invalidate(
        notifier: *mut sys::mmu_interval_notifier,
        range: *const sys::mmu_notifier_range,
        seq: c_ulong,
    ) -> bool {
        // SAFETY: The notifier is the first field, and the drop waits for this call.
        let (umem, range) = unsafe { (&*notifier.cast::<Self>(), &*range) };
        // SAFETY: The range is valid.
        if !unsafe { sys::rs_mmu_notifier_range_blockable(range) } {
            return false;
        }
        let pages = &mut *umem.pages.lock();
        // SAFETY: This is the callback, under the lock that faults take.
        unsafe { sys::rs_mmu_interval_set_seq(notifier, seq) };
        umem.unmap(pages, umem.indices(range.start..range.end));
        true
    }
}

#[pinned_drop]
impl<T: PageTable> PinnedDrop for OdpUmem<T> {
    fn drop(self: Pin<&mut Self>) {
        self.close();
        let notifier = self.notifier.get();
        // SAFETY: It has an `mm` only if it is inserted. The call waits for the callback.
        unsafe {
            if !(*notifier).mm.is_null() {
                sys::mmu_interval_notifier_remove(notifier);
            }
        }
    }
}
