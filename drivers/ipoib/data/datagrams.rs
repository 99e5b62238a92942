// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Receiving datagrams.

use super::{
    count_loss, deliver, fill, Alarm, Context, DatagramQp, Neighbours, Signal, DATAGRAM_PAGES,
};
use crate::{
    counters::Counters,
    family::Family,
    protocol::wire::{self, Destination, Gid, HEADER, ROUTE_HEADER},
};
use io::{new_bh_lock, sync::BhLock};
use kernel::{prelude::*, sync::Arc};
use netdev::{Features, Napi, PacketType, PagePool, Poll, Received};
use rdma::{consumer::CompletionQueue, WcFlags, WcStatus};

/// Who the interface is on the subnet.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    pub(crate) own: Destination,
    pub(crate) lid: u32,
    pub(crate) broadcast: Gid,
    /// The largest IP packet of a datagram.
    pub(crate) mtu: u32,
}

struct Running {
    qp: Arc<DatagramQp>,
    pool: PagePool,
    identity: Identity,
}

/// What a completion says of a datagram.
struct Arrival {
    length: u32,
    flags: WcFlags,
    source_lid: u32,
    source_qp: u32,
}

/// The receive side of the QP in the hardware address.
#[pin_data]
pub(crate) struct Datagrams {
    pub(crate) cq: Arc<CompletionQueue>,
    /// Written only under `running`.
    pub(crate) counters: Counters,
    alarm: Arc<Alarm>,
    #[pin]
    running: BhLock<Option<Running>>,
}

impl Datagrams {
    pub(crate) fn new(family: &Family, vector: u32, alarm: &Arc<Alarm>) -> Result<Pin<KBox<Self>>> {
        let napi = Napi::new(Context::Datagrams.index())?;
        let cq = CompletionQueue::new(family.port.device(), family.limits.rings.rx, vector, napi)?;
        let this = pin_init!(Self { cq, counters: Counters::new(), alarm: alarm.clone(), running <- new_bh_lock!(None) });
        KBox::pin_init(this, GFP_KERNEL)
    }

    /// Posts `depth` buffers to `qp`, which must be initialised and not yet receiving. Sleeps.
    pub(crate) fn start(
        &self,
        family: &Family,
        qp: &Arc<DatagramQp>,
        depth: u32,
        identity: Identity,
    ) -> Result {
        let mut pool = family
            .port
            .device()
            .page_pool(depth * DATAGRAM_PAGES as u32)?;
        // Room for whatever the port can take in, since a longer datagram would break the QP.
        let length = ROUTE_HEADER + HEADER + family.limits.datagram_mtu as usize;
        fill(&mut pool, depth, length, || qp.receiver())?;
        *self.running.lock() = Some(Running {
            qp: qp.clone(),
            pool,
            identity,
        });
        self.cq.napi().schedule();
        Ok(())
    }

    /// Stops taking packets. The pool must be kept until the QP has been reset.
    pub(crate) fn stop(&self) -> Option<PagePool> {
        self.running.lock().take().map(|running| running.pool)
    }

    pub(crate) fn poll(
        &self,
        neighbours: &Neighbours,
        features: Features,
        poll: &mut Poll<'_>,
        budget: u32,
    ) -> u32 {
        let mut running = self.running.lock();
        let completions = self.cq.poll(budget as usize);
        let Some(Running { qp, pool, identity }) = &mut *running else {
            return completions.count() as u32;
        };
        let trusts_checksums = features.contains(Features::RX_CHECKSUM);
        let mut receiver = qp.receiver();
        let (mut done, mut healthy) = (0, true);
        for completion in completions {
            done += 1;
            let status = completion.status;
            let arrival = Arrival {
                length: completion.length,
                flags: completion.flags,
                source_lid: completion.source_lid,
                source_qp: completion.source_qp,
            };
            let Some(mut buffer) = receiver.complete(completion) else {
                continue;
            };
            let result = match status {
                WcStatus::WrFlushErr => {
                    healthy = false;
                    continue;
                }
                WcStatus::Success => buffer
                    .harvest(arrival.length as usize, pool, poll)
                    .and_then(|packet| {
                        let verified =
                            trusts_checksums && arrival.flags.contains(WcFlags::IP_CSUM_OK);
                        self.accept(packet, &arrival, verified, identity, neighbours, poll)
                    }),
                WcStatus::LocLenErr => Err(EMSGSIZE),
                _ => Err(EIO),
            };
            result.unwrap_or_else(|error| count_loss(&self.counters, error));
            healthy &= receiver.stage(buffer).is_ok();
        }
        if receiver.flush().is_err() || !healthy {
            self.alarm.raise(Signal::Fault);
        }
        done
    }

    #[inline]
    fn accept(
        &self,
        mut packet: Received,
        arrival: &Arrival,
        verified: bool,
        identity: &Identity,
        neighbours: &Neighbours,
        poll: &mut Poll<'_>,
    ) -> Result {
        let length = arrival
            .length
            .checked_sub(ROUTE_HEADER as u32)
            .filter(|&length| length <= identity.mtu + HEADER as u32)
            .ok_or(EMSGSIZE)?;
        let ends = arrival
            .flags
            .contains(WcFlags::GRH)
            .then(|| wire::route_ends(packet.head()))
            .flatten();
        // Some cards hand a QP its own multicast packets, which the stack has looped back already.
        if (arrival.source_lid, arrival.source_qp) == (identity.lid, identity.own.qpn)
            && ends.is_none_or(|(source, _)| source == identity.own.gid)
        {
            return Ok(());
        }
        let to = match ends {
            Some((_, group)) if group == identity.broadcast => PacketType::Broadcast,
            Some((_, [0xff, ..])) => PacketType::Multicast,
            _ => PacketType::Host,
        };
        packet.pull(ROUTE_HEADER)?;
        // A peer with a new LID starts with ARP or neighbour discovery, which gives it away.
        let sender = match wire::protocol(packet.head()) {
            Some(wire::ARP) => wire::arp_sender(packet.head()),
            Some(wire::IPV6) => wire::discovery_sender(packet.head()),
            _ => None,
        };
        if let Some(sender) = sender {
            neighbours.paths.heard_from(&sender.gid, arrival.source_lid);
        }
        deliver(packet, length, to, verified, &self.counters, poll)
    }
}
