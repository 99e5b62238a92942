// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The send ring: which requests are in it, and its doorbell.

use super::{vacancies, wqe, FastRegion, QueueMemory, Retired, Route};
use crate::core::{Doorbells, Hca};
use connectx::{
    wq::{SqCaps, WqSize},
    wqe::{CtrlSeg, Fence, SqBuffer, WqeBuilder, DS, WQEBB},
    Layout,
};
use io::{
    barrier::{dma_mb, Write},
    sync::{new_irq_lock, IrqGuard, IrqLock},
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    provider::{DeviceOps, SendWr, Ticket},
    WcOpcode,
};

/// What is fixed about a send queue's entries.
pub(crate) struct SendOptions {
    pub(crate) qp_number: u32,
    pub(crate) capacity: SqCaps,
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
    pub(super) shape: WqSize,
}

impl SqBuffer for SendRing {
    #[inline]
    fn store(&self, index: usize, unit: &[u8; DS]) {
        let offset = (index * DS) & (self.shape.bytes() - 1);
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
    /// None once the card has forgotten it.
    blocks: u16,
    is_signaled: bool,
}

struct State {
    head: Position,
    tail: Position,
    /// Its length is a power of two.
    pending: KVVec<Option<Pending>>,
    after_registration: bool,
    /// The card is not running the ring, so new requests are abandoned at once.
    is_held: bool,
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

    /// Finds the request that starts at `block`, unless a signalled one precedes it.
    #[inline]
    fn find(&mut self, block: u16) -> Option<Position> {
        let mut position = self.tail;
        loop {
            let next = self.after(position)?;
            let request = self.place(position.request)?.as_ref()?;
            if request.blocks > 0 && position.block == block {
                return Some(position);
            } else if request.blocks > 0 && request.is_signaled {
                return None;
            }
            position = next;
        }
    }

    #[inline]
    fn is_oldest_abandoned(&mut self) -> bool {
        let tail = self.tail;
        self.after(tail)
            .is_some_and(|next| next.block == tail.block)
    }

    /// Retires a request and all before it.
    #[inline]
    fn retire(&mut self, position: Position) -> Option<Retired> {
        self.tail = self.after(position)?;
        let done = self.place(position.request)?.take()?;
        Some(Retired {
            ticket: done.ticket,
            opcode: done.opcode,
            was_abandoned: done.blocks == 0,
        })
    }
}

impl SendQueue {
    pub(crate) fn new(
        hca: &Hca,
        memory: Arc<QueueMemory>,
        start: usize,
        shape: WqSize,
        options: SendOptions,
    ) -> Result<Pin<KBox<Self>>> {
        let state = State {
            head: Position::default(),
            tail: Position::default(),
            pending: vacancies(options.capacity.max_wr.next_power_of_two())?,
            after_registration: false,
            is_held: false,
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

    /// Retires the request that starts at `block`, with the unsignalled ones before it. While
    /// there are abandoned ones, it retires the oldest of those instead.
    #[inline]
    pub(super) fn complete(&self, block: u16) -> Option<Retired> {
        let mut state = self.state.lock();
        let position = match state.is_oldest_abandoned() {
            true => state.tail,
            false => state.find(block)?,
        };
        state.retire(position)
    }

    pub(super) fn awaits(&self, block: u16) -> bool {
        self.state.lock().find(block).is_some()
    }

    pub(super) fn retire_lost(&self, is_card_dead: bool) -> Option<Retired> {
        let mut state = self.state.lock();
        let oldest = (is_card_dead || state.is_oldest_abandoned()).then_some(state.tail)?;
        state.retire(oldest)
    }

    /// Abandons all requests, and those that come before [`Self::resume`]. The QP has been reset.
    pub(crate) fn hold(&self) {
        let state = &mut *self.state.lock();
        for request in state.pending.iter_mut().flatten() {
            request.blocks = 0;
        }
        (state.head.block, state.tail.block, state.is_held) = (0, 0, true);
        self.ring.memory.record.store::<1>(0);
    }

    pub(crate) fn resume(&self) {
        self.state.lock().is_held = false;
    }

    pub(super) fn has_pending(&self) -> bool {
        let state = self.state.lock();
        state.tail.request != state.head.request
    }

    pub(super) fn reset(&self) {
        let mut state = self.state.lock();
        (
            state.head,
            state.tail,
            state.after_registration,
            state.is_held,
        ) = Default::default();
        self.ring.memory.record.store::<1>(0);
    }
}

/// Requests that share one doorbell.
pub(crate) struct Batch<'a> {
    queue: &'a SendQueue,
    state: IrqGuard<'a, State>,
    last: Option<CtrlSeg>,
}

impl Batch<'_> {
    #[inline]
    pub(crate) fn post<D>(&mut self, request: SendWr<'_, '_, D>) -> Result
    where
        D: DeviceOps<Ah = Route, Mr: FastRegion>,
    {
        let (SendQueue { ring, options, .. }, state) = (self.queue, &mut *self.state);
        let State { head, tail, .. } = *state;
        if head.request.wrapping_sub(tail.request) >= options.capacity.max_wr {
            return Err(ENOMEM);
        }
        let used = usize::from(head.block.wrapping_sub(tail.block)) * WQEBB;
        let room = ring.shape.bytes().saturating_sub(used);
        let mut builder = WqeBuilder::new(ring, head.block, room).map_err(|_| ENOMEM)?;
        let (control, opcode) =
            wqe::write(&mut builder, &request, options, state.after_registration)?;
        let (control, blocks) = builder.finish(control.with(CtrlSeg::QPN, options.qp_number));
        let blocks = if state.is_held { 0 } else { blocks };

        *state.place(head.request).ok_or(EIO)? = Some(Pending {
            ticket: request.accept(),
            opcode,
            blocks,
            is_signaled: control.get(CtrlSeg::CQ_UPDATE),
        });
        state.head = Position {
            request: head.request.wrapping_add(1),
            block: head.block.wrapping_add(blocks),
        };
        state.after_registration = opcode == WcOpcode::RegMr;
        self.last = (!state.is_held).then_some(control);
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
        self.queue.doorbells.ring_send(last.get(CtrlSeg::DOORBELL));
    }
}
