// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Registered memory, and the checks on every access to it.

use crate::table::Table;
use crate::Status;

/// The bytes of a region. The guest may change them at any time, so they are only ever copied.
pub trait Memory: Send {
    fn size(&self) -> usize;
    fn read(&self, offset: usize, bytes: &mut [u8]);
    fn write(&self, offset: usize, bytes: &[u8]);
}

pub struct Region {
    pub pd: u32,
    /// The address by which requests name the first byte.
    pub start: u64,
    pub writable: bool,
    pub memory: Box<dyn Memory>,
}

/// A part of a region. It has the layout of `struct ibv_sge`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Piece {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

/// A checked [`Piece`]: its region, offset and length.
type Span<'a> = (&'a Region, usize, usize);

impl Table<Region> {
    fn resolve(&self, pd: u32, pieces: &[Piece]) -> Result<Vec<Span<'_>>, Status> {
        let check = |piece: &Piece| {
            let region = self.get(&piece.key).filter(|region| region.pd == pd)?;
            let offset = usize::try_from(piece.address.checked_sub(region.start)?).ok()?;
            let length = piece.length as usize;
            (offset.checked_add(length)? <= region.memory.size())
                .then_some((region, offset, length))
        };
        let used = pieces.iter().filter(|piece| piece.length > 0);
        used.map(|piece| check(piece).ok_or(Status::LocalProtection))
            .collect()
    }

    pub(crate) fn gather(&self, pd: u32, pieces: &[Piece]) -> Result<Vec<u8>, Status> {
        let mut message = Vec::new();
        for (region, offset, length) in self.resolve(pd, pieces)? {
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
        pieces: &[Piece],
        mut message: &[u8],
    ) -> Result<(), Status> {
        let spans = self.resolve(pd, pieces)?;
        if spans.iter().any(|(region, ..)| !region.writable) {
            return Err(Status::LocalProtection);
        }
        if spans.iter().map(|&(.., length)| length).sum::<usize>() < message.len() {
            return Err(Status::LocalLength);
        }
        for (region, offset, length) in spans {
            let (part, rest) = message.split_at(length.min(message.len()));
            region.memory.write(offset, part);
            message = rest;
        }
        Ok(())
    }
}
