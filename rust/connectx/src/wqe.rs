// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Work queue entries: the segments that they consist of, and how a send entry is assembled.

use crate::Layout;

/// Segments are multiples of this size, so no unit straddles a page or the end of a ring.
pub const UNIT: usize = 16;
/// A send entry starts on a block of this size and takes a whole number of them.
pub const BLOCK: usize = 64;
/// The control segment counts an entry's units in six bits.
pub const MAX_UNITS: usize = 63;

crate::layouts! {
    /// The start of every send entry.
    Control[16] {
        /// What to write to the doorbell, if this is the last entry.
        DOORBELL: [u8; 8] = 0x00 + 64;
        INDEX: u16 = 0x08 + 16;
        OPCODE: u8 = 0x18 + 8;
        QPN: u32 = 0x20 + 24;
        UNITS: u8 = 0x3a + 6;
        FENCE: u8 = 0x58 + 3;
        SIGNALED: bool = 0x5c + 1;
        SOLICITED: bool = 0x5e + 1;
        /// Immediate data, or the key to invalidate or register.
        OPERAND: u32 = 0x60 + 32;
    }

    /// The target of a read, write or atomic operation.
    Remote[16] {
        ADDRESS: u64 = 0x00 + 64;
        KEY: u32 = 0x40 + 32;
    }

    /// The operands of an atomic operation.
    Atomic[16] {
        SWAP_OR_ADD: u64 = 0x00 + 64;
        COMPARE: u64 = 0x40 + 64;
    }

    /// The destination of a datagram.
    Datagram[48] {
        QKEY: u32 = 0x00 + 32;
        /// Set when all 48 bytes are present.
        LONG_FORM: bool = 0x40 + 1;
        QPN: u32 = 0x48 + 24;
        STATIC_RATE: u8 = 0x60 + 4;
        SL: u8 = 0x64 + 4;
        PATH_BITS: u8 = 0x69 + 7;
        DLID: u16 = 0x70 + 16;
        TRAFFIC_CLASS: u8 = 0xd0 + 8;
        HOP_LIMIT: u8 = 0xd8 + 8;
        GRH: bool = 0xe1 + 1;
        SGID_INDEX: u8 = 0xe4 + 8;
        FLOW_LABEL: u32 = 0xec + 20;
        DGID: [u8; 16] = 0x100 + 128;
    }

    /// Padding and offload options, after the destination on a QP that has offloads.
    /// The header to repeat in each segment follows at once.
    Offload[30] {
        L4_CHECKSUM: bool = 0xa0 + 1;
        L3_CHECKSUM: bool = 0xa1 + 1;
        MSS: u16 = 0xb0 + 16;
        HEADER_SIZE: u16 = 0xe0 + 16;
    }

    /// A piece of local memory. It is also an entry of a key that has gaps.
    Data[16] {
        LENGTH: u32 = 0x00 + 32;
        KEY: u32 = 0x20 + 32;
        ADDRESS: u64 = 0x40 + 64;
    }

    /// Announces the bytes that follow at once.
    Inline[4] {
        PRESENT: bool = 0x00 + 1;
        LENGTH: u32 = 0x01 + 31;
    }

    /// The start of a change to a memory key. The new context and translations follow.
    Umr[48] {
        INLINE: bool = 0x00 + 1;
        REQUIRE_VALID: bool = 0x01 + 1;
        REQUIRE_FREE: bool = 0x02 + 1;
        HAS_OFFSET: bool = 0x03 + 1;
        TRANSLATION_UNITS: u16 = 0x20 + 16;
        /// Which fields of the context to take: see [`umr_mask`].
        MASK: u64 = 0x40 + 64;
    }

    /// The start of an entry of a shared receive queue.
    Link[16] {
        NEXT: u16 = 0x10 + 16;
    }
}

impl Data {
    /// Ends a receive list that is shorter than its entry.
    pub fn terminator() -> Self {
        Self::ZERO.with(Self::KEY, 0x100)
    }

    /// The card takes a length of 0 for 2 GiB, so leave empty pieces out.
    #[inline]
    pub fn new(address: u64, length: u32, key: u32) -> Self {
        Self::ZERO
            .with(Self::LENGTH, length)
            .with(Self::KEY, key)
            .with(Self::ADDRESS, address)
    }
}

/// Bits of [`Umr::MASK`].
#[allow(missing_docs)]
pub mod umr_mask {
    pub const LENGTH: u64 = 1 << 0;
    pub const PAGE_SIZE: u64 = 1 << 1;
    pub const START_ADDRESS: u64 = 1 << 6;
    pub const PD: u64 = 1 << 7;
    pub const REMOTE_INVALIDATE: u64 = 1 << 8;
    pub const KEY: u64 = 1 << 13;
    /// Local and remote read and write.
    pub const READ_WRITE: u64 = 0xf << 17;
    pub const ATOMIC: u64 = 1 << 21;
    pub const SMALL_FENCE: u64 = 1 << 23;
    pub const FREE: u64 = 1 << 29;
}

/// What a send entry does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Opcode {
    Nop = 0x00,
    SendInvalidate = 0x01,
    Write = 0x08,
    WriteImmediate = 0x09,
    Send = 0x0a,
    SendImmediate = 0x0b,
    Lso = 0x0e,
    Read = 0x10,
    CompareSwap = 0x11,
    FetchAdd = 0x12,
    Umr = 0x25,
}

/// What an entry waits for before it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    /// Nothing.
    None = 0,
    /// Earlier local operations, such as a change to a key.
    Small = 1,
    /// Earlier reads and atomic operations.
    Reads = 2,
    /// Everything earlier.
    Strong = 3,
    /// Both [`Fence::Small`] and [`Fence::Reads`].
    SmallAndReads = 4,
}

impl Fence {
    /// The fence that a registration needs, given the capability `umr_fence`.
    pub fn for_registration(umr_fence: u8) -> Self {
        match umr_fence {
            1 => Self::Small,
            2 => Self::None,
            _ => Self::Strong,
        }
    }

    /// The fence of any other entry.
    #[inline]
    pub fn new(after_registration: bool, requested: bool) -> Self {
        match (after_registration, requested) {
            (false, false) => Self::None,
            (true, false) => Self::Small,
            (false, true) => Self::Reads,
            (true, true) => Self::SmallAndReads,
        }
    }
}

/// Memory that holds send entries.
pub trait Ring {
    /// Stores the unit with this index, which wraps around the ring.
    fn store(&self, index: usize, unit: &[u8; UNIT]);
}

/// An entry would not fit in the room that it was given.
#[derive(Debug, PartialEq, Eq)]
pub struct NoRoom;

/// Assembles a send entry in its place. The card ignores it until the doorbell.
pub struct Builder<'a, R> {
    ring: &'a R,
    block: u16,
    units: usize,
    room: usize,
}

impl<'a, R: Ring> Builder<'a, R> {
    /// Starts an entry at the running count `block`, with `room` bytes free from there.
    #[inline]
    pub fn new(ring: &'a R, block: u16, room: usize) -> Result<Self, NoRoom> {
        if room < UNIT {
            return Err(NoRoom);
        }
        Ok(Self {
            ring,
            block,
            units: 1,
            room: MAX_UNITS.min(room / UNIT),
        })
    }

    #[inline]
    fn store(&self, unit: usize, bytes: &[u8; UNIT]) {
        self.ring
            .store(usize::from(self.block) * (BLOCK / UNIT) + unit, bytes);
    }

    #[inline]
    fn push_unit(&mut self, bytes: &[u8; UNIT]) -> Result<(), NoRoom> {
        if self.units == self.room {
            return Err(NoRoom);
        }
        self.store(self.units, bytes);
        self.units += 1;
        Ok(())
    }

    /// Appends a segment.
    #[inline]
    pub fn push<L: Layout>(&mut self, segment: &L) -> Result<(), NoRoom> {
        const { assert!(L::SIZE % UNIT == 0) };
        let mut rest = segment.as_bytes();
        while let Some((unit, after)) = rest.split_first_chunk() {
            self.push_unit(unit)?;
            rest = after;
        }
        Ok(())
    }

    /// Appends `head` and `pieces` with no gap between them, and pads the last unit.
    pub fn push_packed<'p>(
        &mut self,
        head: &[u8],
        pieces: impl IntoIterator<Item = &'p [u8]>,
    ) -> Result<(), NoRoom> {
        let (mut unit, mut filled) = ([0; UNIT], 0);
        let mut append = |mut piece: &[u8]| {
            while !piece.is_empty() {
                let (now, later) = piece.split_at(piece.len().min(UNIT - filled));
                unit[filled..][..now.len()].copy_from_slice(now);
                (filled, piece) = (filled + now.len(), later);
                if filled == UNIT {
                    self.push_unit(&unit)?;
                    (unit, filled) = ([0; UNIT], 0);
                }
            }
            Ok(())
        };
        append(head)?;
        pieces.into_iter().try_for_each(append)?;
        if filled > 0 {
            self.push_unit(&unit)?;
        }
        Ok(())
    }

    /// Writes `control` with the entry's place and size. Returns that, and the blocks taken.
    #[inline]
    pub fn finish(self, control: Control) -> (Control, u16) {
        let control = control
            .with(Control::INDEX, self.block)
            .with(Control::UNITS, self.units as u8);
        self.store(0, &control.0);
        (control, self.units.div_ceil(BLOCK / UNIT) as u16)
    }
}
