// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The PortInfo attribute, by which the SM addresses a port and brings it up.

use super::m_key::ManagementKey;
use super::{Fields, MadRequest, MadStatus, RESPONSE_TIME};
use crate::link::{Speed, ARBITRATION_ENTRIES};
use crate::{
    Fabric, PhysicalState, Picoseconds, Port, PortEvent, PortId, PortState, FIRST_MULTICAST_LID,
    GID_TABLE_SIZE,
};

/// Offsets in the attribute. Where two fields share a byte, the upper one is named first.
mod at {
    pub const M_KEY: usize = 0;
    pub const GID_PREFIX: usize = 8;
    pub const LID: usize = 16;
    pub const SM_LID: usize = 18;
    pub const CAPABILITY_MASK: usize = 20;
    pub const M_KEY_LEASE: usize = 26;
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
    pub const OPERATIONAL_VLS_FILTERS: usize = 43;
    pub const M_KEY_VIOLATIONS: usize = 44;
    pub const PKEY_VIOLATIONS: usize = 46;
    pub const QKEY_VIOLATIONS: usize = 48;
    pub const GUID_CAP: usize = 50;
    pub const REREGISTER_TIMEOUT: usize = 51;
    pub const RESPONSE_TIME: usize = 52;
    pub const ERROR_THRESHOLDS: usize = 53;
    pub const CAPABILITY_MASK_2: usize = 60;
    pub const EXTENDED_ACTIVE_SUPPORTED: usize = 62;
    pub const EXTENDED_ENABLED: usize = 63;
}

const NO_CHANGE: u8 = 0;
const CLIENT_REREGISTER: u8 = 0x80;
const FILTER_INBOUND: u8 = 0x08;
const FILTER_OUTBOUND: u8 = 0x04;
/// In a mask of speeds, SDR to QDR. The extended ones, from FDR on, are the upper four bits.
const PLAIN_SPEEDS: u8 = 0x07;
const POLLING: u8 = PhysicalState::Polling as u8;
const DISABLED: u8 = PhysicalState::Disabled as u8;

/// What the SM has set that is no concern of a card.
#[derive(Clone, Debug, Default)]
pub(crate) struct PortSettings {
    pub(super) m_key: ManagementKey,
    /// The host time before which the port sends no trap about a bad M_Key, P_Key or Q_Key.
    pub(super) quiet_until: u64,
    stall_and_life: u8,
    error_thresholds: u8,
}

impl PortSettings {
    /// How long a packet may stay at the head of its queue. Here no wait is endless.
    pub(crate) fn lifetime(&self) -> Picoseconds {
        const LONGEST: u8 = 19;
        4_096_000 << (self.stall_and_life & 0x1f).min(LONGEST)
    }
}

impl Fabric {
    pub(super) fn port_info(
        &mut self,
        request: &MadRequest<'_>,
        shows_m_key: bool,
        out: &mut [u8],
    ) -> Result<(), MadStatus> {
        let id = self.named_port(request, request.attr_mod as u8)?;
        let outcome = request
            .set
            .map_or(Ok(()), |data| self.set_port_info(id, data));
        let addressed = id.number == self.node(id.node).end_port_number();
        let port = self.port_at(id)?;
        describe_link(port, out);
        if addressed {
            describe_address(port, shows_m_key, out);
        }
        out[at::LOCAL_PORT] = request.entry.number;
        outcome
    }

    /// Applies all of a Set, or none of it.
    fn set_port_info(&mut self, id: PortId, data: &[u8]) -> Result<(), MadStatus> {
        let addressed = id.number == self.node(id.node).end_port_number();
        let mut port = self.port_at(id)?.clone();
        let mut events = Vec::new();
        if addressed {
            set_address(&mut port, data, &mut events)?;
        }
        let mut retrain = false;
        if id.number != 0 {
            set_link(&mut port, data)?;
            if !addressed {
                port.filters_inbound = data[at::OPERATIONAL_VLS_FILTERS] & FILTER_INBOUND != 0;
                port.filters_outbound = data[at::OPERATIONAL_VLS_FILTERS] & FILTER_OUTBOUND != 0;
            }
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

fn describe_address(port: &Port, shows_m_key: bool, out: &mut [u8]) {
    let settings = &port.settings;
    if shows_m_key {
        out.put(at::M_KEY, settings.m_key.key.to_be_bytes());
    }
    out.put(at::GID_PREFIX, port.gid_prefix.to_be_bytes());
    out.put(at::LID, port.lid.to_be_bytes());
    out.put(at::SM_LID, port.sm_lid.to_be_bytes());
    out.put(at::CAPABILITY_MASK, port.capability_mask.to_be_bytes());
    out.put(at::CAPABILITY_MASK_2, port.capability_mask2().to_be_bytes());
    out.put(at::M_KEY_LEASE, settings.m_key.lease.to_be_bytes());
    out[at::PROTECTION_LMC] = settings.m_key.protection << 6 | port.lmc;
    out[at::MTU_SM_SL] |= port.sm_sl;
    out.put(
        at::M_KEY_VIOLATIONS,
        settings.m_key.violations.to_be_bytes(),
    );
    out.put(at::PKEY_VIOLATIONS, port.pkey_violations.to_be_bytes());
    out.put(at::QKEY_VIOLATIONS, port.qkey_violations.to_be_bytes());
    out[at::GUID_CAP] = GID_TABLE_SIZE as u8;
    out[at::REREGISTER_TIMEOUT] = port.subnet_timeout;
    out[at::RESPONSE_TIME] = RESPONSE_TIME;
}

fn describe_link(port: &Port, out: &mut [u8]) {
    let (supported, enabled) = (port.abilities.rates, port.enabled);
    // A faster link shows as QDR to those who know no extended speeds.
    let plain_speed = port.rate.speed.min(Speed::Qdr) as u8;
    out[at::WIDTH_ENABLED] = enabled.widths;
    out[at::WIDTH_SUPPORTED] = supported.widths;
    out[at::WIDTH_ACTIVE] = port.rate.width.bit();
    out[at::SPEED_SUPPORTED_STATE] = (supported.speeds & PLAIN_SPEEDS) << 4 | port.state as u8;
    out[at::PHYSICAL_STATE_DEFAULT] = (port.physical_state() as u8) << 4 | POLLING;
    out[at::SPEED_ACTIVE_ENABLED] = plain_speed << 4 | enabled.speeds & PLAIN_SPEEDS;
    out[at::MTU_SM_SL] = port.neighbor_mtu << 4;
    out[at::VL_CAP] = port.abilities.vls << 4;
    out[at::VL_HIGH_LIMIT] = port.vls.high_limit;
    out.put(at::ARBITRATION_CAPS, [ARBITRATION_ENTRIES as u8; 2]);
    out[at::MTU_CAP] = port.abilities.mtu;
    out[at::STALL_AND_LIFE] = port.settings.stall_and_life;
    out[at::OPERATIONAL_VLS_FILTERS] = port.operational_vls << 4
        | (u8::from(port.filters_inbound) * FILTER_INBOUND)
        | (u8::from(port.filters_outbound) * FILTER_OUTBOUND);
    out[at::ERROR_THRESHOLDS] = port.settings.error_thresholds;
    out[at::EXTENDED_ACTIVE_SUPPORTED] = port.rate.speed as u8 & 0xf0 | supported.speeds >> 4;
    out[at::EXTENDED_ENABLED] = enabled.speeds >> 4;
}

fn set_address(port: &mut Port, data: &[u8], events: &mut Vec<PortEvent>) -> Result<(), MadStatus> {
    let (lid, sm_lid, lmc) = (
        data.be16(at::LID),
        data.be16(at::SM_LID),
        data[at::PROTECTION_LMC] & 7,
    );
    if lid >= FIRST_MULTICAST_LID || sm_lid >= FIRST_MULTICAST_LID {
        return Err(MadStatus::Value);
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
    settings.m_key.key = data.be64(at::M_KEY);
    settings.m_key.lease = data.be16(at::M_KEY_LEASE);
    settings.m_key.protection = data[at::PROTECTION_LMC] >> 6;
    for (offset, counter) in [
        (at::M_KEY_VIOLATIONS, &mut settings.m_key.violations),
        (at::PKEY_VIOLATIONS, &mut port.pkey_violations),
        (at::QKEY_VIOLATIONS, &mut port.qkey_violations),
    ] {
        if data.be16(offset) == 0 {
            *counter = 0;
        }
    }
    Ok(())
}

/// The new mask of enabled widths or speeds. All ones stand for all that are supported, and an
/// SM that forces one mask on every port may name some that this one lacks.
fn enable(enabled: u8, wanted: u8, all_ones: u8, supported: u8) -> Result<u8, MadStatus> {
    match wanted & all_ones {
        NO_CHANGE => Ok(enabled),
        wanted if wanted == all_ones || wanted & supported != 0 => Ok(wanted & supported),
        _ => Err(MadStatus::Value),
    }
}

fn set_up_to(value: &mut u8, wanted: u8, limit: u8) -> Result<(), MadStatus> {
    match wanted {
        NO_CHANGE => {}
        wanted if wanted <= limit => *value = wanted,
        _ => return Err(MadStatus::Value),
    }
    Ok(())
}

fn set_link(port: &mut Port, data: &[u8]) -> Result<(), MadStatus> {
    const NO_EXTENDED_SPEEDS: u8 = 30;
    let (supported, old) = (port.abilities.rates, port.enabled);
    let widths = enable(old.widths, data[at::WIDTH_ENABLED], 0xff, supported.widths)?;
    let plain = enable(
        old.speeds & PLAIN_SPEEDS,
        data[at::SPEED_ACTIVE_ENABLED],
        0xf,
        supported.speeds & PLAIN_SPEEDS,
    )?;
    let extended = match data[at::EXTENDED_ENABLED] {
        NO_EXTENDED_SPEEDS => 0,
        wanted => enable(old.speeds >> 4, wanted, 0x1f, supported.speeds >> 4)?,
    };
    port.enabled.widths = widths;
    port.enabled.speeds = extended << 4 | old.speeds & Speed::Fdr10 as u8 | plain;
    port.vls.high_limit = data[at::VL_HIGH_LIMIT];
    port.settings.stall_and_life = data[at::STALL_AND_LIFE];
    port.settings.error_thresholds = data[at::ERROR_THRESHOLDS];
    set_up_to(
        &mut port.neighbor_mtu,
        data[at::MTU_SM_SL] >> 4,
        port.abilities.mtu,
    )?;
    set_up_to(
        &mut port.operational_vls,
        data[at::OPERATIONAL_VLS_FILTERS] >> 4,
        port.abilities.vls,
    )
}

/// Returns whether the link must go down and train again.
fn set_state(port: &mut Port, data: &[u8], events: &mut Vec<PortEvent>) -> Result<bool, MadStatus> {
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
        _ => return Err(MadStatus::Value),
    }
    match physical {
        NO_CHANGE => {}
        POLLING | DISABLED => port.disabled = physical == DISABLED,
        _ => return Err(MadStatus::Value),
    }
    Ok(logical == DOWN || physical != NO_CHANGE)
}
