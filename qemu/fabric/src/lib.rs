// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A model of an InfiniBand subnet: packets, cables, switches and management agents.
//!
//! A [`Fabric`] is a state machine without threads. It carries a packet by the tables that the
//! subnet manager (SM) wrote, and leaves it in the queue of the adapter that it reaches. What lies
//! above the link layer belongs to the card model. Adapters in Ethernet mode share one Ethernet
//! switch instead.

#![forbid(unsafe_code)]

mod arbiter;
mod fabric;
mod lan;
pub mod link;
mod loss;
mod mad;
mod node;
mod noise;
mod packet;
mod pcap;
mod port;
mod route;
mod router;
mod switch;
pub mod topology;
mod wire;

pub use fabric::{CableError, Fabric};
pub use lan::{Arrival, LanPort};
pub use loss::Loss;
pub use mad::{LocalMad, Mad, MAD_SIZE};
pub use node::{AdapterConfig, Agents, Identity, NodeId, PortId};
pub use noise::Noise;
pub use packet::*;
pub use pcap::Capture;
pub use port::*;
pub use wire::{Flow, Picoseconds};

/// In the unit of [`Fabric::set_host_time`].
const SECOND: u64 = 1_000_000_000;
