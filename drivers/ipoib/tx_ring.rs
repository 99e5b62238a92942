// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One transmit queue of the netdev: its UD side, the connections that hash to it, and their CQ.
//!
//! WRs are staged on one QP at a time, and posted together. This file has the ring's life and its
//! completions, and [`stage`] has the way of a packet into it.

mod stage;

use crate::{
    cm::{CmTx, CmTxSet, RcQp, MAX_CM_TX_WCS},
    counters::{Counter, Counters},
    protocol::wire::BroadcastDomain,
    ud::UdTx,
    works::{WorkFlag, Works},
};
use io::{
    new_bh_lock,
    sync::{BhGuard, BhLock},
};
use kernel::{prelude::*, sync::Arc};
use netdev::Napi;
use rdma::{
    consumer::{Cq, QpKey, SendQueue, TxCount},
    WcStatus,
};

/// What a ring has while it runs.
pub(crate) struct TxState {
    pub(crate) domain: BroadcastDomain,
    /// In enhanced IPoIB a ring has only connections.
    pub(crate) ud: Option<UdTx>,
    cm: CmTxSet,
    cq: Arc<Cq>,
    /// Whether an interrupt or a NAPI poll is still to come.
    is_armed: bool,
    /// The QP whose WRs wait to be posted.
    staged: Option<QpKey>,
}

impl TxState {
    fn is_idle(&self) -> bool {
        self.ud.as_ref().is_none_or(UdTx::is_idle) && self.cm.is_idle()
    }

    #[inline]
    fn is_ud(&self, key: QpKey) -> bool {
        self.ud.as_ref().is_some_and(|ud| ud.key() == key)
    }

    #[inline]
    fn send_queue(&self, key: QpKey) -> Option<SendQueue<'_>> {
        if let Some(ud) = self.ud.as_ref().filter(|ud| ud.key() == key) {
            return Some(ud.send_queue());
        }
        Some(self.cm.qp(self.cm.find(key)?).send_queue())
    }
}

#[pin_data]
pub(crate) struct TxRing {
    pub(crate) napi: Arc<Napi>,
    /// Written only under `state`.
    pub(crate) counters: Counters,
    works: Arc<Works>,
    #[pin]
    state: BhLock<Option<TxState>>,
}

impl TxRing {
    pub(crate) fn new(napi: Arc<Napi>, works: &Arc<Works>) -> Result<Pin<KBox<Self>>> {
        let ring = pin_init!(Self {
            napi,
            counters: Counters::new(),
            works: works.clone(),
            state <- new_bh_lock!(None),
        });
        KBox::pin_init(ring, GFP_KERNEL)
    }

    /// Starts taking packets.
    pub(crate) fn start(&self, cq: Arc<Cq>, ud: Option<UdTx>, domain: BroadcastDomain) {
        *self.state.lock() = Some(TxState {
            domain,
            ud,
            cm: CmTxSet::default(),
            cq,
            is_armed: false,
            staged: None,
        });
    }

    /// Drops all further packets. Those that the UD side has go when that is closed. Sleeps.
    pub(crate) fn stop(&self) {
        // The queue wakes under the lock, where bottom halves are off, as the stack expects.
        let connections = self.state.lock().take().map(|it| (it.cm, it.cq));
        drop(connections);
    }

    #[inline]
    pub(crate) fn lock(&self) -> BhGuard<'_, Option<TxState>> {
        self.state.lock()
    }

    /// Adds a connection, of whose QP the caller keeps a reference.
    pub(crate) fn add_cm_tx(&self, tx: CmTx) -> Result {
        Option::as_mut(&mut self.state.lock())
            .ok_or(ENOTCONN)?
            .cm
            .insert(tx)
    }

    /// The caller's reference keeps the QP from being destroyed under the lock.
    pub(crate) fn remove_cm_tx(&self, qp: &Arc<RcQp>) {
        let Some(state) = &mut *self.state.lock() else {
            return;
        };
        self.post_send(state);
        if let Some(dropped) = state.cm.remove(qp.key()) {
            for counter in [Counter::TxUnresolved, Counter::TxDropped] {
                self.counters.add_locked(counter, dropped as u64);
            }
        }
    }

    pub(crate) fn has_cm_tx_failed(&self, qp: &RcQp) -> bool {
        self.state.lock().as_ref().is_none_or(|TxState { cm, .. }| {
            cm.find(qp.key()).is_none_or(|index| cm.has_failed(index))
        })
    }

    /// Posts what is staged.
    pub(crate) fn ring_doorbell(&self) {
        if let Some(state) = &mut *self.state.lock() {
            self.post_send(state);
        }
    }

    /// The NAPI poll: posts what is staged, and frees what has been sent.
    pub(crate) fn poll(&self) {
        if let Some(state) = &mut *self.state.lock() {
            self.post_send(state);
            self.poll_cq(state);
        }
    }

    /// Polls without the interrupt that is awaited, in case that was lost.
    pub(crate) fn poll_if_armed(&self) {
        if self
            .state
            .lock()
            .as_ref()
            .is_some_and(|state| state.is_armed)
        {
            self.napi.schedule();
        }
    }

    /// Ends a NAPI poll. Tells whether another is needed.
    pub(crate) fn rearm(&self) -> bool {
        Option::as_mut(&mut self.state.lock()).is_some_and(|state| {
            state.is_armed = !state.is_idle();
            state.is_armed && state.cq.req_notify_cq()
        })
    }

    /// Has the control work replace a QP that no longer sends.
    fn report_failure(&self, state: &mut TxState, key: QpKey) {
        if state.is_ud(key) {
            self.works.raise(WorkFlag::UdError);
        } else if let Some(index) = state.cm.find(key) {
            state.cm.set_failed(index);
            self.works.raise(WorkFlag::CmTxError);
        }
    }

    /// Frees what has been sent, and fills the room from the connections' backlogs.
    fn poll_cq(&self, state: &mut TxState) {
        if state.is_idle() {
            return;
        }
        let (cq, mut ud_done) = (state.cq.clone(), TxCount::default());
        for wc in cq.poll_cq((state.ud.as_ref().map_or(0, UdTx::depth) + MAX_CM_TX_WCS) as usize) {
            let (key, status) = (wc.qp, wc.status);
            let Some(done) = state.send_queue(key).and_then(|mut sq| sq.complete(wc)) else {
                continue;
            };
            if status != WcStatus::Success {
                self.counters.add_locked(Counter::TxErrors, true);
                self.report_failure(state, key);
            }
            if state.is_ud(key) {
                ud_done += done;
            } else if let Some(index) = state.cm.find(key) {
                state.cm.completed(index, done.packets);
                self.stage_backlog(state, index);
            }
        }
        if let Some(ud) = state.ud.as_mut().filter(|_| ud_done.packets != 0) {
            ud.completed(ud_done);
        }
        self.post_send(state);
    }

    /// Posts the staged WRs with one doorbell.
    fn post_send(&self, state: &mut TxState) {
        let Some(key) = state.staged.take() else {
            return;
        };
        self.counters.add_locked(Counter::TxDoorbells, true);
        if let Some(Err(dropped)) = state.send_queue(key).map(|mut sq| sq.post_send()) {
            self.counters.add_locked(Counter::TxErrors, dropped.packets);
            match state.cm.find(key) {
                Some(index) => state.cm.completed(index, dropped.packets),
                None => state.ud.iter_mut().for_each(|ud| ud.completed(dropped)),
            }
            self.report_failure(state, key);
        }
        // Sockets wait for their packets to be freed, and zero-copy senders for their pages.
        if !core::mem::replace(&mut state.is_armed, true) && state.cq.req_notify_cq() {
            self.napi.schedule();
        }
    }
}
