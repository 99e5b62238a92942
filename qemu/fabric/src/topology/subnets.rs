// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Several subnets, and the routers between them.

use super::graph::Graph;
use super::{fail, Cable, Device, End, Error, Topology};
use crate::Identity;

const ROUTER_GUID: u64 = 0x0002_c903_00fe_0000;
/// Keeps the GUIDs of the copies of a subnet apart.
const GUID_STEP: u64 = 1 << 28;
const MOST_SUBNETS: usize = 8;
/// The longest directed route.
const MAX_HOPS: u32 = 63;

impl Topology {
    /// The topology for `cards`: so many copies of `given`, or else of one switch, with these seats.
    pub fn arrange(
        given: Option<Self>,
        cards: usize,
        subnets: usize,
        seats: &[String],
    ) -> Result<Self, Error> {
        if !(1..=MOST_SUBNETS).contains(&subnets) {
            fail!("there can be 1 to {MOST_SUBNETS} subnets");
        }
        let mut topology = match (given, subnets) {
            (None, 1) => Self::star(cards)?,
            (None, _) => Self::star(cards.div_ceil(subnets) + 1)?.routed(subnets)?,
            (Some(given), 1) => given,
            (Some(given), _) => given.routed(subnets)?,
        };
        topology.choose_seats(seats)?;
        Ok(topology)
    }

    /// Copies of this subnet, each with a port of one router in place of its last adapter.
    fn routed(&self, count: usize) -> Result<Self, Error> {
        if self.is_real {
            fail!("only a generator's subnet can be copied; a file has its own routers");
        }
        let (switches, adapters) = (self.switch_count, self.adapter_count() - 1);
        Self::sized((count * switches) as u64 + 1, (count * adapters) as u64, 0)?;
        let router = count * switches;
        let copies = |devices: &[Device]| {
            let copy = |subnet: usize, device: &Device| {
                let name = format!("subnet{}-{}", subnet + 1, device.name);
                let guid = device.identity.guid + subnet as u64 * GUID_STEP;
                let identity = Identity {
                    guid,
                    port_guid: guid,
                    system_guid: guid,
                    ..device.identity.clone().described(&name)
                };
                Device::new(name, identity)
            };
            let all =
                (0..count).flat_map(|subnet| devices.iter().map(move |one| copy(subnet, one)));
            all.collect::<Vec<_>>()
        };
        let mut devices = copies(&self.devices[..switches]);
        devices.push(Device {
            name: "router".into(),
            identity: Identity {
                port_count: count as u8,
                port_guid: ROUTER_GUID + 1,
                ..Identity::router(ROUTER_GUID).described("router")
            },
            router_ports: (1..=count as u8).zip(ROUTER_GUID + 1..).collect(),
        });
        devices.extend(copies(&self.devices[switches..][..adapters]));

        let moved = |subnet: usize, End { device, port }| match device.checked_sub(switches) {
            None => (subnet * switches + device, port),
            Some(adapter) if adapter == adapters => (router, subnet as u8 + 1),
            Some(adapter) => (router + 1 + subnet * adapters + adapter, port),
        };
        let cables = (0..count).flat_map(|subnet| {
            self.cables.iter().map(move |cable| Cable {
                ends: (cable.ends.map(|end| moved(subnet, end)))
                    .map(|(device, port)| End { device, port }),
                ..*cable
            })
        });
        Ok(Self {
            devices,
            switch_count: router + 1,
            cables: cables.collect(),
            ..Self::default()
        })
    }

    pub fn is_router(&self, device: usize) -> bool {
        self.devices[device].identity.is_router
    }

    pub fn router_count(&self) -> usize {
        (0..self.switch_count)
            .filter(|&at| self.is_router(at))
            .count()
    }

    /// For each device, the number of its subnet from 1 on, or 0 for a router.
    pub fn subnets(&self) -> Vec<usize> {
        let graph = Graph::of_subnets(self);
        let (mut numbers, mut count) = (vec![0; graph.len()], 0);
        for first in 0..graph.len() {
            if numbers[first] != 0 || self.is_router(first) {
                continue;
            }
            count += 1;
            let mut reached = vec![first];
            while let Some(device) = reached.pop() {
                if std::mem::replace(&mut numbers[device], count) == 0 {
                    reached.extend(graph.neighbours[device].iter().map(|&(far, _)| far));
                }
            }
        }
        numbers
    }

    /// Fails if an SM on `device` could not reach all others in its subnet.
    pub fn check_reach(&self, device: usize) -> Result<(), Error> {
        match Graph::of_subnets(self).search([device]).farthest() {
            0..=MAX_HOPS => Ok(()),
            hops => {
                fail!("a subnet manager reaches {MAX_HOPS} hops at most, and this takes {hops}")
            }
        }
    }
}
