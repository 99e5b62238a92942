// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The capability pages for Ethernet, enhanced IPoIB, flow tables and RoCE.

crate::layouts! {
    /// What RQs and SQs can offload: page type 1 for Ethernet, and 6 for enhanced IPoIB.
    OffloadCaps[256] = "per_protocol_networking_offload_caps" {
        CSUM_CAP: bool = 0x00 + 1;
        VLAN_CAP: bool = 0x01 + 1;
        SELF_LB_EN_MODIFIABLE: bool = 0x08 + 1;
        /// The logarithm of the longest LSO request.
        MAX_LSO_CAP: u8 = 0x0b + 5;
        WQE_INLINE_MODE: u8 = 0x12 + 2;
        RSS_IND_TBL_CAP: u8 = 0x14 + 4;
        CQE_CHECKSUM_FULL: bool = 0x23 + 1;
    }

    /// One type of flow table. It is a part of page type 7.
    FlowTableCaps[64] = "flow_table_prop_layout" {
        FT_SUPPORT: bool = 0x00 + 1;
        FLOW_MODIFY_EN: bool = 0x03 + 1;
        MODIFY_ROOT: bool = 0x04 + 1;
        IDENTIFIED_MISS_TABLE_MODE: bool = 0x05 + 1;
        FLOW_TABLE_MODIFY: bool = 0x06 + 1;
        LOG_MAX_FT_SIZE: u8 = 0x22 + 6;
        MAX_FT_LEVEL: u8 = 0x38 + 8;
        LOG_MAX_FT_NUM: u8 = 0x78 + 8;
        OUTER_IP_VERSION as "ft_field_support.outer_ip_version": bool = 0x103 + 1;
    }

    /// The capabilities for RoCE, page type 4.
    RoceCaps[256] = "roce_cap" {
        /// Software chooses the UDP source port of a QP.
        SW_R_ROCE_SRC_UDP_PORT: bool = 0x04 + 1;
        QP_TS_FORMAT: u8 = 0x1e + 2;
        L3_TYPE: u8 = 0x8c + 4;
        ROCE_VERSION: u8 = 0x98 + 8;
        R_ROCE_DEST_UDP_PORT: u16 = 0xb0 + 16;
        R_ROCE_MAX_SRC_UDP_PORT: u16 = 0xc0 + 16;
        R_ROCE_MIN_SRC_UDP_PORT: u16 = 0xd0 + 16;
        ROCE_ADDRESS_TABLE_SIZE: u16 = 0xf0 + 16;
    }
}

impl OffloadCaps {
    /// The `wqe_inline_mode` with which the vport context says which headers a WQE must hold.
    pub const INLINE_BY_VPORT: u8 = 1;
    /// The one with which it needs none.
    pub const INLINE_NOT_REQUIRED: u8 = 2;
}

impl FlowTableCaps {
    /// The byte of the page at which the tables for received packets are described.
    pub const NIC_RECEIVE: usize = 0x40;
}

impl RoceCaps {
    /// The bits of `l3_type` for IPv4 and IPv6.
    pub const BOTH_L3_TYPES: u8 = 0b110;
    /// A bit of `roce_version`.
    pub const V1: u8 = 1 << 0;
    /// Another.
    pub const V2: u8 = 1 << 2;
}
