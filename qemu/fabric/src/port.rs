// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The state of one port, of an adapter or a switch.

use crate::arbiter::VlSettings;
use crate::link::{vl_count, Abilities, Rate, Rates, Speed, Width, MAX_DATA_VLS};
use crate::{pkeys_match, wire, Gid, Lid, Noise, Packet, Picoseconds, PortId, DEFAULT_PKEY};

pub const PKEY_TABLE_SIZE: usize = 128;
/// The part of it that the cabled port of a switch has.
pub(crate) const FILTER_SIZE: usize = 32;
pub const GID_TABLE_SIZE: usize = 8;
pub const DEFAULT_GID_PREFIX: u64 = 0xfe80 << 48;

/// Bits of PortInfo's CapabilityMask.
pub mod capability {
    pub const IS_SM: u32 = 1 << 1;
    pub const TRAP: u32 = 1 << 3;
    pub const AUTOMATIC_MIGRATION: u32 = 1 << 5;
    pub const SL_MAPPING: u32 = 1 << 6;
    pub const SM_DISABLED: u32 = 1 << 10;
    pub const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    pub const FILTER_TRAP: u32 = 1 << 12;
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
    pub const SECOND_MASK: u32 = 1 << 15;
    pub const CONNECTION_MANAGEMENT: u32 = 1 << 16;
    pub const SNMP_TUNNELING: u32 = 1 << 17;
    pub const DEVICE_MANAGEMENT: u32 = 1 << 19;
    pub const VENDOR_CLASS: u32 = 1 << 20;
    pub const MASK_NOTICE: u32 = 1 << 22;
    pub const BOOT_MANAGEMENT: u32 = 1 << 23;
    pub const CLIENT_REREGISTRATION: u32 = 1 << 25;
    pub const LOCAL_CHANGES_NOTICE: u32 = 1 << 26;

    /// The bits that announce services of the host, and that the host may therefore change.
    pub const HOST_OWNED: u32 = IS_SM
        | SM_DISABLED
        | CONNECTION_MANAGEMENT
        | SNMP_TUNNELING
        | DEVICE_MANAGEMENT
        | VENDOR_CLASS
        | BOOT_MANAGEMENT;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortState {
    Down = 1,
    Init = 2,
    Armed = 3,
    Active = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PhysicalState {
    Polling = 2,
    Disabled = 3,
    LinkUp = 5,
}

/// A change that an adapter must report to its driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortEvent {
    Down,
    Initialized,
    Active,
    LidChanged,
    PkeysChanged,
    GuidsChanged,
    ClientReregister,
}

/// Traffic in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub unicast_packets: u64,
    pub unicast_words: u64,
    pub multicast_packets: u64,
    pub multicast_words: u64,
}

impl Traffic {
    pub fn packets(&self) -> u64 {
        self.unicast_packets + self.multicast_packets
    }

    pub fn words(&self) -> u64 {
        self.unicast_words + self.multicast_words
    }

    pub(crate) fn count(&mut self, packet: &Packet, size: u64) {
        let (packets, words) = if crate::is_multicast(packet.lrh.dlid) {
            (&mut self.multicast_packets, &mut self.multicast_words)
        } else {
            (&mut self.unicast_packets, &mut self.unicast_words)
        };
        *packets += 1;
        *words += size;
    }
}

/// Running totals, which nothing resets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub transmitted: Traffic,
    pub received: Traffic,
    pub link_downed: u64,
    pub receive_errors: u64,
    pub relay_errors: u64,
    pub transmit_discards: u64,
    /// Packets that a switch's partition filter has stopped.
    pub transmit_constraint_errors: u64,
    pub receive_constraint_errors: u64,
    /// Packets on VL15 that nobody took.
    pub management_drops: u64,
    /// Ticks of 4 ns in which the port had packets and could send none.
    pub transmit_wait: u64,
    /// The words transmitted on each data VL.
    pub vl_words: [u64; MAX_DATA_VLS],
    /// Packets that [`Noise`] on the cable has lost, in either direction.
    pub cable_drops: u64,
    /// Those of them that were coming to this port.
    pub missed: u64,
    /// Packets that it has damaged.
    pub cable_crc_errors: u64,
}

impl Counters {
    /// The packets that this port has missed, found damaged, or could not pass on.
    pub fn errors(&self) -> u64 {
        let constraints = self.transmit_constraint_errors + self.receive_constraint_errors;
        self.missed + self.receive_errors + self.relay_errors + self.transmit_discards + constraints
    }
}

/// A port, mostly as its PortInfo attribute shows it.
#[derive(Clone, Debug)]
pub struct Port {
    pub state: PortState,
    pub abilities: Abilities,
    /// What the SM lets the next training use.
    pub enabled: Rates,
    /// What the last training agreed on.
    pub rate: Rate,
    pub lid: Lid,
    pub lmc: u8,
    pub sm_lid: Lid,
    pub sm_sl: u8,
    pub gid_prefix: u64,
    pub capability_mask: u32,
    pub subnet_timeout: u8,
    /// The MTU in force: 1 means 256 bytes and 5 means 4096.
    pub neighbor_mtu: u8,
    pub operational_vls: u8,
    pub pkey_violations: u16,
    pub qkey_violations: u16,
    pub guids: [u64; GID_TABLE_SIZE],
    pub pkeys: [u16; PKEY_TABLE_SIZE],
    pub counters: Counters,
    /// What the totals were when the performance manager last reset each counter.
    pub(crate) counter_bases: crate::mad::CounterBases,
    pub(crate) settings: crate::mad::PortSettings,
    pub(crate) vls: VlSettings,
    /// Whether a switch filters by `pkeys` what comes in here, and what goes out.
    pub(crate) filters_inbound: bool,
    pub(crate) filters_outbound: bool,
    /// When the last packet that it has begun will have left.
    pub(crate) free_at: Picoseconds,
    pub(crate) peer: Option<PortId>,
    pub(crate) cable_pulled: bool,
    pub(crate) noise: Noise,
    pub(crate) disabled: bool,
}

impl Port {
    pub(crate) fn new(guid: u64, capability_mask: u32, abilities: Abilities) -> Self {
        let mut port = Self {
            state: PortState::Down,
            abilities,
            enabled: abilities.rates,
            rate: (abilities.rates.agree(abilities.rates)).unwrap_or(Rate::x4(Speed::Sdr)),
            lid: 0,
            lmc: 0,
            sm_lid: 0,
            sm_sl: 0,
            gid_prefix: DEFAULT_GID_PREFIX,
            capability_mask,
            subnet_timeout: 0,
            neighbor_mtu: abilities.mtu,
            operational_vls: abilities.vls,
            pkey_violations: 0,
            qkey_violations: 0,
            guids: [0; GID_TABLE_SIZE],
            pkeys: [0; PKEY_TABLE_SIZE],
            counters: Counters::default(),
            counter_bases: Default::default(),
            settings: Default::default(),
            vls: VlSettings::new(vl_count(abilities.vls)),
            filters_inbound: false,
            filters_outbound: false,
            free_at: 0,
            peer: None,
            cable_pulled: false,
            noise: Noise::default(),
            disabled: false,
        };
        port.guids[0] = guid;
        port.pkeys[0] = DEFAULT_PKEY;
        port
    }

    /// Forgets all that the SM and the host have set.
    pub(crate) fn reset(&mut self, abilities: Abilities) {
        let mask = self.capability_mask & !capability::HOST_OWNED;
        *self = Self {
            counters: self.counters,
            peer: self.peer,
            noise: self.noise,
            cable_pulled: self.cable_pulled,
            ..Self::new(self.guids[0], mask, abilities)
        };
    }

    /// PortInfo's CapabilityMask2.
    pub fn capability_mask2(&self) -> u16 {
        const PORT_INFO_EXTENDED: u16 = 1 << 1;
        let Rates { widths, speeds } = self.abilities.rates;
        PORT_INFO_EXTENDED
            | u16::from(widths & Width::X2.bit() != 0) << 4
            | u16::from(speeds & Speed::Hdr as u8 != 0) << 5
            | u16::from(speeds & Speed::Ndr as u8 != 0) << 10
    }

    /// Books the link for a packet that is ready at `time`, and returns when it will have left.
    pub(crate) fn occupy(&mut self, time: Picoseconds, bytes: usize) -> Picoseconds {
        self.free_at = self.free_at.max(time) + wire::duration(bytes, self.rate.megabits());
        self.free_at
    }

    /// The inbound filter also stops a limited member that claims to be a full one.
    pub(crate) fn lets_in(&self, pkey: u16) -> bool {
        const FULL_MEMBER: u16 = 0x8000;
        let grants = |&entry: &u16| entry == pkey || entry == pkey | FULL_MEMBER;
        !self.filters_inbound
            || pkey & !FULL_MEMBER != 0 && self.pkeys[..FILTER_SIZE].iter().any(grants)
    }

    pub(crate) fn lets_out(&self, pkey: u16) -> bool {
        let admits = |&entry: &u16| pkeys_match(entry, pkey);
        !self.filters_outbound || self.pkeys[..FILTER_SIZE].iter().any(admits)
    }

    pub fn physical_state(&self) -> PhysicalState {
        match self.state {
            PortState::Down if self.disabled => PhysicalState::Disabled,
            PortState::Down => PhysicalState::Polling,
            _ => PhysicalState::LinkUp,
        }
    }

    /// The GID at `index`. An unassigned entry has the prefix and a GUID of zero.
    pub fn gid(&self, index: usize) -> Option<Gid> {
        let guid = *self.guids.get(index)?;
        Some((u128::from(self.gid_prefix) << 64 | u128::from(guid)).to_be_bytes())
    }

    /// Whether a packet for `gid` is meant for this port, under its own or the default prefix.
    pub fn owns_gid(&self, gid: &Gid) -> bool {
        let gid = u128::from_be_bytes(*gid);
        let (prefix, guid) = ((gid >> 64) as u64, gid as u64);
        [self.gid_prefix, DEFAULT_GID_PREFIX].contains(&prefix)
            && guid != 0
            && self.guids.contains(&guid)
    }

    pub fn owns_lid(&self, lid: Lid) -> bool {
        lid >> self.lmc == self.lid >> self.lmc
    }

    /// The source LID for the path bits of an address vector.
    pub fn source_lid(&self, path_bits: u8) -> Lid {
        self.lid | Lid::from(self.path_bits(path_bits.into()))
    }

    /// The path bits of a destination LID, for a CQE.
    pub fn path_bits(&self, lid: Lid) -> u8 {
        (lid & ((1 << self.lmc) - 1)) as u8
    }

    /// The index of the entry that admits a packet with `pkey`, preferring an equal one.
    pub fn matching_pkey(&self, pkey: u16) -> Option<usize> {
        let admitting =
            || (0..PKEY_TABLE_SIZE).filter(|&index| pkeys_match(self.pkeys[index], pkey));
        admitting()
            .find(|&index| self.pkeys[index] == pkey)
            .or_else(|| admitting().next())
    }

    pub fn mtu_bytes(&self) -> usize {
        128 << self.neighbor_mtu
    }
}
