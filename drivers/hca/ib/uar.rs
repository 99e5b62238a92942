// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The UARs of a process, which hold its doorbells and BlueFlame registers.
//!
//! The card obeys a queue's doorbell only in the UAR that the queue's context names. Processes are
//! kept apart because each can name and map its own UARs alone.

use super::{mmap, quota::Owner, IbDev, User};
use crate::core::{Resource, Uar};
use io::mmio::{BarRange, Caching};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::uverbs::{
    ioctl::{Attr, AttrSpec, Attrs, Const, Method, NewHandle, Out, Uobject},
    MmapEntry, MmapHandle,
};

/// The UARs of one ucontext.
#[derive(Clone)]
pub(super) struct UserUars(Arc<Mutex<KVec<Arc<Uar>>>>);

impl UserUars {
    pub(super) fn new() -> Result<Self> {
        Arc::pin_init(new_mutex!(KVec::new()), GFP_KERNEL).map(Self)
    }

    /// A queue holds on to the UAR, so that no other process gets it while the queue exists.
    pub(super) fn find(&self, index: u32) -> Result<Arc<Uar>> {
        let uars = self.0.lock();
        if let Some(first) = uars.iter().find(|uar| uar.index() == index) {
            return Ok(first.clone());
        }
        let found = uars.iter().find_map(|first| first.neighbour(index));
        Ok(Arc::new(found.ok_or(EINVAL)?, GFP_KERNEL)?)
    }
}

/// A UAR that a process may name, for as long as it has the handle or a mapping.
struct UserUar {
    uar: Arc<Uar>,
    caching: Caching,
    owner: UserUars,
}

impl UserUar {
    fn new(device: &IbDev, user: &User<'_>, caching: Caching) -> Result<Arc<Self>> {
        let uctx = user.ucontext.devx.as_ref().map(|it| &it.uctx);
        // The kernel has had its one UAR from the start, so none are kept for it.
        let alloc = || device.hca.alloc_uar_for(uctx);
        let uar = device.quota.create(Resource::Uar, Owner::Kernel, alloc)?;
        let owner = user.ucontext.uars.clone();
        owner.0.lock().push(uar.clone(), GFP_KERNEL)?;
        Ok(Arc::new(
            Self {
                uar,
                caching,
                owner,
            },
            GFP_KERNEL,
        )?)
    }
}

impl MmapEntry for UserUar {
    fn mapping(&self) -> (&BarRange, Caching) {
        (self.uar.page(), self.caching)
    }
}

impl Drop for UserUar {
    fn drop(&mut self) {
        let mut uars = self.owner.0.lock();
        uars.retain(|uar| !Arc::ptr_eq(uar, &self.uar));
    }
}

/// The handle of a [`UserUar`].
pub(super) struct UarObject(MmapHandle<UserUar>);

impl Uobject for UarObject {
    const ID: u32 = abi::MLX5_IB_OBJECT_UAR;
    const DESTROY_METHOD: u32 = abi::MLX5_IB_METHOD_UAR_OBJ_DESTROY;
    const DESTROY_HANDLE: u32 = abi::MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE;
}

const HANDLE: Attr<NewHandle<UarObject>> = Attr::new_handle(abi::MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE);
const TYPE: Attr<Const> = Attr::constant(abi::MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE);
const MMAP_OFFSET: Attr<Out<u64>> = Attr::output(abi::MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET);
const MMAP_LENGTH: Attr<Out<u32>> = Attr::output(abi::MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH);
const PAGE_ID: Attr<Out<u32>> = Attr::output(abi::MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID);

/// Gives a process a UAR.
pub(super) struct AllocUar;

impl Method<IbDev> for AllocUar {
    type Object = UarObject;

    const ID: u32 = abi::MLX5_IB_METHOD_UAR_OBJ_ALLOC;
    const ATTRS: &'static [AttrSpec] = &[
        HANDLE.spec(),
        TYPE.spec(),
        MMAP_OFFSET.spec(),
        MMAP_LENGTH.spec(),
        PAGE_ID.spec(),
    ];

    fn handle(device: &IbDev, user: User<'_>, attrs: &Attrs<'_, IbDev>) -> Result {
        let caching = match u32::try_from(attrs.constant(TYPE)?) {
            Ok(abi::MLX5_IB_UAPI_UAR_ALLOC_TYPE_BF) if user.ucontext.has_blueflame => {
                Caching::WriteCombined
            }
            Ok(abi::MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC) => Caching::Uncached,
            _ => return Err(EOPNOTSUPP),
        };
        let uar = UserUar::new(device, &user, caching)?;
        let entry = user.mmap_entry_insert(mmap::OTHER_ENTRIES, uar);
        let UarObject(entry) = attrs.create(HANDLE, entry.map(UarObject))?;
        attrs.output(MMAP_OFFSET, &mmap::offset_of(entry.pgoff()))?;
        attrs.output(MMAP_LENGTH, &(entry.uar.page().size() as u32))?;
        attrs.output(PAGE_ID, &entry.uar.index())
    }
}
