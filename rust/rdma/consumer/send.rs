// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The send queue of a QP.

use super::{Ah, Cq, Pd, Wc};
use crate::{QpCaps, QpCreateFlags, QpType, SendFlags};
use core::{ops::AddAssign, ptr};
use io::sync::BhGuard;
use kernel::{error::to_result, prelude::*, sync::Arc};
use netdev::{Gso, SkBuff, MAX_SKB_FRAGS};

/// The longest headers that providers have room for in an LSO WR.
const MAX_LSO_HEADER: usize = 128;

/// What a WR of a UD QP has besides its packet.
#[allow(missing_docs)]
pub struct UdWr {
    pub ah: Arc<Ah>,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
    pub gso: Option<Gso>,
}

/// A number of packets, and their bytes.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct TxCount {
    pub packets: u32,
    pub bytes: u32,
}

impl AddAssign for TxCount {
    fn add_assign(&mut self, other: Self) {
        self.packets = self.packets.wrapping_add(other.packets);
        self.bytes = self.bytes.wrapping_add(other.bytes);
    }
}

/// # Invariants
///
/// The first `mapped` SGEs are mappings of `skb`. The very first is of its head if `has_head`.
#[derive(Default)]
struct SendSlot {
    ud_wr: sys::ib_ud_wr,
    sges: [sys::ib_sge; MAX_SKB_FRAGS + 1],
    mapped: usize,
    has_head: bool,
    skb: Option<SkBuff>,
    ah: Option<Arc<Ah>>,
}

impl SendSlot {
    /// Maps all but the first `skip` bytes of the packet, which must be in its head.
    fn map(&mut self, skb: &SkBuff, skip: usize, pd: &Pd) -> Result {
        let device = pd.device.as_raw();
        let head = skb.head().get(skip..).ok_or(EINVAL)?;
        self.has_head = !head.is_empty();
        if self.has_head {
            // SAFETY: The slot keeps the packet until it has unmapped it.
            let address = unsafe { sys::rs_client_map(device, head.as_ptr().cast(), head.len()) };
            self.add(address, head.len(), pd)?;
        }
        // To a card, a length of zero can mean 2 GiB.
        for frag in skb.frags().filter(|frag| frag.length != 0) {
            let (offset, length) = (frag.offset, frag.length);
            let page = ptr::from_ref(frag.page).cast_mut().cast();
            // SAFETY: As above, and `Page` is transparent.
            let address = unsafe { sys::rs_client_map_page(device, page, offset, length) };
            self.add(address, length, pd)?;
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, addr: u64, length: usize, pd: &Pd) -> Result {
        // SAFETY: The device is registered.
        if unsafe { sys::rs_client_map_failed(pd.device.as_raw(), addr) } {
            return Err(ENOMEM);
        }
        *self.sges.get_mut(self.mapped).ok_or(EINVAL)? = sys::ib_sge {
            addr,
            length: length as u32,
            lkey: pd.lkey,
        };
        self.mapped += 1;
        Ok(())
    }

    /// Empties the slot, which the hardware must be done with.
    fn release(&mut self, pd: &Pd) -> TxCount {
        for (index, sge) in self
            .sges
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
            unsafe { unmap(pd.device.as_raw(), sge.addr, sge.length as usize) };
        }
        self.ah = None;
        self.skb.take().map_or(TxCount::default(), |skb| {
            let bytes = skb.length();
            skb.consume();
            TxCount { packets: 1, bytes }
        })
    }
}

/// The packets of one send queue. Dropping it frees them. So its QP first destroys itself, whose
/// success is the provider's word that the hardware has let go, or else calls `abandon`.
///
/// # Invariants
///
/// The positions `oldest..posted` are with the hardware, and `posted..next` wait to be posted. The
/// other slots are empty. The number of slots is a power of two, and at least `depth`.
pub(super) struct SendRing {
    slots: KVVec<SendSlot>,
    oldest: u32,
    posted: u32,
    next: u32,
    depth: u32,
    max_sge: usize,
    /// Marks this ring's WCs. There is none while the QP is being reset.
    id: Option<u32>,
    qp_type: QpType,
    flags: QpCreateFlags,
    pd: Arc<Pd>,
    cq: Arc<Cq>,
}

// SAFETY: The raw pointers lead to what the ring owns.
unsafe impl Send for SendRing {}

impl SendRing {
    pub(super) fn new(
        pd: &Arc<Pd>,
        cq: &Arc<Cq>,
        qp_type: QpType,
        flags: QpCreateFlags,
        caps: &QpCaps,
    ) -> Result<Self> {
        let count = caps.max_send_wr.checked_next_power_of_two().ok_or(EINVAL)?;
        let mut slots = KVVec::with_capacity(count as usize, GFP_KERNEL)?;
        for _ in 0..count {
            slots.push(SendSlot::default(), GFP_KERNEL)?;
        }
        Ok(Self {
            slots,
            oldest: 0,
            posted: 0,
            next: 0,
            depth: caps.max_send_wr,
            max_sge: caps.max_send_sge as usize,
            id: Some(cq.new_ring_id()?),
            qp_type,
            flags,
            pd: pd.clone(),
            cq: cq.clone(),
        })
    }

    #[inline]
    fn index(&self, position: u32) -> usize {
        position as usize & (self.slots.len() - 1)
    }

    /// Empties the slots `from..to`, which the hardware must not have.
    fn release(&mut self, from: u32, to: u32) -> TxCount {
        let mut released = TxCount::default();
        for offset in 0..to.wrapping_sub(from) {
            let index = self.index(from.wrapping_add(offset));
            released += self.slots[index].release(&self.pd);
        }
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
            core::mem::forget(slot.skb.take());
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
/// WRs are staged, and [`SendQueue::post_send`] posts them with one doorbell. Only the last is
/// signalled, and its WC stands for them all.
///
/// # Invariants
///
/// `ring` is that of `qp`.
pub struct SendQueue<'a> {
    pub(super) ring: BhGuard<'a, SendRing>,
    pub(super) qp: *mut sys::ib_qp,
}

impl SendQueue<'_> {
    /// How many WRs wait to be posted.
    #[inline]
    pub fn staged(&self) -> u32 {
        self.ring.next.wrapping_sub(self.ring.posted)
    }

    /// Stages a WR for a packet, or drops the packet. A UD QP needs `ud`, and others must not get
    /// it.
    pub fn stage(&mut self, mut skb: SkBuff, ud: Option<UdWr>) -> Result {
        let ring = &mut *self.ring;
        let id = ring.id.ok_or(ENOTCONN)?;
        if ring.next.wrapping_sub(ring.oldest) >= ring.depth {
            return Err(ENOSPC);
        }
        let gso = ud.as_ref().and_then(|ud| ud.gso);
        let skip = gso.map_or(0, |gso| gso.header_len);
        let has_ah = ud.as_ref().map(|ud| Arc::ptr_eq(&ud.ah.pd, &ring.pd));
        if has_ah != (ring.qp_type == QpType::Ud).then_some(true)
            || (gso.is_some() && !ring.flags.contains(QpCreateFlags::IPOIB_UD_LSO))
            || skip > MAX_LSO_HEADER
            || skip >= skb.length() as usize
        {
            return Err(EINVAL);
        }
        skb.limit_frags(ring.max_sge.checked_sub(1).ok_or(EINVAL)?)?;
        if ud.is_none() {
            skb.checksum_help()?;
        }

        let index = ring.index(ring.next);
        let slot = &mut ring.slots[index];
        if let Err(error) = slot.map(&skb, skip, &ring.pd) {
            slot.release(&ring.pd);
            return Err(error);
        }
        let ud_wr = &mut slot.ud_wr;
        ud_wr.wr.__bindgen_anon_1.wr_id = Wc::wr_id(id, ring.next);
        ud_wr.wr.num_sge = slot.mapped as c_int;
        ud_wr.wr.opcode = sys::ib_wr_opcode_IB_WR_SEND;
        ud_wr.wr.send_flags = SendFlags::IP_CSUM.when(skb.needs_checksum()).0 as c_int;
        if let Some(ud) = ud {
            (ud_wr.ah, ud_wr.remote_qpn, ud_wr.remote_qkey) =
                (ud.ah.raw, ud.remote_qpn, ud.remote_qkey);
            slot.ah = Some(ud.ah);
        }
        if let Some(gso) = gso {
            ud_wr.wr.opcode = sys::ib_wr_opcode_IB_WR_LSO;
            ud_wr.header = skb.head().as_ptr().cast_mut().cast();
            (ud_wr.hlen, ud_wr.mss) = (skip as c_int, gso.mss.into());
        }
        slot.skb = Some(skb);
        ring.next = ring.next.wrapping_add(1);
        Ok(())
    }

    /// Posts the staged WRs. If the provider refuses some, their packets are dropped and counted in
    /// the error, and those before them may never complete.
    pub fn post_send(&mut self) -> Result<(), TxCount> {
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
                let wr = &raw mut (*slot).ud_wr.wr;
                (*wr).sg_list = (&raw mut (*slot).sges).cast();
                (*wr).send_flags |= SendFlags::SIGNALED.when(offset == count - 1).0 as c_int;
                (*wr).next = core::mem::replace(&mut first, wr);
            }
        }
        let mut bad_wr = first.cast_const();
        // SAFETY: The WRs suit the QP, and their slots keep what they point to.
        if to_result(unsafe { sys::rs_client_post_send(self.qp, first, &mut bad_wr) }).is_ok() {
            ring.posted = ring.next;
            return Ok(());
        }
        // SAFETY: The provider names one of the WRs.
        ring.posted = unsafe { (*bad_wr).__bindgen_anon_1.wr_id } as u32;
        let dropped = ring.release(ring.posted, ring.next);
        ring.next = ring.posted;
        Err(dropped)
    }

    /// Frees the packets that `wc` stands for. Returns `None` if it is not of this queue.
    pub fn complete(&mut self, wc: Wc<'_>) -> Option<TxCount> {
        let ring = &mut *self.ring;
        let position = wc.position_in(&ring.cq, ring.id?)?;
        if position.wrapping_sub(ring.oldest) >= ring.posted.wrapping_sub(ring.oldest) {
            return None;
        }
        let from = core::mem::replace(&mut ring.oldest, position.wrapping_add(1));
        Some(ring.release(from, ring.oldest))
    }
}
