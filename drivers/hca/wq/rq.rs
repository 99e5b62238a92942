// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A QP's own receive ring. The card uses its entries in order.

use super::QueueMemory;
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
pub(crate) struct ReceiveQueue {
    memory: Arc<QueueMemory>,
    shape: WqSize,
    #[pin]
    state: IrqLock<Backlog>,
}

/// Writes a receive list at `offset`, where there is room for `room` pieces.
#[inline]
pub(super) fn write_list(buffer: &Paged, offset: usize, room: usize, pieces: &[Sge]) -> Result {
    if pieces.len() > room {
        return Err(EINVAL);
    }
    let mut written = 0;
    for piece in pieces.iter().filter(|piece| piece.length > 0) {
        buffer.write(
            offset + written * DS,
            &DataSeg::new(piece.addr, piece.length, piece.lkey).0,
        )?;
        written += 1;
    }
    if written < room {
        buffer.write(offset + written * DS, &DataSeg::terminator().0)?;
    }
    Ok(())
}

/// Tells the card that `posted` entries have been written so far. No doorbell is needed.
#[inline]
pub(super) fn publish(memory: &QueueMemory, posted: u32) {
    dma_mb(Write);
    memory.record.store::<0>(posted & u32::from(u16::MAX));
}

impl ReceiveQueue {
    pub(crate) fn new(memory: Arc<QueueMemory>, shape: WqSize) -> Result<Pin<KBox<Self>>> {
        let state = Backlog::new(shape.entries())?;
        KBox::pin_init(
            pin_init!(Self { memory, shape, state <- new_irq_lock!(state) }),
            GFP_KERNEL,
        )
    }

    #[inline]
    pub(crate) fn post(&self, requests: &mut RecvWrList<'_>) -> Result {
        let mut state = self.state.lock();
        let outcome = self.write(&mut state, requests);
        publish(&self.memory, state.posted());
        outcome
    }

    #[inline]
    fn write(&self, state: &mut Backlog, requests: &mut RecvWrList<'_>) -> Result {
        while let Some(request) = requests.peek() {
            let count = state.vacancy()?;
            write_list(
                &self.memory.buffer,
                self.shape.offset(count),
                self.shape.ds_per_entry(),
                request.sg_list(),
            )?;
            state.push(request.accept());
        }
        Ok(())
    }

    /// Retires the oldest request.
    #[inline]
    pub(super) fn complete(&self) -> Option<Ticket> {
        self.state.lock().pop()
    }

    pub(super) fn awaits(&self, index: u16) -> bool {
        let oldest = self.state.lock().oldest();
        oldest.is_some_and(|count| self.shape.offset(count) == self.shape.offset(index.into()))
    }

    /// Moves the pending requests to the start, where a QP that has been reset looks for them.
    pub(crate) fn rewind(&self) -> Result {
        let mut state = self.state.lock();
        let (first, end) = (state.rewind(), self.shape.entries());
        // Three reversals make a rotation.
        for (start, end) in [(0, first), (first, end), (0, end)] {
            for step in 0..(end - start) / 2 {
                self.swap(start + step, end - 1 - step)?;
            }
        }
        publish(&self.memory, state.posted());
        Ok(())
    }

    fn swap(&self, one: u32, other: u32) -> Result {
        let buffer = &self.memory.buffer;
        for unit in 0..self.shape.ds_per_entry() {
            let [one, other] = [one, other].map(|entry| self.shape.offset(entry) + unit * DS);
            let kept = buffer.read::<DS>(one)?;
            buffer.write(one, &buffer.read::<DS>(other)?)?;
            buffer.write(other, &kept)?;
        }
        Ok(())
    }

    pub(super) fn has_pending(&self) -> bool {
        !self.state.lock().is_empty()
    }

    pub(super) fn reset(&self) {
        let mut state = self.state.lock();
        state.clear();
        self.memory.record.store::<0>(0);
    }
}
