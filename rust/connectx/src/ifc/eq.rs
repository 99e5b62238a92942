// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Event queues.

use super::CreateOut;

crate::layouts! {
    /// The context of an EQ.
    Eqc[64] = "eqc" {
        STATUS: u8 = 0x00 + 4;
        EC: bool = 0x0d + 1;
        OI: bool = 0x0e + 1;
        ST: u8 = 0x14 + 4;
        PAGE_OFFSET: u8 = 0x54 + 6;
        LOG_EQ_SIZE: u8 = 0x63 + 5;
        UAR_PAGE: u32 = 0x68 + 24;
        INTR: u16 = 0xb4 + 12;
        LOG_PAGE_SIZE: u8 = 0xc3 + 5;
        CONSUMER_COUNTER: u32 = 0x148 + 24;
        PRODUCER_COUNTER: u32 = 0x168 + 24;
    }

    /// Followed by the PAS: the DMA addresses of the EQ's pages.
    CreateEq[272] = "create_eq_in" {
        CONTEXT as "eq_context_entry": Eqc = 0x80 + 512;
        EVENT_BITMASK: [u8; 32] = 0x2c0 + 256;
    }
}

crate::commands! {
    CreateEq -> CreateOut;
}
