// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Protection domains and XRC domains.

use super::{device::driver, ioctl, object::Object, Device, Unsupported, User};
use kernel::prelude::*;

/// A protection domain.
pub trait Pd<D: Device>: Sized + Send + Sync {
    /// The result of the driver's first method on a domain, which a process calls to import one.
    const QUERY_REPLY: Option<ioctl::Attribute> = None;

    /// Creates a domain.
    fn create(device: &D, user: Option<User<'_, D>>) -> Result<Self>;

    /// Fills in [`Self::QUERY_REPLY`].
    fn query(&self, _call: &ioctl::Call<'_>) -> Result {
        Err(EOPNOTSUPP)
    }
}

/// An XRC domain. Processes share one, so it belongs to no context.
pub trait Xrcd<D: Device>: Sized + Send + Sync {
    /// Creates a domain.
    fn create(device: &D) -> Result<Self>;
}

impl<D: Device> Xrcd<D> for Unsupported {
    fn create(_: &D) -> Result<Self> {
        Err(EOPNOTSUPP)
    }
}

pub(super) type PdObject<D> = Object<sys::ib_pd, <D as Device>::Pd>;
pub(super) type XrcdObject<D> = Object<sys::ib_xrcd, <D as Device>::Xrcd>;

pub(super) fn add_operations<D: Device>(ops: &mut sys::ib_device_ops) {
    ops.size_ib_pd = PdObject::<D>::SIZE;
    ops.alloc_pd = Some(alloc_pd::<D>);
    ops.dealloc_pd = Some(dealloc_pd::<D>);
    ops.size_ib_xrcd = XrcdObject::<D>::SIZE;
    ops.alloc_xrcd = Some(alloc_xrcd::<D>);
    ops.dealloc_xrcd = Some(dealloc_xrcd::<D>);
}

unsafe extern "C" fn alloc_pd<D: Device>(raw: *mut sys::ib_pd, udata: *mut sys::ib_udata) -> c_int {
    // SAFETY: The callback contract.
    let (device, user) = unsafe { (driver::<D>((*raw).device), User::from_raw(udata)) };
    // SAFETY: The domain is new.
    unsafe { PdObject::<D>::create(raw, || D::Pd::create(device, user)) }
}

unsafe extern "C" fn dealloc_pd<D: Device>(raw: *mut sys::ib_pd, _: *mut sys::ib_udata) -> c_int {
    // SAFETY: The callback contract.
    unsafe { PdObject::<D>::destroy(raw) }
}

unsafe extern "C" fn alloc_xrcd<D: Device>(raw: *mut sys::ib_xrcd, _: *mut sys::ib_udata) -> c_int {
    // SAFETY: The callback contract.
    let device = unsafe { driver::<D>((*raw).device) };
    // SAFETY: The domain is new.
    unsafe { XrcdObject::<D>::create(raw, || D::Xrcd::create(device)) }
}

unsafe extern "C" fn dealloc_xrcd<D: Device>(
    raw: *mut sys::ib_xrcd,
    _: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    unsafe { XrcdObject::<D>::destroy(raw) }
}
