// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The plan of a subnet: where it comes from, its measures, and the fabric that it makes.

mod bisection;
mod file;
mod generators;
mod graph;
mod grid;
mod install;
mod seats;
mod slim_fly;
mod spec;
mod subnets;

use std::collections::BTreeMap;
use std::fmt;

use crate::link::{Rate, MTU_4096};
use crate::{Identity, FIRST_MULTICAST_LID};
pub use bisection::Bisection;
pub use grid::Grid;
pub use spec::read_text;

/// Each switch and each adapter takes one of these.
const UNICAST_LIDS: u64 = FIRST_MULTICAST_LID as u64 - 1;
const MAX_PORTS: u8 = 254;
const FIRST_SWITCH_GUID: u64 = 0x0002_c903_00ff_0001;
const FIRST_HOSTLESS_GUID: u64 = 0x0002_c903_0100_0000;

/// Why a topology cannot be had, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

macro_rules! fail {
    ($($words:tt)*) => {
        return Err($crate::topology::Error(format!($($words)*)))
    };
}
use fail;

/// A switch, a router, or one port of an adapter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// No other device has it.
    pub name: String,
    pub identity: Identity,
    /// The GUID of each cabled port, if it is a router.
    pub router_ports: BTreeMap<u8, u64>,
}

impl Device {
    fn new(name: String, identity: Identity) -> Self {
        Self {
            name,
            identity,
            router_ports: BTreeMap::new(),
        }
    }

    pub fn port_guid(&self, port: u8) -> u64 {
        *self
            .router_ports
            .get(&port)
            .unwrap_or(&self.identity.port_guid)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct End {
    /// An index into [`Topology::devices`].
    pub device: usize,
    pub port: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cable {
    pub ends: [End; 2],
    /// Without one, it is as fast as the fastest card.
    pub rate: Option<Rate>,
    /// In PortInfo's code.
    pub mtu: u8,
}

/// A subnet, or several with routers between them, in which every device can reach every other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    devices: Vec<Device>,
    switch_count: usize,
    cables: Vec<Cable>,
    grid: Option<Grid>,
    /// Whether the GUIDs are those of a real cluster.
    is_real: bool,
    /// The adapters that the user has chosen for the first cards.
    chosen: Vec<usize>,
    notes: Vec<String>,
}

impl Topology {
    /// One switch of 36 ports or more, with the adapters on its ports from 1 on.
    pub fn star(adapters: usize) -> Result<Self, Error> {
        let mut star = Self::sized(1, adapters as u64, adapters.max(36) as u64)?;
        let switch = star.add_switch("switch".into(), adapters.max(36));
        star.devices[switch].identity.description = Identity::switch_ib(0).description;
        star.add_adapters(0..1, adapters);
        Ok(star)
    }

    /// The switches and routers, and then the adapters.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Here, and in every measure, a router counts as a switch.
    pub fn switch_count(&self) -> usize {
        self.switch_count
    }

    /// Where the topology differs from its file, in words for the user.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub fn adapter_count(&self) -> usize {
        self.devices.len() - self.switch_count
    }

    pub fn is_switch(&self, device: usize) -> bool {
        device < self.switch_count
    }

    pub fn cables(&self) -> &[Cable] {
        &self.cables
    }

    /// How the switches lie, if a generator has put them in rows.
    pub fn grid(&self) -> Option<&Grid> {
        self.grid.as_ref()
    }

    /// The device with this name, or with this port GUID in hexadecimal.
    pub fn find(&self, name: &str) -> Option<usize> {
        let guid = file::guid_in_name(name).or_else(|| file::hexadecimal(name));
        let devices = || self.devices.iter();
        devices()
            .position(|device| device.name == name)
            .or_else(|| devices().position(|device| Some(device.identity.port_guid) == guid))
    }

    /// An empty topology, if one of this size is possible. `ports` are those of its largest switch.
    fn sized(switches: u64, adapters: u64, ports: u64) -> Result<Self, Error> {
        let lids = switches.saturating_add(adapters);
        if lids > UNICAST_LIDS {
            let count = match lids {
                u64::MAX => "far more".into(),
                _ => lids.to_string(),
            };
            fail!("a subnet has 49,151 unicast LIDs, and these switches and adapters need {count}");
        }
        if ports > MAX_PORTS.into() {
            fail!("a switch has at most {MAX_PORTS} ports, and these need {ports}");
        }
        Ok(Self::default())
    }

    fn add_switch(&mut self, name: String, ports: usize) -> usize {
        let identity = Identity {
            port_count: ports as u8,
            ..Identity::switch_ib(FIRST_SWITCH_GUID + self.switch_count as u64).described(&name)
        };
        self.devices.push(Device::new(name, identity));
        self.switch_count += 1;
        self.switch_count - 1
    }

    /// Puts adapters on the first ports of each of `switches`, after the last switch is added.
    fn add_adapters(&mut self, switches: std::ops::Range<usize>, each: usize) {
        for switch in switches {
            for port in 1..=each {
                let number = self.adapter_count() + 1;
                let name = format!("host-{number}");
                let guid = FIRST_HOSTLESS_GUID + 0x10 * number as u64;
                let identity = Identity::connectx4(guid).described(&name);
                self.add_cable((switch, port), (self.devices.len(), 1));
                self.devices.push(Device::new(name, identity));
            }
        }
    }

    fn add_cable(&mut self, a: (usize, usize), b: (usize, usize)) {
        self.cables.push(Cable {
            ends: [a, b].map(|(device, port)| End {
                device,
                port: port as u8,
            }),
            rate: None,
            mtu: MTU_4096,
        });
    }
}

/// PortInfo's code for an MTU in bytes.
fn mtu_code(bytes: &str) -> Result<u8, Error> {
    match (1..=MTU_4096).find(|&code| bytes.parse() == Ok(128u32 << code)) {
        Some(code) => Ok(code),
        None => fail!("an MTU is 256, 512, 1024, 2048 or 4096"),
    }
}
