// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The formats and arithmetic of ConnectX adapters.
//!
//! Nothing here calls the kernel, so Kbuild compiles it into the driver and cargo tests it.

// Kbuild, which defines `MODULE`, adds `no_std` itself.
#![cfg_attr(not(MODULE), no_std)]
#![forbid(unsafe_code)]

pub mod clock;
pub mod cmd;
mod codes;
pub mod cqe;
pub mod devx;
pub mod eqe;
pub mod fault;
pub mod ifc;
pub mod init_seg;
pub mod layout;
pub mod link_mode;
pub mod mad;
pub mod qp;
pub mod rate;
pub mod signature;
pub mod uar;
pub mod wq;
pub mod wqe;

pub use ifc::Command;
pub use layout::Layout;
