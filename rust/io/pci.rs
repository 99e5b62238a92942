// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! PCI functions and their drivers.

mod driver;
pub use driver::{Adapter, Driver};

use crate::sync::Semaphore;
use core::{marker::PhantomData, ops::Deref, ptr::NonNull};
use kernel::{
    device,
    error::to_result,
    prelude::*,
    sync::{aref::ARef, Arc},
};

/// A handle to a PCI function. `dev_info!` and its kin accept it.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

#[pin_data]
struct Shared {
    pci: ARef<kernel::pci::Device>,
    /// One permit, held by the MSI-X vectors. Unbinding takes it for good, because the PCI core
    /// then frees what the vectors rest on.
    #[pin]
    msix: Semaphore,
}

impl Device {
    fn new(pci: &kernel::pci::Device) -> Result<Self> {
        let shared = pin_init!(Shared {
            pci: pci.into(),
            msix <- Semaphore::new(1),
        });
        Ok(Self(Arc::pin_init(shared, GFP_KERNEL)?))
    }

    /// The function's identifiers.
    pub fn pci(&self) -> &kernel::pci::Device {
        &self.0.pci
    }

    /// The function's address on the bus, such as `0000:01:00.0`.
    pub fn name(&self) -> &CStr {
        self.as_ref().name()
    }

    /// Finds function number `function` in the same slot. Sleeps.
    pub fn sibling(&self, function: u8) -> Option<ARef<kernel::pci::Device>> {
        let raw = self.as_raw_pci();
        // SAFETY: The function is alive, and holds its bus.
        let found =
            unsafe { sys::pci_get_slot((*raw).bus, (*raw).devfn & !7 | u32::from(function & 7)) };
        // SAFETY: The call took a reference. The kernel crate's type wraps the C one.
        NonNull::new(found).map(|found| unsafe { ARef::from_raw(found.cast()) })
    }

    /// Tells whether this is a virtual function.
    pub fn is_virtual(&self) -> bool {
        // SAFETY: The function is alive, and the flag is set before any driver binds.
        unsafe { sys::pci_dev::is_virtfn_raw(self.as_raw_pci()) != 0 }
    }

    /// Tells whether the operator has chosen the function's driver.
    pub fn has_driver_override(&self) -> bool {
        // SAFETY: The device is alive.
        unsafe { sys::rs_device_has_driver_override(self.as_raw()) }
    }

    /// Tells whether the PCI core has found the function unplugged or cut off.
    pub fn is_offline(&self) -> bool {
        // SAFETY: The function is alive.
        unsafe { sys::rs_pci_channel_offline(self.as_raw_pci()) }
    }

    /// Stops the function from starting DMA, and waits a while for what it has started. Sleeps.
    pub fn disable_dma(&self) {
        // SAFETY: The function is alive, and these touch only its configuration space.
        unsafe {
            sys::pci_clear_master(self.as_raw_pci());
            if self.is_present() {
                sys::pci_wait_for_pending_transaction(self.as_raw_pci());
            }
        }
    }

    /// Tells whether the function still answers.
    pub fn is_present(&self) -> bool {
        // SAFETY: The function is alive.
        unsafe { sys::pci_device_is_present(self.as_raw_pci()) }
    }

    /// The C device, for the other crates in `rust/`. It lives as long as this handle.
    #[doc(hidden)]
    pub fn as_raw(&self) -> *mut sys::device {
        core::ptr::from_ref(self.as_ref()).cast_mut().cast()
    }

    pub(crate) fn as_raw_pci(&self) -> *mut sys::pci_dev {
        core::ptr::from_ref(self.pci()).cast_mut().cast()
    }

    pub(crate) fn msix(&self) -> &Semaphore {
        &self.0.msix
    }

    /// The start and length of BAR `bar`, which must be memory.
    pub(crate) fn memory_bar(&self, bar: u32) -> Result<(u64, u64)> {
        let start = self.pci().resource_start(bar)?;
        // SAFETY: The function is alive, and `resource_start` has checked the index.
        let flags = unsafe { sys::rs_pci_resource_flags(self.as_raw_pci(), bar as c_int) };
        if flags & (sys::IORESOURCE_MEM | sys::IORESOURCE_UNSET) as c_ulong
            != sys::IORESOURCE_MEM as c_ulong
        {
            return Err(ENODEV);
        }
        Ok((start, self.pci().resource_len(bar)?))
    }
}

impl AsRef<device::Device> for Device {
    fn as_ref(&self) -> &device::Device {
        self.pci().as_ref()
    }
}

/// A [`Device`] during a call to its [`Driver`].
///
/// # Invariants
///
/// The function is enabled, and the driver core's lock on it is held.
pub struct Function<'a> {
    device: &'a Device,
    this_thread: PhantomData<*mut ()>,
}

impl Function<'_> {
    /// Lets the function start DMA and send interrupts.
    pub fn enable_dma(&self) {
        // SAFETY: The function is enabled.
        unsafe { sys::pci_set_master(self.as_raw_pci()) }
    }

    /// Resets the function, so that it forgets every address that it was given. DMA is then off.
    /// Fails with `EBUSY` while there are MSI-X vectors.
    pub fn reset(&self) -> Result {
        if !self.msix().try_down() {
            return Err(EBUSY);
        }
        self.disable_dma();
        let raw = self.as_raw_pci();
        // SAFETY: The device lock is held, and the permit keeps MSI-X from changing meanwhile.
        let result = to_result(unsafe { sys::pci_save_state(raw) }).and_then(|()| unsafe {
            let status = sys::__pci_reset_function_locked(raw);
            sys::pci_restore_state(raw);
            to_result(status)
        });
        self.msix().up();
        result
    }
}

impl Deref for Function<'_> {
    type Target = Device;

    fn deref(&self) -> &Device {
        self.device
    }
}
