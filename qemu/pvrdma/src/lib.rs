// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The host adapter that QEMU's pvrdma needs, as a loopback within one guest.
//!
//! QEMU turns the guest's verbs into calls to libibverbs, which `preload` passes on to here.
//! Only what QEMU uses exists: sends and receives, on RC and UD QPs.

#![forbid(unsafe_code)]

mod adapter;
mod host;
mod mad;
mod mr;
mod table;

pub use adapter::{
    Adapter, QpChange, QpSetup, QpState, UdDestination, WcStatus, WorkCompletion, WorkRequest,
};
pub use host::Host;
pub use mad::Gid;
pub use mr::{Memory, MemoryRegion, Sge};

/// QEMU passes QPNs on to the guest, which indexes a table of this size with them.
pub const QP_NUMBERS: u32 = 1024;
/// CQs are numbered from 1 to this.
pub const MAX_CQS: u32 = 2048;
/// The largest datagram in bytes.
pub const MTU: usize = 1024;
