// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Just enough of an SM to bring a fabric up through its wire.

use std::collections::{BTreeMap, VecDeque};

use ib_fabric::link::{Rate, Speed};
use ib_fabric::topology::Topology;
use ib_fabric::*;

pub const GET: u8 = 1;
pub const SET: u8 = 2;
pub const NODE_INFO: u16 = 0x11;
pub const SWITCH_INFO: u16 = 0x12;
pub const PORT_INFO: u16 = 0x15;
pub const BAD_VALUE: u16 = 0x1c;
pub const SM_LID: Lid = 1;
pub const GROUP: Lid = 0xc001;

#[derive(Debug, PartialEq, Eq)]
pub enum Delivery {
    Delivered,
    Lost,
}

pub fn config(guid: u64) -> AdapterConfig {
    AdapterConfig {
        identity: Identity::connectx4(guid),
        agents: Agents::Firmware,
    }
}

pub fn mad(class: u8, method: u8, attribute: u16, modifier: u32, data: &[u8]) -> Mad {
    let mut mad = [0; MAD_SIZE];
    mad[..4].copy_from_slice(&[1, class, 1, method]);
    mad[16..18].copy_from_slice(&attribute.to_be_bytes());
    mad[20..24].copy_from_slice(&modifier.to_be_bytes());
    mad[64..][..data.len()].copy_from_slice(data);
    mad
}

pub fn status(mad: &[u8]) -> u16 {
    u16::from_be_bytes([mad[4] & 0x7f, mad[5]])
}

pub fn datagram(slid: Lid, dlid: Lid, qp: u32, payload: &[u8]) -> Packet {
    Packet {
        lrh: Lrh {
            slid,
            dlid,
            ..Lrh::default()
        },
        bth: Bth {
            opcode: Opcode::new(Transport::Ud, Operation::SendOnly),
            pkey: DEFAULT_PKEY,
            dest_qp: qp,
            ..Bth::default()
        },
        deth: Deth {
            qkey: GSI_QKEY,
            src_qp: qp,
        },
        payload: payload.to_vec(),
        ..Packet::default()
    }
}

/// A fabric whose first adapter hosts the SM.
pub struct Subnet {
    pub fabric: Fabric,
    pub adapters: Vec<NodeId>,
}

/// What discovery has learnt of a node.
struct Found {
    path: Vec<u8>,
    is_switch: bool,
    /// The GUID behind each port that has a link.
    links: BTreeMap<u8, u64>,
}

impl Subnet {
    pub fn new(mut fabric: Fabric, adapters: Vec<NodeId>) -> Self {
        for &adapter in &adapters {
            fabric.set_powered(adapter, true);
        }
        Self { fabric, adapters }
    }

    /// With these cards on it, before any sweep.
    pub fn on(topology: Topology, cards: impl IntoIterator<Item = AdapterConfig>) -> Self {
        let cards = cards.into_iter().map(|card| (card, Rate::x4(Speed::Edr)));
        let (fabric, adapters) = topology.install(&cards.collect::<Vec<_>>()).unwrap();
        Self::new(fabric, adapters)
    }

    pub fn star(adapters: usize) -> Self {
        Self::swept(Topology::star(adapters).unwrap(), adapters)
    }

    pub fn generated(spec: &str, cards: usize) -> Self {
        Self::swept(Topology::load(spec).unwrap(), cards)
    }

    /// With every port active and all queues empty.
    pub fn swept(topology: Topology, cards: usize) -> Self {
        let mut subnet = Self::on(topology, vec![config(0); cards]);
        subnet.sweep();
        for index in 0..subnet.adapters.len() {
            subnet.events(index);
        }
        subnet
    }

    pub fn lid(&self, index: usize) -> Lid {
        self.fabric.port(self.adapters[index]).lid
    }

    pub fn events(&mut self, index: usize) -> Vec<PortEvent> {
        std::iter::from_fn(|| self.fabric.next_event(self.adapters[index])).collect()
    }

    pub fn received(&mut self, index: usize) -> Vec<Packet> {
        std::iter::from_fn(|| self.fabric.receive(self.adapters[index])).collect()
    }

    pub fn send(&mut self, from: usize, dlid: Lid, qp: u32, payload: &[u8]) -> Delivery {
        self.send_packet(from, datagram(self.lid(from), dlid, qp, payload))
    }

    pub fn send_packet(&mut self, from: usize, packet: Packet) -> Delivery {
        let losses = self.fabric.losses();
        self.fabric.send(self.adapters[from], packet);
        match self.fabric.losses() == losses {
            true => Delivery::Delivered,
            false => Delivery::Lost,
        }
    }

    /// Writes the PortInfo of a port back with a change, and returns the reply.
    pub fn change_port(
        &mut self,
        path: &[u8],
        port: u32,
        change: impl FnOnce(&mut [u8]),
    ) -> Vec<u8> {
        let mut info = self.directed(path, GET, PORT_INFO, port, &[]).unwrap();
        info[32..34].fill(0);
        change(&mut info);
        self.directed(path, SET, PORT_INFO, port, &info).unwrap()
    }

    /// The PortCounters attribute of a port of the node with this LID.
    pub fn counters(&mut self, lid: Lid, port: u8) -> Vec<u8> {
        self.ask(lid, 1, &mad(4, GET, 0x12, 0, &[0, port])).unwrap()[64..].to_vec()
    }

    /// Takes the traps that have reached the SM, as their numbers and details.
    pub fn traps(&mut self) -> Vec<(u16, Vec<u8>)> {
        let mads = self.received(0).into_iter().map(|packet| packet.payload);
        mads.map(|mad| {
            (
                u16::from_be_bytes([mad[68], mad[69]]),
                mad[74..128].to_vec(),
            )
        })
        .collect()
    }

    /// Sends a request from the SM's port, and returns the reply.
    pub fn ask(&mut self, dlid: Lid, qp: u32, request: &Mad) -> Option<Vec<u8>> {
        self.send(0, dlid, qp, request);
        self.fabric
            .receive(self.adapters[0])
            .map(|packet| packet.payload)
    }

    pub fn directed(
        &mut self,
        path: &[u8],
        method: u8,
        attribute: u16,
        modifier: u32,
        data: &[u8],
    ) -> Option<Vec<u8>> {
        let mut request = mad(0x81, method, attribute, modifier, data);
        let reply = if path.is_empty() {
            self.fabric
                .local_mad(self.adapters[0], &request, LocalMad::default())?
                .to_vec()
        } else {
            request[6..8].copy_from_slice(&[1, path.len() as u8]);
            request[32..36].fill(0xff);
            request[129..][..path.len()].copy_from_slice(path);
            let reply = self.ask(PERMISSIVE_LID, 0, &request)?;
            assert_eq!(reply[6], 1, "the host takes the last step back");
            reply
        };
        assert_eq!((reply[3], reply[4], status(&reply)), (0x81, 0x80, 0));
        Some(reply[64..128].to_vec())
    }

    fn discover(&mut self) -> BTreeMap<u64, Found> {
        let mut found = BTreeMap::<u64, Found>::new();
        let mut paths = VecDeque::from([(None, vec![])]);
        while let Some((parent, path)) = paths.pop_front() {
            let Some(info) = self.directed(&path, GET, NODE_INFO, 0, &[]) else {
                continue;
            };
            let guid = u64::from_be_bytes(info[20..28].try_into().unwrap());
            let node = found.entry(guid).or_insert_with(|| {
                if info[2] == 2 || path.is_empty() {
                    paths.extend(
                        (1..=info[3]).map(|port| (Some(guid), [&path[..], &[port]].concat())),
                    );
                }
                Found {
                    path: path.clone(),
                    is_switch: info[2] == 2,
                    links: BTreeMap::new(),
                }
            });
            if let Some(parent) = parent {
                node.links.insert(info[36], parent);
                found
                    .get_mut(&parent)
                    .unwrap()
                    .links
                    .insert(path[path.len() - 1], guid);
            }
        }
        found
    }

    /// Gives out LIDs and shortest routes, puts all adapters in `GROUP`, and activates all links.
    pub fn sweep(&mut self) {
        self.sweep_with_prefix(DEFAULT_GID_PREFIX);
    }

    pub fn sweep_with_prefix(&mut self, prefix: u64) {
        let found = self.discover();
        let mut nodes: Vec<_> = found.iter().collect();
        nodes.sort_by_key(|(_, node)| node.path.len());
        let mut tables = BTreeMap::<u64, [u8; 64]>::new();
        for (lid, &(&guid, node)) in (SM_LID..).zip(&nodes) {
            let mut info = self.directed(&node.path, GET, PORT_INFO, 0, &[]).unwrap();
            info[8..16].copy_from_slice(&prefix.to_be_bytes());
            info[16..20].copy_from_slice([lid, SM_LID].map(u16::to_be_bytes).as_flattened());
            info[32..34].fill(0);
            self.directed(&node.path, SET, PORT_INFO, 0, &info).unwrap();

            tables.entry(guid).or_insert([0xff; 64])[usize::from(lid)] = 0;
            let mut reached = VecDeque::from([guid]);
            while let Some(near) = reached.pop_front() {
                for far in found[&near].links.values() {
                    let exit = &mut tables.entry(*far).or_insert([0xff; 64])[usize::from(lid)];
                    if *exit == 0xff {
                        *exit = *found[far]
                            .links
                            .iter()
                            .find(|link| *link.1 == near)
                            .unwrap()
                            .0;
                        reached.push_back(*far);
                    }
                }
            }
        }
        for (guid, node) in &found {
            if node.is_switch {
                self.directed(&node.path, SET, 0x19, 0, &tables[guid])
                    .unwrap();
                self.directed(&node.path, SET, 0x1b, 0, &[0, 0, 0xff, 0xfe])
                    .unwrap();
                self.directed(
                    &node.path,
                    SET,
                    SWITCH_INFO,
                    0,
                    &[0, 0, 0, 0, 0, 0, 0, 63, 0, 0, 0, 4],
                )
                .unwrap();
            }
            for port in node.links.keys().map(|&port| port.into()) {
                let mut info = self
                    .directed(&node.path, GET, PORT_INFO, port, &[])
                    .unwrap();
                for state in [3, 4] {
                    if info[32] & 0xf == state - 1 {
                        info[32..34].copy_from_slice(&[state, 0]);
                        info = self
                            .directed(&node.path, SET, PORT_INFO, port, &info)
                            .unwrap();
                    }
                }
            }
        }
    }
}
