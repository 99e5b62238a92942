// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A shared receive queue. Its entries complete in any order, so the free ones form a list, which
//! the card follows too.

use super::{
    rq::{publish, write_list},
    QueueMemory,
};
use connectx::{wq::WqSize, wqe::SrqNextSeg, Layout};
use io::sync::{new_irq_lock, IrqLock};
use kernel::{prelude::*, sync::Arc};
use rdma::provider::{RecvWrList, Ticket};

#[pin_data]
pub(crate) struct SharedQueue {
    memory: Arc<QueueMemory>,
    shape: WqSize,
    #[pin]
    state: IrqLock<State>,
}

struct Entry {
    /// A copy of the link that the card reads.
    next: u16,
    ticket: Option<Ticket>,
}

/// The last free entry is never posted, so that there is always a link to change.
struct State {
    entries: KVVec<Entry>,
    first_free: u16,
    last_free: u16,
    posted: u32,
}

impl SharedQueue {
    pub(crate) fn new(memory: Arc<QueueMemory>, shape: WqSize) -> Result<Arc<Self>> {
        let last = u16::try_from(shape.entries() - 1)?;
        let mut entries = KVVec::with_capacity(shape.entries() as usize, GFP_KERNEL)?;
        for index in 0..=last {
            let next = index.wrapping_add(1) & last;
            memory.buffer.write(
                shape.offset(index.into()),
                &SrqNextSeg::ZERO.with(SrqNextSeg::NEXT_WQE_INDEX, next).0,
            )?;
            entries.push(Entry { next, ticket: None }, GFP_KERNEL)?;
        }
        let state = State {
            entries,
            first_free: 0,
            last_free: last,
            posted: 0,
        };
        Arc::pin_init(
            pin_init!(Self { memory, shape, state <- new_irq_lock!(state) }),
            GFP_KERNEL,
        )
    }

    pub(crate) fn post(&self, requests: &mut RecvWrList<'_>) -> Result {
        let mut state = self.state.lock();
        let outcome = self.write(&mut state, requests);
        publish(&self.memory, state.posted);
        outcome
    }

    fn write(&self, state: &mut State, requests: &mut RecvWrList<'_>) -> Result {
        while let Some(request) = requests.peek() {
            let index = state.first_free;
            if index == state.last_free {
                return Err(ENOMEM);
            }
            let list = self.shape.offset(index.into()) + SrqNextSeg::SIZE;
            write_list(
                &self.memory.buffer,
                list,
                self.shape.ds_per_entry() - 1,
                request.sg_list(),
            )?;
            let entry = state.entries.get_mut(usize::from(index)).ok_or(EIO)?;
            entry.ticket = Some(request.accept());
            state.first_free = entry.next;
            state.posted = state.posted.wrapping_add(1);
        }
        Ok(())
    }

    /// Retires the request in entry `index`, which becomes the last free one.
    pub(super) fn complete(&self, index: u16) -> Option<Ticket> {
        let mut state = self.state.lock();
        let ticket = state.entries.get_mut(usize::from(index))?.ticket.take()?;
        let last = core::mem::replace(&mut state.last_free, index);
        state.entries.get_mut(usize::from(last))?.next = index;
        let link = SrqNextSeg::ZERO.with(SrqNextSeg::NEXT_WQE_INDEX, index);
        self.memory
            .buffer
            .write(self.shape.offset(last.into()), &link.0)
            .ok()?;
        Some(ticket)
    }
}
