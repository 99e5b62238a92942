// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An Ethernet port as this function sees it: its vport context and its addresses.

use connectx::ifc::{
    mac_from_u64, DeleteL2TableEntry, ModifyNicVportContext as Modify, NicVportContext as Vport,
    Opcode, QueryNicVportContext, QueryNicVportContextOut, QueryVportStateOut, SetL2TableEntry,
    SetRoceAddress,
};
use connectx::Layout;

use crate::card::cmd::{done, parse, reply, require, CmdResult, Commands};
use crate::card::{Caps, Card};
use crate::profile::net_caps::ROCE_ADDRESSES;

pub const COMMANDS: Commands = &[
    (Opcode::QueryNicVportContext, |card, cmd| {
        card.query_nic_vport(parse(cmd.input)?.0)
    }),
    (Opcode::ModifyNicVportContext, |card, cmd| {
        card.modify_nic_vport(cmd.input)
    }),
    (Opcode::QueryVportState, |card, cmd| {
        card.needs_ethernet()?;
        let is_up = cmd
            .fabric
            .lan_port(card.node)
            .is_some_and(|port| port.is_up());
        reply(QueryVportStateOut::ZERO.with(QueryVportStateOut::STATE, is_up.into()))
    }),
    (Opcode::SetRoceAddress, |card, cmd| {
        card.set_roce_address(parse(cmd.input)?.0)
    }),
    (Opcode::SetL2TableEntry, |card, cmd| {
        card.set_l2_entry(parse(cmd.input)?.0)
    }),
    (Opcode::DeleteL2TableEntry, |card, cmd| {
        card.delete_l2_entry(parse(cmd.input)?.0)
    }),
];

impl Card {
    fn query_nic_vport(&mut self, command: QueryNicVportContext) -> CmdResult {
        require!(
            !command.get(QueryNicVportContext::OTHER_VPORT),
            "there is no other vport"
        );
        reply(QueryNicVportContextOut::ZERO.with(QueryNicVportContextOut::CONTEXT, self.eth.vport))
    }

    fn modify_nic_vport(&mut self, input: &[u8]) -> CmdResult {
        let (command, list) = parse::<Modify>(input)?;
        self.needs_ethernet()?;
        require!(!command.get(Modify::OTHER_VPORT), "there is no other vport");
        let new = command.get(Modify::CONTEXT);
        if command.get(Modify::ADDRESSES_LIST) {
            // Only an embedded switch would read the lists.
            let limits = [
                Caps::LOG_MAX_CURRENT_UC_LIST,
                Caps::LOG_MAX_CURRENT_MC_LIST,
                Caps::LOG_MAX_VLAN_LIST,
            ];
            let size = usize::from(new.get(Vport::ALLOWED_LIST_SIZE));
            let limit = limits.get(usize::from(new.get(Vport::ALLOWED_LIST_TYPE)));
            require!(
                limit.is_some_and(|&cap| size <= self.limit(cap)) && 4 * size <= list.len(),
                "there is no such list of {size}"
            );
        }
        if command.get(Modify::ROCE_EN) {
            self.offers(Caps::ROCE)?;
            self.eth.vport.set(Vport::ROCE_EN, new.get(Vport::ROCE_EN));
        }
        if command.get(Modify::MTU) {
            self.eth.vport.set(Vport::MTU, new.get(Vport::MTU));
        }
        if command.get(Modify::PROMISC) {
            for flag in [Vport::PROMISC_UC, Vport::PROMISC_MC, Vport::PROMISC_ALL] {
                self.eth.vport.set(flag, new.get(flag));
            }
        }
        done()
    }

    fn set_roce_address(&mut self, command: SetRoceAddress) -> CmdResult {
        self.offers(Caps::ROCE)?;
        let index = command.get(SetRoceAddress::ROCE_ADDRESS_INDEX);
        require!(index < ROCE_ADDRESSES, "there is no RoCE address {index}");
        let gid = command.get(SetRoceAddress::GID);
        if gid == [0; 16] {
            self.eth.roce_addresses.remove(&index);
            return done();
        }
        let version = command.get(SetRoceAddress::ROCE_VERSION);
        let is_ipv6 = std::net::Ipv6Addr::from(gid).to_ipv4_mapped().is_none();
        require!(
            version == 0
                || version == 2 && command.get(SetRoceAddress::IS_IPV6) == u8::from(is_ipv6),
            "roce_version is {version}, or roce_l3_type does not fit the GID"
        );
        self.eth.roce_addresses.insert(index, command);
        done()
    }

    fn set_l2_entry(&mut self, command: SetL2TableEntry) -> CmdResult {
        self.offers(Caps::ESWITCH_MANAGER)?;
        let index = command.get(SetL2TableEntry::TABLE_INDEX);
        require!(
            (index as usize) < self.limit(Caps::LOG_MAX_L2_TABLE)
                && !self.eth.l2_table.contains_key(&index),
            "entry {index} of the L2 table is not free"
        );
        let mac = mac_from_u64(command.get(SetL2TableEntry::MAC_ADDRESS));
        self.eth.l2_table.insert(index, mac);
        done()
    }

    fn delete_l2_entry(&mut self, command: DeleteL2TableEntry) -> CmdResult {
        let index = command.get(DeleteL2TableEntry::TABLE_INDEX);
        require!(
            self.eth.l2_table.remove(&index).is_some(),
            "entry {index} of the L2 table is free"
        );
        done()
    }
}
