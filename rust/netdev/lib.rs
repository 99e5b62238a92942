// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Network interfaces for drivers that forbid `unsafe`.
//!
//! A driver implements [`Driver`] for the private data of one interface, registers a [`LinkKind`],
//! and turns each [`Unregistered`] into a [`Device`]. A reference to a device holds up its removal,
//! so a driver drops those that it keeps in [`NetDeviceOps::stop`] or [`NetDeviceOps::uninit`].
//!
//! The tables of operations ([`NetDeviceOps`], [`LinkOps`], [`NapiOps`] and
//! [`EthtoolOps`](ethtool::EthtoolOps)) are traits apart from [`Driver`]. So they can call code
//! that uses the private data, without that data depending on them in turn.

mod device;
mod driver;
pub mod ethtool;
mod features;
mod link;
mod lookup;
mod napi;
mod ops;
mod page_pool;
mod rtnl;
mod skb;
mod skb_list;
pub mod sysfs;
mod tx_queue;
mod unregistered;

pub use device::{Device, Name, Namespace, NetDevice};
pub use driver::{Driver, Hardware};
pub use features::Features;
pub use link::{LinkKind, LinkOps, LinkOptions, LinkRequest};
pub use napi::{EnabledNapi, Napi, NapiOps, NapiPoll};
pub use ops::{NetDeviceOps, Stats64};
pub use page_pool::{PageChain, PagePool};
pub use rtnl::{Rtnl, RtnlGuard};
pub use skb::{Gso, PacketType, Page, RxSkb, SkBuff, SkbFrag, MAX_SKB_FRAGS};
pub use skb_list::SkbList;
pub use tx_queue::TxQueue;
pub use unregistered::{DeviceConfig, Unregistered};

use kernel::prelude::*;

/// Turns the result of a callback into what C expects.
fn status(result: Result) -> c_int {
    result.map_or_else(|error| error.to_errno(), |()| 0)
}
