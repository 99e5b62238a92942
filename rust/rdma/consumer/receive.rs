// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Receive queues.

use super::{Completion, CompletionQueue, ProtectionDomain};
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

/// How many buffers one call to the provider posts.
const BATCH: usize = 16;

/// The buffers of one receive queue, each of at most `N` pages. Dropping it frees them. So its
/// owner first destroys the queue, whose success is the provider's word that the hardware has let
/// go, or else calls `abandon`.
///
/// # Invariants
///
/// `free` lists the empty slots. The first `staged` requests are for full slots that wait for a
/// flush, and the hardware has the other full ones.
pub(super) struct ReceiveRing<const N: usize> {
    slots: KVVec<Option<PageChain<N>>>,
    free: KVVec<u32>,
    requests: KVec<(sys::ib_recv_wr, [sys::ib_sge; N])>,
    staged: usize,
    /// Marks this ring's completions. There is none while the QP is being reset.
    id: Option<u32>,
    lkey: u32,
    cq: Arc<CompletionQueue>,
}

// SAFETY: The raw pointers lead to what the ring owns.
unsafe impl<const N: usize> Send for ReceiveRing<N> {}

impl<const N: usize> ReceiveRing<N> {
    pub(super) fn new(
        pd: &ProtectionDomain,
        cq: &Arc<CompletionQueue>,
        depth: u32,
    ) -> Result<Self> {
        let mut slots = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
        let mut free = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
        for slot in 0..depth {
            slots.push(None, GFP_KERNEL)?;
            free.push(slot, GFP_KERNEL)?;
        }
        let request = (sys::ib_recv_wr::default(), [sys::ib_sge::default(); N]);
        let requests = KVec::from_elem(request, BATCH.min(depth as usize), GFP_KERNEL)?;
        Ok(Self {
            slots,
            free,
            requests,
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

    /// Refuses new buffers until [`ReceiveRing::reopen`].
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
    /// The QP must have been reset since [`ReceiveRing::close`].
    pub(super) unsafe fn reopen(&mut self) -> Result {
        for slot in 0..self.slots.len() as u32 {
            self.take(slot);
        }
        self.staged = 0;
        self.id = Some(self.cq.new_ring_id()?);
        Ok(())
    }
}

pub(super) enum Target {
    Qp(*mut sys::ib_qp),
    Shared(*mut sys::ib_srq),
}

/// A locked receive queue.
///
/// # Invariants
///
/// `ring` is that of `target`.
pub struct Receiver<'a, const N: usize> {
    pub(super) ring: BhGuard<'a, ReceiveRing<N>>,
    pub(super) target: Target,
}

impl<const N: usize> Receiver<'_, N> {
    /// Stages a buffer, or drops it. A full batch is posted at once.
    pub fn stage(&mut self, buffer: PageChain<N>) -> Result {
        let ring = &mut *self.ring;
        let id = ring.id.ok_or(ENOTCONN)?;
        let (request, pieces) = ring.requests.get_mut(ring.staged).ok_or(ENOSPC)?;
        let slot = ring.free.pop().ok_or(ENOSPC)?;
        request.__bindgen_anon_1.wr_id = Completion::request_id(id, slot);
        request.num_sge = 0;
        for (piece, (addr, length)) in pieces.iter_mut().zip(buffer.segments()) {
            *piece = sys::ib_sge {
                addr,
                length,
                lkey: ring.lkey,
            };
            request.num_sge += 1;
        }
        ring.slots[slot as usize] = Some(buffer);
        ring.staged += 1;
        if ring.staged == ring.requests.len() {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Posts the staged buffers. Those that the provider refuses are dropped.
    pub fn flush(&mut self) -> Result {
        let ring = &mut *self.ring;
        if ring.staged == 0 || ring.id.is_none() {
            return Ok(());
        }
        let mut first = ptr::null_mut();
        for (request, pieces) in ring.requests[..core::mem::take(&mut ring.staged)]
            .iter_mut()
            .rev()
        {
            (request.sg_list, request.next) = (pieces.as_mut_ptr(), first);
            first = request;
        }
        let mut refused = first.cast_const();
        // SAFETY: The slots keep the buffers, and the provider checks the number of pieces.
        let result = to_result(unsafe {
            match self.target {
                Target::Qp(qp) => sys::rs_client_post_recv(qp, first, &mut refused),
                Target::Shared(srq) => sys::rs_client_post_srq_recv(srq, first, &mut refused),
            }
        });
        while result.is_err() && !refused.is_null() {
            // SAFETY: The provider names one of the requests, and took none from there on.
            let (id, next) = unsafe { ((*refused).__bindgen_anon_1.wr_id, (*refused).next) };
            ring.take(id as u32);
            refused = next;
        }
        result
    }

    /// Gives back the buffer of `completion`. Returns `None` if it is not of this queue.
    #[inline]
    pub fn complete(&mut self, completion: Completion<'_>) -> Option<PageChain<N>> {
        let slot = completion.position_in(&self.ring.cq, self.ring.id?)?;
        self.ring.take(slot)
    }
}

/// A receive queue for many QPs, which all complete on one completion queue.
///
/// # Invariants
///
/// `raw` is a queue in `pd` that this value owns.
pub struct SharedReceiveQueue<const N: usize> {
    pub(super) raw: *mut sys::ib_srq,
    pub(super) pd: Arc<ProtectionDomain>,
    ring: Pin<KBox<BhLock<ReceiveRing<N>>>>,
}

// SAFETY: Verbs may be called from any task, and the ring is locked.
unsafe impl<const N: usize> Send for SharedReceiveQueue<N> {}
// SAFETY: As above.
unsafe impl<const N: usize> Sync for SharedReceiveQueue<N> {}

impl<const N: usize> SharedReceiveQueue<N> {
    /// Makes a queue for `depth` buffers of `pieces` pages.
    pub fn new(
        pd: &Arc<ProtectionDomain>,
        cq: &Arc<CompletionQueue>,
        depth: u32,
        pieces: u32,
    ) -> Result<Arc<Self>> {
        let ring = KBox::pin_init(new_bh_lock!(ReceiveRing::new(pd, cq, depth)?), GFP_KERNEL)?;
        let mut attributes = sys::ib_srq_init_attr {
            attr: sys::ib_srq_attr {
                max_wr: depth,
                max_sge: pieces,
                srq_limit: 0,
            },
            srq_type: sys::ib_srq_type_IB_SRQT_BASIC,
            ..Default::default()
        };
        // SAFETY: The domain is alive.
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
    pub fn receiver(&self) -> Receiver<'_, N> {
        Receiver {
            ring: self.ring.lock(),
            target: Target::Shared(self.raw),
        }
    }
}

impl<const N: usize> Drop for SharedReceiveQueue<N> {
    fn drop(&mut self) {
        // SAFETY: It is ours, and each QP on it held a reference.
        if unsafe { sys::ib_destroy_srq_user(self.raw, ptr::null_mut()) } != 0 {
            self.ring.lock().abandon();
        }
    }
}
