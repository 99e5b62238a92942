// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A function that is bound to a driver, whether that runs or not.

use super::{restore, Driver, Function, PciDev, COMMAND, COMMAND_MASTER};
use crate::{module::outlast, work::Worker};
use core::marker::PhantomData;
use kernel::{
    dma::{Device as _, DmaMask},
    error::to_result,
    io::Io,
    prelude::*,
    sync::atomic::{Acquire, Relaxed, Release},
    time::Delta,
};

const LOCK_RETRY: Delta = Delta::from_millis(100);
/// The pause after a failed start doubles, from one second to two to this power.
const LOG_LONGEST_PAUSE: u32 = 5;
/// The pauses after so many failed starts add up to two minutes.
const STARTS_UNTIL_AWAY: u32 = 8;

/// The driver data of a bound function. Only those who hold the device lock touch it.
///
/// # Invariants
///
/// The function is enabled, and its BARs are ours.
pub(super) struct Binding<T: Driver> {
    _restarter: Worker,
    device: PciDev,
    /// Present from a successful probe until the drop.
    driver: Option<T>,
    running: Option<T::Running>,
    failed_starts: u32,
    is_shut_down: bool,
}

impl<T: Driver> Binding<T> {
    /// # Safety
    ///
    /// `raw` must be in the probe of a driver whose data will be a `Binding<T>`.
    pub(super) unsafe fn new(raw: *mut sys::pci_dev) -> Result<Self> {
        // SAFETY: The function is alive. The kernel crate's type wraps it.
        let device = PciDev::new(unsafe { &*raw.cast() })?;
        let restarted = device.clone();
        // SAFETY: The worker ends with the binding, and so before another driver can bind.
        let _restarter = (device.0.restart).bind(move || unsafe { Self::recover(&restarted) })?;
        // SAFETY: The type wraps the C one in every context, and the probe holds the device lock.
        let pci: &kernel::pci::Device<kernel::device::Core<'_>> = unsafe { &*raw.cast() };
        // SAFETY: The function is being probed, so nothing maps memory for it yet.
        unsafe {
            pci.dma_set_mask_and_coherent(DmaMask::new::<64>())?;
            pci.dma_set_max_seg_size(T::MAX_SEGMENT);
        }
        pci.enable_device_mem()?;
        let command = pci.config_space().read16(COMMAND);
        // SAFETY: The function is enabled, and nothing else uses it. The driver's name lasts until
        // the regions are released.
        unsafe {
            to_result(sys::pci_request_regions(raw, (*(*raw).driver).name))
                .inspect_err(|_| sys::pci_disable_device(raw))?;
            sys::pci_clear_master(raw);
            sys::pci_save_state(raw);
        }
        if command & COMMAND_MASTER != 0 {
            // A kernel that crashed has left it running, with addresses that are now ours.
            dev_info!(device, "resetting a function that was left running\n");
            // If that fails, the driver's own start is all that there is to try.
            let _ = Self::function(&device).reset();
        }
        Ok(Self {
            _restarter,
            device,
            driver: None,
            running: None,
            failed_starts: 0,
            is_shut_down: false,
        })
    }

    /// # Safety
    ///
    /// The device lock must be held, and the driver data must be null or a `Binding<T>`.
    pub(super) unsafe fn with(raw: *mut sys::pci_dev, action: impl FnOnce(&mut Self)) {
        // SAFETY: The lock makes the driver data ours.
        let binding = unsafe {
            sys::dev_get_drvdata(&raw mut (*raw).dev)
                .cast::<Self>()
                .as_mut()
        };
        if let Some(binding) = binding {
            action(binding);
        }
    }

    fn function(device: &PciDev) -> Function<'_> {
        // INVARIANT: Whoever has a `Binding`, or makes one, holds the device lock.
        Function {
            device,
            this_thread: PhantomData,
        }
    }

    pub(super) fn probe(&mut self) -> Result {
        crate::in_own_frame(|| {
            T::probe(&Self::function(&self.device)).map(|driver| self.driver = Some(driver))
        })?;
        self.start()
    }

    fn start(&mut self) -> Result {
        if let (Some(driver), None) = (&mut self.driver, &self.running) {
            let started = driver.start(&Self::function(&self.device));
            self.running = Some(started.inspect_err(|_| self.silence())?);
        }
        Ok(())
    }

    pub(super) fn stop(&mut self) {
        if let (Some(driver), Some(running)) = (&mut self.driver, self.running.take()) {
            driver.stop(running, &Self::function(&self.device));
        }
        self.silence();
        self.device.0.wants_restart.store(false, Relaxed);
    }

    pub(super) fn shut_down(&mut self) {
        self.is_shut_down = true;
        if let (Some(driver), Some(running)) = (&mut self.driver, &mut self.running) {
            driver.shut_down(running, &Self::function(&self.device));
        }
        self.silence();
    }

    /// The PCI core asks for some only while there are none.
    pub(super) fn set_num_vfs(&mut self, count: u16) -> Result {
        let raw = self.device.as_raw_pci();
        let mut tell = |count| match (&mut self.driver, &mut self.running) {
            (Some(driver), Some(running)) => driver.set_num_vfs(running, count),
            _ if count == 0 => Ok(()),
            _ => Err(EAGAIN),
        };
        if count == 0 {
            // SAFETY: The function is bound, and the device lock is held.
            unsafe { sys::rs_pci_disable_sriov(raw) };
            return tell(0);
        }
        tell(count)?;
        // SAFETY: As above.
        to_result(unsafe { sys::rs_pci_enable_sriov(raw, count.into()) })
            .inspect_err(|_| _ = tell(0))
    }

    pub(super) fn stays_away(&mut self) {
        if let Some(driver) = &mut self.driver {
            driver.stays_away();
        }
    }

    /// Ends the function's DMA and interrupts.
    fn silence(&self) {
        // SAFETY: The device lock is held.
        unsafe { sys::pci_clear_master(self.device.as_raw_pci()) };
        // Vectors that still have a handle go at the next chance.
        let _ = Self::function(&self.device).free_vectors();
    }

    /// Starts the driver after a stop, and goes on trying if that fails.
    pub(super) fn restart(&mut self) {
        let outcome = match self.device.is_present() {
            true => self.start(),
            false => Err(ENODEV),
        };
        let Err(error) = outcome else {
            self.failed_starts = 0;
            return;
        };
        if self.failed_starts == 0 {
            dev_err!(
                self.device,
                "cannot start again ({error:?}), and will keep trying\n"
            );
        }
        if self.failed_starts == STARTS_UNTIL_AWAY {
            self.stays_away();
        }
        let pause = Delta::from_secs(1 << self.failed_starts.min(LOG_LONGEST_PAUSE));
        self.failed_starts = self.failed_starts.saturating_add(1);
        self.device.0.wants_restart.store(true, Relaxed);
        self.device.0.restart.reschedule(pause);
    }

    /// # Safety
    ///
    /// The function's driver data must be null or a `Binding<T>`.
    unsafe fn recover(device: &PciDev) {
        let raw = device.as_raw_pci();
        // SAFETY: The function is alive. Unbinding holds the lock while it waits for this work,
        // so the lock is only tried.
        unsafe {
            if sys::pci_dev_trylock(raw) == 0 {
                return device.0.restart.reschedule(LOCK_RETRY);
            }
            Self::with(raw, Self::restart_if_wanted);
            sys::pci_dev_unlock(raw);
        }
    }

    fn restart_if_wanted(&mut self) {
        if self.is_shut_down || !self.device.0.wants_restart.load(Acquire) {
            return;
        }
        self.stop();
        // The PCI core goes on to recover or remove a function that it has found cut off.
        if self.device.is_offline() {
            return;
        }
        if self.device.is_present() {
            // SAFETY: The function is bound, and the device lock is held.
            unsafe { restore(self.device.as_raw_pci()) };
        }
        self.restart();
    }
}

impl<T: Driver> Drop for Binding<T> {
    fn drop(&mut self) {
        if crate::bus::num_vfs(self.device.as_ref()) > 0 {
            let _ = self.set_num_vfs(0);
        }
        self.stop();
        // It may hold DMA memory or vectors, which must go while the function is bound.
        self.driver = None;
        self.device.0.is_bound.store(false, Release);
        self.device.0.binding.synchronize_expedited();
        outlast(&self.device.0.holds, "a registration");
        self.device.msix().down();
        // SAFETY: The device lock is held, and no vector has a handle. The rest undoes `new`.
        unsafe {
            sys::pci_free_irq_vectors(self.device.as_raw_pci());
            sys::pci_disable_device(self.device.as_raw_pci());
            sys::pci_release_regions(self.device.as_raw_pci());
        }
    }
}
