// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Receiving from connections.

use super::{count_loss, deliver, Alarm, ConnectedQp, Context, MESSAGE_PAGES};
use crate::counters::{Counter, Counters};
use io::{new_bh_lock, sync::BhLock};
use kernel::{prelude::*, sync::Arc};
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

struct Stream {
    qp: Arc<ConnectedQp>,
    activity: Activity,
}

struct Running {
    /// In order of their keys.
    streams: KVec<Stream>,
    shared: Option<Arc<SharedReceiveQueue<MESSAGE_PAGES>>>,
    cq: Arc<CompletionQueue>,
    /// Last, so that its pages stay mapped while a queue has them.
    pool: PagePool,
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
        shared: Option<Arc<SharedReceiveQueue<MESSAGE_PAGES>>>,
        pool: PagePool,
        capacity: usize,
    ) -> Result {
        let streams = KVec::with_capacity(capacity, GFP_KERNEL)?;
        *self.running.lock() = Some(Running {
            streams,
            shared,
            cq,
            pool,
        });
        self.napi.schedule();
        Ok(())
    }

    /// Lets go of what `start` gave, of which the caller must hold no more. Sleeps.
    pub(crate) fn stop(&self) {
        let running = self.running.lock().take();
        drop(running);
    }

    pub(crate) fn add(&self, qp: &Arc<ConnectedQp>) -> Result {
        let mut running = self.running.lock();
        let running = Option::as_mut(&mut running).ok_or(ENOTCONN)?;
        let index = running.find(qp.key()).err().ok_or(EEXIST)?;
        let stream = Stream {
            qp: qp.clone(),
            activity: Activity::default(),
        };
        running
            .streams
            .insert_within_capacity(index, stream)
            .map_err(|_| ENOSPC)
    }

    /// The caller's reference keeps the QP from being destroyed under the lock.
    pub(crate) fn remove(&self, qp: &Arc<ConnectedQp>) {
        if let Some(running) = &mut *self.running.lock() {
            running.streams.retain(|stream| stream.qp.key() != qp.key());
        }
    }

    pub(crate) fn take_activity(&self, qp: &ConnectedQp) -> Activity {
        let mut running = self.running.lock();
        let stream = Option::as_mut(&mut running).and_then(|running| {
            running
                .find(qp.key())
                .ok()
                .map(|index| &mut running.streams[index])
        });
        stream
            .map(|stream| core::mem::take(&mut stream.activity))
            .unwrap_or_default()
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
        let stream = running
            .find(completion.qp)
            .ok()
            .map(|index| &mut running.streams[index]);
        let (qp, activity) = stream
            .map(|stream| (&stream.qp, &mut stream.activity))
            .unzip();
        let mut receiver = match (&running.shared, qp) {
            (Some(shared), _) => shared.receiver(),
            (None, Some(qp)) => qp.receiver(),
            (None, None) => return,
        };
        let Some(mut buffer) = receiver.complete(completion) else {
            return;
        };
        let result = match status {
            WcStatus::Success => buffer
                .harvest(length as usize, &mut running.pool, poll)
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
            WcStatus::Flushed => Ok(()),
            WcStatus::LocalLength => Err(EMSGSIZE),
            _ => Err(EIO),
        };
        result.unwrap_or_else(|error| count_loss(&self.counters, error));

        // A QP that has failed would only flush its own buffer again. Senders retry little or not
        // at all when they find no buffer, so this one does not wait for a batch.
        let mut healthy = status == WcStatus::Success;
        if healthy || running.shared.is_some() {
            healthy &= receiver
                .stage(buffer)
                .and_then(|()| receiver.flush())
                .is_ok();
        }
        if let Some(activity) = activity {
            activity.used = true;
            if !healthy && !core::mem::replace(&mut activity.failed, true) {
                self.alarm.work.schedule();
            }
        }
    }
}
