// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The registration of a PCI driver.

use super::{Device, Function};
use core::marker::PhantomData;
use kernel::{
    driver::{DriverLayout, RegistrationOps},
    error::{from_result, to_result},
    prelude::*,
    types::Opaque,
};

/// A running PCI function. Declare its module with [`module_pci_driver!`](crate::module_pci_driver).
///
/// A driver only starts and stops. Binding starts it; unbinding and shutdown stop it; and a reset
/// or a bus error stops it and then starts it anew. The calls may sleep, and never overlap.
pub trait Driver: Sized + Send + 'static {
    /// The functions to bind to.
    const IDS: kernel::pci::IdTable<()>;

    /// The longest piece of a scatter list that the function takes, in bytes.
    const MAX_SEGMENT: u32;

    /// Starts the function. It is enabled, with a 64-bit DMA mask, and DMA is off.
    fn start(function: &Function<'_>) -> Result<Self>;

    /// Stops the function. After a bus error it [is offline](Device::is_offline).
    fn stop(self, function: &Function<'_>);
}

/// Declares a module that is one PCI [`Driver`]. It takes the fields of `module!`.
#[macro_export]
macro_rules! module_pci_driver {
    ($($field:tt)*) => {
        ::kernel::module_driver!(<T>, $crate::pci::Adapter<T>, { $($field)* });
    };
}

/// The driver data of a bound function. Only callbacks that hold the device lock touch it.
///
/// # Invariants
///
/// The function is enabled, and its BARs are ours.
struct Binding<T: Driver> {
    device: Device,
    running: Option<T>,
}

impl<T: Driver> Binding<T> {
    fn new(pci: &kernel::pci::Device, name: *const c_char) -> Result<Self> {
        let device = Device::new(pci)?;
        let raw = device.as_raw_pci();
        // SAFETY: The function is being probed, so nothing else uses it or its DMA mask. The
        // driver's name lasts until the regions are released.
        unsafe {
            to_result(sys::dma_set_mask_and_coherent(device.as_raw(), u64::MAX))?;
            sys::dma_set_max_seg_size(device.as_raw(), T::MAX_SEGMENT);
            to_result(sys::pci_enable_device_mem(raw))?;
            to_result(sys::pci_request_regions(raw, name))
                .inspect_err(|_| sys::pci_disable_device(raw))?;
            // An earlier kernel may have left DMA on.
            sys::pci_clear_master(raw);
            sys::pci_save_state(raw);
        }
        Ok(Self {
            device,
            running: None,
        })
    }

    fn function(&self) -> Function<'_> {
        // INVARIANT: Whoever has a `Binding` holds the device lock.
        Function {
            device: &self.device,
            this_thread: PhantomData,
        }
    }

    fn start(&mut self) -> Result {
        if self.running.is_none() {
            self.running = Some(T::start(&self.function())?);
        }
        Ok(())
    }

    fn restart(&mut self) {
        if let Err(error) = self.start() {
            dev_err!(self.device, "cannot start again: {error:?}\n");
        }
    }

    fn stop(&mut self) {
        if let Some(running) = self.running.take() {
            running.stop(&self.function());
        }
    }
}

impl<T: Driver> Drop for Binding<T> {
    fn drop(&mut self) {
        self.stop();
        self.device.msix().down();
        // SAFETY: This undoes `new`.
        unsafe {
            sys::pci_disable_device(self.device.as_raw_pci());
            sys::pci_release_regions(self.device.as_raw_pci());
        }
    }
}

/// Connects a [`Driver`] to the PCI core.
pub struct Adapter<T>(PhantomData<T>);

// SAFETY: `pci_driver` is a C struct with its `device_driver` at that offset. The driver data is
// null by the time that the kernel crate looks at it.
unsafe impl<T: Driver> DriverLayout for Adapter<T> {
    type DriverType = sys::pci_driver;
    type DriverData<'bound> = ();
    const DEVICE_DRIVER_OFFSET: usize = core::mem::offset_of!(sys::pci_driver, driver);
}

// SAFETY: `unregister` undoes a `register` that succeeded.
unsafe impl<T: Driver> RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<sys::pci_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        let driver = driver.get();
        // SAFETY: The caller gives an initialised driver that stays pinned until `unregister`.
        // All that it points to is static.
        to_result(unsafe {
            (*driver).name = name.as_char_ptr();
            (*driver).id_table = T::IDS.as_ptr();
            (*driver).probe = Some(Self::probe);
            (*driver).remove = Some(Self::remove);
            (*driver).shutdown = Some(Self::stop);
            (*driver).err_handler = Self::ERROR_HANDLERS;
            sys::__pci_register_driver(driver, module.as_ptr(), name.as_char_ptr())
        })
    }

    unsafe fn unregister(driver: &Opaque<sys::pci_driver>) {
        // SAFETY: The caller has registered the driver.
        unsafe { sys::pci_unregister_driver(driver.get()) }
    }
}

// The PCI core makes each of these calls with the device lock held.
impl<T: Driver> Adapter<T> {
    const ERROR_HANDLERS: &'static sys::pci_error_handlers = &sys::pci_error_handlers {
        error_detected: Some(Self::error_detected),
        slot_reset: Some(Self::slot_reset),
        resume: Some(Self::restart),
        reset_prepare: Some(Self::stop),
        reset_done: Some(Self::restart),
        ..pin_init::zeroed()
    };

    extern "C" fn probe(raw: *mut sys::pci_dev, _: *const sys::pci_device_id) -> c_int {
        // SAFETY: The function is alive and has its driver set. The kernel crate's type wraps it.
        let (pci, name) = unsafe { (&*raw.cast(), (*(*raw).driver).name) };
        from_result(|| {
            let mut binding = KBox::new(Binding::<T>::new(pci, name)?, GFP_KERNEL)?;
            binding.start()?;
            // SAFETY: The driver data is ours while we are bound.
            unsafe { sys::dev_set_drvdata(&raw mut (*raw).dev, KBox::into_raw(binding).cast()) };
            Ok(0)
        })
    }

    extern "C" fn remove(raw: *mut sys::pci_dev) {
        // SAFETY: `probe` succeeded and left this box, and no callback follows.
        unsafe {
            let binding = sys::dev_get_drvdata(&raw mut (*raw).dev);
            sys::dev_set_drvdata(&raw mut (*raw).dev, core::ptr::null_mut());
            drop(KBox::<Binding<T>>::from_raw(binding.cast()));
        }
    }

    /// # Safety
    ///
    /// `raw` must be bound to this driver, with its device lock held.
    unsafe fn with_binding(raw: *mut sys::pci_dev, action: impl FnOnce(&mut Binding<T>)) {
        // SAFETY: The driver data is null or from `probe`, and the lock makes it ours.
        let binding = unsafe { sys::dev_get_drvdata(&raw mut (*raw).dev) }.cast::<Binding<T>>();
        // SAFETY: As above.
        if let Some(binding) = unsafe { binding.as_mut() } {
            action(binding);
        }
    }

    extern "C" fn stop(raw: *mut sys::pci_dev) {
        // SAFETY: This is a callback of the PCI core.
        unsafe { Self::with_binding(raw, Binding::stop) }
    }

    extern "C" fn restart(raw: *mut sys::pci_dev) {
        // SAFETY: This is a callback of the PCI core.
        unsafe { Self::with_binding(raw, Binding::restart) }
    }

    extern "C" fn error_detected(
        raw: *mut sys::pci_dev,
        state: sys::pci_channel_state_t,
    ) -> sys::pci_ers_result_t {
        Self::stop(raw);
        if state == sys::pci_channel_io_perm_failure {
            sys::pci_ers_result_PCI_ERS_RESULT_DISCONNECT
        } else {
            sys::pci_ers_result_PCI_ERS_RESULT_NEED_RESET
        }
    }

    extern "C" fn slot_reset(raw: *mut sys::pci_dev) -> sys::pci_ers_result_t {
        // SAFETY: The function is alive, and binding saved its state.
        unsafe { sys::pci_restore_state(raw) };
        sys::pci_ers_result_PCI_ERS_RESULT_RECOVERED
    }
}
