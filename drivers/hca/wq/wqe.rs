// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns a send WR into a WQE.

use super::{
    signature::{self, SigMr},
    sq::Wqe,
    umr::{self, Xlt},
};
use crate::core::hw::Path;
use connectx::{
    wq::SqCaps,
    wqe::{AtomicSeg, Av, CtrlSeg, DataSeg, EthSeg, Fence, InlineSeg, NoRoom, RaddrSeg, WqeOpcode},
    Layout,
};
use kernel::prelude::*;
use rdma::{
    provider::{DeviceOps, RemoteAddr, SendWr, WrOp},
    Access, SendFlags, WcOpcode,
};

/// An address handle: the part of a WQE's AV that does not come from the WR.
pub(crate) struct Ah(Av);

impl Ah {
    #[inline]
    pub(crate) fn to(&self, qpn: u32, qkey: u32) -> Av {
        self.0.with(Av::DQP_DCT, qpn).with(Av::QKEY, qkey)
    }
}

impl From<Path> for Ah {
    fn from(path: Path) -> Self {
        let av = Av::ZERO
            .with(Av::EXT, true)
            .with(Av::STAT_RATE, path.stat_rate)
            .with(Av::SL, path.sl)
            .with(Av::MLID, path.mlid)
            .with(Av::RLID, path.rlid)
            .with(Av::GRH, path.grh)
            .with(Av::TCLASS, path.tclass)
            .with(Av::HOP_LIMIT, path.hop_limit)
            .with(Av::SRC_ADDR_INDEX, path.src_addr_index)
            .with(Av::FLOW_LABEL, path.flow_label)
            .with(Av::RMAC, path.rmac)
            .with(Av::RGID, path.rgid);
        Self(av)
    }
}

/// An MR, which has an [`Xlt`] if it is for fast registration, or else may have signatures.
pub(crate) trait FrwrMr {
    fn xlt(&self) -> Option<&Xlt>;
    fn sig(&self) -> Option<&SigMr>;
}

/// What is fixed about the WQEs of an SQ.
pub(crate) struct WqeOptions {
    pub(crate) caps: SqCaps,
    /// Whether each datagram has the Ethernet segment, for checksums and LSO.
    pub(crate) ipoib_offloads: bool,
    pub(crate) umr_fence: Fence,
    /// Whether a registration may allow atomic operations.
    pub(crate) registers_atomics: bool,
    /// The QP's number, if it may register MRs with signatures.
    pub(crate) signing_qpn: Option<u32>,
}

/// A WQE can outgrow the room that is left only through a very long LSO header.
fn no_room(_: NoRoom) -> Error {
    ENOMEM
}

/// Writes all but the control segment, which it returns with the opcode of the work completion.
#[inline]
pub(super) fn write<D>(
    wqe: &mut Wqe<'_>,
    wr: &SendWr<'_, '_, D>,
    options: &WqeOptions,
    after_reg_mr: bool,
) -> Result<(CtrlSeg, WcOpcode)>
where
    D: DeviceOps<Ah = Ah, Mr: FrwrMr>,
{
    let (flags, operation) = (wr.send_flags(), wr.operation()?);
    let mut fence = Fence::new(after_reg_mr, flags.contains(SendFlags::FENCE));

    if let Some(ud) = wr.ud() {
        let av = ud.ah.to(ud.remote_qpn, ud.remote_qkey);
        wqe.push(&av).map_err(no_room)?;
        write_eth_seg(wqe, &operation, flags, options)?;
    }

    let (opcode, imm, wc_opcode) = match operation {
        WrOp::Send { imm_data: None } => (WqeOpcode::Send, 0, WcOpcode::Send),
        WrOp::Send {
            imm_data: Some(imm),
        } => (WqeOpcode::SendImm, imm, WcOpcode::Send),
        WrOp::SendWithInv { rkey } => (WqeOpcode::SendInval, rkey, WcOpcode::Send),
        WrOp::Lso { .. } => (WqeOpcode::Lso, 0, WcOpcode::Lso),
        WrOp::RdmaWrite { remote, imm_data } => {
            write_raddr(wqe, remote, None)?;
            let opcode = imm_data.map_or(WqeOpcode::RdmaWrite, |_| WqeOpcode::RdmaWriteImm);
            (opcode, imm_data.unwrap_or(0), WcOpcode::RdmaWrite)
        }
        WrOp::RdmaRead { remote } => {
            write_raddr(wqe, remote, None)?;
            (WqeOpcode::RdmaRead, 0, WcOpcode::RdmaRead)
        }
        WrOp::AtomicCmpAndSwp {
            remote,
            compare,
            swap,
        } => {
            write_raddr(wqe, remote, Some((swap, compare)))?;
            (WqeOpcode::AtomicCs, 0, WcOpcode::CompSwap)
        }
        WrOp::AtomicFetchAndAdd { remote, add } => {
            write_raddr(wqe, remote, Some((add, 0)))?;
            (WqeOpcode::AtomicFa, 0, WcOpcode::FetchAdd)
        }
        WrOp::RegMr(reg) => {
            if reg.access.contains(Access::REMOTE_ATOMIC) && !options.registers_atomics {
                return Err(EINVAL);
            }
            umr::write_reg_mr(wqe, &reg, reg.mr.xlt().ok_or(EINVAL)?, true)?;
            fence = options.umr_fence;
            (WqeOpcode::Umr, reg.key, WcOpcode::RegMr)
        }
        WrOp::RegMrIntegrity(reg, attrs) => {
            let umr = CtrlSeg::ZERO
                .with(CtrlSeg::QPN, options.signing_qpn.ok_or(EINVAL)?)
                .with(CtrlSeg::FENCE, fence as u8);
            signature::write(wqe, umr, &reg, reg.mr.sig().ok_or(EINVAL)?, &attrs)?;
            fence = Fence::None;
            (WqeOpcode::SetPsv, 0, WcOpcode::RegMr)
        }
        WrOp::LocalInv { rkey } => {
            umr::write_local_inv(wqe)?;
            (WqeOpcode::Umr, rkey, WcOpcode::LocalInv)
        }
    };
    write_data(wqe, wr, options)?;

    let ctrl = CtrlSeg::ZERO
        .with(CtrlSeg::OPCODE, opcode as u8)
        .with(CtrlSeg::IMM, imm)
        .with(CtrlSeg::FENCE, fence as u8)
        .with(CtrlSeg::CQ_UPDATE, flags.contains(SendFlags::SIGNALED))
        .with(CtrlSeg::SOLICITED, flags.contains(SendFlags::SOLICITED));
    Ok((ctrl, wc_opcode))
}

#[inline]
fn write_eth_seg<D: DeviceOps>(
    wqe: &mut Wqe<'_>,
    operation: &WrOp<'_, D>,
    flags: SendFlags,
    options: &WqeOptions,
) -> Result {
    let checksum = flags.contains(SendFlags::IP_CSUM);
    let (header, mss) = match *operation {
        WrOp::Lso { header, mss } => (header, mss),
        _ => (&[][..], 0),
    };
    if !options.ipoib_offloads {
        return (!checksum && header.is_empty()).then_some(()).ok_or(EINVAL);
    }
    let eth = EthSeg::ZERO
        .with(EthSeg::L3_CSUM, checksum)
        .with(EthSeg::L4_CSUM, checksum)
        .with(EthSeg::MSS, mss)
        .with(EthSeg::INLINE_HDR_SZ, header.len().try_into()?);
    wqe.push_packed(&eth.0, [header]).map_err(no_room)
}

/// `atomic` has the value to swap in or add, and the one to compare with.
#[inline]
fn write_raddr(wqe: &mut Wqe<'_>, remote: RemoteAddr, atomic: Option<(u64, u64)>) -> Result {
    let raddr = RaddrSeg::ZERO
        .with(RaddrSeg::RADDR, remote.addr)
        .with(RaddrSeg::RKEY, remote.rkey);
    wqe.push(&raddr).map_err(no_room)?;
    let Some((swap_add, compare)) = atomic else {
        return Ok(());
    };
    let atomic = AtomicSeg::ZERO
        .with(AtomicSeg::SWAP_ADD, swap_add)
        .with(AtomicSeg::COMPARE, compare);
    wqe.push(&atomic).map_err(no_room)
}

#[inline]
fn write_data<D: DeviceOps>(
    wqe: &mut Wqe<'_>,
    wr: &SendWr<'_, '_, D>,
    options: &WqeOptions,
) -> Result {
    if wr.sg_list().len() > options.caps.max_sge as usize {
        return Err(EINVAL);
    }
    if let Some(data) = wr.inline_data() {
        let length = u32::try_from(data.clone().map(<[u8]>::len).sum::<usize>())?;
        if length > options.caps.max_inline_data {
            return Err(EINVAL);
        }
        if length == 0 {
            return Ok(());
        }
        let inline = InlineSeg::ZERO
            .with(InlineSeg::INLINE, true)
            .with(InlineSeg::BYTE_COUNT, length);
        return wqe.push_packed(&inline.0, data).map_err(no_room);
    }
    let mut sges = wr.sg_list().iter().filter(|sge| sge.length > 0);
    sges.try_for_each(|sge| wqe.push(&DataSeg::new(sge.addr, sge.length, sge.lkey)))
        .map_err(no_room)
}
