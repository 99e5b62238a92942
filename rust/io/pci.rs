// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! PCI functions and their drivers.

mod binding;
mod driver;
pub use driver::{Adapter, Driver};

use crate::{
    sync::Semaphore,
    work::{Queue, Work},
};
use core::{marker::PhantomData, ops::Deref, ptr::NonNull};
use kernel::{
    cpu::CpuId,
    device,
    error::to_result,
    io::Io,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, AtomicFlag, Relaxed, Release},
        Arc, Srcu,
    },
};

const COMMAND: usize = sys::PCI_COMMAND as usize;
const COMMAND_MASTER: u16 = sys::PCI_COMMAND_MASTER as u16;

/// A handle to a PCI function. `dev_info!` and its kin accept it.
#[derive(Clone)]
pub struct PciDev(Arc<PciDevData>);

#[pin_data]
struct PciDevData {
    pci: ARef<kernel::pci::Device>,
    /// One permit, held by the handles to the MSI-X vectors. Unbinding takes it for good.
    #[pin]
    msix: Semaphore,
    is_bound: AtomicFlag,
    /// Unbinding waits for its readers.
    #[pin]
    binding: Srcu,
    /// Counts the [`BindingHold`] values.
    holds: Atomic<usize>,
    wants_restart: AtomicFlag,
    restart: Work,
}

impl PciDev {
    fn new(pci: &kernel::pci::Device) -> Result<Self> {
        let restart = Work::with_class(&Queue::system(), kernel::static_lock_class!())?;
        let shared = try_pin_init!(PciDevData {
            pci: pci.into(),
            msix <- Semaphore::new(1),
            is_bound: AtomicFlag::new(true),
            binding <- kernel::new_srcu!(),
            holds: Atomic::new(0),
            wants_restart: AtomicFlag::new(false),
            restart,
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

    /// Where the capability `id` is in configuration space.
    pub fn find_capability(&self, id: u8) -> Option<usize> {
        // SAFETY: The function is alive, and this only reads its configuration space.
        let offset = unsafe { sys::pci_find_capability(self.as_raw_pci(), id.into()) };
        (offset != 0).then_some(offset.into())
    }

    /// What the slowest link between the function and the CPU carries, in Mbit/s. Zero if unknown.
    pub fn bandwidth(&self) -> u32 {
        use core::ptr::null_mut;
        // SAFETY: The function is alive, and holds the bridges above it. This only reads their
        // configuration space.
        unsafe {
            sys::pcie_bandwidth_available(self.as_raw_pci(), null_mut(), null_mut(), null_mut())
        }
    }

    /// Tells whether the operator has chosen the function's driver.
    pub fn has_driver_override(&self) -> bool {
        // SAFETY: The device is alive.
        unsafe { sys::rs_device_has_driver_override(self.as_raw()) }
    }

    /// Tells whether the function may mark its requests for relaxed ordering.
    pub fn allows_relaxed_ordering(&self) -> bool {
        // SAFETY: The function is alive, and this only reads its configuration space.
        unsafe { sys::pcie_relaxed_ordering_enabled(self.as_raw_pci()) }
    }

    /// Tells whether the PCI core has found the function unplugged or cut off.
    pub fn is_offline(&self) -> bool {
        // SAFETY: The function is alive.
        unsafe { sys::rs_pci_channel_offline(self.as_raw_pci()) }
    }

    /// Stops the function from starting DMA, and waits a while for what it has started. Sleeps.
    pub fn disable_dma(&self) {
        // `pci_clear_master` also writes a bit field, which would need the device lock.
        self.with_bound(|pci| {
            let command = pci.config_space().read16(COMMAND);
            if command != u16::MAX {
                pci.config_space()
                    .write16(command & !COMMAND_MASTER, COMMAND);
                // SAFETY: The function is bound, and this only reads its configuration space.
                unsafe { sys::pci_wait_for_pending_transaction(self.as_raw_pci()) };
            }
        });
    }

    /// Runs `action`, which may sleep, unless the driver has been unbound. Unbinding waits for it.
    pub fn while_bound<R>(&self, action: impl FnOnce() -> R) -> Option<R> {
        let _reading = self.0.binding.read_lock();
        self.0.is_bound.load(Acquire).then(action)
    }

    /// Like [`Self::while_bound`], for the parts of the `kernel` crate that need a bound device.
    pub fn with_bound<R>(
        &self,
        action: impl FnOnce(&kernel::pci::Device<device::Bound>) -> R,
    ) -> Option<R> {
        // SAFETY: The type wraps the C one in every context. Unbinding waits for the call, which
        // the reference cannot outlive.
        self.while_bound(|| action(unsafe { &*self.as_raw_pci().cast() }))
    }

    /// Makes unbinding wait until the result is dropped. Fails if it has begun.
    pub fn keep_bound(&self) -> Result<BindingHold> {
        self.while_bound(|| self.0.holds.add(1, Relaxed))
            .ok_or(ENODEV)?;
        Ok(BindingHold(self.clone()))
    }

    /// Has the [`Driver`] stopped and started anew, soon. Works in any context.
    pub fn request_restart(&self) {
        self.0.wants_restart.store(true, Release);
        self.0.restart.schedule();
    }

    /// Tells whether the function still answers.
    pub fn is_present(&self) -> bool {
        // SAFETY: The function is alive.
        unsafe { sys::pci_device_is_present(self.as_raw_pci()) }
    }

    /// The online CPU number `rank`, counting those near the device first and then around again.
    pub fn nearby_cpu(&self, rank: u32) -> CpuId {
        // SAFETY: The device is alive, and the call returns a valid CPU.
        unsafe {
            let node = sys::rs_dev_to_node(self.as_raw());
            CpuId::from_u32_unchecked(sys::cpumask_local_spread(rank, node))
        }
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

impl AsRef<device::Device> for PciDev {
    fn as_ref(&self) -> &device::Device {
        self.pci().as_ref()
    }
}

/// Keeps a function bound, for something that maps memory for it on its own.
pub struct BindingHold(PciDev);

impl Drop for BindingHold {
    fn drop(&mut self) {
        self.0 .0.holds.fetch_sub(1, Release);
    }
}

/// A [`PciDev`] during a call to its [`Driver`].
///
/// # Invariants
///
/// The function is enabled, and the driver core's lock on it is held.
pub struct Function<'a> {
    device: &'a PciDev,
    this_thread: PhantomData<*mut ()>,
}

impl Function<'_> {
    /// Lets the function start DMA and send interrupts.
    pub fn enable_dma(&self) {
        self.core().set_master();
    }

    /// The function as the `kernel` crate sees it in a callback of the driver core.
    fn core(&self) -> &kernel::pci::Device<device::Core<'_>> {
        // SAFETY: The type wraps the C one in every context, and the device lock is held.
        unsafe { &*self.as_raw_pci().cast() }
    }

    /// Resets the function, so that it forgets every address that it was given. DMA is then off.
    /// Fails with `EBUSY` while there is a handle to MSI-X vectors.
    pub fn reset(&self) -> Result {
        self.free_vectors()?;
        self.disable_dma();
        // SAFETY: The function is bound, and the device lock is held.
        to_result(unsafe {
            let status = sys::__pci_reset_function_locked(self.as_raw_pci());
            restore(self.as_raw_pci());
            status
        })
    }

    /// Frees the MSI-X vectors, if there are any. Fails with `EBUSY` while they have a handle.
    pub(crate) fn free_vectors(&self) -> Result {
        if !self.msix().try_down() {
            return Err(EBUSY);
        }
        // SAFETY: The device lock is held. Every handler has a handle, so none is left.
        unsafe { sys::pci_free_irq_vectors(self.as_raw_pci()) };
        self.msix().up();
        Ok(())
    }
}

/// Gives a function the configuration that binding saved, with DMA off.
///
/// # Safety
///
/// The function must be bound, with the device lock held.
unsafe fn restore(raw: *mut sys::pci_dev) {
    // SAFETY: The caller's promise.
    unsafe {
        sys::pci_restore_state(raw);
        // A suspend saves the configuration anew, with DMA on.
        sys::pci_clear_master(raw);
    }
}

impl Deref for Function<'_> {
    type Target = PciDev;

    fn deref(&self) -> &PciDev {
        self.device
    }
}
