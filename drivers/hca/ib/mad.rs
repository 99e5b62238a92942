// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! MADs that reach the host but are for the card's own agents.

use super::IbDev;
use crate::core::hw::{self, MadChecks};
use connectx::{
    ifc::{GeneralCaps, Ppcnt, QueryVportCounterOut},
    mad::{class, method, Agent, Attribute, ClassPortInfo, Mad, PortCounters, PortCountersExt},
    Layout,
};
use kernel::prelude::*;
use rdma::provider::{MadOutcome, MadRequest};

pub(super) fn process(
    device: &IbDev,
    request: &MadRequest<'_>,
    out: &mut [u8; Mad::SIZE],
) -> Result<MadOutcome> {
    let (port, mad) = (device.port(request.port)?, Mad(*request.mad));
    // The firmware sends its traps itself; a copy with no SLID is only for the driver to see.
    if mad.get(Mad::METHOD) == method::TRAP && request.slid == Some(0) {
        return Ok(MadOutcome::Consumed);
    }
    match mad.agent() {
        Agent::Host => return Ok(MadOutcome::Passed),
        Agent::Sma if !port.constants.has_smi => return Err(EPERM),
        _ => {}
    }
    let checks = MadChecks {
        m_key: !request.ignore_mkey,
        b_key: !request.ignore_bkey,
    };
    let response = match answer_pma(&port.hw, &mad)? {
        Some(response) => response,
        None if device.roce.is_some() => return Ok(MadOutcome::Passed),
        None => port.hw.mad_ifc(&mad, checks)?,
    };
    *out = match mad.get(Mad::MGMT_CLASS) {
        class::SUBN_DIRECTED_ROUTE => response.with(Mad::DIRECTION, true).0,
        _ => response.0,
    };
    Ok(match mad.get(Mad::METHOD) {
        method::TRAP_REPRESS => MadOutcome::Consumed,
        _ => MadOutcome::Answered,
    })
}

/// A card that counts for each vport leaves it to the driver to report those counts, as the
/// performance management agent (PMA).
fn answer_pma(port: &hw::Port, mad: &Mad) -> Result<Option<Mad>> {
    let is_reading =
        mad.get(Mad::MGMT_CLASS) == class::PERF_MGMT && mad.get(Mad::METHOD) == method::GET;
    if !is_reading || !port.hca.cap(GeneralCaps::VPORT_COUNTERS) {
        return Ok(None);
    }
    Ok(Some(match mad.get(Mad::ATTR_ID) {
        ClassPortInfo::ID => mad.answer(
            ClassPortInfo::ZERO
                .with(ClassPortInfo::BASE_VERSION, 1)
                .with(ClassPortInfo::CLASS_VERSION, 1)
                .with(ClassPortInfo::EXTENDED_WIDTH, true),
        ),
        PortCounters::ID => mad.answer(port_counters(port)?),
        PortCountersExt::ID => mad.answer(port_counters_ext(port)?),
        _ => return Ok(None),
    }))
}

fn port_counters(port: &hw::Port) -> Result<PortCounters> {
    let ppcnt = port.query_ppcnt()?;
    let errors = ppcnt.0[Ppcnt::SYMBOL_ERROR_COUNTER.byte_offset()..]
        .first_chunk()
        .ok_or(EIO)?;
    Ok(PortCounters::ZERO
        .with(PortCounters::PORT, port.number)
        .with(PortCounters::ERRORS, *errors)
        .with(PortCounters::XMIT_WAIT, ppcnt.get(Ppcnt::PORT_XMIT_WAIT)))
}

fn port_counters_ext(port: &hw::Port) -> Result<PortCountersExt> {
    use {PortCountersExt as Out, QueryVportCounterOut as In};
    let vport = port.query_vport_counters()?;
    let sum = |unicast, multicast| u64::wrapping_add(vport.get(unicast), vport.get(multicast));
    Ok(Out::ZERO
        .with(Out::PORT, port.number)
        .with(
            Out::XMIT_DATA,
            sum(In::TX_UNICAST_OCTETS, In::TX_MULTICAST_OCTETS) / 4,
        )
        .with(
            Out::RCV_DATA,
            sum(In::RX_UNICAST_OCTETS, In::RX_MULTICAST_OCTETS) / 4,
        )
        .with(
            Out::XMIT_PACKETS,
            sum(In::TX_UNICAST_PACKETS, In::TX_MULTICAST_PACKETS),
        )
        .with(
            Out::RCV_PACKETS,
            sum(In::RX_UNICAST_PACKETS, In::RX_MULTICAST_PACKETS),
        )
        .with(Out::UNICAST_XMIT_PACKETS, vport.get(In::TX_UNICAST_PACKETS))
        .with(Out::UNICAST_RCV_PACKETS, vport.get(In::RX_UNICAST_PACKETS))
        .with(
            Out::MULTICAST_XMIT_PACKETS,
            vport.get(In::TX_MULTICAST_PACKETS),
        )
        .with(
            Out::MULTICAST_RCV_PACKETS,
            vport.get(In::RX_MULTICAST_PACKETS),
        ))
}
