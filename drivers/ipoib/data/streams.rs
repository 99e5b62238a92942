// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Receiving from connections.

use super::{count_loss, deliver, Alarm, ConnectedQp, Context, MESSAGE_PAGES};
use crate::counters::{Counter, Counters};
use io::{new_bh_lock, sync::BhLock};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};
use netdev::{Napi, PacketType, PagePool, Poll};
use rdma::{
    consumer::{Completion, CompletionQueue, QpKey, SharedReceiveQueue},
    WcStatus,
};

/// What became of a connection since the last look.
#[derive(Clone, Copy, Default)]
pub(crate) struct Activity {
    pub(crate) used: bool,
    pub(crate) failed: bool,
}

/// One connection. Dropping it sleeps.
#[pin_data]
pub(crate) struct Stream {
    pub(crate) qp: Arc<ConnectedQp>,
    /// Where its buffers come from, if it shares none. After the QP, to keep them mapped.
    #[pin]
    pool: BhLock<Option<PagePool>>,
    used: AtomicFlag,
    failed: AtomicFlag,
}

impl Stream {
    pub(crate) fn new(qp: Arc<ConnectedQp>, pool: Option<PagePool>) -> Result<Arc<Self>> {
        // A tuple is dropped from its start, so after a failure too the QP goes first.
        let parts = (qp, pool);
        let this = pin_init!(Self { qp: parts.0.clone(), pool <- new_bh_lock!(None), used: AtomicFlag::new(false), failed: AtomicFlag::new(false) });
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

/// A shared receive queue, and then the pool that keeps its pages mapped.
type Shared = (Arc<SharedReceiveQueue<MESSAGE_PAGES>>, PagePool);

struct Running {
    /// In order of their keys.
    streams: KVec<Arc<Stream>>,
    shared: Option<Shared>,
    cq: Arc<CompletionQueue>,
}

impl Running {
    fn find(&self, key: QpKey) -> Result<usize, usize> {
        self.streams
            .binary_search_by_key(&key, |stream| stream.qp.key())
    }
}

/// The connections that peers have opened, all on one completion queue.
#[pin_data]
pub(crate) struct Streams {
    pub(crate) napi: Arc<Napi>,
    pub(crate) vector: u32,
    /// Written only under `running`.
    pub(crate) counters: Counters,
    alarm: Arc<Alarm>,
    #[pin]
    running: BhLock<Option<Running>>,
}

impl Streams {
    pub(crate) fn new(vector: u32, alarm: &Arc<Alarm>) -> Result<Pin<KBox<Self>>> {
        let napi = Napi::new(Context::Streams.index())?;
        let this = pin_init!(Self { napi, vector, counters: Counters::new(), alarm: alarm.clone(), running <- new_bh_lock!(None) });
        KBox::pin_init(this, GFP_KERNEL)
    }

    /// Gets ready for up to `capacity` connections. Sleeps.
    pub(crate) fn start(
        &self,
        cq: Arc<CompletionQueue>,
        shared: Option<Shared>,
        capacity: usize,
    ) -> Result {
        let streams = KVec::with_capacity(capacity, GFP_KERNEL)?;
        *self.running.lock() = Some(Running {
            streams,
            shared,
            cq,
        });
        self.napi.schedule();
        Ok(())
    }

    /// Lets go of what `start` gave, of which the caller must hold no more. Sleeps.
    pub(crate) fn stop(&self) {
        let running = self.running.lock().take();
        drop(running);
    }

    pub(crate) fn add(&self, stream: &Arc<Stream>) -> Result {
        let mut running = self.running.lock();
        let running = Option::as_mut(&mut running).ok_or(ENOTCONN)?;
        let index = running.find(stream.qp.key()).err().ok_or(EEXIST)?;
        running
            .streams
            .insert_within_capacity(index, stream.clone())
            .map_err(|_| ENOSPC)
    }

    /// The caller's reference keeps the QP from being destroyed under the lock.
    pub(crate) fn remove(&self, stream: &Arc<Stream>) {
        if let Some(running) = &mut *self.running.lock() {
            if let Ok(index) = running.find(stream.qp.key()) {
                let _ = running.streams.remove(index);
            }
        }
    }

    pub(crate) fn rearm(&self) -> bool {
        self.running
            .lock()
            .as_ref()
            .is_some_and(|running| running.cq.arm())
    }

    pub(crate) fn poll(&self, poll: &mut Poll<'_>, budget: u32) -> u32 {
        let mut running = self.running.lock();
        let Some(running) = &mut *running else {
            return 0;
        };
        let cq = running.cq.clone();
        cq.poll(budget as usize)
            .map(|completion| self.accept(running, completion, poll))
            .count() as u32
    }

    fn accept(&self, running: &mut Running, completion: Completion<'_>, poll: &mut Poll<'_>) {
        let (status, length) = (completion.status, completion.length);
        let index = running.find(completion.qp).ok();
        let stream = index.map(|index| &running.streams[index]);
        let is_shared = running.shared.is_some();
        let mut own_pool = stream
            .filter(|_| !is_shared)
            .map(|stream| stream.pool.lock());
        let (mut receiver, pool) = match (&mut running.shared, stream, own_pool.as_deref_mut()) {
            (Some((shared, pool)), ..) => (shared.receiver(), pool),
            (None, Some(stream), Some(Some(pool))) => (stream.qp.receiver(), pool),
            _ => return,
        };
        let Some(mut buffer) = receiver.complete(completion) else {
            return;
        };
        let result = match status {
            WcStatus::Success => buffer
                .harvest(length as usize, pool, poll)
                .and_then(|packet| {
                    self.counters.add_locked(Counter::RxConnected, true);
                    deliver(
                        packet,
                        length,
                        PacketType::Host,
                        false,
                        &self.counters,
                        poll,
                    )
                }),
            WcStatus::WrFlushErr => Ok(()),
            WcStatus::LocLenErr => Err(EMSGSIZE),
            _ => Err(EIO),
        };
        result.unwrap_or_else(|error| count_loss(&self.counters, error));

        // A QP that has failed would only flush its own buffer again. Senders retry little or not
        // at all when they find no buffer, so this one does not wait for a batch.
        let mut healthy = status == WcStatus::Success;
        if healthy || is_shared {
            healthy &= receiver
                .stage(buffer)
                .and_then(|()| receiver.flush())
                .is_ok();
        }
        if let Some(stream) = stream {
            stream.used.store(true, Relaxed);
            if !healthy && !stream.failed.xchg(true, Relaxed) {
                self.alarm.work.schedule();
            }
        }
    }
}
