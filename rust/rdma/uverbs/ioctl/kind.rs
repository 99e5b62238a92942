// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kinds of object that methods belong to and that handles name: the core's, and a driver's.

use super::is_driver_id;
use crate::provider::{
    cq::CqObject,
    dm::DmObject,
    mr::MrObject,
    object::Object,
    pd::{PdObject, XrcdObject},
    qp,
    srq::SrqObject,
    DeviceOps,
};
use core::any::TypeId;
use kernel::prelude::*;

/// A kind of object of the driver's own. A method with a [`NewHandle`](super::NewHandle) creates
/// one. It is dropped when its process destroys it or closes the device, or when the device goes.
pub trait Uobject: Send + Sync + 'static {
    /// The kind's number.
    const ID: u32;
    /// The number of the method that destroys one.
    const DESTROY_METHOD: u32;
    /// The number of that method's only attribute.
    const DESTROY_HANDLE: u32;

    /// While this holds, the process gets `EBUSY` if it asks to destroy the object.
    fn is_in_use(&self) -> bool {
        false
    }
}

mod sealed {
    pub trait Sealed {}
}

/// One of the types in this module, or a [`Uobject`].
pub trait Kind: sealed::Sealed {
    /// The number by which the core knows the kind.
    const OBJECT_ID: u16;
}

/// A kind whose objects have handles.
pub trait HandleKind: Kind {}

/// Finds the value behind a handle.
pub trait Lookup<D: DeviceOps>: HandleKind {
    /// The driver's value behind a handle.
    type Value;

    /// # Safety
    ///
    /// `object` must be that of a uobject of this number, of a device of `D`, throughout `'a`.
    #[doc(hidden)]
    unsafe fn value<'a>(object: *mut c_void) -> Option<&'a Self::Value>;
}

macro_rules! core_kinds {
    ($($(#[$doc:meta])* $name:ident = $id:ident $(, |$raw:ident| $value:expr)?;)*) => {$(
        $(#[$doc])*
        pub enum $name {}

        impl sealed::Sealed for $name {}

        impl Kind for $name {
            const OBJECT_ID: u16 = sys::$id as u16;
        }

        $(impl HandleKind for $name {}

        impl<D: DeviceOps> Lookup<D> for $name {
            type Value = D::$name;

            unsafe fn value<'a>(object: *mut c_void) -> Option<&'a D::$name> {
                let $raw = object.cast();
                // SAFETY: By the requirement, this is the core's structure of that kind.
                Some(unsafe { $value })
            }
        })?
    )*};
}

core_kinds! {
    /// The device as a whole, which has methods but no handle.
    Device = uverbs_default_objects_UVERBS_OBJECT_DEVICE;
    /// A PD.
    Pd = uverbs_default_objects_UVERBS_OBJECT_PD, |raw| PdObject::<D>::get(raw);
    /// An XRCD.
    Xrcd = uverbs_default_objects_UVERBS_OBJECT_XRCD, |raw| XrcdObject::<D>::get(raw);
    /// A CQ.
    Cq = uverbs_default_objects_UVERBS_OBJECT_CQ, |raw| &CqObject::<D>::get(raw).cq;
    /// A QP.
    Qp = uverbs_default_objects_UVERBS_OBJECT_QP, |raw| qp::driver::<D>(raw);
    /// An SRQ.
    Srq = uverbs_default_objects_UVERBS_OBJECT_SRQ, |raw| &SrqObject::<D>::get(raw).srq;
    /// Device memory.
    Dm = uverbs_default_objects_UVERBS_OBJECT_DM, |raw| DmObject::<D>::get(raw);
    /// An MR.
    Mr = uverbs_default_objects_UVERBS_OBJECT_MR, |raw| &MrObject::<D>::get(raw).mr;
}

/// A kind of the driver's own that has only methods, and the number `ID`.
pub enum Global<const ID: u32> {}

/// A kind of [`EventFile`](crate::uverbs::EventFile), with the number `ID`.
pub enum File<const ID: u32> {}

const fn driver_id(id: u32) -> u16 {
    assert!(is_driver_id(id));
    id as u16
}

impl<const ID: u32> sealed::Sealed for Global<ID> {}
impl<const ID: u32> Kind for Global<ID> {
    const OBJECT_ID: u16 = driver_id(ID);
}

impl<const ID: u32> sealed::Sealed for File<ID> {}
impl<const ID: u32> Kind for File<ID> {
    const OBJECT_ID: u16 = driver_id(ID);
}

/// Starts the object of every [`Uobject`], since two of those could claim the same number.
struct UobjectHeader {
    type_id: TypeId,
    is_in_use: unsafe fn(*mut UobjectHeader) -> bool,
    free: unsafe fn(*mut UobjectHeader),
}

impl<T: Uobject> sealed::Sealed for T {}

impl<T: Uobject> Kind for T {
    const OBJECT_ID: u16 = driver_id(T::ID);
}

impl<T: Uobject> HandleKind for T {}

impl<D: DeviceOps, T: Uobject> Lookup<D> for T {
    type Value = T;

    unsafe fn value<'a>(object: *mut c_void) -> Option<&'a T> {
        let header = object.cast::<UobjectHeader>();
        // SAFETY: The number is a driver's, so the object came from `new_object`, with the type
        // that its header names.
        unsafe { ((*header).type_id == TypeId::of::<T>()).then(|| Object::get(header)) }
    }
}

/// Makes what the uobject of a `T` points to.
pub(super) fn new_object<T: Uobject>(init: impl PinInit<T, Error>) -> Result<*mut c_void> {
    let header = Object::<UobjectHeader, T>::boxed(init)?;
    // SAFETY: The allocation starts with room for a header, and is ours alone. Its functions are
    // called only with that header, while it has its value.
    unsafe {
        header.write(UobjectHeader {
            type_id: TypeId::of::<T>(),
            is_in_use: |header| Object::<UobjectHeader, T>::get(header).is_in_use(),
            free: Object::<UobjectHeader, T>::free,
        })
    };
    Ok(header.as_ptr().cast())
}

/// # Safety
///
/// `object` must come from [`new_object`], and nobody may use it, now or later.
pub(super) unsafe fn free_object(object: *mut c_void) {
    let header = object.cast::<UobjectHeader>();
    // SAFETY: By the requirement.
    unsafe { ((*header).free)(header) };
}

/// # Safety
///
/// `object` must come from [`new_object`], and not have been freed.
pub(super) unsafe fn is_in_use(object: *mut c_void) -> bool {
    let header = object.cast::<UobjectHeader>();
    // SAFETY: By the requirement.
    unsafe { ((*header).is_in_use)(header) }
}
