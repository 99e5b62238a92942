// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the passes of both works have in common.

use crate::{
    interface::{Interface, IpoibDevice},
    protocol::{
        carrier::Capacity,
        cm::CmPrivateData,
        retry::{Clock, Millis},
        wire::{BroadcastDomain, Destination, ENCAP_LEN},
    },
    resources::Resources,
};
use io::work::Work;
use kernel::{
    sync::Arc,
    time::{Delta, Instant, Monotonic},
};
use netdev::SkbList;
use rdma::{
    consumer::{Events, Port},
    Event,
};

/// How many SA queries or joins of one kind may be in flight.
pub(super) const MAX_SA_QUERIES: usize = 64;
/// How long an unused connection or send-only group is kept.
pub(super) const IDLE: Millis = 60_000;
const TICK: Millis = 1_000;

/// Where the interface is on the subnet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Endpoint {
    pub(super) own: Destination,
    pub(super) gid_index: u8,
    pub(super) lid: u32,
    pub(super) domain: BroadcastDomain,
    pub(super) pkey_index: u16,
    pub(super) capacity: Capacity,
}

/// What each step of a pass works with.
pub(super) struct Pass<'a> {
    pub(super) device: &'a IpoibDevice,
    pub(super) resources: &'a Arc<Resources>,
    /// The work that runs the pass.
    pub(super) work: &'a Work,
    pub(super) clock: Clock,
    /// Whether this is the one pass a second that looks at what has been used.
    pub(super) is_tick: bool,
    /// Whether the SM may have changed, so that what failed is due at once.
    pub(super) subnet_changed: bool,
}

impl<'a> Pass<'a> {
    pub(super) fn interface(&self) -> &'a Interface {
        self.device.data()
    }

    pub(super) fn port(&self) -> &'a Port {
        &self.resources.port
    }

    /// Sends again the packets that were queued for a destination.
    #[inline(never)]
    pub(super) fn requeue(&self, mut queued: SkbList) {
        while let Some(skb) = queued.pop() {
            skb.queue_xmit(self.device);
        }
    }

    /// What this interface puts in a REQ or a REP.
    pub(super) fn cm_private_data(&self, endpoint: &Endpoint) -> CmPrivateData {
        CmPrivateData {
            qpn: endpoint.own.qpn,
            receive_size: self.interface().port.caps.cm_mtu + ENCAP_LEN as u32,
        }
    }
}

/// Tells whether `events` say that the SM may have changed or rearranged the subnet.
pub(super) fn is_subnet_change(events: Events) -> bool {
    events.any(&[
        Event::ClientReregister,
        Event::SmChange,
        Event::PkeyChange,
        Event::PortActive,
    ])
}

/// Times the passes of a work.
pub(super) struct Pacer {
    resources: Arc<Resources>,
    started: Instant<Monotonic>,
    next_tick: Millis,
}

impl Pacer {
    pub(super) fn new(resources: Arc<Resources>) -> Self {
        Self {
            resources,
            started: Instant::now(),
            next_tick: 0,
        }
    }

    /// Runs one pass, and schedules the next. Writeback through the interface may wait for it.
    pub(super) fn run(
        &mut self,
        device: &IpoibDevice,
        work: &Work,
        step: impl FnOnce(&mut Pass<'_>),
    ) {
        let now = self.started.elapsed().as_millis() as Millis;
        let is_tick = now >= self.next_tick;
        if is_tick {
            self.next_tick = now + TICK;
        }
        let mut pass = Pass {
            device,
            resources: &self.resources,
            work,
            clock: Clock::new(now, self.next_tick),
            is_tick,
            subnet_changed: false,
        };
        io::reclaim::without_io(|| step(&mut pass));
        work.schedule_after(Delta::from_millis(pass.clock.pause() as i64));
    }
}
