// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rules of flow tables.

use connectx::ifc::*;
use connectx::Layout;

use crate::rig::{running, Host};
use crate::verbs::cx6;

const BAD_PARAM: u8 = 3;
const BAD_RES_STATE: u8 = 9;

fn table(host: &Host, level: u8) -> u32 {
    let command = CreateFlowTable::default().with(CreateFlowTable::LOG_SIZE, 2);
    host.create(command.with(CreateFlowTable::LEVEL, level), &[])
}

fn group(table: u32, start: u32, end: u32) -> CreateFlowGroup {
    CreateFlowGroup::default()
        .with(CreateFlowGroup::TABLE_ID, table)
        .with(CreateFlowGroup::START_FLOW_INDEX, start)
        .with(CreateFlowGroup::END_FLOW_INDEX, end)
        .with(CreateFlowGroup::MATCH_CRITERIA_ENABLE, 1)
        .with(CreateFlowGroup::MASK, vlan(0xff))
}

fn vlan(id: u16) -> OuterHeaders {
    OuterHeaders::ZERO.with(OuterHeaders::FIRST_VID, id)
}

fn to_table(table: u32) -> Vec<u8> {
    let destination = FlowDestination::ZERO
        .with(
            FlowDestination::DESTINATION_TYPE,
            FlowDestination::FLOW_TABLE,
        )
        .with(FlowDestination::DESTINATION_ID, table);
    destination.0.to_vec()
}

#[test]
fn groups_keep_to_their_table_and_apart() {
    let [host, _] = running(cx6());
    let table = table(&host, 0);
    host.create(group(table, 1, 2), &[]);
    for (start, end) in [(0, 1), (2, 3), (3, 4)] {
        host.refused(group(table, start, end), &[], BAD_PARAM, "are not free");
    }
    let destroy = DestroyFlowTable::default().with(DestroyFlowTable::TABLE_ID, table);
    host.refused(destroy, &[], BAD_RES_STATE, "it still has groups");
}

#[test]
fn an_entry_fits_its_group_and_leads_upwards() {
    let [host, _] = running(cx6());
    let [lower, middle, upper] = [0, 1, 2].map(|level| table(&host, level));
    let number = host.create(group(middle, 0, 1), &[]);
    let entry = |index, id| {
        SetFlowTableEntry::default()
            .with(SetFlowTableEntry::TABLE_ID, middle)
            .with(SetFlowTableEntry::GROUP_ID, number)
            .with(SetFlowTableEntry::FLOW_INDEX, index)
            .with(SetFlowTableEntry::VALUE, vlan(id))
            .with(SetFlowTableEntry::ACTION, SetFlowTableEntry::FORWARD)
            .with(SetFlowTableEntry::DESTINATION_LIST_SIZE, 1)
    };
    host.run(entry(0, 7), &to_table(upper));
    for (command, next, reason) in [
        (entry(2, 8), upper, "is not in the group"),
        (entry(1, 0x108), upper, "outside the mask"),
        (entry(1, 7), upper, "has that value already"),
        (entry(0, 8), upper, "op_mod is wrong"),
        (entry(1, 8), lower, "level 1 leads to level 0"),
    ] {
        host.refused(command, &to_table(next), BAD_PARAM, reason);
    }
}
