// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A packet's way through the subnet.
//!
//! At each port it either queues (see [`crate::wire`]) or goes straight on. It goes straight on if
//! no other could overtake it: on VL15, which has priority and needs no credits, and on the single
//! VL of a single switch.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use crate::link::vl_count;
use crate::loss::Origin;
use crate::mad::Trap;
use crate::{
    is_multicast, Fabric, NodeId, Packet, Picoseconds, Port, PortId, PortState, MAX_PAYLOAD,
    PERMISSIVE_LID, VL15,
};

/// Ends the life of a packet that the forwarding tables send in a circle.
const MAX_HOPS: u8 = 255;
const VCRC_SIZE: usize = 2;

/// A packet that is under way.
#[derive(Clone)]
pub(crate) struct Transit {
    pub packet: Packet,
    pub origin: Origin,
    /// Its size on the wire.
    pub bytes: usize,
    /// Its static rate, if that is below the rate of its first link.
    pub pace: Option<u32>,
    /// The port and VL whose credits it holds.
    pub came_over: Option<(PortId, usize)>,
    /// The time that it has reached, if it does not queue.
    straight: Option<Picoseconds>,
    hops: u8,
    /// The switches that have had a copy of it. Each forwards one, even in a loop.
    flooded: Option<Arc<Mutex<HashSet<NodeId>>>>,
}

const NOT_ACTIVE: &str = "a port on its way is not active";
const FILTERED: &str = "its P_Key is not in the partition table of a switch's port";

/// Why a port's link cannot carry the packet on the VL that it has, if it cannot.
fn obstacle(port: &Port, packet: &Packet) -> Option<&'static str> {
    if port.state == PortState::Down {
        Some("a link on its way is down")
    } else if !packet.is_smp() && port.state != PortState::Active {
        Some(NOT_ACTIVE)
    } else if !packet.is_smp() && packet.lrh.vl >= vl_count(port.operational_vls) {
        Some("its SL maps to a VL that a link lacks")
    } else if packet.payload.len() > port.mtu_bytes() {
        Some("it exceeds the MTU of a link")
    } else {
        None
    }
}

impl Fabric {
    /// Starts a packet from an adapter. It may need [`Self::advance`] to arrive. One for the
    /// adapter's own LID comes back without touching the cable; a multicast packet does not.
    pub fn submit(&mut self, adapter: NodeId, packet: Packet) {
        self.launch(self.end_port_id(adapter), packet);
        self.settle();
    }

    /// Submits a packet, and runs until the fabric is empty.
    pub fn send(&mut self, adapter: NodeId, packet: Packet) {
        self.submit(adapter, packet);
        while self.advance() {}
    }

    /// The ports that the forwarding tables send a packet out of, and whether it then arrives.
    pub fn route(&self, from: NodeId, to: NodeId) -> (Vec<PortId>, bool) {
        let Some([entry, exit]) = self.router_between(from, to) else {
            return self.route_within_subnet(from, to);
        };
        match self.route_within_subnet(from, entry) {
            (near, true) => {
                let (far, arrives) = self.route_within_subnet(exit, to);
                ([near, far].concat(), arrives)
            }
            lost => lost,
        }
    }

    fn route_within_subnet(&self, from: NodeId, to: NodeId) -> (Vec<PortId>, bool) {
        let (mut exits, mut at, lid) = (Vec::new(), from, self.port(to).lid);
        while at != to && exits.len() < MAX_HOPS.into() {
            let node = self.node(at);
            let exit = match &node.switch {
                Some(switch) => switch.unicast_exit(lid),
                None => exits.is_empty().then(|| node.end_port_number()),
            };
            let port = exit.and_then(|exit| node.port(exit));
            let active = port.filter(|port| port.state == PortState::Active);
            let Some((exit, peer)) = exit.zip(active.and_then(|port| port.peer)) else {
                break;
            };
            exits.push(at.port(exit));
            at = peer.node;
        }
        (exits, at == to)
    }

    /// Runs until the agents have nothing more to say.
    pub(crate) fn settle(&mut self) {
        loop {
            if let Some((from, packet)) = self.outbox.pop_front() {
                self.launch(from, packet);
            } else if let Some(port) = self.retraining.pop() {
                self.set_link(port, None);
                self.train(port);
            } else {
                break;
            }
        }
    }

    /// Starts a packet from a cabled port, or by the tables from port 0 of a switch.
    fn launch(&mut self, from: PortId, mut packet: Packet) {
        let static_rate = packet.static_rate;
        packet.trim_to_wire();
        let smp = packet.is_smp();
        if smp && packet.lrh.dlid == PERMISSIVE_LID {
            packet.lrh.slid = PERMISSIVE_LID;
        }
        packet.lrh.vl = if smp { VL15 } else { 0 };
        let (node, origin) = (self.node(from.node), Origin::of(from.node, &packet));
        if !node.powered {
            return self.discard(origin, &packet, "the port is off");
        }
        if !packet.bth.opcode.is_defined() || packet.payload.len() > MAX_PAYLOAD {
            return self.discard(origin, &packet, "it is malformed");
        }
        if !node.is_switch() && node.end_port().owns_lid(packet.lrh.dlid) {
            self.record(|capture| capture.record(&packet));
            return self.arrive(from, origin, packet);
        }
        let pace = static_rate.filter(|&rate| rate < node.end_port().rate.megabits());
        let queues = !smp && (self.wire.is_contended || pace.is_some() || self.is_carrying());
        let transit = Box::new(Transit {
            bytes: 4 * packet.words() + VCRC_SIZE,
            pace,
            came_over: None,
            straight: (!queues).then_some(self.wire.now),
            hops: 0,
            flooded: is_multicast(packet.lrh.dlid).then(Arc::default),
            origin,
            packet,
        });
        match from.number {
            0 => self.enter(from, transit),
            _ => self.leave(from, 0, transit),
        }
    }

    pub(crate) fn lose(&mut self, transit: &Transit, why: &'static str) {
        self.discard(transit.origin, &transit.packet, why);
    }

    /// Gives a packet that came in by `entry` its VL at `exit`, and sends it or has it wait.
    fn leave(&mut self, exit: PortId, entry: u8, mut transit: Box<Transit>) {
        let packet = &mut transit.packet;
        let Ok(port) = self.cable_port(exit) else {
            return self.lose(&transit, "it is routed to a port that does not exist");
        };
        if !packet.is_smp() {
            packet.lrh.vl = port.vls.vl(entry, packet.lrh.sl);
        }
        if let Some(why) = obstacle(port, packet) {
            port.counters.transmit_discards += 1;
            return self.lose(&transit, why);
        }
        if !packet.is_smp() && !port.lets_out(packet.bth.pkey) {
            port.counters.transmit_constraint_errors += 1;
            self.raise(exit.node, Trap::Filtered(exit.number, packet));
            return self.lose(&transit, FILTERED);
        }
        let Some(time) = transit.straight else {
            return self.enqueue(exit, transit);
        };
        let end = port.occupy(time, transit.bytes);
        transit.straight = Some(end);
        self.wire.horizon = self.wire.horizon.max(end);
        self.cross(exit, transit);
    }

    /// Moves a packet over the cable of `exit`.
    pub(crate) fn cross(&mut self, exit: PortId, mut transit: Box<Transit>) {
        match self.reach_far_end(exit, &transit) {
            Ok(far_end) => {
                transit.hops += 1;
                self.enter(far_end, transit);
            }
            Err(why) => self.lose(&transit, why),
        }
    }

    /// Returns the port that accepts the packet, or why none does.
    fn reach_far_end(&mut self, exit: PortId, transit: &Transit) -> Result<PortId, &'static str> {
        const NO_CABLE: &str = "it is routed to a port without a cable";
        let (packet, words) = (&transit.packet, (transit.bytes / 4) as u64);
        let port = self.cable_port(exit).or(Err(NO_CABLE))?;
        // The link may have changed while the packet waited.
        if let Some(why) = obstacle(port, packet) {
            port.counters.transmit_discards += 1;
            return Err(why);
        }
        port.counters.transmitted.count(packet, words);
        if let Some(vl) = port.counters.vl_words.get_mut(usize::from(packet.lrh.vl)) {
            *vl += words;
        }

        let (far_end, noise) = (port.peer.ok_or(NO_CABLE)?, port.noise);
        if !self.survives(noise, [exit, far_end], packet) {
            return Err("an injected fault of a cable has lost or damaged it");
        }
        if transit.hops == 0 {
            self.record(|capture| capture.record(packet));
        }
        let port = self.cable_port(far_end).or(Err(NO_CABLE))?;
        port.counters.received.count(packet, words);
        if packet.is_smp() {
            return Ok(far_end);
        }
        if !port.lets_in(packet.bth.pkey) {
            port.counters.receive_constraint_errors += 1;
            self.raise(far_end.node, Trap::Filtered(far_end.number, packet));
            return Err(FILTERED);
        }
        (port.state >= PortState::Armed)
            .then_some(far_end)
            .ok_or(NOT_ACTIVE)
    }

    /// Lets the node of `at` claim a packet or pass it on.
    fn enter(&mut self, at: PortId, transit: Box<Transit>) {
        let (dlid, node) = (transit.packet.lrh.dlid, self.node_mut(at.node));
        let is_claimed = match dlid {
            PERMISSIVE_LID => transit.packet.is_smp(),
            _ if is_multicast(dlid) => !node.is_switch(),
            _ => node.end_port().owns_lid(dlid),
        };
        if is_claimed && node.is_asked_to_forward(&transit.packet) {
            let mut transit = transit;
            return match self.forward(at.node, &mut transit.packet) {
                Ok(exit) => self.leave(exit, 0, transit),
                Err(why) => self.lose(&transit, why),
            };
        }
        if is_claimed {
            return self.arrive(at, transit.origin, transit.packet);
        }
        let switch = node.switch.as_ref().filter(|_| transit.hops < MAX_HOPS);
        if let (Some(switch), Some(flooded)) = (switch, &transit.flooded) {
            if flooded.lock().is_ok_and(|mut seen| seen.insert(at.node)) {
                for exit in switch.multicast_exits(dlid, at.number).collect::<Vec<_>>() {
                    self.leave(at.node.port(exit), at.number, transit.clone());
                }
            }
            return;
        }
        let exit = switch.and_then(|switch| switch.unicast_exit(dlid));
        if let Some(exit @ 1..) = exit {
            return self.leave(at.node.port(exit), at.number, transit);
        }
        let relays = node.is_switch();
        if let Some(port) = node.port_mut(at.number) {
            port.counters.relay_errors += u64::from(relays);
            port.counters.receive_errors += u64::from(!relays);
        }
        self.lose(&transit, "no route leads to a port with that LID");
    }

    /// Hands a packet that came in by `at` to the node's agents or to its host.
    fn arrive(&mut self, at: PortId, origin: Origin, packet: Packet) {
        if self.offer_to_agents(at, &packet) {
            return;
        }
        let node = self.node_mut(at.node);
        if node.has_host() {
            return node.received.push_back((origin, packet));
        }
        node.end_port_mut().counters.management_drops += u64::from(packet.is_smp());
        self.discard(origin, &packet, "the port with that LID has no host");
    }
}
