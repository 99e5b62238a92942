// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory that a device reads and writes.
//!
//! The device may change it at any time, so it is never a Rust slice: every access is a volatile
//! copy, checked against the bounds. Order accesses with [`barrier::dma_mb`](crate::barrier).
//!
//! Memory that outlives the driver's binding is leaked: once the IOMMU has let go of the device,
//! the kernel would take its DMA address for a physical one, and free another's pages.

use crate::pci::PciDev;
use core::{marker::PhantomData, mem::ManuallyDrop, ops::Deref, ptr::NonNull};
use kernel::{dma::Coherent, page::PAGE_SIZE, prelude::*, sync::Arc};

/// Coherent memory, as a [`Buffer`] or a [`Block`] lends it.
///
/// An access that is out of range, or a single one that is not aligned, fails with `EINVAL`.
///
/// # Invariants
///
/// `start` points to `size` initialised bytes, to which there is no Rust reference.
pub struct Memory {
    start: NonNull<u8>,
    size: usize,
    address: u64,
}

// SAFETY: The memory belongs to no thread.
unsafe impl Send for Memory {}
// SAFETY: All access is volatile and of plain integers. In the kernel's memory model such accesses
// may race, with each other as with the device.
unsafe impl Sync for Memory {}

const WORD: usize = size_of::<u64>();

impl Memory {
    /// The address that the device uses.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline]
    fn range(&self, offset: usize, length: usize) -> Result<*mut u8> {
        if offset > self.size || length > self.size - offset {
            return Err(EINVAL);
        }
        Ok(self.start.as_ptr().wrapping_add(offset))
    }

    #[inline]
    fn place<T>(&self, offset: usize) -> Result<*mut T> {
        let place = self.range(offset, size_of::<T>())?.cast::<T>();
        place.is_aligned().then_some(place).ok_or(EINVAL)
    }

    /// Reads one byte.
    #[inline]
    pub fn load_u8(&self, offset: usize) -> Result<u8> {
        // SAFETY: `place` is in bounds.
        Ok(unsafe { self.place::<u8>(offset)?.read_volatile() })
    }

    /// Reads a big-endian word in one access.
    #[inline]
    pub fn load_be32(&self, offset: usize) -> Result<u32> {
        // SAFETY: `place` is in bounds and aligned.
        let word = unsafe { self.place::<u32>(offset)?.read_volatile() };
        Ok(u32::from_be(word))
    }

    /// Writes a big-endian word in one access.
    #[inline]
    pub fn store_be32(&self, offset: usize, value: u32) -> Result {
        // SAFETY: `place` is in bounds and aligned.
        unsafe { self.place::<u32>(offset)?.write_volatile(value.to_be()) };
        Ok(())
    }

    /// Writes the next of `values` from the start, as big-endian double words, until either ends.
    /// Returns the bytes written.
    #[inline]
    pub fn fill_be64(&self, values: &mut impl Iterator<Item = u64>) -> Result<usize> {
        let (start, room) = (self.place::<u64>(0)?, self.size / WORD);
        for index in 0..room {
            let Some(value) = values.next() else {
                return Ok(index * WORD);
            };
            // SAFETY: `start` is aligned, and has room for so many.
            unsafe { start.add(index).write_volatile(value.to_be()) };
        }
        Ok(room * WORD)
    }

    /// Reads a word of the CPU's byte order in one access.
    #[inline]
    pub fn load_u32(&self, offset: usize) -> Result<u32> {
        self.load_be32(offset).map(u32::to_be)
    }

    /// Writes a word of the CPU's byte order in one access.
    #[inline]
    pub fn store_u32(&self, offset: usize, value: u32) -> Result {
        self.store_be32(offset, u32::from_be(value))
    }

    /// Copies `N` bytes out.
    #[inline]
    pub fn read<const N: usize>(&self, offset: usize) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_into(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Fills `bytes` from the memory.
    #[inline]
    pub fn read_into(&self, offset: usize, mut bytes: &mut [u8]) -> Result {
        let mut from = self.range(offset, bytes.len())?;
        if from.cast::<u64>().is_aligned() {
            let mut words = bytes.chunks_exact_mut(WORD);
            for word in &mut words {
                // SAFETY: `from` is aligned, and has as many bytes left in bounds as `bytes`.
                word.copy_from_slice(&unsafe { from.cast::<u64>().read_volatile() }.to_ne_bytes());
                from = from.wrapping_add(WORD);
            }
            bytes = words.into_remainder();
        }
        for (index, byte) in bytes.iter_mut().enumerate() {
            // SAFETY: `from` has as many bytes left in bounds as `bytes`.
            *byte = unsafe { from.add(index).read_volatile() };
        }
        Ok(())
    }

    /// Copies `bytes` in.
    #[inline]
    pub fn write(&self, offset: usize, mut bytes: &[u8]) -> Result {
        let mut to = self.range(offset, bytes.len())?;
        if to.cast::<u64>().is_aligned() {
            while let Some((word, rest)) = bytes.split_first_chunk() {
                // SAFETY: `to` is aligned, and has as many bytes left in bounds as `bytes`.
                unsafe { to.cast::<u64>().write_volatile(u64::from_ne_bytes(*word)) };
                to = to.wrapping_add(WORD);
                bytes = rest;
            }
        }
        for (index, &byte) in bytes.iter().enumerate() {
            // SAFETY: `to` has as many bytes left in bounds as `bytes`.
            unsafe { to.add(index).write_volatile(byte) };
        }
        Ok(())
    }
}

/// Contiguous coherent memory that starts on a page. Making and dropping one sleeps.
pub struct Buffer {
    memory: Memory,
    /// Dropped only while the device is bound.
    allocation: ManuallyDrop<Coherent<[u8]>>,
    device: PciDev,
}

impl Buffer {
    /// Allocates `size` zeroed bytes.
    pub fn new(device: &PciDev, size: usize) -> Result<Self> {
        if size == 0 || size > i32::MAX as usize {
            return Err(EINVAL);
        }
        let flags = GFP_KERNEL | __GFP_NOWARN;
        let allocation = device.with_bound(|pci| Coherent::zeroed_slice(pci.as_ref(), size, flags));
        let allocation: ManuallyDrop<Coherent<[u8]>> =
            ManuallyDrop::new(allocation.ok_or(ENODEV)??);
        // INVARIANT: The allocation is zeroed, and nothing else reaches its bytes.
        let memory = Memory {
            start: NonNull::new(allocation.as_mut_ptr()).ok_or(ENOMEM)?.cast(),
            size,
            address: allocation.dma_address(),
        };
        Ok(Self {
            memory,
            allocation,
            device: device.clone(),
        })
    }
}

impl Deref for Buffer {
    type Target = Memory;

    #[inline]
    fn deref(&self) -> &Memory {
        &self.memory
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: Nothing uses the allocation after this.
        let free = || unsafe { ManuallyDrop::drop(&mut self.allocation) };
        self.device.while_bound(free);
    }
}

/// Zeroed coherent memory in separate pages, which the device sees as one run.
///
/// An access that is out of range or crosses into another page fails with `EINVAL`.
pub struct Paged {
    pages: KVVec<Buffer>,
}

impl Paged {
    /// Allocates `size` bytes, rounded up to whole pages.
    pub fn new(device: &PciDev, size: usize) -> Result<Self> {
        let count = size.div_ceil(PAGE_SIZE);
        let mut pages = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            pages.push(Buffer::new(device, PAGE_SIZE)?, GFP_KERNEL)?;
        }
        Ok(Self { pages })
    }

    /// The address of each page.
    pub fn addresses(&self) -> impl ExactSizeIterator<Item = u64> + '_ {
        self.pages.iter().map(|page| page.address())
    }

    /// The page that holds byte `offset`.
    #[inline]
    pub fn page(&self, offset: usize) -> Result<&Memory> {
        Ok(self.pages.get(offset / PAGE_SIZE).ok_or(EINVAL)?)
    }

    /// The slot of `N` bytes that holds byte `offset`, if the memory is seen as an array of those.
    #[inline(always)]
    pub fn slot<const N: usize>(&self, offset: usize) -> Result<Slot<'_, N>> {
        const { assert!(N.is_power_of_two() && WORD <= N && N <= PAGE_SIZE) };
        let page = self.page(offset)?.start.as_ptr();
        // INVARIANT: Each page is whole and starts on a page, so the slot is within it, and aligned.
        Ok(Slot(
            page.wrapping_add(offset % PAGE_SIZE / N * N).cast(),
            PhantomData,
        ))
    }

    /// Copies `bytes` in.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result {
        self.page(offset)?.write(offset % PAGE_SIZE, bytes)
    }
}

/// An entry of a queue. Its accesses need no checks, and are of whole words.
///
/// # Invariants
///
/// The pointer is aligned, and leads to `N` bytes of a [`Memory`] that lives for `'a`.
pub struct Slot<'a, const N: usize>(*mut u64, PhantomData<&'a Memory>);

impl<const N: usize> Slot<'_, N> {
    /// Reads the last byte, in which a device hands an entry over.
    #[inline(always)]
    pub fn last_byte(&self) -> u8 {
        // SAFETY: By the invariant.
        unsafe { self.0.cast::<u8>().add(N - 1).read_volatile() }
    }

    /// Copies it out.
    #[inline(always)]
    pub fn read(&self) -> [u8; N] {
        let mut bytes = [0; N];
        for index in 0..N / WORD {
            // SAFETY: By the invariant.
            let word = unsafe { self.0.add(index).read_volatile() };
            bytes[index * WORD..][..WORD].copy_from_slice(&word.to_ne_bytes());
        }
        bytes
    }

    /// Copies `bytes` in.
    #[inline(always)]
    pub fn write(&self, bytes: &[u8; N]) {
        for index in 0..N / WORD {
            // SAFETY: By the invariant, and `bytes` is as long.
            unsafe {
                let word = bytes.as_ptr().cast::<u64>().add(index).read_unaligned();
                self.0.add(index).write_volatile(word);
            }
        }
    }
}

/// A source of small coherent blocks of one size. Dropping the last handle or block sleeps.
///
/// The `kernel` crate has no DMA pools.
#[derive(Clone)]
pub struct Pool(Arc<OwnPool>);

/// # Invariants
///
/// `raw` is a pool that this value owns, with blocks of at least `size` bytes.
struct OwnPool {
    raw: NonNull<sys::dma_pool>,
    size: usize,
    device: PciDev,
}

// SAFETY: A pool belongs to no thread.
unsafe impl Send for OwnPool {}
// SAFETY: A pool locks itself.
unsafe impl Sync for OwnPool {}

impl Drop for OwnPool {
    fn drop(&mut self) {
        // SAFETY: The device is bound. We own the pool, and every block holds it, so all are back.
        let destroy = || unsafe { sys::dma_pool_destroy(self.raw.as_ptr()) };
        self.device.while_bound(destroy);
    }
}

impl Pool {
    /// Makes a pool. Neither `size` nor `align`, a power of two, may pass a page.
    pub fn new(device: &PciDev, name: &CStr, size: usize, align: usize) -> Result<Self> {
        if size.max(align) > PAGE_SIZE || !align.is_power_of_two() {
            return Err(EINVAL);
        }
        let name = name.as_char_ptr();
        // SAFETY: The name is a C string, which the call copies. The device is bound.
        let create = || unsafe { sys::rs_dma_pool_create(name, device.as_raw(), size, align) };
        let raw = device.while_bound(create).ok_or(ENODEV)?;
        let pool = OwnPool {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            size,
            device: device.clone(),
        };
        Ok(Self(Arc::new(pool, GFP_KERNEL)?))
    }

    /// Allocates a zeroed block. Sleeps.
    pub fn alloc(&self) -> Result<Block> {
        let mut address = 0;
        let flags = sys::GFP_KERNEL | sys::__GFP_NOWARN | sys::__GFP_ZERO;
        // SAFETY: The pool is alive, and its device is bound.
        let allocate = || unsafe { sys::dma_pool_alloc(self.0.raw.as_ptr(), flags, &mut address) };
        let start = self.0.device.while_bound(allocate).ok_or(ENODEV)?;
        // INVARIANT: The block is large enough, and zeroed.
        let memory = Memory {
            start: NonNull::new(start).ok_or(ENOMEM)?.cast(),
            size: self.0.size,
            address,
        };
        let pool = self.clone();
        Ok(Block { memory, pool })
    }
}

/// Coherent memory from a [`Pool`].
pub struct Block {
    memory: Memory,
    pool: Pool,
}

impl Deref for Block {
    type Target = Memory;

    #[inline]
    fn deref(&self) -> &Memory {
        &self.memory
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let pool = self.pool.0.raw.as_ptr();
        // SAFETY: The block came from this pool.
        unsafe { sys::dma_pool_free(pool, self.start.as_ptr().cast(), self.address) };
    }
}

/// A page for the device's own use, which the CPU never touches.
///
/// It is a streaming mapping, which the `kernel` crate lacks, so it needs no coherent memory.
pub struct Page {
    page: NonNull<sys::page>,
    address: u64,
    device: PciDev,
}

// SAFETY: A page belongs to no thread.
unsafe impl Send for Page {}
// SAFETY: A shared `Page` gives only its address.
unsafe impl Sync for Page {}

impl Page {
    const DIRECTION: sys::dma_data_direction = sys::dma_data_direction::DMA_BIDIRECTIONAL;

    /// Allocates a page near the device. Sleeps.
    pub fn new(device: &PciDev) -> Result<Self> {
        let raw = device.as_raw();
        // SAFETY: The device is alive.
        let page = NonNull::new(unsafe { sys::rs_alloc_device_page(raw) }).ok_or(ENOMEM)?;
        // SAFETY: The device is bound, and the page is ours.
        let map = || unsafe {
            let address =
                sys::dma_map_page_attrs(raw, page.as_ptr(), 0, PAGE_SIZE, Self::DIRECTION, 0);
            (sys::rs_dma_mapping_error(raw, address) == 0).then_some(address)
        };
        let Some(address) = device.while_bound(map).flatten() else {
            // SAFETY: The page is ours, and not mapped.
            unsafe { sys::__free_pages(page.as_ptr(), 0) };
            return Err(ENOMEM);
        };
        Ok(Self {
            page,
            address,
            device: device.clone(),
        })
    }

    /// The address that the device uses.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        let device = self.device.as_raw();
        // SAFETY: The device is bound. `new` allocated the page and mapped it with these values.
        self.device.while_bound(|| unsafe {
            sys::dma_unmap_page_attrs(device, self.address, PAGE_SIZE, Self::DIRECTION, 0);
            sys::__free_pages(self.page.as_ptr(), 0);
        });
    }
}
