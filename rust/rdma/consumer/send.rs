// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Send queues.

use super::{AddressHandle, Completion, CompletionQueue, ProtectionDomain};
use crate::{QpCreateFlags, QpType, SendFlags};
use core::{
    ops::{AddAssign, SubAssign},
    ptr,
};
use io::sync::BhGuard;
use kernel::{error::to_result, prelude::*, sync::Arc};
use netdev::{Segmentation, SkBuff, MAX_FRAGMENTS};

/// The longest headers that providers have room for in a request to segment.
const MAX_SEGMENT_HEADERS: usize = 128;

/// Where a datagram goes, and what the hardware does to it.
#[allow(missing_docs)]
pub struct Datagram {
    pub route: Arc<AddressHandle>,
    pub qpn: u32,
    pub qkey: u32,
    pub segmentation: Option<Segmentation>,
}

/// An amount of packets.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct Load {
    pub packets: u32,
    pub bytes: u32,
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.packets = self.packets.wrapping_add(other.packets);
        self.bytes = self.bytes.wrapping_add(other.bytes);
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        self.packets = self.packets.wrapping_sub(other.packets);
        self.bytes = self.bytes.wrapping_sub(other.bytes);
    }
}

/// # Invariants
///
/// The first `mapped` pieces are mappings of `packet`. The very first is of its head if `has_head`.
#[derive(Default)]
struct Slot {
    request: sys::ib_ud_wr,
    pieces: [sys::ib_sge; MAX_FRAGMENTS + 1],
    mapped: usize,
    has_head: bool,
    packet: Option<SkBuff>,
    route: Option<Arc<AddressHandle>>,
}

impl Slot {
    /// Maps all but the first `skip` bytes of the packet, which must be in its head.
    fn map(&mut self, packet: &SkBuff, skip: usize, pd: &ProtectionDomain) -> Result {
        let device = pd.device.as_raw();
        let head = packet.head().get(skip..).ok_or(EINVAL)?;
        self.has_head = !head.is_empty();
        if self.has_head {
            // SAFETY: The slot keeps the packet until it has unmapped it.
            let address = unsafe { sys::rs_client_map(device, head.as_ptr().cast(), head.len()) };
            self.add(address, head.len(), pd)?;
        }
        // To a card, a length of zero can mean 2 GiB.
        for fragment in packet.fragments().filter(|fragment| fragment.length != 0) {
            let (offset, length) = (fragment.offset, fragment.length);
            let page = ptr::from_ref(fragment.page).cast_mut().cast();
            // SAFETY: As above, and `Page` is transparent.
            let address = unsafe { sys::rs_client_map_page(device, page, offset, length) };
            self.add(address, length, pd)?;
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, addr: u64, length: usize, pd: &ProtectionDomain) -> Result {
        // SAFETY: The device is registered.
        if unsafe { sys::rs_client_map_failed(pd.device.as_raw(), addr) } {
            return Err(ENOMEM);
        }
        *self.pieces.get_mut(self.mapped).ok_or(EINVAL)? = sys::ib_sge {
            addr,
            length: length as u32,
            lkey: pd.lkey,
        };
        self.mapped += 1;
        Ok(())
    }

    /// Empties the slot, which the hardware must be done with.
    fn release(&mut self, pd: &ProtectionDomain) -> Load {
        for (index, piece) in self
            .pieces
            .iter()
            .take(core::mem::take(&mut self.mapped))
            .enumerate()
        {
            let unmap = if index == 0 && self.has_head {
                sys::rs_client_unmap
            } else {
                sys::rs_client_unmap_page
            };
            // SAFETY: By the invariant.
            unsafe { unmap(pd.device.as_raw(), piece.addr, piece.length as usize) };
        }
        self.route = None;
        self.packet.take().map_or(Load::default(), |packet| {
            let bytes = packet.length();
            packet.consume();
            Load { packets: 1, bytes }
        })
    }
}

/// The packets of one send queue. Dropping it frees them. So its QP first destroys itself, whose
/// success is the provider's word that the hardware has let go, or else calls `abandon`.
///
/// # Invariants
///
/// The positions `oldest..posted` are with the hardware, and `posted..next` wait for a flush. The
/// other slots are empty. The number of slots is a power of two, and at least `depth`.
pub(super) struct SendRing {
    slots: KVVec<Slot>,
    oldest: u32,
    posted: u32,
    next: u32,
    depth: u32,
    max_pieces: usize,
    load: Load,
    /// Marks this ring's completions. There is none while the QP is being reset.
    id: Option<u32>,
    kind: QpType,
    flags: QpCreateFlags,
    pd: Arc<ProtectionDomain>,
    cq: Arc<CompletionQueue>,
}

// SAFETY: The raw pointers lead to what the ring owns.
unsafe impl Send for SendRing {}

impl SendRing {
    pub(super) fn new<const N: usize>(config: &super::QpConfig<'_, N>) -> Result<Self> {
        let count = config
            .caps
            .max_send_wr
            .checked_next_power_of_two()
            .ok_or(EINVAL)?;
        let mut slots = KVVec::with_capacity(count as usize, GFP_KERNEL)?;
        for _ in 0..count {
            slots.push(Slot::default(), GFP_KERNEL)?;
        }
        Ok(Self {
            slots,
            oldest: 0,
            posted: 0,
            next: 0,
            depth: config.caps.max_send_wr,
            max_pieces: config.caps.max_send_sge as usize,
            load: Load::default(),
            id: Some(config.send_cq.new_ring_id()?),
            kind: config.kind,
            flags: config.flags,
            pd: config.pd.clone(),
            cq: config.send_cq.clone(),
        })
    }

    #[inline]
    fn index(&self, position: u32) -> usize {
        position as usize & (self.slots.len() - 1)
    }

    /// Empties the slots `from..to`, which the hardware must not have.
    fn release(&mut self, from: u32, to: u32) -> Load {
        let mut released = Load::default();
        for offset in 0..to.wrapping_sub(from) {
            let index = self.index(from.wrapping_add(offset));
            released += self.slots[index].release(&self.pd);
        }
        self.load -= released;
        released
    }

    /// Refuses new packets until [`SendRing::reopen`].
    pub(super) fn close(&mut self) {
        self.id = None;
    }

    /// Leaks the packets, which the hardware may still read.
    pub(super) fn abandon(&mut self) {
        for slot in &mut self.slots {
            slot.mapped = 0;
            core::mem::forget(slot.packet.take());
        }
    }

    /// Frees all packets and takes new ones.
    ///
    /// # Safety
    ///
    /// The QP must have been reset since [`SendRing::close`].
    pub(super) unsafe fn reopen(&mut self) -> Result {
        self.release(self.oldest, self.next);
        (self.oldest, self.posted) = (self.next, self.next);
        self.id = Some(self.cq.new_ring_id()?);
        Ok(())
    }
}

impl Drop for SendRing {
    fn drop(&mut self) {
        self.release(self.oldest, self.next);
    }
}

/// A locked send queue.
///
/// Packets are staged, and [`Sender::flush`] posts them with one doorbell and asks for one
/// completion, which stands for them all.
///
/// # Invariants
///
/// `ring` is that of `qp`.
pub struct Sender<'a> {
    pub(super) ring: BhGuard<'a, SendRing>,
    pub(super) qp: *mut sys::ib_qp,
}

impl Sender<'_> {
    /// What the queue holds.
    #[inline]
    pub fn load(&self) -> Load {
        self.ring.load
    }

    /// How many packets wait for a flush.
    #[inline]
    pub fn staged(&self) -> u32 {
        self.ring.next.wrapping_sub(self.ring.posted)
    }

    /// Stages a packet, or drops it. A datagram QP needs `to`, and others must not get it.
    pub fn stage(&mut self, mut packet: SkBuff, to: Option<Datagram>) -> Result {
        let ring = &mut *self.ring;
        let id = ring.id.ok_or(ENOTCONN)?;
        if ring.next.wrapping_sub(ring.oldest) >= ring.depth {
            return Err(ENOSPC);
        }
        let segmentation = to.as_ref().and_then(|to| to.segmentation);
        let skip = segmentation.map_or(0, |segmentation| segmentation.headers);
        let has_route = to.as_ref().map(|to| Arc::ptr_eq(&to.route.pd, &ring.pd));
        if has_route != (ring.kind == QpType::Ud).then_some(true)
            || (segmentation.is_some() && !ring.flags.contains(QpCreateFlags::IPOIB_UD_LSO))
            || skip > MAX_SEGMENT_HEADERS
            || skip >= packet.length() as usize
        {
            return Err(EINVAL);
        }
        packet.limit_fragments(ring.max_pieces.checked_sub(1).ok_or(EINVAL)?)?;
        if to.is_none() {
            packet.finish_checksum()?;
        }

        let index = ring.index(ring.next);
        let slot = &mut ring.slots[index];
        if let Err(error) = slot.map(&packet, skip, &ring.pd) {
            slot.release(&ring.pd);
            return Err(error);
        }
        let request = &mut slot.request;
        request.wr.__bindgen_anon_1.wr_id = Completion::request_id(id, ring.next);
        request.wr.num_sge = slot.mapped as c_int;
        request.wr.opcode = sys::ib_wr_opcode_IB_WR_SEND;
        request.wr.send_flags = SendFlags::IP_CSUM.when(packet.needs_checksum()).0 as c_int;
        if let Some(to) = to {
            (request.ah, request.remote_qpn, request.remote_qkey) = (to.route.raw, to.qpn, to.qkey);
            slot.route = Some(to.route);
        }
        if let Some(segmentation) = segmentation {
            request.wr.opcode = sys::ib_wr_opcode_IB_WR_LSO;
            request.header = packet.head().as_ptr().cast_mut().cast();
            (request.hlen, request.mss) = (skip as c_int, segmentation.size.into());
        }
        ring.load += Load {
            packets: 1,
            bytes: packet.length(),
        };
        slot.packet = Some(packet);
        ring.next = ring.next.wrapping_add(1);
        Ok(())
    }

    /// Posts the staged packets. If the provider refuses some, they are dropped and counted in the
    /// error, and those before them may never complete.
    pub fn flush(&mut self) -> Result<(), Load> {
        let count = self.staged();
        let ring = &mut *self.ring;
        if count == 0 || ring.id.is_none() {
            return Ok(());
        }
        let (slots, mut first) = (ring.slots.as_mut_ptr(), ptr::null_mut());
        for offset in (0..count).rev() {
            // SAFETY: The index is in range. Nothing else touches the slots during this call.
            unsafe {
                let slot = slots.add(ring.index(ring.posted.wrapping_add(offset)));
                let request = &raw mut (*slot).request.wr;
                (*request).sg_list = (&raw mut (*slot).pieces).cast();
                (*request).send_flags |= SendFlags::SIGNALED.when(offset == count - 1).0 as c_int;
                (*request).next = core::mem::replace(&mut first, request);
            }
        }
        let mut refused = first.cast_const();
        // SAFETY: The requests suit the QP, and their slots keep what they point to.
        if to_result(unsafe { sys::rs_client_post_send(self.qp, first, &mut refused) }).is_ok() {
            ring.posted = ring.next;
            return Ok(());
        }
        // SAFETY: The provider names one of the requests.
        ring.posted = unsafe { (*refused).__bindgen_anon_1.wr_id } as u32;
        let dropped = ring.release(ring.posted, ring.next);
        ring.next = ring.posted;
        Err(dropped)
    }

    /// Frees the packets that `completion` stands for. Returns `None` if it is not of this queue.
    pub fn complete(&mut self, completion: Completion<'_>) -> Option<Load> {
        let ring = &mut *self.ring;
        let position = completion.position_in(&ring.cq, ring.id?)?;
        if position.wrapping_sub(ring.oldest) >= ring.posted.wrapping_sub(ring.oldest) {
            return None;
        }
        let from = core::mem::replace(&mut ring.oldest, position.wrapping_add(1));
        Some(ring.release(from, ring.oldest))
    }
}
