// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Network interfaces for drivers that forbid `unsafe`.
//!
//! A driver implements [`Driver`] for the state of one interface, registers a [`Kind`], and turns
//! each [`Blank`] into a [`Device`]. A reference to a device holds up its removal, so a driver
//! drops those that it keeps in [`Driver::stop`] or [`Driver::uninit`].

mod blank;
mod device;
mod driver;
pub mod ethtool;
mod kind;
mod list;
mod lookup;
mod napi;
mod pages;
mod queue;
mod skb;
pub mod sysfs;

pub use blank::{Blank, Config};
pub use device::{Device, Features, Name, Namespace, NetDevice, Rtnl, RtnlGuard};
pub use driver::{Driver, Hardware, Statistics};
pub use kind::{Kind, LinkOptions, LinkRequest};
pub use list::PacketList;
pub use napi::{EnabledNapi, Napi, Poll};
pub use pages::{PageChain, PagePool};
pub use queue::TxQueue;
pub use skb::{Fragment, PacketType, Page, Received, Segmentation, SkBuff, MAX_FRAGMENTS};

use kernel::prelude::*;

/// Turns the result of a callback into what C expects.
fn status(result: Result) -> c_int {
    result.map_or_else(|error| error.to_errno(), |()| 0)
}
