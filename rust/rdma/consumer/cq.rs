// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues.

use super::Device;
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

/// How many completions one call to the provider fetches.
const BATCH: usize = 16;

/// A completion queue whose interrupt schedules a NAPI context.
///
/// # Invariants
///
/// `raw` is a queue of `device` that this value owns. Only the rings of this module post work
/// that completes on it.
pub struct CompletionQueue {
    pub(super) raw: *mut sys::ib_cq,
    pub(super) device: Device,
    napi: Arc<Napi>,
    rings: Atomic<u64>,
}

// SAFETY: Providers lock their completion queues.
unsafe impl Send for CompletionQueue {}
// SAFETY: As above.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    /// Makes a queue that interrupts on `vector`, modulo the number of vectors.
    pub fn new(device: &Device, entries: u32, vector: u32, napi: Arc<Napi>) -> Result<Arc<Self>> {
        let attributes = sys::ib_cq_init_attr {
            cqe: entries,
            comp_vector: vector % device.vectors(),
            flags: 0,
        };
        let context = Arc::as_ptr(&napi).cast_mut().cast();
        // SAFETY: The context is kept until the queue has been destroyed.
        let raw = from_err_ptr(unsafe {
            sys::rs_client_create_cq(device.as_raw(), Some(Self::interrupt), context, &attributes)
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
    unsafe extern "C" fn interrupt(_: *mut sys::ib_cq, napi: *mut c_void) {
        // SAFETY: The caller's promise.
        unsafe { &*napi.cast::<Napi>() }.schedule();
    }

    /// The context that the interrupt schedules.
    pub fn napi(&self) -> &Arc<Napi> {
        &self.napi
    }

    /// A number that no ring on this queue has had.
    pub(super) fn new_ring_id(&self) -> Result<u32> {
        Ok(self.rings.fetch_add(1, Relaxed).try_into()?)
    }

    /// Takes up to `limit` completions. Those that the iterator has fetched go with it.
    #[inline]
    pub fn poll(&self, limit: usize) -> Completions<'_> {
        Completions {
            queue: self,
            batch: [const { MaybeUninit::uninit() }; BATCH],
            next: 0,
            fetched: 0,
            limit,
        }
    }

    /// Asks for an interrupt at the next completion. Tells whether one may be waiting already.
    #[inline]
    pub fn arm(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { sys::rs_client_arm_cq(self.raw) > 0 }
    }

    /// Holds interrupts back for `count` completions or `microseconds`. Sleeps.
    pub fn moderate(&self, count: u16, microseconds: u16) -> Result {
        // SAFETY: By the invariant.
        to_result(unsafe { sys::rdma_set_cq_moderation(self.raw, count, microseconds) })
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: It is ours, and each QP on it held a reference.
        if unsafe { sys::ib_destroy_cq_user(self.raw, ptr::null_mut()) } != 0 {
            // It may still interrupt.
            core::mem::forget(self.napi.clone());
        }
    }
}

/// The completions of one poll.
///
/// # Invariants
///
/// The first `fetched` entries of `batch` are initialised.
pub struct Completions<'a> {
    queue: &'a CompletionQueue,
    batch: [MaybeUninit<sys::ib_wc>; BATCH],
    next: usize,
    fetched: usize,
    limit: usize,
}

impl Completions<'_> {
    fn fetch(&mut self) {
        let wanted = self.limit.min(BATCH);
        // Providers leave out the fields that do not apply.
        self.batch[..wanted].fill(MaybeUninit::zeroed());
        // SAFETY: The batch has room for `wanted` entries.
        let count = unsafe {
            sys::rs_client_poll_cq(
                self.queue.raw,
                wanted as c_int,
                self.batch.as_mut_ptr().cast(),
            )
        };
        (self.next, self.fetched) = (0, usize::try_from(count).unwrap_or(0).min(wanted));
        self.limit = if self.fetched < wanted {
            0
        } else {
            self.limit - wanted
        };
    }
}

impl<'a> Iterator for Completions<'a> {
    type Item = Completion<'a>;

    #[inline]
    fn next(&mut self) -> Option<Completion<'a>> {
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
        Some(Completion {
            queue: self.queue,
            ring: (id >> u32::BITS) as u32,
            position: id as u32,
            status: WcStatus::from_raw(raw.status).unwrap_or(WcStatus::GeneralErr),
            qp: QpKey(raw.qp as usize),
            length: raw.byte_len,
            flags: WcFlags(raw.wc_flags as u32),
            source_lid: raw.slid,
            source_qp: raw.src_qp,
        })
    }
}

/// Tells apart the QPs that exist at one time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QpKey(pub(super) usize);

/// Proof that the hardware is done with a work request. Its ring exchanges it for the buffer.
pub struct Completion<'a> {
    queue: &'a CompletionQueue,
    ring: u32,
    position: u32,
    /// How it went. After an error, only `qp` of the other fields means anything.
    pub status: WcStatus,
    /// The QP that did the work.
    pub qp: QpKey,
    /// How many bytes arrived.
    pub length: u32,
    /// What came with them.
    pub flags: WcFlags,
    /// The port that sent a datagram.
    pub source_lid: u32,
    /// The QP that sent a datagram.
    pub source_qp: u32,
}

impl Completion<'_> {
    /// The identifier of the request at `position` of a ring.
    #[inline]
    pub(super) fn request_id(ring: u32, position: u32) -> u64 {
        (u64::from(ring) << u32::BITS) | u64::from(position)
    }

    /// The request's position, if it is in this ring.
    #[inline]
    pub(super) fn position_in(self, queue: &CompletionQueue, ring: u32) -> Option<u32> {
        (ptr::eq(self.queue, queue) && self.ring == ring).then_some(self.position)
    }
}
