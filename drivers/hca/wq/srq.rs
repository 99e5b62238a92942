// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A kernel ULP's shared receive queue (SRQ). Its WQEs complete in any order, so the free ones form
//! a list, which the card follows too.

use super::rq::{publish, write_scatter_list};
use crate::core::WqBuffer;
use connectx::{wq::WqSize, wqe::SrqNextSeg, Layout};
use io::sync::{new_irq_lock, IrqLock};
use kernel::{prelude::*, sync::Arc};
use rdma::provider::{RecvWrList, Ticket};

#[pin_data]
pub(crate) struct KernelSrq {
    buffer: Arc<WqBuffer>,
    size: WqSize,
    #[pin]
    list: IrqLock<FreeList>,
}

struct SrqWqe {
    /// A copy of the link that the card reads.
    next: u16,
    ticket: Option<Ticket>,
}

/// The last free WQE is never posted, so that there is always a link to change.
struct FreeList {
    wqes: KVVec<SrqWqe>,
    first: u16,
    last: u16,
    posted: u32,
}

fn link(buffer: &WqBuffer, size: WqSize, from: u16, to: u16) -> Result {
    let segment = SrqNextSeg::ZERO.with(SrqNextSeg::NEXT_WQE_INDEX, to);
    buffer.pages.write(size.offset(from.into()), &segment.0)
}

impl KernelSrq {
    pub(crate) fn new(buffer: Arc<WqBuffer>, size: WqSize) -> Result<Arc<Self>> {
        let last = u16::try_from(size.entries() - 1)?;
        let mut wqes = KVVec::with_capacity(size.entries() as usize, GFP_KERNEL)?;
        for index in 0..=last {
            let next = index.wrapping_add(1) & last;
            link(&buffer, size, index, next)?;
            wqes.push(SrqWqe { next, ticket: None }, GFP_KERNEL)?;
        }
        let list = FreeList {
            wqes,
            first: 0,
            last,
            posted: 0,
        };
        Arc::pin_init(
            pin_init!(Self { buffer, size, list <- new_irq_lock!(list) }),
            GFP_KERNEL,
        )
    }

    pub(crate) fn post(&self, wrs: &mut RecvWrList<'_>) -> Result {
        let mut list = self.list.lock();
        let outcome = self.write(&mut list, wrs);
        publish(&self.buffer, list.posted);
        outcome
    }

    fn write(&self, list: &mut FreeList, wrs: &mut RecvWrList<'_>) -> Result {
        while let Some(wr) = wrs.peek() {
            let index = list.first;
            if index == list.last {
                return Err(ENOMEM);
            }
            let offset = self.size.offset(index.into()) + SrqNextSeg::SIZE;
            let room = self.size.ds_per_entry() - 1;
            write_scatter_list(&self.buffer.pages, offset, room, wr.sg_list())?;
            let wqe = list.wqes.get_mut(usize::from(index)).ok_or(EIO)?;
            wqe.ticket = Some(wr.accept());
            list.first = wqe.next;
            list.posted = list.posted.wrapping_add(1);
        }
        Ok(())
    }

    /// Retires WQE `index`, which becomes the last free one.
    pub(super) fn complete(&self, index: u16) -> Option<Ticket> {
        let mut list = self.list.lock();
        let ticket = list.wqes.get_mut(usize::from(index))?.ticket.take()?;
        let last = core::mem::replace(&mut list.last, index);
        list.wqes.get_mut(usize::from(last))?.next = index;
        link(&self.buffer, self.size, last, index).ok()?;
        Some(ticket)
    }
}
