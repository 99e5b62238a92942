// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Flow tables, which steer received packets.
//!
//! A table is cut into groups, each of which has a mask. The entry (FTE) with the lowest index
//! whose value equals the packet's headers under that mask takes the packet.

use super::{CreateOut, MboxOut};
use crate::Layout;

crate::layouts! {
    /// The headers of a packet, as a mask or as a value.
    OuterHeaders[64] = "fte_match_set_lyr_2_4" {
        SMAC_47_16: u32 = 0x00 + 32;
        SMAC_15_0: u16 = 0x20 + 16;
        ETHERTYPE: u16 = 0x30 + 16;
        DMAC_47_16: u32 = 0x40 + 32;
        DMAC_15_0: u16 = 0x60 + 16;
        FIRST_PRIO: u8 = 0x70 + 3;
        FIRST_VID: u16 = 0x74 + 12;
        IP_PROTOCOL: u8 = 0x80 + 8;
        CVLAN_TAG: bool = 0x90 + 1;
        SVLAN_TAG: bool = 0x91 + 1;
        FRAG: bool = 0x92 + 1;
        IP_VERSION: u8 = 0x93 + 4;
        TCP_SPORT: u16 = 0xa0 + 16;
        TCP_DPORT: u16 = 0xb0 + 16;
        UDP_SPORT: u16 = 0xe0 + 16;
        UDP_DPORT: u16 = 0xf0 + 16;
        /// An IPv4 address is in the last 4 bytes.
        SRC_IP as "src_ipv4_src_ipv6": [u8; 16] = 0x100 + 128;
        DST_IP as "dst_ipv4_dst_ipv6": [u8; 16] = 0x180 + 128;
    }

    /// Makes a table. Packets go only from a lower level to a higher one.
    CreateFlowTable[64] = "create_flow_table_in" {
        /// 0 is for received packets.
        TABLE_TYPE: u8 = 0x80 + 8;
        /// 0 drops a packet that no entry takes, and 1 passes it to `TABLE_MISS_ID`.
        TABLE_MISS_ACTION as "flow_table_context.table_miss_action": u8 = 0xc4 + 4;
        LEVEL as "flow_table_context.level": u8 = 0xc8 + 8;
        LOG_SIZE as "flow_table_context.log_size": u8 = 0xd8 + 8;
        TABLE_MISS_ID as "flow_table_context.table_miss_id": u32 = 0xe8 + 24;
    }

    /// Changes what becomes of a packet that no entry takes.
    ModifyFlowTable[64] = "modify_flow_table_in" {
        MODIFY_FIELD_SELECT: u16 = 0x70 + 16;
        TABLE_ID: u32 = 0xa8 + 24;
        TABLE_MISS_ACTION as "flow_table_context.table_miss_action": u8 = 0xc4 + 4;
        TABLE_MISS_ID as "flow_table_context.table_miss_id": u32 = 0xe8 + 24;
    }

    /// Destroys a table that has no groups.
    DestroyFlowTable[64] = "destroy_flow_table_in" {
        TABLE_ID: u32 = 0xa8 + 24;
    }

    /// Names the first table for the port, or for an underlay QP. `OP_MOD` 1 takes the QP's away.
    SetFlowTableRoot[64] = "set_flow_table_root_in" {
        OP_MOD: u16 = 0x30 + 16;
        TABLE_ID: u32 = 0xa8 + 24;
        UNDERLAY_QPN: u32 = 0xc8 + 24;
    }

    /// Makes a group of the indices from the start to the end, both included.
    CreateFlowGroup[1024] = "create_flow_group_in" {
        TABLE_ID: u32 = 0xa8 + 24;
        START_FLOW_INDEX: u32 = 0xe0 + 32;
        END_FLOW_INDEX: u32 = 0x120 + 32;
        /// Bit 0 stands for the outer headers.
        MATCH_CRITERIA_ENABLE: u8 = 0x1f8 + 8;
        MASK as "match_criteria.outer_headers": OuterHeaders = 0x200 + 512;
    }

    /// Destroys a group that has no entries.
    DestroyFlowGroup[64] = "destroy_flow_group_in" {
        TABLE_ID: u32 = 0xa8 + 24;
        GROUP_ID: u32 = 0xc0 + 32;
    }

    /// Makes an entry, or with `OP_MOD` 1 changes it. Followed by its [`FlowDestination`]s.
    SetFlowTableEntry[832] = "set_fte_in" {
        OP_MOD: u16 = 0x30 + 16;
        TABLE_ID: u32 = 0xa8 + 24;
        FLOW_INDEX: u32 = 0x100 + 32;
        GROUP_ID as "flow_context.group_id": u32 = 0x220 + 32;
        FLOW_TAG as "flow_context.flow_tag": u32 = 0x248 + 24;
        ACTION as "flow_context.action": u16 = 0x270 + 16;
        DESTINATION_LIST_SIZE as "flow_context.destination_list_size": u32 = 0x288 + 24;
        VALUE as "flow_context.match_value.outer_headers": OuterHeaders = 0x400 + 512;
    }

    /// Where an entry sends a packet.
    FlowDestination[8] = "dest_format_struct" {
        DESTINATION_TYPE: u8 = 0x00 + 8;
        DESTINATION_ID: u32 = 0x08 + 24;
    }

    /// Removes an entry.
    DeleteFlowTableEntry[64] = "delete_fte_in" {
        TABLE_ID: u32 = 0xa8 + 24;
        FLOW_INDEX: u32 = 0x100 + 32;
    }
}

impl OuterHeaders {
    /// Sets both parts of the destination MAC.
    #[must_use]
    pub fn with_dmac(self, [a, b, c, d, e, f]: [u8; 6]) -> Self {
        self.with(Self::DMAC_47_16, u32::from_be_bytes([a, b, c, d]))
            .with(Self::DMAC_15_0, u16::from_be_bytes([e, f]))
    }
}

impl SetFlowTableEntry {
    /// An `ACTION`.
    pub const DROP: u16 = 0x2;
    /// Another.
    pub const FORWARD: u16 = 0x4;
}

impl FlowDestination {
    /// A `DESTINATION_TYPE`.
    pub const FLOW_TABLE: u8 = 1;
    /// Another.
    pub const TIR: u8 = 2;
}

crate::commands! {
    CreateFlowTable -> CreateOut;
    DestroyFlowTable -> MboxOut;
    SetFlowTableRoot -> MboxOut;
    CreateFlowGroup -> CreateOut;
    DestroyFlowGroup -> MboxOut;
    SetFlowTableEntry -> MboxOut;
    DeleteFlowTableEntry -> MboxOut;
}
