// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands and events that concern the port.

use connectx::ifc::{
    AccessReg, HcaVportContext as Vport, HostEndianness, MadIfc, MadIfcOut, MboxOut,
    ModifyHcaVportContext, NodeDescription, Pcap, Pmtu, Ppcnt, Ptys, Pvlc, QueryHcaVportContext,
    QueryHcaVportContextOut, QueryHcaVportGid, QueryHcaVportGidOut, QueryHcaVportPkey,
    QueryVportCounter, QueryVportCounterOut as Counters, Register,
};
use connectx::Layout;
use ib_fabric::link::{lane_count, Width};
use ib_fabric::{capability, Fabric, LocalMad, Port, PortEvent, GID_TABLE_SIZE, PKEY_TABLE_SIZE};

use crate::card::eq::Event;
use crate::card::formats::Eqe;
use crate::card::refusal::{done, parse, reply, require, Code, Refusal, Reply};
use crate::card::{Caps, Card};

const WHOLE_TABLE: u16 = 0xffff;
const PROTOCOL_INFINIBAND: u8 = 1;
const COUNTER_GROUP_INFINIBAND: u8 = 0x20;

/// Commands that take a port number also take 0, since the card has only one.
fn only_port(number: u8) -> Result<(), Refusal> {
    require!(number <= 1, "there is no port {number}");
    Ok(())
}

fn named_port(number: u8) -> Result<(), Refusal> {
    require!(number == 1, "there is no port {number}");
    Ok(())
}

fn entries(index: u16, size: usize) -> Result<std::ops::Range<usize>, Refusal> {
    match usize::from(index) {
        _ if index == WHOLE_TABLE => Ok(0..size),
        index if index < size => Ok(index..index + 1),
        _ => Err(Refusal::benign(
            Code::Parameter,
            format!("the table has no entry {index}"),
        )),
    }
}

/// PTYS has the widths in rising order, and PortInfo in that of their invention.
fn widths(mask: u8) -> u16 {
    let bits = Width::ALL.into_iter().zip(0..);
    bits.map(|(width, bit)| u16::from(mask & width.bit() != 0) << bit)
        .sum()
}

fn read_ptys(port: &Port, data: &[u8]) -> Reply {
    let (able, enabled) = (port.abilities.rates, port.enabled);
    let (asked, _) = parse::<Ptys>(data)?;
    named_port(asked.get(Ptys::LOCAL_PORT))?;
    require!(
        asked.get(Ptys::PROTO_MASK) == PROTOCOL_INFINIBAND,
        "the port is InfiniBand"
    );
    reply(
        asked
            .with(Ptys::IB_LINK_WIDTH_CAPABILITY, widths(able.widths))
            .with(Ptys::IB_LINK_WIDTH_ADMIN, widths(enabled.widths))
            .with(Ptys::IB_LINK_WIDTH_OPER, widths(port.rate.width.bit()))
            .with(Ptys::IB_PROTO_CAPABILITY, able.speeds.into())
            .with(Ptys::IB_PROTO_ADMIN, enabled.speeds.into())
            .with(Ptys::IB_PROTO_OPER, port.rate.speed as u16),
    )
}

fn read_pmtu(port: &Port, data: &[u8]) -> Reply {
    let (asked, _) = parse::<Pmtu>(data)?;
    named_port(asked.get(Pmtu::LOCAL_PORT))?;
    reply(
        asked
            .with(Pmtu::MAX_MTU, 128 << port.abilities.mtu)
            .with(Pmtu::ADMIN_MTU, 128 << port.abilities.mtu)
            .with(Pmtu::OPER_MTU, port.mtu_bytes() as u16),
    )
}

fn read_pvlc(port: &Port, data: &[u8]) -> Reply {
    let (asked, _) = parse::<Pvlc>(data)?;
    named_port(asked.get(Pvlc::LOCAL_PORT))?;
    reply(
        asked
            .with(Pvlc::VL_HW_CAP, lane_count(port.abilities.lanes))
            .with(Pvlc::VL_ADMIN, lane_count(port.abilities.lanes))
            .with(Pvlc::VL_OPERATIONAL, lane_count(port.operational_vls)),
    )
}

fn read_ppcnt(port: &Port, data: &[u8]) -> Reply {
    let (mut register, _) = parse::<Ppcnt>(data)?;
    named_port(register.get(Ppcnt::LOCAL_PORT))?;
    require!(
        register.get(Ppcnt::GRP) == COUNTER_GROUP_INFINIBAND && !register.get(Ppcnt::CLR),
        "only reading the InfiniBand group is offered"
    );
    let counters = port.port_counters();
    register.0[Ppcnt::SYMBOL_ERROR_COUNTER.byte_offset()..][..counters.len()]
        .copy_from_slice(&counters);
    reply(register)
}

impl Card {
    pub(in crate::card) fn report_port_event(&mut self, event: PortEvent) {
        let subtype = match event {
            PortEvent::Down => 1,
            PortEvent::Active => 4,
            PortEvent::Initialized => 5,
            PortEvent::LidChanged => 6,
            PortEvent::PkeysChanged => 7,
            PortEvent::GuidsChanged => 8,
            PortEvent::ClientReregister => 9,
        };
        self.raise(
            Event::PortChange
                .entry()
                .with(Eqe::SUBTYPE, subtype)
                .with(Eqe::PORT, 1),
        );
    }

    pub(super) fn access_reg(&mut self, fabric: &mut Fabric, input: &[u8]) -> Reply {
        const WRITE: u16 = 0;
        const READ: u16 = 1;
        const DTOR: u16 = 0xc00e;
        let (command, data) = parse::<AccessReg>(input)?;
        let port = fabric.port(self.node);
        let register = match (
            command.get(AccessReg::REGISTER_ID),
            command.get(AccessReg::OP_MOD),
        ) {
            (Ptys::ID, READ) => read_ptys(port, data),
            (Pmtu::ID, READ) => read_pmtu(port, data),
            (Pvlc::ID, READ) => read_pvlc(port, data),
            (Ppcnt::ID, READ) => read_ppcnt(port, data),
            (Pcap::ID, READ) => reply(
                parse::<Pcap>(data)?
                    .0
                    .with(Pcap::MASK, port.capability_mask),
            ),
            (Pcap::ID, WRITE) => {
                let (register, _) = parse::<Pcap>(data)?;
                named_port(register.get(Pcap::LOCAL_PORT))?;
                fabric.set_capability_mask(self.node, register.get(Pcap::MASK));
                reply(register)
            }
            (NodeDescription::ID, READ) => {
                reply(NodeDescription(fabric.identity(self.node).description))
            }
            (NodeDescription::ID, WRITE) => {
                let (register, _) = parse::<NodeDescription>(data)?;
                fabric.set_description(self.node, register.0);
                reply(register)
            }
            (HostEndianness::ID, WRITE) => {
                let (register, _) = parse::<HostEndianness>(data)?;
                require!(
                    register.get(HostEndianness::ORDER) == 0,
                    "the host is little-endian"
                );
                reply(register)
            }
            // A card with time-outs in its segment has these too. Zero leaves each to the driver.
            (DTOR, READ) if self.profile.is_slow => Ok(vec![0; data.len()]),
            // Drivers try registers for which there is no capability bit.
            (id, op_mod) => {
                let reason = format!("register {id:#x} is not offered with op_mod {op_mod}");
                Err(Refusal::benign(Code::Parameter, reason))
            }
        };
        Ok([MboxOut::ZERO.as_bytes(), &register?].concat())
    }

    pub(super) fn mad_ifc(&mut self, fabric: &mut Fabric, input: &[u8]) -> Reply {
        let (command, _) = parse::<MadIfc>(input)?;
        named_port(command.get(MadIfc::PORT))?;
        let options = LocalMad {
            check_mkey: command.get(MadIfc::OP_MOD) & 1 == 0,
        };
        const METHOD: usize = 3;
        const TRAP_REPRESS: u8 = 7;
        let request = command.get(MadIfc::MAD);
        match fabric.local_mad(self.node, &request, options) {
            Some(answer) => reply(MadIfcOut::ZERO.with(MadIfcOut::MAD, answer)),
            None if request[METHOD] == TRAP_REPRESS => done(),
            None => Err(Refusal::benign(
                Code::BadPacket,
                "the agents discard the datagram",
            )),
        }
    }

    pub(super) fn query_vport(&mut self, fabric: &Fabric, input: &[u8]) -> Reply {
        let (command, _) = parse::<QueryHcaVportContext>(input)?;
        only_port(command.get(QueryHcaVportContext::PORT_NUM))?;
        require!(
            !command.get(QueryHcaVportContext::OTHER_VPORT),
            "there is no other vport"
        );
        let (port, identity) = (fabric.port(self.node), fabric.identity(self.node));
        let context = Vport::ZERO
            .with(Vport::HAS_SMI, true)
            .with(Vport::PORT_PHYSICAL_STATE, port.physical_state() as u8)
            .with(Vport::PORT_STATE, port.state as u8)
            .with(Vport::VPORT_STATE, port.state as u8)
            .with(Vport::SYSTEM_IMAGE_GUID, identity.system_guid)
            .with(Vport::NODE_GUID, identity.guid)
            .with(Vport::PORT_GUID, port.guids[0])
            .with(Vport::CAP_MASK1, port.capability_mask)
            .with(Vport::CAP_MASK1_FIELD_SELECT, capability::HOST_OWNED)
            .with(Vport::CAP_MASK2, port.capability_mask2().into())
            .with(Vport::LID, port.lid)
            .with(Vport::LMC, port.lmc)
            .with(Vport::SUBNET_TIMEOUT, port.subnet_timeout)
            .with(Vport::SM_LID, port.sm_lid)
            .with(Vport::SM_SL, port.sm_sl)
            .with(Vport::QKEY_VIOLATION_COUNTER, port.qkey_violations)
            .with(Vport::PKEY_VIOLATION_COUNTER, port.pkey_violations);
        reply(QueryHcaVportContextOut::ZERO.with(QueryHcaVportContextOut::CONTEXT, context))
    }

    pub(super) fn modify_vport(&mut self, fabric: &mut Fabric, input: &[u8]) -> Reply {
        self.offers(Caps::IB_VIRT)?;
        let (command, _) = parse::<ModifyHcaVportContext>(input)?;
        only_port(command.get(ModifyHcaVportContext::PORT_NUM))?;
        let context = command.get(ModifyHcaVportContext::CONTEXT);
        let selected = context.get(Vport::CAP_MASK1_FIELD_SELECT);
        require!(
            context.get(Vport::FIELD_SELECT) == 0 && selected & !capability::HOST_OWNED == 0,
            "only the host's bits of the capability mask can change"
        );
        let kept = fabric.port(self.node).capability_mask & !selected;
        fabric.set_capability_mask(self.node, kept | context.get(Vport::CAP_MASK1) & selected);
        done()
    }

    pub(super) fn query_gid(&mut self, fabric: &Fabric, input: &[u8]) -> Reply {
        self.offers(Caps::IB_VIRT)?;
        let (command, _) = parse::<QueryHcaVportGid>(input)?;
        only_port(command.get(QueryHcaVportGid::PORT_NUM))?;
        let entries = entries(command.get(QueryHcaVportGid::GID_INDEX), GID_TABLE_SIZE)?;
        let mut output = reply(
            QueryHcaVportGidOut::ZERO.with(QueryHcaVportGidOut::GIDS_NUM, entries.len() as u16),
        )?;
        output.extend(
            entries
                .filter_map(|index| fabric.port(self.node).gid(index))
                .flatten(),
        );
        Ok(output)
    }

    pub(super) fn query_pkey(&mut self, fabric: &Fabric, input: &[u8]) -> Reply {
        self.offers(Caps::IB_VIRT)?;
        let (command, _) = parse::<QueryHcaVportPkey>(input)?;
        only_port(command.get(QueryHcaVportPkey::PORT_NUM))?;
        let entries = entries(command.get(QueryHcaVportPkey::PKEY_INDEX), PKEY_TABLE_SIZE)?;
        let pkeys = &fabric.port(self.node).pkeys[entries];
        let mut output = reply(MboxOut::ZERO)?;
        output.extend(pkeys.iter().flat_map(|&pkey| u32::from(pkey).to_be_bytes()));
        Ok(output)
    }

    pub(super) fn query_vport_counter(&mut self, fabric: &Fabric, input: &[u8]) -> Reply {
        self.offers(Caps::VPORT_COUNTERS)?;
        let (command, _) = parse::<QueryVportCounter>(input)?;
        only_port(command.get(QueryVportCounter::PORT_NUM))?;
        require!(
            !command.get(QueryVportCounter::CLEAR),
            "clearing is not offered"
        );
        let counters = &fabric.port(self.node).counters;
        let (rx, tx) = (counters.received, counters.transmitted);
        reply(
            Counters::ZERO
                .with(Counters::RX_UNICAST_PACKETS, rx.unicast_packets)
                .with(Counters::RX_UNICAST_OCTETS, rx.unicast_words * 4)
                .with(Counters::RX_MULTICAST_PACKETS, rx.multicast_packets)
                .with(Counters::RX_MULTICAST_OCTETS, rx.multicast_words * 4)
                .with(Counters::TX_UNICAST_PACKETS, tx.unicast_packets)
                .with(Counters::TX_UNICAST_OCTETS, tx.unicast_words * 4)
                .with(Counters::TX_MULTICAST_PACKETS, tx.multicast_packets)
                .with(Counters::TX_MULTICAST_OCTETS, tx.multicast_words * 4),
        )
    }
}
