// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the PCI bus tells of a function that is any driver's.

use crate::module::Hold;
use kernel::{device::Device, error::to_result, prelude::*, types::Opaque};

#[repr(C)]
struct Notifier<F> {
    raw: Opaque<sys::notifier_block>,
    handler: F,
    _module: Hold,
}

/// Calls its handler, until it is dropped. Dropping it waits for the calls under way.
///
/// # Invariants
///
/// `raw` is registered with the PCI bus, and is the start of the box.
pub struct UnbindNotifier {
    raw: *mut sys::notifier_block,
    _notifier: KBox<dyn Send + Sync>,
}

// SAFETY: The bus locks `raw`, and the handler is `Send` and `Sync`.
unsafe impl<F: Send + Sync> Send for Notifier<F> {}
// SAFETY: As above.
unsafe impl<F: Send + Sync> Sync for Notifier<F> {}
// SAFETY: Any task may unregister it.
unsafe impl Send for UnbindNotifier {}
// SAFETY: It has no methods.
unsafe impl Sync for UnbindNotifier {}

/// Tells whether an [`UnbindNotifier`] would hear of `device`.
pub fn is_pci(device: &Device) -> bool {
    let raw = core::ptr::from_ref(device).cast::<sys::device>();
    // SAFETY: `Device` is transparent, and its bus does not change.
    unsafe { core::ptr::eq((*raw).bus, &raw const sys::pci_bus_type) }
}

/// How many virtual functions `device` has now.
pub fn num_vfs(device: &Device) -> u32 {
    // SAFETY: `Device` is transparent.
    unsafe { sys::rs_dev_num_vf(core::ptr::from_ref(device).cast_mut().cast()) as u32 }
}

impl UnbindNotifier {
    /// `handler` gets each function that has been unbound or has failed its probe, before that can
    /// be removed. It may sleep, and runs under the function's device lock.
    pub fn register<F: Fn(&Device) + Send + Sync + 'static>(handler: F) -> Result<Self> {
        let notifier = Notifier {
            raw: Opaque::new(sys::notifier_block {
                notifier_call: Some(Self::call::<F>),
                ..pin_init::zeroed()
            }),
            handler,
            _module: Hold::new()?,
        };
        let notifier = KBox::new(notifier, GFP_KERNEL)?;
        let raw = core::ptr::from_ref(&*notifier).cast_mut().cast();
        // SAFETY: The box keeps it in place until `drop` unregisters it.
        to_result(unsafe { sys::bus_register_notifier(&raw const sys::pci_bus_type, raw) })?;
        Ok(Self {
            raw,
            _notifier: notifier,
        })
    }

    /// # Safety
    ///
    /// Only the bus may call this, for a `Notifier<F>`.
    unsafe extern "C" fn call<F: Fn(&Device)>(
        raw: *mut sys::notifier_block,
        action: c_ulong,
        device: *mut c_void,
    ) -> c_int {
        if let sys::bus_notifier_event_BUS_NOTIFY_UNBOUND_DRIVER
        | sys::bus_notifier_event_BUS_NOTIFY_DRIVER_NOT_BOUND = action as u32
        {
            // SAFETY: The caller's promise. The device lives for the call.
            unsafe { ((*raw.cast::<Notifier<F>>()).handler)(Device::from_raw(device.cast())) };
        }
        sys::NOTIFY_DONE as c_int
    }
}

impl Drop for UnbindNotifier {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { sys::bus_unregister_notifier(&raw const sys::pci_bus_type, self.raw) };
    }
}
