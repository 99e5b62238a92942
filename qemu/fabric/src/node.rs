// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Adapters and switches.

use std::collections::VecDeque;

use crate::link::{Abilities, Rate, Speed};
use crate::loss::{Loss, Origin};
use crate::switch::Switch;
use crate::{capability, Packet, Port, PortEvent, PortState};

/// An adapter or switch of one [`crate::Fabric`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) usize);

impl NodeId {
    pub fn port(self, number: u8) -> PortId {
        PortId { node: self, number }
    }
}

/// An adapter has one port. A switch has its cables from port 1 on and its agents on port 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId {
    pub node: NodeId,
    pub number: u8,
}

/// What NodeInfo and NodeDescription say of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub guid: u64,
    pub port_guid: u64,
    pub system_guid: u64,
    /// An adapter with several ports is one node for each, and these say which of how many.
    pub port_number: u8,
    pub port_count: u8,
    pub vendor_id: u32,
    pub device_id: u16,
    pub revision: u32,
    pub description: [u8; 64],
    /// A router too is one node for each port. They share `guid`.
    pub is_router: bool,
}

impl Identity {
    pub fn connectx4(guid: u64) -> Self {
        Self::mellanox(guid, 0x1013, "MT4115 ConnectX4   Mellanox Technologies")
    }

    pub fn switch_ib(guid: u64) -> Self {
        Self::mellanox(guid, 0xcb20, "SwitchIB Mellanox Technologies")
    }

    pub fn router(guid: u64) -> Self {
        Self {
            is_router: true,
            ..Self::switch_ib(guid)
        }
    }

    fn mellanox(guid: u64, device_id: u16, text: &str) -> Self {
        Self {
            guid,
            port_guid: guid,
            system_guid: guid,
            port_number: 1,
            port_count: 1,
            vendor_id: 0x02c9,
            device_id,
            revision: 0,
            description: [0; 64],
            is_router: false,
        }
        .described(text)
    }

    /// With as much of `text` as fits for its description.
    pub fn described(mut self, text: &str) -> Self {
        let mut bytes = text.bytes();
        self.description.fill_with(|| bytes.next().unwrap_or(0));
        self
    }
}

/// Who answers the subnet and performance management requests that reach an adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agents {
    /// The adapter does. SMInfo, responses and traps still go to the host.
    Firmware,
    /// They go to QP0 and QP1, and the host hands them to [`crate::Fabric::local_mad`].
    Host,
    /// The adapter does, and there is no host: it is always on, and drops everything else.
    Light,
}

#[derive(Clone, Debug)]
pub struct AdapterConfig {
    pub identity: Identity,
    pub agents: Agents,
}

pub(crate) struct Node {
    pub identity: Identity,
    pub agents: Agents,
    pub powered: bool,
    /// The first is the port that has the node's LID.
    pub ports: Vec<Port>,
    pub switch: Option<Switch>,
    pub received: VecDeque<(Origin, Packet)>,
    /// Of the packet that was last taken from `received`.
    pub last_origin: Option<Origin>,
    /// What has become of its own packets.
    pub lost: VecDeque<Loss>,
    pub events: VecDeque<PortEvent>,
}

const COMMON_CAPABILITIES: u32 = capability::TRAP
    | capability::SL_MAPPING
    | capability::SYSTEM_IMAGE_GUID
    | capability::EXTENDED_SPEEDS
    | capability::SECOND_MASK;
const SWITCH_CAPABILITIES: u32 = COMMON_CAPABILITIES | capability::FILTER_TRAP;
const DEFAULT_RATE: Rate = Rate::x4(Speed::Edr);
const ADAPTER_CAPABILITIES: u32 = COMMON_CAPABILITIES
    | capability::AUTOMATIC_MIGRATION
    | capability::MASK_NOTICE
    | capability::CLIENT_REREGISTRATION
    | capability::LOCAL_CHANGES_NOTICE;

impl Node {
    pub fn adapter(AdapterConfig { identity, agents }: AdapterConfig) -> Self {
        let abilities = Abilities::adapter(DEFAULT_RATE);
        Self {
            ports: vec![Port::new(
                identity.port_guid,
                ADAPTER_CAPABILITIES,
                abilities,
            )],
            identity,
            agents,
            powered: agents == Agents::Light,
            switch: None,
            received: VecDeque::new(),
            last_origin: None,
            lost: VecDeque::new(),
            events: VecDeque::new(),
        }
    }

    pub fn switch(identity: Identity, port_count: u8) -> Self {
        let abilities = Abilities::switch(DEFAULT_RATE);
        let port = Port::new(identity.port_guid, SWITCH_CAPABILITIES, abilities);
        let mut ports = vec![port; usize::from(port_count) + 1];
        ports[0].state = PortState::Active;
        Self {
            ports,
            switch: Some(Switch::new(port_count)),
            ..Self::adapter(AdapterConfig {
                identity,
                agents: Agents::Light,
            })
        }
    }

    pub fn is_switch(&self) -> bool {
        self.switch.is_some()
    }

    /// The number of the port that has the node's LID.
    pub fn end_port_number(&self) -> u8 {
        match self.is_switch() {
            true => 0,
            false => self.identity.port_number,
        }
    }

    pub fn end_port(&self) -> &Port {
        &self.ports[0]
    }

    pub fn end_port_mut(&mut self) -> &mut Port {
        &mut self.ports[0]
    }

    /// The number of ports that take a cable.
    pub fn port_count(&self) -> u8 {
        match self.is_switch() {
            true => (self.ports.len() - 1) as u8,
            false => self.identity.port_count,
        }
    }

    pub fn port(&self, number: u8) -> Option<&Port> {
        self.ports
            .get(usize::from(number.checked_sub(self.end_port_number())?))
    }

    pub fn port_mut(&mut self, number: u8) -> Option<&mut Port> {
        let index = number.checked_sub(self.end_port_number())?;
        self.ports.get_mut(usize::from(index))
    }

    pub fn has_host(&self) -> bool {
        self.powered && self.agents != Agents::Light
    }

    pub fn report(&mut self, event: PortEvent) {
        if self.has_host() {
            self.events.push_back(event);
        }
    }
}
