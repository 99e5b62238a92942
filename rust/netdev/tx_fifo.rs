// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The packets that a device is sending, and their DMA mappings.

use crate::{NapiPoll, SkBuff, MAX_SKB_FRAGS};
use io::pci::{BindingHold, PciDev};
use kernel::{page::PAGE_SIZE, prelude::*};

/// The most segments of one packet.
const MAX_SEGMENTS: u32 = MAX_SKB_FRAGS as u32 + 1;
/// The room for segments, as a multiple of that for packets.
const SEGMENTS_PER_PACKET: u32 = 4;

/// A ring whose size is a power of two.
struct Ring<T> {
    slots: KVVec<T>,
    oldest: u32,
    next: u32,
}

impl<T: Default> Ring<T> {
    fn new(least: u32) -> Result<Self> {
        let size = least.checked_next_power_of_two().ok_or(EINVAL)?;
        let mut slots = KVVec::with_capacity(size as usize, GFP_KERNEL)?;
        (0..size).try_for_each(|_| slots.push(T::default(), GFP_KERNEL))?;
        Ok(Self {
            slots,
            oldest: 0,
            next: 0,
        })
    }

    #[inline]
    fn used(&self) -> u32 {
        self.next.wrapping_sub(self.oldest)
    }

    #[inline]
    fn index(&self, position: u32) -> usize {
        position as usize & (self.slots.len() - 1)
    }

    #[inline]
    fn push(&mut self, value: T) {
        let index = self.index(self.next);
        (self.slots[index], self.next) = (value, self.next.wrapping_add(1));
    }

    /// Takes the oldest value or the newest.
    #[inline]
    fn pop(&mut self, is_oldest: bool) -> Option<T> {
        if self.used() == 0 {
            return None;
        }
        let index = self.index(if is_oldest {
            self.oldest
        } else {
            self.next.wrapping_sub(1)
        });
        match is_oldest {
            true => self.oldest = self.oldest.wrapping_add(1),
            false => self.next = self.next.wrapping_sub(1),
        }
        Some(core::mem::take(&mut self.slots[index]))
    }
}

/// Packets in the order in which they were given to a device. Dropping it frees them, so the device
/// must have let go by then.
///
/// # Invariants
///
/// `segments` are mappings for `pci`. Each packet comes with how many of them are its own, and both
/// rings have the same order.
pub struct TxFifo {
    packets: Ring<Option<(SkBuff, u32)>>,
    segments: Ring<(u64, u32)>,
    depth: u32,
    pci: PciDev,
    _bound: BindingHold,
}

impl TxFifo {
    /// Makes room for `depth` packets.
    pub fn new(pci: &PciDev, depth: u32) -> Result<Self> {
        Ok(Self {
            packets: Ring::new(depth)?,
            segments: Ring::new(
                depth
                    .saturating_mul(SEGMENTS_PER_PACKET)
                    .max(4 * MAX_SEGMENTS),
            )?,
            depth,
            pci: pci.clone(),
            _bound: pci.keep_bound()?,
        })
    }

    /// Tells whether `count` more packets of any shape fit.
    #[inline]
    pub fn has_room(&self, count: u32) -> bool {
        self.packets.used() + count <= self.depth
            && self.segments.used() + count * MAX_SEGMENTS <= self.segments.slots.len() as u32
    }

    /// Counts the packets that have left at the old end. It wraps.
    #[inline]
    pub fn popped(&self) -> u32 {
        self.packets.oldest
    }

    /// What [`Self::popped`] is once all present packets have left.
    #[inline]
    pub fn pushed(&self) -> u32 {
        self.packets.next
    }

    /// Takes a packet, and maps all but its first `skip` bytes, which must be in its head. Returns
    /// those bytes, and the address and length of each segment.
    #[inline]
    pub fn push(
        &mut self,
        mut skb: SkBuff,
        skip: usize,
    ) -> Result<(&[u8], impl Iterator<Item = (u64, u32)> + '_)> {
        if !self.has_room(1) {
            return Err(ENOSPC);
        }
        skb.limit_frags(MAX_SKB_FRAGS)?;
        let first = self.segments.next;
        let mapped = self.map(&skb, skip);
        let count = self.segments.next.wrapping_sub(first);
        let index = self.packets.index(self.packets.next);
        self.packets.push(Some((skb, count)));
        mapped.inspect_err(|_| self.drop_newest())?;
        let (skb, _) = self.packets.slots[index].as_ref().ok_or(EIO)?;
        let ring = &self.segments;
        let segments = (0..count).map(move |at| ring.slots[ring.index(first.wrapping_add(at))]);
        Ok((&skb.head()[..skip], segments))
    }

    #[inline]
    fn map(&mut self, skb: &SkBuff, skip: usize) -> Result {
        let head = skb.head().get(skip..).ok_or(EINVAL)?;
        let mut map = |page, offset, length: usize| {
            let mut address = 0;
            // To a card, a length of zero can mean 2 GiB.
            if length != 0 {
                // SAFETY: The function is bound, and the packet stays until this is unmapped.
                unsafe {
                    sys::rs_tx_map(self.pci.as_raw(), page, offset, length as u32, &mut address)
                }
                .then(|| self.segments.push((address, length as u32)))
                .ok_or(ENOMEM)?;
            }
            Ok(())
        };
        // SAFETY: A packet's head lies in the linear mapping.
        let page = unsafe { sys::rs_tx_page_of(head.as_ptr().cast()) };
        map(page, head.as_ptr().addr() % PAGE_SIZE, head.len())?;
        skb.frags().try_for_each(|frag| {
            map(
                core::ptr::from_ref(frag.page).cast_mut().cast(),
                frag.offset,
                frag.length,
            )
        })
    }

    #[inline]
    fn take(&mut self, is_oldest: bool) -> Option<SkBuff> {
        let (skb, count) = self.packets.pop(is_oldest)??;
        for (address, length) in (0..count).filter_map(|_| self.segments.pop(is_oldest)) {
            // SAFETY: By the invariant.
            unsafe { sys::rs_tx_unmap(self.pci.as_raw(), address, length) };
        }
        Some(skb)
    }

    /// Frees the oldest packet, which has been sent, and returns its length.
    #[inline]
    pub fn pop(&mut self, poll: &NapiPoll<'_>) -> Option<u32> {
        let skb = self.take(true)?;
        let length = skb.length();
        poll.consume(skb);
        Some(length)
    }

    /// Undoes [`Self::push`], and drops the packet.
    #[cold]
    pub fn drop_newest(&mut self) {
        self.take(false);
    }
}

impl Drop for TxFifo {
    fn drop(&mut self) {
        while self.take(true).is_some() {}
    }
}
