// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The fabric's own time, and the packets that wait in it.
//!
//! The clock moves only while packets do, by the time that they take at the rate of each link.
//! A packet waits in the queue of its VL until the port's arbiter chooses it, which needs credits:
//! room in that VL's buffer at the far end. It keeps that room until it has left there too.

use std::collections::{BTreeMap, VecDeque};

use crate::arbiter::{Arbiter, Offers, BLOCK_SIZE};
use crate::link::{vl_count, MAX_DATA_VLS};
use crate::route::Transit;
use crate::{Fabric, Lid, NodeId, Packet, PortId};

pub type Picoseconds = u64;

/// The receive buffer of one VL.
const BUFFER_BLOCKS: u32 = (32 * 1024 / BLOCK_SIZE) as u32;
/// A flow with this many packets waiting at its own port should send no more.
const FLOW_BACKLOG: usize = 32;
/// Fewer than the backlog, so that a flow can be topped up before it runs dry.
const EVENTS_AT_ONCE: usize = 24;
/// The unit of PortXmitWait.
const TICK: Picoseconds = 4000;

/// The packets of one QP. They leave in order, and share its static rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    Connection { dlid: Lid, dest_qp: u32 },
    Datagrams { src_qp: u32 },
}

impl Flow {
    fn of(packet: &Packet) -> Self {
        match packet.bth.opcode.has_deth() {
            true => Self::Datagrams {
                src_qp: packet.deth.src_qp,
            },
            false => Self::Connection {
                dlid: packet.lrh.dlid,
                dest_qp: packet.bth.dest_qp,
            },
        }
    }
}

#[derive(Default)]
struct Source {
    waiting: usize,
    next_departure: Picoseconds,
}

/// The sending side of a port.
#[derive(Default)]
struct Output {
    queues: [VecDeque<Box<Transit>>; MAX_DATA_VLS],
    /// The blocks that are taken in each of the far end's buffers.
    charged: [u32; MAX_DATA_VLS],
    arbiter: Arbiter,
    is_sending: bool,
    stalled_since: Option<Picoseconds>,
}

impl Output {
    fn offers(&self) -> Offers {
        std::array::from_fn(|vl| {
            let blocks = blocks(self.queues[vl].front()?);
            (self.charged[vl] + blocks <= BUFFER_BLOCKS).then_some(blocks)
        })
    }
}

enum WireEvent {
    /// The static rate lets the packet go.
    Released,
    /// Its last bit has left.
    Sent,
}

#[derive(Default)]
pub(crate) struct Wire {
    pub now: Picoseconds,
    /// Where the clock goes when nothing is left: packets that never queue take time too.
    pub horizon: Picoseconds,
    /// Whether packets can compete for more than one VL of one switch.
    pub is_contended: bool,
    /// By time, and then by age.
    events: BTreeMap<(Picoseconds, u64), (WireEvent, PortId, Box<Transit>)>,
    event_count: u64,
    outputs: BTreeMap<PortId, Output>,
    sources: BTreeMap<(NodeId, Flow), Source>,
    queued: usize,
}

fn blocks(transit: &Transit) -> u32 {
    transit.bytes.div_ceil(BLOCK_SIZE) as u32
}

pub(crate) fn duration(bytes: usize, megabits: u32) -> Picoseconds {
    bytes as u64 * 8_000_000 / u64::from(megabits.max(1))
}

impl Wire {
    fn schedule(
        &mut self,
        time: Picoseconds,
        event: WireEvent,
        exit: PortId,
        transit: Box<Transit>,
    ) {
        self.event_count += 1;
        let key = (time, self.event_count);
        self.events.insert(key, (event, exit, transit));
    }

    fn output(&mut self, port: PortId) -> &mut Output {
        self.outputs.entry(port).or_default()
    }
}

impl Fabric {
    /// How long the traffic so far has taken. The clock stands still while the fabric is idle.
    pub fn clock(&self) -> Picoseconds {
        match self.is_carrying() {
            true => self.wire.now,
            false => self.wire.now.max(self.wire.horizon),
        }
    }

    /// Whether [`Self::advance`] has packets to move.
    pub fn is_carrying(&self) -> bool {
        self.wire.queued > 0 || !self.wire.events.is_empty()
    }

    /// Whether the flow should submit more packets. If not, [`Self::advance`] will make room.
    pub fn has_room(&self, adapter: NodeId, flow: Flow) -> bool {
        let source = self.wire.sources.get(&(adapter, flow));
        source.is_none_or(|source| source.waiting < FLOW_BACKLOG)
    }

    /// Moves a few packets by a hop each. Returns false if there were none.
    pub fn advance(&mut self) -> bool {
        let was_carrying = self.is_carrying();
        if was_carrying && self.wire.events.is_empty() {
            self.discard_stuck_queue();
        }
        for _ in 0..EVENTS_AT_ONCE {
            let Some(((time, _), (event, exit, transit))) = self.wire.events.pop_first() else {
                break;
            };
            self.wire.now = time;
            match event {
                WireEvent::Released => self.join_queue(exit, transit),
                WireEvent::Sent => self.finish_sending(exit, transit),
            }
            self.settle();
        }
        if !self.is_carrying() {
            self.wire.now = self.clock();
            self.wire.sources.clear();
        }
        was_carrying
    }

    /// Has a packet wait for its turn at `exit`, and at its source also for its static rate.
    pub(crate) fn enqueue(&mut self, exit: PortId, transit: Box<Transit>) {
        let wire = &mut self.wire;
        if let Some((port, vl)) = transit.came_over {
            wire.output(port).charged[vl] += blocks(&transit);
            return self.join_queue(exit, transit);
        }
        let flow = (exit.node, Flow::of(&transit.packet));
        let source = wire.sources.entry(flow).or_default();
        source.waiting += 1;
        if transit.pace.is_none() && source.next_departure <= wire.now {
            return self.join_queue(exit, transit);
        }
        let departure = source.next_departure.max(wire.now);
        let gap = transit.pace.map_or(1, |pace| duration(transit.bytes, pace));
        source.next_departure = departure + gap;
        wire.horizon = wire.horizon.max(source.next_departure);
        wire.schedule(departure, WireEvent::Released, exit, transit);
    }

    fn join_queue(&mut self, exit: PortId, transit: Box<Transit>) {
        let vl = usize::from(transit.packet.lrh.vl);
        self.wire.output(exit).queues[vl].push_back(transit);
        self.wire.queued += 1;
        self.start_sending(exit);
    }

    fn start_sending(&mut self, exit: PortId) {
        let now = self.wire.now;
        let output = self.wire.output(exit);
        if output.is_sending || output.queues.iter().all(VecDeque::is_empty) {
            return;
        }
        let port = self.nodes[exit.node.0].port_mut(exit.number);
        let port = port.expect("a packet queues only at a port");
        let offers = output.offers();
        let vl = match vl_count(port.operational_vls) {
            // The tables do not apply to a single VL.
            1 => offers[0].map(|_| 0),
            _ => output.arbiter.choose(&port.vls, &offers),
        };
        let Some((vl, transit)) = vl.and_then(|vl| Some((vl, output.queues[vl].pop_front()?)))
        else {
            output.stalled_since.get_or_insert(now);
            return;
        };
        port.counters.transmit_wait += (now - output.stalled_since.take().unwrap_or(now)) / TICK;
        output.is_sending = true;
        output.charged[vl] += blocks(&transit);
        self.wire.queued -= 1;
        let end = port.occupy(now, transit.bytes);
        self.wire.schedule(end, WireEvent::Sent, exit, transit);
    }

    fn finish_sending(&mut self, exit: PortId, mut transit: Box<Transit>) {
        let (vl, blocks) = (usize::from(transit.packet.lrh.vl), blocks(&transit));
        self.vacate(exit, &transit);
        transit.came_over = Some((exit, vl));
        // Each copy that queues at the far end is charged for itself.
        self.cross(exit, transit);
        let output = self.wire.output(exit);
        output.charged[vl] -= blocks;
        output.is_sending = false;
        self.start_sending(exit);
    }

    /// Gives back the room that a packet took while it waited for `exit`.
    fn vacate(&mut self, exit: PortId, transit: &Transit) {
        if let Some((port, vl)) = transit.came_over {
            self.wire.output(port).charged[vl] -= blocks(transit);
            self.start_sending(port);
        } else {
            let flow = (exit.node, Flow::of(&transit.packet));
            self.wire.sources.entry(flow).or_default().waiting -= 1;
        }
    }

    /// Nothing moves, because a VL has no weight or the routes make a credit loop. So the
    /// head-of-queue lifetime runs out somewhere.
    fn discard_stuck_queue(&mut self) {
        let queues = self.wire.outputs.iter().flat_map(|(&exit, output)| {
            let vls = (0..MAX_DATA_VLS).filter(|&vl| !output.queues[vl].is_empty());
            vls.map(move |vl| (exit, vl, output.offers()[vl].is_some()))
        });
        // The others may be waiting only for these.
        let Some((exit, vl, _)) = queues
            .max_by_key(|&(exit, _, has_credits)| (has_credits, self.node(exit.node).is_switch()))
        else {
            return;
        };
        let output = self.wire.output(exit);
        let (queue, since) = (
            std::mem::take(&mut output.queues[vl]),
            output.stalled_since.take(),
        );
        let port = self.nodes[exit.node.0].port_mut(exit.number);
        let port = port.expect("a packet queues only at a port");
        let stalled_at = since.unwrap_or(self.wire.now);
        self.wire.now = self.wire.now.max(stalled_at + port.settings.lifetime());
        port.counters.transmit_wait += (self.wire.now - stalled_at) / TICK;
        port.counters.transmit_discards += queue.len() as u64;
        self.wire.queued -= queue.len();
        for transit in queue {
            self.vacate(exit, &transit);
            self.lose(
                &transit,
                "its VL has no weight, or the routes make a credit loop",
            );
        }
        self.start_sending(exit);
    }
}
