// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Implicit MRs, which cover a whole address space.
//!
//! The MKey has a KSM for each GiB. That names the null MKey, on which the card always faults, until
//! a fault makes a child there: an ordinary paged MKey. A child goes soon after its last page.

use super::{Mtt, SWEEP_DELAY};
use crate::{
    core::{
        hw::{self, MkeyRange},
        Hca,
    },
    ib::mr::{
        backing::Backing,
        mkey::{self, MkeyTable, OwnedMkey},
        mtt,
        pager::{OpenPager, Pager, PagerCounters},
        umr::UmrQp,
    },
};
use connectx::ifc::{AccessMode, GeneralCaps};
use core::ops::Range;
use io::work::{Queue, Work, Worker};
use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    rbtree::RBTree,
    static_lock_class,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::{
    umem::{AddressSpace, FaultMode, OdpUmem},
    Access,
};

const CHILD_SHIFT: u8 = 30;
const CHILD_ENTRIES: usize = 1 << (CHILD_SHIFT as usize - PAGE_SHIFT);
/// A KSM takes the room of two MTT entries: one has its key, and one its address.
const KSM_WORDS: usize = 2;

pub(super) fn is_possible(hca: &Hca) -> bool {
    hca.special_mkeys.null.is_some()
        && hca.cap(GeneralCaps::FIXED_BUFFER_SIZE)
        && hca.cap(GeneralCaps::UMR_EXTENDED_TRANSLATION_OFFSET)
        && !hca.cap(GeneralCaps::UMR_INDIRECT_MKEY_DISABLED)
}

fn child_count() -> usize {
    (AddressSpace::default_end().div_ceil(1 << CHILD_SHIFT) as usize).next_multiple_of(mtt::BLOCK)
}

fn span(index: usize) -> Range<u64> {
    (index as u64) << CHILD_SHIFT..(index as u64 + 1) << CHILD_SHIFT
}

/// The words of a table of KSMs. `child` has the key of each that is not null.
fn ksm_words(
    words: Range<usize>,
    null: u32,
    child: impl Fn(usize) -> Option<u32> + Clone,
) -> impl ExactSizeIterator<Item = u64> + Clone {
    words.map(
        move |word| match (child(word / KSM_WORDS), word % KSM_WORDS) {
            (key, 0) => key.unwrap_or(null).into(),
            (Some(_), _) => span(word / KSM_WORDS).start,
            (None, _) => 0,
        },
    )
}

struct Child {
    umem: Arc<OdpUmem<Mtt>>,
    mkey: OwnedMkey,
}

impl Drop for Child {
    fn drop(&mut self) {
        // A fault may keep the umem for longer than this keeps the MKey.
        self.umem.close();
    }
}

#[derive(Default)]
struct Children {
    by_index: RBTree<usize, Child>,
    is_closed: bool,
}

#[pin_data]
struct Implicit {
    space: AddressSpace,
    access: Access,
    pd: hw::Pd,
    key: u32,
    null_key: u32,
    /// Where its KSMs end.
    end: u64,
    table: Arc<MkeyTable>,
    umr: Arc<UmrQp>,
    counters: Arc<PagerCounters>,
    sweep: Work,
    /// Reclaim never takes this.
    #[pin]
    children: Mutex<Children>,
}

/// Returns the MR's pager, the worker that must go before that, and its MKey.
pub(in crate::ib::mr) fn register_implicit(
    table: &Arc<MkeyTable>,
    sweeps: &Queue,
    umr: Arc<UmrQp>,
    pd: &hw::Pd,
    space: AddressSpace,
    access: Access,
) -> Result<(Worker, OpenPager, OwnedMkey)> {
    let null_key = table.hca.special_mkeys.null;
    let null_key = null_key
        .filter(|_| is_possible(&table.hca) && !access.contains(Access::HUGETLB))
        .ok_or(EINVAL)?;
    let count = child_count();
    let mkey = table.create_free(AccessMode::Ksm, count.try_into()?, access)?;
    mkey.hold(pd, Backing::None);
    let range = MkeyRange {
        iova: 0,
        length: span(count).start,
        log_page_size: CHILD_SHIFT,
    };
    let nulls = ksm_words(0..count * KSM_WORDS, null_key, |_| None);
    umr.load(&mkey, pd, mkey::access(&table.hca, access), range, nulls)?;

    let key = mkey.key();
    let pager = try_pin_init!(Implicit {
        space,
        access,
        pd: pd.clone(),
        key,
        null_key,
        end: range.length,
        table: table.clone(),
        umr,
        counters: PagerCounters::new(true)?,
        sweep: Work::with_class(sweeps, static_lock_class!())?,
        children <- new_mutex!(Children::default()),
    });
    let pager = Arc::pin_init(pager, GFP_KERNEL)?;
    let swept = pager.clone();
    let sweeper = pager.sweep.bind(move || swept.drop_unused())?;
    let pager = OpenPager::new(pager)?;
    // So the children stay for as long as the KSMs name them.
    mkey.hold(pd, Backing::Paged(pager.mr.clone()));
    Ok((sweeper, pager, mkey))
}

impl Implicit {
    /// The first word of the block that holds the KSM `index`, and that block's words.
    fn block<'a>(
        &self,
        children: &'a Children,
        index: usize,
    ) -> (usize, impl Iterator<Item = u64> + Clone + 'a) {
        let first = index * KSM_WORDS / mtt::BLOCK * mtt::BLOCK;
        let child = |index| children.by_index.get(&index).map(|child| child.mkey.key());
        (
            first,
            ksm_words(first..first + mtt::BLOCK, self.null_key, child),
        )
    }

    fn child(&self, index: usize) -> Result<Arc<OdpUmem<Mtt>>> {
        let children = &mut *self.children.lock();
        if children.is_closed {
            return Err(EFAULT);
        }
        if let Some(child) = children.by_index.get(&index) {
            return Ok(child.umem.clone());
        }
        let child = self.make_child(index)?;
        let umem = child.umem.clone();
        children
            .by_index
            .try_create_and_insert(index, child, GFP_KERNEL)?;
        // It may never get a page.
        self.sweep.schedule_after(SWEEP_DELAY);
        let (first, words) = self.block(children, index);
        self.umr
            .update(self.key, first, words)
            .inspect_err(|_| self.drop_child(children, index))?;
        Ok(umem)
    }

    fn make_child(&self, index: usize) -> Result<Child> {
        let mkey =
            self.table
                .create_free(AccessMode::Mtt, mtt::octowords(CHILD_ENTRIES)?, self.access)?;
        mkey.hold(&self.pd, Backing::None);
        let range = MkeyRange {
            iova: span(index).start,
            length: 1 << CHILD_SHIFT,
            log_page_size: PAGE_SHIFT as u8,
        };
        let access = mkey::access(&self.table.hca, self.access);
        self.umr
            .load(&mkey, &self.pd, access, range, mtt::absent(CHILD_ENTRIES))?;
        let mtt = Mtt {
            umr: self.umr.clone(),
            key: mkey.key(),
            log_host_pages: 0,
            counters: self.counters.clone(),
            sweep: Some(self.sweep.clone()),
        };
        let umem = Arc::pin_init(
            OdpUmem::new(&self.space, span(index), self.access, mtt),
            GFP_KERNEL,
        )?;
        Ok(Child { umem, mkey })
    }

    fn drop_child(&self, children: &mut Children, index: usize) {
        let _child = children.by_index.remove(&index);
        let (first, words) = self.block(children, index);
        self.umr.zap(self.key, first, words);
    }

    fn drop_unused(&self) {
        let (children, mut next) = (&mut *self.children.lock(), 0);
        while let Some(cursor) = children
            .by_index
            .cursor_lower_bound(&next)
            .filter(|_| !children.is_closed)
        {
            let (&index, child) = cursor.current();
            if child.umem.close_if_unused() {
                self.drop_child(children, index);
            }
            next = index + 1;
        }
    }

    fn fault_child(&self, index: usize, addresses: Range<u64>, mode: FaultMode) -> Result<usize> {
        // A sweep may take the child before it has its first page.
        let mut tries = (0..3).map(|_| self.child(index)?.fault(addresses.clone(), mode));
        tries
            .find(|outcome| *outcome != Err(ENOENT))
            .unwrap_or(Err(EAGAIN))
    }
}

impl Pager for Implicit {
    fn fault(&self, iovas: Range<u64>, mode: FaultMode) -> Result<usize> {
        if iovas.end > self.end {
            return Err(EFAULT);
        }
        let (mut start, mut pages) = (iovas.start, 0);
        while start < iovas.end {
            let index = (start >> CHILD_SHIFT) as usize;
            let end = iovas.end.min(span(index).end);
            pages += self.fault_child(index, start..end, mode)?;
            start = end;
        }
        Ok(pages)
    }

    fn close(&self) {
        let children = &mut *self.children.lock();
        children.is_closed = true;
        children
            .by_index
            .values()
            .for_each(|child| child.umem.close());
    }

    fn is_writable(&self) -> bool {
        self.access.needs_writable_memory()
    }

    fn counters(&self) -> Option<&PagerCounters> {
        Some(&self.counters)
    }
}
