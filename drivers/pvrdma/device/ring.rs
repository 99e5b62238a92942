// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rings. The first page of their memory holds two pairs of indices, each a tail and a head, which
//! count modulo twice the number of entries.

use super::formats::UdSendWqe;
use abi::{pvrdma_rq_wqe_hdr, pvrdma_sge};
use io::{
    barrier::{dma_mb, Full, Read, Write},
    dma::Paged,
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use rdma::provider::Sge;

const HEAD: usize = size_of::<u32>();

/// The number and the size of a ring's entries, both powers of two.
#[derive(Clone, Copy, Default)]
pub(crate) struct RingSize {
    pub(crate) entries: u32,
    /// How many SGEs a WQE may have.
    pub(crate) max_sge: u32,
    stride: usize,
}

/// What was asked for, and the most that the device allows.
type Bounded = (u32, u32);

fn check((wanted, most): Bounded) -> Result<u32> {
    (wanted.max(1) <= most)
        .then_some(wanted.max(1))
        .ok_or(EINVAL)
}

impl RingSize {
    /// A ring of `T`s.
    pub(crate) fn of<T>(entries: Bounded) -> Result<Self> {
        Ok(Self {
            entries: check(entries)?.checked_next_power_of_two().ok_or(EINVAL)?,
            max_sge: 0,
            stride: size_of::<T>(),
        })
    }

    pub(crate) fn sq(entries: Bounded, max_sge: Bounded) -> Result<Self> {
        Self::of::<(pvrdma_rq_wqe_hdr, UdSendWqe)>(entries)?.with(max_sge)
    }

    pub(crate) fn rq(entries: Bounded, max_sge: Bounded) -> Result<Self> {
        Self::of::<pvrdma_rq_wqe_hdr>(entries)?.with(max_sge)
    }

    fn with(self, max_sge: Bounded) -> Result<Self> {
        let max_sge = check(max_sge)?;
        let stride = (self.stride + max_sge as usize * size_of::<pvrdma_sge>()).next_power_of_two();
        (stride <= PAGE_SIZE)
            .then_some(Self {
                max_sge,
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
    pub(crate) ring_size: RingSize,
}

impl Ring {
    /// An SQ, which has the first pair of indices.
    pub(crate) fn first(memory: Arc<Paged>, ring_size: RingSize) -> Self {
        Self {
            memory,
            indices: 0,
            start: PAGE_SIZE,
            ring_size,
        }
    }

    /// Any other ring. `skip` is the size of an SQ in the same memory.
    pub(crate) fn second(memory: Arc<Paged>, skip: usize, ring_size: RingSize) -> Self {
        Self {
            memory,
            indices: 2 * HEAD,
            start: PAGE_SIZE + skip,
            ring_size,
        }
    }

    fn wrap(&self, index: u32) -> u32 {
        index & (self.ring_size.entries << 1).wrapping_sub(1)
    }

    fn offset(&self, index: u32) -> usize {
        self.start + (index & (self.ring_size.entries - 1)) as usize * self.ring_size.stride
    }

    /// The head, and how many entries follow it.
    fn filling(&self) -> Result<(u32, u32)> {
        let page = self.memory.page(0)?;
        let (tail, head) = (
            page.load_u32(self.indices)?,
            page.load_u32(self.indices + HEAD)?,
        );
        let count = self.wrap(tail.wrapping_sub(head));
        (count <= self.ring_size.entries)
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

    /// Adds a WQE, which has `middle` between its header and its SGEs.
    pub(crate) fn push(&mut self, wr_id: u32, middle: &[u8], sg_list: &[Sge]) -> Result {
        let (head, count) = self.filling()?;
        if sg_list.len() > self.ring_size.max_sge as usize {
            return Err(EINVAL);
        }
        if count == self.ring_size.entries {
            return Err(ENOMEM);
        }
        let tail = head.wrapping_add(count);
        let mut offset = self.offset(tail);
        let mut append = |bytes: &[u8]| {
            offset += bytes.len();
            self.memory.write(offset - bytes.len(), bytes)
        };
        // A send WQE starts in the same way.
        let header = pvrdma_rq_wqe_hdr {
            wr_id: wr_id.into(),
            num_sge: sg_list.len() as u32,
            total_len: 0,
        };
        append(header.as_bytes())?;
        append(middle)?;
        for &Sge { addr, length, lkey } in sg_list {
            append(pvrdma_sge { addr, length, lkey }.as_bytes())?;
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
