// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The targets of the dynamically connected transport (DCTs). An initiator (DCI) is a QP.

use super::CreateOut;

crate::layouts! {
    /// The context of a DCT.
    Dctc[64] = "dctc" {
        STATE: u8 = 0x04 + 4;
        USER_INDEX: u32 = 0x28 + 24;
        CQN: u32 = 0x48 + 24;
        COUNTER_SET_ID: u8 = 0x60 + 8;
        ATOMIC_MODE: u8 = 0x68 + 4;
        RRE: bool = 0x6c + 1;
        RWE: bool = 0x6d + 1;
        RAE: bool = 0x6e + 1;
        CS_RES: u8 = 0x88 + 8;
        MIN_RNR_NAK: u8 = 0x93 + 5;
        SRQN_XRQN: u32 = 0xa8 + 24;
        PD: u32 = 0xc8 + 24;
        TCLASS: u8 = 0xe0 + 8;
        FLOW_LABEL: u32 = 0xec + 20;
        DC_ACCESS_KEY: u64 = 0x100 + 64;
        MTU: u8 = 0x145 + 3;
        PORT: u8 = 0x148 + 8;
        PKEY_INDEX: u16 = 0x150 + 16;
        MY_ADDR_INDEX: u8 = 0x168 + 8;
        HOP_LIMIT: u8 = 0x178 + 8;
        DC_ACCESS_KEY_VIOLATION_COUNT: u32 = 0x180 + 32;
        ETH_PRIO: u8 = 0x1b5 + 3;
    }

    /// Makes a DCT, which takes requests at once.
    CreateDct[128] = "create_dct_in" {
        CONTEXT as "dct_context_entry": Dctc = 0x80 + 512;
    }

    /// Reads a context.
    QueryDct[16] = "query_dct_in" {
        DCTN: u32 = 0x48 + 24;
    }

    /// A context as the card holds it.
    QueryDctOut[128] = "query_dct_out" {
        CONTEXT as "dct_context_entry": Dctc = 0x80 + 512;
    }
}

crate::commands! {
    CreateDct -> CreateOut;
    QueryDct -> QueryDctOut;
}

impl Dctc {
    /// The [`Dctc::STATE`] in which it takes requests.
    pub const ACTIVE: u8 = 0;
    /// The state after `DRAIN_DCT`.
    pub const DRAINING: u8 = 1;
    /// The state that an event announces, and the only one in which it can be destroyed.
    pub const DRAINED: u8 = 2;
}
