// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the contexts of RQs and SQs share.

use crate::core::WqMemory;
use connectx::{ifc::Wq, wq::WqSize, Layout};

/// The context of a WQ whose WQEs are used in order.
pub(super) fn cyclic(size: WqSize, memory: &WqMemory) -> Wq {
    const CYCLIC: u8 = 1;
    Wq::ZERO
        .with(Wq::WQ_TYPE, CYCLIC)
        .with(Wq::DBR_ADDR, memory.dbr_addr())
        .with(Wq::LOG_WQ_STRIDE, size.log_stride)
        .with(Wq::LOG_WQ_PG_SZ, memory.paging.log_page_size)
        .with(Wq::LOG_WQ_SZ, size.log_size)
}

/// A card that has a real-time clock may have no other.
pub(super) fn ts_format(capability: u8) -> u8 {
    const REAL_TIME: u8 = 2;
    capability.min(1) * REAL_TIME
}
