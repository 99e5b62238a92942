// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The doorbells in a user access region (UAR), which is a page of BAR 0.

/// Takes eight bytes that arm a CQ.
pub const CQ_ARM: usize = 0x20;
/// Takes an [`EqDoorbell`], and arms the queue.
pub const EQ_ARM: usize = 0x40;
/// The first BlueFlame register. It takes the first eight bytes of the last WQE posted.
pub const SEND: usize = 0x800;

/// The first of the two BlueFlame registers for QPs that are `latency_sensitive`. Two ordinary
/// ones precede it, and none is larger than a quarter of their half of the page.
pub fn fast_path(log_register_size: u8) -> usize {
    SEND + (2 << log_register_size.clamp(3, 9))
}

crate::layouts! {
    /// Tells the card how far an event queue has been read.
    EqDoorbell[4] {
        NUMBER: u32 = 0x00 + 8;
        CONSUMER_INDEX: u32 = 0x08 + 24;
    }
}
