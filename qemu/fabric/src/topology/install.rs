// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! From a topology to a fabric, with cards in place of some of its adapters.

use std::collections::BTreeMap;

use super::{Device, End, Error, Topology};
use crate::link::{Abilities, Rate, Rates, Speed};
use crate::{AdapterConfig, Agents, CableError, Fabric, Identity, NodeId};

impl From<CableError> for Error {
    fn from(error: CableError) -> Self {
        Self(error.to_string())
    }
}

/// The fabric has a node for each port of a router.
fn router_ports(device: &Device) -> impl Iterator<Item = AdapterConfig> + '_ {
    let ports = device.router_ports.iter();
    ports.map(|(&port_number, &port_guid)| AdapterConfig {
        identity: Identity {
            port_number,
            port_guid,
            ..device.identity
        },
        agents: Agents::Light,
    })
}

impl Topology {
    /// Makes the fabric, with these cards and hostless adapters for the rest.
    pub fn install(
        mut self,
        cards: &[(AdapterConfig, Rate)],
    ) -> Result<(Fabric, Vec<NodeId>), Error> {
        let seats = self.seat(cards.len())?;
        let speeds = cards.iter().map(|(_, rate)| rate.speed);
        let usual = Rate::x4(speeds.fold(Speed::Edr, Speed::max));
        let card_at = |device| Some(&cards[seats.iter().position(|&seat| seat == device)?]);

        // A switch's own port, and any without a cable, can do all that its others can.
        let mut rates = vec![Rates::up_to(Rate::x4(Speed::Sdr)); self.switch_count];
        for cable in &self.cables {
            let Rates { widths, speeds } = Rates::up_to(cable.rate.unwrap_or(usual));
            for end in cable.ends.iter().filter(|end| self.is_switch(end.device)) {
                rates[end.device].widths |= widths;
                rates[end.device].speeds |= speeds;
            }
        }
        let mut fabric = Fabric::new();
        // A device's index is that of its node. A router's ports after the first come last.
        for (device, rates) in self.devices.iter().zip(rates) {
            if let Some(first) = router_ports(device).next() {
                fabric.add_adapter(first);
                continue;
            }
            let ports = device.identity.port_count;
            let switch = fabric.add_switch(device.identity.clone(), ports);
            let abilities = Abilities {
                rates,
                ..Abilities::switch(usual)
            };
            for number in 0..=ports {
                fabric.set_abilities(switch.port(number), abilities)?;
            }
        }
        for (index, device) in self.devices.iter().enumerate().skip(self.switch_count) {
            let planned = device.identity.clone();
            fabric.add_adapter(match card_at(index) {
                Some((card, _)) => AdapterConfig {
                    identity: Identity {
                        guid: planned.guid,
                        port_guid: planned.port_guid,
                        system_guid: planned.system_guid,
                        description: match self.is_real {
                            true => planned.description,
                            false => card.identity.description,
                        },
                        ..card.identity
                    },
                    agents: card.agents,
                },
                None => AdapterConfig {
                    identity: planned,
                    agents: Agents::Light,
                },
            });
        }
        let mut further = BTreeMap::new();
        for (device, router) in self.devices.iter().enumerate() {
            for config in router_ports(router).skip(1) {
                let port = config.identity.port_number;
                further.insert(End { device, port }, fabric.add_adapter(config));
            }
        }
        for cable in &self.cables {
            let (rate, mtu) = (cable.rate.unwrap_or(usual), cable.mtu);
            let node = |end: End| further.get(&end).copied().unwrap_or(NodeId(end.device));
            let ports = cable.ends.map(|end| node(end).port(end.port));
            for port in ports {
                let abilities = match card_at(port.node.0) {
                    Some(&(_, own)) => Abilities::adapter(own),
                    None if fabric.node(port.node).is_switch() => Abilities {
                        mtu,
                        ..Abilities::switch(rate)
                    },
                    None => Abilities {
                        mtu,
                        ..Abilities::adapter(rate)
                    },
                };
                fabric.set_abilities(port, abilities)?;
            }
            fabric.connect(ports[0], ports[1])?;
        }
        Ok((fabric, seats.into_iter().map(NodeId).collect()))
    }
}
