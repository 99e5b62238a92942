// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the crate knows of a driver's private data.

use crate::NetDevice;
use kernel::prelude::*;
use zerocopy::Immutable;

/// What all interfaces of a driver have in common.
pub struct Hardware {
    /// The `ARPHRD_` number.
    pub arphrd: u16,
    /// The length of what [`create_header`](crate::NetDeviceOps::create_header) writes.
    pub hard_header_len: u8,
    /// The least MTU.
    pub min_mtu: u32,
    /// The greatest MTU in any mode.
    pub max_mtu: u32,
    /// How many queues an interface can have in each direction.
    pub max_queues: u32,
    /// How long a queue may stay stopped before [`tx_timeout`](crate::NetDeviceOps::tx_timeout).
    pub watchdog_ms: u32,
}

/// A driver's private data for one interface, as `netdev_priv()` gives it in C.
pub trait Driver: Send + Sync + Sized + 'static {
    /// A hardware address of at most 32 bytes.
    type Address: FromBytes + IntoBytes + Immutable;

    /// The facts that do not vary.
    const HARDWARE: Hardware;

    /// The interface that this one was made from. Netlink can delete only those that have one.
    fn iflink(&self) -> Option<&NetDevice> {
        None
    }
}
