// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One transmit queue: a datagram QP, the connections that hash to it, and their completions.
//!
//! Only datagrams stop the queue. A connection that cannot take a packet keeps it in a backlog of
//! its own, so a peer that has died holds up no other.

use super::{
    connections::MAX_CONNECTIONS, Alarm, ConnectedQp, Context, DatagramQp, Datagrams, Signal,
    DATAGRAM_PAGES,
};
use crate::{
    counters::{Counter, Counters},
    family::Family,
    protocol::{
        mtu,
        wire::{Destination, Domain, ADDRESS, LINK_HEADER},
    },
};
use io::{
    new_bh_lock,
    sync::{BhGuard, BhLock},
};
use kernel::{prelude::*, sync::Arc};
use netdev::{Napi, PacketList, SkBuff, TxQueue};
use rdma::{
    consumer::{
        AddressHandle, CompletionQueue, Datagram, Load, ProtectionDomain, QpConfig, QpKey, Sender,
    },
    QpCaps, QpType, WcStatus,
};

/// The length of a connection's send queue.
pub(crate) const CONNECTION_DEPTH: u32 = 128;
/// How many packets the connections of a lane post together. Beyond that, each may still post one.
const SHARED_DEPTH: u32 = 4 * CONNECTION_DEPTH;
/// The most completions that connections cause. Those of one can linger between its removal and
/// its destruction.
const CONNECTION_COMPLETIONS: u32 = SHARED_DEPTH + MAX_CONNECTIONS as u32 + CONNECTION_DEPTH;
/// How many packets wait for room in one connection, and how much memory.
const BACKLOG_PACKETS: usize = 1024;
const BACKLOG_BYTES: usize = 16 << 20;

/// The most packets for one doorbell, so that the card starts while more are prepared.
const BATCH: u32 = 32;

/// What the broadcast group and the administrator set.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) domain: Domain,
    pub(crate) qkey: u32,
    pub(crate) mtu: u32,
    pub(crate) depth: u32,
}

/// A connection to send on.
pub(crate) struct Outbound {
    qp: Arc<ConnectedQp>,
    peer: Destination,
    mtu: u32,
    failed: bool,
    /// How many packets the QP has. While there is a backlog it has some, whose end moves that on.
    packets: u32,
    backlog: PacketList,
}

impl Outbound {
    pub(crate) fn new(qp: Arc<ConnectedQp>, peer: Destination, mtu: u32) -> Self {
        Self {
            qp,
            peer,
            mtu,
            failed: false,
            packets: 0,
            backlog: PacketList::default(),
        }
    }
}

/// Why a packet was not sent.
pub(super) enum Refusal {
    TooBig(SkBuff, u32),
    Malformed,
    /// Its connection is gone or on another lane, and it is too long for a datagram.
    Disconnected,
    /// Its connection's backlog is full.
    Congested,
    Failed,
}

pub(super) struct Running {
    queue: TxQueue,
    pub(super) terms: Terms,
    /// How many packets the datagram QP has, and how many all connections have.
    datagrams: u32,
    connected: u32,
    is_full: bool,
    /// Whether an interrupt or a poll is still to come.
    is_armed: bool,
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

    fn is_idle(&self) -> bool {
        self.datagrams == 0 && self.connected == 0
    }

    fn has_room(&self, connection: &Outbound) -> bool {
        connection.packets == 0
            || (connection.packets < CONNECTION_DEPTH && self.connected < SHARED_DEPTH)
    }

    fn release_datagrams(&mut self, load: Load) {
        self.datagrams = self.datagrams.saturating_sub(load.packets);
        self.queue.completed(load.packets, load.bytes);
        if self.is_full && self.datagrams <= self.terms.depth / 2 {
            self.is_full = false;
            self.queue.wake();
        }
    }

    fn release_connected(&mut self, index: usize, packets: u32) {
        let connection = &mut self.connections[index];
        connection.packets = connection.packets.saturating_sub(packets);
        self.connected = self.connected.saturating_sub(packets);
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
        vector: u32,
        datagrams: &Datagrams,
        alarm: &Arc<Alarm>,
    ) -> Result<Pin<KBox<Self>>> {
        let limits = &family.limits;
        let napi = Napi::new(Context::Lane(index as usize).index())?;
        let cq = CompletionQueue::new(
            family.port.device(),
            limits.rings.tx + CONNECTION_COMPLETIONS,
            vector.wrapping_add(index),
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
            datagrams: 0,
            connected: 0,
            is_full: false,
            is_armed: false,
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
        let index = running.find(qp.key()).ok();
        if let Some(gone) = index.and_then(|index| running.connections.remove(index).ok()) {
            running.connected = running.connected.saturating_sub(gone.packets);
            for counter in [Counter::TxUnresolved, Counter::TxDropped] {
                self.counters
                    .add_locked(counter, gone.backlog.packets() as u64);
            }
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

    /// Polls without the interrupt that is awaited, in case that was lost.
    pub(crate) fn nudge(&self) {
        if self
            .running
            .lock()
            .as_ref()
            .is_some_and(|lane| lane.is_armed)
        {
            self.cq.napi().schedule();
        }
    }

    /// Ends a poll. Tells whether another is needed.
    pub(crate) fn rearm(&self) -> bool {
        Option::as_mut(&mut self.running.lock()).is_some_and(|running| {
            running.is_armed = !running.is_idle();
            running.is_armed && self.cq.arm()
        })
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
            self.alarm.raise(Signal::Broken);
        }
    }

    /// Frees what has been sent, and fills the room from the backlogs.
    fn collect(&self, running: &mut Running) {
        if running.is_idle() {
            return;
        }
        let mut datagrams = Load::default();
        for completion in self
            .cq
            .poll((running.terms.depth + CONNECTION_COMPLETIONS) as usize)
        {
            let (key, status) = (completion.qp, completion.status);
            let Some(load) = self
                .sender(running, key)
                .and_then(|mut sender| sender.complete(completion))
            else {
                continue;
            };
            if status != WcStatus::Success {
                self.counters.add_locked(Counter::TxErrors, true);
                self.report_failure(running, key);
            }
            if key == self.qp.key() {
                datagrams += load;
            } else if let Ok(index) = running.find(key) {
                running.release_connected(index, load.packets);
                self.drain(running, index);
            }
        }
        if datagrams.packets != 0 {
            running.release_datagrams(datagrams);
        }
        self.flush(running);
    }

    /// Stages as much of a connection's backlog as has room.
    fn drain(&self, running: &mut Running, index: usize) {
        while !running.connections[index].failed && running.has_room(&running.connections[index]) {
            let Some(packet) = running.connections[index].backlog.pop() else {
                return;
            };
            if self.stage_connected(running, index, packet).is_err() {
                self.counters.add_locked(Counter::TxErrors, true);
                self.counters.add_locked(Counter::TxDropped, true);
            }
        }
    }

    fn flush(&self, running: &mut Running) {
        let Some(key) = running.staged.take() else {
            return;
        };
        self.counters.add_locked(Counter::TxDoorbells, true);
        if let Some(Err(dropped)) = self.sender(running, key).map(|mut sender| sender.flush()) {
            self.counters.add_locked(Counter::TxErrors, dropped.packets);
            match running.find(key) {
                Ok(index) => running.release_connected(index, dropped.packets),
                Err(_) => running.release_datagrams(dropped),
            }
            self.report_failure(running, key);
        }
        // Sockets wait for their packets to be freed, and zero-copy senders for their pages.
        if !core::mem::replace(&mut running.is_armed, true) && self.cq.arm() {
            self.cq.napi().schedule();
        }
    }

    /// Gives a packet to a QP. Tells whether that makes a batch.
    #[inline]
    fn give(
        &self,
        running: &mut Running,
        key: QpKey,
        packet: SkBuff,
        datagram: Option<Datagram>,
    ) -> Result<bool, Refusal> {
        if running.staged.is_some_and(|staged| staged != key) {
            self.flush(running);
        }
        let bytes = packet.length();
        let staged = {
            let mut sender = self.sender(running, key).ok_or(Refusal::Failed)?;
            sender
                .stage(packet, datagram)
                .map_err(|_| Refusal::Failed)?;
            sender.staged()
        };
        running.staged = Some(key);
        self.counters.add_locked(Counter::TxPackets, true);
        self.counters.add_locked(Counter::TxBytes, bytes);
        Ok(staged >= BATCH)
    }

    fn stage_connected(
        &self,
        running: &mut Running,
        index: usize,
        mut packet: SkBuff,
    ) -> Result<(), Refusal> {
        // A socket must not wait for a dead peer's acknowledgement. All packets for a peer take
        // this lane, so none can overtake.
        packet.detach();
        let is_batch = self.give(running, running.connections[index].qp.key(), packet, None)?;
        running.connections[index].packets += 1;
        running.connected += 1;
        self.counters.add_locked(Counter::TxConnected, true);
        if is_batch {
            self.flush(running);
        }
        Ok(())
    }

    fn send_connected(
        &self,
        running: &mut Running,
        index: usize,
        packet: SkBuff,
    ) -> Result<(), Refusal> {
        let has_room = running.has_room(&running.connections[index]);
        let Outbound { mtu, backlog, .. } = &mut running.connections[index];
        if mtu::within(packet.length()) > *mtu {
            return Err(Refusal::TooBig(packet, *mtu));
        }
        if has_room && backlog.packets() == 0 {
            return self.stage_connected(running, index, packet);
        }
        if backlog.packets() >= BACKLOG_PACKETS || backlog.footprint() >= BACKLOG_BYTES {
            return Err(Refusal::Congested);
        }
        // Here it still counts against its socket, which is what slows the sender.
        backlog.push(packet);
        self.counters.add_locked(Counter::TxBacklogged, true);
        Ok(())
    }

    /// Stages a packet that starts with its link header, on `connection` if that can take it.
    #[inline]
    pub(super) fn stage(
        &self,
        running: &mut Running,
        mut packet: SkBuff,
        to: &Destination,
        route: Arc<AddressHandle>,
        connection: Option<QpKey>,
        more: bool,
    ) -> Result<(), Refusal> {
        if running.staged.is_none() {
            self.collect(running);
        }
        let segmented = packet.needs_segmentation();
        packet.pull(ADDRESS).map_err(|_| Refusal::Malformed)?;
        let is_usable = |&index: &usize| {
            let connection = &running.connections[index];
            connection.peer == *to && !connection.failed && !segmented
        };
        if let Some(index) = connection
            .and_then(|key| running.find(key).ok())
            .filter(is_usable)
        {
            return self.send_connected(running, index, packet);
        }

        let segmentation = segmented
            .then(|| packet.segmentation())
            .transpose()
            .map_err(|_| Refusal::Malformed)?;
        let longest = segmentation.map_or(packet.length(), |cut| {
            cut.headers as u32 + u32::from(cut.size)
        });
        if mtu::within(longest) > running.terms.mtu {
            // A passing failure must not lower the sender's path MTU for minutes.
            return Err(if connection.is_some() && !segmented {
                Refusal::Disconnected
            } else {
                Refusal::TooBig(packet, running.terms.mtu)
            });
        }
        // The packet keeps its socket. So TCP queues little, and moves to another lane only once
        // this one has sent all that it had.
        let (bytes, offloaded) = (packet.length(), packet.needs_checksum());
        let datagram = Datagram {
            route,
            qpn: to.qpn,
            qkey: running.terms.qkey,
            segmentation,
        };
        let is_batch = self.give(running, self.qp.key(), packet, Some(datagram))?;
        running.datagrams += 1;
        running.queue.sent(bytes, more);
        if running.datagrams >= running.terms.depth {
            running.is_full = true;
            running.queue.stop();
        }
        self.counters.add_locked(Counter::TxChecksummed, offloaded);
        self.counters.add_locked(Counter::TxSegmented, segmented);
        if is_batch {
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
            self.counters
                .add_locked(Counter::TxQueueStops, running.queue.is_stopped());
        }
    }

    /// Tells whether a packet with its link header can go as a datagram.
    #[inline]
    pub(super) fn fits(running: &Running, packet: &SkBuff) -> bool {
        packet.length() <= running.terms.mtu + LINK_HEADER as u32
    }
}
