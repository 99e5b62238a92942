// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The send ring: which requests are in it, and its doorbell.

use super::{send_entry, vacancies, FastRegion, QueueMemory, Retired, Route};
use crate::fw::{Doorbells, Hca};
use connectx::{
    geometry::{SendCapacity, Shape},
    wqe::{Builder, Control, Fence, Ring, BLOCK, UNIT},
    Layout,
};
use io::{
    barrier::{dma_mb, Write},
    sync::{new_irq_lock, IrqGuard, IrqLock},
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    provider::{Device, SendRequest, Ticket},
    WcOpcode,
};

/// What is fixed about a send queue's entries.
pub(crate) struct SendOptions {
    pub(crate) qp_number: u32,
    pub(crate) capacity: SendCapacity,
    /// Whether each datagram has the segment for checksums and segmentation.
    pub(crate) offloads: bool,
    pub(crate) registration_fence: Fence,
    /// Whether a registration may allow atomic operations.
    pub(crate) registers_atomics: bool,
}

#[pin_data]
pub(crate) struct SendQueue {
    ring: SendRing,
    options: SendOptions,
    doorbells: Arc<Doorbells>,
    #[pin]
    state: IrqLock<State>,
}

pub(super) struct SendRing {
    pub(super) memory: Arc<QueueMemory>,
    /// The receive ring comes first in the memory.
    pub(super) start: usize,
    pub(super) shape: Shape,
}

impl Ring for SendRing {
    #[inline]
    fn store(&self, index: usize, unit: &[u8; UNIT]) {
        let offset = (index * UNIT) & (self.shape.bytes() - 1);
        // Cannot fail: the unit is aligned, and within the ring.
        let _ = self.memory.buffer.write(self.start + offset, unit);
    }
}

/// A count of requests and of the blocks that they take. Both wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    request: u32,
    block: u16,
}

struct Pending {
    ticket: Ticket,
    opcode: WcOpcode,
    blocks: u16,
    is_signaled: bool,
}

struct State {
    head: Position,
    tail: Position,
    /// Its length is a power of two.
    pending: KVVec<Option<Pending>>,
    after_registration: bool,
}

impl State {
    #[inline]
    fn place(&mut self, request: u32) -> Option<&mut Option<Pending>> {
        let index = request as usize & self.pending.len().wrapping_sub(1);
        self.pending.get_mut(index)
    }

    #[inline]
    fn after(&mut self, position: Position) -> Option<Position> {
        if position.request == self.head.request {
            return None;
        }
        let blocks = self.place(position.request)?.as_ref()?.blocks;
        Some(Position {
            request: position.request.wrapping_add(1),
            block: position.block.wrapping_add(blocks),
        })
    }
}

impl SendQueue {
    pub(crate) fn new(
        hca: &Hca,
        memory: Arc<QueueMemory>,
        start: usize,
        shape: Shape,
        options: SendOptions,
    ) -> Result<Pin<KBox<Self>>> {
        let state = State {
            head: Position::default(),
            tail: Position::default(),
            pending: vacancies(options.capacity.requests.next_power_of_two())?,
            after_registration: false,
        };
        let queue = pin_init!(Self {
            ring: SendRing { memory, start, shape },
            options,
            doorbells: hca.doorbells.clone(),
            state <- new_irq_lock!(state),
        });
        KBox::pin_init(queue, GFP_KERNEL)
    }

    /// Starts to post. The card hears of the requests when the batch is dropped.
    #[inline]
    pub(crate) fn batch(&self) -> Batch<'_> {
        Batch {
            queue: self,
            state: self.state.lock(),
            last: None,
        }
    }

    /// Retires the request that starts at `block`, with the unsignalled ones before it. If the card
    /// has skipped a signalled one, this retires only that, since its user waits for it.
    #[inline]
    pub(super) fn complete(&self, block: u16) -> Option<Retired> {
        let mut state = self.state.lock();
        let (mut position, mut skipped) = (state.tail, None);
        while position.block != block {
            let next = state.after(position)?;
            if skipped.is_none() && state.place(position.request)?.as_ref()?.is_signaled {
                skipped = Some(position);
            }
            position = next;
        }
        state.after(position)?;
        let position = skipped.unwrap_or(position);
        state.tail = state.after(position)?;
        let done = state.place(position.request)?.take()?;
        Some(Retired {
            ticket: done.ticket,
            opcode: done.opcode,
            was_skipped: skipped.is_some(),
        })
    }

    pub(super) fn complete_oldest(&self) -> Option<(Ticket, WcOpcode)> {
        let oldest = self.state.lock().tail.block;
        self.complete(oldest).map(|done| (done.ticket, done.opcode))
    }

    pub(super) fn has_pending(&self) -> bool {
        let state = self.state.lock();
        state.tail.request != state.head.request
    }

    pub(super) fn reset(&self) {
        let mut state = self.state.lock();
        (state.head, state.tail, state.after_registration) = Default::default();
        self.ring.memory.record.store::<1>(0);
    }
}

/// Requests that share one doorbell.
pub(crate) struct Batch<'a> {
    queue: &'a SendQueue,
    state: IrqGuard<'a, State>,
    last: Option<Control>,
}

impl Batch<'_> {
    #[inline]
    pub(crate) fn post<D>(&mut self, request: SendRequest<'_, '_, D>) -> Result
    where
        D: Device<Ah = Route, Mr: FastRegion>,
    {
        let (SendQueue { ring, options, .. }, state) = (self.queue, &mut *self.state);
        let State { head, tail, .. } = *state;
        if head.request.wrapping_sub(tail.request) >= options.capacity.requests {
            return Err(ENOMEM);
        }
        let used = usize::from(head.block.wrapping_sub(tail.block)) * BLOCK;
        let room = ring.shape.bytes().saturating_sub(used);
        let mut builder = Builder::new(ring, head.block, room).map_err(|_| ENOMEM)?;
        let (control, opcode) =
            send_entry::write(&mut builder, &request, options, state.after_registration)?;
        let (control, blocks) = builder.finish(control.with(Control::QPN, options.qp_number));

        *state.place(head.request).ok_or(EIO)? = Some(Pending {
            ticket: request.accept(),
            opcode,
            blocks,
            is_signaled: control.get(Control::SIGNALED),
        });
        state.head = Position {
            request: head.request.wrapping_add(1),
            block: head.block.wrapping_add(blocks),
        };
        state.after_registration = opcode == WcOpcode::Register;
        self.last = Some(control);
        Ok(())
    }
}

impl Drop for Batch<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(last) = self.last else {
            return;
        };
        // The card may read the record at any time, and then the entries that it counts.
        dma_mb(Write);
        self.queue
            .ring
            .memory
            .record
            .store::<1>(self.state.head.block.into());
        self.queue.doorbells.ring_send(last.get(Control::DOORBELL));
    }
}
