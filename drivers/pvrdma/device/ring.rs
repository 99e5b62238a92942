// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rings. The first page of their memory holds two pairs of indices, each a tail and a head, which
//! count modulo twice the number of entries.

use super::formats::{Datagram, Piece, WorkHeader};
use io::{
    barrier::{dma_mb, Full, Read, Write},
    dma::Paged,
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

const HEAD: usize = size_of::<u32>();

/// The number and the size of a ring's entries, both powers of two.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shape {
    pub(crate) entries: u32,
    /// How many pieces of memory a work request may have.
    pub(crate) pieces: u32,
    stride: usize,
}

/// What was asked for, and the most that the device allows.
type Bounded = (u32, u32);

fn check((wanted, most): Bounded) -> Result<u32> {
    (wanted.max(1) <= most)
        .then_some(wanted.max(1))
        .ok_or(EINVAL)
}

impl Shape {
    /// A ring of `T`s.
    pub(crate) fn of<T>(entries: Bounded) -> Result<Self> {
        Ok(Self {
            entries: check(entries)?.checked_next_power_of_two().ok_or(EINVAL)?,
            pieces: 0,
            stride: size_of::<T>(),
        })
    }

    pub(crate) fn sends(entries: Bounded, pieces: Bounded) -> Result<Self> {
        Self::of::<(WorkHeader, Datagram)>(entries)?.with(pieces)
    }

    pub(crate) fn receives(entries: Bounded, pieces: Bounded) -> Result<Self> {
        Self::of::<WorkHeader>(entries)?.with(pieces)
    }

    fn with(self, pieces: Bounded) -> Result<Self> {
        let pieces = check(pieces)?;
        let stride = (self.stride + pieces as usize * size_of::<Piece>()).next_power_of_two();
        (stride <= PAGE_SIZE)
            .then_some(Self {
                pieces,
                stride,
                ..self
            })
            .ok_or(EINVAL)
    }

    /// The size of the entries in whole pages, without the page of indices.
    pub(crate) fn bytes(self) -> usize {
        (self.entries as usize * self.stride).next_multiple_of(PAGE_SIZE)
    }
}

/// A ring in the kernel's memory. The driver either pushes or pops, under a lock of its own.
pub(crate) struct Ring {
    memory: Arc<Paged>,
    indices: usize,
    start: usize,
    pub(crate) shape: Shape,
}

impl Ring {
    /// A send ring, which has the first pair of indices.
    pub(crate) fn first(memory: Arc<Paged>, shape: Shape) -> Self {
        Self {
            memory,
            indices: 0,
            start: PAGE_SIZE,
            shape,
        }
    }

    /// Any other ring. `skip` is the size of a send ring in the same memory.
    pub(crate) fn second(memory: Arc<Paged>, skip: usize, shape: Shape) -> Self {
        Self {
            memory,
            indices: 2 * HEAD,
            start: PAGE_SIZE + skip,
            shape,
        }
    }

    fn wrap(&self, index: u32) -> u32 {
        index & (self.shape.entries << 1).wrapping_sub(1)
    }

    fn offset(&self, index: u32) -> usize {
        self.start + (index & (self.shape.entries - 1)) as usize * self.shape.stride
    }

    /// The head, and how many entries follow it.
    fn filling(&self) -> Result<(u32, u32)> {
        let page = self.memory.page(0)?;
        let (tail, head) = (
            page.load_u32(self.indices)?,
            page.load_u32(self.indices + HEAD)?,
        );
        let count = self.wrap(tail.wrapping_sub(head));
        (count <= self.shape.entries)
            .then_some((head, count))
            .ok_or(EIO)
    }

    /// How many entries wait. There are none while the indices make no sense.
    pub(crate) fn len(&self) -> u32 {
        self.filling().map_or(0, |(_, count)| count)
    }

    pub(crate) fn pop<T: FromBytes + IntoBytes>(&mut self) -> Option<T> {
        let (head, _) = self.filling().ok().filter(|&(_, count)| count > 0)?;
        dma_mb(Read);
        let mut entry = T::new_zeroed();
        let offset = self.offset(head);
        let page = self.memory.page(offset).ok()?;
        page.read_into(offset % PAGE_SIZE, entry.as_mut_bytes())
            .ok()?;
        dma_mb(Full);
        self.advance(self.indices + HEAD, head).ok().map(|()| entry)
    }

    /// Adds a work request, which has `middle` between its header and its pieces.
    pub(crate) fn push(
        &mut self,
        id: u32,
        middle: &[u8],
        pieces: &[rdma::provider::Sge],
    ) -> Result {
        let (head, count) = self.filling()?;
        if pieces.len() > self.shape.pieces as usize {
            return Err(EINVAL);
        }
        if count == self.shape.entries {
            return Err(ENOMEM);
        }
        let tail = head.wrapping_add(count);
        let mut offset = self.offset(tail);
        let mut append = |bytes: &[u8]| {
            offset += bytes.len();
            self.memory.write(offset - bytes.len(), bytes)
        };
        append(
            WorkHeader {
                id: id.into(),
                pieces: pieces.len() as u32,
                reserved: 0,
            }
            .as_bytes(),
        )?;
        append(middle)?;
        for &rdma::provider::Sge {
            addr: address,
            length,
            lkey: key,
        } in pieces
        {
            append(
                Piece {
                    address,
                    length,
                    key,
                }
                .as_bytes(),
            )?;
        }
        dma_mb(Write);
        self.advance(self.indices, tail)
    }

    fn advance(&self, place: usize, index: u32) -> Result {
        self.memory
            .page(0)?
            .store_u32(place, self.wrap(index.wrapping_add(1)))
    }
}
