// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `sk_buff`: packets to send, and packets that have arrived.

use crate::{Device, Driver, NetDevice};
use core::{mem::ManuallyDrop, ptr::NonNull, slice};
use kernel::{error::to_result, prelude::*, types::Opaque};

/// The most fragments that a packet has besides its linear head.
pub const MAX_SKB_FRAGS: usize = sys::RS_MAX_SKB_FRAGS;

/// A `struct page`.
#[repr(transparent)]
pub struct Page(Opaque<sys::page>);

/// A paged fragment of a packet, which may run on past its first page.
#[allow(missing_docs)]
pub struct SkbFrag<'a> {
    pub page: &'a Page,
    pub offset: usize,
    pub length: usize,
}

/// How the hardware is to segment a GSO packet of TCP.
#[derive(Clone, Copy)]
pub struct Gso {
    /// The length of the headers that each segment repeats.
    pub header_len: usize,
    /// The payload of a segment.
    pub mss: u16,
}

/// A packet to send. Dropping it counts as a loss, and works in any context.
///
/// # Invariants
///
/// This value is the only user of the `sk_buff`. Clones may share its data, which nobody writes.
/// Its fragments are ordinary pages.
pub struct SkBuff(NonNull<sys::sk_buff>);

// SAFETY: A packet can be used and freed on any CPU.
unsafe impl Send for SkBuff {}

impl SkBuff {
    /// # Safety
    ///
    /// `raw` must meet the invariant.
    pub unsafe fn from_raw(raw: *mut sys::sk_buff) -> Self {
        // SAFETY: A packet's address is not null.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }

    fn as_raw(&self) -> *mut sys::sk_buff {
        self.0.as_ptr()
    }

    /// Gives the packet to C.
    pub fn into_raw(self) -> *mut sys::sk_buff {
        ManuallyDrop::new(self).as_raw()
    }

    /// The transmit queue that the stack has picked.
    #[inline]
    pub fn queue(&self) -> usize {
        // SAFETY: By the invariant.
        unsafe { (*self.as_raw()).queue_mapping }.into()
    }

    /// The length of all the data.
    #[inline]
    pub fn length(&self) -> u32 {
        // SAFETY: By the invariant.
        unsafe { (*self.as_raw()).len }
    }

    /// The bytes of memory that the packet takes, as its socket is charged.
    #[inline]
    pub fn truesize(&self) -> usize {
        // SAFETY: By the invariant.
        unsafe { (*self.as_raw()).truesize as usize }
    }

    /// The linear part of the data.
    #[inline]
    pub fn head(&self) -> &[u8] {
        let raw = self.as_raw();
        // SAFETY: By the invariant.
        unsafe { slice::from_raw_parts((*raw).data, ((*raw).len - (*raw).data_len) as usize) }
    }

    /// The fragments after the head. They are all of the rest once [`SkBuff::limit_frags`] passed.
    pub fn frags(&self) -> impl ExactSizeIterator<Item = SkbFrag<'_>> {
        // SAFETY: By the invariant, the first `nr_frags` entries are valid and stay as they are.
        let frags = unsafe {
            let shared = sys::rs_skb_shinfo(self.as_raw());
            slice::from_raw_parts(
                (&raw const (*shared).frags).cast::<sys::skb_frag_t>(),
                (*shared).nr_frags.into(),
            )
        };
        // SAFETY: The packet holds the pages. By the invariant they are ordinary ones.
        // `Page` is transparent.
        frags.iter().map(|frag| unsafe {
            SkbFrag {
                page: &*sys::rs_skb_frag_page(frag).cast(),
                offset: sys::rs_skb_frag_off(frag) as usize,
                length: sys::rs_skb_frag_size(frag) as usize,
            }
        })
    }

    /// Linearises the packet, if it has more than `limit` fragments or a `frag_list`.
    pub fn limit_frags(&mut self, limit: usize) -> Result {
        // SAFETY: By the invariant.
        unsafe {
            let shared = sys::rs_skb_shinfo(self.as_raw());
            if usize::from((*shared).nr_frags) <= limit && (*shared).frag_list.is_null() {
                return Ok(());
            }
            to_result(sys::rs_skb_linearize(self.as_raw()))
        }
    }

    /// Makes the head at least `length` bytes long, and tells whether that was possible.
    #[inline]
    pub fn may_pull(&mut self, length: usize) -> bool {
        self.head().len() >= length
            // SAFETY: By the invariant.
            || u32::try_from(length).is_ok_and(|length| unsafe { sys::rs_pskb_may_pull(self.as_raw(), length) })
    }

    /// Removes `length` bytes from the start of the head.
    #[inline]
    pub fn pull(&mut self, length: usize) -> Result {
        if length > self.head().len() {
            return Err(EINVAL);
        }
        // SAFETY: The head has that many bytes.
        unsafe {
            let raw = self.as_raw();
            (*raw).len = (*raw).len.wrapping_sub(length as u32);
            (*raw).data = (*raw).data.add(length);
        }
        Ok(())
    }

    /// Tells whether the transport checksum is left to the hardware (`CHECKSUM_PARTIAL`).
    #[inline]
    pub fn needs_checksum(&self) -> bool {
        // SAFETY: By the invariant.
        u32::from(unsafe { sys::rs_skb_ip_summed(self.as_raw()) }) == sys::CHECKSUM_PARTIAL
    }

    /// Computes the checksum, if that was left to the hardware.
    pub fn checksum_help(&mut self) -> Result {
        if !self.needs_checksum() {
            return Ok(());
        }
        // SAFETY: By the invariant. The callee copies shared data before it writes.
        to_result(unsafe { sys::skb_checksum_help(self.as_raw()) })
    }

    /// Tells whether the hardware is to segment the packet.
    #[inline]
    pub fn is_gso(&self) -> bool {
        self.gso_size() != 0
    }

    fn gso_size(&self) -> u16 {
        // SAFETY: By the invariant.
        unsafe { (*sys::rs_skb_shinfo(self.as_raw())).gso_size }
    }

    /// Says how to segment the packet, and pulls the headers into the head. Fails if it lacks them.
    pub fn gso(&mut self) -> Result<Gso> {
        const TCP_HEADER: usize = 20;
        const DATA_OFFSET: usize = 12;
        // SAFETY: By the invariant.
        let tcp = usize::try_from(unsafe { sys::rs_skb_transport_offset(self.as_raw()) })?;
        if !self.may_pull(tcp + TCP_HEADER) {
            return Err(EINVAL);
        }
        let header_len = tcp + usize::from(self.head()[tcp + DATA_OFFSET] >> 4) * 4;
        if header_len < tcp + TCP_HEADER || !self.may_pull(header_len) {
            return Err(EINVAL);
        }
        Ok(Gso {
            header_len,
            mss: self.gso_size(),
        })
    }

    /// Lets go of the socket and the `dst`, so that nothing waits for the packet to be freed.
    /// This can call into the socket's protocol.
    #[inline]
    pub fn orphan(&mut self) {
        // SAFETY: By the invariant.
        unsafe {
            sys::rs_skb_orphan(self.as_raw());
            sys::rs_skb_dst_drop(self.as_raw());
        }
    }

    /// Gives the packet to the stack, to be sent again through `device`. Needs interrupts on.
    /// It is dropped if it has no hard header.
    pub fn queue_xmit<T: Driver>(self, device: &Device<T>) {
        if self.head().len() < T::HARDWARE.hard_header_len.into() {
            return;
        }
        let raw = self.into_raw();
        // SAFETY: The packet is ours to give, and the device purges its queues before it goes.
        unsafe {
            sys::rs_skb_set_dev(raw, device.as_raw());
            sys::rs_dev_queue_xmit(raw);
        }
    }

    /// Drops the packet, and tells its sender that the path through `device` has this MTU.
    pub fn report_too_big(self, device: &NetDevice, mtu: u32) {
        let raw = self.as_raw();
        let _rcu = kernel::sync::rcu::read_lock();
        // SAFETY: By the invariant. The device keeps routes, so the core counted this one. A
        // packet with a route came from the IP layer, which set its network header.
        unsafe {
            if !sys::rs_skb_has_dst(raw) {
                return;
            }
            sys::rs_skb_set_dev(raw, device.as_raw());
            sys::rs_skb_update_pmtu(raw, mtu);
            match u32::from(sys::rs_skb_protocol(raw)) {
                sys::ETH_P_IP => sys::rs_icmp_too_big(raw, mtu),
                sys::ETH_P_IPV6 => sys::rs_icmpv6_too_big(raw, mtu),
                _ => (),
            }
        }
    }

    /// Frees a packet that was sent.
    #[inline]
    pub fn consume(self) {
        // SAFETY: The packet is ours.
        unsafe { sys::rs_skb_consume(self.into_raw()) }
    }
}

impl Drop for SkBuff {
    fn drop(&mut self) {
        // SAFETY: The packet is ours.
        unsafe { sys::rs_skb_free(self.as_raw()) }
    }
}

/// To whom a packet was addressed.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum PacketType {
    Host = sys::PACKET_HOST as u8,
    Broadcast = sys::PACKET_BROADCAST as u8,
    Multicast = sys::PACKET_MULTICAST as u8,
}

/// A packet that has arrived, which the stack has not seen.
///
/// # Invariants
///
/// It has no clones, and its MAC header is set.
pub struct RxSkb(SkBuff);

impl RxSkb {
    /// # Safety
    ///
    /// `raw` must be a new packet that nothing else uses, with its MAC header set.
    pub(crate) unsafe fn from_raw(raw: *mut sys::sk_buff) -> Self {
        // SAFETY: The caller's promise.
        Self(unsafe { SkBuff::from_raw(raw) })
    }

    pub(crate) fn as_raw(&self) -> *mut sys::sk_buff {
        self.0.as_raw()
    }

    pub(crate) fn into_raw(self) -> *mut sys::sk_buff {
        self.0.into_raw()
    }

    /// The linear part of the data.
    #[inline]
    pub fn head(&self) -> &[u8] {
        self.0.head()
    }

    /// Removes `length` bytes from the start of the head.
    #[inline]
    pub fn pull(&mut self, length: usize) -> Result {
        self.0.pull(length)
    }

    /// Takes the first `length` bytes as the MAC header, with `padding` zeros put before them.
    #[inline]
    pub fn pull_mac_header(&mut self, padding: u8, length: usize) -> Result {
        let raw = self.as_raw();
        // SAFETY: The packet has no clones, and it has the headroom that is used.
        unsafe {
            let headroom = (*raw).data.addr().wrapping_sub((*raw).head.addr());
            let start = headroom.checked_sub(padding.into()).ok_or(ENOSPC)?;
            (*raw).head.add(start).write_bytes(0, padding.into());
            sys::rs_skb_set_mac_header(raw, -c_int::from(padding));
        }
        self.pull(length)
    }

    /// Says that the hardware has found the packet's checksums right.
    #[inline]
    pub fn set_csum_unnecessary(&mut self) {
        // SAFETY: The packet is ours.
        unsafe { sys::rs_skb_set_csum_unnecessary(self.as_raw()) }
    }

    /// Gives the ones' complement sum of all that follows the MAC header.
    #[inline]
    pub fn set_csum_complete(&mut self, sum: u16) {
        // SAFETY: The packet is ours.
        unsafe { sys::rs_skb_set_csum_complete(self.as_raw(), sum) }
    }

    /// Says which receive queue the packet came by, and gives the hardware's hash with whether that
    /// covers the ports. The stack checks the queue's number.
    #[inline]
    pub fn set_flow(&mut self, queue: u16, hash: Option<(u32, bool)>) {
        let (hash, has_ports) = hash.unwrap_or_default();
        // SAFETY: The packet is ours.
        unsafe { sys::rs_skb_set_flow(self.as_raw(), queue, hash, has_ports) }
    }

    /// Says what the packet holds, and whether the hardware found its checksums right.
    #[inline]
    pub fn describe(&mut self, protocol: u16, to: PacketType, csum_ok: bool) {
        let checksum = if csum_ok {
            sys::CHECKSUM_UNNECESSARY
        } else {
            sys::CHECKSUM_NONE
        };
        // SAFETY: The packet is ours.
        unsafe { sys::rs_skb_describe(self.as_raw(), protocol, to as u8, checksum as u8) }
    }
}
