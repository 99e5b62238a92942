// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A port in Ethernet mode: its settings, its counters, and which frames it passes.

use std::collections::BTreeMap;

use connectx::ifc::{
    mac_from_u64, mac_to_u64, whole, CounterGroup, Ieee8023Counters as Ieee,
    NicVportContext as Vport, Pfcc, PriorityCounters as Priority, Qpts,
    QueryVportCounterOut as RoceCounters, Rfc2819Counters, Rfc2863Counters, SetRoceAddress,
};
use connectx::layout::Field;
use connectx::Layout;
use ib_fabric::{is_group_mac, Arrival, Fabric, Mac, Packet, PortEvent};

use super::headers::{Framing, Headers};
use super::rq::Received;
use crate::card::cmd::{require, CmdError};
use crate::card::Card;
use crate::profile::net_caps;

const SHORTEST_FRAME: usize = 60;
const FCS: usize = 4;
/// A type field up to this is a length.
const LONGEST_LENGTH: u16 = 1500;

pub struct EthPort {
    pub is_enabled: bool,
    /// The longest frame, with its FCS.
    pub mtu: u16,
    pub enabled_modes: u32,
    pub negotiates: bool,
    pub pause: Pfcc,
    pub trust: u8,
    pub dscp_priorities: [u8; 64],
    pub vport: Vport,
    pub l2_table: BTreeMap<u32, Mac>,
    pub roce_addresses: BTreeMap<u16, SetRoceAddress>,
    pub ieee: Ieee,
    pub rfc2863: Rfc2863Counters,
    pub rfc2819: Rfc2819Counters,
    pub priorities: [Priority; 8],
    pub roce: RoceCounters,
}

fn add<L: CounterGroup>(group: &mut L, counter: Field<L, u32>, amount: usize) {
    group.set(whole(counter), group.get(whole(counter)) + amount as u64);
}

impl EthPort {
    pub fn new(guid: u64) -> Self {
        let [a, b, c, _, _, d, e, f] = guid.to_be_bytes();
        Self {
            is_enabled: false,
            mtu: 1522,
            enabled_modes: net_caps::LINK_MODES,
            negotiates: true,
            pause: Pfcc::ZERO.with(Pfcc::PPTX, true).with(Pfcc::PPRX, true),
            trust: Qpts::TRUST_PCP,
            dscp_priorities: std::array::from_fn(|dscp| dscp as u8 / 8),
            vport: (Vport::ZERO.with(Vport::MTU, 1522))
                .with(Vport::PERMANENT_ADDRESS, mac_to_u64([a, b, c, d, e, f]))
                .with(Vport::SYSTEM_IMAGE_GUID, guid)
                .with(Vport::NODE_GUID, guid)
                .with(Vport::PORT_GUID, guid),
            l2_table: BTreeMap::new(),
            roce_addresses: BTreeMap::new(),
            ieee: Ieee::ZERO,
            rfc2863: Rfc2863Counters::ZERO,
            rfc2819: Rfc2819Counters::ZERO,
            priorities: [Priority::ZERO; 8],
            roce: RoceCounters::ZERO,
        }
    }

    fn owns(&self, mac: &Mac) -> bool {
        *mac == mac_from_u64(self.vport.get(Vport::PERMANENT_ADDRESS))
            || self.l2_table.values().any(|entry| entry == mac)
    }

    fn priority(&mut self, frame: &[u8]) -> &mut Priority {
        let by_dscp = (self.trust == Qpts::TRUST_DSCP)
            .then(|| Headers::parse(frame, Framing::Ethernet))
            .flatten()
            .map(|headers| self.dscp_priorities[usize::from(headers.dscp(frame))]);
        let by_tag = Framing::Ethernet
            .tag(frame)
            .map(|(_, tci)| (tci >> 13) as u8);
        &mut self.priorities[usize::from(by_dscp.or(by_tag).unwrap_or(0))]
    }

    /// Counts a frame from the cable, and says whether it is fit to be passed on.
    fn admits(&mut self, frame: &[u8]) -> bool {
        let size = frame.len() + FCS;
        let is_cut =
            |(length, at)| length <= LONGEST_LENGTH && at + usize::from(length) > frame.len();
        if frame.len() < SHORTEST_FRAME {
            add(&mut self.rfc2819, Rfc2819Counters::UNDERSIZE, 1);
        } else if size > self.mtu.into() {
            add(&mut self.ieee, Ieee::FRAME_TOO_LONG_ERRORS, 1);
        } else if Framing::Ethernet.payload(frame).is_some_and(is_cut) {
            add(&mut self.ieee, Ieee::IN_RANGE_LENGTH_ERRORS, 1);
        } else {
            add(&mut self.ieee, Ieee::FRAMES_RECEIVED, 1);
            add(&mut self.ieee, Ieee::OCTETS_RECEIVED, size);
            let priority = self.priority(frame);
            add(priority, Priority::RX_FRAMES, 1);
            add(priority, Priority::RX_OCTETS, size);
            return true;
        }
        false
    }

    fn count_roce(&mut self, [packets, octets]: [Field<RoceCounters, u64>; 2], size: usize) {
        self.roce.set(packets, self.roce.get(packets) + 1);
        self.roce.set(octets, self.roce.get(octets) + size as u64);
    }
}

fn dmac(frame: &[u8]) -> Mac {
    frame.first_chunk().copied().unwrap_or_default()
}

impl Card {
    pub(in crate::card) fn framing(&self) -> Framing {
        match self.profile.caps.is_ethernet() {
            true => Framing::Ethernet,
            false => Framing::Ipoib,
        }
    }

    pub(in crate::card) fn needs_ethernet(&self) -> Result<(), CmdError> {
        require!(self.profile.caps.is_ethernet(), "the port is InfiniBand");
        Ok(())
    }

    /// Switches the port on or off. In Ethernet mode it waits for PAOS.
    pub(in crate::card) fn set_powered(&mut self, fabric: &mut Fabric, is_on: bool) {
        match self.framing() {
            Framing::Ipoib => fabric.set_powered(self.node, is_on),
            Framing::Ethernet => fabric.set_lan_enabled(self.node, is_on && self.eth.is_enabled),
        }
    }

    fn put_on_cable(&mut self, fabric: &mut Fabric, mut frame: Vec<u8>) {
        frame.resize(frame.len().max(SHORTEST_FRAME), 0);
        let (port, size) = (&mut self.eth, frame.len() + FCS);
        if size > port.mtu.into() {
            self.host.stats.dropped += 1;
            return add(&mut port.rfc2863, Rfc2863Counters::OUT_DISCARDS, 1);
        }
        add(&mut port.ieee, Ieee::FRAMES_TRANSMITTED, 1);
        add(&mut port.ieee, Ieee::OCTETS_TRANSMITTED, size);
        let priority = port.priority(&frame);
        add(priority, Priority::TX_FRAMES, 1);
        add(priority, Priority::TX_OCTETS, size);
        fabric.send_frame(self.node, frame);
    }

    /// Sends the frame of an SQ. The card's own TIRs are offered what is for them.
    pub(super) fn send_ethernet(&mut self, fabric: &mut Fabric, frame: Vec<u8>) {
        self.host.stats.tx_packets += 1;
        let is_ours = self.eth.owns(&dmac(&frame));
        if frame.len() >= Framing::Ethernet.size() && (is_ours || is_group_mac(&dmac(&frame))) {
            self.pass_to_tables(&frame);
        }
        if !is_ours {
            self.put_on_cable(fabric, frame);
        }
    }

    /// Sends a RoCE packet. One whose GID index is empty has no frame, and is lost.
    pub(in crate::card) fn send_roce(&mut self, fabric: &mut Fabric, packet: Packet) {
        let counters = match packet.is_multicast() {
            true => [
                RoceCounters::TX_MULTICAST_PACKETS,
                RoceCounters::TX_MULTICAST_OCTETS,
            ],
            false => [
                RoceCounters::TX_UNICAST_PACKETS,
                RoceCounters::TX_UNICAST_OCTETS,
            ],
        };
        let Some(frame) = packet.into_frame() else {
            self.host.stats.dropped += 1;
            return;
        };
        self.eth.count_roce(counters, frame.len());
        match self.eth.owns(&dmac(&frame)) {
            true => fabric.loop_frame_back(self.node, frame),
            false => self.put_on_cable(fabric, frame),
        }
    }

    /// Handles all that has reached the port.
    pub(in crate::card) fn receive_ethernet(&mut self, fabric: &mut Fabric) {
        while let Some(arrival) = fabric.next_arrival(self.node) {
            match arrival {
                _ if !self.is_working() => {}
                Arrival::Link(true) => self.report_port_event(PortEvent::Active),
                Arrival::Link(false) => self.report_port_event(PortEvent::Down),
                Arrival::Damaged => add(&mut self.eth.ieee, Ieee::FCS_ERRORS, 1),
                Arrival::Frame(frame) if !self.eth.admits(&frame) => self.host.stats.dropped += 1,
                Arrival::Frame(frame) | Arrival::Looped(frame) => self.accept_frame(fabric, &frame),
            }
        }
    }

    fn accept_frame(&mut self, fabric: &mut Fabric, frame: &[u8]) {
        let (port, dmac) = (&mut self.eth, dmac(frame));
        let is_wanted = is_group_mac(&dmac) || port.owns(&dmac);
        let may_be_roce = is_wanted && port.vport.get(Vport::ROCE_EN);
        match may_be_roce.then(|| Packet::from_frame(frame)).flatten() {
            Some(Ok(packet)) => {
                let counters = match packet.is_multicast() {
                    true => [
                        RoceCounters::RX_MULTICAST_PACKETS,
                        RoceCounters::RX_MULTICAST_OCTETS,
                    ],
                    false => [
                        RoceCounters::RX_UNICAST_PACKETS,
                        RoceCounters::RX_UNICAST_OCTETS,
                    ],
                };
                port.count_roce(counters, frame.len());
                self.accept(fabric, &packet);
            }
            Some(Err(_)) => self.host.stats.dropped += 1,
            None if is_wanted || port.vport.get(Vport::PROMISC_ALL) => {
                self.host.stats.rx_packets += 1;
                self.host.stats.dropped += u64::from(!self.pass_to_tables(frame));
            }
            None => {}
        }
    }

    fn pass_to_tables(&mut self, frame: &[u8]) -> bool {
        self.receive_frame(&Received {
            frame,
            is_multicast: is_group_mac(&dmac(frame)),
            underlay: None,
            own_domain: self.objects.sending_domain,
        })
    }

    /// Has the switch send the card a broadcast that is too short to be a frame.
    pub(in crate::card) fn receive_runt(&mut self, fabric: &mut Fabric) {
        fabric.pass_frame(self.node, self.node, vec![0xff; SHORTEST_FRAME / 2]);
    }
}
