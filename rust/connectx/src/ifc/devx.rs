// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! User contexts and umems, with which the firmware can take commands that a process has written.
//!
//! A queue in a umem has no PAS. Its command names the umem and an offset in it, and `dbr_addr`
//! is an offset too.

use super::{Cqc, CreateCq, CreateOut, Qpc};
use crate::layout::Field;

/// The uid of an EQ or a Q counter that the queues of every user context may name.
pub const SHARED_UID: u16 = 0xffff;

crate::layouts! {
    /// Makes a user context, whose number is its uid.
    CreateUctx[64] = "create_uctx_in" {
        CAP as "uctx.cap": u32 = 0x80 + 32;
    }

    /// Followed by the umem's MTT.
    CreateUmem[48] = "create_umem_in" {
        /// Counted from 4 KiB.
        LOG_PAGE_SIZE as "umem.log_page_size": u8 = 0x11b + 5;
        /// In bytes.
        PAGE_OFFSET as "umem.page_offset": u32 = 0x120 + 32;
        NUM_OF_MTT as "umem.num_of_mtt": u64 = 0x140 + 64;
    }

    /// Asks whether the ports are bonded.
    QueryLag[16] = "query_lag_in" {
        OP_MOD: u16 = 0x30 + 16;
    }

    /// A `LAG_STATE` of 0 says that they are not.
    QueryLagOut[16] = "query_lag_out" {
        LAG_STATE as "ctx.lag_state": u8 = 0x5d + 3;
    }
}

crate::commands! {
    CreateUctx -> CreateOut;
    CreateUmem -> CreateOut;
    QueryLag -> QueryLagOut;
}

// The kernel's header calls these bits reserved. They are where UCX and NCCL put them.

#[allow(missing_docs)]
impl Cqc {
    pub const DBR_UMEM_ID: Field<Self, u32> = Field::new(0x20, 32);
}

#[allow(missing_docs)]
impl CreateCq {
    pub const CQ_UMEM_OFFSET: Field<Self, u64> = Field::new(0x280, 64);
    pub const CQ_UMEM_ID: Field<Self, u32> = Field::new(0x2c0, 32);
}

#[allow(missing_docs)]
impl Qpc {
    pub const DBR_UMEM_ID: Field<Self, u32> = Field::new(0x720, 32);
}
