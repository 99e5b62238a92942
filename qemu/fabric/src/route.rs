// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A packet's way through the subnet.

use std::collections::HashSet;

use crate::{
    is_multicast, Fabric, NodeId, Packet, PortId, PortState, MANAGEMENT_VL, MAX_PAYLOAD,
    PERMISSIVE_LID,
};

/// Ends the life of a packet that the forwarding tables send in a circle.
const MAX_HOPS: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// A port took the packet. That says nothing of its QP or its keys.
    Delivered,
    Lost,
}

impl Fabric {
    /// Sends a packet from an adapter. One for the adapter's own LID comes back to it without
    /// touching the cable; a multicast packet does not come back.
    pub fn send(&mut self, adapter: NodeId, packet: Packet) -> Delivery {
        let delivery = self.launch(adapter.port(1), packet);
        self.settle();
        delivery
    }

    /// Runs until the agents have nothing more to say.
    pub(crate) fn settle(&mut self) {
        loop {
            if let Some((from, packet)) = self.outbox.pop_front() {
                self.launch(from, packet);
            } else if let Some(port) = self.retraining.pop() {
                self.set_link(port, false);
                self.train(port);
            } else {
                break;
            }
        }
    }

    /// Starts a packet from a cabled port, or by the tables from port 0 of a switch.
    fn launch(&mut self, from: PortId, mut packet: Packet) -> Delivery {
        packet.trim_to_wire();
        if packet.is_smp() && packet.lrh.dlid == PERMISSIVE_LID {
            packet.lrh.slid = PERMISSIVE_LID;
        }
        let multicast = is_multicast(packet.lrh.dlid);
        let counts_as_loss = !multicast && !packet.is_smp();
        let sendable = self.node(from.node).powered
            && packet.bth.opcode.is_defined()
            && packet.payload.len() <= MAX_PAYLOAD;
        let delivered = sendable
            && if multicast {
                self.flood(from, packet)
            } else {
                self.carry(from, packet)
            };
        self.losses += u64::from(counts_as_loss && !delivered);
        if delivered {
            Delivery::Delivered
        } else {
            Delivery::Lost
        }
    }

    fn record(&mut self, packet: &Packet) {
        if let Some(Err(error)) = self.capture.as_mut().map(|capture| capture.record(packet)) {
            self.capture = None;
            self.capture_error = Some(error);
        }
    }

    /// Takes a unicast packet from switch to switch until one port claims it.
    fn carry(&mut self, from: PortId, mut packet: Packet) -> bool {
        let dlid = packet.lrh.dlid;
        let origin = self.node(from.node);
        if !origin.is_switch() && origin.end_port().owns_lid(dlid) {
            packet.lrh.vl = if packet.is_smp() { MANAGEMENT_VL } else { 0 };
            self.record(&packet);
            return self.arrive(from, packet);
        }
        let start = if from.number == 0 {
            packet.lrh.vl = if packet.is_smp() { MANAGEMENT_VL } else { 0 };
            Some(from)
        } else {
            self.cross(from, 0, &mut packet)
        };
        let Some(mut at) = start else { return false };
        self.record(&packet);

        for _ in 0..MAX_HOPS {
            let node = self.node_mut(at.node);
            let exit = match &node.switch {
                _ if dlid == PERMISSIVE_LID => return packet.is_smp() && self.arrive(at, packet),
                _ if node.end_port().owns_lid(dlid) => return self.arrive(at, packet),
                Some(switch) => switch.unicast_exit(dlid).filter(|&exit| exit != 0),
                None => None,
            };
            let Some(exit) = exit else {
                let relays = node.is_switch();
                if let Some(port) = node.port_mut(at.number) {
                    port.counters.relay_errors += u64::from(relays);
                    port.counters.receive_errors += u64::from(!relays);
                }
                return false;
            };
            match self.cross(at.node.port(exit), at.number, &mut packet) {
                Some(next) => at = next,
                None => return false,
            }
        }
        false
    }

    /// Copies a multicast packet along its tree. A switch forwards it once, even in a loop.
    fn flood(&mut self, from: PortId, mut packet: Packet) -> bool {
        let Some(start) = self.cross(from, 0, &mut packet) else {
            return false;
        };
        self.record(&packet);
        let mut delivered = false;
        let mut visited = HashSet::new();
        let mut copies = vec![(start, packet)];
        while let Some((at, packet)) = copies.pop() {
            let Some(switch) = &self.node(at.node).switch else {
                delivered |= self.arrive(at, packet);
                continue;
            };
            if !visited.insert(at.node) {
                continue;
            }
            for exit in switch
                .multicast_exits(packet.lrh.dlid, at.number)
                .collect::<Vec<_>>()
            {
                let mut copy = packet.clone();
                copies.extend(
                    self.cross(at.node.port(exit), at.number, &mut copy)
                        .map(|next| (next, copy)),
                );
            }
        }
        delivered
    }

    /// Moves a packet over the cable of `exit`, and returns the port that accepted it.
    fn cross(&mut self, exit: PortId, entry: u8, packet: &mut Packet) -> Option<PortId> {
        let smp = packet.is_smp();
        let port = self.cable_port(exit).ok()?;
        packet.lrh.vl = if smp {
            MANAGEMENT_VL
        } else {
            port.settings.lane(entry, packet.lrh.sl)
        };
        let passes = if smp {
            port.state >= PortState::Init
        } else {
            port.state == PortState::Active && packet.lrh.vl != MANAGEMENT_VL
        };
        if !passes || packet.payload.len() > port.mtu_bytes() {
            port.counters.transmit_discards += 1;
            return None;
        }
        port.counters.transmitted.count(packet);

        let (far_end, noise) = (port.peer?, port.noise);
        if !self.survives(noise, [exit, far_end], packet) {
            return None;
        }
        let port = self.cable_port(far_end).ok()?;
        port.counters.received.count(packet);
        (smp || port.state >= PortState::Armed).then_some(far_end)
    }

    /// Hands a packet that came in by `at` to the node's agents or to its host.
    fn arrive(&mut self, at: PortId, packet: Packet) -> bool {
        if self.offer_to_agents(at, &packet) {
            return true;
        }
        let node = self.node_mut(at.node);
        if node.has_host() {
            node.received.push_back(packet);
        }
        node.has_host()
    }
}
