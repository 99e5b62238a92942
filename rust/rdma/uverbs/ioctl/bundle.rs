// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The attributes of a running method.

use super::{
    kind::{free_object, new_object, Lookup},
    Attr, AttrSpec, BytesIn, BytesOut, Const, Flags, Handle, In, NewHandle, Out, Uobject,
};
use crate::provider::DeviceOps;
use core::{marker::PhantomData, ptr};
use kernel::{error::to_result, prelude::*};
use zerocopy::Immutable;

/// The attributes with which a process has called a method.
///
/// Reading one that the process has left out fails with `ENOENT`, and writing it does nothing.
/// Using one that the method does not list fails with `EINVAL`.
///
/// # Invariants
///
/// `raw` is the bundle of a method of a device of `D` that runs in this task throughout `'a`. The
/// core has checked it against each of `declared`.
pub struct Attrs<'a, D> {
    raw: *mut sys::uverbs_attr_bundle,
    declared: &'a [AttrSpec],
    device: PhantomData<fn(D) -> D>,
}

impl<'a, D: DeviceOps> Attrs<'a, D> {
    /// # Safety
    ///
    /// The arguments must meet the invariants.
    pub(crate) unsafe fn new(raw: *mut sys::uverbs_attr_bundle, declared: &'a [AttrSpec]) -> Self {
        Self {
            raw,
            declared,
            device: PhantomData,
        }
    }

    /// The attribute's number, if the bundle has it in the form that `spec` gives.
    fn find(&self, spec: AttrSpec) -> Result<u16> {
        if !self.declared.contains(&spec) {
            return Err(EINVAL);
        }
        // SAFETY: By the invariants, the number is one that the core has accepted.
        let is_present = unsafe { sys::rs_uverbs_attr_is_valid(self.raw, spec.id) };
        is_present.then_some(spec.id).ok_or(ENOENT)
    }

    /// Whether the process has passed the attribute.
    pub fn is_present<K>(&self, attr: Attr<K>) -> bool {
        self.find(attr.spec()).is_ok()
    }

    /// Copies a value in.
    pub fn input<T: FromBytes>(&self, attr: Attr<In<T>>) -> Result<T> {
        let (id, mut value) = (self.find(attr.spec())?, T::new_zeroed());
        let to = ptr::from_mut(&mut value).cast();
        // SAFETY: This is an input. The call writes the bytes of `value`, which any leave valid.
        to_result(unsafe { sys::rs_uverbs_copy_from_or_zero(to, self.raw, id, size_of::<T>()) })?;
        Ok(value)
    }

    /// Copies bytes in.
    pub fn bytes_in(&self, attr: Attr<BytesIn>) -> Result<KVVec<u8>> {
        let id = self.find(attr.spec())?;
        // SAFETY: This is an input.
        let len = unsafe { sys::rs_uverbs_attr_get_len(self.raw, id) }.try_into()?;
        let mut bytes = KVVec::from_elem(0u8, len, GFP_KERNEL)?;
        let to = bytes.as_mut_ptr().cast();
        // SAFETY: This is an input, and `bytes` has that length.
        to_result(unsafe { sys::rs_uverbs_copy_from_or_zero(to, self.raw, id, len) })?;
        Ok(bytes)
    }

    /// Reads a constant.
    pub fn constant(&self, attr: Attr<Const>) -> Result<u64> {
        let (id, mut value) = (self.find(attr.spec())?.into(), 0);
        // SAFETY: This is an input of 64 bits.
        to_result(unsafe {
            sys::_uverbs_get_const_unsigned(&mut value, self.raw, id, u64::MAX, ptr::null_mut())
        })?;
        Ok(value)
    }

    /// Reads flags. Left out, they are zero. One that is not `allowed` fails with `EINVAL`.
    pub fn flags(&self, attr: Attr<Flags>, allowed: u64) -> Result<u64> {
        let (id, mut flags) = match self.find(attr.spec()) {
            Err(error) if error == ENOENT => return Ok(0),
            id => (id?.into(), 0),
        };
        // SAFETY: This is an input of at most 64 bits.
        to_result(unsafe { sys::uverbs_get_flags64(&mut flags, self.raw, id, allowed) })?;
        Ok(flags)
    }

    /// Copies a value out, and clears the rest of the buffer.
    pub fn output<T: IntoBytes + Immutable>(&self, attr: Attr<Out<T>>, value: &T) -> Result {
        self.copy_to(attr.spec(), value.as_bytes())
    }

    /// The length of a buffer.
    pub fn outlen(&self, attr: Attr<BytesOut>) -> Result<usize> {
        let id = self.find(attr.spec())?;
        // SAFETY: This is an output.
        Ok(unsafe { sys::rs_uverbs_attr_get_len(self.raw, id) }.try_into()?)
    }

    /// Copies out as many of `bytes` as the buffer holds, and clears the rest of the buffer.
    pub fn bytes_out(&self, attr: Attr<BytesOut>, bytes: &[u8]) -> Result {
        self.copy_to(attr.spec(), bytes)
    }

    /// `spec` is that of an output.
    fn copy_to(&self, spec: AttrSpec, bytes: &[u8]) -> Result {
        let (id, from) = match self.find(spec) {
            Err(error) if error == ENOENT => return Ok(()),
            id => (id?.into(), bytes.as_ptr().cast()),
        };
        // SAFETY: Both callers pass an output. The call reads `bytes`.
        to_result(unsafe { sys::uverbs_copy_to_struct_or_zero(self.raw, id, from, bytes.len()) })
    }

    /// The object that a handle names.
    pub fn object<K: Lookup<D>>(&self, attr: Attr<Handle<K>>) -> Result<&K::Value> {
        let id = self.find(attr.spec())?;
        // SAFETY: This is a handle of that kind, whose uobject the core has locked for the call.
        unsafe {
            let object = (*sys::rs_uverbs_attr_get_uobject(self.raw, id)).object;
            // A method can succeed without having created its object.
            (!object.is_null())
                .then(|| K::value(object))
                .flatten()
                .ok_or(EINVAL)
        }
    }

    /// Creates the object of a new handle. It is dropped again if the method then fails.
    pub fn create<T: Uobject>(
        &self,
        attr: Attr<NewHandle<T>>,
        init: impl PinInit<T, Error>,
    ) -> Result<&T> {
        let (id, object) = (self.find(attr.spec())?, new_object(init)?);
        // SAFETY: This is a new handle, whose uobject no other task sees before the method has
        // returned. Once it is finalised the core destroys it exactly once, and not before then.
        unsafe {
            let uobject = sys::rs_uverbs_attr_get_uobject(self.raw, id);
            if !(*uobject).object.is_null() {
                free_object(object);
                return Err(EEXIST);
            }
            (*uobject).object = object;
            sys::uverbs_finalize_uobj_create(self.raw, id);
            <T as Lookup<D>>::value(object).ok_or(EINVAL)
        }
    }
}
