// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! RoCE: the GID table of an Ethernet port, and what the port takes from its netdev.

use crate::core::{hw, Hca};
use connectx::{
    ifc::{GeneralCaps, RoceCaps, SetRoceAddress},
    Layout,
};
use core::net::Ipv6Addr;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};
use netdev::NetDevice;
use rdma::{
    provider::{GidAttr, GidType, LinkLayer},
    Mtu, PortAttr, PortState,
};

/// A path's GID index has eight bits.
pub(super) const MAX_GIDS: u16 = 256;

/// `None` if the port is in Ethernet mode and the card has no RoCE.
pub(crate) fn link_layer(hca: &Hca) -> Option<LinkLayer> {
    let caps = &hca.caps.roce;
    let has_both_families =
        caps.get(RoceCaps::L3_TYPE) & RoceCaps::BOTH_L3_TYPES == RoceCaps::BOTH_L3_TYPES;
    let has = |version| has_both_families && caps.get(RoceCaps::ROCE_VERSION) & version != 0;
    match (has(RoceCaps::V1), has(RoceCaps::V2)) {
        _ if !hca.caps.general.is_ethernet() => Some(LinkLayer::InfiniBand),
        _ if !hca.cap(GeneralCaps::ROCE) => None,
        (true, true) => Some(LinkLayer::RoceV1AndV2),
        (true, false) => Some(LinkLayer::RoceV1),
        (false, true) => Some(LinkLayer::RoceV2),
        (false, false) => None,
    }
}

pub(super) struct Roce {
    port: hw::EthPort,
    netdev: ARef<NetDevice>,
    /// By GID index. The core keeps an entry as it is while a path names it.
    is_v2: KVec<AtomicFlag>,
}

impl Roce {
    pub(super) fn enable(hca: &Arc<Hca>, netdev: ARef<NetDevice>) -> Result<Self> {
        let (port, mut is_v2) = (hw::EthPort(hca.clone()), KVec::new());
        (0..MAX_GIDS).try_for_each(|_| is_v2.push(AtomicFlag::new(false), GFP_KERNEL))?;
        port.enable_roce()?;
        Ok(Self {
            port,
            netdev,
            is_v2,
        })
    }

    pub(super) fn is_v2(&self, index: u8) -> bool {
        self.is_v2[usize::from(index)].load(Relaxed)
    }

    /// Fills an entry, or empties it if it has no source.
    pub(super) fn set_gid(&self, entry: &GidAttr) -> Result {
        let is_v2 = entry.gid_type == GidType::RoceV2;
        let is_ipv4 = is_v2 && Ipv6Addr::from(entry.gid.0).to_ipv4_mapped().is_some();
        let mut command = SetRoceAddress::default()
            .with(SetRoceAddress::ROCE_ADDRESS_INDEX, entry.index)
            .with(
                SetRoceAddress::VHCA_PORT_NUM,
                self.port.0.cap(GeneralCaps::NUM_VHCA_PORTS).min(1),
            )
            .with(
                SetRoceAddress::IS_IPV6,
                (is_v2 && !(is_ipv4 && entry.source.is_some())).into(),
            )
            .with(SetRoceAddress::ROCE_VERSION, 2 * u8::from(is_v2));
        if let Some((mac, vlan)) = entry.source {
            command = command
                .with(SetRoceAddress::GID, entry.gid.0)
                .with(SetRoceAddress::SOURCE_MAC, mac)
                .with(SetRoceAddress::VLAN_VALID, vlan.is_some())
                .with(SetRoceAddress::VLAN_ID, vlan.unwrap_or(0));
        }
        self.is_v2
            .get(usize::from(entry.index))
            .ok_or(EINVAL)?
            .store(is_v2, Relaxed);
        self.port.set_roce_address(&command)
    }

    /// Adds to what the card says of the port.
    pub(super) fn complete(&self, attr: PortAttr) -> PortAttr {
        /// What the longest headers and the ICRC take of the netdev's MTU.
        const HEADERS: u32 = 96;
        const PHYS_DISABLED: u8 = 3;
        const PHYS_LINK_UP: u8 = 5;
        let (state, phys_state) = match self.netdev.has_carrier() {
            true => (PortState::Active, PHYS_LINK_UP),
            false => (PortState::Down, PHYS_DISABLED),
        };
        PortAttr {
            state,
            phys_state,
            active_mtu: Mtu::within(self.netdev.mtu().saturating_sub(HEADERS)).unwrap_or_default(),
            ..attr
        }
    }
}
