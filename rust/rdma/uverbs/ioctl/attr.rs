// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The declarations of attributes.

use super::{
    is_driver_id,
    kind::{File, HandleKind, Kind, Uobject},
};
use core::marker::PhantomData;

/// An attribute of a method. `K` says what it carries. It is mandatory unless made optional.
pub struct Attr<K> {
    spec: AttrSpec,
    carries: PhantomData<fn() -> K>,
}

/// A value from the process.
pub struct In<T>(PhantomData<T>);
/// A buffer for a value.
pub struct Out<T>(PhantomData<T>);
/// Any number of bytes from the process.
pub enum BytesIn {}
/// A buffer whose length the process chooses.
pub enum BytesOut {}
/// A value of an enum.
pub enum Const {}
/// A set of flags.
pub enum Flags {}
/// The handle of an object, which cannot be destroyed while the method runs.
pub struct Handle<K>(PhantomData<K>);
/// The handle of the object that the method creates. A method has at most one, and it is mandatory.
pub struct NewHandle<T>(PhantomData<T>);
/// Like a [`Handle`], of any kind.
pub enum AnyHandle {}
/// The descriptor of an [`EventFile`](crate::uverbs::EventFile) of the ucontext.
pub enum FileHandle {}
/// The descriptor of the file that the method creates. The rules of a [`NewHandle`] hold for it.
pub enum NewFile {}
/// The number of any descriptor.
pub enum RawFd {}

/// An [`Attr`] without its type, as a method lists it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AttrSpec {
    pub(super) id: u16,
    is_mandatory: bool,
    form: AttrForm,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum AttrForm {
    /// With `zero_trailing`, zeros may follow the `len` bytes.
    PtrIn {
        min_len: u16,
        len: u16,
        zero_trailing: bool,
    },
    PtrOut {
        min_len: u16,
    },
    Idr {
        object_id: u16,
        access: sys::uverbs_obj_access,
    },
    Fd {
        object_id: u16,
        access: sys::uverbs_obj_access,
    },
    RawFd,
}

/// The core keeps numbers and lengths in 16 bits. In a constant, a larger one fails the build.
const fn narrow(value: usize) -> u16 {
    assert!(value <= u16::MAX as usize);
    value as u16
}

const fn ptr_in(min_len: usize, len: usize, zero_trailing: bool) -> AttrForm {
    AttrForm::PtrIn {
        min_len: narrow(min_len),
        len: narrow(len),
        zero_trailing,
    }
}

const fn idr<K: Kind>(access: sys::uverbs_obj_access) -> AttrForm {
    AttrForm::Idr {
        object_id: K::OBJECT_ID,
        access,
    }
}

impl<K> Clone for Attr<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Attr<K> {}

impl<K> Attr<K> {
    const fn new(id: u32, form: AttrForm) -> Self {
        Self {
            spec: AttrSpec {
                id: narrow(id as usize),
                is_mandatory: true,
                form,
            },
            carries: PhantomData,
        }
    }

    /// Lets the process leave the attribute out.
    pub const fn optional(mut self) -> Self {
        self.spec.is_mandatory = false;
        self
    }

    /// The entry for a method's list.
    pub const fn spec(self) -> AttrSpec {
        self.spec
    }
}

impl<T> Attr<In<T>> {
    /// The process passes exactly a `T`.
    pub const fn input(id: u32) -> Self {
        Self::new(id, ptr_in(size_of::<T>(), size_of::<T>(), false))
    }

    /// The process passes at least `min_len` bytes of a structure that may grow. What an older
    /// library leaves out reads as zero, and what a newer one adds must be zero.
    pub const fn extensible_input(id: u32, min_len: usize) -> Self {
        Self::new(id, ptr_in(min_len, size_of::<T>(), true))
    }
}

impl<T> Attr<Out<T>> {
    /// The buffer holds at least a `T`.
    pub const fn output(id: u32) -> Self {
        Self::new(
            id,
            AttrForm::PtrOut {
                min_len: narrow(size_of::<T>()),
            },
        )
    }
}

impl Attr<BytesIn> {
    /// The process passes at least `min_len` bytes.
    pub const fn bytes_in(id: u32, min_len: usize) -> Self {
        Self::new(id, ptr_in(min_len, u16::MAX as usize, false))
    }
}

impl Attr<BytesOut> {
    /// The buffer holds at least `min_len` bytes.
    pub const fn bytes_out(id: u32, min_len: usize) -> Self {
        Self::new(
            id,
            AttrForm::PtrOut {
                min_len: narrow(min_len),
            },
        )
    }
}

impl Attr<Const> {
    /// The process passes 64 bits.
    pub const fn constant(id: u32) -> Self {
        Self::new(id, ptr_in(size_of::<u64>(), size_of::<u64>(), false))
    }
}

impl Attr<Flags> {
    /// The process passes 32 or 64 bits.
    pub const fn flags(id: u32) -> Self {
        Self::new(id, ptr_in(size_of::<u32>(), size_of::<u64>(), false))
    }
}

impl<K: HandleKind> Attr<Handle<K>> {
    /// The process names one of its objects.
    pub const fn handle(id: u32) -> Self {
        Self::new(id, idr::<K>(sys::uverbs_obj_access_UVERBS_ACCESS_READ))
    }
}

impl<T: Uobject> Attr<NewHandle<T>> {
    /// The process gets the handle if the method succeeds.
    pub const fn new_handle(id: u32) -> Self {
        Self::new(id, idr::<T>(sys::uverbs_obj_access_UVERBS_ACCESS_NEW))
    }
}

impl Attr<AnyHandle> {
    /// The process names one of its objects.
    pub const fn any_handle(id: u32) -> Self {
        let form = AttrForm::Idr {
            object_id: sys::UVERBS_IDR_ANY_OBJECT as u16,
            access: sys::uverbs_obj_access_UVERBS_ACCESS_READ,
        };
        Self::new(id, form)
    }
}

const fn fd<const KIND: u32>(access: sys::uverbs_obj_access) -> AttrForm {
    AttrForm::Fd {
        object_id: File::<KIND>::OBJECT_ID,
        access,
    }
}

impl Attr<FileHandle> {
    /// The process names one of its files of that [kind](File).
    pub const fn file<const KIND: u32>(id: u32) -> Self {
        Self::new(id, fd::<KIND>(sys::uverbs_obj_access_UVERBS_ACCESS_READ))
    }
}

impl Attr<NewFile> {
    /// The process gets a file of that [kind](File) if the method succeeds.
    pub const fn new_file<const KIND: u32>(id: u32) -> Self {
        Self::new(id, fd::<KIND>(sys::uverbs_obj_access_UVERBS_ACCESS_NEW))
    }
}

impl Attr<RawFd> {
    /// The process passes a number, which the core does not look up.
    pub const fn raw_fd(id: u32) -> Self {
        Self::new(id, AttrForm::RawFd)
    }
}

impl AttrSpec {
    pub(super) const fn destroy_handle<T: Uobject>() -> Self {
        let form = idr::<T>(sys::uverbs_obj_access_UVERBS_ACCESS_DESTROY);
        Attr::<()>::new(T::DESTROY_HANDLE, form).spec
    }

    /// The number of the driver's kind of object, if this is the handle of one, and whether that
    /// is a file.
    pub(super) fn uobject_id(self) -> Option<(u16, bool)> {
        match self.form {
            AttrForm::Idr { object_id, .. } if is_driver_id(object_id.into()) => {
                Some((object_id, false))
            }
            AttrForm::Fd { object_id, .. } => Some((object_id, true)),
            _ => None,
        }
    }

    pub(super) fn to_raw(self) -> sys::uverbs_attr_def {
        let mut raw = sys::uverbs_attr_def {
            id: self.id,
            ..Default::default()
        };
        let spec = &mut raw.attr;
        spec.set_mandatory(self.is_mandatory.into());
        spec.type_ = match self.form {
            AttrForm::PtrIn {
                min_len,
                len,
                zero_trailing,
            } => {
                spec.set_zero_trailing(zero_trailing.into());
                (spec.u.ptr.min_len, spec.u.ptr.len) = (min_len, len);
                sys::uverbs_attr_type_UVERBS_ATTR_TYPE_PTR_IN
            }
            AttrForm::PtrOut { min_len } => {
                (spec.u.ptr.min_len, spec.u.ptr.len) = (min_len, u16::MAX);
                sys::uverbs_attr_type_UVERBS_ATTR_TYPE_PTR_OUT
            }
            AttrForm::Idr { object_id, access } => {
                (spec.u.obj.obj_type, spec.u.obj.access) = (object_id, access as u8);
                sys::uverbs_attr_type_UVERBS_ATTR_TYPE_IDR
            }
            AttrForm::Fd { object_id, access } => {
                (spec.u.obj.obj_type, spec.u.obj.access) = (object_id, access as u8);
                sys::uverbs_attr_type_UVERBS_ATTR_TYPE_FD
            }
            AttrForm::RawFd => sys::uverbs_attr_type_UVERBS_ATTR_TYPE_RAW_FD,
        } as u8;
        raw
    }
}
