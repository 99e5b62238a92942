// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The UMR QP, through which the driver changes MKeys in place. No command does that.
//!
//! Each operation sleeps until the card is done with it. After a failure the change may or may not
//! hold.

mod polling;
mod queue;

use self::queue::{UmrError, UmrQueue, UmrService};
use super::{
    mkey::{Mkey, MkeyTable, OwnedMkey},
    mtt::{self, MttBuffers},
};
use crate::{
    core::{
        hw::{self, MkeyAccess, MkeyRange},
        Hca,
    },
    ib::IbDev,
    wq::{UmrMasks, UmrWqe},
};
use connectx::ifc::GeneralCaps;
use io::dma::Memory;
use kernel::{
    fmt,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        new_mutex, Arc, Mutex,
    },
};
use rdma::{provider::Sge, Access};

/// The longest MTT that UMRs can load on this card.
pub(super) fn max_mtt_entries(hca: &Hca) -> usize {
    // The UMR that enables an MKey must set its page size.
    if hca.cap(GeneralCaps::UMR_MODIFY_ENTITY_SIZE_DISABLED) {
        0
    } else if hca.cap(GeneralCaps::UMR_EXTENDED_TRANSLATION_OFFSET) {
        usize::MAX
    } else {
        1 << 16
    }
}

/// Logs the first failure of a UMR, or of the UMR QP's creation.
#[derive(Clone)]
struct FailureReport(Arc<AtomicFlag>);

impl FailureReport {
    fn log(&self, hca: &Hca, cause: fmt::Arguments<'_>) {
        if !hca.is_dead() && !self.0.xchg(true, Relaxed) {
            dev_warn!(
                hca.pci(),
                "a UMR has failed ({}). Commands take the place of those that do\n",
                cause
            );
        }
    }
}

/// The UMR QP is made on first use, since a node without such processes never needs it.
#[pin_data]
pub(super) struct LazyUmrQp {
    #[pin]
    qp: Mutex<Option<Arc<UmrQp>>>,
    report: FailureReport,
}

impl LazyUmrQp {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            qp <- new_mutex!(None),
            report: FailureReport(Arc::new(AtomicFlag::new(false), GFP_KERNEL)?),
        })
    }

    /// Returns nothing if it cannot be made now, or has hung.
    pub(super) fn get(&self, device: &IbDev, table: &Arc<MkeyTable>) -> Option<Arc<UmrQp>> {
        let qp = &mut *self.qp.lock();
        if qp.is_none() {
            *qp = UmrQp::new(device, table, self.report.clone())
                .inspect_err(|error| self.report.log(&device.hca, fmt!("{error:?}")))
                .ok();
        }
        qp.clone().filter(|qp| !qp.queue.has_hung())
    }
}

pub(super) struct UmrQp {
    _service: UmrService,
    queue: Arc<UmrQueue>,
    /// The card reads MTT entries through this.
    dma_mkey: OwnedMkey,
    buffers: MttBuffers,
    masks: UmrMasks,
    report: FailureReport,
}

impl UmrQp {
    fn new(device: &IbDev, table: &Arc<MkeyTable>, report: FailureReport) -> Result<Arc<Self>> {
        let (hca, queue) = (&device.hca, UmrQueue::new(device, &table.umr_pd)?);
        let qp = Self {
            _service: UmrService::new(&queue)?,
            queue,
            dma_mkey: table.create_dma(&table.umr_pd, Access::NONE)?,
            buffers: MttBuffers::new(hca.pci())?,
            masks: UmrMasks::new(hca),
            report,
        };
        Ok(Arc::new(qp, GFP_KERNEL)?)
    }

    /// Writes `entries` into the MTT of a free MKey, a range at a time. The last UMR makes it valid,
    /// with a new variant, so that a peer who still has the last MR's R_Key is refused.
    pub(super) fn load(
        &self,
        mkey: &Mkey,
        pd: &hw::Pd,
        access: MkeyAccess,
        range: MkeyRange,
        mut entries: impl ExactSizeIterator<Item = u64>,
    ) -> Result {
        self.buffers.lend(entries.len(), &mut |buffer| {
            let mut offset = 0;
            loop {
                let chunk = self.sge(buffer, mtt::write(buffer, &mut entries)?);
                let wqe = |key| UmrWqe::update_mtt(key, offset, chunk).describe(pd, access, range);
                if entries.len() == 0 {
                    return self.exec(&wqe(mkey.next_variant()).enable(self.masks));
                }
                self.exec(&wqe(mkey.key()))?;
                offset += chunk.length as usize;
                kernel::task::might_sleep();
            }
        })
    }

    /// Writes `entries` into the MTT of a valid MKey from index `first`, which must start a block of
    /// [`mtt::BLOCK`]. The rest of the last block becomes absent. This allocates nothing.
    pub(super) fn update(
        &self,
        key: u32,
        first: usize,
        mut entries: impl Iterator<Item = u64>,
    ) -> Result {
        let mut offset = first * mtt::ENTRY_SIZE;
        self.buffers.lend_reserve(key >> 8, &mut |buffer| loop {
            match mtt::write(buffer, &mut entries)? {
                0 => return Ok(()),
                bytes => {
                    let wqe = UmrWqe::update_mtt(key, offset, self.sge(buffer, bytes));
                    self.queue
                        .exec_patiently(&wqe)
                        .map_err(|error| self.report(error))?;
                    offset += bytes;
                }
            }
        })
    }

    /// Like [`UmrQp::update`], for entries that take pages away. The caller goes on to free those,
    /// so the card obeys or has its DMA cut.
    pub(super) fn zap(&self, key: u32, first: usize, entries: impl Iterator<Item = u64> + Clone) {
        const TRIES: usize = 4;

        if !(0..TRIES).any(|_| self.update(key, first, entries.clone()).is_ok()) {
            self.queue.hca.give_up("it does not let go of paged memory");
        }
    }

    /// Gives an MKey another page size. It must have no page that is present.
    pub(super) fn update_range(&self, key: u32, range: MkeyRange) -> Result {
        self.exec(&UmrWqe::update_range(key, range))
    }

    fn sge(&self, buffer: &Memory, bytes: usize) -> Sge {
        Sge {
            addr: buffer.address(),
            length: bytes as u32,
            lkey: self.dma_mkey.key(),
        }
    }

    /// Gives a valid MKey another PD and other rights.
    pub(super) fn update_pd_access(&self, key: u32, pd: &hw::Pd, access: MkeyAccess) -> Result {
        match self
            .queue
            .exec(&UmrWqe::update_pd_access(key, pd, access, self.masks))
        {
            // A process can invalidate its own MKey, which is no news.
            Err(UmrError::Failed(_)) => Err(EIO),
            outcome => outcome.map_err(|error| self.report(error)),
        }
    }

    /// Makes an MKey free, and moves it to `pd`. The card is then done with its pages.
    pub(super) fn revoke(&self, key: u32, pd: &hw::Pd) -> Result {
        self.exec(&UmrWqe::revoke(key, pd))
    }

    fn exec(&self, wqe: &UmrWqe) -> Result {
        self.queue.exec(wqe).map_err(|error| self.report(error))
    }

    #[cold]
    fn report(&self, error: UmrError) -> Error {
        self.report.log(&self.queue.hca, fmt!("{}", error));
        EIO
    }
}
