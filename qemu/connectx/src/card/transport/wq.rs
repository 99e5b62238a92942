// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The work queues (WQs) of QPs and SRQs: their sizes, and where their WQEs lie.

use connectx::Layout;

use crate::card::buffer::QueueBuffer;
use crate::card::formats::CtrlSeg;
use crate::card::host::Host;

/// The size of a WQE basic block, the unit of an SQ.
pub const WQEBB: usize = 64;
/// The size of a data segment, the unit of a WQE's size.
pub const DS: usize = 16;

#[derive(Clone, Copy)]
pub struct SendWq {
    /// Where the SQ starts in its buffer.
    pub offset: u64,
    pub log_size: u8,
}

impl SendWq {
    pub fn size(self) -> u16 {
        1 << self.log_size
    }

    pub fn bytes(self) -> u64 {
        (WQEBB as u64) << self.log_size
    }

    /// Reads from the WQEBB at `index` onwards, around the end of the SQ.
    pub fn read(
        self,
        host: &mut Host,
        buffer: &QueueBuffer,
        index: u16,
        data: &mut [u8],
    ) -> Option<()> {
        for (step, wqebb) in data.chunks_mut(WQEBB).enumerate() {
            let slot = index.wrapping_add(step as u16) % self.size();
            buffer
                .read(host, self.offset + u64::from(slot) * WQEBB as u64, wqebb)
                .ok()?;
        }
        Some(())
    }

    pub fn ctrl(self, host: &mut Host, buffer: &QueueBuffer, index: u16) -> Option<CtrlSeg> {
        let mut ctrl = CtrlSeg::ZERO;
        self.read(host, buffer, index, &mut ctrl.0).map(|()| ctrl)
    }
}

impl CtrlSeg {
    /// The size of the WQE.
    pub fn bytes(&self) -> usize {
        usize::from(self.get(Self::DS)) * DS
    }

    pub fn wqebbs(&self) -> u16 {
        self.bytes().div_ceil(WQEBB).max(1) as u16
    }
}

/// An RQ or an SRQ, at the start of a buffer.
pub struct RecvWq {
    log_size: u8,
    log_stride: u8,
    dbr: u64,
    /// The count in the doorbell record, as last read.
    posted: u16,
    taken: u16,
}

impl RecvWq {
    pub fn new(log_size: u8, log_stride: u8, dbr: u64) -> Self {
        Self {
            log_size,
            log_stride,
            dbr,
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

    /// Reads the doorbell record, and returns how many WQEs wait.
    pub fn refresh(&mut self, host: &mut Host) -> u16 {
        if let Some(count) = host.read_dbr(self.dbr) {
            let waiting = (count as u16).wrapping_sub(self.taken);
            if u32::from(waiting) <= self.size() {
                self.posted = count as u16;
            } else {
                host.misuse(format_args!(
                    "{waiting} receive WQEs are posted to a queue of {}",
                    self.size()
                ));
            }
        }
        self.posted.wrapping_sub(self.taken)
    }

    /// Counts one WQE as taken, if one waits, and returns the count before it.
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
        buffer: &QueueBuffer,
        index: u16,
        room: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        let wqe = &mut room[..1 << self.log_stride];
        let offset = u64::from(u32::from(index) % self.size()) << self.log_stride;
        buffer.read(host, offset, wqe).ok().map(|()| &*wqe)
    }
}
