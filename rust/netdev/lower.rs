// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An interface that two drivers share, as with the RDMA core's `rdma_netdev`: this module's has
//! the protocol, and the lower one has the queues.

use crate::{
    device::area,
    ethtool::{self, RingSizes},
    Device, Driver, Stats64, Unregistered,
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Full},
        Arc,
    },
};

/// The lower driver of an interface.
///
/// # Invariants
///
/// `_driver` keeps both tables, and all that they lead to, alive.
pub struct Lower {
    ops: &'static sys::net_device_ops,
    pub(crate) ethtool: &'static sys::ethtool_ops,
    /// What the interface answers `ethtool` with.
    merged: sys::ethtool_ops,
    own_ethtool: *const sys::ethtool_ops,
    is_initialised: AtomicFlag,
    _driver: Arc<dyn Send + Sync>,
}

// SAFETY: The tables do not change.
unsafe impl Send for Lower {}
// SAFETY: As above.
unsafe impl Sync for Lower {}

impl Lower {
    /// How many bytes at the start of the private area are the lower driver's.
    pub const AREA: usize = 512;

    /// Has the lower driver let go of the hardware, if it has not.
    ///
    /// # Safety
    ///
    /// `raw` must be the interface.
    pub(crate) unsafe fn uninit(&self, raw: *mut sys::net_device) {
        if let Some(uninit) =
            (self.ops.ndo_uninit).filter(|_| self.is_initialised.xchg(false, Full))
        {
            // SAFETY: The caller's promise, and it has been initialised.
            unsafe { uninit(raw) }
        }
    }

    /// # Safety
    ///
    /// `raw` must have been allocated for `T`, and nothing else may use it.
    pub(crate) unsafe fn release<T>(raw: *mut sys::net_device) {
        // SAFETY: The caller's promises.
        unsafe {
            if let Some(lower) = (*area::<T>(raw)).lower.take() {
                lower.uninit(raw);
                (*raw).ethtool_ops = lower.own_ethtool;
            }
        }
    }
}

impl<T: Driver> Unregistered<'_, T> {
    /// Lets `setup` give the interface a lower driver, and initialises that with these rings.
    /// Returns the hardware address as that leaves it.
    ///
    /// # Safety
    ///
    /// If `setup` succeeds, it must have replaced `netdev_ops` and `ethtool_ops` with tables that
    /// `driver` keeps valid. They must use at most [`Lower::AREA`] private bytes, need no destructor,
    /// and bear `ndo_open` and `ndo_stop` from any task, in any order and even after `ndo_uninit`.
    pub unsafe fn lend(
        &mut self,
        driver: Arc<dyn Send + Sync>,
        rings: RingSizes,
        setup: impl FnOnce(*mut sys::net_device) -> Result,
    ) -> Result<T::Address> {
        let (raw, place) = (self.raw, KBox::new_uninit(GFP_KERNEL)?);
        // SAFETY: The device is ours alone, and the caller vouches for the tables. The merged one
        // stays in its box until `release`.
        unsafe {
            if (*area::<T>(raw)).lower.is_some() {
                return Err(EBUSY);
            }
            let (own_ops, own_ethtool) = ((*raw).netdev_ops, (*raw).ethtool_ops);
            let result = setup(raw);
            let (ops, theirs) = (&*(*raw).netdev_ops, &*(*raw).ethtool_ops);
            ((*raw).netdev_ops, (*raw).ethtool_ops) = (own_ops, own_ethtool);
            result?;
            ops.ndo_init.map_or(Ok(()), |init| to_result(init(raw)))?;
            let lower = Lower {
                ops,
                ethtool: theirs,
                merged: ethtool::merge(&*own_ethtool, theirs),
                own_ethtool,
                is_initialised: AtomicFlag::new(true),
                _driver: driver,
            };
            (*raw).ethtool_ops = &(*area::<T>(raw))
                .lower
                .insert(KBox::write(place, lower))
                .merged;
            ethtool::resize_rings(raw, theirs, rings)?;
            Ok((*raw).dev_addr.cast::<T::Address>().read_unaligned())
        }
    }
}

impl<T: Driver> Device<T> {
    /// Starts the lower driver's queues. Sleeps.
    pub fn open_lower(&self) -> Result {
        let open = self.lower().and_then(|lower| lower.ops.ndo_open);
        // SAFETY: The promise made to `lend`.
        to_result(unsafe { open.ok_or(ENODEV)?(self.as_raw()) })
    }

    /// Stops them, if they run, and sleeps until each transmission under way has ended.
    pub fn stop_lower(&self) {
        if let Some(stop) = self.lower().and_then(|lower| lower.ops.ndo_stop) {
            // SAFETY: The promise made to `lend`.
            unsafe {
                stop(self.as_raw());
                sys::synchronize_net();
            }
        }
    }

    /// What the lower driver has counted.
    pub fn lower_stats64(&self) -> Stats64 {
        let mut raw = sys::rtnl_link_stats64::default();
        if let Some(get) = self.lower().and_then(|lower| lower.ops.ndo_get_stats64) {
            // SAFETY: The promise made to `lend`.
            unsafe { get(self.as_raw(), &mut raw) };
        }
        Stats64::from_raw(&raw)
    }
}
