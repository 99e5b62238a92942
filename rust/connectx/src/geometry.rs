// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The sizes of rings, from what a user asks for and what the card allows.

use crate::{
    ifc::{GeneralCaps, Mkc},
    qp::Service,
    wqe::{Atomic, Control, Data, Datagram, Inline, Link, Remote, Umr, BLOCK, MAX_UNITS, UNIT},
    Layout,
};

/// Ring positions are 16-bit counters, which cannot tell a full ring from an empty one above this.
const MAX_LOG_RING: u8 = 15;
/// Room in each entry for a header to segment: IPoIB's, with IP and TCP at their longest.
const SEGMENTATION_HEADER: u32 = 128;
/// An entry that registers memory, with its translations inline in one block.
const REGISTRATION: u32 = (Control::SIZE + Umr::SIZE + Mkc::SIZE + BLOCK) as u32;

/// The largest rings and entries that a card takes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Blocks in a send ring, and entries in a receive ring.
    pub ring_entries: u32,
    /// Entries in a shared receive ring.
    pub shared_entries: u32,
    /// Entries in a completion ring.
    pub completion_entries: u32,
    /// Bytes in a send entry.
    pub send_entry: u32,
    /// Bytes in a receive entry.
    pub receive_entry: u32,
}

/// Two to the power of a capability, but no more than a 24-bit number can count.
pub fn count(log: u8) -> u32 {
    1 << log.min(24)
}

fn log2(entries: u32) -> u8 {
    entries.trailing_zeros() as u8
}

/// The bytes that `pieces` data segments take after `head` bytes.
fn with_pieces(head: u32, pieces: u32) -> Option<u32> {
    pieces.checked_mul(Data::SIZE as u32)?.checked_add(head)
}

/// A ring whose entries and their number are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The base-2 logarithm of the number of entries.
    pub log_entries: u8,
    /// The base-2 logarithm of an entry's size in bytes.
    pub log_stride: u8,
}

impl Shape {
    fn new(entries: u32, max_entries: u32, stride: u32, max_stride: u32) -> Option<Self> {
        let valid = |size: u32, max| size.is_power_of_two() && size <= max;
        (valid(entries, max_entries) && valid(stride, max_stride) && stride >= UNIT as u32).then(
            || Self {
                log_entries: log2(entries),
                log_stride: log2(stride),
            },
        )
    }

    /// The number of entries.
    #[inline]
    pub fn entries(self) -> u32 {
        1 << self.log_entries
    }

    /// The units in an entry.
    #[inline]
    pub fn units(self) -> usize {
        (1 << self.log_stride) / UNIT
    }

    /// The size of the ring in bytes.
    #[inline]
    pub fn bytes(self) -> usize {
        1 << (self.log_entries + self.log_stride)
    }

    /// The offset of entry number `count`, which wraps around the ring.
    #[inline]
    pub fn offset(self, count: u32) -> usize {
        ((count & (self.entries() - 1)) as usize) << self.log_stride
    }
}

/// What a send queue can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendCapacity {
    /// Requests at once.
    pub requests: u32,
    /// Pieces of memory in a request.
    pub pieces: u32,
    /// Inline bytes in a request.
    pub inline: u32,
}

impl Limits {
    /// Reads the limits from the capabilities.
    pub fn new(caps: &GeneralCaps) -> Self {
        let ring = |field| count(MAX_LOG_RING.min(caps.get(field)));
        Self {
            ring_entries: ring(GeneralCaps::LOG_MAX_QP_SZ),
            shared_entries: ring(GeneralCaps::LOG_MAX_SRQ_SZ),
            completion_entries: count(caps.get(GeneralCaps::LOG_MAX_CQ_SZ)),
            send_entry: caps.get(GeneralCaps::MAX_WQE_SZ_SQ).into(),
            receive_entry: caps.get(GeneralCaps::MAX_WQE_SZ_RQ).into(),
        }
    }

    /// The most requests that any send queue with one piece a request can hold.
    pub fn max_requests(&self) -> u32 {
        self.ring_entries * BLOCK as u32 / REGISTRATION.next_power_of_two()
    }

    /// The most pieces in a send request. The responder limits a read to 512 bytes of entry.
    pub fn max_send_pieces(&self) -> u32 {
        (self.send_entry.min(512) / UNIT as u32).saturating_sub(2)
    }

    /// The most pieces in a receive request.
    pub fn max_receive_pieces(&self) -> u32 {
        self.receive_entry / UNIT as u32
    }

    /// Checks a send ring of `blocks`.
    pub fn send_ring(&self, blocks: u32) -> Option<Shape> {
        Shape::new(blocks, self.ring_entries, BLOCK as u32, BLOCK as u32)
    }

    /// Checks a receive ring that user space has laid out.
    pub fn receive_ring(&self, entries: u32, log_stride: u32) -> Option<Shape> {
        Shape::new(
            entries,
            self.ring_entries,
            1u32.checked_shl(log_stride)?,
            self.receive_entry,
        )
    }

    /// Lays out a send ring that holds at least `wanted`, and says what it does hold.
    pub fn plan_send(
        &self,
        service: Service,
        offloads: bool,
        wanted: SendCapacity,
    ) -> Option<(Shape, SendCapacity)> {
        let (head, least) = match service {
            Service::Rc | Service::Xrc => (Remote::SIZE, REGISTRATION),
            Service::Uc => (
                Remote::SIZE,
                (Control::SIZE + Remote::SIZE + Atomic::SIZE) as u32,
            ),
            _ if offloads => (Datagram::SIZE + 2 * UNIT, 0),
            _ => (Datagram::SIZE, 0),
        };
        let head = (Control::SIZE + head) as u32;
        let inline_head = head + Inline::SIZE as u32;
        let most = self.send_entry.min((MAX_UNITS * UNIT) as u32) / BLOCK as u32 * BLOCK as u32;
        let needed = with_pieces(head, wanted.pieces)?
            .max(inline_head.checked_add(wanted.inline)?)
            .max(least);
        if needed > most {
            return None;
        }
        let entry = needed.next_multiple_of(BLOCK as u32);
        let header = if offloads { SEGMENTATION_HEADER } else { 0 };
        let blocks_each = most.min(entry + header) / BLOCK as u32;
        let blocks = wanted
            .requests
            .checked_mul(blocks_each)?
            .checked_next_power_of_two()?;
        let capacity = SendCapacity {
            requests: blocks / blocks_each,
            pieces: ((entry - head) / UNIT as u32).min(self.max_send_pieces()),
            inline: entry - inline_head,
        };
        (capacity.pieces >= wanted.pieces).then_some((self.send_ring(blocks)?, capacity))
    }

    /// Lays out a receive ring. It fills a block at least, since the send ring follows it.
    pub fn plan_receive(&self, requests: u32, pieces: u32) -> Option<Shape> {
        let stride = with_pieces(0, pieces.max(1))?.checked_next_power_of_two()?;
        let entries = requests
            .checked_next_power_of_two()?
            .max(BLOCK as u32 / stride);
        Shape::new(entries, self.ring_entries, stride, self.receive_entry)
    }

    /// Lays out a shared receive ring as libmlx5 does. One entry is always the end of the list.
    pub fn plan_shared(&self, requests: u32, pieces: u32) -> Option<Shape> {
        let stride = with_pieces(Link::SIZE as u32, pieces.max(1))?.checked_next_power_of_two()?;
        let entries = requests.checked_add(1)?.checked_next_power_of_two()?;
        Shape::new(entries, self.shared_entries, stride, self.receive_entry)
    }

    /// Lays out a completion ring as libmlx5 does. One entry is kept for resizing.
    pub fn plan_completions(&self, completions: u32, entry_size: u32) -> Option<Shape> {
        let entries = completions.checked_add(1)?.checked_next_power_of_two()?;
        Shape::new(entries, self.completion_entries, entry_size, 128).filter(|_| entry_size >= 64)
    }
}
