// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Transport interfaces: a TIR hashes received packets to an RQ, and a TIS is what an SQ sends as.

use super::{CreateOut, MboxOut};

crate::layouts! {
    /// The context of a TIR.
    Tirc[240] = "tirc" {
        /// 1 if it has an RQT.
        DISP_TYPE: u8 = 0x20 + 4;
        PACKET_MERGE_MASK: u8 = 0x94 + 4;
        RX_HASH_SYMMETRIC: bool = 0x100 + 1;
        INDIRECT_TABLE: u32 = 0x108 + 24;
        RX_HASH_FN: u8 = 0x120 + 4;
        /// Despite the name, admits what its own transport domain has sent: bit 0 unicast, and
        /// bit 1 multicast.
        SELF_LB_BLOCK: u8 = 0x126 + 2;
        TRANSPORT_DOMAIN: u32 = 0x128 + 24;
        RX_HASH_TOEPLITZ_KEY: [u8; 40] = 0x140 + 320;
        HASHES_IPV6 as "rx_hash_field_selector_outer.l3_prot_type": bool = 0x280 + 1;
        HASHES_UDP as "rx_hash_field_selector_outer.l4_prot_type": bool = 0x281 + 1;
        /// From bit 0: the source and destination address, and the source and destination port.
        SELECTED_FIELDS as "rx_hash_field_selector_outer.selected_fields": u32 = 0x282 + 30;
    }

    /// Makes a TIR.
    CreateTir[272] = "create_tir_in" {
        CONTEXT as "ctx": Tirc = 0x100 + 1920;
    }

    /// Changes the parts of a TIR that the flags name.
    ModifyTir[272] = "modify_tir_in" {
        TIRN: u32 = 0x48 + 24;
        SELF_LB_EN as "bitmask.self_lb_en": bool = 0xbb + 1;
        HASH as "bitmask.hash": bool = 0xbd + 1;
        CONTEXT as "ctx": Tirc = 0x100 + 1920;
    }

    /// Makes a TIS. On InfiniBand, its SQs send as the underlay QP.
    CreateTis[192] = "create_tis_in" {
        PRIO as "ctx.prio": u8 = 0x10c + 4;
        TRANSPORT_DOMAIN as "ctx.transport_domain": u32 = 0x228 + 24;
        UNDERLAY_QPN as "ctx.underlay_qpn": u32 = 0x248 + 24;
    }
}

impl Tirc {
    /// A value of `rx_hash_fn`.
    pub const INVERTED_XOR8: u8 = 1;
    /// Another.
    pub const TOEPLITZ: u8 = 2;
}

crate::commands! {
    CreateTir -> CreateOut;
    ModifyTir -> MboxOut;
    CreateTis -> CreateOut;
}
