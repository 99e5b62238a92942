// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A model of the ConnectX-4 InfiniBand adapter.
//!
//! [`Model`] is a state machine with no threads and no clock. [`server`] puts it behind QEMU.

#![forbid(unsafe_code)]

mod card;
pub mod control;
pub mod dma;
mod model;
mod pci;
mod profile;
pub mod server;
mod vsc;

pub use card::{Card, Time};
pub use model::Model;
pub use profile::{Profile, TOTAL_VFS};
