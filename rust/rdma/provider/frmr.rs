// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The core's pools of fast-registration MRs (FRMRs): handles that wait for the next MR of any
//! process. The core ages them, and an administrator can list and tune them through netlink.

use super::{object::status, registration::generic_device};
use crate::Access;
use core::{mem::ManuallyDrop, ptr::NonNull};
use io::module::Hold;
use kernel::{
    device::Device,
    error::to_result,
    prelude::*,
    sync::{aref::ARef, Arc, SetOnce},
};

/// Names a pool. The core may serve it from one with up to twice as many blocks.
#[derive(Clone, Copy)]
pub struct FrmrKey {
    /// How many pages an FRMR can list.
    pub num_dma_blocks: usize,
    /// The flags that an FRMR has from its creation.
    pub access: Access,
    /// Whether it uses PCIe's address translation services.
    pub ats: bool,
    /// Whatever else the driver tells pools apart by.
    pub vendor_key: u64,
}

impl FrmrKey {
    fn from_raw(raw: &sys::ib_frmr_key) -> Self {
        Self {
            num_dma_blocks: raw.num_dma_blocks,
            access: Access(raw.access_flags as u32),
            ats: raw.ats() != 0,
            vendor_key: raw.vendor_key,
        }
    }

    fn to_raw(self) -> sys::ib_frmr_key {
        let mut raw = sys::ib_frmr_key {
            num_dma_blocks: self.num_dma_blocks,
            access_flags: self.access.0 as c_int,
            vendor_key: self.vendor_key,
            ..Default::default()
        };
        raw.set_ats(self.ats.into());
        raw
    }
}

/// Makes and destroys the FRMRs of a device. The methods may sleep, and run concurrently.
pub trait FrmrOps: Send + Sync + 'static {
    /// The pool that serves what an administrator has asked to keep ready.
    fn build_key(&self, wanted: FrmrKey) -> Result<FrmrKey>;

    /// Makes an FRMR, and returns its handle.
    fn create_frmr(&self, key: FrmrKey) -> Result<u32>;

    /// Destroys an FRMR that was in a pool.
    fn destroy_frmr(&self, handle: u32);
}

type Ops = KBox<dyn FrmrOps>;

/// The pools of a device. They work once [`DeviceOps::frmr_pools`](super::DeviceOps::frmr_pools)
/// has offered them. When the last clone and [`Frmr`] are gone, the FRMRs in them are destroyed.
#[derive(Clone)]
pub struct FrmrPools(Arc<Shared>);

struct Shared {
    /// First, since dropping it calls `ops`.
    attached: SetOnce<Attached>,
    ops: Arc<Ops>,
    _module: Hold,
}

/// # Invariants
///
/// `raw` has pools, which this value owns. Its driver data is an `Ops` that outlives this value.
struct Attached {
    raw: NonNull<sys::ib_device>,
    _device: ARef<Device>,
}

// SAFETY: Any task may clean the pools up.
unsafe impl Send for Attached {}
// SAFETY: The pools lock themselves.
unsafe impl Sync for Attached {}

impl Drop for Attached {
    fn drop(&mut self) {
        // SAFETY: By the invariant. Every `Frmr` and the registration have a reference to the
        // owner of this value, so neither the driver nor netlink uses the pools.
        unsafe { sys::ib_frmr_pools_cleanup(self.raw.as_ptr()) };
    }
}

impl FrmrPools {
    /// Makes pools whose FRMRs come from `ops`.
    pub fn new(ops: impl FrmrOps) -> Result<Self> {
        let shared = Shared {
            attached: SetOnce::new(),
            ops: Arc::new(KBox::new(ops, GFP_KERNEL)? as Ops, GFP_KERNEL)?,
            _module: Hold::new()?,
        };
        Ok(Self(Arc::new(shared, GFP_KERNEL)?))
    }

    /// # Safety
    ///
    /// `raw` must be a device without pools that nobody else sees yet. The result must live for as
    /// long as that is registered.
    pub(super) unsafe fn attach(&self, raw: NonNull<sys::ib_device>) -> Result<Self> {
        const OPS: &sys::ib_frmr_pool_ops = &sys::ib_frmr_pool_ops {
            create_frmrs: Some(create_frmrs),
            destroy_frmrs: Some(destroy_frmrs),
            build_key: Some(build_key),
        };
        let device = generic_device(raw.as_ptr());
        // SAFETY: By the requirement. The RDMA core leaves this driver data alone.
        let _device = unsafe {
            sys::dev_set_drvdata(device, Arc::as_ptr(&self.0.ops).cast_mut().cast());
            to_result(sys::ib_frmr_pools_init(raw.as_ptr(), OPS))?;
            Device::get_device(device)
        };
        // INVARIANT: The value goes beside `ops`, or else is dropped here.
        let is_first = self.0.attached.populate(Attached { raw, _device });
        is_first.then(|| self.clone()).ok_or(EBUSY)
    }

    /// Takes an FRMR out of a pool, or has one made.
    pub fn pop(&self, key: FrmrKey) -> Result<Frmr> {
        let device = self.0.attached.as_ref().ok_or(ENODEV)?.raw;
        let mut mr = sys::ib_mr::default();
        mr.frmr.key = key.to_raw();
        // SAFETY: The device has pools. The call uses only `frmr`, and keeps no pointer to `mr`.
        to_result(unsafe { sys::ib_frmr_pool_pop(device.as_ptr(), &mut mr) })?;
        Ok(Frmr {
            device,
            pool: mr.frmr.pool,
            handle: mr.frmr.handle,
            pools: self.clone(),
        })
    }
}

/// An FRMR that is in use. A driver that drops this must destroy the FRMR itself.
///
/// # Invariants
///
/// `pool` is one of `pools`, which are those of `device`, and counts `handle` as in use.
pub struct Frmr {
    device: NonNull<sys::ib_device>,
    pool: *mut sys::ib_frmr_pool,
    handle: u32,
    pools: FrmrPools,
}

// SAFETY: The pool locks itself.
unsafe impl Send for Frmr {}
// SAFETY: A shared value gives only the handle.
unsafe impl Sync for Frmr {}

impl Frmr {
    /// What [`FrmrOps::create_frmr`] returned.
    pub fn handle(&self) -> u32 {
        self.handle
    }

    /// Gives the FRMR back to its pool, which may destroy it at once.
    pub fn push(self) {
        let this = ManuallyDrop::new(self);
        // SAFETY: By the invariant. `this` is never dropped, so its reference is ours to drop.
        unsafe {
            sys::ib_frmr_pool_push(this.device.as_ptr(), &mut this.to_mr());
            drop(core::ptr::read(&this.pools));
        }
    }

    /// The core passes a handle in an `ib_mr`, of which it uses nothing else.
    fn to_mr(&self) -> sys::ib_mr {
        let mut mr = sys::ib_mr::default();
        (mr.frmr.pool, mr.frmr.handle) = (self.pool, self.handle);
        mr
    }
}

impl Drop for Frmr {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { sys::ib_frmr_pool_drop(&mut self.to_mr()) };
    }
}

/// # Safety
///
/// The pools of `device` must call, and be those of an [`Attached`].
unsafe fn ops<'a>(device: *mut sys::ib_device) -> &'a Ops {
    // SAFETY: By the invariant of `Attached`.
    unsafe { &*sys::dev_get_drvdata(generic_device(device)).cast() }
}

unsafe extern "C" fn create_frmrs(
    device: *mut sys::ib_device,
    key: *mut sys::ib_frmr_key,
    handles: *mut u32,
    count: u32,
) -> c_int {
    // SAFETY: The pools call, with a key that never changes.
    let (ops, key) = unsafe { (ops(device), FrmrKey::from_raw(&*key)) };
    for made in 0..count {
        // SAFETY: There is room for `count` handles, of which `made` have been written.
        unsafe {
            match ops.create_frmr(key) {
                Ok(handle) => handles.add(made as usize).write(handle),
                Err(error) => {
                    destroy_frmrs(device, handles, made);
                    return error.to_errno();
                }
            }
        }
    }
    0
}

unsafe extern "C" fn destroy_frmrs(device: *mut sys::ib_device, handles: *mut u32, count: u32) {
    for index in 0..count as usize {
        // SAFETY: The pools call, with so many handles.
        unsafe { ops(device).destroy_frmr(handles.add(index).read()) };
    }
}

unsafe extern "C" fn build_key(
    device: *mut sys::ib_device,
    wanted: *const sys::ib_frmr_key,
    built: *mut sys::ib_frmr_key,
) -> c_int {
    // SAFETY: The pools call, with two keys of their own.
    let (ops, wanted, built) = unsafe { (ops(device), FrmrKey::from_raw(&*wanted), &mut *built) };
    status(|| ops.build_key(wanted).map(|key| *built = key.to_raw()))
}
