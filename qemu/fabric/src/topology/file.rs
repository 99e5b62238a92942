// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The topology file that `ibnetdiscover` writes, and ibsim reads.

mod foreign;
mod line;
mod rate;

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use super::graph::{Graph, UNREACHED};
use super::{fail, Cable, Device, End, Error, Topology, FIRST_HOSTLESS_GUID, UNICAST_LIDS};
use crate::Identity;
pub(super) use line::hexadecimal;
use line::{Line, NodeKind, PortLine, Setting};
use rate::Marks;

/// A node, with the lines that follow it. Each comes with its line's number.
struct Record<'a> {
    line: usize,
    name: &'a str,
    description: &'a str,
    kind: NodeKind,
    identity: Identity,
    ports: BTreeMap<u8, (usize, PortLine<'a>)>,
}

/// The start of some text, fit for a message.
fn excerpt(text: &str) -> String {
    let shown = |character: char| {
        if character.is_control() {
            ' '
        } else {
            character
        }
    };
    text.trim().chars().take(40).map(shown).collect()
}

/// The GUID in a name such as `S-0002c90300ff0001`.
pub(super) fn guid_in_name(name: &str) -> Option<u64> {
    let digits = name.strip_prefix(['S', 'H', 'R'])?.strip_prefix('-')?;
    hexadecimal(digits).filter(|_| digits.len() == 16)
}

fn identity(kind: NodeKind, guid: u64, settings: Vec<Setting>) -> Identity {
    let guids = settings.iter().rev().find_map(|setting| match *setting {
        Setting::Guids(node, port) => Some((node, port)),
        _ => None,
    });
    let (guid, port_guid) = guids.unwrap_or((guid, None));
    let mut identity = match kind {
        NodeKind::Switch => Identity::switch_ib(guid),
        NodeKind::Router => Identity::router(guid),
        NodeKind::Adapter => Identity::connectx4(guid),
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

/// The lines of the dump with their numbers, without the text that it was pasted among.
fn dump(text: &str) -> Result<Vec<(usize, Line<'_>)>, Error> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    let lines = lines.flat_map(|line| line.trim_end_matches('\r').split('\r'));
    // Strange text is an error only if more of the dump follows it.
    let (mut dump, mut strange) = (Vec::new(), None);
    for (number, text) in (1..).zip(lines) {
        let numbered = |error| Error(format!("line {number}: {error}"));
        match line::parse(text) {
            Ok(Line::Nothing) => {}
            Ok(line) => match strange {
                None => dump.push((number, line)),
                Some(error) => return Err(error),
            },
            Err(_) if foreign::is_diagnostic(text) => {}
            Err(error) => match foreign::other_format(text) {
                Some(cause) => return Err(numbered(Error(cause.into()))),
                None if foreign::resembles_record(text) => return Err(numbered(error)),
                None if dump.is_empty() => {}
                None => strange = strange.or(Some(numbered(error))),
            },
        }
    }
    Ok(dump)
}

fn records(text: &str) -> Result<Vec<Record<'_>>, Error> {
    let (mut records, mut settings) = (Vec::<Record<'_>>::new(), Vec::new());
    let (mut lids, mut last_setting, mut defaults) = (0, 0, Marks::default());
    for (line, parsed) in dump(text)? {
        match parsed {
            Line::Nothing => {}
            Line::Defaults(marks) => defaults = marks.or(defaults),
            Line::Setting(setting) => {
                settings.push(setting);
                last_setting = line;
            }
            Line::Node {
                kind,
                ports,
                name,
                description,
            } => {
                let made_up = FIRST_HOSTLESS_GUID + 0x100 * records.len() as u64;
                let guid = guid_in_name(name).unwrap_or(made_up);
                let description = description.unwrap_or(name);
                let identity = identity(kind, guid, std::mem::take(&mut settings));
                lids += 1;
                records.push(Record {
                    line,
                    name,
                    description,
                    kind,
                    identity: Identity {
                        port_count: ports,
                        ..identity.described(description)
                    },
                    ports: BTreeMap::new(),
                });
            }
            Line::Port(mut port) => {
                port.marks = port.marks.or(defaults);
                let Some(record) = records.last_mut().filter(|_| settings.is_empty()) else {
                    fail!("line {line}: a port comes before its Switch or Ca line");
                };
                let (number, count) = (port.number, record.identity.port_count);
                if number > count {
                    fail!("line {line}: there is no port {number} on a node with {count}");
                }
                lids += u64::from(record.kind != NodeKind::Switch && !record.ports.is_empty());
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
    /// The switch, or each cabled port of another node, with the line that gives its GUID.
    fn identities(&self) -> Vec<(usize, Identity)> {
        if self.kind == NodeKind::Switch {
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
        let earlier = if record.kind != NodeKind::Adapter {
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
                cables.push(Cable {
                    ends,
                    rate: port.marks.agree(back.marks),
                    mtu: port.mtu.min(back.mtu),
                });
            }
        }
    }
    Ok(cables)
}

/// One for each kind of rate that the model lacks, at its first line.
fn notes(records: &[Record<'_>]) -> Vec<String> {
    let mut firsts = BTreeMap::new();
    for (line, port) in records.iter().flat_map(|record| record.ports.values()) {
        if let Some(note) = port.marks.note {
            let first = firsts.entry(note).or_insert(*line);
            *first = *line.min(first);
        }
    }
    let notes = firsts
        .iter()
        .map(|(note, line)| format!("line {line}: {note}"));
    notes.collect()
}

impl FromStr for Topology {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut records = records(text)?;
        // The order in the file depends on where it was made.
        records.sort_by_key(|record| (record.kind, record.identity.guid));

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
                // A router is one device, whatever its ports.
                if record.kind != NodeKind::Router || Some(&found.len()) == first_devices.last() {
                    *described.entry(record.description).or_default() += 1;
                    found.push((record, identity));
                }
            }
        }
        let devices = found.iter().map(|(record, identity)| Device {
            name: match record.description {
                text if described[text] == 1 && !text.trim().is_empty() => text.trim().into(),
                _ => format!("{:#018x}", identity.port_guid),
            },
            identity: identity.clone(),
            router_ports: (record.identities().into_iter())
                .filter(|(_, port)| port.is_router)
                .map(|(_, port)| (port.port_number, port.port_guid))
                .collect(),
        });
        if let Some(bare) = records.iter().find(|record| record.ports.is_empty()) {
            // A cable that leads to it has the better message.
            cables(&records, &first_devices)?;
            fail!("line {}: this node has no cable", bare.line);
        }
        let topology = Self {
            devices: devices.collect(),
            switch_count: records.partition_point(|record| record.kind != NodeKind::Adapter),
            cables: cables(&records, &first_devices)?,
            is_real: true,
            notes: notes(&records),
            ..Self::default()
        };

        let distances = Graph::of_all(&topology).search([0]).distances;
        if let Some(apart) = distances.iter().position(|&hops| hops == UNREACHED) {
            let (line, first) = (found[apart].0.line, records[0].line);
            fail!("line {line}: no cables lead from this node to the one on line {first}");
        }
        Ok(topology)
    }
}
