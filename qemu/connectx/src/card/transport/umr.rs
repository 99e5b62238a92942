// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! UMR WQEs, which change an MKey: they register and invalidate memory, and bind MWs.

use connectx::ifc::{Mkc, Qpc};
use connectx::layout::{Field, Value};
use connectx::Layout;

use super::sg_list::Sge;
use super::wq::DS;
use super::wqe::{SendWqe, UmrWqe};
use crate::card::buffer::words;
use crate::card::cq::CqeSyndrome;
use crate::card::formats::{Bsf, CtrlSeg, UmrCtrlSeg};
use crate::card::mkey::{AccessMode, Denied, Mkey, Signer, ANY_QP};
use crate::card::qp::{Qp, ServiceType};
use crate::card::{Caps, Card};

// The bits of `mkey_mask`, which names the fields to change.
const LEN: u64 = 1 << 0;
const PAGE_SIZE: u64 = 1 << 1;
const START_ADDR: u64 = 1 << 6;
const PD: u64 = 1 << 7;
const EN_RINVAL: u64 = 1 << 8;
const SIG_ERR: u64 = 1 << 9;
const BSF_EN: u64 = 1 << 12;
const KEY: u64 = 1 << 13;
const QPN: u64 = 1 << 14;
const LR: u64 = 1 << 17;
const LW: u64 = 1 << 18;
const RR: u64 = 1 << 19;
const RW: u64 = 1 << 20;
const ATOMIC: u64 = 1 << 21;
const SMALL_FENCE: u64 = 1 << 23;
const RELAXED_ORDERING_WRITE: u64 = 1 << 25;
const FREE: u64 = 1 << 29;
const RELAXED_ORDERING_READ: u64 = 1 << 47;
const ALWAYS_ALLOWED: u64 =
    LEN | START_ADDR | PD | EN_RINVAL | KEY | QPN | LR | LW | RR | RW | SMALL_FENCE | FREE;

/// The alignment of entries that are not inline: the kernel's `MLX5_UMR_ALIGN`.
const XLT_ALIGNMENT: u64 = 2048;

impl UmrWqe {
    fn changes(&self, bits: u64) -> bool {
        self.ctrl.get(UmrCtrlSeg::MKEY_MASK) & bits != 0
    }

    fn copy<T: Value>(&self, bit: u64, field: Field<Mkc, T>, context: &mut Mkc) {
        if self.changes(bit) {
            context.set(field, self.context.get(field));
        }
    }

    fn apply(&self, context: &mut Mkc) {
        self.copy(LEN, Mkc::LEN, context);
        self.copy(LEN, Mkc::LENGTH64, context);
        self.copy(PAGE_SIZE, Mkc::LOG_PAGE_SIZE, context);
        self.copy(START_ADDR, Mkc::START_ADDR, context);
        self.copy(PD, Mkc::PD, context);
        self.copy(KEY, Mkc::MKEY_7_0, context);
        self.copy(QPN, Mkc::QPN, context);
        self.copy(RELAXED_ORDERING_WRITE, Mkc::RELAXED_ORDERING_WRITE, context);
        self.copy(RELAXED_ORDERING_READ, Mkc::RELAXED_ORDERING_READ, context);
        let flags = [
            (EN_RINVAL, Mkc::EN_RINVAL),
            (FREE, Mkc::FREE),
            (ATOMIC, Mkc::A),
            (BSF_EN, Mkc::BSF_EN),
            (SIG_ERR, Mkc::EXPECTED_SIGERR_COUNT),
        ];
        for (bit, flag) in
            flags
                .into_iter()
                .chain([(LR, Mkc::LR), (LW, Mkc::LW), (RR, Mkc::RR), (RW, Mkc::RW)])
        {
            self.copy(bit, flag, context);
        }
    }

    /// The size of the BSF behind its entries. That shares a field with their offset.
    fn bsf_size(&self) -> usize {
        match self.changes(BSF_EN) && !self.ctrl.get(UmrCtrlSeg::TRANSLATION_OFFSET_EN) {
            true => usize::from(self.ctrl.get(UmrCtrlSeg::XLT_OFFSET)) * DS,
            false => 0,
        }
    }

    /// The offset of its translation entries, in octwords.
    fn offset(&self) -> usize {
        if self.bsf_size() > 0 {
            return 0;
        }
        (self.ctrl.get(UmrCtrlSeg::XLT_OFFSET_47_16) as usize) << 16
            | usize::from(self.ctrl.get(UmrCtrlSeg::XLT_OFFSET))
    }

    /// Where its translation entries go, in words.
    fn span(&self) -> std::ops::Range<usize> {
        let start = self.offset() * 2;
        start..start + usize::from(self.ctrl.get(UmrCtrlSeg::XLT_OCTOWORDS)) * 2
    }

    /// Checks what the state and the ownership of the MKey allow.
    fn check(&self, qp: &Qp, mkey: &Mkey) -> Result<(), Denied> {
        let (is_free, bound_to) = (mkey.context.get(Mkc::FREE), mkey.context.get(Mkc::QPN));
        let is_foreign = self.changes(PD) || mkey.context.get(Mkc::PD) != qp.context.get(Qpc::PD);
        let only_invalidates =
            !self.changes(!FREE) && self.span().is_empty() && self.context.get(Mkc::FREE);
        let needs_privilege = mkey.mode != AccessMode::Klm && !only_invalidates;
        let refusals = [
            (!mkey.context.get(Mkc::UMR_EN), "the MKey has umr_en clear"),
            (
                is_foreign && qp.service != ServiceType::RegUmr,
                "only a UMR QP reaches across PDs",
            ),
            (
                needs_privilege && !qp.context.get(Qpc::FRE),
                "the QP has fre clear",
            ),
            (
                self.ctrl.get(UmrCtrlSeg::CHECK_NOT_FREE) && !is_free,
                "the MKey is not free",
            ),
            (
                self.ctrl.get(UmrCtrlSeg::CHECK_FREE) && is_free,
                "the MKey is free",
            ),
            (
                self.ctrl.get(UmrCtrlSeg::CHECK_QPN) && ![ANY_QP, qp.number].contains(&bound_to),
                "the MKey is bound to another QP",
            ),
        ];
        refusals
            .into_iter()
            .find(|(applies, _)| *applies)
            .map_or(Ok(()), |(_, reason)| Err(reason))
    }
}

impl Card {
    /// The bits of `mkey_mask` that the capabilities allow.
    fn allowed_mkey_mask(&self) -> u64 {
        let has = |cap| self.firmware.caps.get(cap);
        let optional = [
            (PAGE_SIZE, !has(Caps::UMR_MODIFY_ENTITY_SIZE_DISABLED)),
            (BSF_EN | SIG_ERR, has(Caps::SHO)),
            (ATOMIC, !has(Caps::UMR_MODIFY_ATOMIC_DISABLED)),
            (
                RELAXED_ORDERING_WRITE,
                has(Caps::RELAXED_ORDERING_WRITE_UMR),
            ),
            (RELAXED_ORDERING_READ, has(Caps::RELAXED_ORDERING_READ_UMR)),
        ];
        let allowed = optional.into_iter().filter(|&(_, is_allowed)| is_allowed);
        allowed.fold(ALWAYS_ALLOWED, |mask, (bit, _)| mask | bit)
    }

    /// Checks what no correct driver gets wrong.
    fn check_form(&self, wqe: &SendWqe, umr: &UmrWqe, mkey: &Mkey) -> Result<(), Denied> {
        let has = |cap| self.firmware.caps.get(cap);
        let span = umr.span();
        let page_shift = umr.context.get(Mkc::LOG_PAGE_SIZE);
        let sets_page_size =
            umr.changes(PAGE_SIZE) && matches!(mkey.mode, AccessMode::Mtt | AccessMode::Ksm);
        let loads_klms = matches!(mkey.mode, AccessMode::Klm | AccessMode::Ksm) && !span.is_empty();
        let is_misaligned = |sge: &Sge| matches!(sge, Sge::Memory { start, .. } if start.address % XLT_ALIGNMENT != 0);
        let flaws = [
            (
                umr.changes(!self.allowed_mkey_mask()),
                "its mkey_mask names a field that this card cannot change",
            ),
            (
                umr.offset() > u16::MAX.into() && !has(Caps::UMR_EXTENDED_TRANSLATION_OFFSET),
                "its offset passes 16 bits, and umr_extended_translation_offset is clear",
            ),
            (
                umr.offset() != 0 && !umr.ctrl.get(UmrCtrlSeg::TRANSLATION_OFFSET_EN),
                "it has an offset, and translation_offset_en is clear",
            ),
            (
                loads_klms && has(Caps::UMR_INDIRECT_MKEY_DISABLED),
                "it loads KLMs, and umr_indirect_mkey_disabled is set",
            ),
            (
                wqe.data.0.iter().any(is_misaligned),
                "its entries lie in a buffer that is not aligned to 2 KiB",
            ),
            (
                sets_page_size && !(12..32).contains(&page_shift),
                "the page size is out of range",
            ),
            (
                umr.changes(PD) && self.objects.pds.get(umr.context.get(Mkc::PD)).is_none(),
                "there is no such PD",
            ),
            (
                span.start % 8 != 0 || span.len() % 8 != 0,
                "its entries are not in whole blocks of 64 bytes",
            ),
            (
                span.end > mkey.capacity().next_multiple_of(8),
                "the MKey has no room for its entries",
            ),
            (
                umr.bsf_size() != 0
                    && umr.bsf_size() != mkey.context.get(Mkc::BSF_OCTWORD_SIZE) as usize * DS,
                "its BSF has another size than the MKey's",
            ),
            (
                wqe.data.len() < (span.len() * 8 + umr.bsf_size()) as u64,
                "it has fewer entries than it says",
            ),
        ];
        flaws
            .into_iter()
            .find(|(applies, _)| *applies)
            .map_or(Ok(()), |(_, reason)| Err(reason))
    }

    pub(super) fn execute_umr(
        &mut self,
        qp: &mut Qp,
        wqe: &SendWqe,
        umr: &UmrWqe,
    ) -> Result<(), (CqeSyndrome, Denied)> {
        let index = wqe.ctrl.get(CtrlSeg::IMM) >> 8;
        let mkey = self
            .objects
            .mkeys
            .get(index)
            .ok_or((CqeSyndrome::MwBind, "there is no such MKey"))?;
        umr.check(qp, mkey)
            .map_err(|reason| (CqeSyndrome::MwBind, reason))?;
        if let Err(reason) = self.check_form(wqe, umr, mkey) {
            self.host
                .misuse(format_args!("a UMR on QP {:#x}: {reason}", qp.number));
            return Err((CqeSyndrome::LocalQpOp, reason));
        }
        let (span, size) = (
            umr.span(),
            usize::from(umr.ctrl.get(UmrCtrlSeg::XLT_OCTOWORDS)) * DS,
        );
        let entries = self
            .gather(qp.accessor(), &wqe.data, 0, size + umr.bsf_size())
            .map_err(|error| (CqeSyndrome::LocalProt, error.reason()))?;
        let (entries, bsf) = entries.split_at(size);
        let signer = Bsf::from_prefix(bsf)
            .map(|bsf| Signer::new(&bsf))
            .transpose();
        let signer = signer.map_err(|reason| (CqeSyndrome::LocalQpOp, reason))?;

        let mkey = self.objects.mkeys.get_mut(index).expect("found above");
        mkey.xlt.write(span.start, words(entries));
        mkey.signer = signer.map(Box::new).or(mkey.signer.take());
        self.objects.pds.release(mkey.context.get(Mkc::PD));
        umr.apply(&mut mkey.context);
        self.objects.pds.hold(mkey.context.get(Mkc::PD));
        qp.requester.needs_fence = size > 0 && !wqe.ctrl.get(CtrlSeg::CQ_UPDATE);
        Ok(())
    }
}
