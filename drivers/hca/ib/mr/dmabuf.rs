// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! MRs in a dma-buf, such as a GPU's memory.
//!
//! Nothing is pinned. When the exporter moves the memory, the whole MTT becomes absent, and the
//! card's next fault fills it again. After a revocation that fault ends in an error.

use super::{
    backing::Backing,
    cache::MrMkey,
    mtt,
    pager::{OpenPager, Pager, PagerCounters},
    umr::UmrQp,
};
use crate::{
    core::hw::{self, MkeyAccess, MkeyRange},
    ib::user_buf::PAGE_SIZES,
};
use core::ops::Range;
use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::{
    provider::MrRange,
    umem::{DmabufUmem, FaultMode, Importer, MappedDmabuf},
};

struct MttState {
    key: u32,
    range: MkeyRange,
    /// How many entries may be present.
    entries: usize,
    /// Whether they all are.
    is_loaded: bool,
}

#[pin_data]
struct DmabufMtt {
    umr: Arc<UmrQp>,
    /// It is held only across UMRs, and none of those allocates.
    #[pin]
    state: Mutex<Option<MttState>>,
}

impl Importer for DmabufMtt {
    fn invalidate_mappings(&self) {
        if let Some(state) = &mut *self.state.lock() {
            self.umr.zap(state.key, 0, mtt::absent(state.entries));
            (state.entries, state.is_loaded) = (0, false);
        }
    }
}

impl DmabufMtt {
    fn reload(&self, pages: &mut MappedDmabuf<'_>) -> Result {
        let mut state = self.state.lock();
        let state = Option::as_mut(&mut state).ok_or(EINVAL)?;
        if state.is_loaded {
            return Ok(());
        }
        let log_page_size = pages.find_best_page_shift(PAGE_SIZES, state.range.iova)?;
        let (range, blocks) = (
            MkeyRange {
                log_page_size,
                ..state.range
            },
            pages.dma_blocks(),
        );
        state.entries = state.entries.max(blocks.len());
        if log_page_size != state.range.log_page_size {
            // Smaller pages bring entries within reach that the MKey's last user has left.
            self.umr.update(state.key, 0, mtt::absent(state.entries))?;
            // After a failure the card may have either size.
            state.range.log_page_size = 0;
            self.umr.update_range(state.key, range)?;
            state.range = range;
        }
        self.umr.update(state.key, 0, blocks.map(mtt::present))?;
        state.is_loaded = true;
        Ok(())
    }
}

struct Dmabuf {
    umem: DmabufUmem,
    mtt: Arc<DmabufMtt>,
    is_writable: bool,
    length: u64,
}

/// `mkey` is free, and has room for pages of the host's size.
pub(super) fn register(
    umem: DmabufUmem,
    (mkey, umr): (MrMkey, Arc<UmrQp>),
    pd: &hw::Pd,
    MrRange { iova, length, .. }: MrRange,
    (access, is_writable): (MkeyAccess, bool),
) -> Result<(OpenPager, MrMkey)> {
    let mtt = Arc::pin_init(
        pin_init!(DmabufMtt { umr, state <- new_mutex!(None) }),
        GFP_KERNEL,
    )?;
    umem.open(mtt.clone())?;
    let pager = Arc::new(
        Dmabuf {
            umem,
            mtt,
            is_writable,
            length,
        },
        GFP_KERNEL,
    )?;
    mkey.hold(pd, Backing::None);
    let mkey = pager.umem.map(|pages| {
        let log_page_size = pages.find_best_page_shift(PAGE_SIZES, iova)?;
        let (range, blocks) = (
            MkeyRange {
                iova,
                length,
                log_page_size,
            },
            pages.dma_blocks(),
        );
        let entries = blocks.len();
        if let Err(error) = pager
            .mtt
            .umr
            .load(&mkey, pd, access, range, blocks.map(mtt::present))
        {
            // The card may have the pages, which can move once this returns.
            mkey.discard();
            return Err(error);
        }
        *pager.mtt.state.lock() = Some(MttState {
            key: mkey.key(),
            range,
            entries,
            is_loaded: true,
        });
        Ok(mkey)
    })?;
    let pager = OpenPager::new(pager)?;
    mkey.hold(pd, Backing::Paged(pager.mr.clone()));
    Ok((pager, mkey))
}

impl Pager for Dmabuf {
    fn fault(&self, _iovas: Range<u64>, _mode: FaultMode) -> Result<usize> {
        self.umem.map(|pages| self.mtt.reload(pages))?;
        Ok((self.length >> PAGE_SHIFT) as usize)
    }

    fn close(&self) {
        self.umem.close();
    }

    fn revoke_with(&self, revoke: &mut dyn FnMut() -> bool) {
        // A move meanwhile waits for the lock, and then finds that the card has no pages.
        let mut state = self.mtt.state.lock();
        if revoke() {
            *state = None;
        }
    }

    fn is_writable(&self) -> bool {
        self.is_writable
    }

    fn counters(&self) -> Option<&PagerCounters> {
        None
    }
}
