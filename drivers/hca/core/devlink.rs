// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `devlink dev info` and `devlink health`, with the reporters that stock has for the firmware.
//!
//! A dead card's recovery goes through here, so that an operator can turn `auto_recover` off, look
//! at the card, and then ask for it.

use super::{device::CoreDev, hw, init_seg::HealthBuffer};
use io::{
    devlink::{Cause, Fmsg, Info, Operations, Reporter, ReporterOperations, Version},
    pci::Function,
    work::Worker,
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

/// Errors that the firmware survives.
const FW: u8 = 0;
const FW_FATAL: u8 = 1;

pub(crate) struct Devlink {
    _worker: Worker,
}

impl Devlink {
    pub(crate) fn new(function: &Function<'_>, device: &Arc<CoreDev>) -> Result<Self> {
        let devlink = io::devlink::Devlink::new(function, device.clone())?;
        let devlink = Arc::new(devlink, GFP_KERNEL)?;
        let mut reporters = Reporters {
            fw: Reporter::new(&devlink)?,
            fw_fatal: Reporter::new(&devlink)?,
            device: device.clone(),
        };
        let _worker = device.reporting.bind(move || reporters.catch_up())?;
        Ok(Self { _worker })
    }
}

struct Reporters {
    fw: Reporter<CoreDev, FW>,
    fw_fatal: Reporter<CoreDev, FW_FATAL>,
    device: Arc<CoreDev>,
}

impl Reporters {
    /// Reporting allocates and takes devlink's lock, which the health poll must not wait for.
    fn catch_up(&mut self) {
        let (news, device) = (self.device.take_news(), &self.device);
        if news.has_failed {
            device.awaits_recovery.store(true, Relaxed);
            // devlink would not recover from a second error. Any earlier one was of an earlier run.
            self.fw_fatal.set_healthy(true);
            if self.fw_fatal.report(c"the card has failed") != Err(EINPROGRESS) {
                dev_warn!(
                    device.pci,
                    "the card stays down until `devlink health recover`\n"
                );
            }
        }
        // The card may have been reset in another way, before its failure was reported.
        let has_returned = news.start == Some(Ok(())) || news.has_failed;
        if has_returned && device.with_hca(|hca| hca.is_dead()) == Some(false) {
            if device.awaits_recovery.xchg(false, Relaxed) {
                self.fw_fatal.recovery_done();
            }
            self.fw_fatal.set_healthy(true);
            self.fw.set_healthy(true);
        }
        if matches!(news.start, Some(Err(_))) {
            self.fw_fatal.set_healthy(false);
        }
        if news.has_trouble {
            // It has nothing to recover.
            let _ = self.fw.report(c"the firmware reports an error");
        }
    }
}

impl Operations for CoreDev {
    fn info_get(&self, info: &mut Info<'_>) -> Result {
        // Listing all devices must not fail because this one is being reset.
        let Some(hca) = self.hca() else {
            return Ok(());
        };
        let stored = self.query(hw::query_stored_fw_version).unwrap_or(None);
        info.put(Version::Fixed, c"fw.psid", fmt!("{}", hca.board_id()))?;
        for (kind, version) in [
            (Version::Running, Some(hca.fw_version())),
            (Version::Stored, stored),
        ] {
            for name in [c"fw.version", c"fw"] {
                version.map_or(Ok(()), |version| info.put(kind, name, fmt!("{version}")))?;
            }
        }
        Ok(())
    }
}

fn describe(health: &HealthBuffer, message: &mut Fmsg<'_>) -> Result {
    message.number(c"Syndrome", health.synd.into());
    match health.meaning() {
        Some(meaning) => message.text(c"Description", fmt!("{meaning}")),
        None => Ok(()),
    }
}

fn dump(health: &HealthBuffer, message: &mut Fmsg<'_>) -> Result {
    describe(health, message)?;
    message.number(c"ext_synd", health.ext_synd.into());
    message.number(c"assert_exit_ptr", health.assert_exit_ptr);
    message.binary(c"health_buffer", health.bytes.as_flattened())
}

fn health_now(device: &CoreDev) -> Result<HealthBuffer> {
    device
        .with_hca(|hca| hca.cmd().init_seg.read_health())
        .ok_or(ENODATA)
}

fn recover(device: &CoreDev, cause: Cause) -> Result {
    // After a stop the request would hit the next run of the firmware.
    let is_stopped =
        (device.with_hca(|hca| hca.is_dead().then(|| device.pci.request_restart()))).is_none();
    if cause == Cause::Report || is_stopped {
        return Err(EINPROGRESS);
    }
    // devlink counts this one itself.
    device.awaits_recovery.store(false, Relaxed);
    Ok(())
}

impl ReporterOperations<FW> for CoreDev {
    const NAME: &'static CStr = c"fw";

    fn diagnose(&self, message: &mut Fmsg<'_>) -> Result {
        describe(&health_now(self)?, message)
    }

    fn dump(&self, message: &mut Fmsg<'_>) -> Result {
        dump(&health_now(self)?, message)
    }
}

impl ReporterOperations<FW_FATAL> for CoreDev {
    const NAME: &'static CStr = c"fw_fatal";
    const RECOVER: Option<fn(&Self, Cause) -> Result> = Some(recover);

    fn diagnose(&self, message: &mut Fmsg<'_>) -> Result {
        let state = match self.with_hca(|hca| hca.is_dead()) {
            Some(false) => "running",
            Some(true) => "dead",
            None => "stopped",
        };
        message.text(c"State", fmt!("{state}"))?;
        message.number(c"Resets", self.resets());
        Ok(())
    }

    fn dump(&self, message: &mut Fmsg<'_>) -> Result {
        let failure = self.last_failure().ok_or(ENODATA)?;
        message.text(c"Cause", fmt!("{}", failure.cause))?;
        dump(&failure.health, message)
    }
}
