// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A list of packets that wait.

use crate::SkBuff;
use core::ptr::null_mut;

/// A queue of packets. It allocates nothing, and unlike an `sk_buff_head` it can be moved.
///
/// # Invariants
///
/// `first` starts a chain of `packets` packets that were `SkBuff`s, which ends in null. If there
/// are any, `last` is the last.
pub struct SkbList {
    first: *mut sys::sk_buff,
    last: *mut sys::sk_buff,
    packets: usize,
    truesize: usize,
}

// SAFETY: It owns its packets, which are `Send`.
unsafe impl Send for SkbList {}

impl Default for SkbList {
    fn default() -> Self {
        Self {
            first: null_mut(),
            last: null_mut(),
            packets: 0,
            truesize: 0,
        }
    }
}

impl SkbList {
    /// How many packets there are.
    #[inline]
    pub fn packets(&self) -> usize {
        self.packets
    }

    /// The bytes of memory that they take.
    #[inline]
    pub fn truesize(&self) -> usize {
        self.truesize
    }

    /// Adds a packet at the end.
    pub fn push(&mut self, skb: SkBuff) {
        self.packets += 1;
        self.truesize += skb.truesize();
        let raw = skb.into_raw();
        // SAFETY: The packets are ours, links included.
        unsafe {
            sys::rs_skb_set_next(raw, null_mut());
            if self.first.is_null() {
                self.first = raw;
            } else {
                sys::rs_skb_set_next(self.last, raw);
            }
        }
        self.last = raw;
    }

    /// Takes the oldest packet.
    #[inline]
    pub fn pop(&mut self) -> Option<SkBuff> {
        let raw = self.first;
        if raw.is_null() {
            return None;
        }
        // SAFETY: By the invariant. The packet leaves the chain.
        let skb = unsafe {
            self.first = sys::rs_skb_next(raw);
            sys::rs_skb_set_next(raw, null_mut());
            SkBuff::from_raw(raw)
        };
        self.packets -= 1;
        self.truesize -= skb.truesize();
        Some(skb)
    }
}

impl Drop for SkbList {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
