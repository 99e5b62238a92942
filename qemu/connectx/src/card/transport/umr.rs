// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Work requests that change a memory key (UMR): registration, invalidation and window binding.

use connectx::ifc::{Mkc, Qpc};
use connectx::layout::{Field, Value};
use connectx::Layout;

use super::ring::OCTWORD;
use super::wqe::{KeyChange, SendWqe};
use crate::card::buffer::words;
use crate::card::cq::Syndrome;
use crate::card::formats::{ControlSegment as Control, UmrSegment as Umr};
use crate::card::mkey::{Denied, Mkey, Mode, ANY_QP};
use crate::card::qp::{Qp, Service};
use crate::card::{Caps, Card};

// The bits of the mask that names the fields to change.
const LEN: u64 = 1 << 0;
const PAGE_SIZE: u64 = 1 << 1;
const START_ADDR: u64 = 1 << 6;
const PD: u64 = 1 << 7;
const EN_RINVAL: u64 = 1 << 8;
const KEY: u64 = 1 << 13;
const QPN: u64 = 1 << 14;
const LR: u64 = 1 << 17;
const LW: u64 = 1 << 18;
const RR: u64 = 1 << 19;
const RW: u64 = 1 << 20;
const ATOMIC: u64 = 1 << 21;
const SMALL_FENCE: u64 = 1 << 23;
const RELAXED_WRITE: u64 = 1 << 25;
const FREE: u64 = 1 << 29;
const RELAXED_READ: u64 = 1 << 47;
const OFFERED: u64 = LEN
    | PAGE_SIZE
    | START_ADDR
    | PD
    | EN_RINVAL
    | KEY
    | QPN
    | LR
    | LW
    | RR
    | RW
    | ATOMIC
    | SMALL_FENCE
    | FREE;

impl KeyChange {
    fn changes(&self, bits: u64) -> bool {
        self.umr.get(Umr::MASK) & bits != 0
    }

    fn copy<T: Value>(&self, bit: u64, field: Field<Mkc, T>, context: &mut Mkc) {
        if self.changes(bit) {
            context.set(field, self.context.get(field));
        }
    }

    fn apply(&self, context: &mut Mkc) {
        self.copy(LEN, Mkc::LEN, context);
        self.copy(PAGE_SIZE, Mkc::LOG_PAGE_SIZE, context);
        self.copy(START_ADDR, Mkc::START_ADDR, context);
        self.copy(PD, Mkc::PD, context);
        self.copy(KEY, Mkc::MKEY_7_0, context);
        self.copy(QPN, Mkc::QPN, context);
        self.copy(RELAXED_WRITE, Mkc::RELAXED_ORDERING_WRITE, context);
        self.copy(RELAXED_READ, Mkc::RELAXED_ORDERING_READ, context);
        let flags = [
            (EN_RINVAL, Mkc::EN_RINVAL),
            (FREE, Mkc::FREE),
            (ATOMIC, Mkc::A),
        ];
        for (bit, flag) in
            flags
                .into_iter()
                .chain([(LR, Mkc::LR), (LW, Mkc::LW), (RR, Mkc::RR), (RW, Mkc::RW)])
        {
            self.copy(bit, flag, context);
        }
    }

    /// Where its translation entries go, in words.
    fn span(&self) -> std::ops::Range<usize> {
        let offset = (self.umr.get(Umr::OFFSET_HIGH) as usize) << 16
            | usize::from(self.umr.get(Umr::OFFSET_LOW));
        let start = if self.umr.get(Umr::HAS_OFFSET) {
            offset * 2
        } else {
            0
        };
        start..start + usize::from(self.umr.get(Umr::OCTWORDS)) * 2
    }

    /// Checks what the state and the ownership of the key allow.
    fn check(&self, qp: &Qp, key: &Mkey) -> Result<(), Denied> {
        let (is_free, bound_to) = (key.context.get(Mkc::FREE), key.context.get(Mkc::QPN));
        let is_foreign = self.changes(PD) || key.context.get(Mkc::PD) != qp.context.get(Qpc::PD);
        let only_invalidates =
            !self.changes(!FREE) && self.span().is_empty() && self.context.get(Mkc::FREE);
        let needs_privilege = key.mode != Mode::Indirect && !only_invalidates;
        let refusals = [
            (!key.context.get(Mkc::UMR_EN), "the key has umr_en clear"),
            (
                is_foreign && qp.service != Service::Umr,
                "only a UMR QP reaches across protection domains",
            ),
            (
                needs_privilege && !qp.context.get(Qpc::FRE),
                "the QP has fre clear",
            ),
            (
                self.umr.get(Umr::MUST_BE_FREE) && !is_free,
                "the key is not free",
            ),
            (
                self.umr.get(Umr::MUST_BE_VALID) && is_free,
                "the key is free",
            ),
            (
                self.umr.get(Umr::CHECK_QPN) && ![ANY_QP, qp.number].contains(&bound_to),
                "the key is bound to another QP",
            ),
        ];
        refusals
            .into_iter()
            .find(|(applies, _)| *applies)
            .map_or(Ok(()), |(_, reason)| Err(reason))
    }
}

impl Card {
    /// Checks what no correct driver gets wrong.
    fn check_form(&self, wqe: &SendWqe, change: &KeyChange, key: &Mkey) -> Result<(), Denied> {
        let mut offered = OFFERED;
        for (bit, cap) in [
            (RELAXED_WRITE, Caps::RELAXED_ORDERING_WRITE_UMR),
            (RELAXED_READ, Caps::RELAXED_ORDERING_READ_UMR),
        ] {
            if self.firmware.caps.get(cap) {
                offered |= bit;
            }
        }
        let span = change.span();
        let is_size_fixed = self
            .firmware
            .caps
            .get(Caps::UMR_MODIFY_ENTITY_SIZE_DISABLED);
        let page_shift = change.context.get(Mkc::LOG_PAGE_SIZE);
        let sets_page_size = change.changes(PAGE_SIZE) && key.mode == Mode::Pages;
        let flaws = [
            (
                change.changes(!offered),
                "its mask names a field that is not offered",
            ),
            (
                change.changes(PAGE_SIZE) && is_size_fixed,
                "the page size cannot change on this card",
            ),
            (
                sets_page_size && !(12..32).contains(&page_shift),
                "the page size is out of range",
            ),
            (
                change.changes(PD) && self.objects.pds.get(change.context.get(Mkc::PD)).is_none(),
                "there is no such PD",
            ),
            (
                span.start % 8 != 0 || span.len() % 8 != 0,
                "its entries are not in whole blocks of 64 bytes",
            ),
            (
                span.end > key.capacity().next_multiple_of(8),
                "the key has no room for its entries",
            ),
            (
                wqe.data.len() < span.len() as u64 * 8,
                "it has fewer entries than it says",
            ),
        ];
        flaws
            .into_iter()
            .find(|(applies, _)| *applies)
            .map_or(Ok(()), |(_, reason)| Err(reason))
    }

    pub(super) fn change_key(
        &mut self,
        qp: &mut Qp,
        wqe: &SendWqe,
        change: &KeyChange,
    ) -> Result<(), (Syndrome, Denied)> {
        let index = wqe.control.get(Control::IMMEDIATE) >> 8;
        let key = self
            .objects
            .mkeys
            .get(index)
            .ok_or((Syndrome::Bind, "there is no such key"))?;
        change
            .check(qp, key)
            .map_err(|reason| (Syndrome::Bind, reason))?;
        if let Err(reason) = self.check_form(wqe, change, key) {
            self.host
                .violation(format_args!("a UMR on QP {:#x}: {reason}", qp.number));
            return Err((Syndrome::LocalOperation, reason));
        }
        let (span, size) = (
            change.span(),
            usize::from(change.umr.get(Umr::OCTWORDS)) * OCTWORD,
        );
        let entries = self
            .gather(qp.user(), &wqe.data, 0, size)
            .map_err(|reason| (Syndrome::LocalProtection, reason))?;

        let key = self.objects.mkeys.get_mut(index).expect("found above");
        if key.words.len() < span.end {
            key.words.resize(span.end, 0);
        }
        key.words.splice(span, words(&entries));
        self.objects.pds.release(key.context.get(Mkc::PD));
        change.apply(&mut key.context);
        self.objects.pds.hold(key.context.get(Mkc::PD));
        qp.requester.needs_fence = size > 0 && !wqe.control.get(Control::SIGNALLED);
        Ok(())
    }
}
