// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Why a packet was not sent.

use netdev::SkBuff;

pub(crate) enum TxError {
    /// It is longer than this MTU, which its sender is to be told.
    TooBig(SkBuff, u32),
    Malformed,
    /// Its ring is stopped. Or its connection is gone or on another ring, and it is too long for
    /// UD.
    Disconnected,
    /// Its connection's backlog is full.
    Congested,
    /// No WR could be made of it.
    Failed,
}
