// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Decoding of send WQEs.

use connectx::ifc::{Mkc, Qpc};
use connectx::Layout;

use super::atomic::masked_operand_count;
use super::path::Av;
use super::sg_list::{SgList, Sge};
use super::tag_matching::Rendezvous;
use super::wq::DS;
use crate::card::formats::{
    AtomicSeg, BaseAv, CtrlSeg, DataSeg, EthPad, EthSeg, GrhAv, Mtt, RaddrSeg, SetPsvSeg, TmSeg,
    UmrCtrlSeg, XrcSeg,
};
use crate::card::mkey::MkeyAddr;
use crate::card::qp::{Qp, ServiceType};
use crate::card::trace::TracedSegs;

/// What the last packet of a message carries besides data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ImmOrInv {
    None,
    Immediate,
    Invalidate,
}

pub struct UdSend {
    pub av: Av,
    pub eth_seg: EthSeg,
    pub is_segmented: bool,
    pub has_immediate: bool,
}

pub struct UmrWqe {
    pub ctrl: UmrCtrlSeg,
    pub context: Mkc,
}

pub enum WqeOp {
    Nop,
    /// The data is the MKey's new MTT entries or KLMs, and then any BSF.
    Umr(Box<UmrWqe>),
    SetPsv(SetPsvSeg),
    Datagram(UdSend),
    Send(ImmOrInv),
    Write(MkeyAddr, ImmOrInv),
    Read(MkeyAddr),
    Atomic {
        target: MkeyAddr,
        operands: AtomicSeg,
        is_swap: bool,
    },
    MaskedAtomic {
        target: MkeyAddr,
        size: usize,
        operands: Vec<u8>,
        is_swap: bool,
    },
    /// The data is the buffer of a tag that is appended.
    TagList(TmSeg),
    Malformed,
}

impl WqeOp {
    /// Whether the responder answers with data.
    pub fn fetches(&self) -> bool {
        matches!(
            self,
            Self::Read(_) | Self::Atomic { .. } | Self::MaskedAtomic { .. }
        )
    }

    /// Whether it takes PSNs that the responder acknowledges.
    pub fn is_message(&self) -> bool {
        self.fetches() || matches!(self, Self::Send(_) | Self::Write(..))
    }
}

pub struct SendWqe {
    /// The count of the WQEBB at which it starts.
    pub index: u16,
    pub ctrl: CtrlSeg,
    pub op: WqeOp,
    pub xrc_srq: u32,
    /// On a DCI, the target.
    pub av: Option<Av>,
    pub data: SgList,
    /// The driver has answered its page fault with an error.
    pub is_doomed: bool,
    pub rendezvous: Option<Rendezvous>,
}

struct Reader<'a> {
    rest: &'a [u8],
    /// Gets each segment, for the trace.
    parts: Option<&'a mut TracedSegs>,
}

impl<'a> Reader<'a> {
    fn peek<L: Layout>(&mut self) -> Result<L, &'static str> {
        let layout = L::from_prefix(self.rest).ok_or("it is too short for its opcode")?;
        if let Some(parts) = &mut self.parts {
            let name = std::any::type_name::<L>()
                .rsplit(':')
                .next()
                .unwrap_or_default();
            parts.push((name, layout.as_bytes().to_vec()));
        }
        Ok(layout)
    }

    fn take<L: Layout>(&mut self) -> Result<L, &'static str> {
        let layout = self.peek()?;
        self.rest = &self.rest[L::SIZE..];
        Ok(layout)
    }

    /// Takes `len` bytes that start at `skip`, and the padding after them.
    fn inline(&mut self, skip: usize, len: usize) -> Result<&'a [u8], &'static str> {
        let bytes = self
            .rest
            .get(skip..skip + len)
            .ok_or("its inline data runs past its end")?;
        self.rest = &self.rest[(skip + len).next_multiple_of(DS)..];
        Ok(bytes)
    }

    fn remote(&mut self) -> Result<MkeyAddr, &'static str> {
        let segment = self.take::<RaddrSeg>()?;
        Ok(MkeyAddr {
            mkey: segment.get(RaddrSeg::RKEY),
            address: segment.get(RaddrSeg::RADDR),
        })
    }

    fn data(&mut self, list: &mut SgList) -> Result<(), &'static str> {
        while let Some(segment) = DataSeg::from_prefix(self.rest) {
            list.0.push(match segment.get(DataSeg::INLINE) {
                true => Sge::Inline(
                    self.inline(4, segment.get(DataSeg::BYTE_COUNT) as usize)?
                        .to_vec(),
                ),
                false => Sge::memory(&self.take()?)?,
            });
        }
        Ok(())
    }

    fn av(&mut self) -> Result<Av, &'static str> {
        let base = self.take::<BaseAv>()?;
        let grh = match base.get(BaseAv::EXT) {
            true => self.take()?,
            false => GrhAv::ZERO,
        };
        Ok(Av { base, grh })
    }

    fn masked_atomic(&mut self, opmod: u8, is_swap: bool) -> Result<WqeOp, &'static str> {
        // With bit 3, the rest counts from 4 bytes.
        let size = match opmod {
            0 => 8,
            8..16 => 4 << (opmod - 8),
            _ => return Err("its opmod is not the size of a masked atomic"),
        };
        Ok(WqeOp::MaskedAtomic {
            target: self.remote()?,
            size,
            operands: self
                .inline(0, masked_operand_count(is_swap) * size)?
                .to_vec(),
            is_swap,
        })
    }

    fn eth_seg(&mut self, list: &mut SgList) -> Result<EthSeg, &'static str> {
        let eth_seg: EthSeg = self.peek()?;
        let headers = self.inline(DS - 2, eth_seg.get(EthSeg::INLINE_HDR_SZ).into())?;
        list.0
            .extend((!headers.is_empty()).then(|| Sge::Inline(headers.to_vec())));
        Ok(eth_seg)
    }

    fn datagram(&mut self, qp: &Qp, opcode: u8, list: &mut SgList) -> Result<WqeOp, &'static str> {
        let av = self.av()?;
        let mut eth_seg = EthSeg::ZERO;
        if qp.context.get(Qpc::ULP_STATELESS_OFFLOAD_MODE) != 0 {
            self.take::<EthPad>()?;
            eth_seg = self.eth_seg(list)?;
        }
        if opcode == LSO && eth_seg.get(EthSeg::MSS) == 0 {
            return Err("it asks for LSO without an MSS");
        }
        let (is_segmented, has_immediate) = (opcode == LSO, opcode == SEND_IMM);
        Ok(WqeOp::Datagram(UdSend {
            av,
            eth_seg,
            is_segmented,
            has_immediate,
        }))
    }

    fn umr(&mut self, list: &mut SgList) -> Result<WqeOp, &'static str> {
        let umr = UmrWqe {
            ctrl: self.take()?,
            context: self.take()?,
        };
        if umr.ctrl.get(UmrCtrlSeg::INLINE) {
            if !self.rest.is_empty() && umr.context.get(Mkc::ACCESS_MODE_1_0) == 1 {
                self.peek::<Mtt>()?;
            }
            list.0
                .push(Sge::Inline(std::mem::take(&mut self.rest).to_vec()));
        }
        Ok(WqeOp::Umr(Box::new(umr)))
    }
}

const NOP: u8 = 0x00;
const SEND_INVAL: u8 = 0x01;
const RDMA_WRITE: u8 = 0x08;
const RDMA_WRITE_IMM: u8 = 0x09;
const SEND: u8 = 0x0a;
const SEND_IMM: u8 = 0x0b;
const LSO: u8 = 0x0e;
const RDMA_READ: u8 = 0x10;
const ATOMIC_CS: u8 = 0x11;
const ATOMIC_FA: u8 = 0x12;
const ATOMIC_MASKED_CS: u8 = 0x14;
const ATOMIC_MASKED_FA: u8 = 0x15;
const SET_PSV: u8 = 0x20;
const UMR: u8 = 0x25;
const TAG_MATCHING: u8 = 0x28;

impl SendWqe {
    /// A WQE of which only the control segment is known.
    pub fn undecoded(index: u16, ctrl: CtrlSeg) -> Self {
        Self {
            index,
            ctrl,
            op: WqeOp::Malformed,
            xrc_srq: 0,
            av: None,
            is_doomed: false,
            rendezvous: None,
            data: SgList::default(),
        }
    }

    pub fn decode(
        &mut self,
        qp: &Qp,
        bytes: &[u8],
        parts: Option<&mut TracedSegs>,
    ) -> Result<(), &'static str> {
        let mut reader = Reader { rest: bytes, parts };
        let ctrl = reader.take::<CtrlSeg>()?;
        if ctrl.get(CtrlSeg::WQE_INDEX) != self.index || ctrl.get(CtrlSeg::QPN) != qp.number {
            return Err("it bears another index or QPN");
        }
        let (service, opcode) = (qp.service, ctrl.get(CtrlSeg::OPCODE));
        if service == ServiceType::Xrc && opcode != NOP {
            self.xrc_srq = reader.take::<XrcSeg>()?.get(XrcSeg::XRC_SRQN);
        }
        if service == ServiceType::Dci && ![NOP, UMR, SET_PSV].contains(&opcode) {
            self.av = Some(reader.av()?);
        }
        let op = match opcode {
            NOP => {
                reader.rest = &[];
                WqeOp::Nop
            }
            UMR if !service.is_datagram() => reader.umr(&mut self.data)?,
            SET_PSV if service.is_reliable() => WqeOp::SetPsv(reader.take()?),
            SEND | SEND_IMM | LSO if service.is_datagram() => {
                reader.datagram(qp, opcode, &mut self.data)?
            }
            SEND if service.is_connected() => WqeOp::Send(ImmOrInv::None),
            SEND_IMM if service.is_connected() => WqeOp::Send(ImmOrInv::Immediate),
            SEND_INVAL if service.is_reliable() => WqeOp::Send(ImmOrInv::Invalidate),
            RDMA_WRITE if service.is_connected() => WqeOp::Write(reader.remote()?, ImmOrInv::None),
            RDMA_WRITE_IMM if service.is_connected() => {
                WqeOp::Write(reader.remote()?, ImmOrInv::Immediate)
            }
            RDMA_READ if service.is_reliable() => WqeOp::Read(reader.remote()?),
            ATOMIC_CS | ATOMIC_FA if service.is_reliable() => WqeOp::Atomic {
                target: reader.remote()?,
                operands: reader.take()?,
                is_swap: opcode == ATOMIC_CS,
            },
            ATOMIC_MASKED_CS | ATOMIC_MASKED_FA if service.is_reliable() => {
                reader.masked_atomic(ctrl.get(CtrlSeg::OPMOD), opcode == ATOMIC_MASKED_CS)?
            }
            TAG_MATCHING if service == ServiceType::Rc => {
                let segment = reader.take()?;
                self.data = SgList::of_receive(std::mem::take(&mut reader.rest))?;
                WqeOp::TagList(segment)
            }
            _ => return Err("the QP's service type does not have its opcode"),
        };
        reader.data(&mut self.data)?;
        if op.fetches() && self.data.has_inline() {
            return Err("it reads into inline data");
        }
        self.op = op;
        Ok(())
    }
}

/// A WQE of an SQ that has a TIS.
pub struct FrameWqe {
    pub av: Option<Av>,
    pub eth_seg: EthSeg,
    pub is_segmented: bool,
    pub data: SgList,
}

impl FrameWqe {
    /// Gives `None` for a NOP.
    pub fn decode(
        rest: &[u8],
        sqn: u32,
        index: u16,
        has_av: bool,
    ) -> Result<Option<Self>, &'static str> {
        let mut reader = Reader { rest, parts: None };
        let ctrl = reader.take::<CtrlSeg>()?;
        if ctrl.get(CtrlSeg::WQE_INDEX) != index || ctrl.get(CtrlSeg::QPN) != sqn {
            return Err("it bears another index or SQN");
        }
        let is_segmented = match ctrl.get(CtrlSeg::OPCODE) {
            NOP => return Ok(None),
            opcode @ (SEND | LSO) => opcode == LSO,
            _ => return Err("an SQ does not have its opcode"),
        };
        let av = has_av.then(|| reader.av()).transpose()?;
        if has_av {
            reader.take::<EthPad>()?;
        }
        let mut data = SgList::default();
        let eth_seg = reader.eth_seg(&mut data)?;
        if is_segmented && eth_seg.get(EthSeg::MSS) == 0 {
            return Err("it asks for LSO without an MSS");
        }
        reader.data(&mut data)?;
        Ok(Some(Self {
            av,
            eth_seg,
            is_segmented,
            data,
        }))
    }
}
