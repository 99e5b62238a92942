// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! RoCE: the Ethernet and IP headers that a path gives, and the addresses that the port answers to.

use connectx::ifc::{AddressPath, SetRoceAddress as Address};
use connectx::Layout;
use ib_fabric::{Bth, EthHeader, Grh, Packet, RoceVersion, DEFAULT_PKEY};

use crate::card::formats::Cqe;
use crate::card::Card;

fn version(address: &Address) -> RoceVersion {
    match address.get(Address::ROCE_VERSION) {
        0 => RoceVersion::V1,
        _ => RoceVersion::V2,
    }
}

fn vlan(address: &Address) -> Option<u16> {
    (address.get(Address::VLAN_VALID)).then(|| address.get(Address::VLAN_ID))
}

/// A CQE has the kind of network header in the place of the SL.
pub fn describe(cqe: Cqe, packet: &Packet) -> Cqe {
    let Some((eth, grh)) = packet.eth.zip(packet.grh) else {
        return cqe;
    };
    let kind = match eth.version {
        RoceVersion::V1 => 0,
        RoceVersion::V2 => 1 + u8::from(grh.is_ipv4()),
    };
    cqe.with(Cqe::SL, kind)
        .with(Cqe::HAS_VLAN, eth.tci.is_some())
        .with(Cqe::VLAN_INFO, eth.tci.unwrap_or(0))
}

impl Card {
    /// An empty packet along a path. It has no headers if the path's GID index is empty.
    pub(super) fn roce_packet_along(&self, path: &AddressPath) -> Packet {
        let mut packet = Packet {
            bth: Bth {
                pkey: DEFAULT_PKEY,
                migrated: true,
                ..Bth::default()
            },
            ..Packet::default()
        };
        let index = path.get(AddressPath::SRC_ADDR_INDEX).into();
        if let Some(address) = self.eth.roce_addresses.get(&index) {
            packet.eth = Some(EthHeader {
                dmac: path.get(AddressPath::RMAC),
                smac: address.get(Address::SOURCE_MAC),
                tci: vlan(address).map(|id| u16::from(path.get(AddressPath::ETH_PRIO)) << 13 | id),
                version: version(address),
                udp_sport: path.get(AddressPath::UDP_SPORT),
            });
            packet.grh = Some(Grh {
                traffic_class: match version(address) {
                    RoceVersion::V1 => path.get(AddressPath::TCLASS),
                    RoceVersion::V2 => path.get(AddressPath::DSCP) << 2,
                },
                flow_label: path.get(AddressPath::FLOW_LABEL),
                hop_limit: path.get(AddressPath::HOP_LIMIT),
                sgid: address.get(Address::GID),
                dgid: path.get(AddressPath::RGID_RIP),
            });
        }
        packet
    }

    /// Whether an entry of the GID table has the packet's GID, MAC, VLAN and version.
    pub(super) fn owns_roce_address(&self, eth: &EthHeader, grh: &Grh) -> bool {
        let id = eth.tci.map(|tci| tci & 0xfff).filter(|&id| id != 0);
        self.eth.roce_addresses.values().any(|address| {
            address.get(Address::GID) == grh.dgid
                && address.get(Address::SOURCE_MAC) == eth.dmac
                && vlan(address).filter(|&id| id != 0) == id
                && version(address) == eth.version
        })
    }
}
