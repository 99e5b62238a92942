// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One Ethernet switch, which learns addresses, passes every VLAN and never queues.
//!
//! A frame is its bytes from the destination MAC to the end of the padding, without the FCS.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::loss::Origin;
use crate::{is_group_mac, Fabric, Mac, NodeId, Noise};

/// The switch forgets all addresses when it has learnt this many.
const MOST_ADDRESSES: usize = 1 << 16;

/// What reaches an adapter's Ethernet port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Arrival {
    Frame(Vec<u8>),
    /// The adapter's own frame, which has not touched the cable.
    Looped(Vec<u8>),
    /// A frame whose FCS is wrong.
    Damaged,
    /// The link has come up or gone down.
    Link(bool),
}

/// An adapter's cable to the switch.
#[derive(Default)]
pub struct LanPort {
    is_enabled: bool,
    is_pulled: bool,
    noise: Noise,
    /// Each with its sender.
    arrivals: VecDeque<(NodeId, Arrival)>,
    /// Frames that [`Noise`] has lost, in either direction.
    pub cable_drops: u64,
    /// Frames that it has damaged.
    pub cable_crc_errors: u64,
}

enum Fate {
    Whole,
    Lost,
    Damaged,
}

impl LanPort {
    pub fn is_up(&self) -> bool {
        self.is_enabled && !self.is_pulled
    }

    pub(crate) fn has_pending(&self) -> bool {
        !self.arrivals.is_empty()
    }

    fn cross(&mut self, chance: &mut fastrand::Rng) -> Fate {
        if self.noise == Noise::default() {
            Fate::Whole
        } else if chance.u8(..100) < self.noise.drop_percent {
            self.cable_drops += 1;
            Fate::Lost
        } else if chance.u8(..100) < self.noise.corrupt_percent {
            self.cable_crc_errors += 1;
            Fate::Damaged
        } else {
            Fate::Whole
        }
    }
}

#[derive(Default)]
pub(crate) struct Lan {
    pub ports: BTreeMap<NodeId, LanPort>,
    learnt: HashMap<Mac, NodeId>,
}

impl Fabric {
    /// Cables an adapter to the Ethernet switch. Its InfiniBand port should stay off.
    pub fn join_lan(&mut self, adapter: NodeId) {
        self.lan.ports.entry(adapter).or_default();
    }

    /// The adapter's cable, if it has joined.
    pub fn lan_port(&self, adapter: NodeId) -> Option<&LanPort> {
        self.lan.ports.get(&adapter)
    }

    pub fn set_lan_enabled(&mut self, adapter: NodeId, is_enabled: bool) {
        self.change_link(adapter, |port| port.is_enabled = is_enabled);
    }

    pub fn set_lan_plugged(&mut self, adapter: NodeId, is_plugged: bool) {
        self.change_link(adapter, |port| port.is_pulled = !is_plugged);
    }

    pub fn set_lan_noise(&mut self, adapter: NodeId, noise: Noise) {
        self.change_link(adapter, |port| port.noise = noise);
    }

    fn change_link(&mut self, adapter: NodeId, change: impl FnOnce(&mut LanPort)) {
        let Some(port) = self.lan.ports.get_mut(&adapter) else {
            return;
        };
        let was_up = port.is_up();
        change(port);
        if port.is_up() != was_up {
            port.arrivals.push_back((adapter, Arrival::Link(!was_up)));
            self.lan.learnt.retain(|_, node| *node != adapter);
        }
    }

    /// Sends a frame to the switch, which never sends it back.
    pub fn send_frame(&mut self, adapter: NodeId, frame: Vec<u8>) {
        let port = self.lan.ports.get_mut(&adapter).filter(|port| port.is_up());
        let Some(Fate::Whole) = port.map(|port| port.cross(&mut self.chance)) else {
            return;
        };
        let Some((dmac, smac)) = (frame.split_first_chunk::<6>())
            .and_then(|(dmac, rest)| Some((*dmac, *rest.first_chunk::<6>()?)))
        else {
            return;
        };
        self.record(|capture| capture.record_frame(&frame));
        if self.lan.learnt.len() == MOST_ADDRESSES {
            self.lan.learnt.clear();
        }
        if !is_group_mac(&smac) {
            self.lan.learnt.insert(smac, adapter);
        }
        match self.lan.learnt.get(&dmac).copied() {
            Some(exit) if exit == adapter => {}
            Some(exit) => self.pass_frame(adapter, exit, frame),
            None => {
                let others = self.lan.ports.keys().filter(|&&exit| exit != adapter);
                for exit in Vec::from_iter(others.copied()) {
                    self.pass_frame(adapter, exit, frame.clone());
                }
            }
        }
    }

    /// Has a frame cross the cable from the switch to `exit`, whatever it holds.
    pub fn pass_frame(&mut self, sender: NodeId, exit: NodeId, frame: Vec<u8>) {
        let Some(port) = self.lan.ports.get_mut(&exit).filter(|port| port.is_up()) else {
            return;
        };
        let arrival = match port.cross(&mut self.chance) {
            Fate::Whole => Arrival::Frame(frame),
            Fate::Damaged => Arrival::Damaged,
            Fate::Lost => return,
        };
        port.arrivals.push_back((sender, arrival));
    }

    pub fn loop_frame_back(&mut self, adapter: NodeId, frame: Vec<u8>) {
        if let Some(port) = self.lan.ports.get_mut(&adapter) {
            port.arrivals.push_back((adapter, Arrival::Looped(frame)));
        }
    }

    /// Takes the oldest of what has reached the adapter.
    pub fn next_arrival(&mut self, adapter: NodeId) -> Option<Arrival> {
        let (sender, arrival) = self.lan.ports.get_mut(&adapter)?.arrivals.pop_front()?;
        self.node_mut(adapter).last_origin = Some(Origin::on_lan(sender));
        Some(arrival)
    }
}
