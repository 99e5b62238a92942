// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device memory (MEMIC): memory on the card, which appears in a window of BAR 0.

use super::MboxOut;

crate::layouts! {
    /// Allocates device memory, and places it within a range of the window.
    AllocMemic[32] = "alloc_memic_in" {
        /// Counts from 64 bytes.
        LOG_MEMIC_ADDR_ALIGNMENT: u8 = 0x78 + 8;
        RANGE_START_ADDR: u64 = 0x80 + 64;
        RANGE_SIZE: u32 = 0xc0 + 32;
        MEMIC_SIZE: u32 = 0xe0 + 32;
    }

    /// Where the memory lies in BAR 0.
    AllocMemicOut[16] = "alloc_memic_out" {
        MEMIC_START_ADDR: u64 = 0x40 + 64;
    }

    /// Frees one whole allocation.
    DeallocMemic[32] = "dealloc_memic_in" {
        MEMIC_START_ADDR: u64 = 0x80 + 64;
        MEMIC_SIZE: u32 = 0xc0 + 32;
    }
}

crate::commands! {
    AllocMemic -> AllocMemicOut;
    DeallocMemic -> MboxOut;
}
