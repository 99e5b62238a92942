// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns a send request into the card's entry.

use super::{sq::SendRing, SendOptions};
use crate::core::Hca;
use connectx::{
    ifc::{AccessMode, Mkc},
    wqe::{
        mkey_mask, AtomicSeg, Av, CtrlSeg, DataSeg, EthSeg, Fence, InlineSeg, NoRoom, RaddrSeg,
        UmrCtrlSeg, WqeBuilder, WqeOpcode, DS, WQEBB,
    },
    Layout,
};
use io::dma::Buffer;
use kernel::prelude::*;
use rdma::{
    provider::{DeviceOps, MrType, RegWr, RemoteAddr, SendWr, Sge, WrOp},
    Access, SendFlags, WcOpcode,
};

type Entry<'a> = WqeBuilder<'a, SendRing>;

/// The part of a datagram's destination that an address handle holds.
pub(crate) struct Route(pub(crate) Av);

/// A memory region, which may be one for fast registration.
pub(crate) trait FastRegion {
    fn translations(&self) -> Option<&Translations>;
}

/// The pages or pieces that the next registration of a region will give it.
pub(crate) struct Translations {
    layout: MrType,
    capacity: u32,
    buffer: Buffer,
}

impl Translations {
    pub(crate) fn new(hca: &Hca, layout: MrType, capacity: u32) -> Result<Self> {
        let buffer = Buffer::new(hca.device(), Self::bytes(layout, capacity.max(1)))?;
        Ok(Self {
            layout,
            capacity,
            buffer,
        })
    }

    /// The card reads translations in whole blocks.
    fn bytes(layout: MrType, entries: u32) -> usize {
        let entry = match layout {
            MrType::MemReg => size_of::<u64>(),
            MrType::SgGaps => DataSeg::SIZE,
        };
        (entries as usize * entry).next_multiple_of(WQEBB)
    }

    /// The context's `access_mode`.
    pub(crate) fn access_mode(&self) -> AccessMode {
        match self.layout {
            MrType::MemReg => AccessMode::Mtt,
            MrType::SgGaps => AccessMode::Klm,
        }
    }

    fn set(&self, layout: MrType, index: u32, entry: &[u8]) -> Result {
        if layout != self.layout || index >= self.capacity {
            return Err(ENOMEM);
        }
        self.buffer.write(index as usize * entry.len(), entry)
    }

    pub(crate) fn set_page(&self, index: u32, address: u64) -> Result {
        const READ_WRITE: u64 = 3;
        self.set(MrType::MemReg, index, &(address | READ_WRITE).to_be_bytes())
    }

    pub(crate) fn set_sge(&self, index: u32, piece: Sge) -> Result {
        self.set(
            MrType::SgGaps,
            index,
            &DataSeg::new(piece.addr, piece.length, piece.lkey).0,
        )
    }
}

/// An entry can outgrow the room that is left only through a very long header to segment.
fn no_room(_: NoRoom) -> Error {
    ENOMEM
}

/// Writes all but the control segment, which it returns with the opcode of the completion.
#[inline]
pub(super) fn write<D>(
    entry: &mut Entry<'_>,
    request: &SendWr<'_, '_, D>,
    options: &SendOptions,
    after_registration: bool,
) -> Result<(CtrlSeg, WcOpcode)>
where
    D: DeviceOps<Ah = Route, Mr: FastRegion>,
{
    let (flags, operation) = (request.send_flags(), request.operation()?);
    let mut fence = Fence::new(after_registration, flags.contains(SendFlags::FENCE));

    if let Some(destination) = request.ud() {
        let datagram = (destination.ah.0)
            .with(Av::EXT, true)
            .with(Av::DQP_DCT, destination.remote_qpn)
            .with(Av::QKEY, destination.remote_qkey);
        entry.push(&datagram).map_err(no_room)?;
        write_offloads(entry, &operation, flags, options)?;
    }

    let (opcode, operand, completion) = match operation {
        WrOp::Send { imm_data: None } => (WqeOpcode::Send, 0, WcOpcode::Send),
        WrOp::Send {
            imm_data: Some(data),
        } => (WqeOpcode::SendImm, data, WcOpcode::Send),
        WrOp::SendWithInv { rkey: key } => (WqeOpcode::SendInval, key, WcOpcode::Send),
        WrOp::Lso { .. } => (WqeOpcode::Lso, 0, WcOpcode::Lso),
        WrOp::RdmaWrite {
            remote,
            imm_data: immediate,
        } => {
            write_remote(entry, remote, None)?;
            let opcode = immediate.map_or(WqeOpcode::RdmaWrite, |_| WqeOpcode::RdmaWriteImm);
            (opcode, immediate.unwrap_or(0), WcOpcode::RdmaWrite)
        }
        WrOp::RdmaRead { remote } => {
            write_remote(entry, remote, None)?;
            (WqeOpcode::RdmaRead, 0, WcOpcode::RdmaRead)
        }
        WrOp::AtomicCmpAndSwp {
            remote,
            compare,
            swap,
        } => {
            write_remote(entry, remote, Some((swap, compare)))?;
            (WqeOpcode::AtomicCs, 0, WcOpcode::CompSwap)
        }
        WrOp::AtomicFetchAndAdd { remote, add } => {
            write_remote(entry, remote, Some((add, 0)))?;
            (WqeOpcode::AtomicFa, 0, WcOpcode::FetchAdd)
        }
        WrOp::RegMr(registration) => {
            write_registration(entry, &registration, options)?;
            fence = options.registration_fence;
            (WqeOpcode::Umr, registration.key, WcOpcode::RegMr)
        }
        WrOp::LocalInv { rkey: key } => {
            let change = UmrCtrlSeg::ZERO
                .with(UmrCtrlSeg::INLINE, true)
                .with(UmrCtrlSeg::MKEY_MASK, mkey_mask::FREE);
            entry.push(&change).map_err(no_room)?;
            entry
                .push(&Mkc::ZERO.with(Mkc::FREE, true))
                .map_err(no_room)?;
            (WqeOpcode::Umr, key, WcOpcode::LocalInv)
        }
    };
    write_payload(entry, request, options)?;

    let control = CtrlSeg::ZERO
        .with(CtrlSeg::OPCODE, opcode as u8)
        .with(CtrlSeg::IMM, operand)
        .with(CtrlSeg::FENCE, fence as u8)
        .with(CtrlSeg::CQ_UPDATE, flags.contains(SendFlags::SIGNALED))
        .with(CtrlSeg::SOLICITED, flags.contains(SendFlags::SOLICITED));
    Ok((control, completion))
}

#[inline]
fn write_offloads<D: DeviceOps>(
    entry: &mut Entry<'_>,
    operation: &WrOp<'_, D>,
    flags: SendFlags,
    options: &SendOptions,
) -> Result {
    let checksum = flags.contains(SendFlags::IP_CSUM);
    let (header, mss) = match *operation {
        WrOp::Lso { header, mss } => (header, mss),
        _ => (&[][..], 0),
    };
    if !options.offloads {
        return if checksum || !header.is_empty() {
            Err(EINVAL)
        } else {
            Ok(())
        };
    }
    let offload = EthSeg::ZERO
        .with(EthSeg::L3_CSUM, checksum)
        .with(EthSeg::L4_CSUM, checksum)
        .with(EthSeg::MSS, mss)
        .with(EthSeg::INLINE_HDR_SZ, header.len().try_into()?);
    entry.push_packed(&offload.0, [header]).map_err(no_room)
}

/// `atomic` has the value to swap in or add, and the one to compare with.
#[inline]
fn write_remote(entry: &mut Entry<'_>, remote: RemoteAddr, atomic: Option<(u64, u64)>) -> Result {
    let target = RaddrSeg::ZERO
        .with(RaddrSeg::RADDR, remote.addr)
        .with(RaddrSeg::RKEY, remote.rkey);
    entry.push(&target).map_err(no_room)?;
    let Some((value, compare)) = atomic else {
        return Ok(());
    };
    entry
        .push(
            &AtomicSeg::ZERO
                .with(AtomicSeg::SWAP_ADD, value)
                .with(AtomicSeg::COMPARE, compare),
        )
        .map_err(no_room)
}

#[inline]
fn write_payload<D: DeviceOps>(
    entry: &mut Entry<'_>,
    request: &SendWr<'_, '_, D>,
    options: &SendOptions,
) -> Result {
    if request.sg_list().len() > options.capacity.max_sge as usize {
        return Err(EINVAL);
    }
    if let Some(data) = request.inline_data() {
        let length = u32::try_from(data.clone().map(<[u8]>::len).sum::<usize>())?;
        if length > options.capacity.max_inline_data {
            return Err(EINVAL);
        }
        if length == 0 {
            return Ok(());
        }
        let head = InlineSeg::ZERO
            .with(InlineSeg::INLINE, true)
            .with(InlineSeg::BYTE_COUNT, length);
        return entry.push_packed(&head.0, data).map_err(no_room);
    }
    let mut pieces = request.sg_list().iter().filter(|piece| piece.length > 0);
    pieces
        .try_for_each(|piece| entry.push(&DataSeg::new(piece.addr, piece.length, piece.lkey)))
        .map_err(no_room)
}

fn write_registration<D: DeviceOps<Mr: FastRegion>>(
    entry: &mut Entry<'_>,
    request: &RegWr<'_, D>,
    options: &SendOptions,
) -> Result {
    let translations = request.mr.translations().ok_or(EINVAL)?;
    let atomic = request.access.contains(Access::REMOTE_ATOMIC);
    if request.ndescs == 0 || (atomic && !options.registers_atomics) {
        return Err(EINVAL);
    }
    let bytes = Translations::bytes(translations.layout, request.ndescs);
    let units = u16::try_from(bytes / DS)?;
    let inline = bytes == WQEBB;
    let mask = {
        use mkey_mask::*;
        let always =
            LEN | PAGE_SIZE | START_ADDR | EN_RINVAL | KEY | READ_WRITE | SMALL_FENCE | FREE;
        always | if atomic { ATOMIC } else { 0 }
    };
    let change = UmrCtrlSeg::ZERO
        .with(UmrCtrlSeg::INLINE, inline)
        .with(UmrCtrlSeg::CHECK_NOT_FREE, true)
        .with(UmrCtrlSeg::XLT_OCTOWORDS, units)
        .with(UmrCtrlSeg::MKEY_MASK, mask);
    let log_page_size = match translations.layout {
        MrType::MemReg => request.page_size.checked_ilog2().ok_or(EINVAL)? as u8,
        MrType::SgGaps => 0,
    };
    let context = key_context(request.access)
        .with(Mkc::ACCESS_MODE_1_0, translations.access_mode() as u8)
        .with(Mkc::UMR_EN, true)
        .with(Mkc::EN_RINVAL, true)
        .with(Mkc::MKEY_7_0, request.key as u8)
        .with(Mkc::START_ADDR, request.iova)
        .with(Mkc::LEN, request.length)
        .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, units.into())
        .with(Mkc::LOG_PAGE_SIZE, log_page_size);
    entry
        .push(&change)
        .and_then(|()| entry.push(&context))
        .map_err(no_room)?;
    if inline {
        entry
            .push_packed(&translations.buffer.read::<WQEBB>(0)?, [])
            .map_err(no_room)
    } else {
        entry
            .push(&DataSeg::new(
                translations.buffer.address(),
                bytes as u32,
                request.local_dma_lkey,
            ))
            .map_err(no_room)
    }
}

/// The context of a key that any QP of its domain may use with `access`.
pub(crate) fn key_context(access: Access) -> Mkc {
    const ANY_QP: u32 = 0xff_ffff;
    Mkc::ZERO
        .with(Mkc::QPN, ANY_QP)
        .with(Mkc::LR, true)
        .with(Mkc::LW, access.contains(Access::LOCAL_WRITE))
        .with(Mkc::RR, access.contains(Access::REMOTE_READ))
        .with(Mkc::RW, access.contains(Access::REMOTE_WRITE))
        .with(Mkc::A, access.contains(Access::REMOTE_ATOMIC))
}
