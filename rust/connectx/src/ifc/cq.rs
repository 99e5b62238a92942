// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues.

use super::{CreateOut, MboxOut};

crate::layouts! {
    /// The context of a CQ.
    Cqc[64] = "cqc" {
        STATUS: u8 = 0x00 + 4;
        DBR_UMEM_VALID: bool = 0x06 + 1;
        CQE_SZ: u8 = 0x08 + 3;
        CC: bool = 0x0b + 1;
        OI: bool = 0x0e + 1;
        CQ_PERIOD_MODE: u8 = 0x0f + 2;
        CQE_COMP_EN: bool = 0x11 + 1;
        MINI_CQE_RES_FORMAT: u8 = 0x12 + 2;
        ST: u8 = 0x14 + 4;
        PAGE_OFFSET: u8 = 0x54 + 6;
        LOG_CQ_SIZE: u8 = 0x63 + 5;
        UAR_PAGE: u32 = 0x68 + 24;
        CQ_PERIOD: u16 = 0x84 + 12;
        CQ_MAX_COUNT: u16 = 0x90 + 16;
        C_EQN as "c_eqn_or_apu_element": u32 = 0xa0 + 32;
        LOG_PAGE_SIZE: u8 = 0xc3 + 5;
        CONSUMER_COUNTER: u32 = 0x148 + 24;
        PRODUCER_COUNTER: u32 = 0x168 + 24;
        DBR_ADDR: u64 = 0x1c0 + 64;
    }

    /// Followed by the PAS: the DMA addresses of the CQ's pages.
    CreateCq[272] = "create_cq_in" {
        CONTEXT as "cq_context": Cqc = 0x80 + 512;
        CQ_UMEM_VALID: bool = 0x2e0 + 1;
    }

    /// A context as the card holds it.
    QueryCqOut[272] = "query_cq_out" {
        CONTEXT as "cq_context": Cqc = 0x80 + 512;
    }

    /// Changes moderation (`OP_MOD` 0), or moves to the PAS that follows (1).
    ModifyCq[272] = "modify_cq_in" {
        OP_MOD: u16 = 0x30 + 16;
        CQN: u32 = 0x48 + 24;
        FIELD_SELECT as "modify_field_select_resize_field_select": u32 = 0x60 + 32;
        CONTEXT as "cq_context": Cqc = 0x80 + 512;
    }
}

crate::commands! {
    CreateCq -> CreateOut;
    ModifyCq -> MboxOut;
}
