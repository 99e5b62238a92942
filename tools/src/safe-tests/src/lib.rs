// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests the logic of `rust/io`, `rust/rdma` and the driver on the host.
//!
//! The files under test are compiled as they are. This crate stands in for the `kernel` and `sys`
//! crates that they use, and for their siblings that call the kernel.

#![cfg(test)]

extern crate self as kernel;

#[path = "../../../../rust/rdma/provider/backlog.rs"]
mod backlog;
#[path = "../../../../rust/rdma/umem/blocks.rs"]
mod blocks;
#[path = "../../../../rust/io/dma.rs"]
mod io_dma;
#[path = "../../../../rust/rdma/provider/mcast.rs"]
mod mcast;
#[path = "../../../../rust/io/mmio.rs"]
mod mmio;
#[path = "../../../../drivers/hca/ib/mr/umr/polling.rs"]
mod polling;
#[path = "../../../../rust/io/table.rs"]
mod table;
#[path = "../../../../rust/rdma/provider/ticket.rs"]
mod ticket;

mod fake;
mod tests;

use fake::{kernel_crate::*, pci, Gid};
use ticket::Ticket;
