// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One transmit queue: a datagram QP, the connections that hash to it, and their completions.
//!
//! Sent packets are freed by the next transmit, or by the control work's tick. An interrupt is
//! asked for only while the queue is stopped.

use super::{
    neighbours::Route, Alarm, ConnectedQp, Context, DatagramQp, Datagrams, Reliable, Signal,
    DATAGRAM_PAGES,
};
use crate::{
    counters::{Counter, Counters},
    family::Family,
    protocol::{
        mtu,
        wire::{Destination, ADDRESS, LINK_HEADER},
    },
};
use io::{
    new_bh_lock,
    sync::{BhGuard, BhLock},
};
use kernel::{prelude::*, sync::Arc};
use netdev::{Napi, SkBuff, TxQueue};
use rdma::{
    consumer::{CompletionQueue, Datagram, Load, ProtectionDomain, QpConfig, QpKey, Sender},
    QpCaps, QpType, WcStatus,
};

/// The length of a connection's send queue. A lane with connections holds no more in all.
pub(crate) const CONNECTION_DEPTH: u32 = 128;

/// The most packets for one doorbell, so that the card starts while more are prepared.
const BATCH: u32 = 32;

/// What the broadcast group and the administrator set.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) pkey: u16,
    pub(crate) qkey: u32,
    pub(crate) mtu: u32,
    pub(crate) depth: u32,
}

/// A connection to send on.
pub(crate) struct Outbound {
    pub(crate) qp: Arc<ConnectedQp>,
    pub(crate) peer: Destination,
    pub(crate) mtu: u32,
    pub(crate) failed: bool,
}

/// Why a packet was not sent.
pub(super) enum Refusal {
    TooBig(SkBuff, u32),
    Malformed,
    /// Its connection is gone or on another lane, and it is too long for a datagram.
    Disconnected,
    Failed,
}

pub(super) struct Running {
    queue: TxQueue,
    pub(super) terms: Terms,
    packets: u32,
    is_full: bool,
    /// The QP whose packets wait for a doorbell.
    staged: Option<QpKey>,
    /// In order of their keys.
    connections: KVec<Outbound>,
}

impl Running {
    fn find(&self, key: QpKey) -> Result<usize, usize> {
        self.connections
            .binary_search_by_key(&key, |connection| connection.qp.key())
    }

    fn depth(&self) -> u32 {
        if self.connections.is_empty() {
            self.terms.depth
        } else {
            self.terms.depth.min(CONNECTION_DEPTH)
        }
    }

    fn release(&mut self, load: Load) {
        self.packets = self.packets.saturating_sub(load.packets);
        self.queue.completed(load.packets, load.bytes);
        if self.is_full && self.packets <= self.depth() / 2 {
            self.is_full = false;
            self.queue.wake();
        }
    }
}

#[pin_data]
pub(crate) struct Lane {
    pub(crate) qp: Arc<DatagramQp>,
    pub(crate) cq: Arc<CompletionQueue>,
    /// Written only under `running`.
    pub(crate) counters: Counters,
    alarm: Arc<Alarm>,
    #[pin]
    running: BhLock<Option<Running>>,
}

impl Lane {
    /// Makes a lane. The first one's QP also receives, for `datagrams`.
    pub(crate) fn new(
        family: &Family,
        pd: &Arc<ProtectionDomain>,
        index: u32,
        datagrams: &Datagrams,
        alarm: &Arc<Alarm>,
    ) -> Result<Pin<KBox<Self>>> {
        let limits = &family.limits;
        let napi = Napi::new(Context::Lane(index as usize).index())?;
        // A connection's completions can linger between its removal and its destruction.
        let cq = CompletionQueue::new(
            family.port.device(),
            limits.rings.tx + CONNECTION_DEPTH,
            index,
            napi,
        )?;
        let mut caps = QpCaps {
            max_send_wr: limits.rings.tx,
            max_send_sge: limits.send_pieces,
            ..QpCaps::default()
        };
        if index == 0 {
            (caps.max_recv_wr, caps.max_recv_sge) = (limits.rings.rx, DATAGRAM_PAGES as u32);
        }
        let qp = DatagramQp::new(&QpConfig {
            kind: QpType::Ud,
            flags: limits.qp_flags,
            caps,
            pd,
            send_cq: &cq,
            receive_cq: &datagrams.cq,
            shared: None,
            work: &alarm.work,
        })?;
        let lane = pin_init!(Self { qp, cq, counters: Counters::new(), alarm: alarm.clone(), running <- new_bh_lock!(None) });
        KBox::pin_init(lane, GFP_KERNEL)
    }

    /// Starts taking packets. The QP must be ready to send.
    pub(crate) fn start(&self, queue: TxQueue, terms: Terms) {
        *self.running.lock() = Some(Running {
            queue,
            terms,
            packets: 0,
            is_full: false,
            staged: None,
            connections: KVec::new(),
        });
    }

    /// Drops all further packets. The QP must then be reset. Sleeps.
    pub(crate) fn stop(&self) {
        // The queue wakes under the lock, where bottom halves are off, as the stack expects.
        let connections = self
            .running
            .lock()
            .take()
            .map(|running| running.connections);
        drop(connections);
    }

    /// Adds a connection, of whose QP the caller keeps a reference.
    pub(crate) fn add(&self, connection: Outbound) -> Result {
        let mut running = self.running.lock();
        let running = Option::as_mut(&mut running).ok_or(ENOTCONN)?;
        let index = running.find(connection.qp.key()).err().ok_or(EEXIST)?;
        running.connections.reserve(1, GFP_ATOMIC)?;
        running
            .connections
            .insert_within_capacity(index, connection)
            .map_err(|_| ENOMEM)
    }

    /// The caller's reference keeps the QP from being destroyed under the lock.
    pub(crate) fn remove(&self, qp: &Arc<ConnectedQp>) {
        let Some(running) = &mut *self.running.lock() else {
            return;
        };
        self.flush(running);
        if running
            .find(qp.key())
            .is_ok_and(|index| running.connections.remove(index).is_ok())
        {
            running.release(qp.sender().load());
        }
    }

    pub(crate) fn has_failed(&self, qp: &ConnectedQp) -> bool {
        let running = self.running.lock();
        running.as_ref().is_none_or(|running| {
            running
                .find(qp.key())
                .map_or(true, |index| running.connections[index].failed)
        })
    }

    /// Posts what is staged.
    pub(super) fn ring(&self) {
        if let Some(running) = &mut *self.running.lock() {
            self.flush(running);
        }
    }

    /// Posts what is staged, and frees what has been sent.
    pub(crate) fn reap(&self) {
        if let Some(running) = &mut *self.running.lock() {
            self.flush(running);
            self.collect(running);
        }
    }

    pub(crate) fn rearm(&self) -> bool {
        self.running
            .lock()
            .as_ref()
            .is_some_and(|running| running.queue.is_stopped() && self.cq.arm())
    }

    #[inline]
    pub(super) fn lock(&self) -> BhGuard<'_, Option<Running>> {
        self.running.lock()
    }

    #[inline]
    fn sender<'a>(&'a self, running: &'a Running, key: QpKey) -> Option<Sender<'a>> {
        if key == self.qp.key() {
            return Some(self.qp.sender());
        }
        Some(running.connections[running.find(key).ok()?].qp.sender())
    }

    /// Has the control work replace a QP that no longer sends.
    fn report_failure(&self, running: &mut Running, key: QpKey) {
        if key == self.qp.key() {
            self.alarm.raise(Signal::Fault);
        } else if let Ok(index) = running.find(key) {
            running.connections[index].failed = true;
            self.alarm.work.schedule();
        }
    }

    fn collect(&self, running: &mut Running) {
        if running.packets == 0 {
            return;
        }
        let mut sent = Load::default();
        for completion in self
            .cq
            .poll((running.terms.depth + CONNECTION_DEPTH) as usize)
        {
            let (key, status) = (completion.qp, completion.status);
            let Some(load) = self
                .sender(running, key)
                .and_then(|mut sender| sender.complete(completion))
            else {
                continue;
            };
            sent += load;
            if status != WcStatus::Success {
                self.counters.add_locked(Counter::TxErrors, true);
                self.report_failure(running, key);
            }
        }
        if sent.packets != 0 {
            running.release(sent);
        }
    }

    fn flush(&self, running: &mut Running) {
        let Some(key) = running.staged.take() else {
            return;
        };
        self.counters.add_locked(Counter::TxDoorbells, true);
        if let Some(Err(dropped)) = self.sender(running, key).map(|mut sender| sender.flush()) {
            self.counters.add_locked(Counter::TxErrors, dropped.packets);
            running.release(dropped);
            self.report_failure(running, key);
        }
    }

    /// Stages a packet that starts with its link header.
    #[inline]
    pub(super) fn stage(
        &self,
        running: &mut Running,
        mut packet: SkBuff,
        to: &Destination,
        route: Route,
        more: bool,
    ) -> Result<(), Refusal> {
        if running.staged.is_none() {
            self.collect(running);
        }
        let segmented = packet.needs_segmentation();
        let connection = match route.reliable {
            Reliable::Open(key) => running
                .find(key)
                .ok()
                .map(|index| &running.connections[index]),
            _ => None,
        };
        let connection = connection
            .filter(|connection| connection.peer == *to && !connection.failed && !segmented);
        let (key, mtu) = connection.map_or((self.qp.key(), running.terms.mtu), |connection| {
            (connection.qp.key(), connection.mtu)
        });
        let is_datagram = connection.is_none();

        packet.pull(ADDRESS).map_err(|_| Refusal::Malformed)?;
        let segmentation = segmented
            .then(|| packet.segmentation())
            .transpose()
            .map_err(|_| Refusal::Malformed)?;
        let longest = segmentation.map_or(packet.length(), |cut| {
            cut.headers as u32 + u32::from(cut.size)
        });
        if mtu::within(longest) > mtu {
            // A passing failure must not lower the sender's path MTU for minutes.
            let is_passing =
                is_datagram && !segmented && matches!(route.reliable, Reliable::Open(_));
            return Err(if is_passing {
                Refusal::Disconnected
            } else {
                Refusal::TooBig(packet, mtu)
            });
        }
        if running.staged.is_some_and(|staged| staged != key) {
            self.flush(running);
        }

        packet.detach();
        let (bytes, offloaded) = (packet.length(), is_datagram && packet.needs_checksum());
        let datagram = is_datagram.then_some(Datagram {
            route: route.handle,
            qpn: to.qpn,
            qkey: running.terms.qkey,
            segmentation,
        });
        let staged = {
            let mut sender = self.sender(running, key).ok_or(Refusal::Failed)?;
            sender
                .stage(packet, datagram)
                .map_err(|_| Refusal::Failed)?;
            sender.staged()
        };
        running.staged = Some(key);
        running.packets += 1;
        running.queue.sent(bytes, more);
        if running.packets >= running.depth() {
            running.is_full = true;
            running.queue.stop();
        }
        self.counters.add_locked(Counter::TxPackets, true);
        self.counters.add_locked(Counter::TxBytes, bytes);
        self.counters.add_locked(Counter::TxConnected, !is_datagram);
        self.counters.add_locked(Counter::TxChecksummed, offloaded);
        self.counters.add_locked(Counter::TxSegmented, segmented);
        if staged >= BATCH {
            self.flush(running);
        }
        Ok(())
    }

    /// Ends a transmit call, whatever became of its packet.
    #[inline]
    pub(super) fn finish(&self, running: &mut Running, more: bool) {
        let is_stopped = running.queue.is_stopped();
        if !more || is_stopped {
            self.flush(running);
        }
        if is_stopped {
            self.collect(running);
            if running.queue.is_stopped() {
                self.counters.add_locked(Counter::TxQueueStops, true);
                if self.cq.arm() {
                    self.cq.napi().schedule();
                }
            }
        }
    }

    /// Tells whether a packet with its link header can go as a datagram.
    #[inline]
    pub(super) fn fits(running: &Running, packet: &SkBuff) -> bool {
        packet.length() <= running.terms.mtu + LINK_HEADER as u32
    }
}
