// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The WQEs for user-mode memory registration (UMR), which change an MKey in place.
//!
//! The driver posts a [`UmrWqe`] on its own UMR QP. A ULP's fast registration and local invalidate
//! become UMRs on that ULP's QP.

use super::sq::Wqe;
use crate::core::{
    hw::{MkeyAccess, MkeyRange, Pd},
    Hca,
};
use connectx::{
    ifc::{AccessMode, GeneralCaps, Mkc},
    wqe::{mkey_mask, CtrlSeg, DataSeg, Fence, UmrCtrlSeg, WqeOpcode, DS, WQEBB},
    Layout,
};
use io::dma::Buffer;
use kernel::prelude::*;
use rdma::{
    provider::{DeviceOps, MrType, RegWr, Sge},
    Access,
};

/// The low bits of an MTT entry whose page may be read. With none, the page is absent.
pub(crate) const MTT_READ: u64 = 1;
/// Those of one whose page may be written too.
pub(crate) const MTT_READ_WRITE: u64 = 3;
/// The card reads translations in blocks of so many bytes.
pub(crate) const MTT_ALIGN: usize = WQEBB;

/// The rights in `access`, with strict ordering.
#[inline]
pub(crate) fn mkey_access(access: Access) -> MkeyAccess {
    MkeyAccess {
        local_write: access.contains(Access::LOCAL_WRITE),
        remote_read: access.contains(Access::REMOTE_READ),
        remote_write: access.contains(Access::REMOTE_WRITE),
        atomic: access.contains(Access::REMOTE_ATOMIC),
        ..MkeyAccess::default()
    }
}

/// The fields of an [`MkeyAccess`] that a UMR may name on this card.
#[derive(Clone, Copy)]
pub(crate) struct UmrMasks(u64);

impl UmrMasks {
    pub(crate) fn new(hca: &Hca) -> Self {
        let when = |is_allowed, bits| if is_allowed { bits } else { 0 };
        let atomic =
            hca.cap(GeneralCaps::ATOMIC) && !hca.cap(GeneralCaps::UMR_MODIFY_ATOMIC_DISABLED);
        let relaxed_write = hca.cap(GeneralCaps::RELAXED_ORDERING_WRITE_UMR);
        let relaxed_read = hca.cap(GeneralCaps::RELAXED_ORDERING_READ_UMR);
        Self(
            mkey_mask::READ_WRITE
                | when(atomic, mkey_mask::ATOMIC)
                | when(relaxed_write, mkey_mask::RELAXED_ORDERING_WRITE)
                | when(relaxed_read, mkey_mask::RELAXED_ORDERING_READ),
        )
    }
}

/// One change to the MKey `key`. The MKey gets that key's low byte if it is enabled.
#[derive(Clone, Copy)]
pub(crate) struct UmrWqe {
    key: u32,
    ctrl: UmrCtrlSeg,
    mkc: Mkc,
    mtt: Option<DataSeg>,
}

impl UmrWqe {
    /// Copies the MTT entries in `entries` into an MKey, at `offset` bytes into its MTT. Both must
    /// be multiples of [`MTT_ALIGN`]. It works in any state, since a process can make its MKey free.
    pub(crate) fn update_mtt(key: u32, offset: usize, entries: Sge) -> Self {
        let octowords = offset / DS;
        let ctrl = UmrCtrlSeg::ZERO
            .with(UmrCtrlSeg::TRANSLATION_OFFSET_EN, true)
            .with(UmrCtrlSeg::XLT_OFFSET, octowords as u16)
            .with(UmrCtrlSeg::XLT_OFFSET_47_16, (octowords >> 16) as u32)
            .with(
                UmrCtrlSeg::XLT_OCTOWORDS,
                (entries.length / DS as u32) as u16,
            );
        Self {
            key,
            ctrl,
            mkc: Mkc::ZERO,
            mtt: Some(DataSeg::new(entries.addr, entries.length, entries.lkey)),
        }
    }

    /// Has the WQE fail unless the MKey is free, and gives it the context that the MKey is to have.
    /// That takes effect only with [`UmrWqe::enable`].
    pub(crate) fn describe(mut self, pd: &Pd, access: MkeyAccess, range: MkeyRange) -> Self {
        self.ctrl.set(UmrCtrlSeg::CHECK_NOT_FREE, true);
        self.mkc = range
            .add_to(access.mkc(self.key as u8))
            .with(Mkc::PD, pd.pdn());
        self
    }

    /// Also makes the MKey valid.
    pub(crate) fn enable(mut self, masks: UmrMasks) -> Self {
        use mkey_mask::{FREE, KEY, LEN, PAGE_SIZE, PD, START_ADDR};

        let mask = masks.0 | FREE | KEY | LEN | PAGE_SIZE | PD | START_ADDR;
        self.ctrl.set(UmrCtrlSeg::MKEY_MASK, mask);
        self
    }

    /// Gives an MKey another page size. It must have no page that is present.
    pub(crate) fn update_range(key: u32, range: MkeyRange) -> Self {
        Self {
            key,
            ctrl: inline(mkey_mask::LEN | mkey_mask::PAGE_SIZE | mkey_mask::START_ADDR),
            mkc: range.add_to(Mkc::ZERO),
            mtt: None,
        }
    }

    /// Gives a valid MKey another PD and other rights.
    pub(crate) fn update_pd_access(key: u32, pd: &Pd, access: MkeyAccess, masks: UmrMasks) -> Self {
        let ctrl = inline(masks.0 | mkey_mask::PD).with(UmrCtrlSeg::CHECK_FREE, true);
        let mkc = access.mkc(key as u8).with(Mkc::PD, pd.pdn());
        Self {
            key,
            ctrl,
            mkc,
            mtt: None,
        }
    }

    /// Makes an MKey free, and moves it to `pd`. The card is then done with its pages.
    pub(crate) fn revoke(key: u32, pd: &Pd) -> Self {
        let ctrl = inline(mkey_mask::FREE | mkey_mask::PD);
        let mkc = MkeyAccess::default()
            .mkc(key as u8)
            .with(Mkc::LR, false)
            .with(Mkc::FREE, true)
            .with(Mkc::PD, pd.pdn());
        Self {
            key,
            ctrl,
            mkc,
            mtt: None,
        }
    }

    /// Writes all but the control segment, which it returns.
    pub(crate) fn write(&self, wqe: &mut Wqe<'_>) -> Result<CtrlSeg> {
        push_change(wqe, &self.ctrl, &self.mkc)?;
        if let Some(mtt) = &self.mtt {
            wqe.push(mtt).map_err(|_| ENOMEM)?;
        }
        Ok(CtrlSeg::ZERO
            .with(CtrlSeg::OPCODE, WqeOpcode::Umr as u8)
            .with(CtrlSeg::IMM, self.key)
            .with(CtrlSeg::FENCE, Fence::InitiatorSmall as u8)
            .with(CtrlSeg::CQ_UPDATE, true))
    }
}

fn inline(mask: u64) -> UmrCtrlSeg {
    UmrCtrlSeg::ZERO
        .with(UmrCtrlSeg::INLINE, true)
        .with(UmrCtrlSeg::MKEY_MASK, mask)
}

#[inline]
fn push_change(wqe: &mut Wqe<'_>, ctrl: &UmrCtrlSeg, mkc: &Mkc) -> Result {
    wqe.push(ctrl)
        .and_then(|()| wqe.push(mkc))
        .map_err(|_| ENOMEM)
}

/// The MTT entries or KLMs that the next fast registration of an MR will give it.
pub(crate) struct Xlt {
    mr_type: MrType,
    capacity: u32,
    buffer: Buffer,
}

impl Xlt {
    pub(crate) fn new(hca: &Hca, mr_type: MrType, capacity: u32) -> Result<Self> {
        let buffer = Buffer::new(hca.pci(), Self::bytes(mr_type, capacity.max(1)))?;
        Ok(Self {
            mr_type,
            capacity,
            buffer,
        })
    }

    fn bytes(mr_type: MrType, entries: u32) -> usize {
        let entry = match mr_type {
            MrType::MemReg => size_of::<u64>(),
            MrType::SgGaps => DataSeg::SIZE,
        };
        (entries as usize * entry).next_multiple_of(MTT_ALIGN)
    }

    pub(crate) fn access_mode(&self) -> AccessMode {
        match self.mr_type {
            MrType::MemReg => AccessMode::Mtt,
            MrType::SgGaps => AccessMode::Klm,
        }
    }

    fn set(&self, mr_type: MrType, index: u32, entry: &[u8]) -> Result {
        if mr_type != self.mr_type || index >= self.capacity {
            return Err(ENOMEM);
        }
        self.buffer.write(index as usize * entry.len(), entry)
    }

    pub(crate) fn set_mtt(&self, index: u32, address: u64) -> Result {
        self.set(
            MrType::MemReg,
            index,
            &(address | MTT_READ_WRITE).to_be_bytes(),
        )
    }

    pub(crate) fn set_klm(&self, index: u32, sge: Sge) -> Result {
        self.set(
            MrType::SgGaps,
            index,
            &DataSeg::new(sge.addr, sge.length, sge.lkey).0,
        )
    }
}

pub(super) fn write_local_inv(wqe: &mut Wqe<'_>) -> Result {
    push_change(
        wqe,
        &inline(mkey_mask::FREE),
        &Mkc::ZERO.with(Mkc::FREE, true),
    )
}

/// What every fast registration sets.
pub(super) const REG_MR_MASK: u64 = {
    use mkey_mask::*;
    LEN | PAGE_SIZE | START_ADDR | EN_RINVAL | KEY | READ_WRITE | SMALL_FENCE | FREE
};

pub(super) fn write_reg_mr<D: DeviceOps>(
    wqe: &mut Wqe<'_>,
    wr: &RegWr<'_, D>,
    xlt: &Xlt,
    must_be_free: bool,
) -> Result {
    if wr.ndescs == 0 {
        return Err(EINVAL);
    }
    let (access, bytes) = (mkey_access(wr.access), Xlt::bytes(xlt.mr_type, wr.ndescs));
    let (octowords, is_inline) = (u16::try_from(bytes / DS)?, bytes == MTT_ALIGN);
    let ctrl = UmrCtrlSeg::ZERO
        .with(UmrCtrlSeg::INLINE, is_inline)
        .with(UmrCtrlSeg::CHECK_NOT_FREE, must_be_free)
        .with(UmrCtrlSeg::XLT_OCTOWORDS, octowords)
        .with(
            UmrCtrlSeg::MKEY_MASK,
            REG_MR_MASK | if access.atomic { mkey_mask::ATOMIC } else { 0 },
        );
    let range = MkeyRange {
        iova: wr.iova,
        length: wr.length,
        log_page_size: match xlt.mr_type {
            MrType::MemReg => wr.page_size.checked_ilog2().ok_or(EINVAL)? as u8,
            MrType::SgGaps => 0,
        },
    };
    let mkc = range
        .add_to(access.mkc(wr.key as u8))
        .with(Mkc::ACCESS_MODE_1_0, xlt.access_mode() as u8)
        .with(Mkc::UMR_EN, true)
        .with(Mkc::EN_RINVAL, true)
        .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, octowords.into());
    push_change(wqe, &ctrl, &mkc)?;
    let pushed = match is_inline {
        true => wqe.push_packed(&xlt.buffer.read::<MTT_ALIGN>(0)?, []),
        false => wqe.push(&DataSeg::new(
            xlt.buffer.address(),
            bytes as u32,
            wr.local_dma_lkey,
        )),
    };
    pushed.map_err(|_| ENOMEM)
}
