// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `page_pool`: receive buffers, whose pages stay mapped and come back from the stack.

use crate::{NapiPoll, RxSkb, MAX_SKB_FRAGS};
use core::{mem, ptr::NonNull};
use kernel::{alloc::Flags, error::from_err_ptr, page::PAGE_SIZE, prelude::*, sync::Arc};

/// Room before the data, for link headers and for forwarding.
const HEADROOM: usize = 64;

/// What the first page holds, as its end becomes the packet's shared information.
const FIRST_PAGE: usize = sys::RS_SKB_HEAD_SPACE - HEADROOM;

/// A packet up to this long is copied, so that it does not pin a page in a socket's queue.
const COPY_LIMIT: usize = 256;

/// A source of pages that a device can write to.
///
/// Pages may outlive it, but dropping it unmaps them all, so the device must have none by then.
///
/// # Invariants
///
/// `raw` is a pool that this value owns, for a device that `_user` keeps bound to its driver.
pub struct PagePool {
    raw: NonNull<sys::page_pool>,
    _user: Arc<dyn Send + Sync>,
}

// SAFETY: The pool is tied to no NAPI context, so `&mut` is all the exclusion that it needs.
unsafe impl Send for PagePool {}

impl PagePool {
    /// Makes a pool for `device` that keeps up to `spare` free pages. Dropping it may sleep.
    ///
    /// # Safety
    ///
    /// `device` must stay bound to its driver for as long as `user` exists.
    pub unsafe fn new(
        device: &kernel::device::Device,
        user: Arc<dyn Send + Sync>,
        spare: u32,
    ) -> Result<Self> {
        let device = core::ptr::from_ref(device).cast_mut().cast();
        // SAFETY: `Device` is transparent, and the pool takes a reference to it.
        let raw = from_err_ptr(unsafe { sys::rs_page_pool_create(device, spare) })?;
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            _user: user,
        })
    }

    /// Makes such a pool for a PCI function, whose unbinding waits for it.
    #[cfg(pci)]
    pub fn for_function(pci: &io::pci::PciDev, spare: u32) -> Result<Self> {
        let bound = Arc::new(pci.keep_bound()?, GFP_KERNEL)?;
        // SAFETY: That is what the hold is for.
        unsafe { Self::new(pci.as_ref(), bound, spare) }
    }

    #[inline]
    fn has_mapped(&self, page: &PoolPage) -> bool {
        // SAFETY: By the invariant of `PoolPage`. Its pool is not freed before it, so no other has
        // that address.
        self.raw.as_ptr() == unsafe { sys::rs_page_pool_of(page.0.as_ptr()) }
    }

    #[inline]
    fn allocate(&mut self, flags: Flags) -> Result<PoolPage> {
        let flags = if flags == GFP_KERNEL {
            sys::GFP_KERNEL
        } else {
            sys::GFP_ATOMIC | sys::__GFP_NOWARN
        };
        // SAFETY: By the invariant, and `&mut` excludes other allocations.
        NonNull::new(unsafe { sys::page_pool_alloc_pages(self.raw.as_ptr(), flags) })
            .map(PoolPage)
            .ok_or(ENOMEM)
    }
}

impl Drop for PagePool {
    fn drop(&mut self) {
        // SAFETY: By the invariant. The core frees the pool when its last page is back.
        unsafe { sys::page_pool_destroy(self.raw.as_ptr()) }
    }
}

/// # Invariants
///
/// The pointer is a page from a pool, which this value owns.
struct PoolPage(NonNull<sys::page>);

// SAFETY: A page can go back to its pool from any CPU.
unsafe impl Send for PoolPage {}

impl PoolPage {
    #[inline]
    fn sync_for_cpu(&self, offset: usize, length: usize) {
        // SAFETY: By the invariant.
        unsafe { sys::rs_page_pool_sync_for_cpu(self.0.as_ptr(), offset as u32, length as u32) }
    }

    #[inline]
    fn address(&self) -> *mut u8 {
        // SAFETY: By the invariant.
        unsafe { sys::rs_page_pool_address(self.0.as_ptr()) }.cast()
    }
}

impl Drop for PoolPage {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { sys::rs_page_pool_put(self.0.as_ptr()) }
    }
}

/// A buffer of at most `N` pages, which is always whole. Dropping it needs interrupts on.
///
/// # Invariants
///
/// The pages are at the start of the array, and there is at least one. All are from one pool.
pub struct PageChain<const N: usize>([Option<PoolPage>; N]);

impl<const N: usize> PageChain<N> {
    /// How many pages hold `length` bytes.
    pub const fn pages_for(length: usize) -> usize {
        1 + length.saturating_sub(FIRST_PAGE).div_ceil(PAGE_SIZE)
    }

    /// How many bytes `pages` pages hold.
    pub const fn capacity_of(pages: usize) -> usize {
        FIRST_PAGE + pages.saturating_sub(1) * PAGE_SIZE
    }

    /// Makes a buffer for at least `length` bytes.
    pub fn new(pool: &mut PagePool, length: usize, flags: Flags) -> Result<Self> {
        const_assert!(N <= MAX_SKB_FRAGS + 1);
        let mut pages = [const { None }; N];
        for page in pages.get_mut(..Self::pages_for(length)).ok_or(EMSGSIZE)? {
            *page = Some(pool.allocate(flags)?);
        }
        Ok(Self(pages))
    }

    /// The DMA addresses and lengths of the segments that the device may write.
    #[inline]
    pub fn dma_segments(&self) -> impl Iterator<Item = (u64, u32)> + '_ {
        self.0
            .iter()
            .map_while(Option::as_ref)
            .enumerate()
            .map(|(index, page)| {
                // SAFETY: By the invariant of `PoolPage`.
                let address = unsafe { sys::rs_page_pool_dma_addr(page.0.as_ptr()) };
                match index {
                    0 => (address + HEADROOM as u64, FIRST_PAGE as u32),
                    _ => (address, PAGE_SIZE as u32),
                }
            })
    }

    /// Makes a packet of the first `length` bytes, which the device wrote. Pages that go with it
    /// are replaced from `pool`, which must be the buffer's own: without that they may be unmapped.
    /// Fails with `EMSGSIZE` if the buffer is shorter than `length`.
    pub fn build_skb(
        &mut self,
        length: usize,
        pool: &mut PagePool,
        poll: &mut NapiPoll<'_>,
    ) -> Result<RxSkb> {
        let used = self.0.get_mut(..Self::pages_for(length));
        let Some([Some(first), rest @ ..]) = used else {
            return Err(EMSGSIZE);
        };
        if matches!(rest.last(), Some(None)) {
            return Err(EMSGSIZE);
        }
        if !pool.has_mapped(first) {
            return Err(EINVAL);
        }
        let head = length.min(FIRST_PAGE);
        if length <= COPY_LIMIT {
            first.sync_for_cpu(HEADROOM, head);
            // SAFETY: The bytes are within the page, which the device has given back.
            return unsafe {
                let skb = poll.copy(
                    HEADROOM,
                    core::slice::from_raw_parts(first.address().add(HEADROOM), head),
                );
                sys::rs_page_pool_sync_for_device(first.0.as_ptr(), HEADROOM as u32, head as u32);
                skb
            };
        }
        let fresh = pool.allocate(GFP_ATOMIC)?;
        // SAFETY: This runs in a NAPI poll. The page passes to the packet, which is marked to
        // return its pages to their pools. The data ends before the shared information.
        let skb = unsafe {
            let skb = sys::rs_page_pool_build_skb(first.0.as_ptr(), HEADROOM as u32, head as u32);
            if skb.is_null() {
                return Err(ENOMEM);
            }
            mem::forget(mem::replace(first, fresh));
            RxSkb::from_raw(skb)
        };
        let mut left = length - head;
        for page in rest.iter_mut().flatten() {
            let part = left.min(PAGE_SIZE);
            left -= part;
            let full = mem::ManuallyDrop::new(mem::replace(page, pool.allocate(GFP_ATOMIC)?));
            full.sync_for_cpu(0, part);
            // SAFETY: The page passes to the packet, which has room for `N - 1` of them.
            unsafe { sys::rs_skb_add_rx_page(skb.as_raw(), full.0.as_ptr(), part as c_int) };
        }
        Ok(skb)
    }
}
