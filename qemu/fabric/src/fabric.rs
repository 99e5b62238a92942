// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The subnet: its nodes, the cables between them, and what an adapter's card sees of it.

use std::collections::{HashMap, VecDeque};
use std::{fmt, io};

use crate::lan::Lan;
use crate::link::{Abilities, Rate};
use crate::mad::Trap;
use crate::node::Node;
use crate::wire::Wire;
use crate::{
    capability, AdapterConfig, Capture, Gid, Identity, LanPort, NodeId, Packet, Port, PortEvent,
    PortId, PortState,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CableError {
    NoSuchPort(PortId),
    InUse(PortId),
    Empty(PortId),
}

impl fmt::Display for CableError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSuchPort(port) => write!(f, "there is no port {}", port.number),
            Self::InUse(port) => write!(f, "port {} already has a cable", port.number),
            Self::Empty(port) => write!(f, "port {} has no cable", port.number),
        }
    }
}

impl std::error::Error for CableError {}

/// A subnet. Methods panic if given the [`NodeId`] of another fabric.
pub struct Fabric {
    pub(crate) nodes: Vec<Node>,
    has_switch: bool,
    /// The ports of all routers.
    pub(crate) routers: Vec<NodeId>,
    /// Where the routers have last found each GID.
    pub(crate) neighbours: HashMap<Gid, NodeId>,
    pub(crate) wire: Wire,
    pub(crate) lan: Lan,
    pub(crate) host_time: u64,
    pub(crate) capture: Option<Capture>,
    pub(crate) capture_error: Option<io::Error>,
    pub(crate) losses: u64,
    /// Packets that agents have made, with the port that each starts from.
    pub(crate) outbox: VecDeque<(PortId, Packet)>,
    /// Ports whose link must train again once the reply that is under way has left.
    pub(crate) retraining: Vec<PortId>,
    pub(crate) traps_sent: u64,
    pub(crate) chance: fastrand::Rng,
}

impl Default for Fabric {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            has_switch: false,
            routers: Vec::new(),
            neighbours: HashMap::new(),
            wire: Wire::default(),
            lan: Lan::default(),
            host_time: 0,
            capture: None,
            capture_error: None,
            losses: 0,
            outbox: VecDeque::new(),
            retraining: Vec::new(),
            traps_sent: 0,
            chance: fastrand::Rng::with_seed(0),
        }
    }
}

impl Fabric {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an adapter. One that has a host is off until [`Self::set_powered`].
    pub fn add_adapter(&mut self, config: AdapterConfig) -> NodeId {
        self.add(Node::adapter(config))
    }

    pub fn add_switch(&mut self, identity: Identity, port_count: u8) -> NodeId {
        self.wire.is_contended |= std::mem::replace(&mut self.has_switch, true);
        self.add(Node::switch(identity, port_count.min(254)))
    }

    fn add(&mut self, node: Node) -> NodeId {
        let id = NodeId(self.nodes.len());
        self.routers.extend(node.identity.is_router.then_some(id));
        self.nodes.push(node);
        id
    }

    /// Gives a port other hardware than 4x EDR. That resets it, so do it while its link is down.
    pub fn set_abilities(&mut self, id: PortId, abilities: Abilities) -> Result<(), CableError> {
        let port = self.node_mut(id.node).port_mut(id.number);
        let port = port.ok_or(CableError::NoSuchPort(id))?;
        let state = port.state;
        port.reset(abilities);
        port.state = state;
        Ok(())
    }

    /// Tells the nanoseconds of real time, by which M_Key leases end and traps are spaced.
    pub fn set_host_time(&mut self, now: u64) {
        self.host_time = now;
    }

    /// Lays a cable.
    pub fn connect(&mut self, a: PortId, b: PortId) -> Result<(), CableError> {
        for end in [a, b] {
            if self.cable_port(end)?.peer.is_some() || a == b {
                return Err(CableError::InUse(end));
            }
        }
        self.cable_port(a)?.peer = Some(b);
        self.cable_port(b)?.peer = Some(a);
        self.train(a);
        self.settle();
        Ok(())
    }

    /// Pulls the cable out of a port, or plugs it in again. Either end will do for both.
    pub fn set_plugged(&mut self, port: PortId, plugged: bool) -> Result<(), CableError> {
        let peer = self.cable_port(port)?.peer.ok_or(CableError::Empty(port))?;
        for end in [port, peer] {
            self.cable_port(end)?.cable_pulled = !plugged;
        }
        self.train(port);
        self.settle();
        Ok(())
    }

    /// Turns an adapter's port on or off, as starting and stopping its firmware does. Turning it
    /// off discards its queues and all that the SM and the host have set.
    pub fn set_powered(&mut self, adapter: NodeId, powered: bool) {
        self.node_mut(adapter).powered = powered;
        self.train(self.end_port_id(adapter));
        if !powered {
            let node = self.node_mut(adapter);
            node.received.clear();
            node.lost.clear();
            node.events.clear();
            let port = node.end_port_mut();
            port.reset(port.abilities);
        }
        self.settle();
    }

    /// The port of an adapter, or port 0 of a switch.
    pub fn port(&self, node: NodeId) -> &Port {
        self.node(node).end_port()
    }

    /// Any port, if the node has it.
    pub fn port_by_id(&self, id: PortId) -> Option<&Port> {
        self.node(id.node).port(id.number)
    }

    /// The node whose own port has this GUID.
    pub fn find(&self, port_guid: u64) -> Option<NodeId> {
        let mut nodes = self.nodes.iter();
        let index = nodes.position(|node| node.identity.port_guid == port_guid);
        index.map(NodeId)
    }

    /// Every port of every node.
    pub fn ports(&self) -> impl Iterator<Item = (&Port, PortId)> {
        self.nodes.iter().enumerate().flat_map(|(index, node)| {
            let numbered = node.ports.iter().zip(node.end_port_number()..=u8::MAX);
            numbered.map(move |(port, number)| (port, NodeId(index).port(number)))
        })
    }

    /// Both ends of each cable that is pulled, or whose port is disabled.
    pub fn cut_ports(&self) -> Vec<PortId> {
        let cut = self
            .ports()
            .filter(|(port, _)| port.cable_pulled || port.disabled);
        let mut ends: Vec<_> = cut
            .filter_map(|(port, id)| Some([id, port.peer?]))
            .flatten()
            .collect();
        ends.sort();
        ends.dedup();
        ends
    }

    pub fn identity(&self, node: NodeId) -> &Identity {
        &self.node(node).identity
    }

    /// Takes the oldest packet that has passed the adapter's link layer. The card must keep
    /// draining these while the port is on. It checks P_Key, Q_Key and multicast membership.
    pub fn receive(&mut self, adapter: NodeId) -> Option<Packet> {
        let node = self.node_mut(adapter);
        let (origin, packet) = node.received.pop_front()?;
        node.last_origin = Some(origin);
        Some(packet)
    }

    pub fn next_event(&mut self, adapter: NodeId) -> Option<PortEvent> {
        self.node_mut(adapter).events.pop_front()
    }

    /// Whether a packet or an event waits for the adapter.
    pub fn has_pending(&self, adapter: NodeId) -> bool {
        let node = self.node(adapter);
        let on_lan = self.lan_port(adapter).is_some_and(LanPort::has_pending);
        !node.received.is_empty() || !node.events.is_empty() || on_lan
    }

    /// Takes the [`capability::HOST_OWNED`] bits from `mask`, and tells the SM.
    pub fn set_capability_mask(&mut self, adapter: NodeId, mask: u32) {
        let port = self.node_mut(adapter).end_port_mut();
        let changed = (port.capability_mask ^ mask) & capability::HOST_OWNED;
        port.capability_mask ^= changed;
        if changed != 0 {
            self.raise(adapter, Trap::CapabilityMask);
            self.settle();
        }
    }

    /// Sets the node description, and tells the SM.
    pub fn set_description(&mut self, node: NodeId, description: [u8; 64]) {
        if std::mem::replace(&mut self.node_mut(node).identity.description, description)
            != description
        {
            self.raise(node, Trap::Description);
            self.settle();
        }
    }

    /// Makes the adapter another node to the SM, which finds it when its link has come up again.
    pub fn set_guids(&mut self, adapter: NodeId, node_guid: u64, guid: u64) {
        let node = self.node_mut(adapter);
        (node.identity.guid, node.identity.port_guid) = (node_guid, guid);
        node.end_port_mut().guids[0] = guid;
        node.report(PortEvent::GuidsChanged);
        // Without a cable there is nobody to tell.
        for is_plugged in [false, !self.port(adapter).cable_pulled] {
            let _ = self.set_plugged(adapter.port(1), is_plugged);
        }
    }

    /// Gives the adapter the system image GUID of `other`, as the ports of one card have.
    pub fn join_system(&mut self, adapter: NodeId, other: NodeId) {
        self.node_mut(adapter).identity.system_guid = self.identity(other).system_guid;
    }

    pub fn count_pkey_violation(&mut self, adapter: NodeId) {
        let port = self.node_mut(adapter).end_port_mut();
        port.pkey_violations = port.pkey_violations.saturating_add(1);
    }

    pub fn count_qkey_violation(&mut self, adapter: NodeId) {
        let port = self.node_mut(adapter).end_port_mut();
        port.qkey_violations = port.qkey_violations.saturating_add(1);
    }

    /// Counts a packet whose P_Key the adapter does not admit, and tells the SM.
    pub fn reject_pkey(&mut self, adapter: NodeId, packet: &Packet) {
        self.count_pkey_violation(adapter);
        self.raise(adapter, Trap::BadPkey(packet));
        self.settle();
    }

    pub fn reject_qkey(&mut self, adapter: NodeId, packet: &Packet) {
        self.count_qkey_violation(adapter);
        self.raise(adapter, Trap::BadQkey(packet));
        self.settle();
    }

    /// How many unicast packets, other than subnet management ones, have reached no port. While
    /// this stands still, no ACK can have been lost in the fabric.
    pub fn losses(&self) -> u64 {
        self.losses
    }

    /// Records each packet from now on, once, as it leaves the node that made it.
    pub fn start_capture(&mut self, capture: Capture) {
        self.capture = Some(capture);
    }

    /// The error that ended the capture, if one did.
    pub fn take_capture_error(&mut self) -> Option<io::Error> {
        self.capture_error.take()
    }

    pub(crate) fn record(&mut self, write: impl FnOnce(&mut Capture) -> io::Result<()>) {
        if let Some(Err(error)) = self.capture.as_mut().map(write) {
            self.capture = None;
            self.capture_error = Some(error);
        }
    }

    pub(crate) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    pub(crate) fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0]
    }

    pub(crate) fn end_port_id(&self, node: NodeId) -> PortId {
        node.port(self.node(node).end_port_number())
    }

    pub(crate) fn cable_port(&mut self, id: PortId) -> Result<&mut Port, CableError> {
        let port = self.node_mut(id.node).port_mut(id.number);
        port.filter(|_| id.number != 0)
            .ok_or(CableError::NoSuchPort(id))
    }

    /// Brings a link up if both of its ends are willing and share a rate, and down if not.
    pub(crate) fn train(&mut self, end: PortId) {
        let offer = |id: PortId| {
            let port = self.port_by_id(id)?;
            let is_willing = self.node(id.node).powered && !port.cable_pulled && !port.disabled;
            is_willing.then_some(port.enabled)
        };
        let Some((port, peer)) = self
            .port_by_id(end)
            .and_then(|port| Some((port, port.peer?)))
        else {
            return;
        };
        let rate = offer(end)
            .zip(offer(peer))
            .and_then(|(a, b)| match port.state {
                PortState::Down => a.agree(b),
                // What is enabled counts only from the next training on.
                _ => Some(port.rate),
            });
        self.set_link(end, rate);
    }

    pub(crate) fn set_link(&mut self, end: PortId, rate: Option<Rate>) {
        let up = rate.is_some();
        let peer = self.cable_port(end).ok().and_then(|port| port.peer);
        let ends = [Some(end), peer].into_iter().flatten();
        // OpenSM fits a port's SL-to-VL table to the VLs that it finds, and then sets how many.
        let vls = (ends.clone())
            .filter_map(|id| Some(self.port_by_id(id)?.abilities.vls))
            .min();
        for id in ends {
            let Ok(port) = self.cable_port(id) else {
                continue;
            };
            if up == (port.state != PortState::Down) {
                continue;
            }
            port.state = if up { PortState::Init } else { PortState::Down };
            port.rate = rate.unwrap_or(port.rate);
            port.operational_vls = vls.unwrap_or(port.operational_vls);
            port.counters.link_downed += u64::from(!up);
            let node = self.node_mut(id.node);
            node.report(if up {
                PortEvent::Initialized
            } else {
                PortEvent::Down
            });
            let has_sm = node.end_port_mut().sm_lid != 0;
            if let Some(switch) = &mut node.switch {
                switch.port_state_changed = true;
                switch.has_untold_change |= switch.is_discovered && !has_sm;
                self.raise(id.node, Trap::LinkState);
            }
        }
    }
}
