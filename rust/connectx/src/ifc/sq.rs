// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Send queues that belong to no QP.

use super::{CreateOut, MboxOut, Wq};

crate::layouts! {
    /// Followed by the PAS: the DMA addresses of the SQ's pages.
    CreateSq[272] = "create_sq_in" {
        FLUSH_IN_ERROR_EN as "ctx.flush_in_error_en": bool = 0x103 + 1;
        MIN_WQE_INLINE_MODE as "ctx.min_wqe_inline_mode": u8 = 0x105 + 3;
        TS_FORMAT as "ctx.ts_format": u8 = 0x11a + 2;
        CQN as "ctx.cqn": u32 = 0x148 + 24;
        TIS_COUNT as "ctx.tis_lst_sz": u16 = 0x200 + 16;
        TIS as "ctx.tis_num_0": u32 = 0x268 + 24;
        WQ as "ctx.wq": Wq = 0x280 + 1536;
    }

    /// Takes an SQ from `SQ_STATE` to `STATE`. Both are a [`WqState`].
    ModifySq[272] = "modify_sq_in" {
        SQ_STATE: u8 = 0x40 + 4;
        SQN: u32 = 0x48 + 24;
        STATE as "ctx.state": u8 = 0x108 + 4;
    }
}

crate::codes::codes! {
    /// The state of an SQ or RQ that belongs to no QP.
    #[allow(missing_docs)]
    WqState {
        Rst = 0,
        Rdy = 1,
        Err = 3,
    }
}

crate::commands! {
    CreateSq -> CreateOut;
    ModifySq -> MboxOut;
}
