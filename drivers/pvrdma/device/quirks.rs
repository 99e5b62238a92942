// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Work-arounds for the bugs of QEMU's device. None applies to another.

use super::{
    formats::{Caps, Command},
    PvrdmaDev,
};
use io::{
    pci,
    work::{Queue, Work, Worker},
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
    time::Delta,
};

/// The subsystem that QEMU gives its PCI devices.
const QEMU: (u16, u16) = (0x1af4, 0x1100);
/// Rounded up to a tick.
const SWEEP_PERIOD: Delta = Delta::from_millis(1);

/// Holds nothing unless the device is QEMU's.
pub(crate) struct Quirks(Option<Arc<Sweeper>>);

/// QEMU ignores a doorbell that arms a CQ, and interrupts for QP1 alone. It does put every
/// completion in the CQ ring, so that is drained by the clock.
struct Sweeper {
    work: Work,
    users: Atomic<u32>,
}

/// Keeps the sweeper going.
pub(crate) struct Sweep(Arc<Sweeper>);

impl Drop for Sweep {
    fn drop(&mut self) {
        self.0.users.fetch_sub(1, Relaxed);
    }
}

impl Quirks {
    pub(super) fn detect(device: &pci::PciDev) -> Result<Self> {
        let pci = device.pci();
        if (pci.subsystem_vendor_id(), pci.subsystem_device_id()) != QEMU {
            return Ok(Self(None));
        }
        dev_info!(device, "emulated by QEMU: only sends and receives work\n");
        let sweeper = Sweeper {
            work: Work::new(&Queue::system())?,
            users: Atomic::new(0),
        };
        Ok(Self(Some(Arc::new(sweeper, GFP_KERNEL)?)))
    }

    fn apply(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn correct_caps(&self, caps: &mut Caps) {
        if !self.apply() {
            return;
        }
        // It takes rings of 128 pages at most. These fit with the largest entries.
        caps.max_qp_wr = caps.max_qp_wr.min(2048);
        caps.max_srq_wr = caps.max_srq_wr.min(2048);
        caps.max_cqe = caps.max_cqe.min(4096);
        // It counts bytes, and overruns its table of ucontexts if it is given more.
        caps.uars /= PAGE_SIZE as u32;
        // It reports a depth of 0, and librdmacm then refuses to connect programs that only send.
        (caps.max_qp_rd_atom, caps.max_qp_init_rd_atom) = (1, 1);
    }

    /// QEMU reports 1024 bytes, but has no limit beyond that of the SGEs.
    pub(crate) fn max_message(&self, caps: &Caps, reported: u32) -> u32 {
        match self.apply() {
            true => caps
                .max_mr_size
                .saturating_mul(caps.max_sge.into())
                .min(1 << 31) as u32,
            false => reported,
        }
    }

    /// QEMU carries out reads, writes and atomics as sends, and reports success.
    pub(crate) fn only_sends(&self) -> bool {
        self.apply()
    }

    /// QEMU has two handlers in each other's place. Its replies have the right codes.
    pub(super) fn request_code(&self, command: Command) -> u32 {
        match command {
            Command::ModifySrq if self.apply() => Command::QuerySrq as u32,
            Command::QuerySrq if self.apply() => Command::ModifySrq as u32,
            _ => command as u32,
        }
    }

    /// The start and length to register for an MR.
    ///
    /// QEMU refuses one that touches more pages than its length needs. Such an MR is extended back
    /// to the start of its first page, so **its lkey also covers the bytes before it**.
    pub(crate) fn region(&self, start: u64, length: u64) -> (u64, u64) {
        const PAGE: u64 = PAGE_SIZE as u64;
        let (offset, extended) = (start % PAGE, length.saturating_add(start % PAGE));
        match self.apply() && extended.div_ceil(PAGE) != length.div_ceil(PAGE) {
            true => (start - offset, extended),
            false => (start, length),
        }
    }

    pub(super) fn start_sweeper(&self, device: &Arc<PvrdmaDev>) -> Result<Option<Worker>> {
        let Some(sweeper) = &self.0 else {
            return Ok(None);
        };
        let (device, own) = (device.clone(), sweeper.clone());
        let sweep = move || {
            device.events.drain_cq_ring();
            if own.users.load(Relaxed) > 0 {
                own.work.schedule_after(SWEEP_PERIOD);
            }
        };
        sweeper.work.bind(sweep).map(Some)
    }

    /// To be held for as long as a process has a CQ.
    pub(crate) fn sweep(&self) -> Option<Sweep> {
        let sweeper = self.0.clone()?;
        sweeper.users.fetch_add(1, Full);
        sweeper.work.schedule_after(SWEEP_PERIOD);
        Some(Sweep(sweeper))
    }
}
