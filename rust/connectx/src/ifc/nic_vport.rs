// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An Ethernet port as this function sees it: its vport context and its addresses.

use super::MboxOut;
use crate::layout::Field;

crate::layouts! {
    /// The context of an Ethernet vport.
    NicVportContext[256] = "nic_vport_context" {
        MIN_WQE_INLINE_MODE: u8 = 0x05 + 3;
        ROCE_EN: bool = 0x1f + 1;
        MTU: u16 = 0x130 + 16;
        SYSTEM_IMAGE_GUID: u64 = 0x140 + 64;
        PORT_GUID: u64 = 0x180 + 64;
        NODE_GUID: u64 = 0x1c0 + 64;
        QKEY_VIOLATION_COUNTER: u16 = 0x340 + 16;
        PROMISC_UC: bool = 0x780 + 1;
        PROMISC_MC: bool = 0x781 + 1;
        PROMISC_ALL: bool = 0x782 + 1;
        /// 0 for unicast addresses, 1 for multicast ones, and 2 for VLANs.
        ALLOWED_LIST_TYPE: u8 = 0x785 + 3;
        ALLOWED_LIST_SIZE: u16 = 0x790 + 16;
        PERMANENT_ADDRESS: u64 = 0x7a0 + 64;
    }

    /// Reads the context.
    QueryNicVportContext[16] = "query_nic_vport_context_in" {
        OTHER_VPORT: bool = 0x40 + 1;
    }

    /// The context.
    QueryNicVportContextOut[272] = "query_nic_vport_context_out" {
        CONTEXT as "nic_vport_context": NicVportContext = 0x80 + 2048;
    }

    /// Changes the parts that the flags name. Followed by the list, with 8 bytes for each address.
    ModifyNicVportContext[512] = "modify_nic_vport_context_in" {
        OTHER_VPORT: bool = 0x40 + 1;
        MTU as "field_select.mtu": bool = 0x79 + 1;
        PROMISC as "field_select.promisc": bool = 0x7b + 1;
        ADDRESSES_LIST as "field_select.addresses_list": bool = 0x7d + 1;
        ROCE_EN as "field_select.roce_en": bool = 0x7e + 1;
        CONTEXT as "nic_vport_context": NicVportContext = 0x800 + 2048;
    }

    /// Asks whether the vport has a link.
    QueryVportState[16] = "query_vport_state_in" {
        OTHER_VPORT: bool = 0x40 + 1;
    }

    /// The answer.
    QueryVportStateOut[16] = "query_vport_state_out" {
        ADMIN_STATE: u8 = 0x78 + 4;
        /// 1 is up.
        STATE: u8 = 0x7c + 4;
    }

    /// Fills an entry of the GID table. One whose GID is zero is empty.
    SetRoceAddress[48] = "set_roce_address_in" {
        ROCE_ADDRESS_INDEX: u16 = 0x40 + 16;
        VHCA_PORT_NUM: u8 = 0x5c + 4;
        GID as "roce_address.source_l3_address": [u8; 16] = 0x80 + 128;
        VLAN_VALID as "roce_address.vlan_valid": bool = 0x103 + 1;
        VLAN_ID as "roce_address.vlan_id": u16 = 0x104 + 12;
        SOURCE_MAC_47_32 as "roce_address.source_mac_47_32": u16 = 0x110 + 16;
        SOURCE_MAC_31_0 as "roce_address.source_mac_31_0": u32 = 0x120 + 32;
        IS_IPV6 as "roce_address.roce_l3_type": u8 = 0x154 + 4;
        /// 0 for RoCEv1, and 2 for RoCEv2.
        ROCE_VERSION as "roce_address.roce_version": u8 = 0x158 + 8;
    }

    /// Has the port pass this function the frames for one more unicast address.
    SetL2TableEntry[64] = "set_l2_table_entry_in" {
        TABLE_INDEX: u32 = 0xa8 + 24;
        MAC_ADDRESS: u64 = 0x100 + 64;
    }

    /// Undoes that.
    DeleteL2TableEntry[64] = "delete_l2_table_entry_in" {
        TABLE_INDEX: u32 = 0xa8 + 24;
    }
}

impl SetRoceAddress {
    /// Both parts of the source MAC.
    pub const SOURCE_MAC: Field<Self, [u8; 6]> =
        Field::new(Self::SOURCE_MAC_47_32.byte_offset() * 8, 48);
}

/// A MAC address as the low 48 bits of a number, which is how commands hold it.
#[inline]
pub fn mac_to_u64([a, b, c, d, e, f]: [u8; 6]) -> u64 {
    u64::from_be_bytes([0, 0, a, b, c, d, e, f])
}

/// The reverse of [`mac_to_u64`].
#[inline]
pub fn mac_from_u64(number: u64) -> [u8; 6] {
    let [_, _, mac @ ..] = number.to_be_bytes();
    mac
}

crate::commands! {
    QueryNicVportContext -> QueryNicVportContextOut;
    ModifyNicVportContext -> MboxOut;
    QueryVportState -> QueryVportStateOut;
    SetRoceAddress -> MboxOut;
    SetL2TableEntry -> MboxOut;
    DeleteL2TableEntry -> MboxOut;
}
