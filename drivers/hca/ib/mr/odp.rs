// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! On-demand paging (ODP): MRs that pin nothing. Their MTT entries are absent until the card faults
//! on them, and become absent again before the kernel moves or frees a page.

mod fault;
mod implicit;
mod wqs;

pub(in crate::ib) use self::wqs::{UserWq, UserWqs, WqListing, WqeSource};
pub(super) use self::{fault::FaultService, implicit::register_implicit};

use super::{
    mkey::{FaultTarget, MkeyTable},
    mtt,
    pager::{Pager, PagerCounters},
    umr::{self, UmrQp},
};
use crate::{
    core::Hca,
    wq::{MTT_READ, MTT_READ_WRITE},
};
use connectx::{
    ifc::{GeneralCaps, OdpCaps, OdpTransportCaps},
    Layout,
};
use core::ops::Range;
use io::work::Work;
use kernel::{page::PAGE_SHIFT, prelude::*, sync::Arc, time::Delta};
use rdma::{
    provider::{Advice, MrRange, Sge},
    umem::{AddressSpace, FaultMode, OdpUmem, PageTable, PageWindow},
    Access, OdpOperations,
};

/// The firmware takes host memory for every MTT entry, absent or not. This allows 1 TiB of 4 KiB pages.
const MAX_ENTRIES: u64 = 1 << 28;
/// How long a part of an implicit MR stays after its last page has gone, in case others come.
const SWEEP_DELAY: Delta = Delta::from_secs(2);

/// What the card can page, if anything.
pub(in crate::ib) fn caps(hca: &Hca) -> Option<rdma::OdpCaps> {
    use {OdpOperations as Op, OdpTransportCaps as Can};

    let operations = |transport| {
        let has = |bit| hca.caps.odp.get::<Can>(transport).get(bit);
        Op::SEND.when(has(Can::SEND))
            | Op::RECV.when(has(Can::RECEIVE))
            | Op::WRITE.when(has(Can::WRITE))
            | Op::READ.when(has(Can::READ))
            | Op::ATOMIC.when(has(Can::ATOMIC))
            | Op::SRQ_RECV.when(has(Can::SRQ_RECEIVE))
    };
    (hca.cap(GeneralCaps::PG) && umr::max_mtt_entries(hca) > 0).then(|| rdma::OdpCaps {
        implicit: implicit::is_possible(hca),
        rc: operations(OdpCaps::RC),
        ud: operations(OdpCaps::UD),
        xrc: operations(OdpCaps::XRC),
    })
}

/// How many pages of that size hold `range`, if the card can have an MTT for them.
pub(super) fn mtt_entries(hca: &Hca, range: MrRange, log_page_size: u8) -> Result<usize> {
    let mask = (1 << log_page_size) - 1;
    let end = range
        .start
        .checked_add(range.length)
        .zip(range.iova.checked_add(range.length));
    if range.length == 0 || end.is_none() || (range.start ^ range.iova) & mask != 0 {
        return Err(EINVAL);
    }
    match ((range.start & mask) + range.length).div_ceil(mask + 1) {
        entries if entries > MAX_ENTRIES => Err(ENOMEM),
        entries if entries as usize > umr::max_mtt_entries(hca) => Err(EINVAL),
        entries => Ok(entries as usize),
    }
}

/// Fetches pages before the card faults on them, as `ibv_advise_mr` asks.
pub(super) fn advise(table: &MkeyTable, pdn: u32, advice: Advice, sge: &Sge) -> Result {
    let mr = match table.find(sge.lkey, Some(pdn))? {
        FaultTarget::Paged(mr) => mr,
        FaultTarget::Indirect(..) => return Err(EINVAL),
        FaultTarget::Unknown | FaultTarget::Present => return Err(ENOENT),
    };
    if advice.mode == FaultMode::Write && !mr.pager.is_writable() {
        return Err(EPERM);
    }
    let iovas = sge.addr..sge.addr.checked_add(sge.length.into()).ok_or(EFAULT)?;
    match advice.flush {
        true => mr.prefetch(iovas, advice.mode),
        false => mr.prefetch_later(iovas, advice.mode),
    }
}

/// The MTT of an MKey, as the page table of a umem.
struct Mtt {
    umr: Arc<UmrQp>,
    key: u32,
    /// The host pages in each of its pages, as a logarithm.
    log_host_pages: u8,
    counters: Arc<PagerCounters>,
    /// For a part of an implicit MR.
    sweep: Option<Work>,
}

/// The first index of the blocks that hold a change, and their entries.
fn blocks<'a>(window: &'a PageWindow<'_>) -> (usize, impl Iterator<Item = u64> + Clone + 'a) {
    let first = window.changed.start / mtt::BLOCK * mtt::BLOCK;
    let entries = (first..window.changed.end.next_multiple_of(mtt::BLOCK)).map(|index| {
        window.get(index).map_or(0, |page| {
            page.address
                | if page.is_writable {
                    MTT_READ_WRITE
                } else {
                    MTT_READ
                }
        })
    });
    (first, entries)
}

impl PageTable for Mtt {
    fn map(&self, window: &PageWindow<'_>) -> Result {
        let (first, entries) = blocks(window);
        self.umr.update(self.key, first, entries)
    }

    fn unmap(&self, window: &PageWindow<'_>, count: usize) {
        let (first, entries) = blocks(window);
        self.umr.zap(self.key, first, entries);
        self.counters
            .invalidations
            .add(count << self.log_host_pages);
        self.sweep
            .iter()
            .for_each(|sweep| sweep.schedule_after(SWEEP_DELAY));
    }
}

/// An MR over one range of addresses.
#[pin_data]
pub(super) struct Explicit {
    #[pin]
    umem: OdpUmem<Mtt>,
    range: MrRange,
}

impl Explicit {
    /// `key` is valid, and has no pages. It gets those that the process has already.
    pub(super) fn new(
        space: &AddressSpace,
        range: MrRange,
        access: Access,
        key: u32,
        umr: Arc<UmrQp>,
    ) -> Result<Arc<Self>> {
        let mtt = Mtt {
            umr,
            key,
            log_host_pages: AddressSpace::page_shift(access) - PAGE_SHIFT as u8,
            counters: PagerCounters::new(false)?,
            sweep: None,
        };
        let addresses = range.start..range.start.saturating_add(range.length);
        let umem = OdpUmem::new(space, addresses.clone(), access, mtt);
        let pager = Arc::pin_init(try_pin_init!(Self { umem <- umem, range }), GFP_KERNEL)?;
        match pager.umem.fault(addresses, FaultMode::Snapshot) {
            Err(error) if error != EAGAIN => Err(error),
            _ => Ok(pager),
        }
    }
}

impl Pager for Explicit {
    fn fault(&self, iovas: Range<u64>, mode: FaultMode) -> Result<usize> {
        let address = |iova: u64| {
            let offset = iova
                .checked_sub(self.range.iova)
                .filter(|&it| it <= self.range.length);
            offset.map(|offset| self.range.start + offset).ok_or(EFAULT)
        };
        let pages = self
            .umem
            .fault(address(iovas.start)?..address(iovas.end)?, mode)?;
        Ok(pages << self.umem.table().log_host_pages)
    }

    fn close(&self) {
        self.umem.close();
    }

    fn is_writable(&self) -> bool {
        self.umem.is_writable()
    }

    fn counters(&self) -> Option<&PagerCounters> {
        Some(&self.umem.table().counters)
    }
}
