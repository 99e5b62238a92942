// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which adapters the cards take the place of.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::graph::{Graph, UNREACHED};
use super::{fail, file, Device, Error, Topology};
use crate::Identity;

const FIRST_CARD_GUID: u64 = 0x0002_c903_0000_0010;
const AGGREGATION_NODE_ID: u16 = 0xcf09;
/// How many candidates a message lists.
const MOST_LISTED: usize = 4;

impl Device {
    fn description(&self) -> String {
        let text = String::from_utf8_lossy(&self.identity.description);
        text.trim_end_matches('\0').trim().into()
    }
}

impl Topology {
    /// Whether it is an adapter in a host, and not the one that a switch has for SHARP.
    fn is_host(&self, index: usize) -> bool {
        let device = &self.devices[index];
        !self.is_switch(index)
            && device.identity.device_id != AGGREGATION_NODE_ID
            && !device
                .description()
                .to_lowercase()
                .contains("aggregation node")
    }

    pub fn host_count(&self) -> usize {
        (0..self.devices.len())
            .filter(|&at| self.is_host(at))
            .count()
    }

    /// The adapter with this port GUID or description, or else the only one of this host.
    fn host_named(&self, name: &str) -> Result<usize, Error> {
        let guid = file::guid_in_name(name).or_else(|| file::hexadecimal(name));
        let tests: [&dyn Fn(&Device) -> bool; 4] = [
            &|device| device.name == name || device.description() == name,
            &|device| device.description().split(' ').next() == Some(name),
            &|device| Some(device.identity.port_guid) == guid,
            &|device| Some(device.identity.guid) == guid,
        ];
        let all = 0..self.devices.len();
        let mut found = tests
            .iter()
            .map(|test| Vec::from_iter(all.clone().filter(|&index| test(&self.devices[index]))));
        let Some(mut found) = found.find(|found| !found.is_empty()) else {
            fail!("no adapter has the description or GUID `{name}`");
        };
        found.retain(|&index| self.is_host(index));
        match found[..] {
            [] => fail!("`{name}` is a switch, an aggregation node or a router, and not a host"),
            [only] => Ok(only),
            _ => {
                let some = found.iter().take(MOST_LISTED);
                let names = Vec::from_iter(some.map(|&at| format!("`{}`", self.devices[at].name)));
                let (count, names) = (found.len(), names.join(", "));
                fail!("`{name}` fits {count} adapters; choose one, such as {names}")
            }
        }
    }

    /// Keeps these adapters for the first cards.
    pub fn choose_seats(&mut self, names: &[String]) -> Result<(), Error> {
        for name in names {
            let seat = self.host_named(name.trim())?;
            if self.chosen.contains(&seat) {
                fail!("`{name}` is the seat of another card too");
            }
            self.chosen.push(seat);
        }
        Ok(())
    }

    /// Gives `count` cards the chosen adapters, and then each the one that is farthest from those
    /// before it. The cards fill the subnets in turn, in equal shares. A card keeps the GUID of a
    /// real adapter, so that the cluster's own files fit.
    pub fn seat(&mut self, count: usize) -> Result<Vec<usize>, Error> {
        let hosts = Vec::from_iter((0..self.devices.len()).filter(|&at| self.is_host(at)));
        if count > hosts.len() {
            let hosts = hosts.len();
            fail!("{count} cards need as many adapters in hosts, and the topology has {hosts}");
        }
        if self.chosen.len() > count {
            fail!("{} seats are chosen for {count} cards", self.chosen.len());
        }
        let (graph, subnet_of) = (Graph::of_all(self), self.subnets());
        let subnets = Vec::from_iter(BTreeSet::from_iter(hosts.iter().map(|&at| subnet_of[at])));
        let farthest = |distances: &[(u32, u32)], number: usize| {
            let subnet = subnets[number * subnets.len() / count];
            let free = hosts.iter().copied().filter(|&at| distances[at].0 > 0);
            free.max_by_key(|&at| (subnet_of[at] == subnet, distances[at], Reverse(at)))
        };
        // The least and the sum of the distances to the cards so far.
        let mut distances = vec![(UNREACHED, 0); graph.len()];
        let add = |distances: &mut [(u32, u32)], card: usize| {
            for ((least, sum), hops) in distances.iter_mut().zip(graph.search([card]).distances) {
                (*least, *sum) = (hops.min(*least), *sum + hops);
            }
        };
        // Going to the far end twice finds an edge of the subnet to start from.
        let edge = || {
            (0..2).fold(hosts[0], |from, _| {
                let mut from_there = vec![(UNREACHED, 0); graph.len()];
                add(&mut from_there, from);
                farthest(&from_there, 0).unwrap_or(from)
            })
        };
        let mut seats = Vec::new();
        for number in 0..count {
            let seat = match self.chosen.get(number) {
                Some(&chosen) => chosen,
                None if number == 0 => edge(),
                None => farthest(&distances, number).expect("there are hosts enough"),
            };
            seats.push(seat);
            add(&mut distances, seat);
        }
        for (number, &seat) in seats.iter().enumerate() {
            self.give_to_card(seat, number);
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
}
