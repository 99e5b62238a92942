// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A model of an InfiniBand subnet: packets, cables, switches and management agents.
//!
//! A [`Fabric`] is a state machine without threads or clock. [`Fabric::send`] carries a packet
//! all the way, by the tables that the subnet manager wrote, and leaves it in the queue of the
//! adapter that it reaches. What lies above the link layer belongs to the card model.

#![forbid(unsafe_code)]

mod fabric;
mod mad;
mod node;
mod noise;
mod packet;
mod pcap;
mod port;
mod route;
mod switch;

pub use fabric::{CableError, Fabric};
pub use mad::{LocalMad, Mad, MAD_SIZE};
pub use node::{AdapterConfig, Agents, Identity, NodeId, PortId};
pub use noise::Noise;
pub use packet::*;
pub use pcap::Capture;
pub use port::*;
pub use route::Delivery;
