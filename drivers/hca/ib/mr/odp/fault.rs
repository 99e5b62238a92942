// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Serves page faults, many at a time, since one may have to wait for a disk.

use super::wqs::UserWqs;
use crate::{
    core::{hw::FaultEq, Resource, Subscription},
    ib::mr::mkey::{FaultTarget, MkeyTable},
};
use connectx::{
    fault::{self, FaultCause, PageFault, Segment},
    ifc::GeneralCaps,
};
use io::{
    sync::{new_irq_lock, IrqLock},
    work::{Queue, Work, Worker},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    static_lock_class,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
};
use rdma::umem::FaultMode;

const WORKERS: u8 = u32::BITS as u8;
/// The EQEs that one interrupt takes. If more wait, another follows.
const BUDGET: u64 = 128;
/// Indirect MKeys are followed to this depth at most, whatever the card allows.
const MAX_DEPTH: u8 = 8;
/// How many keys one fault may lead to. A process can make a tree of indirect ones.
const MAX_KEYS: u32 = 1024;

/// The faults that have left the EQ, in the order of their arrival.
#[derive(Default)]
struct Backlog {
    faults: RBTree<u64, PageFault>,
    added: u64,
    taken: u64,
}

#[pin_data]
struct Faults {
    eq: FaultEq,
    table: Arc<MkeyTable>,
    wqs: UserWqs,
    /// An EQ that overflows is lost, and far more QPs can fault than it has entries.
    #[pin]
    backlog: IrqLock<Backlog>,
    works: KVec<Work>,
    /// Has a bit for each of `works` that is neither due nor running.
    idle: Atomic<u32>,
}

/// Dropping it sleeps until no fault is being served.
pub(in crate::ib::mr) struct FaultService {
    _events: Subscription,
    _workers: KVec<Worker>,
}

impl FaultService {
    pub(in crate::ib::mr) fn start(table: &Arc<MkeyTable>, wqs: &UserWqs) -> Result<Self> {
        let queue = Queue::urgent(c"mlx5_rs_page_fault", WORKERS)?;
        let (mut works, mut _workers) = (KVec::new(), KVec::new());
        for _ in 0..WORKERS {
            works.push(Work::with_class(&queue, static_lock_class!())?, GFP_KERNEL)?;
        }
        let faults = try_pin_init!(Faults {
            eq: FaultEq::open(&table.hca)?,
            table: table.clone(),
            wqs: wqs.clone(),
            backlog <- new_irq_lock!(Backlog::default()),
            works,
            idle: Atomic::new(u32::MAX),
        });
        let faults = Arc::pin_init(faults, GFP_KERNEL)?;
        for (index, work) in faults.works.iter().enumerate() {
            let served = faults.clone();
            _workers.push(work.bind(move || served.work(1 << index))?, GFP_KERNEL)?;
        }
        let _events = table
            .hca
            .notifier
            .page_faults
            .subscribe(move |()| faults.collect())?;
        Ok(Self { _events, _workers })
    }
}

impl Faults {
    /// Empties the EQ, as far as there is memory. What stays there is taken by the workers.
    fn collect(&self) {
        // A QP can have one fault as a requester, and one as a responder.
        let most = 2 * u64::from(self.table.hca.usage(Resource::Qp).1);
        let backlog = &mut *self.backlog.lock();
        for _ in 0..most
            .saturating_sub(backlog.added - backlog.taken)
            .min(BUDGET)
        {
            let room = (!self.eq.is_empty())
                .then(|| RBTreeNodeReservation::new(GFP_ATOMIC | __GFP_NOWARN));
            let Some((room, fault)) = room.and_then(|room| Some((room.ok()?, self.eq.pop()?)))
            else {
                break;
            };
            backlog.faults.insert(room.into_node(backlog.added, fault));
            backlog.added += 1;
            self.wake();
        }
        if !self.eq.is_empty() {
            self.wake();
        }
    }

    fn next(&self) -> Option<PageFault> {
        let backlog = &mut *self.backlog.lock();
        let oldest = backlog.faults.remove(&backlog.taken);
        backlog.taken += u64::from(oldest.is_some());
        oldest.or_else(|| self.eq.pop())
    }

    /// Starts one more worker. If all are busy, the first to finish finds the fault.
    fn wake(&self) {
        let mut idle = self.idle.load(Relaxed);
        while let Some(work) = self.works.get(idle.trailing_zeros() as usize) {
            match self.idle.cmpxchg(idle, idle & (idle - 1), Full) {
                Ok(_) => return work.schedule(),
                Err(now) => idle = now,
            }
        }
    }

    fn work(&self, bit: u32) {
        if let Some(fault) = self.next() {
            self.serve(&fault);
        }
        self.idle.fetch_add(bit, Full);
        if !self.backlog.lock().faults.is_empty() || !self.eq.is_empty() {
            self.wake();
        }
    }

    fn serve(&self, fault: &PageFault) {
        let has_failed = |outcome: Result| outcome.is_err_and(|error| error != EAGAIN);
        let keys = &mut { MAX_KEYS };
        match fault.cause() {
            FaultCause::Wqe {
                wq_type,
                number,
                index,
                committed,
            } => {
                // A fault goes with its queue.
                let Some(source) = self.wqs.find(wq_type, number) else {
                    return;
                };
                let outcome = source.data_segments(wq_type, index).and_then(|list| {
                    fault::segments(&list, committed)
                        .try_for_each(|it| self.resolve(it, Some(source.pdn), 0, keys))
                });
                let resume = || self.eq.resume(fault, has_failed(outcome));
                self.wqs.while_listed(wq_type, number, &source, resume);
            }
            FaultCause::Rdma { segment, prefetch } => {
                // The card has checked the PD and the rights.
                let outcome = self.resolve(segment, None, 0, keys);
                self.eq.resume(fault, has_failed(outcome));
                if outcome.is_ok() && prefetch > segment.length {
                    // It is only a guess, and may run past the end of the MR.
                    let _ = self.resolve(
                        Segment {
                            length: prefetch,
                            ..segment
                        },
                        None,
                        0,
                        keys,
                    );
                }
            }
            FaultCause::Unknown => self.eq.resume(fault, true),
        }
    }

    /// Gives the card the pages of `segment`. Those of a key that is not paged are present, or else
    /// the card will refuse the key when it tries again.
    fn resolve(&self, segment: Segment, pdn: Option<u32>, depth: u8, keys: &mut u32) -> Result {
        *keys = keys.checked_sub(1).ok_or(E2BIG)?;
        match self.table.find(segment.key, pdn)? {
            FaultTarget::Unknown | FaultTarget::Present => Ok(()),
            FaultTarget::Paged(mr) => {
                let end = segment.address.checked_add(segment.length).ok_or(EFAULT)?;
                let pages = mr.pager.fault(segment.address..end, FaultMode::Write)?;
                mr.pager.counters().inspect(|it| it.faults.add(pages));
                Ok(())
            }
            FaultTarget::Indirect(start, klms) => {
                if depth
                    >= self
                        .table
                        .hca
                        .cap(GeneralCaps::MAX_INDIRECTION)
                        .min(MAX_DEPTH)
                {
                    return Err(ELOOP);
                }
                let mut parts = fault::klm_segments(&klms, start, segment);
                parts.try_for_each(|part| self.resolve(part, pdn, depth + 1, keys))
            }
        }
    }
}
