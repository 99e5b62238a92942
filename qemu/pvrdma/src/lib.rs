// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The host adapter that QEMU's pvrdma needs, as a loopback within one guest.
//!
//! QEMU turns the guest's verbs into calls to libibverbs, which `qemu/pvrdma/preload` passes on to here.
//! Only what QEMU uses exists: sends and receives, on RC and UD queue pairs.

#![forbid(unsafe_code)]

mod adapter;
mod host;
mod mad;
mod memory;
mod table;

pub use adapter::{Adapter, Completion, Destination, QpChange, QpSetup, QpState, Request, Status};
pub use host::Host;
pub use mad::Gid;
pub use memory::{Memory, Piece, Region};

/// QEMU passes queue pair numbers on to the guest, which indexes a table of this size with them.
pub const QP_NUMBERS: u32 = 1024;
/// Completion queues are numbered from 1 to this.
pub const MAX_CQS: u32 = 2048;
/// The largest datagram in bytes.
pub const MTU: usize = 1024;
