// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A QP's own receive queue (RQ). The card uses its WQEs in order.

use crate::core::WqBuffer;
use connectx::{
    wq::WqSize,
    wqe::{DataSeg, DS},
};
use io::{
    barrier::{dma_mb, Write},
    dma::Paged,
    sync::{new_irq_lock, IrqLock},
};
use kernel::{prelude::*, sync::Arc};
use rdma::provider::{Backlog, RecvWrList, Sge, Ticket};

#[pin_data]
pub(crate) struct Rq {
    buffer: Arc<WqBuffer>,
    size: WqSize,
    #[pin]
    backlog: IrqLock<Backlog>,
}

/// Writes a scatter list at `offset`, where there is room for `room` data segments.
#[inline]
pub(super) fn write_scatter_list(
    pages: &Paged,
    offset: usize,
    room: usize,
    sges: &[Sge],
) -> Result {
    if sges.len() > room {
        return Err(EINVAL);
    }
    let mut written = 0;
    for sge in sges.iter().filter(|sge| sge.length > 0) {
        let segment = DataSeg::new(sge.addr, sge.length, sge.lkey);
        pages.slot(offset + written * DS)?.write(&segment.0);
        written += 1;
    }
    if written < room {
        pages
            .slot(offset + written * DS)?
            .write(&DataSeg::terminator().0);
    }
    Ok(())
}

/// Tells the card that `posted` WQEs have been written so far. The doorbell record is enough.
#[inline]
pub(crate) fn publish(buffer: &WqBuffer, posted: u32) {
    dma_mb(Write);
    buffer.set_db::<0>(posted & u32::from(u16::MAX));
}

impl Rq {
    pub(crate) fn new(buffer: Arc<WqBuffer>, size: WqSize) -> Result<Pin<KBox<Self>>> {
        let backlog = Backlog::new(size.entries())?;
        KBox::pin_init(
            pin_init!(Self { buffer, size, backlog <- new_irq_lock!(backlog) }),
            GFP_KERNEL,
        )
    }

    #[inline]
    pub(crate) fn post(&self, wrs: &mut RecvWrList<'_>) -> Result {
        let mut backlog = self.backlog.lock();
        let outcome = self.write(&mut backlog, wrs);
        publish(&self.buffer, backlog.posted());
        outcome
    }

    #[inline]
    fn write(&self, backlog: &mut Backlog, wrs: &mut RecvWrList<'_>) -> Result {
        while let Some(wr) = wrs.peek() {
            let (offset, room) = (
                self.size.offset(backlog.vacancy()?),
                self.size.ds_per_entry(),
            );
            write_scatter_list(&self.buffer.pages, offset, room, wr.sg_list())?;
            backlog.push(wr.accept());
        }
        Ok(())
    }

    /// Retires the oldest WQE.
    #[inline]
    pub(super) fn complete(&self) -> Option<Ticket> {
        self.backlog.lock().pop()
    }

    pub(super) fn awaits(&self, wqe_counter: u16) -> bool {
        let oldest = self.backlog.lock().oldest();
        oldest.is_some_and(|index| self.size.offset(index) == self.size.offset(wqe_counter.into()))
    }

    /// Moves the outstanding WQEs to the start, where a QP that has been reset looks for them.
    pub(crate) fn rewind(&self) -> Result {
        let mut backlog = self.backlog.lock();
        let (first, end) = (backlog.rewind(), self.size.entries());
        // Three reversals make a rotation.
        for (start, end) in [(0, first), (first, end), (0, end)] {
            for step in 0..(end - start) / 2 {
                self.swap(start + step, end - 1 - step)?;
            }
        }
        publish(&self.buffer, backlog.posted());
        Ok(())
    }

    fn swap(&self, one: u32, other: u32) -> Result {
        let pages = &self.buffer.pages;
        for ds in 0..self.size.ds_per_entry() {
            let [one, other] = [one, other].map(|wqe| self.size.offset(wqe) + ds * DS);
            let (one, other) = (pages.slot::<DS>(one)?, pages.slot(other)?);
            let kept = one.read();
            one.write(&other.read());
            other.write(&kept);
        }
        Ok(())
    }

    pub(super) fn has_pending(&self) -> bool {
        !self.backlog.lock().is_empty()
    }

    pub(super) fn reset(&self) {
        let mut backlog = self.backlog.lock();
        backlog.clear();
        self.buffer.set_db::<0>(0);
    }
}
