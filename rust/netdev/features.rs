// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `netdev_features_t`. Each constant is the `NETIF_F_` flag of its name.

use core::ops::BitOr;

/// A set of offloads.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Features(pub(crate) u64);

impl Features {
    /// Scatter-gather: packets with fragments.
    pub const SG: Self = Self(sys::RS_NETIF_F_SG);
    /// TCP and UDP checksums of IPv4 packets that are sent.
    pub const IP_CSUM: Self = Self(sys::RS_NETIF_F_IP_CSUM);
    /// The same for IPv6 packets without extension headers.
    pub const IPV6_CSUM: Self = Self(sys::RS_NETIF_F_IPV6_CSUM);
    /// The hardware's hash of packets that arrive.
    pub const RXHASH: Self = Self(sys::RS_NETIF_F_RXHASH);
    /// Checksums of packets that arrive.
    pub const RXCSUM: Self = Self(sys::RS_NETIF_F_RXCSUM);
    /// TCP segmentation for IPv4.
    pub const TSO: Self = Self(sys::RS_NETIF_F_TSO);
    /// TCP segmentation for IPv6.
    pub const TSO6: Self = Self(sys::RS_NETIF_F_TSO6);

    /// The flags, for C.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// Tells whether all of `other` are in the set.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// The set less `other`.
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The set if `condition` holds, and otherwise none.
    pub fn when(self, condition: bool) -> Self {
        Self(if condition { self.0 } else { 0 })
    }
}

impl BitOr for Features {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
