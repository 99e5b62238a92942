// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Flow tables, and the way of a received frame through them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use connectx::ifc::{
    CreateFlowGroup, CreateFlowTable, DeleteFlowTableEntry, DestroyFlowGroup, DestroyFlowTable,
    FlowDestination, FlowTableCaps, ModifyFlowTable, Opcode, OuterHeaders as Outer,
    SetFlowTableEntry as SetFte, SetFlowTableRoot,
};
use connectx::Layout;

use super::headers::{word, Framing, Headers, CVLAN, TCP};
use crate::card::cmd::{created, done, parse, require, CmdError, CmdResult, CmdStatus, Commands};
use crate::card::{Caps, Card};
use crate::profile::net_caps;

pub const COMMANDS: Commands = &[
    (Opcode::CreateFlowTable, |card, cmd| {
        card.create_flow_table(parse(cmd.input)?.0)
    }),
    (Opcode::ModifyFlowTable, |card, cmd| {
        card.modify_flow_table(parse(cmd.input)?.0)
    }),
    (Opcode::DestroyFlowTable, |card, cmd| {
        card.destroy_flow_table(parse(cmd.input)?.0)
    }),
    (Opcode::SetFlowTableRoot, |card, cmd| {
        card.set_flow_table_root(parse(cmd.input)?.0)
    }),
    (Opcode::CreateFlowGroup, |card, cmd| {
        card.create_flow_group(parse(cmd.input)?.0)
    }),
    (Opcode::DestroyFlowGroup, |card, cmd| {
        card.destroy_flow_group(parse(cmd.input)?.0)
    }),
    (Opcode::SetFlowTableEntry, |card, cmd| {
        card.set_fte(cmd.input)
    }),
    (Opcode::DeleteFlowTableEntry, |card, cmd| {
        card.delete_fte(parse(cmd.input)?.0)
    }),
];

pub struct FlowTable {
    level: u8,
    log_size: u8,
    miss: Option<u32>,
    /// A group's number is its first index.
    groups: BTreeMap<u32, (RangeInclusive<u32>, Outer)>,
    entries: BTreeMap<u32, Fte>,
}

struct Fte {
    mask: Outer,
    value: Outer,
    tag: u32,
    /// None, if it drops.
    destinations: Vec<Destination>,
}

#[derive(Clone, Copy)]
enum Destination {
    Table(u32),
    Tir(u32),
}

fn masked(headers: &Outer, mask: &Outer) -> Outer {
    Outer(std::array::from_fn(|at| headers.0[at] & mask.0[at]))
}

fn outer_headers(frame: &[u8], framing: Framing) -> Outer {
    let mut outer = Outer::ZERO;
    if let (Framing::Ethernet, Some(macs)) = (framing, frame.first_chunk::<12>()) {
        outer.0[..6].copy_from_slice(&macs[6..]);
        outer = outer.with_dmac(std::array::from_fn(|at| macs[at]));
    }
    if let Some((kind, tci)) = framing.tag(frame) {
        outer.set(
            if kind == CVLAN {
                Outer::CVLAN_TAG
            } else {
                Outer::SVLAN_TAG
            },
            true,
        );
        outer.set(Outer::FIRST_PRIO, (tci >> 13) as u8);
        outer.set(Outer::FIRST_VID, tci & 0xfff);
    }
    outer.set(
        Outer::ETHERTYPE,
        framing.payload(frame).map_or(0, |it| it.0),
    );
    let Some(headers) = Headers::parse(frame, framing) else {
        return outer;
    };
    let addresses = frame[headers.addresses.clone()].chunks(headers.addresses.len() / 2);
    for (field, address) in [Outer::SRC_IP, Outer::DST_IP].into_iter().zip(addresses) {
        outer.0[field.byte_offset() + 16 - address.len()..][..address.len()]
            .copy_from_slice(address);
    }
    if let Some(ports) = headers.ports(frame) {
        let (source, destination) = match headers.protocol {
            Some(TCP) => (Outer::TCP_SPORT, Outer::TCP_DPORT),
            _ => (Outer::UDP_SPORT, Outer::UDP_DPORT),
        };
        outer = outer
            .with(source, word(ports, 0))
            .with(destination, word(ports, 2));
    }
    outer
        .with(Outer::IP_VERSION, if headers.is_v4 { 4 } else { 6 })
        .with(Outer::FRAG, headers.protocol.is_none())
        .with(Outer::IP_PROTOCOL, headers.protocol.unwrap_or(0))
}

fn in_use(what: &str) -> CmdError {
    CmdError::new(CmdStatus::BadResState, format!("it still has {what}"))
}

impl Card {
    /// The TIRs that get a frame, each with its flow tag.
    pub(super) fn steer(&self, underlay: Option<u32>, frame: &[u8]) -> Vec<(u32, u32)> {
        let headers = outer_headers(frame, self.framing());
        let root = self.objects.flow_roots.get(&underlay);
        let mut pending = Vec::from_iter(root.map(|&table| (Destination::Table(table), 0)));
        let mut tirs = Vec::new();
        while let Some((destination, tag)) = pending.pop() {
            let table = match destination {
                Destination::Table(table) => self.objects.flow_tables.get(table),
                Destination::Tir(tir) => {
                    tirs.push((tir, tag));
                    continue;
                }
            };
            let table = table.expect("it is held, or a root");
            let mut entries = table.entries.values();
            match entries.find(|fte| masked(&headers, &fte.mask) == fte.value) {
                Some(fte) => pending.extend(fte.destinations.iter().map(|&to| (to, fte.tag))),
                None => pending.extend(table.miss.map(|next| (Destination::Table(next), tag))),
            }
        }
        tirs
    }

    /// Checks that a table at `level` may pass frames to `next`.
    fn check_next_table(&mut self, level: u8, next: u32) -> Result<u32, CmdError> {
        let theirs = self.objects.flow_tables.find(next)?.level;
        require!(theirs > level, "level {level} leads to level {theirs}");
        Ok(next)
    }

    fn miss_table(&mut self, level: u8, action: u8, next: u32) -> Result<Option<u32>, CmdError> {
        require!(action <= 1, "table_miss_action is {action}");
        (action == 1)
            .then(|| self.check_next_table(level, next))
            .transpose()
    }

    fn create_flow_table(&mut self, command: CreateFlowTable) -> CmdResult {
        self.offers(Caps::NIC_FLOW_TABLE)?;
        let caps = net_caps::receive_tables();
        let [level, log_size] =
            [CreateFlowTable::LEVEL, CreateFlowTable::LOG_SIZE].map(|it| command.get(it));
        require!(
            command.get(CreateFlowTable::TABLE_TYPE) == 0,
            "only tables for received frames are offered"
        );
        require!(
            log_size <= caps.get(FlowTableCaps::LOG_MAX_FT_SIZE),
            "log_size is {log_size}"
        );
        let miss = self.miss_table(
            level,
            command.get(CreateFlowTable::TABLE_MISS_ACTION),
            command.get(CreateFlowTable::TABLE_MISS_ID),
        )?;
        let table = FlowTable {
            level,
            log_size,
            miss,
            groups: BTreeMap::new(),
            entries: BTreeMap::new(),
        };
        let limit = 1 << caps.get(FlowTableCaps::LOG_MAX_FT_NUM);
        let number = self.objects.flow_tables.insert(limit, |_| table)?;
        miss.inspect(|&next| self.objects.flow_tables.hold(next));
        created(number)
    }

    fn modify_flow_table(&mut self, command: ModifyFlowTable) -> CmdResult {
        require!(
            command.get(ModifyFlowTable::MODIFY_FIELD_SELECT) == 1,
            "only the miss table can change"
        );
        let number = command.get(ModifyFlowTable::TABLE_ID);
        let level = self.objects.flow_tables.find(number)?.level;
        let miss = self.miss_table(
            level,
            command.get(ModifyFlowTable::TABLE_MISS_ACTION),
            command.get(ModifyFlowTable::TABLE_MISS_ID),
        )?;
        let tables = &mut self.objects.flow_tables;
        let old = std::mem::replace(&mut tables.find(number)?.miss, miss);
        miss.inspect(|&next| tables.hold(next));
        old.inspect(|&next| tables.release(next));
        done()
    }

    fn destroy_flow_table(&mut self, command: DestroyFlowTable) -> CmdResult {
        let number = command.get(DestroyFlowTable::TABLE_ID);
        let tables = &mut self.objects.flow_tables;
        if !tables.find(number)?.groups.is_empty() {
            return Err(in_use("groups"));
        }
        tables
            .remove(number)?
            .miss
            .inspect(|&next| tables.release(next));
        self.objects.flow_roots.retain(|_, root| *root != number);
        done()
    }

    fn set_flow_table_root(&mut self, command: SetFlowTableRoot) -> CmdResult {
        let underlay = Some(command.get(SetFlowTableRoot::UNDERLAY_QPN)).filter(|&qpn| qpn != 0);
        match underlay {
            Some(qpn) => self.find_underlay(qpn)?,
            None => self.needs_ethernet()?,
        }
        if command.get(SetFlowTableRoot::OP_MOD) == 1 {
            self.objects.flow_roots.remove(&underlay);
            return done();
        }
        let table = command.get(SetFlowTableRoot::TABLE_ID);
        self.objects.flow_tables.find(table)?;
        self.objects.flow_roots.insert(underlay, table);
        done()
    }

    fn create_flow_group(&mut self, command: CreateFlowGroup) -> CmdResult {
        let table = (self.objects.flow_tables).find(command.get(CreateFlowGroup::TABLE_ID))?;
        let [start, end] = [
            CreateFlowGroup::START_FLOW_INDEX,
            CreateFlowGroup::END_FLOW_INDEX,
        ]
        .map(|it| command.get(it));
        let before = table.groups.range(..=end).next_back();
        require!(
            start <= end
                && end >> table.log_size == 0
                && before.is_none_or(|(_, (range, _))| *range.end() < start),
            "the indices from {start} to {end} are not free"
        );
        let mask = command.get(CreateFlowGroup::MASK);
        require!(
            command.get(CreateFlowGroup::MATCH_CRITERIA_ENABLE) == u8::from(mask != Outer::ZERO),
            "match_criteria_enable does not fit the mask of the outer headers"
        );
        table.groups.insert(start, (start..=end, mask));
        created(start)
    }

    fn destroy_flow_group(&mut self, command: DestroyFlowGroup) -> CmdResult {
        let table = (self.objects.flow_tables).find(command.get(DestroyFlowGroup::TABLE_ID))?;
        let number = command.get(DestroyFlowGroup::GROUP_ID);
        let (range, _) = table.group(number)?;
        if table.entries.range(range.clone()).next().is_some() {
            return Err(in_use("entries"));
        }
        table.groups.remove(&number);
        done()
    }

    fn destination(&mut self, level: u8, given: FlowDestination) -> Result<Destination, CmdError> {
        let number = given.get(FlowDestination::DESTINATION_ID);
        let kind = given.get(FlowDestination::DESTINATION_TYPE);
        if kind == FlowDestination::FLOW_TABLE {
            return self.check_next_table(level, number).map(Destination::Table);
        }
        require!(kind == FlowDestination::TIR, "destination_type is {kind}");
        self.objects.tirs.find(number)?;
        Ok(Destination::Tir(number))
    }

    fn set_fte(&mut self, input: &[u8]) -> CmdResult {
        let (command, mut list) = parse::<SetFte>(input)?;
        let [number, index] = [SetFte::TABLE_ID, SetFte::FLOW_INDEX].map(|it| command.get(it));
        let table = self.objects.flow_tables.find(number)?;
        let (range, mask) = table.group(command.get(SetFte::GROUP_ID))?.clone();
        let (level, value) = (table.level, command.get(SetFte::VALUE));
        require!(range.contains(&index), "index {index} is not in the group");
        require!(
            masked(&value, &mask) == value,
            "the value has bits outside the mask"
        );
        require!(
            table.entries.contains_key(&index) == (command.get(SetFte::OP_MOD) == 1),
            "op_mod is wrong about whether entry {index} exists"
        );
        let mut others = table.entries.range(range).filter(|(&at, _)| at != index);
        require!(
            others.all(|(_, fte)| fte.value != value),
            "the group has that value already"
        );
        let count = command.get(SetFte::DESTINATION_LIST_SIZE);
        let action = if count == 0 {
            SetFte::DROP
        } else {
            SetFte::FORWARD
        };
        require!(
            command.get(SetFte::ACTION) == action,
            "only forwarding and dropping are offered"
        );
        let mut destinations = Vec::new();
        for _ in 0..count {
            let (given, rest) = parse(list)?;
            destinations.push(self.destination(level, given)?);
            list = rest;
        }
        for destination in &destinations {
            match *destination {
                Destination::Table(table) => self.objects.flow_tables.hold(table),
                Destination::Tir(tir) => self.objects.tirs.hold(tir),
            }
        }
        let fte = Fte {
            mask,
            value,
            tag: command.get(SetFte::FLOW_TAG),
            destinations,
        };
        if let Some(old) = (self.objects.flow_tables.find(number)?.entries).insert(index, fte) {
            self.release_fte(old);
        }
        done()
    }

    fn delete_fte(&mut self, command: DeleteFlowTableEntry) -> CmdResult {
        let table = (self.objects.flow_tables).find(command.get(DeleteFlowTableEntry::TABLE_ID))?;
        let fte = (table.entries).remove(&command.get(DeleteFlowTableEntry::FLOW_INDEX));
        self.release_fte(
            fte.ok_or_else(|| CmdError::new(CmdStatus::BadRes, "there is no such entry"))?,
        );
        done()
    }

    fn release_fte(&mut self, fte: Fte) {
        for destination in fte.destinations {
            match destination {
                Destination::Table(table) => self.objects.flow_tables.release(table),
                Destination::Tir(tir) => self.objects.tirs.release(tir),
            }
        }
    }
}

impl FlowTable {
    fn group(&self, number: u32) -> Result<&(RangeInclusive<u32>, Outer), CmdError> {
        (self.groups.get(&number))
            .ok_or_else(|| CmdError::new(CmdStatus::BadRes, format!("there is no group {number}")))
    }
}
