// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A QP's own receive ring. The card uses its entries in order.

use super::{vacancies, QueueMemory};
use crate::fw::QueueBuffer;
use connectx::{
    geometry::Shape,
    wqe::{Data, UNIT},
};
use io::{
    barrier::{dma_mb, Write},
    sync::{new_irq_lock, IrqLock},
};
use kernel::{prelude::*, sync::Arc};
use rdma::provider::{Piece, ReceiveRequests, Ticket};

#[pin_data]
pub(crate) struct ReceiveQueue {
    memory: Arc<QueueMemory>,
    shape: Shape,
    #[pin]
    state: IrqLock<State>,
}

struct State {
    posted: u32,
    completed: u32,
    tickets: KVVec<Option<Ticket>>,
}

impl State {
    #[inline]
    fn place(&mut self, count: u32) -> Option<&mut Option<Ticket>> {
        let index = count as usize & self.tickets.len().wrapping_sub(1);
        self.tickets.get_mut(index)
    }
}

/// Writes a receive list at `offset`, where there is room for `room` pieces.
#[inline]
pub(super) fn write_list(
    buffer: &QueueBuffer,
    offset: usize,
    room: usize,
    pieces: &[Piece],
) -> Result {
    if pieces.len() > room {
        return Err(EINVAL);
    }
    let mut written = 0;
    for piece in pieces.iter().filter(|piece| piece.length > 0) {
        buffer.write(
            offset + written * UNIT,
            &Data::new(piece.address, piece.length, piece.key).0,
        )?;
        written += 1;
    }
    if written < room {
        buffer.write(offset + written * UNIT, &Data::terminator().0)?;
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
    pub(crate) fn new(memory: Arc<QueueMemory>, shape: Shape) -> Result<Pin<KBox<Self>>> {
        let state = State {
            posted: 0,
            completed: 0,
            tickets: vacancies(shape.entries())?,
        };
        KBox::pin_init(
            pin_init!(Self { memory, shape, state <- new_irq_lock!(state) }),
            GFP_KERNEL,
        )
    }

    #[inline]
    pub(crate) fn post(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        let mut state = self.state.lock();
        let outcome = self.write(&mut state, requests);
        publish(&self.memory, state.posted);
        outcome
    }

    #[inline]
    fn write(&self, state: &mut State, requests: &mut ReceiveRequests<'_>) -> Result {
        while let Some(request) = requests.peek() {
            let count = state.posted;
            if count.wrapping_sub(state.completed) >= self.shape.entries() {
                return Err(ENOMEM);
            }
            write_list(
                &self.memory.buffer,
                self.shape.offset(count),
                self.shape.units(),
                request.pieces(),
            )?;
            *state.place(count).ok_or(EIO)? = Some(request.accept());
            state.posted = count.wrapping_add(1);
        }
        Ok(())
    }

    /// Retires the oldest request.
    #[inline]
    pub(super) fn complete(&self) -> Option<Ticket> {
        let mut state = self.state.lock();
        let count = state.completed;
        if count == state.posted {
            return None;
        }
        state.completed = count.wrapping_add(1);
        state.place(count)?.take()
    }

    pub(super) fn reset(&self) {
        let mut state = self.state.lock();
        (state.posted, state.completed) = (0, 0);
        self.memory.record.store::<0>(0);
    }
}
