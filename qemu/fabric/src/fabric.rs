// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The subnet: its nodes, the cables between them, and what an adapter's card sees of it.

use std::collections::VecDeque;
use std::{fmt, io};

use crate::mad::Trap;
use crate::node::Node;
use crate::{
    capability, AdapterConfig, Capture, Identity, NodeId, Packet, Port, PortEvent, PortId,
    PortState,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CableError {
    NoSuchPort(PortId),
    InUse(PortId),
}

impl fmt::Display for CableError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSuchPort(port) => write!(f, "there is no port {}", port.number),
            Self::InUse(port) => write!(f, "port {} already has a cable", port.number),
        }
    }
}

impl std::error::Error for CableError {}

/// A subnet. Methods panic if given the [`NodeId`] of another fabric.
pub struct Fabric {
    nodes: Vec<Node>,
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

    /// One switch of 36 ports or more, with the adapters on its ports from 1 on.
    ///
    /// # Errors
    ///
    /// A switch has at most 254 ports.
    pub fn star(
        adapters: impl IntoIterator<Item = AdapterConfig>,
    ) -> Result<(Self, Vec<NodeId>), CableError> {
        const SWITCH_GUID: u64 = 0x0002_c903_00ff_0001;
        let mut fabric = Self::new();
        let adapters: Vec<_> = adapters
            .into_iter()
            .map(|config| fabric.add_adapter(config))
            .collect();
        let switch = fabric.add_switch(
            Identity::switch_ib(SWITCH_GUID),
            adapters.len().clamp(36, 254) as u8,
        );
        for (adapter, number) in adapters.iter().zip(1..=u8::MAX) {
            fabric.connect(adapter.port(1), switch.port(number))?;
        }
        Ok((fabric, adapters))
    }

    /// Adds an adapter. One that has a host is off until [`Self::set_powered`].
    pub fn add_adapter(&mut self, config: AdapterConfig) -> NodeId {
        self.add(Node::adapter(config))
    }

    pub fn add_switch(&mut self, identity: Identity, port_count: u8) -> NodeId {
        self.add(Node::switch(identity, port_count.min(254)))
    }

    fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() - 1)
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

    /// Pulls the cable out of a port, or plugs it in again.
    pub fn set_plugged(&mut self, port: PortId, plugged: bool) -> Result<(), CableError> {
        self.cable_port(port)?.cable_pulled = !plugged;
        self.train(port);
        self.settle();
        Ok(())
    }

    /// Turns an adapter's port on or off, as starting and stopping its firmware does. Turning it
    /// off discards its queues and all that the subnet manager and the host have set.
    pub fn set_powered(&mut self, adapter: NodeId, powered: bool) {
        self.node_mut(adapter).powered = powered;
        self.train(adapter.port(1));
        if !powered {
            let node = self.node_mut(adapter);
            node.received.clear();
            node.events.clear();
            let (guid, old) = (node.identity.guid, node.end_port());
            *node.end_port_mut() = Port {
                counters: old.counters,
                peer: old.peer,
                noise: old.noise,
                cable_pulled: old.cable_pulled,
                ..Port::new(guid, old.capability_mask & !capability::HOST_OWNED)
            };
        }
        self.settle();
    }

    /// The port of an adapter, or port 0 of a switch.
    pub fn port(&self, node: NodeId) -> &Port {
        self.node(node).end_port()
    }

    pub fn identity(&self, node: NodeId) -> &Identity {
        &self.node(node).identity
    }

    /// Takes the oldest packet that has passed the adapter's link layer. The card must keep
    /// draining these while the port is on. It checks P_Key, Q_Key and multicast membership.
    pub fn receive(&mut self, adapter: NodeId) -> Option<Packet> {
        self.node_mut(adapter).received.pop_front()
    }

    pub fn next_event(&mut self, adapter: NodeId) -> Option<PortEvent> {
        self.node_mut(adapter).events.pop_front()
    }

    /// Whether a packet or an event waits for the adapter.
    pub fn has_pending(&self, adapter: NodeId) -> bool {
        let node = self.node(adapter);
        !node.received.is_empty() || !node.events.is_empty()
    }

    /// Takes the [`capability::HOST_OWNED`] bits from `mask`, and tells the subnet manager.
    pub fn set_capability_mask(&mut self, adapter: NodeId, mask: u32) {
        let port = self.node_mut(adapter).end_port_mut();
        let changed = (port.capability_mask ^ mask) & capability::HOST_OWNED;
        port.capability_mask ^= changed;
        if changed != 0 {
            self.raise(adapter, Trap::CapabilityMask);
            self.settle();
        }
    }

    /// Sets the node description, and tells the subnet manager.
    pub fn set_description(&mut self, node: NodeId, description: [u8; 64]) {
        if std::mem::replace(&mut self.node_mut(node).identity.description, description)
            != description
        {
            self.raise(node, Trap::Description);
            self.settle();
        }
    }

    pub fn count_pkey_violation(&mut self, adapter: NodeId) {
        let port = self.node_mut(adapter).end_port_mut();
        port.pkey_violations = port.pkey_violations.saturating_add(1);
    }

    pub fn count_qkey_violation(&mut self, adapter: NodeId) {
        let port = self.node_mut(adapter).end_port_mut();
        port.qkey_violations = port.qkey_violations.saturating_add(1);
    }

    /// How many unicast packets, other than subnet management ones, have reached no port. While
    /// this stands still, no acknowledgement can have been lost in the fabric.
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

    pub(crate) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    pub(crate) fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0]
    }

    pub(crate) fn cable_port(&mut self, id: PortId) -> Result<&mut Port, CableError> {
        let port = self.node_mut(id.node).port_mut(id.number);
        port.filter(|_| id.number != 0)
            .ok_or(CableError::NoSuchPort(id))
    }

    /// Brings a link up if both of its ends are willing, and down if not.
    pub(crate) fn train(&mut self, end: PortId) {
        let willing = |id: PortId| {
            let node = self.node(id.node);
            node.powered
                && node
                    .port(id.number)
                    .is_some_and(|port| !port.cable_pulled && !port.disabled)
        };
        if let Some(peer) = self
            .node(end.node)
            .port(end.number)
            .and_then(|port| port.peer)
        {
            self.set_link(end, willing(end) && willing(peer));
        }
    }

    pub(crate) fn set_link(&mut self, end: PortId, up: bool) {
        let peer = self.cable_port(end).ok().and_then(|port| port.peer);
        for id in [Some(end), peer].into_iter().flatten() {
            let Ok(port) = self.cable_port(id) else {
                continue;
            };
            if up == (port.state != PortState::Down) {
                continue;
            }
            port.state = if up { PortState::Init } else { PortState::Down };
            port.counters.link_downed += u64::from(!up);
            let node = self.node_mut(id.node);
            node.report(if up {
                PortEvent::Initialized
            } else {
                PortEvent::Down
            });
            if let Some(switch) = &mut node.switch {
                switch.port_state_changed = true;
                self.raise(id.node, Trap::LinkState);
            }
        }
    }
}
