// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device memory (DM): memory on the adapter, which a process maps and registers.

use super::{device::driver, object::Object, DeviceOps, Unsupported};
use crate::uverbs::{
    ioctl::{AttrSpec, Attrs},
    User,
};
use kernel::prelude::*;

/// A piece of device memory.
pub trait Dm<D: DeviceOps>: Sized + Send + Sync {
    /// What the driver adds to the core's `DM_ALLOC` method.
    const ALLOC_ATTRS: &'static [AttrSpec] = &[];

    /// Allocates `length` bytes, at a multiple of two to the power `log_alignment`.
    fn alloc_dm(
        device: &D,
        length: u64,
        log_alignment: u32,
        user: User<'_, D>,
        attrs: &Attrs<'_, D>,
    ) -> impl PinInit<Self, Error>;
}

impl<D: DeviceOps> Dm<D> for Unsupported {
    fn alloc_dm(
        _: &D,
        _: u64,
        _: u32,
        _: User<'_, D>,
        _: &Attrs<'_, D>,
    ) -> impl PinInit<Self, Error> {
        Err::<Self, _>(EOPNOTSUPP)
    }
}

pub(crate) type DmObject<D> = Object<sys::ib_dm, <D as DeviceOps>::Dm>;

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.alloc_dm = Some(alloc_dm::<D>);
    ops.dealloc_dm = Some(dealloc_dm::<D>);
}

unsafe extern "C" fn alloc_dm<D: DeviceOps>(
    device: *mut sys::ib_device,
    ucontext: *mut sys::ib_ucontext,
    attr: *mut sys::ib_dm_alloc_attr,
    attrs: *mut sys::uverbs_attr_bundle,
) -> *mut sys::ib_dm {
    // SAFETY: The callback contract. A bundle starts with its udata, and the device's definition
    // adds these attributes to the method.
    let (device, attr, user, attrs) = unsafe {
        (
            driver::<D>(device),
            &*attr,
            User::new(ucontext, attrs.cast()),
            Attrs::new(attrs, D::Dm::ALLOC_ATTRS),
        )
    };
    let dm = DmObject::<D>::boxed(D::Dm::alloc_dm(
        device,
        attr.length,
        attr.alignment,
        user,
        &attrs,
    ));
    dm.map_or_else(Error::to_ptr, |raw| raw.as_ptr())
}

unsafe extern "C" fn dealloc_dm<D: DeviceOps>(
    raw: *mut sys::ib_dm,
    _: *mut sys::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The callback contract; `alloc_dm` boxed it.
    unsafe { DmObject::<D>::free(raw) };
    0
}
