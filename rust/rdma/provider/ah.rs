// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Address handles (AHs).

use super::{device::driver, object::Object, DeviceOps};
use crate::{uverbs::Udata, AhAttr};
use kernel::prelude::*;

/// An AH of a ULP. It is created and dropped in any context, so neither may sleep.
pub trait Ah<D: DeviceOps>: Sized + Send + Sync {
    /// Tells a process's library what the core has resolved for its AH on a RoCE port. With
    /// `None`, the library makes its AHs alone.
    const RESPOND: Option<fn(&AhAttr, &Udata<'_>) -> Result> = None;

    /// Creates an AH.
    fn create_ah(device: &D, attr: &AhAttr) -> impl PinInit<Self, Error>;
}

#[pin_data]
pub(crate) struct AhData<D: DeviceOps> {
    #[pin]
    pub(crate) ah: D::Ah,
    /// Kept to answer queries.
    attr: AhAttr,
}

pub(crate) type AhObject<D> = Object<sys::ib_ah, AhData<D>>;

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops, has_roce: bool) {
    if has_roce && D::Ah::RESPOND.is_some() {
        ops.create_user_ah = Some(create_ah::<D>);
    }
    ops.size_ib_ah = AhObject::<D>::SIZE;
    ops.create_ah = Some(create_ah::<D>);
    ops.query_ah = Some(query_ah::<D>);
    ops.destroy_ah = Some(destroy_ah::<D>);
}

unsafe extern "C" fn create_ah<D: DeviceOps>(
    raw: *mut sys::ib_ah,
    init: *mut sys::rdma_ah_init_attr,
    udata: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, attr) = unsafe {
        (
            driver::<D>((*raw).device),
            &AhAttr::from_raw(&*(*init).ah_attr),
        )
    };
    if let Some(respond) = D::Ah::RESPOND.filter(|_| !udata.is_null()) {
        // SAFETY: The callback contract.
        if let Err(error) = respond(attr, &unsafe { Udata::from_raw(udata) }) {
            return error.to_errno();
        }
    }
    let data = try_pin_init!(AhData::<D> {
        ah <- D::Ah::create_ah(device, attr),
        attr: *attr,
    });
    // SAFETY: The AH is new.
    unsafe { AhObject::<D>::create(raw, data) }
}

unsafe extern "C" fn query_ah<D: DeviceOps>(
    raw: *mut sys::ib_ah,
    out: *mut sys::rdma_ah_attr,
) -> c_int {
    // SAFETY: The callback contract.
    unsafe { out.write(AhObject::<D>::get(raw).attr.to_raw()) };
    0
}

unsafe extern "C" fn destroy_ah<D: DeviceOps>(raw: *mut sys::ib_ah, _flags: u32) -> c_int {
    // SAFETY: The callback contract.
    unsafe { AhObject::<D>::destroy(raw) }
}
