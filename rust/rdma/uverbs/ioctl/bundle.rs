// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The attributes of a running method.

use super::{
    kind::{free_object, new_object, Lookup},
    AnyHandle, Attr, AttrSpec, BytesIn, BytesOut, Const, FileHandle, Flags, Handle, In, NewFile,
    NewHandle, Out, RawFd, Uobject,
};
use crate::{
    provider::DeviceOps,
    uverbs::{event_file::FileObject, EventFile},
    Access,
};
use core::{marker::PhantomData, ptr};
use kernel::{error::to_result, prelude::*, sync::Arc};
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

    /// Like [`Self::flags`], for access flags.
    pub fn access(&self, attr: Attr<Flags>, allowed: Access) -> Result<Access> {
        Ok(Access(self.flags(attr, allowed.0.into())? as u32))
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
        self.lookup::<K>(attr.spec())?.ok_or(EINVAL)
    }

    /// The object that a handle names, if it is of the kind `K`.
    pub fn object_as<K: Lookup<D>>(&self, attr: Attr<AnyHandle>) -> Result<Option<&K::Value>> {
        self.lookup::<K>(attr.spec())
    }

    /// `spec` is that of a handle.
    fn lookup<K: Lookup<D>>(&self, spec: AttrSpec) -> Result<Option<&K::Value>> {
        let id = self.find(spec)?;
        // SAFETY: This is a handle, whose uobject the core has locked for the call.
        unsafe {
            let uobject = sys::rs_uverbs_attr_get_uobject(self.raw, id);
            let is_of_kind = sys::rs_uobj_get_object_id(uobject) == K::OBJECT_ID.into();
            // A method can succeed without having created its object.
            let object = Some((*uobject).object).filter(|it| is_of_kind && !it.is_null());
            Ok(object.and_then(|object| K::value(object)))
        }
    }

    /// Reads the number of a descriptor.
    pub fn raw_fd(&self, attr: Attr<RawFd>) -> Result<i32> {
        let (id, mut fd) = (self.find(attr.spec())?, 0);
        // SAFETY: This is such a number.
        to_result(unsafe { sys::rs_uverbs_get_raw_fd(&mut fd, self.raw, id) })?;
        Ok(fd)
    }

    /// The file that a descriptor names.
    pub fn file(&self, attr: Attr<FileHandle>) -> Result<Arc<EventFile>> {
        let id = self.find(attr.spec())?;
        // SAFETY: The definition has made sure of the type, and the core holds the file.
        unsafe { FileObject::get(sys::rs_uverbs_attr_get_uobject(self.raw, id)) }.map(Arc::from)
    }

    /// Puts `file` behind a new descriptor. It is closed again if the method then fails.
    pub fn create_file(&self, attr: Attr<NewFile>, file: Arc<EventFile>) -> Result {
        let id = self.find(attr.spec())?;
        // SAFETY: The definition has made sure of the type, and no other task sees the uobject
        // before the method has returned.
        unsafe {
            FileObject::set(sys::rs_uverbs_attr_get_uobject(self.raw, id), file)?;
            sys::uverbs_finalize_uobj_create(self.raw, id);
        }
        Ok(())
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
