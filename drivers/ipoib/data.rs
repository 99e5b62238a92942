// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The data path.

mod connections;
mod datagrams;
mod lane;
mod map;
mod neighbours;
mod replies;
mod routes;
mod streams;
mod table;
mod transmit;

pub(crate) use connections::Reliable;
pub(crate) use datagrams::{Datagrams, Identity};
pub(crate) use lane::{Lane, Outbound, Terms, CONNECTION_DEPTH};
pub(crate) use neighbours::Neighbours;
pub(crate) use replies::Replies;
pub(crate) use routes::{Route, MAX_PATHS};
pub(crate) use streams::{Stream, Streams};
pub(crate) use transmit::{lane_for, select_lane, transmit};

use crate::counters::{Counter, Counters};
use crate::protocol::{
    mtu,
    wire::{self, ADDRESS, HEADER, ROUTE_HEADER},
};
use core::ops::RangeInclusive;
use io::work::{Queue, Work};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Full},
        Arc,
    },
};
use netdev::{
    ethtool::Rings, Features, PacketType, PageChain, PagePool, Poll, Received, MAX_FRAGMENTS,
};
use rdma::{
    consumer::{Port, QueuePair, Receiver},
    DeviceCaps, KernelCaps, QpCreateFlags,
};

/// The most transmit queues of an interface.
pub(crate) const MAX_LANES: u32 = 8;
/// How long a ring may be.
pub(crate) const RING_SIZES: RangeInclusive<u32> = 16..=8192;

pub(crate) const DATAGRAM_PAGES: usize = PageChain::<1>::pages_for(ROUTE_HEADER + 4096);
pub(crate) const MESSAGE_PAGES: usize = PageChain::<1>::pages_for(HEADER + mtu::GREATEST as usize);

pub(crate) type DatagramQp = QueuePair<DATAGRAM_PAGES>;
pub(crate) type ConnectedQp = QueuePair<MESSAGE_PAGES>;

/// What a port's hardware allows.
pub(crate) struct Limits {
    pub(crate) rings: Rings,
    pub(crate) lanes: u32,
    pub(crate) features: Features,
    pub(crate) qp_flags: QpCreateFlags,
    pub(crate) send_pieces: u32,
    pub(crate) datagram_mtu: u32,
    pub(crate) connected_mtu: u32,
}

impl Limits {
    pub(crate) fn new(port: &Port, wanted: Rings) -> Result<Self> {
        let device = port.device().attributes();
        let checksums = device.device_cap_flags.contains(DeviceCaps::UD_IP_CSUM);
        let segments = device.kernel_cap_flags.contains(KernelCaps::UD_TSO);
        let blocks_loopback = device
            .kernel_cap_flags
            .contains(KernelCaps::BLOCK_MULTICAST_LOOPBACK);
        let message = PageChain::<1>::capacity_of(MESSAGE_PAGES.min(device.max_recv_sge as usize));
        Ok(Self {
            rings: Rings {
                rx: wanted.rx.min(device.max_qp_wr),
                tx: wanted.tx.min(device.max_qp_wr),
            },
            lanes: io::online_cpus()
                .min(port.device().vectors())
                .clamp(1, MAX_LANES),
            features: Features::SCATTER_GATHER.when(device.max_send_sge > 1)
                | (Features::TX_CHECKSUM | Features::RX_CHECKSUM).when(checksums)
                | Features::SEGMENTATION.when(checksums && segments),
            qp_flags: QpCreateFlags::IPOIB_UD_LSO.when(segments)
                | QpCreateFlags::BLOCK_MULTICAST_LOOPBACK.when(blocks_loopback),
            send_pieces: device.max_send_sge.min(MAX_FRAGMENTS as u32 + 1),
            datagram_mtu: mtu::within(port.query()?.max_mtu.bytes()),
            connected_mtu: mtu::within(message as u32).min(mtu::GREATEST),
        })
    }
}

/// What a NAPI context polls.
#[derive(Clone, Copy)]
pub(crate) enum Context {
    Datagrams,
    Streams,
    Lane(usize),
}

impl Context {
    fn index(self) -> usize {
        match self {
            Self::Datagrams => 0,
            Self::Streams => 1,
            Self::Lane(lane) => lane + 2,
        }
    }

    pub(crate) fn from_index(index: usize) -> Self {
        match index {
            0 => Self::Datagrams,
            1 => Self::Streams,
            _ => Self::Lane(index - 2),
        }
    }
}

/// What a work is woken for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Signal {
    /// A datagram QP has failed.
    Fault,
    /// The rings or the number of queues have changed.
    Resized,
    /// Some peer wants a connection.
    Connections,
    /// Some connection no longer sends.
    Broken,
    /// Some path has changed.
    Rerouted,
    /// The groups to receive have changed.
    Attachments,
    /// The stack's list of groups has changed. From here on they are for the resolver.
    Subscriptions,
    /// The broadcast group was joined again.
    Rejoined,
    /// Some packet needs a group.
    Groups,
    /// Some packet needs a path.
    Paths,
}

/// Wakes the works, from any context.
pub(crate) struct Alarm {
    /// The control work.
    pub(crate) work: Work,
    pub(crate) resolver: Work,
    signals: [AtomicFlag; Signal::Paths as usize + 1],
}

impl Alarm {
    /// No resolver waits for firmware, so all can share the queue `resolvers`.
    pub(crate) fn new(resolvers: &Queue) -> Result<Arc<Self>> {
        let signals = core::array::from_fn(|_| AtomicFlag::new(false));
        Ok(Arc::new(
            Self {
                work: Work::new(&Queue::for_reclaim(c"ipoib_control")?)?,
                resolver: Work::with_class(resolvers, kernel::static_lock_class!())?,
                signals,
            },
            GFP_KERNEL,
        )?)
    }

    pub(crate) fn raise(&self, signal: Signal) {
        if self.signals[signal as usize].xchg(true, Full) {
            return;
        }
        if signal < Signal::Subscriptions {
            self.work.schedule();
        } else {
            self.resolver.schedule();
        }
    }

    /// Tells whether `signal` was raised since the last call.
    pub(crate) fn take(&self, signal: Signal) -> bool {
        self.signals[signal as usize].xchg(false, Full)
    }
}

/// Posts `count` new buffers of `length` bytes. Sleeps, so it locks the queue for each.
pub(crate) fn fill<'a, const N: usize>(
    pool: &mut PagePool,
    count: u32,
    length: usize,
    receiver: impl Fn() -> Receiver<'a, N>,
) -> Result {
    for _ in 0..count {
        let buffer = PageChain::new(pool, length, GFP_KERNEL)?;
        receiver().stage(buffer)?;
    }
    receiver().flush()
}

/// Counts a message that could not be made into a packet. The counters' lock must be held.
fn count_loss(counters: &Counters, error: Error) {
    if error == ENOMEM {
        counters.add_locked(Counter::RxDropped, true);
    } else {
        counters.add_locked(Counter::RxErrors, true);
        counters.add_locked(Counter::RxLengthErrors, error == EMSGSIZE);
    }
}

/// Gives the stack a packet that starts with its header. The counters' lock must be held.
#[inline]
fn deliver(
    mut packet: Received,
    length: u32,
    to: PacketType,
    verified: bool,
    counters: &Counters,
    poll: &mut Poll<'_>,
) -> Result {
    let protocol = wire::protocol(packet.head())
        .filter(|_| length as usize > HEADER)
        .ok_or(EMSGSIZE)?;
    // The link header has the same length both ways, which GRO and packet sockets rely on.
    packet.take_link_header(ADDRESS as u8, HEADER)?;
    packet.describe(protocol, to, verified);
    counters.add_locked(Counter::RxPackets, true);
    counters.add_locked(Counter::RxBytes, mtu::within(length));
    counters.add_locked(Counter::RxVerified, verified);
    counters.add_locked(Counter::Multicast, to == PacketType::Multicast);
    poll.deliver(packet);
    Ok(())
}
