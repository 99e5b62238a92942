// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Address handles.

use super::{device::driver, object::Object, Device};
use crate::AhAttr;
use kernel::prelude::*;

/// The destination of datagrams. It is created and dropped in any context, so neither may sleep.
pub trait AddressHandle<D: Device>: Sized + Send + Sync {
    /// Creates a handle.
    fn create(device: &D, route: &AhAttr) -> Result<Self>;
}

/// The route is kept to answer queries.
pub(super) type AhObject<D> = Object<sys::ib_ah, (<D as Device>::Ah, AhAttr)>;

pub(super) fn add_operations<D: Device>(ops: &mut sys::ib_device_ops) {
    ops.size_ib_ah = AhObject::<D>::SIZE;
    ops.create_ah = Some(create_ah::<D>);
    ops.query_ah = Some(query_ah::<D>);
    ops.destroy_ah = Some(destroy_ah::<D>);
}

unsafe extern "C" fn create_ah<D: Device>(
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
    unsafe { AhObject::<D>::create(raw, || Ok((D::Ah::create(device, &route)?, route))) }
}

unsafe extern "C" fn query_ah<D: Device>(
    raw: *mut sys::ib_ah,
    out: *mut sys::rdma_ah_attr,
) -> c_int {
    // SAFETY: The callback contract.
    unsafe { out.write(AhObject::<D>::get(raw).1.to_raw()) };
    0
}

unsafe extern "C" fn destroy_ah<D: Device>(raw: *mut sys::ib_ah, _flags: u32) -> c_int {
    // SAFETY: The callback contract.
    unsafe { AhObject::<D>::destroy(raw) }
}
