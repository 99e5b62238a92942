// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions (MRs), and the checks on every access to them.

use crate::table::Table;
use crate::WcStatus;

/// The bytes of an MR. The guest may change them at any time, so they are only ever copied.
pub trait Memory: Send {
    fn size(&self) -> usize;
    fn read(&self, offset: usize, bytes: &mut [u8]);
    fn write(&self, offset: usize, bytes: &[u8]);
}

pub struct MemoryRegion {
    pub pd: u32,
    /// The address by which WRs name the first byte.
    pub start: u64,
    pub writable: bool,
    pub memory: Box<dyn Memory>,
}

/// An SGE. It has the layout of `struct ibv_sge`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

/// A checked [`Sge`]: its MR, offset and length.
type Span<'a> = (&'a MemoryRegion, usize, usize);

impl Table<MemoryRegion> {
    fn resolve(&self, pd: u32, sg_list: &[Sge]) -> Result<Vec<Span<'_>>, WcStatus> {
        let check = |sge: &Sge| {
            let region = self.get(&sge.key).filter(|region| region.pd == pd)?;
            let offset = usize::try_from(sge.address.checked_sub(region.start)?).ok()?;
            let length = sge.length as usize;
            (offset.checked_add(length)? <= region.memory.size())
                .then_some((region, offset, length))
        };
        let used = sg_list.iter().filter(|sge| sge.length > 0);
        used.map(|sge| check(sge).ok_or(WcStatus::LocalProtection))
            .collect()
    }

    pub(crate) fn gather(&self, pd: u32, sg_list: &[Sge]) -> Result<Vec<u8>, WcStatus> {
        let mut message = Vec::new();
        for (region, offset, length) in self.resolve(pd, sg_list)? {
            let done = message.len();
            message.resize(done + length, 0);
            region.memory.read(offset, &mut message[done..]);
        }
        Ok(message)
    }

    /// Writes all of `message` or nothing.
    pub(crate) fn scatter(
        &self,
        pd: u32,
        sg_list: &[Sge],
        mut message: &[u8],
    ) -> Result<(), WcStatus> {
        let spans = self.resolve(pd, sg_list)?;
        if spans.iter().any(|(region, ..)| !region.writable) {
            return Err(WcStatus::LocalProtection);
        }
        if spans.iter().map(|&(.., length)| length).sum::<usize>() < message.len() {
            return Err(WcStatus::LocalLength);
        }
        for (region, offset, length) in spans {
            let (part, rest) = message.split_at(length.min(message.len()));
            region.memory.write(offset, part);
            message = rest;
        }
        Ok(())
    }
}
