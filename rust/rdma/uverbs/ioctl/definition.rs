// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Declaring objects and methods to the core.

use super::{
    is_driver_id,
    kind::{self, free_object, Kind},
    AttrSpec, Attrs, Uobject,
};
use crate::{
    provider::{device::driver, object::status, DeviceOps, Dm},
    uverbs::{event_file::FILE_TYPE, Ucontext, User},
};
use core::{marker::PhantomData, ptr};
use kernel::{error::from_err_ptr, prelude::*};

/// A method of the driver's own.
pub trait Method<D: DeviceOps> {
    /// What it is a method of: a [`kind`] of the core's, or a [`Uobject`].
    type Object: Kind;
    /// Its number.
    const ID: u32;
    /// Its attributes. The core has checked their presence, lengths and handles before the call.
    const ATTRS: &'static [AttrSpec];

    /// Runs the method.
    fn handle(device: &D, user: User<'_, D>, attrs: &Attrs<'_, D>) -> Result;
}

/// The objects and methods that a device adds to the core's.
pub struct Definition<D> {
    trees: ObjectTrees,
    device: PhantomData<fn(D) -> D>,
}

type Handler = unsafe extern "C" fn(*mut sys::uverbs_attr_bundle) -> c_int;

/// One method, and the object that it belongs to. The core merges the trees of an object.
///
/// The fields point to each other, so a tree stays in its box.
#[derive(Default)]
struct ObjectTree {
    object: sys::uverbs_object_def,
    class: sys::uverbs_obj_idr_type,
    methods: [Option<ptr::NonNull<sys::uverbs_method_def>>; 1],
    method: sys::uverbs_method_def,
    attr_pointers: KVec<*const sys::uverbs_attr_def>,
    attrs: KVec<sys::uverbs_attr_def>,
    specs: &'static [AttrSpec],
}

#[derive(Default)]
struct ObjectTrees {
    trees: KVec<KBox<ObjectTree>>,
    /// Has an entry for each tree, and then one of zeros.
    chain: KVec<sys::uapi_definition>,
}

impl<D: DeviceOps> Definition<D> {
    pub(crate) fn new(device: &D) -> Result<Self> {
        let mut definition = Self {
            trees: ObjectTrees::default(),
            device: PhantomData,
        };
        device.driver_def(&mut definition)?;
        let trees = &mut definition.trees;
        if !D::Ucontext::QUERY_ATTRS.is_empty() {
            let method = sys::uverbs_methods_device_UVERBS_METHOD_QUERY_CONTEXT;
            trees.add(
                kind::Device::OBJECT_ID,
                method,
                None,
                D::Ucontext::QUERY_ATTRS,
            )?;
        }
        if !D::Dm::ALLOC_ATTRS.is_empty() {
            let method = sys::uverbs_methods_dm_UVERBS_METHOD_DM_ALLOC;
            trees.add(kind::Dm::OBJECT_ID, method, None, D::Dm::ALLOC_ATTRS)?;
        }
        trees.finish()?;
        Ok(definition)
    }

    /// Declares a kind of object, with the method that destroys one.
    pub fn object<T: Uobject>(&mut self) -> Result {
        const { assert!(is_driver_id(T::DESTROY_METHOD)) };
        let (handler, attrs) = (
            sys::uverbs_destroy_def_handler,
            const { &[AttrSpec::destroy_handle::<T>()] },
        );
        let tree = self
            .trees
            .add(T::OBJECT_ID, T::DESTROY_METHOD, Some(handler), attrs)?;
        tree.class.type_.type_class = &raw const sys::uverbs_idr_class;
        tree.class.type_.obj_size = size_of::<sys::ib_uobject>();
        tree.class.destroy_object = Some(destroy_object);
        tree.object.type_attrs = (&raw const tree.class).cast();
        Ok(())
    }

    /// Declares a method. Each [`Uobject`] that its handles name must be declared too.
    pub fn method<M: Method<D>>(&mut self) -> Result {
        const { assert!(is_driver_id(M::ID)) };
        self.trees
            .add(M::Object::OBJECT_ID, M::ID, Some(handle::<D, M>), M::ATTRS)?;
        Ok(())
    }

    /// Declares a kind of file, with the method that creates one.
    pub fn file<const ID: u32, M: Method<D, Object = kind::File<ID>>>(&mut self) -> Result {
        self.method::<M>()?;
        let tree = self.trees.trees.last_mut().ok_or(EINVAL)?;
        tree.object.type_attrs = &raw const FILE_TYPE.0.type_;
        Ok(())
    }

    /// What the core reads. It is valid for as long as `self`.
    pub(crate) fn as_raw(&self) -> *const sys::uapi_definition {
        self.trees.chain.as_ptr()
    }
}

impl ObjectTrees {
    /// With no handler, this adds attributes to a method of the core's.
    fn add(
        &mut self,
        object_id: u16,
        method_id: u32,
        handler: Option<Handler>,
        attrs: &'static [AttrSpec],
    ) -> Result<&mut ObjectTree> {
        let mut tree = KBox::new(ObjectTree::default(), GFP_KERNEL)?;
        for attr in attrs {
            tree.attrs.push(attr.to_raw(), GFP_KERNEL)?;
        }
        for index in 0..attrs.len() {
            let attr = tree.attrs.as_ptr().wrapping_add(index);
            tree.attr_pointers.push(attr, GFP_KERNEL)?;
        }
        (tree.method.id, tree.method.handler) = (method_id.try_into()?, handler);
        tree.specs = attrs;
        self.trees.push(tree, GFP_KERNEL)?;
        let tree = &mut **self.trees.last_mut().ok_or(EINVAL)?;
        tree.method.num_attrs = attrs.len();
        tree.method.attrs = tree.attr_pointers.as_mut_ptr().cast();
        tree.methods = [Some((&mut tree.method).into())];
        (tree.object.id, tree.object.num_methods) = (object_id, 1);
        tree.object.methods = tree.methods.as_mut_ptr().cast();
        Ok(tree)
    }

    fn finish(&mut self) -> Result {
        // The core refuses a second class for one number.
        let has_class = |(id, is_file)| {
            let objects = self.trees.iter().map(|tree| &tree.object);
            let mut classes = objects.filter(|it| it.id == id).map(|it| it.type_attrs);
            classes.any(|it| !it.is_null() && ptr::eq(it, &FILE_TYPE.0.type_) == is_file)
        };
        for tree in &self.trees {
            // The core would follow a null pointer to the class of such a handle.
            if !tree
                .specs
                .iter()
                .filter_map(|spec| spec.uobject_id())
                .all(has_class)
            {
                return Err(EINVAL);
            }
            let mut entry = sys::uapi_definition {
                kind: sys::uapi_definition_kind_UAPI_DEF_CHAIN_OBJ_TREE as u8,
                ..Default::default()
            };
            sys::member!(entry, uapi_definition::object_start).object_id = tree.object.id;
            sys::member!(entry, uapi_definition::chain_obj_tree) = &tree.object;
            self.chain.push(entry, GFP_KERNEL)?;
        }
        Ok(self.chain.push(Default::default(), GFP_KERNEL)?)
    }
}

unsafe extern "C" fn handle<D: DeviceOps, M: Method<D>>(
    raw: *mut sys::uverbs_attr_bundle,
) -> c_int {
    status(|| {
        // SAFETY: The callback contract.
        let ucontext = from_err_ptr(unsafe { sys::rs_ib_uverbs_get_ucontext(raw) })?;
        // SAFETY: The core keeps the ucontext alive during the call. A bundle starts with its
        // udata, and the method was declared with these attributes.
        let (device, user, attrs) = unsafe {
            (
                driver::<D>((*ucontext).device),
                User::new(ucontext, raw.cast()),
                Attrs::new(raw, M::ATTRS),
            )
        };
        M::handle(device, user, &attrs)
    })
}

unsafe extern "C" fn destroy_object(
    uobject: *mut sys::ib_uobject,
    why: sys::rdma_remove_reason,
    _attrs: *mut sys::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The callback contract. The core calls this only if `Attrs::create` set the object.
    unsafe {
        let object = (*uobject).object;
        if why == sys::rdma_remove_reason_RDMA_REMOVE_DESTROY && kind::is_in_use(object) {
            return EBUSY.to_errno();
        }
        free_object(object);
    }
    0
}
