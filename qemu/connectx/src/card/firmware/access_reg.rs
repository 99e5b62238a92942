// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The registers behind `ACCESS_REG`.

use connectx::ifc::{
    AccessReg, HostEndianness, MboxOut, NodeDescription, Opcode, Pcap, Pmtu, Ppcnt, Ptys, Pvlc,
    Register,
};
use connectx::Layout;
use ib_fabric::link::{vl_count, Width};
use ib_fabric::{Fabric, Port};

use super::port::named_port;
use crate::card::cmd::{parse, reply, require, CmdError, CmdResult, CmdStatus, Commands};
use crate::card::Card;
use crate::profile::PtysSpeed;

pub const COMMANDS: Commands = &[(Opcode::AccessReg, |card, cmd| {
    card.access_reg(cmd.fabric, cmd.input)
})];

const COUNTER_GROUP_INFINIBAND: u8 = 0x20;

/// PTYS has the widths in rising order, and PortInfo in that of their invention.
fn widths(mask: u8) -> u16 {
    let bits = Width::ALL.into_iter().zip(0..);
    bits.map(|(width, bit)| u16::from(mask & width.bit() != 0) << bit)
        .sum()
}

fn read_ptys(port: &Port, top: PtysSpeed, data: &[u8]) -> CmdResult {
    let speeds = |mask: u8| match top {
        PtysSpeed::Xdr if mask & PtysSpeed::Ndr as u8 != 0 => u16::from(mask) | top as u16,
        _ => mask.into(),
    };
    let (able, enabled) = (port.abilities.rates, port.enabled);
    let (asked, _) = parse::<Ptys>(data)?;
    named_port(asked.get(Ptys::LOCAL_PORT))?;
    // The stock driver asks any port that can have VFs for its Ethernet speed.
    if asked.get(Ptys::PROTO_MASK) != Ptys::INFINIBAND {
        return Err(CmdError::benign(
            CmdStatus::BadParam,
            "the port is InfiniBand",
        ));
    }
    reply(
        asked
            .with(Ptys::IB_LINK_WIDTH_CAPABILITY, widths(able.widths))
            .with(Ptys::IB_LINK_WIDTH_ADMIN, widths(enabled.widths))
            .with(Ptys::IB_LINK_WIDTH_OPER, widths(port.rate.width.bit()))
            .with(Ptys::IB_PROTO_CAPABILITY, speeds(able.speeds))
            .with(Ptys::IB_PROTO_ADMIN, speeds(enabled.speeds))
            .with(
                Ptys::IB_PROTO_OPER,
                1 << speeds(port.rate.speed as u8).ilog2(),
            ),
    )
}

fn read_pmtu(port: &Port, data: &[u8]) -> CmdResult {
    let (asked, _) = parse::<Pmtu>(data)?;
    named_port(asked.get(Pmtu::LOCAL_PORT))?;
    reply(
        asked
            .with(Pmtu::MAX_MTU, 128 << port.abilities.mtu)
            .with(Pmtu::ADMIN_MTU, 128 << port.abilities.mtu)
            .with(Pmtu::OPER_MTU, port.mtu_bytes() as u16),
    )
}

fn read_pvlc(port: &Port, data: &[u8]) -> CmdResult {
    let (asked, _) = parse::<Pvlc>(data)?;
    named_port(asked.get(Pvlc::LOCAL_PORT))?;
    reply(
        asked
            .with(Pvlc::VL_HW_CAP, vl_count(port.abilities.vls))
            .with(Pvlc::VL_ADMIN, vl_count(port.abilities.vls))
            .with(Pvlc::VL_OPERATIONAL, vl_count(port.operational_vls)),
    )
}

fn read_ppcnt(port: &Port, data: &[u8]) -> CmdResult {
    let (mut register, _) = parse::<Ppcnt>(data)?;
    named_port(register.get(Ppcnt::LOCAL_PORT))?;
    require!(!register.get(Ppcnt::CLR), "clearing is not offered");
    if register.get(Ppcnt::GRP) != COUNTER_GROUP_INFINIBAND {
        return reply(register.with(Ppcnt::COUNTER_SET, [0; 248]));
    }
    let counters = port.port_counters();
    register.0[Ppcnt::SYMBOL_ERROR_COUNTER.byte_offset()..][..counters.len()]
        .copy_from_slice(&counters);
    reply(register)
}

impl Card {
    fn access_reg(&mut self, fabric: &mut Fabric, input: &[u8]) -> CmdResult {
        const WRITE: u16 = 0;
        const READ: u16 = 1;
        const DTOR: u16 = 0xc00e;
        let (command, data) = parse::<AccessReg>(input)?;
        let [id, op_mod] = [AccessReg::REGISTER_ID, AccessReg::OP_MOD].map(|it| command.get(it));
        if let Some(register) = self.access_eth_port(fabric, id, op_mod == WRITE, data) {
            return Ok([MboxOut::ZERO.as_bytes(), &register?].concat());
        }
        let port = fabric.port(self.node);
        let register = match (id, op_mod) {
            (Ptys::ID, READ) => read_ptys(port, self.profile.speed, data),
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
                    !self.profile.is_vf,
                    "only a physical function sets the byte order"
                );
                require!(
                    register.get(HostEndianness::ORDER) == 0,
                    "the host is little-endian"
                );
                reply(register)
            }
            (id, op_mod @ (READ | WRITE)) if super::management::REGISTERS.contains(&id) => {
                self.access_management(id, op_mod == WRITE, data)
            }
            // A card with time-outs in its segment has these too. Zero leaves each to the driver.
            (DTOR, READ) if self.profile.is_slow => Ok(vec![0; data.len()]),
            // Drivers try registers for which there is no capability bit.
            (id, op_mod) => {
                let reason = format!("register {id:#x} is not offered with op_mod {op_mod}");
                Err(CmdError::benign(CmdStatus::BadParam, reason))
            }
        };
        Ok([MboxOut::ZERO.as_bytes(), &register?].concat())
    }
}
