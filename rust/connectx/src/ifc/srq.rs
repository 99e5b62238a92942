// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues. The card calls a plain one a receive memory pool (RMP).

use super::{CreateOut, MboxOut};

crate::layouts! {
    /// The WQ context of an RMP or an SQ.
    Wq[192] = "wq" {
        WQ_TYPE: u8 = 0x00 + 4;
        WQ_SIGNATURE: bool = 0x04 + 1;
        END_PADDING_MODE: u8 = 0x05 + 2;
        PAGE_OFFSET: u8 = 0x2b + 5;
        LWM: u16 = 0x30 + 16;
        PD: u32 = 0x48 + 24;
        UAR_PAGE: u32 = 0x68 + 24;
        DBR_ADDR: u64 = 0x80 + 64;
        HW_COUNTER: u32 = 0xc0 + 32;
        SW_COUNTER: u32 = 0xe0 + 32;
        LOG_WQ_STRIDE: u8 = 0x10c + 4;
        LOG_WQ_PG_SZ: u8 = 0x113 + 5;
        LOG_WQ_SZ: u8 = 0x11b + 5;
        DBR_UMEM_VALID: bool = 0x120 + 1;
        WQ_UMEM_VALID: bool = 0x121 + 1;
        DBR_UMEM_ID: u32 = 0x140 + 32;
        WQ_UMEM_ID: u32 = 0x160 + 32;
        WQ_UMEM_OFFSET: u64 = 0x180 + 64;
    }

    /// The context of an RMP.
    Rmpc[240] = "rmpc" {
        STATE: u8 = 0x08 + 4;
        BASIC_CYCLIC_RCV_WQE: bool = 0x20 + 1;
        WQ: Wq = 0x180 + 1536;
    }

    /// Followed by the PAS: the DMA addresses of the SRQ's pages.
    CreateRmp[272] = "create_rmp_in" {
        CONTEXT as "ctx": Rmpc = 0x100 + 1920;
    }

    /// Arms the limit water mark (LWM).
    ModifyRmp[272] = "modify_rmp_in" {
        RMP_STATE: u8 = 0x40 + 4;
        RMPN: u32 = 0x48 + 24;
        MODIFY_LWM as "bitmask.lwm": bool = 0xbf + 1;
        CONTEXT as "ctx": Rmpc = 0x100 + 1920;
    }

    /// Reads a context.
    QueryRmp[16] = "query_rmp_in" {
        RMPN: u32 = 0x48 + 24;
    }

    /// A context as the card holds it.
    QueryRmpOut[272] = "query_rmp_out" {
        CONTEXT as "rmp_context": Rmpc = 0x100 + 1920;
    }

    /// The context of an XRC SRQ.
    XrcSrqc[64] = "xrc_srqc" {
        STATE: u8 = 0x00 + 4;
        LOG_XRC_SRQ_SIZE: u8 = 0x04 + 4;
        WQ_SIGNATURE: bool = 0x20 + 1;
        RLKY: bool = 0x23 + 1;
        LOG_RQ_STRIDE: u8 = 0x25 + 3;
        XRCD: u32 = 0x28 + 24;
        PAGE_OFFSET: u8 = 0x40 + 6;
        CQN: u32 = 0x48 + 24;
        LOG_PAGE_SIZE: u8 = 0x82 + 6;
        USER_INDEX: u32 = 0x88 + 24;
        PD: u32 = 0xc8 + 24;
        LWM: u16 = 0xe0 + 16;
        WQE_CNT: u16 = 0xf0 + 16;
        DB_RECORD_ADDR_H: u32 = 0x140 + 32;
        DB_RECORD_ADDR_L: u32 = 0x160 + 30;
    }

    /// Followed by the PAS: the DMA addresses of the SRQ's pages.
    CreateXrcSrq[272] = "create_xrc_srq_in" {
        CONTEXT as "xrc_srq_context_entry": XrcSrqc = 0x80 + 512;
    }

    /// Arms the limit water mark (LWM); `OP_MOD` is 1.
    ArmXrcSrq[16] = "arm_xrc_srq_in" {
        OP_MOD: u16 = 0x30 + 16;
        XRC_SRQN: u32 = 0x48 + 24;
        LWM: u16 = 0x70 + 16;
    }

    /// Reads a context.
    QueryXrcSrq[16] = "query_xrc_srq_in" {
        XRC_SRQN: u32 = 0x48 + 24;
    }

    /// A context as the card holds it.
    QueryXrcSrqOut[272] = "query_xrc_srq_out" {
        CONTEXT as "xrc_srq_context_entry": XrcSrqc = 0x80 + 512;
    }
}

crate::commands! {
    CreateRmp -> CreateOut;
    ModifyRmp -> MboxOut;
    QueryRmp -> QueryRmpOut;
    CreateXrcSrq -> CreateOut;
    ArmXrcSrq -> MboxOut;
    QueryXrcSrq -> QueryXrcSrqOut;
}
