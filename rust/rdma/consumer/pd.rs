// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Protection domains and address handles.

use super::Device;
use crate::AhAttr;
use core::ptr;
use kernel::{error::from_err_ptr, prelude::*, sync::Arc};

/// A protection domain. It gives remote nodes access to no memory.
///
/// # Invariants
///
/// `raw` is a domain of `device` that this value owns.
pub struct ProtectionDomain {
    pub(super) raw: *mut sys::ib_pd,
    pub(super) device: Device,
    pub(super) lkey: u32,
}

// SAFETY: Verbs may be called from any task.
unsafe impl Send for ProtectionDomain {}
// SAFETY: As above.
unsafe impl Sync for ProtectionDomain {}

impl ProtectionDomain {
    /// Allocates a domain.
    pub fn new(device: &Device) -> Result<Arc<Self>> {
        // SAFETY: The device is registered, and the new domain is ours.
        let (raw, lkey) = unsafe {
            let raw = from_err_ptr(sys::rs_client_alloc_pd(device.as_raw()))?;
            (raw, (*raw).local_dma_lkey)
        };
        Ok(Arc::new(
            Self {
                raw,
                device: device.clone(),
                lkey,
            },
            GFP_KERNEL,
        )?)
    }
}

impl Drop for ProtectionDomain {
    fn drop(&mut self) {
        // SAFETY: It is ours, and whatever was made in it held a reference.
        unsafe { sys::ib_dealloc_pd_user(self.raw, ptr::null_mut()) };
    }
}

/// The route of a datagram. It can be dropped in any context while its domain has other users.
///
/// # Invariants
///
/// `raw` is a handle in `pd` that this value owns.
pub struct AddressHandle {
    pub(super) raw: *mut sys::ib_ah,
    pub(super) pd: Arc<ProtectionDomain>,
}

// SAFETY: Verbs may be called from any task.
unsafe impl Send for AddressHandle {}
// SAFETY: As above.
unsafe impl Sync for AddressHandle {}

impl AddressHandle {
    /// Makes a handle. Sleeps.
    pub fn new(pd: &Arc<ProtectionDomain>, route: &AhAttr) -> Result<Arc<Self>> {
        let sleepable = sys::rdma_create_ah_flags_RDMA_CREATE_AH_SLEEPABLE;
        // SAFETY: The domain is alive, and the callee checks the attributes.
        let raw = unsafe { sys::rdma_create_ah(pd.raw, &mut route.to_raw(), sleepable) };
        let raw = from_err_ptr(raw)?;
        Ok(Arc::new(
            Self {
                raw,
                pd: pd.clone(),
            },
            GFP_KERNEL,
        )?)
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: It is ours, and each send that used it held a reference.
        unsafe { sys::rdma_destroy_ah_user(self.raw, 0, ptr::null_mut()) };
    }
}
