// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Extended receive queues (XRQs): the SRQs that match tags.

use super::{CreateOut, MboxOut, Wq};

crate::layouts! {
    /// The context of an XRQ.
    Xrqc[320] = "xrqc" {
        STATE: u8 = 0x00 + 4;
        /// 1 for tag matching.
        TOPOLOGY: u8 = 0x14 + 4;
        /// 1 if the card may fetch the data of a rendezvous.
        OFFLOAD: u8 = 0x1c + 4;
        USER_INDEX: u32 = 0x28 + 24;
        CQN: u32 = 0x48 + 24;
        LOG_MATCHING_LIST_SZ as "tag_matching_topology_context.log_matching_list_sz": u8 = 0x100 + 4;
        APPEND_NEXT_INDEX as "tag_matching_topology_context.append_next_index": u16 = 0x110 + 16;
        SW_PHASE_CNT as "tag_matching_topology_context.sw_phase_cnt": u16 = 0x120 + 16;
        HW_PHASE_CNT as "tag_matching_topology_context.hw_phase_cnt": u16 = 0x130 + 16;
        WQ: Wq = 0x400 + 1536;
    }

    /// Followed by the PAS: the DMA addresses of the XRQ's pages.
    CreateXrq[336] = "create_xrq_in" {
        CONTEXT as "xrq_context": Xrqc = 0x80 + 2560;
    }

    /// Reads a context.
    QueryXrq[16] = "query_xrq_in" {
        XRQN: u32 = 0x48 + 24;
    }

    /// A context as the card holds it.
    QueryXrqOut[336] = "query_xrq_out" {
        CONTEXT as "xrq_context": Xrqc = 0x80 + 2560;
    }

    /// Arms the limit water mark (LWM) of an XRQ; `OP_MOD` is 2.
    ArmRq[16] = "arm_rq_in" {
        OP_MOD: u16 = 0x30 + 16;
        SRQ_NUMBER: u32 = 0x48 + 24;
        LWM: u16 = 0x70 + 16;
    }
}

crate::commands! {
    CreateXrq -> CreateOut;
    QueryXrq -> QueryXrqOut;
    ArmRq -> MboxOut;
}
