// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Host memory as a card sees it: only through the mappings that it has been given.

use std::collections::BTreeMap;
use std::sync::Arc;

use vm_memory::{MmapRegion, VolatileMemory, VolatileSlice};

/// A range of DMA addresses that is backed by part of a region.
#[derive(Clone)]
pub struct Mapping {
    pub region: Arc<MmapRegion>,
    pub offset: u64,
    pub size: u64,
    pub readable: bool,
    pub writable: bool,
}

/// An access to a DMA address that is unmapped, or mapped without the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unmapped(pub u64);

#[derive(Default)]
pub struct DmaSpace {
    mappings: BTreeMap<u64, Mapping>,
}

impl DmaSpace {
    pub fn map(&mut self, address: u64, mapping: Mapping) {
        self.unmap(address, mapping.size);
        self.mappings.insert(address, mapping);
    }

    /// Removes a range, which may cover several mappings or part of one.
    pub fn unmap(&mut self, address: u64, size: u64) {
        let end = address.saturating_add(size);
        while let Some((&start, last)) = self.mappings.range(..end).next_back() {
            let stop = start.saturating_add(last.size);
            if stop <= address {
                break;
            }
            let mut mapping = self.mappings.remove(&start).expect("just found");
            if stop > end {
                let mut tail = mapping.clone();
                tail.offset += end - start;
                tail.size = stop - end;
                self.mappings.insert(end, tail);
            }
            if start < address {
                mapping.size = address - start;
                self.mappings.insert(start, mapping);
            }
        }
    }

    /// The longest run, up to `len` bytes, that one mapping holds at `address`.
    fn chunk(&self, address: u64, len: usize, write: bool) -> Option<VolatileSlice<'_>> {
        let (start, mapping) = self.mappings.range(..=address).next_back()?;
        let skip = address - start;
        let allowed = if write {
            mapping.writable
        } else {
            mapping.readable
        };
        if !allowed || skip >= mapping.size {
            return None;
        }
        let len = (mapping.size - skip).min(len as u64) as usize;
        mapping
            .region
            .get_slice((mapping.offset + skip) as usize, len)
            .ok()
    }

    pub fn read(&self, mut address: u64, mut data: &mut [u8]) -> Result<(), Unmapped> {
        while !data.is_empty() {
            let chunk = self
                .chunk(address, data.len(), false)
                .ok_or(Unmapped(address))?;
            let copied = chunk.copy_to(data);
            data = &mut data[copied..];
            address = address.wrapping_add(copied as u64);
        }
        Ok(())
    }

    pub fn write(&self, mut address: u64, mut data: &[u8]) -> Result<(), Unmapped> {
        while !data.is_empty() {
            let chunk = self
                .chunk(address, data.len(), true)
                .ok_or(Unmapped(address))?;
            chunk.copy_from(data);
            data = &data[chunk.len()..];
            address = address.wrapping_add(chunk.len() as u64);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unmapping_the_middle_keeps_both_ends() {
        let region = Arc::new(MmapRegion::new(0x3000).unwrap());
        let mut space = DmaSpace::default();
        let mapping = Mapping {
            region,
            offset: 0,
            size: 0x3000,
            readable: true,
            writable: true,
        };
        space.map(0x10000, mapping);
        space.write(0x12000, b"tail").unwrap();
        space.unmap(0x11000, 0x1000);

        let mut data = [0; 4];
        assert_eq!(space.read(0x10ffe, &mut data), Err(Unmapped(0x11000)));
        space.read(0x12000, &mut data).unwrap();
        assert_eq!(&data, b"tail");
    }
}
