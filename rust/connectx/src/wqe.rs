// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Work queue entries (WQEs): their segments, and how a send WQE is assembled.

use crate::Layout;

/// The size of a data segment, which is an octoword. Segments are multiples of it, so no DS
/// straddles a page or the end of a WQ.
pub const DS: usize = 16;
/// The size of a WQE basic block. A send WQE starts on one and takes a whole number of them.
pub const WQEBB: usize = 64;
/// The control segment holds a WQE's DS count in six bits.
pub const MAX_DS: usize = 63;

crate::layouts! {
    /// The control segment, which starts every send WQE.
    CtrlSeg[16] {
        /// What to write to the doorbell, if this is the last WQE.
        DOORBELL: [u8; 8] = 0x00 + 64;
        WQE_INDEX: u16 = 0x08 + 16;
        OPCODE: u8 = 0x18 + 8;
        QPN: u32 = 0x20 + 24;
        DS: u8 = 0x3a + 6;
        FENCE: u8 = 0x58 + 3;
        CQ_UPDATE: bool = 0x5c + 1;
        SOLICITED: bool = 0x5e + 1;
        /// Immediate data, the R_Key to invalidate, or the MKey that a UMR changes.
        IMM: u32 = 0x60 + 32;
    }

    /// The remote address of an RDMA read, RDMA write or atomic operation.
    RaddrSeg[16] {
        RADDR: u64 = 0x00 + 64;
        RKEY: u32 = 0x40 + 32;
    }

    /// The operands of an atomic operation.
    AtomicSeg[16] {
        SWAP_ADD: u64 = 0x00 + 64;
        COMPARE: u64 = 0x40 + 64;
    }

    /// The address vector, which is the whole datagram segment.
    Av[48] {
        QKEY: u32 = 0x00 + 32;
        /// Set when all 48 bytes are present.
        EXT: bool = 0x40 + 1;
        DQP_DCT: u32 = 0x48 + 24;
        STAT_RATE: u8 = 0x60 + 4;
        SL: u8 = 0x64 + 4;
        MLID: u8 = 0x69 + 7;
        RLID: u16 = 0x70 + 16;
        RMAC: [u8; 6] = 0xa0 + 48;
        TCLASS: u8 = 0xd0 + 8;
        HOP_LIMIT: u8 = 0xd8 + 8;
        GRH: bool = 0xe1 + 1;
        SRC_ADDR_INDEX: u8 = 0xe4 + 8;
        FLOW_LABEL: u32 = 0xec + 20;
        RGID: [u8; 16] = 0x100 + 128;
    }

    /// A DS of padding and the Ethernet segment, after the AV on a QP that has IPoIB offloads.
    /// The inline header for LSO follows at once.
    EthSeg[30] {
        L4_CSUM: bool = 0xa0 + 1;
        L3_CSUM: bool = 0xa1 + 1;
        MSS: u16 = 0xb0 + 16;
        INLINE_HDR_SZ: u16 = 0xe0 + 16;
    }

    /// A data segment, which holds one SGE. A KLM has the same form.
    DataSeg[16] {
        BYTE_COUNT: u32 = 0x00 + 32;
        LKEY: u32 = 0x20 + 32;
        ADDR: u64 = 0x40 + 64;
    }

    /// Announces the inline data that follows at once.
    InlineSeg[4] {
        INLINE: bool = 0x00 + 1;
        BYTE_COUNT: u32 = 0x01 + 31;
    }

    /// The UMR control segment. An MKey context and the translations follow.
    UmrCtrlSeg[48] {
        INLINE: bool = 0x00 + 1;
        /// Fail if the MKey is free.
        CHECK_FREE: bool = 0x01 + 1;
        /// Fail if it is not free. The names of these two bits are the kernel's.
        CHECK_NOT_FREE: bool = 0x02 + 1;
        TRANSLATION_OFFSET_EN: bool = 0x03 + 1;
        XLT_OCTOWORDS: u16 = 0x20 + 16;
        /// Where in the MKey's table the entries go, in octowords.
        XLT_OFFSET: u16 = 0x30 + 16;
        /// Without `TRANSLATION_OFFSET_EN`, the size of the BSF that follows the entries.
        BSF_OCTOWORDS: u16 = 0x30 + 16;
        /// Which fields of the MKey context to take: see [`mkey_mask`].
        MKEY_MASK: u64 = 0x40 + 64;
        XLT_OFFSET_47_16: u32 = 0x80 + 32;
    }

    /// The start of an SRQ's WQE, which links it into the free list.
    SrqNextSeg[16] {
        NEXT_WQE_INDEX: u16 = 0x10 + 16;
    }
}

impl EthSeg {
    /// Without the padding, as an Ethernet SQ wants it.
    #[inline]
    pub fn unpadded(&self) -> &[u8] {
        &self.0[DS..]
    }
}

impl DataSeg {
    /// The L_Key of [`Self::terminator`].
    pub const TERMINATOR_LKEY: u32 = 0x100;

    /// Ends a scatter list that is shorter than its receive WQE.
    pub fn terminator() -> Self {
        Self::ZERO.with(Self::LKEY, Self::TERMINATOR_LKEY)
    }

    /// The card takes a byte count of 0 for 2 GiB, so leave empty SGEs out.
    #[inline]
    pub fn new(addr: u64, byte_count: u32, lkey: u32) -> Self {
        Self::ZERO
            .with(Self::BYTE_COUNT, byte_count)
            .with(Self::LKEY, lkey)
            .with(Self::ADDR, addr)
    }
}

/// Bits of [`UmrCtrlSeg::MKEY_MASK`].
#[allow(missing_docs)]
pub mod mkey_mask {
    pub const LEN: u64 = 1 << 0;
    pub const PAGE_SIZE: u64 = 1 << 1;
    pub const START_ADDR: u64 = 1 << 6;
    pub const PD: u64 = 1 << 7;
    pub const EN_RINVAL: u64 = 1 << 8;
    pub const SIG_ERR: u64 = 1 << 9;
    pub const BSF_EN: u64 = 1 << 12;
    pub const KEY: u64 = 1 << 13;
    /// Local and remote read and write.
    pub const READ_WRITE: u64 = 0xf << 17;
    pub const ATOMIC: u64 = 1 << 21;
    pub const SMALL_FENCE: u64 = 1 << 23;
    pub const RELAXED_ORDERING_WRITE: u64 = 1 << 25;
    pub const FREE: u64 = 1 << 29;
    pub const RELAXED_ORDERING_READ: u64 = 1 << 47;
}

/// What a send WQE does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum WqeOpcode {
    Nop = 0x00,
    SendInval = 0x01,
    RdmaWrite = 0x08,
    RdmaWriteImm = 0x09,
    Send = 0x0a,
    SendImm = 0x0b,
    Lso = 0x0e,
    RdmaRead = 0x10,
    AtomicCs = 0x11,
    AtomicFa = 0x12,
    AtomicMaskedCs = 0x14,
    AtomicMaskedFa = 0x15,
    SetPsv = 0x20,
    Umr = 0x25,
}

/// What a WQE waits for before it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    /// Nothing.
    None = 0,
    /// Earlier local operations, such as a UMR.
    InitiatorSmall = 1,
    /// Earlier RDMA reads and atomic operations.
    ReadsAndAtomics = 2,
    /// Everything earlier.
    StrongOrdering = 3,
    /// Both [`Fence::InitiatorSmall`] and [`Fence::ReadsAndAtomics`].
    SmallAndFence = 4,
}

impl Fence {
    /// The fence that a UMR which registers memory needs, given the capability `umr_fence`.
    pub fn for_umr(umr_fence: u8) -> Self {
        match umr_fence {
            1 => Self::InitiatorSmall,
            2 => Self::None,
            _ => Self::StrongOrdering,
        }
    }

    /// The fence of any other WQE.
    #[inline]
    pub fn new(after_umr: bool, requested: bool) -> Self {
        match (after_umr, requested) {
            (false, false) => Self::None,
            (true, false) => Self::InitiatorSmall,
            (false, true) => Self::ReadsAndAtomics,
            (true, true) => Self::SmallAndFence,
        }
    }
}

/// The buffer of an SQ.
pub trait SqBuffer {
    /// Stores the DS with this index, which wraps around the SQ.
    fn store(&self, index: usize, ds: &[u8; DS]);
}

/// A WQE would not fit in the room that it was given.
#[derive(Debug, PartialEq, Eq)]
pub struct NoRoom;

/// Assembles a send WQE in its place. The card ignores it until the doorbell.
pub struct WqeBuilder<'a, R> {
    sq: &'a R,
    wqebb: u16,
    ds_count: usize,
    room: usize,
}

impl<'a, R: SqBuffer> WqeBuilder<'a, R> {
    /// Starts a WQE at the running count `wqebb`, with `room` bytes free from there.
    #[inline]
    pub fn new(sq: &'a R, wqebb: u16, room: usize) -> Result<Self, NoRoom> {
        if room < DS {
            return Err(NoRoom);
        }
        Ok(Self {
            sq,
            wqebb,
            ds_count: 1,
            room: MAX_DS.min(room / DS),
        })
    }

    #[inline(always)]
    fn store(&self, ds: usize, bytes: &[u8; DS]) {
        let first = usize::from(self.wqebb) * (WQEBB / DS);
        self.sq.store(first.wrapping_add(ds), bytes);
    }

    #[inline]
    fn push_ds(&mut self, bytes: &[u8; DS]) -> Result<(), NoRoom> {
        if self.ds_count == self.room {
            return Err(NoRoom);
        }
        self.store(self.ds_count, bytes);
        self.ds_count = self.ds_count.wrapping_add(1);
        Ok(())
    }

    /// Appends a segment.
    #[inline]
    pub fn push<L: Layout>(&mut self, segment: &L) -> Result<(), NoRoom> {
        const { assert!(L::SIZE % DS == 0) };
        let mut rest = segment.as_bytes();
        while let Some((ds, after)) = rest.split_first_chunk() {
            self.push_ds(ds)?;
            rest = after;
        }
        Ok(())
    }

    /// Appends `head` and `parts` with no gap between them, and pads the last DS.
    // The length of `head` is then a constant, and copying it takes no call.
    #[inline(always)]
    pub fn push_packed<'p>(
        &mut self,
        head: &[u8],
        parts: impl IntoIterator<Item = &'p [u8]>,
    ) -> Result<(), NoRoom> {
        let (mut ds, mut filled) = self.push_whole(head)?;
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            let (now, later) = part.split_at(part.len().min(DS - filled));
            ds[filled..][..now.len()].copy_from_slice(now);
            filled += now.len();
            if filled == DS {
                self.push_ds(&ds)?;
                (ds, filled) = self.push_whole(later)?;
            }
        }
        if filled > 0 {
            self.push_ds(&ds)?;
        }
        Ok(())
    }

    /// Appends the whole DSs of `bytes`. Returns the rest, padded, and its length.
    #[inline(always)]
    fn push_whole(&mut self, mut bytes: &[u8]) -> Result<([u8; DS], usize), NoRoom> {
        while let Some((ds, rest)) = bytes.split_first_chunk() {
            self.push_ds(ds)?;
            bytes = rest;
        }
        let mut last = [0; DS];
        last[..bytes.len()].copy_from_slice(bytes);
        Ok((last, bytes.len()))
    }

    /// Finishes this WQE like [`Self::finish`], and starts another behind it.
    pub fn chain(&mut self, ctrl: CtrlSeg) -> Result<(), NoRoom> {
        let wqebbs = self.ds_count.div_ceil(WQEBB / DS);
        let room = (self.room * DS).saturating_sub(wqebbs * WQEBB);
        let next = Self::new(self.sq, self.wqebb.wrapping_add(wqebbs as u16), room)?;
        core::mem::replace(self, next).finish(ctrl);
        Ok(())
    }

    /// Writes `ctrl` with the WQE's index and DS count. Returns that, and the WQEBBs taken.
    #[inline]
    pub fn finish(self, ctrl: CtrlSeg) -> (CtrlSeg, u16) {
        let ctrl = ctrl
            .with(CtrlSeg::WQE_INDEX, self.wqebb)
            .with(CtrlSeg::DS, self.ds_count as u8);
        self.store(0, &ctrl.0);
        (ctrl, self.ds_count.div_ceil(WQEBB / DS) as u16)
    }
}
