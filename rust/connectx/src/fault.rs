// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Page faults: their EQEs, and which memory a WQE that has faulted names.
//!
//! A process may have rewritten the WQE since, so it is input like any other.

use crate::{
    eqe::{self, Eqe},
    ifc::PageFaultResume,
    qp::ServiceType,
    wqe::{Av, CtrlSeg, DataSeg, InlineSeg, RaddrSeg, WqeOpcode, DS},
    Layout,
};

crate::layouts! {
    /// The EQE of a page fault. The sub-type says which fields count.
    FaultEqe[64] {
        BYTES_COMMITTED: u32 = 0x100 + 32;
        R_KEY: u32 = 0x120 + 32;
        WQE_INDEX: u16 = 0x130 + 16;
        PACKET_LENGTH: u16 = 0x150 + 16;
        RDMA_OP_LEN: u32 = 0x160 + 32;
        WQE_TOKEN: u32 = 0x168 + 24;
        RDMA_VA: u64 = 0x180 + 64;
        FAULT_TYPE: u8 = 0x1c5 + 3;
        /// For an RDMA fault, the token.
        WQ_NUMBER: u32 = 0x1c8 + 24;
    }
}

const SUBTYPE_WQE: u8 = 0;
const SUBTYPE_RDMA: u8 = 1;
/// The most that is fetched ahead of an RDMA write of unknown length.
const MAX_PREFETCH: u32 = 4 << 20;

/// Bytes that an MKey covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Segment {
    pub key: u32,
    pub address: u64,
    pub length: u64,
}

impl Segment {
    fn of(data: &DataSeg) -> Self {
        Self {
            key: data.get(DataSeg::LKEY),
            address: data.get(DataSeg::ADDR),
            length: match data.get(DataSeg::BYTE_COUNT) {
                0 => 1 << 31,
                count => count.into(),
            },
        }
    }
}

/// A type of work queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum WqType {
    Sq,
    Rq,
    Srq,
}

/// What the card was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultCause {
    /// It was working on a WQE, and was done with the first `committed` bytes of its data.
    #[allow(missing_docs)]
    Wqe {
        wq_type: WqType,
        number: u32,
        index: u16,
        committed: u32,
    },
    /// It was serving a peer's RDMA or atomic request. It needs `segment`, and will probably need
    /// the first `prefetch` bytes from there.
    #[allow(missing_docs)]
    Rdma { segment: Segment, prefetch: u64 },
    /// Something that this driver has not asked for.
    Unknown,
}

/// A page fault. Its QP waits until the driver resumes it.
#[derive(Clone, Copy)]
pub struct PageFault(FaultEqe);

impl PageFault {
    /// Takes an EQE, if it is that of a page fault.
    pub fn decode(eqe: &Eqe) -> Option<Self> {
        (eqe.get(Eqe::TYPE) == eqe::PAGE_FAULT).then_some(Self(FaultEqe(eqe.0)))
    }

    fn sub_type(&self) -> u8 {
        Eqe(self.0 .0).get(Eqe::SUB_TYPE)
    }

    /// What the card was doing.
    pub fn cause(&self) -> FaultCause {
        let (eqe, committed) = (&self.0, self.0.get(FaultEqe::BYTES_COMMITTED));
        let wq_type = match (self.sub_type(), eqe.get(FaultEqe::FAULT_TYPE)) {
            (SUBTYPE_WQE, 0) => WqType::Srq,
            (SUBTYPE_WQE, 1 | 3) => WqType::Sq,
            (SUBTYPE_WQE, 2) => WqType::Rq,
            (SUBTYPE_RDMA, _) => {
                // Only the first packet of a write has its length. The longer one has gone on, the
                // longer it is likely to go on.
                let (length, prefetch) =
                    match eqe.get(FaultEqe::RDMA_OP_LEN).saturating_sub(committed) {
                        0 => (
                            eqe.get(FaultEqe::PACKET_LENGTH).into(),
                            committed.min(MAX_PREFETCH),
                        ),
                        rest => (rest, 0),
                    };
                let segment = Segment {
                    key: eqe.get(FaultEqe::R_KEY),
                    address: eqe.get(FaultEqe::RDMA_VA).wrapping_add(committed.into()),
                    length: length.into(),
                };
                return FaultCause::Rdma {
                    segment,
                    prefetch: prefetch.into(),
                };
            }
            _ => return FaultCause::Unknown,
        };
        let (number, index) = (eqe.get(FaultEqe::WQ_NUMBER), eqe.get(FaultEqe::WQE_INDEX));
        FaultCause::Wqe {
            wq_type,
            number,
            index,
            committed,
        }
    }

    /// The command that has the QP try again, or with `has_failed` end its request in an error.
    pub fn resume(&self, has_failed: bool) -> PageFaultResume {
        let token = match self.sub_type() {
            SUBTYPE_WQE => FaultEqe::WQE_TOKEN,
            _ => FaultEqe::WQ_NUMBER,
        };
        PageFaultResume::default()
            .with(PageFaultResume::ERROR, has_failed)
            .with(
                PageFaultResume::PAGE_FAULT_TYPE,
                self.0.get(FaultEqe::FAULT_TYPE),
            )
            .with(PageFaultResume::WQ_NUMBER, self.0.get(FaultEqe::WQ_NUMBER))
            .with(PageFaultResume::FAULT_TOKEN, self.0.get(token))
    }
}

/// The data segments of a send WQE on a QP of type `st`, unless it can have none. `wqe` may run on
/// past its end.
pub fn send_data(st: ServiceType, wqe: &[u8]) -> Option<&[u8]> {
    use WqeOpcode::*;

    let ctrl = CtrlSeg::from_prefix(wqe)?;
    let wqe = wqe.get(..usize::from(ctrl.get(CtrlSeg::DS)) * DS)?;
    let rest = wqe.get(CtrlSeg::SIZE..)?;
    let addressing = match st {
        ServiceType::Xrc => DS,
        ServiceType::Ud | ServiceType::Dci => match rest.get(Av::EXT.byte_offset())? >> 7 {
            0 => DS,
            _ => Av::SIZE,
        },
        _ => 0,
    };
    let is_one_of = |all: &[WqeOpcode]| all.iter().any(|&it| it as u8 == ctrl.get(CtrlSeg::OPCODE));
    if is_one_of(&[Send, SendImm, SendInval]) {
        rest.get(addressing..)
    } else if is_one_of(&[RdmaWrite, RdmaWriteImm, RdmaRead]) {
        rest.get(addressing + RaddrSeg::SIZE..)
    } else if is_one_of(&[AtomicCs, AtomicFa, AtomicMaskedCs, AtomicMaskedFa]) {
        // The operands have many sizes, and one data segment follows them.
        rest.get(rest.len().checked_sub(DS)?..)
    } else {
        None
    }
}

/// The memory that the data segments in `list` name, less the first `committed` bytes of the message.
pub fn segments(mut list: &[u8], committed: u32) -> impl Iterator<Item = Segment> + '_ {
    let mut skip = u64::from(committed);
    core::iter::from_fn(move || loop {
        let (data, inline) = (DataSeg::from_prefix(list)?, InlineSeg::from_prefix(list)?);
        if inline.get(InlineSeg::INLINE) {
            let count = inline.get(InlineSeg::BYTE_COUNT) & 0x3ff;
            list = list.get((InlineSeg::SIZE + count as usize).next_multiple_of(DS)..)?;
            skip = skip.saturating_sub(count.into());
            continue;
        }
        let whole = Some(Segment::of(&data)).filter(|it| it.key != DataSeg::TERMINATOR_LKEY)?;
        let skipped = skip.min(whole.length);
        (list, skip) = (list.get(DS..)?, skip - skipped);
        if skipped < whole.length {
            return Some(Segment {
                address: whole.address.wrapping_add(skipped),
                length: whole.length - skipped,
                ..whole
            });
        }
    })
}

/// The parts of other MKeys behind `wanted`, in an indirect MKey from `start` with the KLMs `list`.
pub fn klm_segments(
    list: &[u8],
    start: u64,
    wanted: Segment,
) -> impl Iterator<Item = Segment> + '_ {
    let (mut skip, mut left) = (wanted.address.wrapping_sub(start), wanted.length);
    let klms = list.chunks_exact(DS).filter_map(DataSeg::from_prefix);
    klms.filter_map(move |klm| {
        let size = u64::from(klm.get(DataSeg::BYTE_COUNT));
        let skipped = skip.min(size);
        let length = left.min(size - skipped);
        (skip, left) = (skip - skipped, left - length);
        (length > 0).then(|| Segment {
            key: klm.get(DataSeg::LKEY),
            address: klm.get(DataSeg::ADDR).wrapping_add(skipped),
            length,
        })
    })
}
