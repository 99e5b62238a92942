// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What lasts from probe to removal, while resets stop the firmware and start it again.

use super::{
    cmd::FailureLog,
    hca::Hca,
    notifier::{Chain, DeviceEvent},
};
use io::pci::PciDev;
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
    time::Delta,
};

/// A bound PCI function.
#[pin_data]
pub(crate) struct CoreDev {
    pub(crate) pci: PciDev,
    pub(crate) failures: Arc<FailureLog>,
    pub(super) events: Arc<Chain<DeviceEvent>>,
    /// With `None`, the firmware has a say.
    pub(super) cmd_timeout: Option<Delta>,
    #[pin]
    hca: Mutex<Option<Arc<Hca>>>,
}

impl CoreDev {
    pub(crate) fn new(pci: &PciDev, cmd_timeout: Option<Delta>) -> Result<Arc<Self>> {
        let device = try_pin_init!(Self {
            pci: pci.clone(),
            failures: Arc::pin_init(FailureLog::new(), GFP_KERNEL)?,
            events: Arc::new(Chain::new()?, GFP_KERNEL)?,
            cmd_timeout,
            hca <- new_mutex!(None),
        });
        Arc::pin_init(device, GFP_KERNEL)
    }

    /// Calls `user` if the firmware is running. A stop waits for it, so it must not wait long.
    pub(crate) fn with_hca<R>(&self, user: impl FnOnce(&Hca) -> R) -> Option<R> {
        self.hca.lock().as_deref().map(user)
    }

    pub(super) fn set_hca(&self, hca: Option<Arc<Hca>>) {
        *self.hca.lock() = hca;
    }
}
