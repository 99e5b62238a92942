// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! From a topology to a fabric, with cards in place of some of its adapters.

use std::cmp::Reverse;

use super::graph::{Graph, UNREACHED};
use super::{fail, Error, Topology};
use crate::link::{Abilities, Rate, Rates, Speed};
use crate::{AdapterConfig, Agents, CableError, Fabric, Identity, NodeId};

const FIRST_CARD_GUID: u64 = 0x0002_c903_0000_0010;
/// The longest directed route.
const MAX_HOPS: u32 = 63;

impl From<CableError> for Error {
    fn from(error: CableError) -> Self {
        Self(error.to_string())
    }
}

impl Topology {
    /// Chooses the adapters that `count` cards take the place of, each as far as can be from those
    /// before it. A card keeps the GUID of a real adapter, so that the cluster's own files fit.
    pub fn seat(&mut self, count: usize) -> Result<Vec<usize>, Error> {
        let (graph, adapters) = (Graph::of_all(self), self.switch_count..self.devices.len());
        if count > adapters.len() {
            fail!(
                "{count} cards need as many adapters, and the topology has {}",
                adapters.len()
            );
        }
        let farthest = |distances: &[(u32, u32)]| {
            let best = (adapters.clone()).max_by_key(|&at| (distances[at], Reverse(at)));
            best.unwrap_or(0)
        };
        // The least and the sum of the distances to the cards so far.
        let mut distances = vec![(UNREACHED, 0); graph.len()];
        let add = |distances: &mut [(u32, u32)], card: usize| {
            for ((least, sum), hops) in distances.iter_mut().zip(graph.search([card]).distances) {
                (*least, *sum) = (hops.min(*least), *sum + hops);
            }
        };
        let mut seats = Vec::new();
        let mut next = adapters.start;
        // Going to the far end twice finds an edge of the subnet to start from.
        for _ in 0..2.min(2 * count) {
            let mut from_there = distances.clone();
            add(&mut from_there, next);
            next = farthest(&from_there);
        }
        for number in 0..count {
            seats.push(next);
            self.give_to_card(next, number);
            add(&mut distances, next);
            next = farthest(&distances);
        }
        Ok(seats)
    }

    fn give_to_card(&mut self, seat: usize, number: usize) {
        let taken = &mut self.devices[seat].identity;
        if !self.is_real {
            *taken = Identity::connectx4(FIRST_CARD_GUID + 0x10 * number as u64);
        } else if taken.port_count > 1 {
            // A card has one port, so each port of this adapter becomes an adapter.
            let guid = taken.guid;
            for device in &mut self.devices[self.switch_count..] {
                if device.identity.guid == guid {
                    device.identity.guid = device.identity.port_guid;
                    (device.identity.port_number, device.identity.port_count) = (1, 1);
                }
            }
            for end in self.cables.iter_mut().flat_map(|cable| &mut cable.ends) {
                if end.device >= self.switch_count {
                    end.port = self.devices[end.device].identity.port_number;
                }
            }
        }
    }

    /// Fails if an SM on `device` could not reach all others.
    pub fn check_reach(&self, device: usize) -> Result<(), Error> {
        match Graph::of_all(self).search([device]).farthest() {
            0..=MAX_HOPS => Ok(()),
            hops => {
                fail!("a subnet manager reaches {MAX_HOPS} hops at most, and this takes {hops}")
            }
        }
    }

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
        for (device, rates) in self.devices.iter().zip(rates) {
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
        for cable in &self.cables {
            let (rate, mtu) = (cable.rate.unwrap_or(usual), cable.mtu);
            let ports = cable.ends.map(|end| NodeId(end.device).port(end.port));
            for port in ports {
                let abilities = match card_at(port.node.0) {
                    Some(&(_, own)) => Abilities::adapter(own),
                    None if self.is_switch(port.node.0) => Abilities {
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
