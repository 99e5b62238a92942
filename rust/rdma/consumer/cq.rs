// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues (CQs), and the work completions (WCs) that they yield.

use super::IbDevice;
use crate::{WcFlags, WcStatus};
use core::{mem::MaybeUninit, ptr};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use netdev::Napi;

/// How many WCs one `ib_poll_cq()` fetches.
const BATCH: usize = 16;

/// A CQ whose completion event schedules a NAPI context.
///
/// # Invariants
///
/// `raw` is a CQ of `device` that this value owns. Only the rings of this module post WRs
/// that complete on it.
pub struct Cq {
    pub(super) raw: *mut sys::ib_cq,
    pub(super) device: IbDevice,
    napi: Arc<Napi>,
    rings: Atomic<u64>,
}

// SAFETY: Providers lock their CQs.
unsafe impl Send for Cq {}
// SAFETY: As above.
unsafe impl Sync for Cq {}

impl Cq {
    /// Creates a CQ of `cqe` entries that interrupts on `comp_vector`, modulo the number of
    /// vectors.
    pub fn create(
        device: &IbDevice,
        cqe: u32,
        comp_vector: u32,
        napi: Arc<Napi>,
    ) -> Result<Arc<Self>> {
        let attributes = sys::ib_cq_init_attr {
            cqe,
            comp_vector: comp_vector % device.num_comp_vectors(),
            flags: 0,
        };
        let context = Arc::as_ptr(&napi).cast_mut().cast();
        // SAFETY: The context is kept until the CQ has been destroyed.
        let raw = from_err_ptr(unsafe {
            sys::rs_client_create_cq(
                device.as_raw(),
                Some(Self::comp_handler),
                context,
                &attributes,
            )
        })?;
        Ok(Arc::new(
            Self {
                raw,
                device: device.clone(),
                napi,
                rings: Atomic::new(0),
            },
            GFP_KERNEL,
        )?)
    }

    /// # Safety
    ///
    /// `napi` must point to a `Napi`.
    unsafe extern "C" fn comp_handler(_: *mut sys::ib_cq, napi: *mut c_void) {
        // SAFETY: The caller's promise.
        unsafe { &*napi.cast::<Napi>() }.schedule();
    }

    /// The NAPI context that a completion event schedules.
    pub fn napi(&self) -> &Arc<Napi> {
        &self.napi
    }

    /// A number that no ring on this CQ has had.
    pub(super) fn new_ring_id(&self) -> Result<u32> {
        Ok(self.rings.fetch_add(1, Relaxed).try_into()?)
    }

    /// Takes up to `limit` WCs. Those that the iterator has fetched go with it.
    #[inline]
    pub fn poll_cq(&self, limit: usize) -> WcIter<'_> {
        WcIter {
            cq: self,
            batch: [const { MaybeUninit::uninit() }; BATCH],
            next: 0,
            fetched: 0,
            limit,
        }
    }

    /// Arms the CQ for the next WC. Tells whether one may have been missed.
    #[inline]
    pub fn req_notify_cq(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { sys::rs_client_arm_cq(self.raw) > 0 }
    }

    /// Holds completion events back for `count` WCs or `microseconds`. Sleeps.
    pub fn set_cq_moderation(&self, count: u16, microseconds: u16) -> Result {
        // SAFETY: By the invariant.
        to_result(unsafe { sys::rdma_set_cq_moderation(self.raw, count, microseconds) })
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: It is ours, and each QP on it held a reference.
        if unsafe { sys::ib_destroy_cq_user(self.raw, ptr::null_mut()) } != 0 {
            // It may still interrupt.
            core::mem::forget(self.napi.clone());
        }
    }
}

/// The WCs of one poll.
///
/// # Invariants
///
/// The first `fetched` entries of `batch` are initialised.
pub struct WcIter<'a> {
    cq: &'a Cq,
    batch: [MaybeUninit<sys::ib_wc>; BATCH],
    next: usize,
    fetched: usize,
    limit: usize,
}

impl WcIter<'_> {
    fn fetch(&mut self) {
        let wanted = self.limit.min(BATCH);
        // Providers leave out the fields that do not apply.
        self.batch[..wanted].fill(MaybeUninit::zeroed());
        // SAFETY: The batch has room for `wanted` entries.
        let count = unsafe {
            sys::rs_client_poll_cq(self.cq.raw, wanted as c_int, self.batch.as_mut_ptr().cast())
        };
        (self.next, self.fetched) = (0, usize::try_from(count).unwrap_or(0).min(wanted));
        self.limit = if self.fetched < wanted {
            0
        } else {
            self.limit - wanted
        };
    }
}

impl<'a> Iterator for WcIter<'a> {
    type Item = Wc<'a>;

    #[inline]
    fn next(&mut self) -> Option<Wc<'a>> {
        if self.next == self.fetched && self.limit > 0 {
            self.fetch();
        }
        let entry = self.batch.get(..self.fetched)?.get(self.next)?;
        self.next += 1;
        // SAFETY: By the invariant. Both arms of the union are plain 64-bit values.
        let (raw, id) = unsafe {
            (
                entry.assume_init_ref(),
                entry.assume_init_ref().__bindgen_anon_1.wr_id,
            )
        };
        Some(Wc {
            cq: self.cq,
            ring: (id >> u32::BITS) as u32,
            position: id as u32,
            status: WcStatus::from_raw(raw.status).unwrap_or(WcStatus::GeneralErr),
            qp: QpKey(raw.qp as usize),
            byte_len: raw.byte_len,
            flags: WcFlags(raw.wc_flags as u32),
            slid: raw.slid,
            src_qp: raw.src_qp,
        })
    }
}

/// Tells apart the QPs that exist at one time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QpKey(pub(super) usize);

/// A work completion: proof that the hardware is done with a WR. Its ring exchanges it for the
/// buffer.
pub struct Wc<'a> {
    cq: &'a Cq,
    ring: u32,
    position: u32,
    /// How it went. After an error, only `qp` of the other fields means anything.
    pub status: WcStatus,
    /// The QP of the WR.
    pub qp: QpKey,
    /// How many bytes arrived.
    pub byte_len: u32,
    /// What came with them, such as a GRH.
    pub flags: WcFlags,
    /// The source LID of a datagram.
    pub slid: u32,
    /// The source QPN of a datagram.
    pub src_qp: u32,
}

impl Wc<'_> {
    /// The `wr_id` of the WR at `position` of a ring.
    #[inline]
    pub(super) fn wr_id(ring: u32, position: u32) -> u64 {
        (u64::from(ring) << u32::BITS) | u64::from(position)
    }

    /// The WR's position, if it is in this ring.
    #[inline]
    pub(super) fn position_in(self, cq: &Cq, ring: u32) -> Option<u32> {
        (ptr::eq(self.cq, cq) && self.ring == ring).then_some(self.position)
    }
}
