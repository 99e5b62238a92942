// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! MSI-X vectors and their handlers.
//!
//! The `kernel` crate's vectors borrow the binding and are freed wherever they are dropped. These
//! are shared, and are freed under the device lock at each reset. Its handlers can be made only
//! with `unsafe`.

use crate::{
    module::Hold,
    pci::{Function, PciDev},
};
use kernel::{cpu::CpuId, error::to_result, fmt, prelude::*, str::CString, sync::Arc};

/// A handle to a device's MSI-X vectors. Unbinding the driver waits until every handle is gone.
///
/// The PCI core keeps their flag in a word that the device lock guards. So only a [`Function`]
/// allocates and frees them, and a handle may be dropped anywhere.
#[derive(Clone)]
pub struct Vectors(Arc<VectorsPermit>);

/// # Invariants
///
/// This value holds the device's `msix` permit, and the device has `count` vectors.
struct VectorsPermit {
    device: PciDev,
    count: u32,
}

impl Drop for VectorsPermit {
    fn drop(&mut self) {
        self.device.msix().up();
    }
}

impl Vectors {
    /// Allocates from one to `wanted` vectors. Fails with `EBUSY` while older ones have a handle.
    pub fn new(function: &Function<'_>, wanted: u32) -> Result<Self> {
        function.free_vectors()?;
        let device: &PciDev = function;
        // Only a `Function` takes the permit, so it is still free.
        device.msix().down();
        let raw = device.as_raw_pci();
        // SAFETY: The function is enabled and has no vectors, and the device lock is held.
        let count = unsafe { sys::pci_alloc_irq_vectors(raw, 1, wanted, sys::PCI_IRQ_MSIX) };
        to_result(count).inspect_err(|_| device.msix().up())?;
        let permit = VectorsPermit {
            device: device.clone(),
            count: count as u32,
        };
        Ok(Self(Arc::new(permit, GFP_KERNEL)?))
    }

    /// The number of vectors.
    pub fn count(&self) -> u32 {
        self.0.count
    }

    /// Has `handler` called in hard interrupt context whenever vector `index` fires. A vector
    /// may have several handlers.
    pub fn request<F>(&self, index: u32, name: fmt::Arguments<'_>, handler: F) -> Result<Handler>
    where
        F: Fn() + Send + Sync + 'static,
    {
        // SAFETY: The device is bound. The call checks the index.
        let irq = unsafe { sys::pci_irq_vector(self.0.device.as_raw_pci(), index) };
        to_result(irq)?;
        let irq = irq as c_uint;
        let _module = Hold::new()?;
        let name = CString::try_from_fmt(name)?;
        let action = Arc::new(IrqAction { name, handler }, GFP_KERNEL)?;
        // SAFETY: The interrupt is ours. The cookie is the `IrqAction<F>` that `call::<F>` expects,
        // and the `Handler` keeps it and the name alive until it has freed the interrupt.
        to_result(unsafe {
            sys::request_irq(
                irq,
                Some(call::<F>),
                sys::IRQF_SHARED as c_ulong,
                action.name.as_char_ptr(),
                Arc::as_ptr(&action).cast_mut().cast(),
            )
        })?;
        Ok(Handler {
            irq,
            action,
            _vectors: self.clone(),
            _module,
        })
    }
}

struct IrqAction<F> {
    name: CString,
    handler: F,
}

/// # Safety
///
/// `action` must point to a live `IrqAction<F>`.
unsafe extern "C" fn call<F: Fn()>(_irq: c_int, action: *mut c_void) -> sys::irqreturn {
    // SAFETY: By the caller's promise.
    (unsafe { &*action.cast::<IrqAction<F>>() }.handler)();
    sys::irqreturn::IRQ_HANDLED
}

/// Owns an interrupt handler. Dropping it sleeps until the handler is not running.
#[must_use = "dropping it removes the handler"]
pub struct Handler {
    irq: c_uint,
    action: Arc<dyn Send + Sync>,
    _vectors: Vectors,
    _module: Hold,
}

impl Handler {
    /// Steers the interrupt to `cpu`.
    pub fn set_affinity(&self, cpu: CpuId) -> Result {
        // SAFETY: The interrupt is ours. The CPU is a valid one, whose mask lasts for ever.
        to_result(unsafe { sys::rs_irq_set_affinity_and_hint(self.irq, cpu.as_u32()) })
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        // SAFETY: `request` requested this interrupt with this cookie.
        unsafe {
            sys::rs_irq_clear_affinity_hint(self.irq);
            sys::free_irq(self.irq, Arc::as_ptr(&self.action).cast_mut().cast());
        }
    }
}
