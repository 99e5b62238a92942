// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `ethtool -x` and `-X`: receive side scaling (RSS).

use super::{EthtoolOps, Locator, Opaque};
use crate::status;
use kernel::prelude::*;

/// The key of the Toeplitz hash, and the receive queue for each value of its low bits.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Rss {
    pub key: [u8; Self::KEY_SIZE],
    pub table: [u8; Self::TABLE_SIZE],
}

impl Rss {
    /// The bytes of the key.
    pub const KEY_SIZE: usize = 40;
    /// The entries of the table.
    pub const TABLE_SIZE: usize = 256;

    /// Has the host's key, and uses `queues` evenly.
    pub fn new(queues: u32) -> Self {
        let mut key = [0; Self::KEY_SIZE];
        // SAFETY: The call fills that many bytes.
        unsafe { sys::netdev_rss_key_fill(key.as_mut_ptr().cast(), key.len()) };
        let table = core::array::from_fn(|index| (index as u32 % queues.max(1)) as u8);
        Self { key, table }
    }
}

/// For a driver with combined channels.
pub trait RssOps<T>: EthtoolOps<T> {
    /// The settings in force.
    fn get_rxfh(data: &T) -> Rss;

    /// Changes them. The core has checked that the table names only queues in use.
    fn set_rxfh(data: &T, rss: &Rss) -> Result;
}

/// Adds the entry points for `O`.
pub const fn with_rss<L: Locator, O: RssOps<L::Data>>(table: sys::ethtool_ops) -> sys::ethtool_ops {
    sys::ethtool_ops {
        get_rx_ring_count: Some(get_rx_ring_count),
        get_rxfh_key_size: Some(constant::<{ Rss::KEY_SIZE }>),
        get_rxfh_indir_size: Some(constant::<{ Rss::TABLE_SIZE }>),
        get_rxfh: Some(get_rxfh::<L, O>),
        set_rxfh: Some(set_rxfh::<L, O>),
        ..table
    }
}

extern "C" fn constant<const VALUE: usize>(_: *mut Opaque) -> u32 {
    VALUE as u32
}

unsafe extern "C" fn get_rx_ring_count(raw: *mut Opaque) -> u32 {
    // SAFETY: The callback contract.
    unsafe { (*raw.cast::<sys::net_device>()).real_num_rx_queues }
}

unsafe extern "C" fn get_rxfh<L: Locator, O: RssOps<L::Data>>(
    raw: *mut Opaque,
    out: *mut sys::ethtool_rxfh_param,
) -> c_int {
    // SAFETY: The callback contract. Each buffer is null, or has the size that the table gives.
    unsafe {
        let rss = O::get_rxfh(L::data(raw));
        (*out).hfunc = sys::RS_RSS_HASH_TOP;
        if let Some(key) = (*out).key.cast::<[u8; Rss::KEY_SIZE]>().as_mut() {
            *key = rss.key;
        }
        if let Some(table) = (*out).indir.cast::<[u32; Rss::TABLE_SIZE]>().as_mut() {
            table
                .iter_mut()
                .zip(rss.table)
                .for_each(|(to, from)| *to = from.into());
        }
    }
    0
}

unsafe extern "C" fn set_rxfh<L: Locator, O: RssOps<L::Data>>(
    raw: *mut Opaque,
    new: *mut sys::ethtool_rxfh_param,
    _: *mut sys::netlink_ext_ack,
) -> c_int {
    // SAFETY: As for `get_rxfh`.
    let (data, function, key, table) = unsafe {
        (
            L::data(raw),
            (*new).hfunc,
            (*new).key.cast::<[u8; Rss::KEY_SIZE]>().as_ref(),
            (*new).indir.cast::<[u32; Rss::TABLE_SIZE]>().as_ref(),
        )
    };
    if function & !sys::RS_RSS_HASH_TOP != 0 {
        return EOPNOTSUPP.to_errno();
    }
    let mut rss = O::get_rxfh(data);
    rss.key = key.copied().unwrap_or(rss.key);
    for (to, &from) in rss.table.iter_mut().zip(table.into_iter().flatten()) {
        *to = from as u8;
    }
    status(O::set_rxfh(data, &rss))
}
