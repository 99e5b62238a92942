// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Receive queues that belong to no QP, and the tables (RQTs) that spread packets over them.

use super::{CreateOut, MboxOut, Wq};

crate::layouts! {
    /// Followed by the PAS: the DMA addresses of the RQ's pages.
    CreateRq[272] = "create_rq_in" {
        /// VLAN tags stay in the frame.
        VSD as "ctx.vsd": bool = 0x103 + 1;
        MEM_RQ_TYPE as "ctx.mem_rq_type": u8 = 0x104 + 4;
        TS_FORMAT as "ctx.ts_format": u8 = 0x11a + 2;
        CQN as "ctx.cqn": u32 = 0x148 + 24;
        COUNTER_SET_ID as "ctx.counter_set_id": u8 = 0x160 + 8;
        WQ as "ctx.wq": Wq = 0x280 + 1536;
    }

    /// Takes an RQ from `RQ_STATE` to `STATE`. Both are a [`WqState`](super::WqState).
    ModifyRq[272] = "modify_rq_in" {
        RQ_STATE: u8 = 0x40 + 4;
        RQN: u32 = 0x48 + 24;
        MODIFY_BITMASK: u64 = 0x80 + 64;
        VSD as "ctx.vsd": bool = 0x103 + 1;
        STATE as "ctx.state": u8 = 0x108 + 4;
    }

    /// Followed by the RQNs, of 4 bytes each.
    CreateRqt[272] = "create_rqt_in" {
        RQT_MAX_SIZE as "rqt_context.rqt_max_size": u16 = 0x1b0 + 16;
        RQT_ACTUAL_SIZE as "rqt_context.rqt_actual_size": u16 = 0x1d0 + 16;
    }

    /// Followed by the new RQNs.
    ModifyRqt[272] = "modify_rqt_in" {
        RQTN: u32 = 0x48 + 24;
        RQN_LIST as "bitmask.rqn_list": bool = 0xbf + 1;
        RQT_ACTUAL_SIZE as "ctx.rqt_actual_size": u16 = 0x1d0 + 16;
    }
}

crate::commands! {
    CreateRq -> CreateOut;
    ModifyRq -> MboxOut;
    CreateRqt -> CreateOut;
    ModifyRqt -> MboxOut;
}
