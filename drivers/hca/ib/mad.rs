// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Management datagrams that reach the host but are for the card's own agents.

use super::{port::Port, Provider};
use crate::core::Hca;
use connectx::{
    ifc::{GeneralCaps, MadIfc, MadIfcOut, Ppcnt, QueryVportCounter, QueryVportCounterOut},
    mad::{class, method, Agent, Attribute, ClassPortInfo, Mad, PortCounters, PortCountersExt},
    Layout,
};
use kernel::prelude::*;
use rdma::provider::{MadOutcome, MadRequest};

const IGNORE_MKEY: u16 = 1 << 0;
const IGNORE_BKEY: u16 = 1 << 1;

fn ask_firmware(hca: &Hca, port: u8, options: u16, mad: &Mad) -> Result<Mad> {
    let command = MadIfc::default()
        .with(MadIfc::OP_MOD, options)
        .with(MadIfc::PORT, port)
        .with(MadIfc::MAD, mad.0);
    Ok(Mad(hca.exec(&command)?.get(MadIfcOut::MAD)))
}

/// Reads a subnet management attribute of a port.
pub(super) fn query<A: Attribute>(hca: &Hca, port: u8, modifier: u32) -> Result<A> {
    let reply = ask_firmware(
        hca,
        port,
        IGNORE_MKEY | IGNORE_BKEY,
        &Mad::query::<A>(modifier),
    )?;
    (reply.get(Mad::STATUS) == 0)
        .then(|| reply.get(A::PAYLOAD))
        .ok_or(EIO)
}

pub(super) fn process(
    device: &Provider,
    request: &MadRequest<'_>,
    out: &mut [u8; Mad::SIZE],
) -> Result<MadOutcome> {
    let (port, mad) = (device.port_numbered(request.port)?, Mad(*request.mad));
    // The firmware sends its traps itself; a copy with no source is only for the driver to see.
    if mad.get(Mad::METHOD) == method::TRAP && request.slid == Some(0) {
        return Ok(MadOutcome::Consumed);
    }
    match mad.agent() {
        Agent::Host => return Ok(MadOutcome::Passed),
        Agent::Sma if !port.has_smi => return Err(EPERM),
        _ => {}
    }
    let reply = match answer_from_counters(device, port, &mad)? {
        Some(reply) => reply,
        None => {
            let options = (u16::from(request.ignore_mkey) * IGNORE_MKEY)
                | (u16::from(request.ignore_bkey) * IGNORE_BKEY);
            ask_firmware(&device.hca, port.access.number, options, &mad)?
        }
    };
    *out = match mad.get(Mad::MGMT_CLASS) {
        class::SUBN_DIRECTED_ROUTE => reply.with(Mad::DIRECTION, true).0,
        _ => reply.0,
    };
    Ok(match mad.get(Mad::METHOD) {
        method::TRAP_REPRESS => MadOutcome::Consumed,
        _ => MadOutcome::Answered,
    })
}

/// A card that counts for each function leaves it to the driver to report those counts.
fn answer_from_counters(device: &Provider, port: &Port, mad: &Mad) -> Result<Option<Mad>> {
    let is_reading =
        mad.get(Mad::MGMT_CLASS) == class::PERF_MGMT && mad.get(Mad::METHOD) == method::GET;
    if !is_reading || !device.cap(GeneralCaps::VPORT_COUNTERS) {
        return Ok(None);
    }
    Ok(Some(match mad.get(Mad::ATTR_ID) {
        ClassPortInfo::ID => mad.answer(
            ClassPortInfo::ZERO
                .with(ClassPortInfo::BASE_VERSION, 1)
                .with(ClassPortInfo::CLASS_VERSION, 1)
                .with(ClassPortInfo::EXTENDED_WIDTH, true),
        ),
        PortCounters::ID => mad.answer(error_counters(&device.hca, port)?),
        PortCountersExt::ID => mad.answer(traffic_counters(&device.hca, port)?),
        _ => return Ok(None),
    }))
}

fn error_counters(hca: &Hca, port: &Port) -> Result<PortCounters> {
    const INFINIBAND_GROUP: u8 = 0x20;
    let number = port.access.number;
    let link = hca.read_register(
        &Ppcnt::ZERO
            .with(Ppcnt::LOCAL_PORT, number)
            .with(Ppcnt::GRP, INFINIBAND_GROUP),
    )?;
    let errors = link.0[Ppcnt::SYMBOL_ERROR_COUNTER.byte_offset()..]
        .first_chunk()
        .ok_or(EIO)?;
    Ok(PortCounters::ZERO
        .with(PortCounters::PORT, number)
        .with(PortCounters::ERRORS, *errors)
        .with(PortCounters::XMIT_WAIT, link.get(Ppcnt::PORT_XMIT_WAIT)))
}

fn traffic_counters(hca: &Hca, port: &Port) -> Result<PortCountersExt> {
    use {PortCountersExt as Out, QueryVportCounterOut as In};
    let card = hca.exec(
        &QueryVportCounter::default().with(QueryVportCounter::PORT_NUM, port.access.selector()),
    )?;
    let sum = |unicast, multicast| u64::wrapping_add(card.get(unicast), card.get(multicast));
    Ok(Out::ZERO
        .with(Out::PORT, port.access.number)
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
        .with(Out::UNICAST_XMIT_PACKETS, card.get(In::TX_UNICAST_PACKETS))
        .with(Out::UNICAST_RCV_PACKETS, card.get(In::RX_UNICAST_PACKETS))
        .with(
            Out::MULTICAST_XMIT_PACKETS,
            card.get(In::TX_MULTICAST_PACKETS),
        )
        .with(
            Out::MULTICAST_RCV_PACKETS,
            card.get(In::RX_MULTICAST_PACKETS),
        ))
}
