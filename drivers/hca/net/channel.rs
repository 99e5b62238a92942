// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One channel: a NAPI context, the RQ and the SQ that it polls, and their counters.
//!
//! It lasts as long as its interface, while its rings come and go.

use super::{
    counters::{Counter, Counters},
    napi_cq::Waker,
    rx::RxRing,
    tx::TxRing,
};
use connectx::wqe::Av;
use io::{new_bh_lock, sync::BhLock, work::Work};
use kernel::{prelude::*, sync::Arc, time::Delta};
use netdev::{Napi, NapiPoll, Poller, SkBuff, TxQueue, TxQueues};

/// Keeps a fault that comes back at once from taking a whole CPU.
pub(super) const REPAIR_PAUSE: Delta = Delta::from_millis(100);

#[pin_data]
pub(super) struct Channel {
    index: usize,
    pub(super) waker: Waker,
    pub(super) counters: Counters,
    #[pin]
    rx: BhLock<Option<KBox<RxRing>>>,
    #[pin]
    tx: BhLock<Option<(TxQueue, KBox<TxRing>)>>,
}

impl Channel {
    pub(super) fn new(index: usize, vector: u32, repair: &Work) -> Result<Arc<Self>> {
        let waker = Waker {
            napi: Napi::new(index)?,
            repair: repair.clone(),
            vector,
        };
        let channel = pin_init!(Self {
            index,
            waker,
            counters: Counters::new(),
            rx <- new_bh_lock!(None),
            tx <- new_bh_lock!(None),
        });
        Arc::pin_init(channel, GFP_KERNEL)
    }

    /// Uses other rings from now on, or none. No RQT may name the old RQ. Sleeps.
    pub(super) fn replace(&self, rings: Option<(KBox<RxRing>, KBox<TxRing>)>, queues: &TxQueues) {
        let (rx, mut tx) = rings.unzip();
        let _old_rx = core::mem::replace(&mut *self.rx.lock(), rx);
        let _old_tx = {
            // The stack's queue wakes under the lock, where bottom halves are off, as it expects.
            let mut slot = self.tx.lock();
            let old = slot.take().map(|(_, ring)| ring);
            // Starting cannot fail: the queue exists, and has just been given up.
            *slot = (tx.as_ref().and_then(|_| queues.start(self.index).ok()))
                .and_then(|queue| Some((queue, tx.take()?)));
            old
        };
        self.waker.napi.schedule();
    }

    #[inline]
    pub(super) fn send(&self, skb: SkBuff, av: Option<&Av>, xmit_more: bool) {
        match &mut *self.tx.lock() {
            Some((queue, ring)) => ring.send(queue, skb, av, xmit_more, &self.counters),
            None => self.counters.add(Counter::TxDropped, true),
        }
    }
}

impl Poller for Channel {
    fn poll(&self, poll: &mut NapiPoll<'_>, budget: u32) -> u32 {
        let sends = Option::as_mut(&mut self.tx.lock())
            .is_none_or(|(queue, ring)| ring.poll(poll, queue, &self.counters));
        let (done, receives) = Option::as_mut(&mut self.rx.lock())
            .map_or((0, true), |ring| ring.poll(poll, budget, &self.counters));
        if !sends || !receives {
            self.waker.repair.schedule_after(REPAIR_PAUSE);
        }
        done
    }

    /// The card raises an event at once for CQEs that came meanwhile.
    fn rearm(&self, _: usize) -> bool {
        if let Some(ring) = &mut *self.rx.lock() {
            ring.cq.arm();
        }
        if let Some((_, ring)) = &mut *self.tx.lock() {
            ring.cq.arm();
        }
        false
    }
}
