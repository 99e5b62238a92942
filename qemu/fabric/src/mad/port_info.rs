// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The PortInfo attribute, by which the subnet manager addresses a port and brings it up.

use std::collections::BTreeMap;

use super::{Fields, Refusal, Request, RESPONSE_TIME};
use crate::{
    link, Fabric, PhysicalState, Port, PortEvent, PortId, PortState, FIRST_MULTICAST_LID,
    GID_TABLE_SIZE,
};

/// Offsets in the attribute. Where two fields share a byte, the upper one is named first.
mod at {
    pub const MKEY: usize = 0;
    pub const GID_PREFIX: usize = 8;
    pub const LID: usize = 16;
    pub const SM_LID: usize = 18;
    pub const CAPABILITY_MASK: usize = 20;
    pub const MKEY_LEASE: usize = 26;
    pub const LOCAL_PORT: usize = 28;
    pub const WIDTH_ENABLED: usize = 29;
    pub const WIDTH_SUPPORTED: usize = 30;
    pub const WIDTH_ACTIVE: usize = 31;
    pub const SPEED_SUPPORTED_STATE: usize = 32;
    pub const PHYSICAL_STATE_DEFAULT: usize = 33;
    pub const PROTECTION_LMC: usize = 34;
    pub const SPEED_ACTIVE_ENABLED: usize = 35;
    pub const MTU_SM_SL: usize = 36;
    pub const VL_CAP: usize = 37;
    pub const VL_HIGH_LIMIT: usize = 38;
    pub const ARBITRATION_CAPS: usize = 39;
    pub const MTU_CAP: usize = 41;
    pub const STALL_AND_LIFE: usize = 42;
    pub const OPERATIONAL_VLS: usize = 43;
    pub const MKEY_VIOLATIONS: usize = 44;
    pub const PKEY_VIOLATIONS: usize = 46;
    pub const QKEY_VIOLATIONS: usize = 48;
    pub const GUID_CAP: usize = 50;
    pub const REREGISTER_TIMEOUT: usize = 51;
    pub const RESPONSE_TIME: usize = 52;
    pub const ERROR_THRESHOLDS: usize = 53;
    pub const EXTENDED_ACTIVE_SUPPORTED: usize = 62;
    pub const EXTENDED_ENABLED: usize = 63;
}

const NO_CHANGE: u8 = 0;
const CLIENT_REREGISTER: u8 = 0x80;
const POLLING: u8 = PhysicalState::Polling as u8;
const DISABLED: u8 = PhysicalState::Disabled as u8;

/// What the subnet manager has set that is no concern of a card.
#[derive(Clone, Debug)]
pub(crate) struct PortSettings {
    pub(super) mkey: u64,
    pub(super) mkey_protection: u8,
    pub(super) mkey_violations: u16,
    /// The lane of each service level, four bits each, by the port that a packet came in by.
    pub(super) lane_maps: BTreeMap<u8, u64>,
    pub(super) arbitration: [[u8; 2 * link::VL_ARBITRATION_CAP as usize]; 2],
    pub(super) fdr10_enabled: bool,
    mkey_lease: u16,
    widths_enabled: u8,
    speeds_enabled: u8,
    extended_speeds_enabled: u8,
    vl_high_limit: u8,
    stall_and_life: u8,
    error_thresholds: u8,
}

impl Default for PortSettings {
    fn default() -> Self {
        Self {
            mkey: 0,
            mkey_protection: 0,
            mkey_violations: 0,
            lane_maps: BTreeMap::new(),
            arbitration: Default::default(),
            fdr10_enabled: true,
            mkey_lease: 0,
            widths_enabled: link::WIDTHS_SUPPORTED,
            speeds_enabled: link::SPEEDS_SUPPORTED,
            extended_speeds_enabled: link::EXTENDED_SPEEDS_SUPPORTED,
            vl_high_limit: 0,
            stall_and_life: 0,
            error_thresholds: 0,
        }
    }
}

impl PortSettings {
    pub(crate) fn lane(&self, entry: u8, sl: u8) -> u8 {
        self.lane_maps
            .get(&entry)
            .map_or(0, |map| (map >> (60 - 4 * sl)) as u8 & 0xf)
    }
}

impl Fabric {
    pub(super) fn port_info(
        &mut self,
        request: &Request<'_>,
        shows_mkey: bool,
        out: &mut [u8],
    ) -> Result<(), Refusal> {
        let id = self.named_port(request, request.modifier as u8)?;
        let outcome = request
            .set
            .map_or(Ok(()), |data| self.set_port_info(id, data));
        let addressed = id.number == self.node(id.node).end_port_number();
        let port = self.port_at(id)?;
        describe_link(port, out);
        if addressed {
            describe_address(port, shows_mkey, out);
        }
        out[at::LOCAL_PORT] = request.entry.number;
        outcome
    }

    /// Applies all of a Set, or none of it.
    fn set_port_info(&mut self, id: PortId, data: &[u8]) -> Result<(), Refusal> {
        let addressed = id.number == self.node(id.node).end_port_number();
        let mut port = self.port_at(id)?.clone();
        let mut events = Vec::new();
        if addressed {
            set_address(&mut port, data, &mut events)?;
        }
        let mut retrain = false;
        if id.number != 0 {
            set_link(&mut port, data)?;
            retrain = set_state(&mut port, data, &mut events)?;
        }
        *self.port_at(id)? = port;
        for event in events {
            self.node_mut(id.node).report(event);
        }
        if retrain {
            self.retraining.push(id);
        }
        Ok(())
    }
}

fn describe_address(port: &Port, shows_mkey: bool, out: &mut [u8]) {
    let settings = &port.settings;
    if shows_mkey {
        out.put(at::MKEY, settings.mkey.to_be_bytes());
    }
    out.put(at::GID_PREFIX, port.gid_prefix.to_be_bytes());
    out.put(at::LID, port.lid.to_be_bytes());
    out.put(at::SM_LID, port.sm_lid.to_be_bytes());
    out.put(at::CAPABILITY_MASK, port.capability_mask.to_be_bytes());
    out.put(at::MKEY_LEASE, settings.mkey_lease.to_be_bytes());
    out[at::PROTECTION_LMC] = settings.mkey_protection << 6 | port.lmc;
    out[at::MTU_SM_SL] |= port.sm_sl;
    out.put(at::MKEY_VIOLATIONS, settings.mkey_violations.to_be_bytes());
    out.put(at::PKEY_VIOLATIONS, port.pkey_violations.to_be_bytes());
    out.put(at::QKEY_VIOLATIONS, port.qkey_violations.to_be_bytes());
    out[at::GUID_CAP] = GID_TABLE_SIZE as u8;
    out[at::REREGISTER_TIMEOUT] = port.subnet_timeout;
    out[at::RESPONSE_TIME] = RESPONSE_TIME;
}

fn describe_link(port: &Port, out: &mut [u8]) {
    let settings = &port.settings;
    out[at::WIDTH_ENABLED] = settings.widths_enabled;
    out[at::WIDTH_SUPPORTED] = link::WIDTHS_SUPPORTED;
    out[at::WIDTH_ACTIVE] = link::WIDTH_4X;
    out[at::SPEED_SUPPORTED_STATE] = link::SPEEDS_SUPPORTED << 4 | port.state as u8;
    out[at::PHYSICAL_STATE_DEFAULT] = (port.physical_state() as u8) << 4 | POLLING;
    out[at::SPEED_ACTIVE_ENABLED] = link::SPEED_QDR << 4 | settings.speeds_enabled;
    out[at::MTU_SM_SL] = port.neighbor_mtu << 4;
    out[at::VL_CAP] = link::VL_CAP << 4;
    out[at::VL_HIGH_LIMIT] = settings.vl_high_limit;
    out.put(at::ARBITRATION_CAPS, [link::VL_ARBITRATION_CAP; 2]);
    out[at::MTU_CAP] = link::MTU_4096;
    out[at::STALL_AND_LIFE] = settings.stall_and_life;
    out[at::OPERATIONAL_VLS] = port.operational_vls << 4;
    out[at::ERROR_THRESHOLDS] = settings.error_thresholds;
    out[at::EXTENDED_ACTIVE_SUPPORTED] =
        link::EXTENDED_SPEED_EDR << 4 | link::EXTENDED_SPEEDS_SUPPORTED;
    out[at::EXTENDED_ENABLED] = settings.extended_speeds_enabled;
}

fn set_address(port: &mut Port, data: &[u8], events: &mut Vec<PortEvent>) -> Result<(), Refusal> {
    let (lid, sm_lid, lmc) = (
        data.be16(at::LID),
        data.be16(at::SM_LID),
        data[at::PROTECTION_LMC] & 7,
    );
    if lid >= FIRST_MULTICAST_LID || sm_lid >= FIRST_MULTICAST_LID {
        return Err(Refusal::Value);
    }
    let prefix = data.be64(at::GID_PREFIX);
    if prefix != port.gid_prefix {
        events.push(PortEvent::GuidsChanged);
    }
    if (lid, lmc) != (port.lid, port.lmc) {
        events.push(PortEvent::LidChanged);
    }
    if data[at::REREGISTER_TIMEOUT] & CLIENT_REREGISTER != 0 {
        events.push(PortEvent::ClientReregister);
    }
    (port.gid_prefix, port.lid, port.lmc, port.sm_lid) = (prefix, lid, lmc, sm_lid);
    port.sm_sl = data[at::MTU_SM_SL] & 0xf;
    port.subnet_timeout = data[at::REREGISTER_TIMEOUT] & 0x1f;

    let settings = &mut port.settings;
    settings.mkey = data.be64(at::MKEY);
    settings.mkey_lease = data.be16(at::MKEY_LEASE);
    settings.mkey_protection = data[at::PROTECTION_LMC] >> 6;
    for (offset, counter) in [
        (at::MKEY_VIOLATIONS, &mut settings.mkey_violations),
        (at::PKEY_VIOLATIONS, &mut port.pkey_violations),
        (at::QKEY_VIOLATIONS, &mut port.qkey_violations),
    ] {
        if data.be16(offset) == 0 {
            *counter = 0;
        }
    }
    Ok(())
}

/// Sets a mask of enabled widths or speeds. All ones stand for all that are supported.
fn enable(enabled: &mut u8, wanted: u8, all_ones: u8, supported: u8) -> Result<(), Refusal> {
    match wanted & all_ones {
        NO_CHANGE => {}
        wanted if wanted == all_ones => *enabled = supported,
        wanted if wanted & !supported == 0 => *enabled = wanted,
        _ => return Err(Refusal::Value),
    }
    Ok(())
}

fn set_up_to(value: &mut u8, wanted: u8, limit: u8) -> Result<(), Refusal> {
    match wanted {
        NO_CHANGE => {}
        wanted if wanted <= limit => *value = wanted,
        _ => return Err(Refusal::Value),
    }
    Ok(())
}

fn set_link(port: &mut Port, data: &[u8]) -> Result<(), Refusal> {
    const NO_EXTENDED_SPEEDS: u8 = 30;
    let settings = &mut port.settings;
    enable(
        &mut settings.widths_enabled,
        data[at::WIDTH_ENABLED],
        0xff,
        link::WIDTHS_SUPPORTED,
    )?;
    enable(
        &mut settings.speeds_enabled,
        data[at::SPEED_ACTIVE_ENABLED],
        0xf,
        link::SPEEDS_SUPPORTED,
    )?;
    match data[at::EXTENDED_ENABLED] {
        NO_EXTENDED_SPEEDS => settings.extended_speeds_enabled = 0,
        wanted => enable(
            &mut settings.extended_speeds_enabled,
            wanted,
            0x1f,
            link::EXTENDED_SPEEDS_SUPPORTED,
        )?,
    }
    settings.vl_high_limit = data[at::VL_HIGH_LIMIT];
    settings.stall_and_life = data[at::STALL_AND_LIFE];
    settings.error_thresholds = data[at::ERROR_THRESHOLDS];
    set_up_to(
        &mut port.neighbor_mtu,
        data[at::MTU_SM_SL] >> 4,
        link::MTU_4096,
    )?;
    set_up_to(
        &mut port.operational_vls,
        data[at::OPERATIONAL_VLS] >> 4,
        link::VL_CAP,
    )
}

/// Returns whether the link must go down and train again.
fn set_state(port: &mut Port, data: &[u8], events: &mut Vec<PortEvent>) -> Result<bool, Refusal> {
    const DOWN: u8 = PortState::Down as u8;
    const ARMED: u8 = PortState::Armed as u8;
    const ACTIVE: u8 = PortState::Active as u8;
    let (logical, physical) = (
        data[at::SPEED_SUPPORTED_STATE] & 0xf,
        data[at::PHYSICAL_STATE_DEFAULT] >> 4,
    );
    match (port.state, logical) {
        (_, NO_CHANGE | DOWN) => {}
        (PortState::Init, ARMED) => port.state = PortState::Armed,
        (PortState::Armed, ACTIVE) => {
            port.state = PortState::Active;
            events.push(PortEvent::Active);
        }
        _ => return Err(Refusal::Value),
    }
    match physical {
        NO_CHANGE => {}
        POLLING | DISABLED => port.disabled = physical == DISABLED,
        _ => return Err(Refusal::Value),
    }
    Ok(logical == DOWN || physical != NO_CHANGE)
}
