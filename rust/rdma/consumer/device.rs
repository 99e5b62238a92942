// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An `ib_device` as a client holds it.

use super::sa_query::SaQueries;
use crate::DeviceAttr;
use io::sync::Completion;
use kernel::{prelude::*, sync::Arc, types::Opaque};
use netdev::{Namespace, PagePool};

/// What both the handles and the removal of a device use.
#[pin_data]
pub(super) struct DeviceShared {
    #[pin]
    sa_client: Opaque<sys::ib_sa_client>,
    #[pin]
    sa_queries: SaQueries,
    #[pin]
    released: Completion,
}

// SAFETY: The core synchronises `sa_client`.
unsafe impl Send for DeviceShared {}
// SAFETY: As above.
unsafe impl Sync for DeviceShared {}

impl DeviceShared {
    pub(super) fn new() -> Result<Arc<Self>> {
        let shared = pin_init!(Self {
            // SAFETY: It only initialises the slot.
            sa_client <- Opaque::ffi_init(|slot| unsafe { sys::ib_sa_register_client(slot) }),
            sa_queries <- SaQueries::new(),
            released <- Completion::new(),
        });
        Arc::pin_init(shared, GFP_KERNEL)
    }

    /// Waits for the last handle, and then for the SA client's callbacks to return.
    pub(super) fn wait_for_release(&self) {
        self.released.wait();
        self.sa_queries.finish();
        // SAFETY: It is registered, and without a handle no join can start.
        unsafe { sys::ib_sa_unregister_client(self.sa_client.get()) }
    }
}

/// # Invariants
///
/// The client's `remove` for `raw` does not return while this exists.
struct DeviceHandle {
    raw: *mut sys::ib_device,
    shared: Arc<DeviceShared>,
}

// SAFETY: Verbs may be called from any task.
unsafe impl Send for DeviceHandle {}
// SAFETY: As above.
unsafe impl Sync for DeviceHandle {}

impl Drop for DeviceHandle {
    fn drop(&mut self) {
        self.shared.released.complete();
    }
}

/// An RDMA device. Its removal waits for every clone.
#[derive(Clone)]
pub struct IbDevice(Arc<DeviceHandle>);

impl IbDevice {
    /// # Safety
    ///
    /// The core must be offering `raw` to a client, which calls `shared.wait_for_release()` before
    /// its `add` fails or its `remove` returns.
    pub(super) unsafe fn new(raw: *mut sys::ib_device, shared: &Arc<DeviceShared>) -> Result<Self> {
        let shared = shared.clone();
        Ok(Self(Arc::new(DeviceHandle { raw, shared }, GFP_KERNEL)?))
    }
    #[inline]
    pub(super) fn as_raw(&self) -> *mut sys::ib_device {
        self.0.raw
    }

    pub(super) fn sa_client(&self) -> *mut sys::ib_sa_client {
        self.0.shared.sa_client.get()
    }

    pub(super) fn sa_queries(&self) -> &SaQueries {
        &self.0.shared.sa_queries
    }

    /// The device's limits and capabilities.
    pub fn attributes(&self) -> DeviceAttr {
        // SAFETY: They do not change while the device is registered.
        DeviceAttr::from_raw(unsafe { &(*self.as_raw()).attrs })
    }

    /// How many completion vectors a CQ can choose from.
    pub fn num_comp_vectors(&self) -> u32 {
        // SAFETY: It does not change while the device is registered.
        unsafe { (*self.as_raw()).num_comp_vectors }
            .try_into()
            .unwrap_or(0)
            .max(1)
    }

    /// The device that buffers are mapped for. A software provider has none.
    pub fn dma_device(&self) -> Option<&kernel::device::Device> {
        // SAFETY: The field is fixed, and the card outlives the device's registration.
        unsafe {
            let dma_device = (*self.as_raw()).dma_device;
            (!dma_device.is_null()).then(|| kernel::device::Device::from_raw(dma_device))
        }
    }

    /// Makes a page pool for receive buffers that keeps up to `spare` free pages. The device's
    /// removal waits for it.
    pub fn page_pool(&self, spare: u32) -> Result<PagePool> {
        let handle: Arc<DeviceHandle> = self.0.clone();
        // SAFETY: A provider unregisters the device before it lets go of the card, and that waits
        // for the handle.
        unsafe { PagePool::new(self.dma_device().ok_or(ENODEV)?, handle, spare) }
    }

    /// Runs `action` with the device's network namespace, unless that is being destroyed.
    pub fn in_namespace<R>(&self, action: impl FnOnce(&Namespace) -> Result<R>) -> Result<R> {
        let net = {
            let _rcu = kernel::sync::rcu::read_lock();
            // SAFETY: RCU keeps the namespace's memory while this tries for a reference.
            unsafe { sys::rs_client_get_net(self.as_raw()) }
        };
        if net.is_null() {
            return Err(ENODEV);
        }
        // SAFETY: This holds a reference until `action` has returned.
        unsafe {
            let result = action(Namespace::from_raw(net));
            sys::rs_client_put_net(net);
            result
        }
    }

    /// The firmware's version as text, padded with zeros.
    pub fn fw_str(&self) -> [u8; sys::IB_FW_VERSION_NAME_MAX as usize] {
        let mut text = [0; sys::IB_FW_VERSION_NAME_MAX as usize];
        // SAFETY: The buffer has the length that the callee expects.
        unsafe { sys::ib_get_device_fw_str(self.as_raw(), text.as_mut_ptr()) };
        text
    }
}
