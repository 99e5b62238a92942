// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A driver's additions to the ioctl interface.

use super::{ucontext::UcontextObject, Ucontext};
use crate::provider::{
    device::driver,
    object::{self, status},
    pd::PdObject,
    DeviceOps, Pd, Unsupported,
};
use core::{marker::PhantomData, ptr};
use io::mmio::{BarRange, Caching};
use kernel::{
    error::{from_err_ptr, to_result},
    page::PAGE_SHIFT,
    prelude::*,
};
use zerocopy::Immutable;

/// The first number of a driver's objects, methods and attributes.
pub const DRIVER: u16 = 1 << sys::UVERBS_ID_NS_SHIFT;
/// The page offset of `mmap` from which on it names [`Object`]s.
pub const FIRST_OBJECT_PAGE: u32 = 1 << 16;

const CREATE: u16 = DRIVER;
const DESTROY: u16 = DRIVER + 1;
const QUERY_PD: u16 = DRIVER;
const HANDLE: u16 = DRIVER;

/// A mandatory argument or result of a method.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    /// A number from the caller.
    Constant {
        /// The attribute's number.
        id: u16,
    },
    /// Room for a result.
    Output {
        /// The attribute's number.
        id: u16,
        /// The least room that the caller may offer, in bytes.
        least: u16,
    },
}

/// A kind of object, of the driver's own, that gives a process registers to map.
///
/// Its methods are create and destroy, numbered from [`DRIVER`], and the first attribute of both
/// is the handle. The value lives until the handle is destroyed and the last mapping is gone.
pub trait Object<D: DeviceOps>: Sized + Send + Sync {
    /// The kind's number, or none if the driver has no such objects.
    const ID: Option<u16>;
    /// The other attributes of the create method, at most seven.
    const ATTRIBUTES: &'static [Attribute];

    /// Creates an object.
    fn create(device: &D, context: &D::Ucontext, call: &Call<'_>) -> Result<Self>;

    /// The registers, and how to map them.
    fn mapping(&self) -> (&BarRange, Caching);

    /// Gives the results of the create method. `offset` is what to pass to `mmap`.
    fn reply(&self, offset: u64, call: &Call<'_>) -> Result;
}

impl<D: DeviceOps> Object<D> for Unsupported {
    const ID: Option<u16> = None;
    const ATTRIBUTES: &'static [Attribute] = &[];

    fn create(_: &D, _: &D::Ucontext, _: &Call<'_>) -> Result<Self> {
        Err(EOPNOTSUPP)
    }

    fn mapping(&self) -> (&BarRange, Caching) {
        match *self {}
    }

    fn reply(&self, _: u64, _: &Call<'_>) -> Result {
        match *self {}
    }
}

/// A running method. An attribute that it did not declare gives `EINVAL`.
///
/// # Invariants
///
/// `raw` is valid throughout `'a`, and has the attributes in `declared`.
pub struct Call<'a> {
    raw: *mut sys::uverbs_attr_bundle,
    declared: &'a [Attribute],
    task: PhantomData<*mut ()>,
}

impl Call<'_> {
    fn check(&self, attribute: Attribute) -> Result {
        self.declared
            .contains(&attribute)
            .then_some(())
            .ok_or(EINVAL)
    }

    /// Reads an [`Attribute::Constant`].
    pub fn constant(&self, attribute: Attribute) -> Result<u64> {
        self.check(attribute)?;
        let Attribute::Constant { id } = attribute else {
            return Err(EINVAL);
        };
        let mut value = 0;
        // SAFETY: The method has this attribute, as a constant.
        to_result(unsafe {
            sys::_uverbs_get_const_unsigned(
                &mut value,
                self.raw,
                id.into(),
                u64::MAX,
                ptr::null_mut(),
            )
        })?;
        Ok(value)
    }

    /// Writes as much of `value` as an [`Attribute::Output`] has room for, and clears the rest.
    pub fn output<T: IntoBytes + Immutable>(&self, attribute: Attribute, value: &T) -> Result {
        self.check(attribute)?;
        let Attribute::Output { id, .. } = attribute else {
            return Err(EINVAL);
        };
        let (start, size) = (value.as_bytes().as_ptr().cast(), size_of::<T>());
        // SAFETY: The method has this attribute, as an output. The call reads `value`.
        to_result(unsafe { sys::uverbs_copy_to_struct_or_zero(self.raw, id.into(), start, size) })
    }
}

type Entry<D> = object::Object<sys::rdma_user_mmap_entry, <D as DeviceOps>::IoctlObject>;

/// # Safety
///
/// `entry` must be one of a device of `D`, with a reference held throughout `'a`.
pub(crate) unsafe fn object_of<'a, D: DeviceOps>(
    entry: *mut sys::rdma_user_mmap_entry,
) -> &'a D::IoctlObject {
    // SAFETY: `create` makes every entry, with its value.
    unsafe { Entry::<D>::get(entry) }
}

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.mmap_free = Some(mmap_free::<D>);
    if D::Ucontext::QUERY_REPLY.is_some() {
        ops.query_ucontext = Some(query_ucontext::<D>);
    }
}

unsafe extern "C" fn query_ucontext<D: DeviceOps>(
    raw: *mut sys::ib_ucontext,
    attrs: *mut sys::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, context) = unsafe { (driver::<D>((*raw).device), UcontextObject::<D>::get(raw)) };
    let declared = D::Ucontext::QUERY_REPLY;
    let call = Call {
        raw: attrs,
        declared: declared.as_slice(),
        task: PhantomData,
    };
    status(|| context.query_ucontext(device, &call))
}

unsafe extern "C" fn query_pd<D: DeviceOps>(attrs: *mut sys::uverbs_attr_bundle) -> c_int {
    // SAFETY: The method's handle is mandatory and names a domain of this device, which the core
    // holds during the call.
    let pd = unsafe {
        PdObject::<D>::get(
            (*sys::rs_uverbs_attr_get_uobject(attrs, HANDLE))
                .object
                .cast(),
        )
    };
    let declared = D::Pd::QUERY_REPLY;
    let call = Call {
        raw: attrs,
        declared: declared.as_slice(),
        task: PhantomData,
    };
    status(|| pd.query(&call))
}

unsafe extern "C" fn create<D: DeviceOps>(attrs: *mut sys::uverbs_attr_bundle) -> c_int {
    let call = Call {
        raw: attrs,
        declared: D::IoctlObject::ATTRIBUTES,
        task: PhantomData,
    };
    status(|| {
        // SAFETY: The callback contract.
        let raw = from_err_ptr(unsafe { sys::rs_ib_uverbs_get_ucontext(attrs) })?;
        // SAFETY: The core keeps the context alive during the call.
        let (device, context) =
            unsafe { (driver::<D>((*raw).device), UcontextObject::<D>::get(raw)) };
        let value = D::IoctlObject::create(device, context, &call)?;
        let size = value.mapping().0.size();
        let entry = Entry::<D>::boxed(value)?;
        // SAFETY: The entry is new. On success the handle takes over our reference, and the core
        // calls `destroy` once, also if the reply fails. Nobody can destroy the handle before this
        // method returns.
        let (value, first_page) = unsafe {
            let inserted = sys::rdma_user_mmap_entry_insert_range(
                raw,
                entry,
                size,
                FIRST_OBJECT_PAGE,
                u32::MAX,
            );
            to_result(inserted).inspect_err(|_| mmap_free::<D>(entry))?;
            (*sys::rs_uverbs_attr_get_uobject(attrs, HANDLE)).object = entry.cast();
            sys::uverbs_finalize_uobj_create(attrs, HANDLE);
            (object_of::<D>(entry), (*entry).start_pgoff)
        };
        value.reply((first_page as u64) << PAGE_SHIFT, &call)
    })
}

unsafe extern "C" fn destroy(
    handle: *mut sys::ib_uobject,
    _why: sys::rdma_remove_reason,
    _attrs: *mut sys::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The callback contract. `create` left a reference to an entry here.
    unsafe { sys::rdma_user_mmap_entry_remove((*handle).object.cast()) };
    0
}

unsafe extern "C" fn mmap_free<D: DeviceOps>(entry: *mut sys::rdma_user_mmap_entry) {
    // SAFETY: `create` boxed the entry, and its last reference is gone.
    unsafe { Entry::<D>::free(entry) };
}

/// The most attributes of a method, with its handle.
const MAX_ATTRIBUTES: usize = 8;

type Handler = unsafe extern "C" fn(*mut sys::uverbs_attr_bundle) -> c_int;

/// A method's number, its handler, how it uses its handle, and its other attributes.
type Method<'a> = (
    u16,
    Option<Handler>,
    Option<sys::uverbs_obj_access>,
    &'a [Attribute],
);

struct MethodDefinition {
    raw: sys::uverbs_method_def,
    list: [*const sys::uverbs_attr_def; MAX_ATTRIBUTES],
    attributes: [sys::uverbs_attr_def; MAX_ATTRIBUTES],
}

struct ObjectDefinition {
    raw: sys::uverbs_object_def,
    class: sys::uverbs_obj_idr_type,
    list: [*const sys::uverbs_method_def; 2],
    methods: [MethodDefinition; 2],
}

/// The definitions that the core reads. They point to each other, so they stay in their box.
pub(crate) struct Table {
    /// Ends with an entry of zeros.
    root: [sys::uapi_definition; 4],
    objects: [ObjectDefinition; 3],
    count: usize,
}

impl Table {
    pub(crate) fn new<D: DeviceOps>() -> Result<KBox<Self>> {
        // SAFETY: It holds only numbers, raw pointers and optional functions, which may be zero.
        let mut table = unsafe { KBox::<Self>::new_uninit(GFP_KERNEL | __GFP_ZERO)?.assume_init() };
        if let Some(kind) = D::IoctlObject::ID {
            // The core would merge it with its own kind of that number.
            if kind < DRIVER {
                return Err(EINVAL);
            }
            let new = Some(sys::uverbs_obj_access_UVERBS_ACCESS_NEW);
            let old = Some(sys::uverbs_obj_access_UVERBS_ACCESS_DESTROY);
            let methods: [Method<'_>; 2] = [
                (CREATE, Some(create::<D>), new, D::IoctlObject::ATTRIBUTES),
                (DESTROY, Some(sys::uverbs_destroy_def_handler), old, &[]),
            ];
            table.add(kind, &methods)?;
        }
        if let Some(reply) = D::Ucontext::QUERY_REPLY {
            let device = sys::uverbs_default_objects_UVERBS_OBJECT_DEVICE as u16;
            let query = sys::uverbs_methods_device_UVERBS_METHOD_QUERY_CONTEXT as u16;
            table.add(device, &[(query, None, None, &[reply])])?;
        }
        if let Some(reply) = D::Pd::QUERY_REPLY {
            let pd = sys::uverbs_default_objects_UVERBS_OBJECT_PD as u16;
            let read = Some(sys::uverbs_obj_access_UVERBS_ACCESS_READ);
            table.add(pd, &[(QUERY_PD, Some(query_pd::<D>), read, &[reply])])?;
        }
        Ok(table)
    }

    pub(crate) fn as_raw(&self) -> *const sys::uapi_definition {
        self.root.as_ptr()
    }

    fn add(&mut self, kind: u16, methods: &[Method<'_>]) -> Result {
        let object = self.objects.get_mut(self.count).ok_or(E2BIG)?;
        let places = object.methods.iter_mut().zip(&mut object.list);
        for ((place, link), method) in places.zip(methods) {
            place.fill(kind, method)?;
            *link = &place.raw;
            object.raw.num_methods += 1;
        }
        object.raw.id = kind;
        object.raw.methods = object.list.as_mut_ptr().cast();
        if kind >= DRIVER {
            object.class.type_.type_class = &raw const sys::uverbs_idr_class;
            object.class.type_.obj_size = size_of::<sys::ib_uobject>();
            object.class.destroy_object = Some(destroy);
            object.raw.type_attrs = (&raw const object.class).cast();
        }
        let entry = &mut self.root[self.count];
        entry.kind = sys::uapi_definition_kind_UAPI_DEF_CHAIN_OBJ_TREE as u8;
        entry.__bindgen_anon_1.object_start.object_id = kind;
        entry.__bindgen_anon_2.chain_obj_tree = &object.raw;
        self.count += 1;
        Ok(())
    }
}

impl MethodDefinition {
    fn fill(&mut self, kind: u16, &(id, handler, access, others): &Method<'_>) -> Result {
        // The core refuses a second attribute with the handle's number.
        let first = access.map(|access| handle(kind, access)).into_iter();
        let all = Iterator::chain(first, others.iter().map(|other| other.definition()));
        for (index, attribute) in all.enumerate() {
            *self.attributes.get_mut(index).ok_or(E2BIG)? = attribute;
            self.list[index] = &self.attributes[index];
            self.raw.num_attrs += 1;
        }
        (self.raw.id, self.raw.handler) = (id, handler);
        self.raw.attrs = self.list.as_mut_ptr().cast();
        Ok(())
    }
}

fn mandatory(id: u16, kind: sys::uverbs_attr_type) -> sys::uverbs_attr_def {
    let mut raw = sys::uverbs_attr_def {
        id,
        ..Default::default()
    };
    raw.attr.type_ = kind as u8;
    raw.attr.set_mandatory(1);
    raw
}

fn handle(kind: u16, access: sys::uverbs_obj_access) -> sys::uverbs_attr_def {
    let mut raw = mandatory(HANDLE, sys::uverbs_attr_type_UVERBS_ATTR_TYPE_IDR);
    raw.attr.u.obj.obj_type = kind;
    raw.attr.u.obj.access = access as u8;
    raw
}

impl Attribute {
    fn definition(self) -> sys::uverbs_attr_def {
        let (id, kind, least, most) = match self {
            Self::Constant { id } => (id, sys::uverbs_attr_type_UVERBS_ATTR_TYPE_PTR_IN, 8, 8),
            Self::Output { id, least } => (
                id,
                sys::uverbs_attr_type_UVERBS_ATTR_TYPE_PTR_OUT,
                least,
                u16::MAX,
            ),
        };
        let mut raw = mandatory(id, kind);
        raw.attr.u.ptr.min_len = least;
        raw.attr.u.ptr.len = most;
        raw
    }
}
