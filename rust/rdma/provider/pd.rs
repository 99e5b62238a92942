// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Protection domains (PDs) and XRC domains (XRCDs).

use super::{device::driver, object::Object, DeviceOps, Unsupported};
use crate::uverbs::User;
use kernel::prelude::*;

/// A PD.
pub trait Pd<D: DeviceOps>: Sized + Send + Sync {
    /// Creates a PD.
    fn alloc_pd(device: &D, user: Option<User<'_, D>>) -> impl PinInit<Self, Error>;
}

/// An XRCD. Processes share one, so it belongs to no ucontext.
pub trait Xrcd<D: DeviceOps>: Sized + Send + Sync {
    /// Creates an XRCD.
    fn alloc_xrcd(device: &D) -> impl PinInit<Self, Error>;
}

impl<D: DeviceOps> Xrcd<D> for Unsupported {
    fn alloc_xrcd(_: &D) -> impl PinInit<Self, Error> {
        Err::<Self, _>(EOPNOTSUPP)
    }
}

pub(crate) type PdObject<D> = Object<sys::ib_pd, <D as DeviceOps>::Pd>;
pub(crate) type XrcdObject<D> = Object<sys::ib_xrcd, <D as DeviceOps>::Xrcd>;

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.size_ib_pd = PdObject::<D>::SIZE;
    ops.alloc_pd = Some(alloc_pd::<D>);
    ops.dealloc_pd = Some(dealloc_pd::<D>);
    ops.size_ib_xrcd = XrcdObject::<D>::SIZE;
    ops.alloc_xrcd = Some(alloc_xrcd::<D>);
    ops.dealloc_xrcd = Some(dealloc_xrcd::<D>);
}

unsafe extern "C" fn alloc_pd<D: DeviceOps>(
    raw: *mut sys::ib_pd,
    udata: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, user) = unsafe { (driver::<D>((*raw).device), User::from_raw(udata)) };
    // SAFETY: The object is new.
    unsafe { PdObject::<D>::create(raw, D::Pd::alloc_pd(device, user)) }
}

unsafe extern "C" fn dealloc_pd<D: DeviceOps>(
    raw: *mut sys::ib_pd,
    _: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    unsafe { PdObject::<D>::destroy(raw) }
}

unsafe extern "C" fn alloc_xrcd<D: DeviceOps>(
    raw: *mut sys::ib_xrcd,
    _: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    let device = unsafe { driver::<D>((*raw).device) };
    // SAFETY: The object is new.
    unsafe { XrcdObject::<D>::create(raw, D::Xrcd::alloc_xrcd(device)) }
}

unsafe extern "C" fn dealloc_xrcd<D: DeviceOps>(
    raw: *mut sys::ib_xrcd,
    _: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    unsafe { XrcdObject::<D>::destroy(raw) }
}
