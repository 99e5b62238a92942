// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Parts of a BAR, and their mappings.
//!
//! Mappings that overlap share one cache type, so a driver maps only the parts that it needs and
//! leaves the rest free to be write-combined. The `kernel` crate's `Bar` maps a whole BAR uncached,
//! and has no big-endian access.

use crate::pci::PciDev;
use core::ptr::NonNull;
use kernel::{page::PAGE_SIZE, prelude::*};

/// How the CPU treats stores.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    /// Each goes out on its own, in order.
    Uncached,
    /// They may be merged and reordered until the next write barrier.
    WriteCombined,
}

/// Whole pages of a device's registers.
///
/// # Invariants
///
/// The range starts on a page and lies in a memory BAR of `device`, so it is not RAM.
#[derive(Clone)]
pub struct BarRange {
    physical: u64,
    size: usize,
    device: PciDev,
}

impl BarRange {
    /// Names `size` bytes of BAR `bar`. `offset` must be a multiple of the page size.
    pub fn new(device: &PciDev, bar: u32, offset: u64, size: usize) -> Result<Self> {
        let (start, length) = device.memory_bar(bar)?;
        let end = offset.checked_add(size as u64).ok_or(EINVAL)?;
        if size == 0 || end > length || (start + offset) % PAGE_SIZE as u64 != 0 {
            return Err(EINVAL);
        }
        Ok(Self {
            physical: start + offset,
            size,
            device: device.clone(),
        })
    }

    /// The physical address of the first byte.
    pub fn physical(&self) -> u64 {
        self.physical
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Maps the range into the kernel. This sleeps, and so does dropping the mapping.
    pub fn map(&self, caching: Caching) -> Result<Mapping> {
        // SAFETY: By the invariants, the range holds registers.
        let start = unsafe {
            match caching {
                Caching::Uncached => sys::ioremap(self.physical, self.size),
                Caching::WriteCombined => sys::rs_ioremap_wc(self.physical, self.size),
            }
        };
        Ok(Mapping {
            start: NonNull::new(start).ok_or(ENOMEM)?,
            size: self.size,
            _device: self.device.clone(),
        })
    }
}

/// A mapped [`BarRange`]. An access that is out of range or not aligned fails with `EINVAL`.
///
/// # Invariants
///
/// `start` is a page-aligned I/O mapping of `size` bytes that this value owns.
pub struct Mapping {
    start: NonNull<c_void>,
    size: usize,
    _device: PciDev,
}

// SAFETY: A mapping belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: Registers are not Rust memory, so accesses to them may race.
unsafe impl Sync for Mapping {}

impl Mapping {
    #[inline]
    fn register<T>(&self, offset: usize) -> Result<*mut c_void> {
        if offset % size_of::<T>() != 0 || self.size.saturating_sub(offset) < size_of::<T>() {
            return Err(EINVAL);
        }
        Ok(self.start.as_ptr().wrapping_byte_add(offset))
    }

    /// Reads a big-endian register.
    #[inline]
    pub fn read_be32(&self, offset: usize) -> Result<u32> {
        // SAFETY: `register` is in the mapping and aligned.
        Ok(unsafe { sys::rs_ioread32be(self.register::<u32>(offset)?) })
    }

    /// Writes a big-endian register. If uncached, that follows all earlier writes to DMA memory.
    #[inline]
    pub fn write_be32(&self, offset: usize, value: u32) -> Result {
        // SAFETY: `register` is in the mapping and aligned.
        unsafe { sys::rs_iowrite32be(value, self.register::<u32>(offset)?) };
        Ok(())
    }

    /// Reads a little-endian register.
    #[inline]
    pub fn read_le32(&self, offset: usize) -> Result<u32> {
        // SAFETY: `register` is in the mapping and aligned.
        Ok(unsafe { sys::readl(self.register::<u32>(offset)?) })
    }

    /// Like [`Self::write_be32`], for a little-endian register.
    #[inline]
    pub fn write_le32(&self, offset: usize, value: u32) -> Result {
        // SAFETY: `register` is in the mapping and aligned.
        unsafe { sys::writel(value, self.register::<u32>(offset)?) };
        Ok(())
    }

    /// Writes eight bytes in one store, with no barrier before or after.
    #[inline]
    pub fn write_64(&self, offset: usize, bytes: [u8; 8]) -> Result {
        // SAFETY: `register` is in the mapping and aligned.
        unsafe { sys::rs_raw_writeq(u64::from_ne_bytes(bytes), self.register::<u64>(offset)?) };
        Ok(())
    }

    /// Writes 64 bytes in the way that the CPU is likeliest to combine, with no barrier.
    pub fn write_block(&self, offset: usize, words: &[u64; 8]) -> Result {
        let to = self.register::<[u64; 8]>(offset)?;
        // SAFETY: `to` is in the mapping and aligned, and has room for all of `words`.
        unsafe { sys::rs_iowrite64_copy(to, words.as_ptr(), words.len()) };
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: We own the mapping.
        unsafe { sys::iounmap(self.start.as_ptr()) }
    }
}
