// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An interface that two drivers share, as with the RDMA core's `rdma_netdev`: this module's has
//! the protocol, and the lower one has the queues.

use crate::{
    device::area,
    ethtool::{self, RingSizes},
    Device, Driver, Rtnl, Stats64, Unregistered,
};
use core::cell::Cell;
use kernel::{error::to_result, prelude::*, sync::Arc};

/// Has a lower driver let go of its hardware, until its next `ndo_init`.
pub type DetachFn = unsafe extern "C" fn(*mut sys::net_device);

/// Keeps the hardware there that a lower driver uses.
type HardwareHold = Arc<dyn Send + Sync>;

/// The lower driver of an interface. It can outlast its hardware, and be given that anew.
///
/// # Invariants
///
/// The lower driver has had an `ndo_init` and no `ndo_uninit`, so its functions can be called. It
/// uses hardware only while there is a `hardware`.
pub struct Lower {
    ops: &'static sys::net_device_ops,
    pub(crate) ethtool: &'static sys::ethtool_ops,
    /// What the interface answers `ethtool` with.
    merged: sys::ethtool_ops,
    own_ethtool: *const sys::ethtool_ops,
    detach: DetachFn,
    hardware: Cell<Option<HardwareHold>>,
}

// SAFETY: The tables do not change, and `hardware` is used only under the RTNL or by the last owner.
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
    /// `raw` must be the interface. The RTNL must be held, unless nothing else uses that.
    pub(crate) unsafe fn detach(&self, raw: *mut sys::net_device) {
        if let Some(_hardware) = self.hardware.take() {
            // SAFETY: The caller's promise, and the invariant.
            unsafe { (self.detach)(raw) }
        }
    }

    /// # Safety
    ///
    /// `raw` must have been allocated for `T`, and nothing else may use it.
    pub(crate) unsafe fn release<T>(raw: *mut sys::net_device) {
        // SAFETY: The caller's promises.
        unsafe {
            if let Some(lower) = (*area::<T>(raw)).lower.take() {
                lower.detach(raw);
                (*raw).ethtool_ops = lower.own_ethtool;
                if let Some(uninit) = lower.ops.ndo_uninit {
                    uninit(raw);
                }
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
    /// If `setup` succeeds, it must have replaced `netdev_ops` and `ethtool_ops`. Those tables and
    /// its result must stay valid from the first `ndo_init` to `ndo_uninit`, and need `hardware` only
    /// from an `ndo_init` to the next detachment. They must use at most [`Lower::AREA`] private bytes,
    /// need no destructor, and bear `ndo_open` and `ndo_stop` from any task and in any order.
    pub unsafe fn lend(
        &mut self,
        hardware: HardwareHold,
        rings: RingSizes,
        setup: impl FnOnce(*mut sys::net_device) -> Result<DetachFn>,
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
            let detach = result?;
            to_result(ops.ndo_init.ok_or(EOPNOTSUPP)?(raw))?;
            let lower = Lower {
                ops,
                ethtool: theirs,
                merged: ethtool::merge(&*own_ethtool, theirs),
                own_ethtool,
                detach,
                hardware: Cell::new(Some(hardware)),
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
    /// Takes the hardware from the lower driver, if there is one. That keeps its settings.
    pub fn detach_lower(&self, _: &Rtnl) {
        if let Some(lower) = self.lower() {
            // SAFETY: It is this interface's, and the RTNL is held.
            unsafe { lower.detach(self.as_raw()) }
        }
    }

    /// Gives the lower driver other hardware, which `setup` names to it. Returns the hardware
    /// address that it then wants, and leaves the interface's as it is.
    ///
    /// # Safety
    ///
    /// If `setup` succeeds, the lower driver must be ready for an `ndo_init` that uses `hardware`.
    pub unsafe fn attach_lower(
        &self,
        hardware: HardwareHold,
        rtnl: &Rtnl,
        setup: impl FnOnce(*mut sys::net_device) -> Result,
    ) -> Result<T::Address> {
        let lower = self.lower().filter(|_| self.is_registered(rtnl));
        let (lower, raw) = (lower.ok_or(ENODEV)?, self.as_raw());
        // SAFETY: The caller's promise. Whoever changes the address holds the RTNL.
        unsafe {
            let address = || (*raw).dev_addr.cast::<T::Address>().read_unaligned();
            let old = address();
            lower.detach(raw);
            setup(raw)?;
            to_result(lower.ops.ndo_init.ok_or(EOPNOTSUPP)?(raw))?;
            lower.hardware.set(Some(hardware));
            let new = address();
            sys::dev_addr_mod(raw, 0, old.as_bytes().as_ptr().cast(), size_of_val(&old));
            Ok(new)
        }
    }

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
