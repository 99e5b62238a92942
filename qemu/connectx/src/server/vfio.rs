// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One card as a vfio-user device.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use ib_fabric::Fabric;
use vfio_bindings::bindings::vfio::{
    vfio_region_info, VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_SET_ACTION_TRIGGER,
    VFIO_PCI_BAR0_REGION_INDEX as BAR, VFIO_PCI_CONFIG_REGION_INDEX as CONFIG,
    VFIO_PCI_MSIX_IRQ_INDEX as MSIX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};
use vm_memory::{FileOffset, MmapRegion};

use super::Shared;
use crate::dma::{DmaSpace, Mapping};
use crate::pci::CONFIG_SIZE;
use crate::profile::{LOG_BAR_SIZE, MSIX_VECTORS};
use crate::Card;

struct Backend<'a> {
    shared: &'a Shared,
    index: usize,
    /// Guest memory by device and inode. An IOMMU maps it page by page, but it is mapped here once.
    files: HashMap<(u64, u64), Arc<MmapRegion>>,
}

impl Backend<'_> {
    fn with_card<T>(&self, work: impl FnOnce(&mut Card, &mut Fabric) -> T) -> T {
        self.shared.update(|model, now| {
            model.cards[self.index].set_time(now);
            model.with_card(self.index, work)
        })
    }

    fn region_of(&mut self, file: File) -> io::Result<Arc<MmapRegion>> {
        let metadata = file.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        if let Some(region) = self.files.get(&identity) {
            return Ok(region.clone());
        }
        let region = MmapRegion::from_file(FileOffset::new(file, 0), metadata.len() as usize);
        let region = Arc::new(region.map_err(io::Error::other)?);
        self.files.insert(identity, region.clone());
        Ok(region)
    }
}

impl ServerBackend for Backend<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        check_access(region, offset, data)?;
        self.with_card(|card, _| match region {
            BAR => card.read_bar(offset, data),
            _ => card.read_config(offset as usize, data),
        });
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        check_access(region, offset, data)?;
        self.with_card(|card, fabric| match region {
            BAR => card.write_bar(fabric, offset, data),
            _ => card.write_config(fabric, offset as usize, data),
        });
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // What QEMU cannot share is ROM or a device, and no place for DMA.
        let Some(file) = file else { return Ok(()) };
        let mapping = Mapping {
            region: self.region_of(file)?,
            offset,
            size,
            readable: flags.contains(DmaMapFlags::READ),
            writable: flags.contains(DmaMapFlags::WRITE),
        };
        self.with_card(|card, _| card.memory().map(address, mapping));
        Ok(())
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        self.with_card(|card, _| match flags.contains(DmaUnmapFlags::UNMAP_ALL) {
            true => *card.memory() = DmaSpace::default(),
            false => card.memory().unmap(address, size),
        });
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.with_card(Card::reset);
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        if index != MSIX || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0 {
            return Ok(());
        }
        // A count of 0 turns all vectors off, and so does a vector that comes without a file.
        let count = if count == 0 {
            usize::from(MSIX_VECTORS)
        } else {
            count as usize
        };
        let mut files = files.into_iter();
        let vectors = &mut self.shared.state.lock().vectors[self.index];
        for vector in vectors.iter_mut().skip(start as usize).take(count) {
            *vector = files.next();
        }
        Ok(())
    }
}

/// The most that a region of any card has.
fn region_size(index: u32) -> u64 {
    match index {
        BAR => 1 << LOG_BAR_SIZE,
        CONFIG => CONFIG_SIZE as u64,
        _ => 0,
    }
}

fn check_access(region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
    match offset
        .checked_add(data.len() as u64)
        .is_some_and(|end| end <= region_size(region))
    {
        true => Ok(()),
        false => Err(io::ErrorKind::InvalidInput.into()),
    }
}

fn region(index: u32, bar_size: u64) -> ServerRegion {
    let size = match index {
        BAR => bar_size,
        _ => region_size(index),
    };
    let region_info = vfio_region_info {
        argsz: size_of::<vfio_region_info>() as u32,
        flags: if size == 0 {
            0
        } else {
            VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE
        },
        index,
        size,
        ..Default::default()
    };
    ServerRegion {
        region_info,
        sparse_areas: Vec::new(),
        mmap_fd: None,
    }
}

fn interrupt(index: u32, vectors: u16) -> IrqInfo {
    let count = if index == MSIX { vectors.into() } else { 0 };
    IrqInfo {
        index,
        flags: VFIO_IRQ_INFO_EVENTFD,
        count,
    }
}

/// Serves one QEMU after another. When one leaves, its card loses power.
pub fn serve(shared: &Shared, index: usize, listener: UnixListener) -> ! {
    let vectors = shared.state.lock().model.cards[index].vectors();
    let interrupts = (0..VFIO_PCI_NUM_IRQS)
        .map(|index| interrupt(index, vectors))
        .collect();
    let bar_size = shared.state.lock().model.cards[index].bar_size();
    let regions = (0..VFIO_PCI_NUM_REGIONS)
        .map(|index| region(index, bar_size))
        .collect();
    let server = Server::from_owned_fd(listener.into(), true, interrupts, regions);
    loop {
        let mut backend = Backend {
            shared,
            index,
            files: HashMap::new(),
        };
        if let Err(error) = server.run(&mut backend) {
            tracing::warn!("card{}: {error}", index + 1);
        }
        backend.with_card(|card, fabric| {
            card.reset(fabric);
            *card.memory() = DmaSpace::default();
        });
        shared.state.lock().vectors[index].fill_with(|| None);
    }
}
