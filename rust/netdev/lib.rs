// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Network interfaces for drivers that forbid `unsafe`.
//!
//! A driver implements [`Driver`] for the private data of one interface, registers a [`LinkKind`],
//! and turns each [`Unregistered`] into a [`Device`]. An Ethernet interface needs no kind. A
//! reference to a device holds up its removal, so a driver drops those that it keeps in
//! [`NetDeviceOps::stop`] or [`NetDeviceOps::uninit`].
//!
//! The tables of operations ([`NetDeviceOps`], [`LinkOps`] and
//! [`EthtoolOps`](ethtool::EthtoolOps)) are traits apart from [`Driver`]. So they can call code
//! that uses the private data, without that data depending on them in turn.

#[cfg(all(pci, CONFIG_DCB))]
mod dcb;
mod device;
mod driver;
#[cfg(pci)]
pub mod ethernet;
pub mod ethtool;
mod features;
mod link;
mod lookup;
mod lower;
mod napi;
mod ops;
mod page_pool;
mod rtnl;
mod skb;
mod skb_list;
pub mod sysfs;
#[cfg(pci)]
mod tx_fifo;
mod tx_queue;
mod unregistered;
mod vf;

pub use device::{Device, Name, Namespace, NetDevice};
pub use driver::{Driver, Hardware};
pub use features::Features;
pub use link::{LinkKind, LinkOps, LinkOptions, LinkRequest};
pub use lower::{DetachFn, Lower};
pub use napi::{EnabledNapi, Napi, NapiPoll, Poller};
pub use ops::{NetDeviceOps, RxMode, Stats64};
pub use page_pool::{PageChain, PagePool};
pub use rtnl::{Rtnl, RtnlGuard};
pub use skb::{Gso, PacketType, Page, RxSkb, SkBuff, SkbFrag, MAX_SKB_FRAGS};
pub use skb_list::SkbList;
#[cfg(pci)]
pub use tx_fifo::TxFifo;
pub use tx_queue::{TxClaims, TxQueue, TxQueues, MAX_TX_QUEUES};
pub use unregistered::{DeviceConfig, Unregistered};
pub use vf::{VfConfig, VfLinkState, VfSetting};

use kernel::prelude::*;

/// Turns the result of a callback into what C expects.
fn status(result: Result) -> c_int {
    result.map_or_else(|error| error.to_errno(), |()| 0)
}
