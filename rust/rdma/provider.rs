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

mod address_handle;
mod backlog;
mod context;
mod counters;
mod cq;
mod device;
mod domain;
mod events;
mod groups;
pub mod ioctl;
mod mr;
mod object;
mod qp;
mod registration;
mod request;
mod roce;
mod srq;
mod sysfs;
mod ticket;
mod umem;

pub use address_handle::AddressHandle;
pub use backlog::Backlog;
pub use context::{Context, MapRequest, Udata, User};
pub use counters::CounterSet;
pub use cq::{Completion, Completions, Cq, CqRequest};
pub use device::{Device, Identity, Link, MadOutcome, MadRequest, PortConstants};
pub use domain::{Pd, Xrcd};
pub use events::{CqEvents, PortEvents, SrqEvents};
pub use mr::{FastLayout, Mr, Region, Window};
pub use qp::{Qp, QpHandle, QpRequest};
pub use registration::Registration;
pub use request::{
    Destination, FastRegistration, Operation, Piece, ReceiveRequest, ReceiveRequests, Remote,
    SendRequest, SendRequests,
};
pub use srq::{Srq, SrqAttr, SrqRequest};
pub use sysfs::SysfsFile;
pub use ticket::Ticket;
pub use umem::Umem;

/// Stands for a kind of object that a device lacks. Creating one fails with `EOPNOTSUPP`.
pub enum Unsupported {}
