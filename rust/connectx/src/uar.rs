// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The doorbells in a user access region (UAR), which is a page of BAR 0.

/// Takes eight bytes that arm a CQ.
pub const CQ_DOORBELL: usize = 0x20;
/// Takes an [`EqDoorbell`], and arms the EQ.
pub const EQ_DOORBELL_ARM: usize = 0x40;
/// The first BlueFlame register. It takes the first eight bytes of the last WQE posted.
pub const BF_OFFSET: usize = 0x800;

/// The first of the two BlueFlame registers for QPs that are `latency_sensitive`. Two ordinary
/// ones precede it, and none is larger than a quarter of their half of the page.
pub fn fast_path_bfreg(log_bf_reg_size: u8) -> usize {
    BF_OFFSET + (2 << log_bf_reg_size.clamp(3, 9))
}

crate::layouts! {
    /// Tells the card how far an EQ has been read.
    EqDoorbell[4] {
        EQN: u32 = 0x00 + 8;
        CONS_INDEX: u32 = 0x08 + 24;
    }
}
