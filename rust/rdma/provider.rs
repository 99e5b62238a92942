// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The provider side: a driver implements one trait for each kind of verbs object.
//!
//! An object is a Rust value. Creating one returns it, and the core's destroy drops it, so
//! destroying never fails. Methods may sleep unless they say otherwise, and may run concurrently.
//! A kind that a device lacks is [`Unsupported`].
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
mod cq;
pub(crate) mod device;
mod events;
mod mcast;
mod mr;
pub(crate) mod object;
pub(crate) mod pd;
mod qp;
pub(crate) mod registration;
mod roce;
mod srq;
mod sysfs;
mod ticket;
mod wr;

pub use ah::Ah;
pub use backlog::Backlog;
pub use counters::CounterSet;
pub use cq::{Cq, CqInitAttr, Wc, WcArray};
pub use device::{DeviceOps, Identity, LinkLayer, MadOutcome, MadRequest, PortImmutable};
pub use events::{CqEvents, PortEvents, SrqEvents};
pub use mr::{Mr, MrRange, MrType, Mw};
pub use pd::{Pd, Xrcd};
pub use qp::{Qp, QpHandle, QpInitAttr};
pub use registration::Registration;
pub use srq::{Srq, SrqAttr, SrqInitAttr};
pub use sysfs::SysfsFile;
pub use ticket::Ticket;
pub use wr::{RecvWr, RecvWrList, RegWr, RemoteAddr, SendWr, SendWrList, Sge, UdWr, WrOp};

/// Stands for a kind of object that a device lacks. Creating one fails with `EOPNOTSUPP`.
pub enum Unsupported {}
