// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port as this function sees it: its vport context, GIDs, P_Keys and traffic counters.

use connectx::ifc::{
    HcaVportContext as Vport, MboxOut, ModifyHcaVportContext, Opcode, QueryHcaVportContext,
    QueryHcaVportContextOut, QueryHcaVportGid, QueryHcaVportGidOut, QueryHcaVportPkey,
    QueryVportCounter, QueryVportCounterOut as Counters,
};
use connectx::Layout;
use ib_fabric::{capability, Fabric, GID_TABLE_SIZE, PKEY_TABLE_SIZE};

use crate::card::cmd::{done, parse, reply, require, CmdError, CmdResult, CmdStatus, Commands};
use crate::card::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::QueryHcaVportContext, |card, cmd| {
        card.query_vport(cmd.fabric, cmd.input)
    }),
    (Opcode::ModifyHcaVportContext, |card, cmd| {
        card.modify_vport(cmd.fabric, cmd.input)
    }),
    (Opcode::QueryHcaVportGid, |card, cmd| {
        card.query_gid(cmd.fabric, cmd.input)
    }),
    (Opcode::QueryHcaVportPkey, |card, cmd| {
        card.query_pkey(cmd.fabric, cmd.input)
    }),
    (Opcode::QueryVportCounter, |card, cmd| {
        card.query_vport_counter(cmd.fabric, cmd.input)
    }),
];

const WHOLE_TABLE: u16 = 0xffff;

/// Commands that take a port number also take 0, since the card has only one.
fn only_port(number: u8) -> Result<(), CmdError> {
    require!(number <= 1, "there is no port {number}");
    Ok(())
}

fn entries(index: u16, size: usize) -> Result<std::ops::Range<usize>, CmdError> {
    match usize::from(index) {
        _ if index == WHOLE_TABLE => Ok(0..size),
        index if index < size => Ok(index..index + 1),
        _ => Err(CmdError::benign(
            CmdStatus::BadParam,
            format!("the table has no entry {index}"),
        )),
    }
}

impl Card {
    fn query_vport(&mut self, fabric: &Fabric, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<QueryHcaVportContext>(input)?;
        only_port(command.get(QueryHcaVportContext::PORT_NUM))?;
        let number = command.get(QueryHcaVportContext::VPORT_NUMBER);
        let node = self.vport_node(command.get(QueryHcaVportContext::OTHER_VPORT), number)?;
        let vf = self.vf_index(number).ok().filter(|_| node != self.node);
        let (port, identity) = (fabric.port(node), fabric.identity(node));
        let context = Vport::ZERO
            .with(
                Vport::VPORT_STATE_POLICY,
                vf.map_or(0, |vf| self.firmware.vfs[vf].policy()),
            )
            .with(Vport::HAS_SMI, !self.profile.is_vf)
            .with(Vport::GRH_REQUIRED, self.profile.is_vf)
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

    fn modify_vport(&mut self, fabric: &mut Fabric, input: &[u8]) -> CmdResult {
        self.offers(Caps::IB_VIRT)?;
        let (command, _) = parse::<ModifyHcaVportContext>(input)?;
        only_port(command.get(ModifyHcaVportContext::PORT_NUM))?;
        let context = command.get(ModifyHcaVportContext::CONTEXT);
        if command.get(ModifyHcaVportContext::OTHER_VPORT) {
            return self.modify_vf(
                fabric,
                command.get(ModifyHcaVportContext::VPORT_NUMBER),
                context,
            );
        }
        let selected = context.get(Vport::CAP_MASK1_FIELD_SELECT);
        require!(
            context.get(Vport::FIELD_SELECT) == 0 && selected & !capability::HOST_OWNED == 0,
            "only the host's bits of the capability mask can change"
        );
        let kept = fabric.port(self.node).capability_mask & !selected;
        fabric.set_capability_mask(self.node, kept | context.get(Vport::CAP_MASK1) & selected);
        done()
    }

    fn query_gid(&mut self, fabric: &Fabric, input: &[u8]) -> CmdResult {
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

    fn query_pkey(&mut self, fabric: &Fabric, input: &[u8]) -> CmdResult {
        self.offers(Caps::IB_VIRT).or(self.needs_ethernet())?;
        let (command, _) = parse::<QueryHcaVportPkey>(input)?;
        only_port(command.get(QueryHcaVportPkey::PORT_NUM))?;
        let entries = entries(command.get(QueryHcaVportPkey::PKEY_INDEX), PKEY_TABLE_SIZE)?;
        let pkeys = &fabric.port(self.node).pkeys[entries];
        let mut output = reply(MboxOut::ZERO)?;
        output.extend(pkeys.iter().flat_map(|&pkey| u32::from(pkey).to_be_bytes()));
        Ok(output)
    }

    fn query_vport_counter(&mut self, fabric: &Fabric, input: &[u8]) -> CmdResult {
        self.offers(Caps::VPORT_COUNTERS)?;
        let (command, _) = parse::<QueryVportCounter>(input)?;
        only_port(command.get(QueryVportCounter::PORT_NUM))?;
        require!(
            !command.get(QueryVportCounter::CLEAR),
            "clearing is not offered"
        );
        if self.profile.caps.is_ethernet() {
            return reply(self.eth.roce);
        }
        let number = command.get(QueryVportCounter::VPORT_NUMBER);
        let node = self.vport_node(command.get(QueryVportCounter::OTHER_VPORT), number)?;
        let counters = &fabric.port(node).counters;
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
