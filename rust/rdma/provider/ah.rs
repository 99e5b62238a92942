// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Address handles.

use super::{device::driver, object::Object, DeviceOps};
use crate::AhAttr;
use kernel::prelude::*;

/// The destination of datagrams. It is created and dropped in any context, so neither may sleep.
pub trait Ah<D: DeviceOps>: Sized + Send + Sync {
    /// Creates a handle.
    fn create_ah(device: &D, route: &AhAttr) -> Result<Self>;
}

/// The route is kept to answer queries.
pub(crate) type AhObject<D> = Object<sys::ib_ah, (<D as DeviceOps>::Ah, AhAttr)>;

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.size_ib_ah = AhObject::<D>::SIZE;
    ops.create_ah = Some(create_ah::<D>);
    ops.query_ah = Some(query_ah::<D>);
    ops.destroy_ah = Some(destroy_ah::<D>);
}

unsafe extern "C" fn create_ah<D: DeviceOps>(
    raw: *mut sys::ib_ah,
    init: *mut sys::rdma_ah_init_attr,
    _udata: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, route) = unsafe {
        (
            driver::<D>((*raw).device),
            AhAttr::from_raw(&*(*init).ah_attr),
        )
    };
    // SAFETY: The handle is new.
    unsafe { AhObject::<D>::create(raw, || Ok((D::Ah::create_ah(device, &route)?, route))) }
}

unsafe extern "C" fn query_ah<D: DeviceOps>(
    raw: *mut sys::ib_ah,
    out: *mut sys::rdma_ah_attr,
) -> c_int {
    // SAFETY: The callback contract.
    unsafe { out.write(AhObject::<D>::get(raw).1.to_raw()) };
    0
}

unsafe extern "C" fn destroy_ah<D: DeviceOps>(raw: *mut sys::ib_ah, _flags: u32) -> c_int {
    // SAFETY: The callback contract.
    unsafe { AhObject::<D>::destroy(raw) }
}
