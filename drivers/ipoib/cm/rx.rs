// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Receiving on the connections that peers have opened.

use super::{RcQp, CM_RX_PAGES};
use crate::{
    counters::{Counter, Counters},
    rx::{count_loss, deliver},
    works::Works,
};
use io::{new_bh_lock, sync::BhLock};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};
use netdev::{Napi, NapiPoll, PacketType, PagePool};
use rdma::{
    consumer::{Cq, QpKey, Srq, Wc},
    WcStatus,
};

/// What became of a connection since the last look.
#[derive(Clone, Copy, Default)]
pub(crate) struct Activity {
    pub(crate) used: bool,
    pub(crate) failed: bool,
}

/// The RC QP of one connection. Dropping it sleeps.
#[pin_data]
pub(crate) struct CmRxQp {
    pub(crate) qp: Arc<RcQp>,
    /// Where its buffers come from, if there is no SRQ. After the QP, to keep them mapped.
    #[pin]
    pool: BhLock<Option<PagePool>>,
    used: AtomicFlag,
    failed: AtomicFlag,
}

impl CmRxQp {
    pub(crate) fn new(qp: Arc<RcQp>, pool: Option<PagePool>) -> Result<Arc<Self>> {
        // A tuple is dropped from its start, so after a failure too the QP goes first.
        let parts = (qp, pool);
        let this = pin_init!(Self {
            qp: parts.0.clone(),
            pool <- new_bh_lock!(None),
            used: AtomicFlag::new(false),
            failed: AtomicFlag::new(false),
        });
        let this = Arc::pin_init(this, GFP_KERNEL)?;
        *this.pool.lock() = parts.1;
        Ok(this)
    }

    pub(crate) fn take_activity(&self) -> Activity {
        Activity {
            used: self.used.xchg(false, Relaxed),
            failed: self.failed.load(Relaxed),
        }
    }
}

/// An SRQ, and then the pool that keeps its pages mapped.
type SrqBuffers = (Arc<Srq<CM_RX_PAGES>>, PagePool);

struct CmRxState {
    /// In order of their keys.
    qps: KVec<Arc<CmRxQp>>,
    srq: Option<SrqBuffers>,
    cq: Arc<Cq>,
}

impl CmRxState {
    fn find(&self, key: QpKey) -> Result<usize, usize> {
        self.qps.binary_search_by_key(&key, |rx_qp| rx_qp.qp.key())
    }
}

/// The connections that peers have opened, all on one CQ.
#[pin_data]
pub(crate) struct CmRx {
    pub(crate) napi: Arc<Napi>,
    pub(crate) comp_vector: u32,
    /// Written only under `state`.
    pub(crate) counters: Counters,
    works: Arc<Works>,
    #[pin]
    state: BhLock<Option<CmRxState>>,
}

impl CmRx {
    pub(crate) fn new(
        comp_vector: u32,
        napi: Arc<Napi>,
        works: &Arc<Works>,
    ) -> Result<Pin<KBox<Self>>> {
        let this = pin_init!(Self {
            napi,
            comp_vector,
            counters: Counters::new(),
            works: works.clone(),
            state <- new_bh_lock!(None),
        });
        KBox::pin_init(this, GFP_KERNEL)
    }

    /// Gets ready for up to `capacity` connections. Sleeps.
    pub(crate) fn start(&self, cq: Arc<Cq>, srq: Option<SrqBuffers>, capacity: usize) -> Result {
        let qps = KVec::with_capacity(capacity, GFP_KERNEL)?;
        *self.state.lock() = Some(CmRxState { qps, srq, cq });
        self.napi.schedule();
        Ok(())
    }

    /// Lets go of what `start` gave, of which the caller must hold no more. Sleeps.
    pub(crate) fn stop(&self) {
        let state = self.state.lock().take();
        drop(state);
    }

    pub(crate) fn add(&self, rx_qp: &Arc<CmRxQp>) -> Result {
        let mut state = self.state.lock();
        let state = Option::as_mut(&mut state).ok_or(ENOTCONN)?;
        let index = state.find(rx_qp.qp.key()).err().ok_or(EEXIST)?;
        state
            .qps
            .insert_within_capacity(index, rx_qp.clone())
            .map_err(|_| ENOSPC)
    }

    /// The caller's reference keeps the QP from being destroyed under the lock.
    pub(crate) fn remove(&self, rx_qp: &Arc<CmRxQp>) {
        if let Some(state) = &mut *self.state.lock() {
            if let Ok(index) = state.find(rx_qp.qp.key()) {
                let _ = state.qps.remove(index);
            }
        }
    }

    pub(crate) fn rearm(&self) -> bool {
        self.state
            .lock()
            .as_ref()
            .is_some_and(|state| state.cq.req_notify_cq())
    }

    pub(crate) fn poll(&self, poll: &mut NapiPoll<'_>, budget: u32) -> u32 {
        let mut state = self.state.lock();
        let Some(state) = &mut *state else {
            return 0;
        };
        let cq = state.cq.clone();
        cq.poll_cq(budget as usize)
            .map(|wc| self.receive(state, wc, poll))
            .count() as u32
    }

    fn receive(&self, state: &mut CmRxState, wc: Wc<'_>, poll: &mut NapiPoll<'_>) {
        let (status, length) = (wc.status, wc.byte_len);
        let index = state.find(wc.qp).ok();
        let rx_qp = index.map(|index| &state.qps[index]);
        let has_srq = state.srq.is_some();
        let mut own_pool = rx_qp.filter(|_| !has_srq).map(|rx_qp| rx_qp.pool.lock());
        let (mut rq, pool) = match (&mut state.srq, rx_qp, own_pool.as_deref_mut()) {
            (Some((srq, pool)), ..) => (srq.recv_queue(), pool),
            (None, Some(rx_qp), Some(Some(pool))) => (rx_qp.qp.recv_queue(), pool),
            _ => return,
        };
        let Some(mut buffer) = rq.complete(wc) else {
            return;
        };
        let result = match status {
            WcStatus::Success => buffer
                .build_skb(length as usize, pool, poll)
                .and_then(|skb| {
                    self.counters.add_locked(Counter::RxConnected, true);
                    deliver(skb, length, PacketType::Host, false, &self.counters, poll)
                }),
            WcStatus::WrFlushErr => Ok(()),
            WcStatus::LocLenErr => Err(EMSGSIZE),
            _ => Err(EIO),
        };
        result.unwrap_or_else(|error| count_loss(&self.counters, error));

        // A QP that has failed would only flush its own buffer again. Senders retry little or not
        // at all after an RNR NAK, so this one does not wait for a batch.
        let mut healthy = status == WcStatus::Success;
        if healthy || has_srq {
            healthy &= rq.stage(buffer).and_then(|()| rq.post_recv()).is_ok();
        }
        if let Some(rx_qp) = rx_qp {
            rx_qp.used.store(true, Relaxed);
            if !healthy && !rx_qp.failed.xchg(true, Relaxed) {
                self.works.control.schedule();
            }
        }
    }
}
