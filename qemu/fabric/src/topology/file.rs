// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The topology file that `ibnetdiscover` writes.

mod line;

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use super::graph::{Graph, UNREACHED};
use super::{fail, Cable, Device, End, Error, Topology, FIRST_HOSTLESS_GUID, UNICAST_LIDS};
use crate::Identity;
pub(super) use line::hexadecimal;
use line::{excerpt, Line, PortLine, Setting};

/// A node, with the lines that follow it. Each comes with its line's number.
struct Record<'a> {
    line: usize,
    name: &'a str,
    description: &'a str,
    is_switch: bool,
    identity: Identity,
    ports: BTreeMap<u8, (usize, PortLine<'a>)>,
}

/// The GUID in a name such as `S-0002c90300ff0001`.
pub(super) fn guid_in_name(name: &str) -> Option<u64> {
    let digits = name.strip_prefix(['S', 'H', 'R'])?.strip_prefix('-')?;
    hexadecimal(digits).filter(|_| digits.len() == 16)
}

fn identity(is_switch: bool, guid: u64, settings: Vec<Setting>) -> Identity {
    let guids = settings.iter().rev().find_map(|setting| match *setting {
        Setting::Guids(node, port) => Some((node, port)),
        _ => None,
    });
    let (guid, port_guid) = guids.unwrap_or((guid, None));
    let mut identity = match is_switch {
        true => Identity::switch_ib(guid),
        false => Identity::connectx4(guid),
    };
    identity.port_guid = port_guid.unwrap_or(guid);
    for setting in settings {
        match setting {
            Setting::Vendor(vendor) => identity.vendor_id = vendor,
            Setting::Device(device) => identity.device_id = device,
            Setting::SystemGuid(guid) => identity.system_guid = guid,
            Setting::Guids(..) => {}
        }
    }
    identity
}

fn records(text: &str) -> Result<Vec<Record<'_>>, Error> {
    let (mut records, mut settings) = (Vec::<Record<'_>>::new(), Vec::new());
    let (mut lids, mut last_setting) = (0, 0);
    let lines = text.trim_start_matches('\u{feff}').lines();
    let lines = lines.flat_map(|line| line.trim_end_matches('\r').split('\r'));
    for (line, text) in (1..).zip(lines) {
        match line::parse(text).map_err(|error| Error(format!("line {line}: {error}")))? {
            Line::Nothing => {}
            Line::Setting(setting) => {
                settings.push(setting);
                last_setting = line;
            }
            Line::Node {
                is_switch,
                ports,
                name,
                description,
            } => {
                let made_up = FIRST_HOSTLESS_GUID + 0x100 * records.len() as u64;
                let guid = guid_in_name(name).unwrap_or(made_up);
                let description = description.unwrap_or(name);
                let identity = identity(is_switch, guid, std::mem::take(&mut settings));
                lids += 1;
                records.push(Record {
                    line,
                    name,
                    description,
                    is_switch,
                    identity: Identity {
                        port_count: ports,
                        ..identity.described(description)
                    },
                    ports: BTreeMap::new(),
                });
            }
            Line::Port(port) => {
                let Some(record) = records.last_mut().filter(|_| settings.is_empty()) else {
                    fail!("line {line}: a port comes before its Switch or Ca line");
                };
                let (number, count) = (port.number, record.identity.port_count);
                if number > count {
                    fail!("line {line}: there is no port {number} on a node with {count}");
                }
                lids += u64::from(!record.is_switch && !record.ports.is_empty());
                if let Some((first, _)) = record.ports.insert(number, (line, port)) {
                    fail!("line {line}: port {number} is already on line {first}");
                }
            }
        }
        if lids > UNICAST_LIDS {
            fail!("line {line}: the switches and adapters pass a subnet's 49,151 unicast LIDs");
        }
    }
    if !settings.is_empty() {
        fail!("line {last_setting}: the file ends before the Switch or Ca line of this node");
    }
    if records.is_empty() {
        fail!("line 1: the file has no Switch or Ca line");
    }
    Ok(records)
}

impl Record<'_> {
    /// The switch, or each cabled port of the adapter, with the line that gives its GUID.
    fn identities(&self) -> Vec<(usize, Identity)> {
        if self.is_switch {
            return vec![(self.line, self.identity.clone())];
        }
        let ports = self.ports.iter().map(|(&number, (line, port))| {
            let usual = self.identity.guid.wrapping_add((number - 1).into());
            let identity = Identity {
                port_number: number,
                port_guid: port.guid.unwrap_or(usual),
                ..self.identity
            };
            (*line, identity)
        });
        ports.collect()
    }
}

/// Fails if two lines claim the same thing.
fn claim<T: Eq + std::hash::Hash>(
    claims: &mut HashMap<T, usize>,
    key: T,
    line: usize,
    what: &str,
) -> Result<(), Error> {
    match claims.insert(key, line) {
        Some(other) => fail!(
            "line {}: line {} has the same {what}",
            line.max(other),
            line.min(other)
        ),
        None => Ok(()),
    }
}

/// Pairs up the ports' lines. `first_devices` has the index of each record's first device.
fn cables(records: &[Record<'_>], first_devices: &[usize]) -> Result<Vec<Cable>, Error> {
    let by_name: HashMap<_, _> = (records.iter().map(|record| record.name).zip(0..)).collect();
    let end = |index: usize, port: u8| {
        let record = &records[index];
        let earlier = if record.is_switch {
            0
        } else {
            record.ports.range(..port).count()
        };
        End {
            device: first_devices[index] + earlier,
            port,
        }
    };
    let mut cables = Vec::new();
    for (index, record) in records.iter().enumerate() {
        for (line, port) in record.ports.values() {
            let (name, number) = (|| excerpt(port.peer), port.peer_port);
            let Some(&peer) = by_name.get(port.peer) else {
                fail!("line {line}: the file has no node \"{}\"", name());
            };
            let Some((other_line, back)) = records[peer].ports.get(&number) else {
                fail!(
                    "line {line}: \"{}\" lists no cable on its port {number}",
                    name()
                );
            };
            if (back.peer, back.peer_port) != (record.name, port.number) || other_line == line {
                fail!("line {line}: on line {other_line}, the other end of this cable leads elsewhere");
            }
            let ends = [end(index, port.number), end(peer, number)];
            if ends[0] < ends[1] {
                let rates = [port.rate, back.rate].into_iter().flatten();
                cables.push(Cable {
                    ends,
                    rate: rates.min_by_key(|rate| (rate.megabits(), rate.speed)),
                    mtu: port.mtu.min(back.mtu),
                });
            }
        }
    }
    Ok(cables)
}

impl FromStr for Topology {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut records = records(text)?;
        // The order in the file depends on where it was made.
        records.sort_by_key(|record| (!record.is_switch, record.identity.guid));

        let (mut names, mut node_guids, mut port_guids) = Default::default();
        let mut described = HashMap::<&str, usize>::new();
        let (mut found, mut first_devices) = (Vec::new(), Vec::new());
        for record in &records {
            claim(&mut names, record.name, record.line, "node")?;
            claim(
                &mut node_guids,
                record.identity.guid,
                record.line,
                "node GUID",
            )?;
            first_devices.push(found.len());
            for (line, identity) in record.identities() {
                claim(&mut port_guids, identity.port_guid, line, "port GUID")?;
                *described.entry(record.description).or_default() += 1;
                found.push((record, identity));
            }
        }
        let devices = found.iter().map(|(record, identity)| Device {
            name: match record.description {
                text if described[text] == 1 && !text.trim().is_empty() => text.trim().into(),
                _ => format!("{:#018x}", identity.port_guid),
            },
            identity: identity.clone(),
        });
        let topology = Self {
            devices: devices.collect(),
            switch_count: records.iter().filter(|record| record.is_switch).count(),
            cables: cables(&records, &first_devices)?,
            grid: None,
            is_real: true,
        };

        if let Some(bare) = records.iter().find(|record| record.ports.is_empty()) {
            fail!("line {}: this node has no cable", bare.line);
        }
        let distances = Graph::of_all(&topology).search([0]).distances;
        if let Some(apart) = distances.iter().position(|&hops| hops == UNREACHED) {
            let (line, first) = (found[apart].0.line, records[0].line);
            fail!("line {line}: no cables lead from this node to the one on line {first}");
        }
        Ok(topology)
    }
}
