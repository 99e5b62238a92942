// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A driver's additions to the ioctl interface.

use super::{
    context::ContextObject,
    device::driver,
    domain::PdObject,
    object::{self, status},
    Context, Device, Pd, Unsupported,
};
use core::{marker::PhantomData, ptr};
use io::mmio::{Caching, Window};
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
pub trait Object<D: Device>: Sized + Send + Sync {
    /// The kind's number, or none if the driver has no such objects.
    const ID: Option<u16>;
    /// The other attributes of the create method.
    const ATTRIBUTES: &'static [Attribute];

    /// Creates an object.
    fn create(device: &D, context: &D::Context, call: &Call<'_>) -> Result<Self>;

    /// The registers, and how to map them.
    fn mapping(&self) -> (&Window, Caching);

    /// Gives the results of the create method. `offset` is what to pass to `mmap`.
    fn reply(&self, offset: u64, call: &Call<'_>) -> Result;
}

impl<D: Device> Object<D> for Unsupported {
    const ID: Option<u16> = None;
    const ATTRIBUTES: &'static [Attribute] = &[];

    fn create(_: &D, _: &D::Context, _: &Call<'_>) -> Result<Self> {
        Err(EOPNOTSUPP)
    }

    fn mapping(&self) -> (&Window, Caching) {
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

type Entry<D> = object::Object<sys::rdma_user_mmap_entry, <D as Device>::IoctlObject>;

/// # Safety
///
/// `entry` must be one of a device of `D`, with a reference held throughout `'a`.
pub(super) unsafe fn object_of<'a, D: Device>(
    entry: *mut sys::rdma_user_mmap_entry,
) -> &'a D::IoctlObject {
    // SAFETY: `create` makes every entry, with its value.
    unsafe { Entry::<D>::get(entry) }
}

pub(super) fn add_operations<D: Device>(ops: &mut sys::ib_device_ops) {
    ops.mmap_free = Some(mmap_free::<D>);
    if D::Context::QUERY_REPLY.is_some() {
        ops.query_ucontext = Some(query_ucontext::<D>);
    }
}

unsafe extern "C" fn query_ucontext<D: Device>(
    raw: *mut sys::ib_ucontext,
    attrs: *mut sys::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, context) = unsafe { (driver::<D>((*raw).device), ContextObject::<D>::get(raw)) };
    let declared = D::Context::QUERY_REPLY;
    let call = Call {
        raw: attrs,
        declared: declared.as_slice(),
        task: PhantomData,
    };
    status(|| context.query(device, &call))
}

unsafe extern "C" fn query_pd<D: Device>(attrs: *mut sys::uverbs_attr_bundle) -> c_int {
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

unsafe extern "C" fn create<D: Device>(attrs: *mut sys::uverbs_attr_bundle) -> c_int {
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
            unsafe { (driver::<D>((*raw).device), ContextObject::<D>::get(raw)) };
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

unsafe extern "C" fn mmap_free<D: Device>(entry: *mut sys::rdma_user_mmap_entry) {
    // SAFETY: `create` boxed the entry, and its last reference is gone.
    unsafe { Entry::<D>::free(entry) };
}

/// The definitions that the core reads. Each is on the heap, so the table can move.
pub(super) struct Table {
    parts: KVec<KBox<dyn core::any::Any>>,
    root: KVec<sys::uapi_definition>,
}

type Handler = unsafe extern "C" fn(*mut sys::uverbs_attr_bundle) -> c_int;

impl Table {
    pub(super) fn new<D: Device>() -> Result<Self> {
        let mut table = Self {
            parts: KVec::new(),
            root: KVec::new(),
        };
        if let Some(kind) = D::IoctlObject::ID {
            table.add_object::<D>(kind)?;
        }
        if let Some(reply) = D::Context::QUERY_REPLY {
            let id = sys::uverbs_methods_device_UVERBS_METHOD_QUERY_CONTEXT as u16;
            let method = table.method(id, None, [reply.definition()])?;
            let device = sys::uverbs_default_objects_UVERBS_OBJECT_DEVICE as u16;
            table.add_tree(device, ptr::null(), [method])?;
        }
        if let Some(reply) = D::Pd::QUERY_REPLY {
            let pd = sys::uverbs_default_objects_UVERBS_OBJECT_PD as u16;
            let attributes = [
                handle(pd, sys::uverbs_obj_access_UVERBS_ACCESS_READ),
                reply.definition(),
            ];
            let method = table.method(QUERY_PD, Some(query_pd::<D>), attributes)?;
            table.add_tree(pd, ptr::null(), [method])?;
        }
        table.root.push(Default::default(), GFP_KERNEL)?;
        Ok(table)
    }

    pub(super) fn as_raw(&self) -> *const sys::uapi_definition {
        self.root.as_ptr()
    }

    fn add_object<D: Device>(&mut self, kind: u16) -> Result {
        // The core refuses a second attribute with the handle's number, but merges objects.
        if kind < DRIVER {
            return Err(EINVAL);
        }
        let new = [handle(kind, sys::uverbs_obj_access_UVERBS_ACCESS_NEW)];
        let old = [handle(kind, sys::uverbs_obj_access_UVERBS_ACCESS_DESTROY)];
        let others = D::IoctlObject::ATTRIBUTES
            .iter()
            .map(|attribute| attribute.definition());
        let methods = [
            self.method(
                CREATE,
                Some(create::<D>),
                Iterator::chain(new.into_iter(), others),
            )?,
            self.method(DESTROY, Some(sys::uverbs_destroy_def_handler), old)?,
        ];
        let type_ = sys::uverbs_obj_type {
            type_class: &raw const sys::uverbs_idr_class,
            obj_size: size_of::<sys::ib_uobject>(),
        };
        let class = self.keep([sys::uverbs_obj_idr_type {
            type_,
            destroy_object: Some(destroy),
        }])?;
        self.add_tree(kind, class.cast(), methods)
    }

    fn method(
        &mut self,
        id: u16,
        handler: Option<Handler>,
        attributes: impl IntoIterator<Item = sys::uverbs_attr_def>,
    ) -> Result<sys::uverbs_method_def> {
        let (attrs, num_attrs) = self.keep_indirect(attributes)?;
        Ok(sys::uverbs_method_def {
            id,
            flags: 0,
            num_attrs,
            attrs: attrs.cast_mut().cast(),
            handler,
        })
    }

    fn add_tree(
        &mut self,
        id: u16,
        type_attrs: *const sys::uverbs_obj_type,
        methods: impl IntoIterator<Item = sys::uverbs_method_def>,
    ) -> Result {
        let (methods, num_methods) = self.keep_indirect(methods)?;
        let methods = methods.cast_mut().cast();
        let mut definition = sys::uapi_definition {
            kind: sys::uapi_definition_kind_UAPI_DEF_CHAIN_OBJ_TREE as u8,
            ..Default::default()
        };
        definition.__bindgen_anon_1.object_start.object_id = id;
        definition.__bindgen_anon_2.chain_obj_tree = self.keep([sys::uverbs_object_def {
            id,
            type_attrs,
            num_methods,
            methods,
        }])?;
        Ok(self.root.push(definition, GFP_KERNEL)?)
    }

    /// Keeps `items` for as long as the table, and returns the address of the first.
    fn keep<T: 'static>(&mut self, items: impl IntoIterator<Item = T>) -> Result<*const T> {
        let mut kept = KVec::new();
        items
            .into_iter()
            .try_for_each(|item| kept.push(item, GFP_KERNEL))?;
        let first = kept.as_ptr();
        self.parts.push(KBox::new(kept, GFP_KERNEL)?, GFP_KERNEL)?;
        Ok(first)
    }

    /// Keeps `items` and an array of pointers to them, and returns that with its length.
    fn keep_indirect<T: 'static>(
        &mut self,
        items: impl IntoIterator<Item = T>,
    ) -> Result<(*const *const T, usize)> {
        let mut count = 0;
        let first = self.keep(items.into_iter().inspect(|_| count += 1))?;
        Ok((
            self.keep((0..count).map(|index| first.wrapping_add(index)))?,
            count,
        ))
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
