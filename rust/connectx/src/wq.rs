// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The sizes of SQs, RQs, SRQs and CQs, from what a user asks for and what the card allows.

use crate::{
    ifc::{GeneralCaps, Mkc},
    qp::ServiceType,
    wqe::{
        AtomicSeg, Av, CtrlSeg, DataSeg, InlineSeg, RaddrSeg, SrqNextSeg, UmrCtrlSeg, DS, MAX_DS,
        WQEBB,
    },
    Layout,
};

/// WQE counters have 16 bits, and cannot tell a full WQ from an empty one above this.
const MAX_LOG_WQ_SZ: u8 = 15;
/// Room in each WQE for an LSO header: IPoIB's, with IP and TCP at their longest.
const MAX_LSO_HEADER: u32 = 128;
/// A UMR WQE, with its translations inline in one WQEBB.
const UMR_WQE_SIZE: u32 = (CtrlSeg::SIZE + UmrCtrlSeg::SIZE + Mkc::SIZE + WQEBB) as u32;

/// The largest queues and WQEs that a card takes.
#[derive(Clone, Copy, Debug)]
pub struct WqLimits {
    /// WQEBBs in an SQ, and WQEs in an RQ.
    pub max_qp_sz: u32,
    /// WQEs in an SRQ.
    pub max_srq_sz: u32,
    /// CQEs in a CQ.
    pub max_cq_sz: u32,
    /// Bytes in a send WQE.
    pub max_wqe_sz_sq: u32,
    /// Bytes in a receive WQE.
    pub max_wqe_sz_rq: u32,
}

/// Two to the power of a capability, but no more than a 24-bit number can count.
pub fn from_log_cap(log: u8) -> u32 {
    1 << log.min(24)
}

fn log2(entries: u32) -> u8 {
    entries.trailing_zeros() as u8
}

/// The bytes that `max_sge` data segments take after `head` bytes.
fn with_data_segs(head: u32, max_sge: u32) -> Option<u32> {
    max_sge.checked_mul(DataSeg::SIZE as u32)?.checked_add(head)
}

/// The size of a WQ or CQ. Its stride and its number of entries are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WqSize {
    /// The base-2 logarithm of the number of entries.
    pub log_size: u8,
    /// The base-2 logarithm of an entry's size in bytes.
    pub log_stride: u8,
}

impl WqSize {
    fn new(entries: u32, max_entries: u32, stride: u32, max_stride: u32) -> Option<Self> {
        let valid = |size: u32, max| size.is_power_of_two() && size <= max;
        (valid(entries, max_entries) && valid(stride, max_stride) && stride >= DS as u32).then(
            || Self {
                log_size: log2(entries),
                log_stride: log2(stride),
            },
        )
    }

    /// The number of entries.
    #[inline]
    pub fn entries(self) -> u32 {
        1u32.wrapping_shl(self.log_size.into())
    }

    /// How many data segments fill an entry.
    #[inline]
    pub fn ds_per_entry(self) -> usize {
        1usize.wrapping_shl(self.log_stride.into()) / DS
    }

    /// The size of the buffer in bytes.
    #[inline]
    pub fn bytes(self) -> usize {
        (self.entries() as usize).wrapping_shl(self.log_stride.into())
    }

    /// The offset of entry number `index`, which wraps around the buffer.
    #[inline]
    pub fn offset(self, index: u32) -> usize {
        ((index & self.entries().wrapping_sub(1)) as usize).wrapping_shl(self.log_stride.into())
    }
}

/// What an SQ can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SqCaps {
    /// Outstanding WRs.
    pub max_wr: u32,
    /// SGEs in a WR.
    pub max_sge: u32,
    /// Inline bytes in a WR.
    pub max_inline_data: u32,
}

impl SqCaps {
    /// Widens the WQEs, for a QP that registers MRs with signatures. That takes nine WQEBBs, and
    /// ULPs allow three WRs for it, the WR that uses the MR, and the invalidation.
    pub fn with_signatures(self) -> Self {
        let least = 6 * WQEBB - CtrlSeg::SIZE - RaddrSeg::SIZE - InlineSeg::SIZE;
        Self {
            max_inline_data: self.max_inline_data.max(least as u32),
            ..self
        }
    }
}

impl WqLimits {
    /// Reads the limits from the capabilities.
    pub fn new(caps: &GeneralCaps) -> Self {
        let wq_size = |field| from_log_cap(MAX_LOG_WQ_SZ.min(caps.get(field)));
        Self {
            max_qp_sz: wq_size(GeneralCaps::LOG_MAX_QP_SZ),
            max_srq_sz: wq_size(GeneralCaps::LOG_MAX_SRQ_SZ),
            max_cq_sz: from_log_cap(caps.get(GeneralCaps::LOG_MAX_CQ_SZ)),
            max_wqe_sz_sq: caps.get(GeneralCaps::MAX_WQE_SZ_SQ).into(),
            max_wqe_sz_rq: caps.get(GeneralCaps::MAX_WQE_SZ_RQ).into(),
        }
    }

    /// The most WRs that any SQ with one SGE in each WR can hold.
    pub fn max_send_wr(&self) -> u32 {
        self.max_qp_sz * WQEBB as u32 / UMR_WQE_SIZE.next_power_of_two()
    }

    /// The most SGEs in a send WR. The responder limits the WQE of an RDMA read to 512 bytes.
    pub fn max_send_sge(&self) -> u32 {
        (self.max_wqe_sz_sq.min(512) / DS as u32).saturating_sub(2)
    }

    /// The most SGEs in a receive WR.
    pub fn max_recv_sge(&self) -> u32 {
        self.max_wqe_sz_rq / DS as u32
    }

    /// Checks an SQ of `wqebbs`.
    pub fn check_sq(&self, wqebbs: u32) -> Option<WqSize> {
        WqSize::new(wqebbs, self.max_qp_sz, WQEBB as u32, WQEBB as u32)
    }

    /// Checks an RQ that user space has laid out.
    pub fn check_rq(&self, entries: u32, log_stride: u32) -> Option<WqSize> {
        WqSize::new(
            entries,
            self.max_qp_sz,
            1u32.checked_shl(log_stride)?,
            self.max_wqe_sz_rq,
        )
    }

    /// Sizes an SQ that holds at least `wanted`, and says what it does hold.
    pub fn size_sq(
        &self,
        st: ServiceType,
        offloads: bool,
        wanted: SqCaps,
    ) -> Option<(WqSize, SqCaps)> {
        let (head, least) = match st {
            ServiceType::Rc | ServiceType::Xrc => (RaddrSeg::SIZE, UMR_WQE_SIZE),
            ServiceType::Uc => (
                RaddrSeg::SIZE,
                (CtrlSeg::SIZE + RaddrSeg::SIZE + AtomicSeg::SIZE) as u32,
            ),
            _ if offloads => (Av::SIZE + 2 * DS, 0),
            _ => (Av::SIZE, 0),
        };
        let head = (CtrlSeg::SIZE + head) as u32;
        let inline_head = head + InlineSeg::SIZE as u32;
        let most = self.max_wqe_sz_sq.min((MAX_DS * DS) as u32) / WQEBB as u32 * WQEBB as u32;
        let needed = with_data_segs(head, wanted.max_sge)?
            .max(inline_head.checked_add(wanted.max_inline_data)?)
            .max(least);
        if needed > most {
            return None;
        }
        let wqe_size = needed.next_multiple_of(WQEBB as u32);
        let header = if offloads { MAX_LSO_HEADER } else { 0 };
        let wqebbs_per_wr = most.min(wqe_size + header) / WQEBB as u32;
        let wqebbs = wanted
            .max_wr
            .checked_mul(wqebbs_per_wr)?
            .checked_next_power_of_two()?;
        let capacity = SqCaps {
            max_wr: wqebbs / wqebbs_per_wr,
            max_sge: ((wqe_size - head) / DS as u32).min(self.max_send_sge()),
            max_inline_data: wqe_size - inline_head,
        };
        (capacity.max_sge >= wanted.max_sge).then_some((self.check_sq(wqebbs)?, capacity))
    }

    /// Sizes an RQ. It fills a WQEBB at least, since the SQ follows it.
    pub fn size_rq(&self, max_wr: u32, max_sge: u32) -> Option<WqSize> {
        let stride = with_data_segs(0, max_sge.max(1))?.checked_next_power_of_two()?;
        let entries = max_wr
            .checked_next_power_of_two()?
            .max(WQEBB as u32 / stride);
        WqSize::new(entries, self.max_qp_sz, stride, self.max_wqe_sz_rq)
    }

    /// Sizes an SRQ as libmlx5 does. One WQE is always the tail of the free list.
    pub fn size_srq(&self, max_wr: u32, max_sge: u32) -> Option<WqSize> {
        let stride =
            with_data_segs(SrqNextSeg::SIZE as u32, max_sge.max(1))?.checked_next_power_of_two()?;
        let entries = max_wr.checked_add(1)?.checked_next_power_of_two()?;
        WqSize::new(entries, self.max_srq_sz, stride, self.max_wqe_sz_rq)
    }

    /// Sizes a CQ as libmlx5 does. One CQE is kept for resizing.
    pub fn size_cq(&self, cqes: u32, cqe_size: u32) -> Option<WqSize> {
        let entries = cqes.checked_add(1)?.checked_next_power_of_two()?;
        WqSize::new(entries, self.max_cq_sz, cqe_size, 128).filter(|_| cqe_size >= 64)
    }
}
