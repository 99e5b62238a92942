// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Safe provider and consumer sides of the RDMA core.
//!
//! The root has the values that both sides exchange with the core. A module compiles either side,
//! or both, as its features in `Kbuild` say.

#[macro_use]
mod macros;

mod address;
mod attributes;
mod completion;
#[cfg(consumer)]
pub mod consumer;
mod event;
#[cfg(provider)]
pub mod provider;
mod qp_attr;
#[cfg(provider)]
mod scatterlist;
#[cfg(provider)]
pub mod umem;
#[cfg(provider)]
pub mod uverbs;

pub use address::{AhAttr, Gid, GlobalRoute, Mtu};
pub use attributes::{
    DeviceAttr, DeviceCaps, KernelCaps, OdpCaps, OdpOperations, PortAttr, PortState, SigGuardCaps,
    SigProtCaps, TmCaps,
};
pub use completion::{SendFlags, WcFlags, WcOpcode, WcStatus};
pub use event::Event;
pub use qp_attr::{
    Access, AltPath, MigState, QpAttr, QpAttrMask, QpCaps, QpCreateFlags, QpState, QpType,
};
