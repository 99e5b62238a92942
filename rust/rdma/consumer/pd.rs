// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Protection domains (PDs) and address handles (AHs).

use super::IbDevice;
use crate::AhAttr;
use core::ptr;
use kernel::{error::from_err_ptr, prelude::*, sync::Arc};

/// A protection domain. It gives remote nodes access to no memory.
///
/// # Invariants
///
/// `raw` is a PD of `device` that this value owns.
pub struct Pd {
    pub(super) raw: *mut sys::ib_pd,
    pub(super) device: IbDevice,
    pub(super) lkey: u32,
}

// SAFETY: Verbs may be called from any task.
unsafe impl Send for Pd {}
// SAFETY: As above.
unsafe impl Sync for Pd {}

impl Pd {
    /// Allocates a PD.
    pub fn alloc(device: &IbDevice) -> Result<Arc<Self>> {
        // SAFETY: The device is registered, and the new PD is ours.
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

impl Drop for Pd {
    fn drop(&mut self) {
        // SAFETY: It is ours, and whatever was made in it held a reference.
        unsafe { sys::ib_dealloc_pd_user(self.raw, ptr::null_mut()) };
    }
}

/// An address handle. It can be dropped in any context while its PD has other users.
///
/// # Invariants
///
/// `raw` is an AH in `pd` that this value owns.
pub struct Ah {
    pub(super) raw: *mut sys::ib_ah,
    pub(super) pd: Arc<Pd>,
}

// SAFETY: Verbs may be called from any task.
unsafe impl Send for Ah {}
// SAFETY: As above.
unsafe impl Sync for Ah {}

impl Ah {
    /// Creates an AH. Sleeps.
    pub fn create(pd: &Arc<Pd>, attr: &AhAttr) -> Result<Arc<Self>> {
        let sleepable = sys::rdma_create_ah_flags_RDMA_CREATE_AH_SLEEPABLE;
        // SAFETY: The PD is alive, and the callee checks the attributes.
        let raw = unsafe { sys::rdma_create_ah(pd.raw, &mut attr.to_raw(), sleepable) };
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

impl Drop for Ah {
    fn drop(&mut self) {
        // SAFETY: It is ours, and each WR that used it held a reference.
        unsafe { sys::rdma_destroy_ah_user(self.raw, 0, ptr::null_mut()) };
    }
}
