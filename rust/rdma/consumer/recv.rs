// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The receive queue of a QP, and shared receive queues (SRQs).

use super::{Cq, Pd, Wc};
use core::ptr;
use io::{
    new_bh_lock,
    sync::{BhGuard, BhLock},
};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
};
use netdev::PageChain;

/// How many WRs one call to the provider posts.
const BATCH: usize = 16;

/// The buffers of one receive queue, each of at most `N` pages. Dropping it frees them. So its
/// owner first destroys the queue, whose success is the provider's word that the hardware has let
/// go, or else calls `abandon`.
///
/// # Invariants
///
/// `free` lists the empty slots. The first `staged` WRs are for full slots that wait to be
/// posted, and the hardware has the other full ones.
pub(super) struct RecvRing<const N: usize> {
    slots: KVVec<Option<PageChain<N>>>,
    free: KVVec<u32>,
    wrs: KVec<(sys::ib_recv_wr, [sys::ib_sge; N])>,
    staged: usize,
    /// Marks this ring's WCs. There is none while the QP is being reset.
    id: Option<u32>,
    lkey: u32,
    cq: Arc<Cq>,
}

// SAFETY: The raw pointers lead to what the ring owns.
unsafe impl<const N: usize> Send for RecvRing<N> {}

impl<const N: usize> RecvRing<N> {
    pub(super) fn new(pd: &Pd, cq: &Arc<Cq>, depth: u32) -> Result<Self> {
        let mut slots = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
        let mut free = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
        for slot in 0..depth {
            slots.push(None, GFP_KERNEL)?;
            free.push(slot, GFP_KERNEL)?;
        }
        let wr = (sys::ib_recv_wr::default(), [sys::ib_sge::default(); N]);
        let wrs = KVec::from_elem(wr, BATCH.min(depth as usize), GFP_KERNEL)?;
        Ok(Self {
            slots,
            free,
            wrs,
            staged: 0,
            id: Some(cq.new_ring_id()?),
            lkey: pd.lkey,
            cq: cq.clone(),
        })
    }

    /// Empties a slot, which the hardware must not have.
    #[inline]
    fn take(&mut self, slot: u32) -> Option<PageChain<N>> {
        let buffer = self.slots.get_mut(slot as usize)?.take()?;
        // There is room for every slot.
        let _ = self.free.push_within_capacity(slot);
        Some(buffer)
    }

    /// Refuses new buffers until [`RecvRing::reopen`].
    pub(super) fn close(&mut self) {
        self.id = None;
    }

    /// Leaks the buffers, which the hardware may still write.
    pub(super) fn abandon(&mut self) {
        self.slots
            .iter_mut()
            .for_each(|slot| core::mem::forget(slot.take()));
    }

    /// Frees all buffers and takes new ones.
    ///
    /// # Safety
    ///
    /// The QP must have been reset since [`RecvRing::close`].
    pub(super) unsafe fn reopen(&mut self) -> Result {
        for slot in 0..self.slots.len() as u32 {
            self.take(slot);
        }
        self.staged = 0;
        self.id = Some(self.cq.new_ring_id()?);
        Ok(())
    }
}

pub(super) enum RecvTarget {
    Qp(*mut sys::ib_qp),
    Srq(*mut sys::ib_srq),
}

/// A locked receive queue.
///
/// # Invariants
///
/// `ring` is that of `target`.
pub struct RecvQueue<'a, const N: usize> {
    pub(super) ring: BhGuard<'a, RecvRing<N>>,
    pub(super) target: RecvTarget,
}

impl<const N: usize> RecvQueue<'_, N> {
    /// Stages a WR for a buffer, or drops the buffer. A full batch is posted at once.
    pub fn stage(&mut self, buffer: PageChain<N>) -> Result {
        let ring = &mut *self.ring;
        let id = ring.id.ok_or(ENOTCONN)?;
        let (wr, sges) = ring.wrs.get_mut(ring.staged).ok_or(ENOSPC)?;
        let slot = ring.free.pop().ok_or(ENOSPC)?;
        wr.__bindgen_anon_1.wr_id = Wc::wr_id(id, slot);
        wr.num_sge = 0;
        for (sge, (addr, length)) in sges.iter_mut().zip(buffer.dma_segments()) {
            *sge = sys::ib_sge {
                addr,
                length,
                lkey: ring.lkey,
            };
            wr.num_sge += 1;
        }
        ring.slots[slot as usize] = Some(buffer);
        ring.staged += 1;
        if ring.staged == ring.wrs.len() {
            self.post_recv()
        } else {
            Ok(())
        }
    }

    /// Posts the staged WRs. The buffers of those that the provider refuses are dropped.
    pub fn post_recv(&mut self) -> Result {
        let ring = &mut *self.ring;
        if ring.staged == 0 || ring.id.is_none() {
            return Ok(());
        }
        let mut first = ptr::null_mut();
        for (wr, sges) in ring.wrs[..core::mem::take(&mut ring.staged)]
            .iter_mut()
            .rev()
        {
            (wr.sg_list, wr.next) = (sges.as_mut_ptr(), first);
            first = wr;
        }
        let mut bad_wr = first.cast_const();
        // SAFETY: The slots keep the buffers, and the provider checks the number of SGEs.
        let result = to_result(unsafe {
            match self.target {
                RecvTarget::Qp(qp) => sys::rs_client_post_recv(qp, first, &mut bad_wr),
                RecvTarget::Srq(srq) => sys::rs_client_post_srq_recv(srq, first, &mut bad_wr),
            }
        });
        while result.is_err() && !bad_wr.is_null() {
            // SAFETY: The provider names one of the WRs, and took none from there on.
            let (id, next) = unsafe { ((*bad_wr).__bindgen_anon_1.wr_id, (*bad_wr).next) };
            ring.take(id as u32);
            bad_wr = next;
        }
        result
    }

    /// Gives back the buffer of `wc`. Returns `None` if it is not of this queue.
    #[inline]
    pub fn complete(&mut self, wc: Wc<'_>) -> Option<PageChain<N>> {
        let slot = wc.position_in(&self.ring.cq, self.ring.id?)?;
        self.ring.take(slot)
    }
}

/// A shared receive queue, whose QPs all complete on one CQ.
///
/// # Invariants
///
/// `raw` is an SRQ in `pd` that this value owns.
pub struct Srq<const N: usize> {
    pub(super) raw: *mut sys::ib_srq,
    pub(super) pd: Arc<Pd>,
    ring: Pin<KBox<BhLock<RecvRing<N>>>>,
}

// SAFETY: Verbs may be called from any task, and the ring is locked.
unsafe impl<const N: usize> Send for Srq<N> {}
// SAFETY: As above.
unsafe impl<const N: usize> Sync for Srq<N> {}

impl<const N: usize> Srq<N> {
    /// Creates an SRQ for `depth` WRs of `sges` SGEs, each a page.
    pub fn create(pd: &Arc<Pd>, cq: &Arc<Cq>, depth: u32, sges: u32) -> Result<Arc<Self>> {
        let ring = KBox::pin_init(new_bh_lock!(RecvRing::new(pd, cq, depth)?), GFP_KERNEL)?;
        let mut attributes = sys::ib_srq_init_attr {
            attr: sys::ib_srq_attr {
                max_wr: depth,
                max_sge: sges,
                srq_limit: 0,
            },
            srq_type: sys::ib_srq_type_IB_SRQT_BASIC,
            ..Default::default()
        };
        // SAFETY: The PD is alive.
        let raw = from_err_ptr(unsafe { sys::rs_client_create_srq(pd.raw, &mut attributes) })?;
        Ok(Arc::new(
            Self {
                raw,
                pd: pd.clone(),
                ring,
            },
            GFP_KERNEL,
        )?)
    }

    /// Locks the queue.
    #[inline]
    pub fn recv_queue(&self) -> RecvQueue<'_, N> {
        RecvQueue {
            ring: self.ring.lock(),
            target: RecvTarget::Srq(self.raw),
        }
    }
}

impl<const N: usize> Drop for Srq<N> {
    fn drop(&mut self) {
        // SAFETY: It is ours, and each QP on it held a reference.
        if unsafe { sys::ib_destroy_srq_user(self.raw, ptr::null_mut()) } != 0 {
            self.ring.lock().abandon();
        }
    }
}
