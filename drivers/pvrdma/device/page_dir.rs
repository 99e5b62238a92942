// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Page directories: memory as the device sees it, through two levels of tables.

use io::{dma::Paged, pci};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use rdma::umem::Umem;

const ENTRY_SIZE: usize = size_of::<u64>();
const PER_TABLE: usize = PAGE_SIZE / ENTRY_SIZE;

/// Pages, and the directory that lists them.
pub(crate) struct PageDir {
    /// The directory is the first page, and the tables follow.
    _tables: Paged,
    _pinned: [Option<Umem>; 2],
    _own: Option<Arc<Paged>>,
    pub(crate) pdir_dma: u64,
    pub(crate) pages: u32,
}

impl PageDir {
    /// Lists memory of a process, with `second` after `first`.
    pub(crate) fn pinned(pci: &pci::PciDev, first: Umem, second: Option<Umem>) -> Result<Self> {
        let pinned = [Some(first), second];
        let parts = || pinned.iter().flatten().map(Umem::dma_blocks);
        let listed = Self::list(pci, parts().map(|part| part.len()).sum(), parts().flatten())?;
        Ok(Self {
            _pinned: pinned,
            ..listed
        })
    }

    /// Allocates `size` bytes for the kernel's rings.
    pub(crate) fn allocate(pci: &pci::PciDev, size: usize) -> Result<(Self, Arc<Paged>)> {
        let memory = Arc::new(Paged::new(pci, size)?, GFP_KERNEL)?;
        let listed = Self::list(pci, memory.addresses().len(), memory.addresses())?;
        Ok((
            Self {
                _own: Some(memory.clone()),
                ..listed
            },
            memory,
        ))
    }

    fn list(pci: &pci::PciDev, count: usize, pages: impl Iterator<Item = u64>) -> Result<Self> {
        if count > PER_TABLE * PER_TABLE {
            return Err(EINVAL);
        }
        let tables = Paged::new(pci, PAGE_SIZE + count * ENTRY_SIZE)?;
        let pdir_dma = tables.addresses().skip(1).enumerate();
        for (index, address) in Iterator::chain(pdir_dma, (PER_TABLE..).zip(pages)) {
            tables.write(index * ENTRY_SIZE, address.as_bytes())?;
        }
        Ok(Self {
            pdir_dma: tables.page(0)?.address(),
            pages: count as u32,
            _tables: tables,
            _pinned: [None, None],
            _own: None,
        })
    }
}
