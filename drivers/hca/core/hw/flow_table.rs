// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for flow tables, which steer received frames.

use super::tir::Tir;
use crate::core::{cmd::Tail, firmware::Firmware, Hca};
use connectx::{
    ifc::{
        CreateFlowGroup, CreateFlowTable, CreateOut, DeleteFlowTableEntry, DestroyFlowGroup,
        DestroyFlowTable, FlowDestination, OuterHeaders, SetFlowTableEntry, SetFlowTableRoot,
    },
    Layout,
};
use kernel::{prelude::*, sync::Arc};

/// Where an entry sends its frames.
#[derive(Clone)]
pub(crate) enum Forward {
    Tir(Tir),
    /// One of a higher level.
    Table(Arc<FlowTable>),
}

/// A table, with its groups and entries. The entry with the lowest index that matches takes a frame,
/// and a frame that matches none is dropped.
pub(crate) struct FlowTable {
    firmware: Arc<Firmware>,
    id: u32,
    /// The number of each group, and the index after its last.
    groups: KVec<(u32, usize)>,
    entries: KVVec<Option<Forward>>,
    /// The underlay QP whose root it is.
    underlay: Option<u32>,
}

impl FlowTable {
    /// `groups` has the mask of each, and how many entries it has room for.
    pub(crate) fn create(hca: &Hca, level: u8, groups: &[(OuterHeaders, usize)]) -> Result<Self> {
        let size: usize = groups.iter().map(|&(_, room)| room).sum();
        let (entries, numbers) = (
            KVVec::from_elem(None, size, GFP_KERNEL)?,
            KVec::with_capacity(groups.len(), GFP_KERNEL)?,
        );
        let command = CreateFlowTable::default()
            .with(CreateFlowTable::LEVEL, level)
            .with(
                CreateFlowTable::LOG_SIZE,
                size.next_power_of_two().ilog2() as u8,
            );
        let mut table = Self {
            id: hca.cmd().exec(&command)?.get(CreateOut::NUMBER),
            firmware: hca.firmware.clone(),
            groups: numbers,
            entries,
            underlay: None,
        };
        groups
            .iter()
            .try_for_each(|(mask, room)| table.add_group(mask, *room))?;
        Ok(table)
    }

    /// Its command takes a KiB of the stack.
    #[inline(never)]
    fn add_group(&mut self, mask: &OuterHeaders, room: usize) -> Result {
        let start = self.groups.last().map_or(0, |&(_, end)| end);
        let mut command = CreateFlowGroup::default();
        command.set(CreateFlowGroup::TABLE_ID, self.id);
        command.set(CreateFlowGroup::START_FLOW_INDEX, start as u32);
        command.set(CreateFlowGroup::END_FLOW_INDEX, (start + room - 1) as u32);
        command.set(
            CreateFlowGroup::MATCH_CRITERIA_ENABLE,
            (*mask != OuterHeaders::ZERO).into(),
        );
        command.set(CreateFlowGroup::MASK, *mask);
        let number = self.firmware.cmd.exec(&command)?.get(CreateOut::NUMBER);
        Ok(self.groups.push_within_capacity((number, start + room))?)
    }

    /// Fills a free entry.
    #[inline(never)]
    pub(crate) fn set(&mut self, index: usize, value: &OuterHeaders, forward: Forward) -> Result {
        let &(group, _) = self
            .groups
            .iter()
            .find(|&&(_, end)| index < end)
            .ok_or(EINVAL)?;
        let (kind, id) = match &forward {
            Forward::Tir(tir) => (FlowDestination::TIR, tir.tirn()),
            Forward::Table(table) => (FlowDestination::FLOW_TABLE, table.id),
        };
        let destination = FlowDestination::ZERO
            .with(FlowDestination::DESTINATION_TYPE, kind)
            .with(FlowDestination::DESTINATION_ID, id);
        let mut command = SetFlowTableEntry::default();
        command.set(SetFlowTableEntry::TABLE_ID, self.id);
        command.set(SetFlowTableEntry::FLOW_INDEX, index as u32);
        command.set(SetFlowTableEntry::GROUP_ID, group);
        command.set(SetFlowTableEntry::ACTION, SetFlowTableEntry::FORWARD);
        command.set(SetFlowTableEntry::DESTINATION_LIST_SIZE, 1);
        command.set(SetFlowTableEntry::VALUE, *value);
        (self.firmware.cmd).exec_with(&command, Tail::Bytes(&destination.0), &mut [])?;
        self.entries[index] = Some(forward);
        Ok(())
    }

    pub(crate) fn is_set(&self, index: usize) -> bool {
        matches!(self.entries.get(index), Some(Some(_)))
    }

    /// Frees an entry, if it is set.
    pub(crate) fn delete(&mut self, index: usize) {
        if let Some(_forward) = self.entries.get_mut(index).and_then(Option::take) {
            let command = DeleteFlowTableEntry::default()
                .with(DeleteFlowTableEntry::TABLE_ID, self.id)
                .with(DeleteFlowTableEntry::FLOW_INDEX, index as u32);
            self.firmware.release(&command);
        }
    }

    /// Makes it the first table for an underlay QP, or else for the Ethernet port.
    pub(crate) fn make_root(&mut self, underlay: Option<u32>) -> Result {
        let command = SetFlowTableRoot::default()
            .with(SetFlowTableRoot::TABLE_ID, self.id)
            .with(SetFlowTableRoot::UNDERLAY_QPN, underlay.unwrap_or(0));
        self.firmware.cmd.exec(&command)?;
        self.underlay = underlay;
        Ok(())
    }
}

impl Drop for FlowTable {
    fn drop(&mut self) {
        if let Some(qpn) = self.underlay {
            let command = SetFlowTableRoot::default().with(SetFlowTableRoot::OP_MOD, 1);
            (self.firmware).release(&command.with(SetFlowTableRoot::UNDERLAY_QPN, qpn));
        }
        (0..self.entries.len()).for_each(|index| self.delete(index));
        for &(group, _) in &self.groups {
            let command = DestroyFlowGroup::default().with(DestroyFlowGroup::TABLE_ID, self.id);
            (self.firmware).release(&command.with(DestroyFlowGroup::GROUP_ID, group));
        }
        (self.firmware)
            .release(&DestroyFlowTable::default().with(DestroyFlowTable::TABLE_ID, self.id));
    }
}
