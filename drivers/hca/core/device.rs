// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What lasts from probe to removal, while resets stop the firmware and start it again.

use super::{
    cmd::FailureLog,
    hca::Hca,
    init_seg::Failure,
    notifier::{Chain, DeviceEvent},
};
use io::{
    pci::PciDev,
    work::{Queue, Work},
};
use kernel::{
    prelude::*,
    sync::{atomic::AtomicFlag, new_mutex, new_spinlock, Arc, Mutex, SpinLock},
    time::Delta,
};

/// What has happened since devlink last heard.
#[derive(Default)]
pub(super) struct News {
    /// How the latest start has ended.
    pub(super) start: Option<Result>,
    pub(super) has_trouble: bool,
    pub(super) has_failed: bool,
}

#[derive(Default)]
struct History {
    starts: u32,
    last_failure: Option<Failure>,
    news: News,
}

/// A bound PCI function.
#[pin_data]
pub(crate) struct CoreDev {
    pub(crate) pci: PciDev,
    pub(crate) failures: Arc<FailureLog>,
    pub(super) events: Arc<Chain<DeviceEvent>>,
    /// With `None`, the firmware has a say.
    pub(super) cmd_timeout: Option<Delta>,
    /// Runs when there are [`News`].
    pub(super) reporting: Work,
    /// devlink has counted a failure, and not yet its recovery.
    pub(super) awaits_recovery: AtomicFlag,
    #[pin]
    history: SpinLock<History>,
    #[pin]
    hca: Mutex<Option<Arc<Hca>>>,
    /// The same, but only until the firmware is about to stop.
    #[pin]
    queried: Mutex<Option<Arc<Hca>>>,
}

impl CoreDev {
    pub(crate) fn new(pci: &PciDev, cmd_timeout: Option<Delta>) -> Result<Arc<Self>> {
        let device = try_pin_init!(Self {
            pci: pci.clone(),
            failures: Arc::pin_init(FailureLog::new(), GFP_KERNEL)?,
            events: Arc::new(Chain::new()?, GFP_KERNEL)?,
            cmd_timeout,
            reporting: Work::with_class(&Queue::system(), kernel::static_lock_class!())?,
            awaits_recovery: AtomicFlag::new(false),
            history <- new_spinlock!(History::default()),
            hca <- new_mutex!(None),
            queried <- new_mutex!(None),
        });
        Arc::pin_init(device, GFP_KERNEL)
    }

    /// Calls `user` if the firmware is running. A stop waits for it, so it must not wait long.
    pub(crate) fn with_hca<R>(&self, user: impl FnOnce(&Hca) -> R) -> Option<R> {
        self.hca.lock().as_deref().map(user)
    }

    pub(super) fn hca(&self) -> Option<Arc<Hca>> {
        self.hca.lock().clone()
    }

    /// Lets `user` send commands, or fails with `ENODATA` during a reset. Such users take turns, so
    /// that those who read sensors cannot use up the command slots.
    pub(super) fn query<R>(&self, user: impl FnOnce(&Hca) -> Result<R>) -> Result<R> {
        user(self.queried.lock().as_deref().ok_or(ENODATA)?)
    }

    pub(super) fn started(&self, hca: &Arc<Hca>) {
        *self.hca.lock() = Some(hca.clone());
        *self.queried.lock() = Some(hca.clone());
    }

    /// Tells devlink whether the whole driver has come up.
    pub(crate) fn report_start(&self, outcome: Result) {
        self.record(|history| {
            history.starts = history.starts.saturating_add(outcome.is_ok().into());
            history.news.start = Some(outcome);
        });
    }

    pub(super) fn stopping(&self) {
        *self.queried.lock() = None;
    }

    pub(super) fn stopped(&self) {
        *self.hca.lock() = None;
    }

    /// The firmware has reported an error that it survives.
    pub(super) fn troubled(&self) {
        self.record(|history| history.news.has_trouble = true);
    }

    pub(super) fn failed(&self, failure: Failure) {
        self.record(|history| {
            (history.last_failure, history.news.has_failed) = (Some(failure), true)
        });
    }

    fn record(&self, change: impl FnOnce(&mut History)) {
        change(&mut self.history.lock());
        self.reporting.schedule();
    }

    pub(super) fn take_news(&self) -> News {
        core::mem::take(&mut self.history.lock().news)
    }

    pub(super) fn last_failure(&self) -> Option<Failure> {
        self.history.lock().last_failure
    }

    /// How often the firmware has been started anew, for any reason.
    pub(super) fn resets(&self) -> u32 {
        self.history.lock().starts.saturating_sub(1)
    }
}
