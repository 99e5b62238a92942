// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The control path: two works for each interface that is up.
//!
//! Each pass compares what there is with what is needed, and takes the steps that need no waiting.
//! Answers, events and the data path only schedule another pass. The state nests, and dropping a
//! level undoes all within it:
//!
//! - a [`Session`] lasts while the interface is up;
//! - a link, while the port is active and keeps its LID, GID and place in the partition;
//! - its online part, while the broadcast group is joined. It has the connections and the
//!   attachments, and the second work: the resolver, which has the paths and the groups.

mod attachments;
mod groups;
mod inbound;
mod join;
mod line;
mod link;
mod online;
mod outbound;
mod paths;
mod peers;
mod resolver;
mod session;

pub(crate) use session::Session;

use crate::{
    interface::{Device, Interface},
    protocol::{
        carrier::Capacity,
        lease::{Clock, Millis},
        wire::{Destination, Domain},
    },
};
use io::work::Work;
use kernel::time::{Delta, Instant, Monotonic};
use rdma::{
    consumer::{Events, Port},
    Event,
};

/// How many questions of one kind may be out at once.
const MAX_QUESTIONS: usize = 64;
/// How long an unused connection or send-only group is kept.
const IDLE: Millis = 60_000;
const TICK: Millis = 1_000;

/// The interface's place on the subnet.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    own: Destination,
    gid_index: u8,
    lid: u32,
    domain: Domain,
    pkey_index: u16,
    capacity: Capacity,
}

/// What each step of a pass works with.
struct Pass<'a> {
    device: &'a Device,
    /// The work that runs the pass.
    work: &'a Work,
    clock: Clock,
    /// Whether this is the one pass a second that looks at what has been used.
    is_tick: bool,
    /// Whether the subnet manager may have changed, so that what failed is due at once.
    subnet_changed: bool,
}

impl<'a> Pass<'a> {
    fn interface(&self) -> &'a Interface {
        self.device.data()
    }

    fn port(&self) -> &'a Port {
        &self.interface().family.port
    }
}

/// Tells whether `events` say that the subnet manager may have changed or rearranged the subnet.
fn has_changed(events: Events) -> bool {
    events.any(&[
        Event::ClientReregister,
        Event::SmChange,
        Event::PkeyChange,
        Event::PortActive,
    ])
}

/// Times the passes of a work.
struct Pacer {
    started: Instant<Monotonic>,
    next_tick: Millis,
}

impl Pacer {
    fn new() -> Self {
        Self {
            started: Instant::now(),
            next_tick: 0,
        }
    }

    /// Runs one pass, and schedules the next. Writeback through the interface may wait for it.
    fn run(&mut self, device: &Device, work: &Work, step: impl FnOnce(&mut Pass<'_>)) {
        let now = self.started.elapsed().as_millis() as Millis;
        let is_tick = now >= self.next_tick;
        if is_tick {
            self.next_tick = now + TICK;
        }
        let mut pass = Pass {
            device,
            work,
            clock: Clock::new(now, self.next_tick),
            is_tick,
            subnet_changed: false,
        };
        io::reclaim::without_io(|| step(&mut pass));
        work.schedule_after(Delta::from_millis(pass.clock.pause() as i64));
    }
}
