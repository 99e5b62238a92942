// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The provider side: a driver implements one trait for each kind of verbs object.
//!
//! An object is a Rust value, which is built in place behind the core's structure and stays pinned
//! there. The core's destroy drops it, so destroying never fails. A driver that needs no pinning
//! may declare its constructors to return `Result<Self>`, under `allow(refining_impl_trait)`.
//!
//! Methods have the names of `ib_device_ops`. They may sleep unless they say otherwise, and may run
//! concurrently. A kind that a device lacks is [`Unsupported`].
//!
//! # Safety
//!
//! Every `extern "C"` function here may be called by the RDMA core alone, as the operation of
//! that name of a device registered for `D`. The comments call that the *callback contract*: each
//! pointer is valid for the call unless the operation allows null, each object belongs to that
//! device and was created successfully, and no other call uses an object while it is destroyed.

#![allow(clippy::missing_safety_doc)]

mod ah;
mod backlog;
mod counters;
pub(crate) mod cq;
pub(crate) mod device;
pub(crate) mod dm;
mod events;
mod frmr;
mod integrity;
#[cfg(rdma_netdev)]
mod ipoib;
mod mcast;
pub(crate) mod mr;
pub(crate) mod object;
mod odp;
pub(crate) mod pd;
pub(crate) mod qp;
pub(crate) mod registration;
mod roce;
pub(crate) mod srq;
mod sysfs;
mod ticket;
#[cfg(rdma_netdev)]
mod vf;
mod wr;

pub use ah::Ah;
pub use backlog::Backlog;
pub use counters::CounterSet;
pub use cq::{Cq, CqInitAttr, NetworkType, Wc, WcArray};
pub use device::{DeviceOps, Identity, LinkLayer, MadOutcome, MadRequest, PortImmutable};
pub use dm::Dm;
pub use events::{CqEvents, PortEvents, SrqEvents};
pub use frmr::{Frmr, FrmrKey, FrmrOps, FrmrPools};
pub use integrity::{SigAttrs, SigErr, SigErrType, T10Dif};
#[cfg(rdma_netdev)]
pub use ipoib::{IpoibNetdev, IpoibParams};
pub use mr::{Mr, MrRange, MrType, Mw};
pub use odp::{Advice, OdpStats};
pub use pd::{Pd, Xrcd};
pub use qp::{Qp, QpHandle, QpInitAttr};
pub use registration::Registration;
pub use roce::{udp_sport, GidAttr, GidType};
pub use srq::{Srq, SrqAttr, SrqInitAttr, SrqType};
pub use sysfs::SysfsFile;
pub use ticket::Ticket;
#[cfg(rdma_netdev)]
pub use vf::VfOps;
pub use wr::{RecvWr, RecvWrList, RegWr, RemoteAddr, SendWr, SendWrList, Sge, UdWr, WrOp};

/// Stands for a kind of object that a device lacks. Creating one fails with `EOPNOTSUPP`.
pub enum Unsupported {}
