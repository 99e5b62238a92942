// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Frames: the queues and the steering that Ethernet and enhanced IPoIB share.
//!
//! A frame leaves through an SQ as what its TIS says. One that arrives passes the flow tables to
//! a TIR, whose hash picks an RQ from its RQT.

mod eth_port;
mod flow_table;
mod headers;
mod nic_vport;
pub mod offload;
mod registers;
mod rq;
mod sq;
mod tir;

use super::cmd::Commands;
pub use eth_port::EthPort;
pub use flow_table::FlowTable;
pub use headers::Framing;
pub use rq::{Received, Rq, Rqt};
pub use sq::Sq;
pub use tir::{Tir, Tis};

pub const FLOW_TABLE_COMMANDS: Commands = flow_table::COMMANDS;
pub const NIC_VPORT_COMMANDS: Commands = nic_vport::COMMANDS;
pub const RQ_COMMANDS: Commands = rq::COMMANDS;
pub const SQ_COMMANDS: Commands = sq::COMMANDS;
pub const TIR_COMMANDS: Commands = tir::COMMANDS;
