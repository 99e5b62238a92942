// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What all MRs have in common whose pages may be absent: paged memory, and dma-bufs.

use core::ops::Range;
use io::work::{Queue, Work, Worker};
use kernel::{
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};
use rdma::{provider::OdpStats, umem::FaultMode};

/// Fills the MTT of an MKey on demand, and empties it when the memory moves.
pub(super) trait Pager: Send + Sync {
    /// Gives the card the pages of some IOVAs, and returns how many host pages that was. Fails with
    /// `EAGAIN` if the card should simply try again.
    fn fault(&self, iovas: Range<u64>, mode: FaultMode) -> Result<usize>;

    /// Takes all pages from the card, and never touches the MKey again.
    fn close(&self);

    /// Lets [`Pager::close`] do without a UMR, if `revoke` makes the MKey free.
    fn revoke_with(&self, _revoke: &mut dyn FnMut() -> bool) {}

    fn is_writable(&self) -> bool;

    fn counters(&self) -> Option<&PagerCounters>;
}

/// A caller who finds so many prefetches waiting for its MR does its own.
const MAX_WAITING: usize = 1024;

/// A pager, and the prefetches that wait for it.
#[pin_data]
pub(super) struct PagedMr {
    pub(super) pager: Arc<dyn Pager>,
    prefetcher: Work,
    #[pin]
    waiting: Mutex<KVec<(Range<u64>, FaultMode)>>,
}

impl PagedMr {
    pub(super) fn prefetch(&self, iovas: Range<u64>, mode: FaultMode) -> Result {
        let pages = self.pager.fault(iovas, mode)?;
        self.pager.counters().inspect(|it| it.prefetches.add(pages));
        Ok(())
    }

    /// Nobody waits for the outcome. The card faults on whatever is missing.
    pub(super) fn prefetch_later(&self, iovas: Range<u64>, mode: FaultMode) -> Result {
        let mut waiting = self.waiting.lock();
        if waiting.len() < MAX_WAITING {
            waiting.push((iovas, mode), GFP_KERNEL)?;
            self.prefetcher.schedule();
        } else {
            drop(waiting);
            let _ = self.prefetch(iovas, mode);
        }
        Ok(())
    }

    fn prefetch_waiting(&self) {
        let batch = core::mem::take(&mut *self.waiting.lock());
        for (iovas, mode) in batch {
            let _ = self.prefetch(iovas, mode);
        }
    }
}

/// Closes a pager when dropped. That must come before its MKey can serve another MR, since a fault
/// may still be using the pager.
pub(super) struct OpenPager {
    _prefetcher: Worker,
    pub(super) mr: Arc<PagedMr>,
}

impl OpenPager {
    pub(super) fn new(pager: Arc<dyn Pager>) -> Result<Self> {
        let open = |pager| {
            let mr = try_pin_init!(PagedMr {
                pager,
                prefetcher: Work::with_class(&Queue::system(), static_lock_class!())?,
                waiting <- new_mutex!(KVec::new()),
            });
            let mr = Arc::pin_init(mr, GFP_KERNEL)?;
            let shared = mr.clone();
            let _prefetcher = mr.prefetcher.bind(move || shared.prefetch_waiting())?;
            Ok(Self { _prefetcher, mr })
        };
        open(pager.clone()).inspect_err(|_| pager.close())
    }
}

impl Drop for OpenPager {
    fn drop(&mut self) {
        self.mr.pager.close();
    }
}

/// Counts events, and the host pages that they concerned.
pub(super) struct PageCounter {
    events: Atomic<u64>,
    pages: Atomic<u64>,
}

impl PageCounter {
    fn new() -> Self {
        Self {
            events: Atomic::new(0),
            pages: Atomic::new(0),
        }
    }

    pub(super) fn add(&self, pages: usize) {
        self.events.add(1, Relaxed);
        self.pages.add(pages as u64, Relaxed);
    }
}

pub(super) struct PagerCounters {
    is_implicit: bool,
    pub(super) faults: PageCounter,
    pub(super) invalidations: PageCounter,
    pub(super) prefetches: PageCounter,
}

impl PagerCounters {
    pub(super) fn new(is_implicit: bool) -> Result<Arc<Self>> {
        let [faults, invalidations, prefetches] = core::array::from_fn(|_| PageCounter::new());
        Ok(Arc::new(
            Self {
                is_implicit,
                faults,
                invalidations,
                prefetches,
            },
            GFP_KERNEL,
        )?)
    }

    pub(super) fn stats(&self) -> OdpStats {
        OdpStats {
            is_implicit: self.is_implicit,
            faults: self.faults.pages.load(Relaxed),
            faults_handled: self.faults.events.load(Relaxed),
            invalidations: self.invalidations.pages.load(Relaxed),
            invalidations_handled: self.invalidations.events.load(Relaxed),
            prefetch: self.prefetches.pages.load(Relaxed),
        }
    }
}
