// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The registration of a PCI driver.
//!
//! The `kernel` crate's has no callbacks for shutdown, power management, resets or bus errors.

use super::{binding::Binding, restore, Function};
use core::marker::PhantomData;
use kernel::{
    driver::{DriverLayout, RegistrationOps},
    error::{from_result, to_result},
    prelude::*,
    types::Opaque,
};

/// A bound PCI function, from its probe to its removal. Declare its module with
/// [`module_pci_driver!`](crate::module_pci_driver).
///
/// Binding and resuming start a driver, and unbinding and suspending stop it. A reset, a bus error
/// or [its own request](super::PciDev::request_restart) stops it and then starts it anew. The calls
/// may sleep, and never overlap.
pub trait Driver: Sized + Send + 'static {
    /// What exists from a start to the next stop.
    type Running: Send;

    /// The functions to bind to.
    const IDS: kernel::pci::IdTable<()>;

    /// The longest piece of a scatter list that the function takes, in bytes.
    const MAX_SEGMENT: u32;

    /// Takes the function, or declines it with `ENODEV`. It is enabled, with a 64-bit DMA mask.
    fn probe(function: &Function<'_>) -> Result<Self>;

    /// Starts the function. DMA is off.
    fn start(&mut self, function: &Function<'_>) -> Result<Self::Running>;

    /// Stops the function. After a bus error it [is offline](super::PciDev::is_offline).
    fn stop(&mut self, running: Self::Running, function: &Function<'_>);

    /// Gets ready for `count` virtual functions before they appear, or for none after they have gone.
    fn set_num_vfs(&mut self, _running: &mut Self::Running, _count: u16) -> Result {
        Err(EOPNOTSUPP)
    }

    /// The function has stayed stopped for about two minutes, or is cut off for good. It may yet
    /// be started again.
    fn stays_away(&mut self) {}

    /// Makes the function forget this kernel's memory, before a reboot or a kexec. It must not wait
    /// for the driver's users, since some never leave.
    fn shut_down(&mut self, running: &mut Self::Running, function: &Function<'_>);
}

/// Declares a module that is one PCI [`Driver`]. It takes the fields of `module!`.
#[macro_export]
macro_rules! module_pci_driver {
    (type: $type:ty, $($field:tt)*) => {
        #[::kernel::prelude::pin_data]
        struct DriverModule {
            #[pin]
            _driver: ::kernel::driver::Registration<$crate::pci::Adapter<$type>>,
        }

        impl ::kernel::InPlaceModule for DriverModule {
            fn init(
                module: &'static ::kernel::ThisModule,
            ) -> impl ::pin_init::PinInit<Self, ::kernel::error::Error> {
                let name = <LocalModule as ::kernel::ModuleMetadata>::NAME;
                ::kernel::try_pin_init!(Self {
                    _driver <- ::kernel::driver::Registration::new(name, module),
                })
            }
        }

        $crate::module! { type: DriverModule, $($field)* }
    };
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
            (*driver).shutdown = Some(Self::shut_down);
            (*driver).sriov_configure = Some(Self::sriov_configure);
            (*driver).driver.pm = Self::POWER_MANAGEMENT;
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

    const POWER_MANAGEMENT: &'static sys::dev_pm_ops = &sys::dev_pm_ops {
        suspend: Some(Self::suspend),
        freeze: Some(Self::suspend),
        poweroff: Some(Self::suspend),
        resume: Some(Self::resume),
        thaw: Some(Self::resume),
        restore: Some(Self::resume),
        ..pin_init::zeroed()
    };

    extern "C" fn probe(raw: *mut sys::pci_dev, _: *const sys::pci_device_id) -> c_int {
        from_result(|| {
            let mut binding = crate::in_own_frame(|| -> Result<_> {
                // SAFETY: This is the probe, and the binding becomes the driver data.
                Ok(KBox::new(unsafe { Binding::<T>::new(raw) }?, GFP_KERNEL)?)
            })?;
            binding.probe()?;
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

    extern "C" fn stop(raw: *mut sys::pci_dev) {
        // SAFETY: This is a callback of the PCI core.
        unsafe { Binding::<T>::with(raw, Binding::stop) }
    }

    extern "C" fn restart(raw: *mut sys::pci_dev) {
        // SAFETY: This is a callback of the PCI core.
        unsafe { Binding::<T>::with(raw, Binding::restart) }
    }

    extern "C" fn shut_down(raw: *mut sys::pci_dev) {
        // SAFETY: This is a callback of the PCI core.
        unsafe { Binding::<T>::with(raw, Binding::shut_down) }
    }

    extern "C" fn sriov_configure(raw: *mut sys::pci_dev, count: c_int) -> c_int {
        let mut result = Err(ENODEV);
        // SAFETY: This is a callback of the PCI core.
        unsafe { Binding::<T>::with(raw, |it| result = it.set_num_vfs(count as u16)) };
        from_result(|| result.map(|()| count))
    }

    extern "C" fn suspend(device: *mut sys::device) -> c_int {
        Self::stop(function_of(device));
        0
    }

    extern "C" fn resume(device: *mut sys::device) -> c_int {
        Self::restart(function_of(device));
        0
    }

    extern "C" fn error_detected(
        raw: *mut sys::pci_dev,
        state: sys::pci_channel_state_t,
    ) -> sys::pci_ers_result_t {
        Self::stop(raw);
        if state == sys::pci_channel_io_perm_failure {
            // SAFETY: This is a callback of the PCI core.
            unsafe { Binding::<T>::with(raw, Binding::stays_away) };
            sys::pci_ers_result_PCI_ERS_RESULT_DISCONNECT
        } else {
            sys::pci_ers_result_PCI_ERS_RESULT_NEED_RESET
        }
    }

    extern "C" fn slot_reset(raw: *mut sys::pci_dev) -> sys::pci_ers_result_t {
        // SAFETY: The PCI core holds the device lock, and `error_detected` has stopped the driver.
        unsafe { restore(raw) };
        sys::pci_ers_result_PCI_ERS_RESULT_RECOVERED
    }
}

fn function_of(device: *mut sys::device) -> *mut sys::pci_dev {
    device
        .wrapping_byte_sub(core::mem::offset_of!(sys::pci_dev, dev))
        .cast()
}
