// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The geometry of work queues.

use connectx::Layout;

use crate::card::buffer::Buffer;
use crate::card::formats::ControlSegment;
use crate::card::host::Host;

/// The unit of a send queue, in bytes.
pub const BLOCK: usize = 64;
/// The unit of a work request's size, in bytes.
pub const OCTWORD: usize = 16;

#[derive(Clone, Copy)]
pub struct SendRing {
    /// Where the ring starts in its buffer.
    pub offset: u64,
    pub log_size: u8,
}

impl SendRing {
    pub fn size(self) -> u16 {
        1 << self.log_size
    }

    pub fn bytes(self) -> u64 {
        (BLOCK as u64) << self.log_size
    }

    /// Reads from the block at `index` onwards, around the end of the ring.
    pub fn read(self, host: &mut Host, buffer: &Buffer, index: u16, data: &mut [u8]) -> Option<()> {
        for (step, block) in data.chunks_mut(BLOCK).enumerate() {
            let slot = index.wrapping_add(step as u16) % self.size();
            buffer
                .read(host, self.offset + u64::from(slot) * BLOCK as u64, block)
                .ok()?;
        }
        Some(())
    }

    pub fn control(self, host: &mut Host, buffer: &Buffer, index: u16) -> Option<ControlSegment> {
        let mut control = ControlSegment::ZERO;
        self.read(host, buffer, index, &mut control.0)
            .map(|()| control)
    }
}

impl ControlSegment {
    /// The size of the work request.
    pub fn bytes(&self) -> usize {
        usize::from(self.get(Self::SIZE_IN_OCTWORDS)) * OCTWORD
    }

    pub fn blocks(&self) -> u16 {
        self.bytes().div_ceil(BLOCK).max(1) as u16
    }
}

/// The entries of a receive queue, shared or not, at the start of a buffer.
pub struct ReceiveRing {
    log_size: u8,
    log_stride: u8,
    record: u64,
    /// The count in the doorbell record, as last read.
    posted: u16,
    taken: u16,
}

impl ReceiveRing {
    pub fn new(log_size: u8, log_stride: u8, record: u64) -> Self {
        Self {
            log_size,
            log_stride,
            record,
            posted: 0,
            taken: 0,
        }
    }

    pub fn size(&self) -> u32 {
        1 << self.log_size
    }

    pub fn bytes(&self) -> u64 {
        u64::from(self.size()) << self.log_stride
    }

    pub fn rewind(&mut self) {
        (self.posted, self.taken) = (0, 0);
    }

    /// Reads the doorbell record, and returns how many entries wait.
    pub fn refresh(&mut self, host: &mut Host) -> u16 {
        if let Some(count) = host.read_record(self.record) {
            let waiting = (count as u16).wrapping_sub(self.taken);
            if u32::from(waiting) <= self.size() {
                self.posted = count as u16;
            } else {
                host.violation(format_args!(
                    "{waiting} receives are posted to a queue of {}",
                    self.size()
                ));
            }
        }
        self.posted.wrapping_sub(self.taken)
    }

    /// Counts one entry as taken, if one waits, and returns the count before it.
    pub fn take(&mut self, host: &mut Host) -> Option<u16> {
        if self.posted == self.taken && self.refresh(host) == 0 {
            return None;
        }
        self.taken = self.taken.wrapping_add(1);
        Some(self.taken.wrapping_sub(1))
    }

    pub fn read<'a>(
        &self,
        host: &mut Host,
        buffer: &Buffer,
        index: u16,
        room: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        let entry = &mut room[..1 << self.log_stride];
        let offset = u64::from(u32::from(index) % self.size()) << self.log_stride;
        buffer.read(host, offset, entry).ok().map(|()| &*entry)
    }
}
