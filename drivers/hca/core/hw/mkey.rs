// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for memory keys (MKeys). None changes one: that takes a UMR.

use super::{memic::Memic, pd::Pd};
use crate::core::{
    cmd::{SlotClass, Tail},
    object::{Object, ObjectType},
    CmdError, Hca, Pas, PasList, Resource, Uctx,
};
use connectx::{
    devx::{Checked, Klms},
    ifc::{AccessMode, CreateMkey, Mkc, Opcode, QueryMkey, QueryMkeyOut},
    signature::BSF_OCTOWORDS,
    wqe::DS,
    Layout,
};
use kernel::{prelude::*, sync::Arc};

const MKEY: ObjectType = ObjectType {
    destroy: Opcode::DestroyMkey,
    resource: Some(Resource::Mkey),
    class: None,
};

/// A page fault may have a kernel thread make one.
const USER_MKEY: ObjectType = ObjectType {
    class: Some(SlotClass::General),
    ..MKEY
};

/// The `qpn` of an MKey that any QP of its PD may use.
const ANY_QP: u32 = 0xff_ffff;
/// The card allocates a translation table in blocks of this many octowords.
const XLT_STEP: u32 = 4;

context_fields! {
    /// What an MKey allows besides local reads, and how it may order its DMA.
    MkeyAccess of Mkc {
        local_write: bool = LW,
        remote_read: bool = RR,
        remote_write: bool = RW,
        atomic: bool = A,
        relaxed_write: bool = RELAXED_ORDERING_WRITE,
        relaxed_read: bool = RELAXED_ORDERING_READ,
    }
}

impl MkeyAccess {
    /// Adds as much relaxed ordering as the card allows.
    pub(crate) fn relaxed(self, hca: &Hca) -> Self {
        use connectx::ifc::GeneralCaps as Caps;
        Self {
            relaxed_write: hca.cap(Caps::RELAXED_ORDERING_WRITE),
            // With only the older capability, PCIe must allow it as well.
            relaxed_read: hca.cap(Caps::RELAXED_ORDERING_READ)
                || (hca.cap(Caps::RELAXED_ORDERING_READ_PCI_ENABLED)
                    && hca.pci().allows_relaxed_ordering()),
            ..self
        }
    }

    /// The start of a context, for a command or a UMR.
    pub(crate) fn mkc(self, variant: u8) -> Mkc {
        Mkc::from(self)
            .with(Mkc::QPN, ANY_QP)
            .with(Mkc::LR, true)
            .with(Mkc::MKEY_7_0, variant)
    }
}

/// The addresses that a valid MKey covers, and the size of the pages in its MTT.
#[derive(Clone, Copy)]
pub(crate) struct MkeyRange {
    pub(crate) iova: u64,
    pub(crate) length: u64,
    pub(crate) log_page_size: u8,
}

impl MkeyRange {
    pub(crate) fn add_to(self, mkc: Mkc) -> Mkc {
        mkc.with(Mkc::START_ADDR, self.iova)
            .with(Mkc::LEN, self.length)
            .with(Mkc::LOG_PAGE_SIZE, self.log_page_size)
    }
}

/// How a new MKey translates addresses.
pub(crate) enum Translation<'a> {
    /// Not at all: it covers every DMA address.
    Pa,
    /// Through an MTT that the command carries. `pas` must list twice as many as `octowords`.
    Mtt {
        range: MkeyRange,
        octowords: u32,
        pas: &'a dyn Pas,
    },
    /// Not at all: it covers `length` bytes of device memory, from `offset`, and starts at zero.
    Memic {
        memic: &'a Memic,
        offset: u64,
        length: u64,
    },
    /// Not yet: it is free until a UMR fills its table.
    Free {
        mode: AccessMode,
        octowords: u32,
        log_page_size: u8,
        /// Whether a send with invalidate may make it free again.
        en_rinval: bool,
    },
    /// Not yet: it is free until a UMR gives it a few KLMs and a BSF.
    Signature,
}

pub(crate) struct MkeySpec<'a> {
    pub(crate) pd: &'a Pd,
    pub(crate) access: MkeyAccess,
    pub(crate) translation: Translation<'a>,
}

impl Pas for Klms<'_> {
    fn list(&self) -> Result<PasList<'_>> {
        let (mut klms, mut address) = (self.iter(), None);
        let words = core::iter::from_fn(move || {
            address.take().or_else(|| {
                let klm = u128::from_be_bytes(klms.next()?.0);
                address = Some(klm as u64);
                Some((klm >> 64) as u64)
            })
        });
        Ok((2 * self.iter().len(), KBox::new(words, GFP_KERNEL)?))
    }
}

pub(crate) struct Mkey(Object);

impl Mkey {
    /// `variant` is the key's low byte. A UMR can give an MKey another PD and other memory, so the
    /// caller must keep in `holds` those that it names at any time, starting with those of `spec`.
    pub(crate) fn create(
        hca: &Hca,
        spec: MkeySpec<'_>,
        variant: u8,
        is_for_process: bool,
        holds: Arc<dyn Send + Sync>,
    ) -> Result<Self, CmdError> {
        let (mkc, mut command) = (spec.access.mkc(variant), CreateMkey::default());
        let (mkc, mode, pas) = match spec.translation {
            Translation::Pa => (mkc.with(Mkc::LENGTH64, true), AccessMode::Pa, None),
            Translation::Mtt {
                range,
                octowords,
                pas,
            } => {
                command.set(CreateMkey::TRANSLATIONS_OCTWORD_ACTUAL_SIZE, octowords);
                let mkc = range
                    .add_to(mkc)
                    .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, octowords);
                (mkc, AccessMode::Mtt, Some(pas))
            }
            Translation::Memic {
                memic,
                offset,
                length,
            } => {
                let mkc = mkc.with(Mkc::START_ADDR, memic.address.wrapping_add(offset));
                (mkc.with(Mkc::LEN, length), AccessMode::Memic, None)
            }
            Translation::Free {
                mode,
                octowords,
                log_page_size,
                en_rinval,
            } => {
                let octowords = octowords.max(1).next_multiple_of(XLT_STEP);
                let mkc = mkc
                    .with(Mkc::FREE, true)
                    .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, octowords)
                    .with(Mkc::LOG_PAGE_SIZE, log_page_size)
                    .with(Mkc::EN_RINVAL, en_rinval);
                (mkc, mode, None)
            }
            Translation::Signature => {
                let mkc = mkc
                    .with(Mkc::FREE, true)
                    .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, XLT_STEP)
                    .with(Mkc::BSF_EN, true)
                    .with(Mkc::BSF_OCTWORD_SIZE, BSF_OCTOWORDS.into());
                (mkc, AccessMode::Klm, None)
            }
        };
        let mkc = mkc
            .with(Mkc::ACCESS_MODE_1_0, mode as u8 & 3)
            .with(Mkc::ACCESS_MODE_4_2, mode as u8 >> 2)
            .with(
                Mkc::UMR_EN,
                !matches!(mode, AccessMode::Pa | AccessMode::Memic),
            )
            .with(Mkc::PD, spec.pd.pdn());
        command.set(CreateMkey::CONTEXT, mkc);
        let object_type = if is_for_process { USER_MKEY } else { MKEY };
        Object::create(&hca.firmware, object_type, &command, pas, holds).map(Self)
    }

    /// Makes the indirect MKey that a process has described. `holds` must keep its PD.
    #[inline(never)]
    pub(crate) fn create_checked(
        uctx: &Uctx,
        (command, klms): (&Checked<CreateMkey>, Klms<'_>),
        holds: Arc<dyn Send + Sync>,
    ) -> Result<Self, CmdError> {
        let command = uctx.stamp(**command);
        Object::create(uctx.firmware(), USER_MKEY, &command, Some(&klms), holds).map(Self)
    }

    /// All of the key but its low byte.
    pub(crate) fn index(&self) -> u32 {
        self.0.number
    }

    /// The address at which an indirect MKey starts now, and its first `count` KLMs.
    pub(crate) fn query_klms(&self, count: usize) -> Result<(u64, KVVec<u8>)> {
        let (first, size) = (
            QueryMkeyOut::FIRST_ENTRY.byte_offset(),
            count.saturating_mul(DS),
        );
        let inline = QueryMkeyOut::SIZE - first;
        let mut klms = KVVec::from_elem(0, size.max(inline), GFP_KERNEL)?;
        let (head, tail) = klms.split_at_mut(inline);
        let command = QueryMkey::default().with(QueryMkey::MKEY_INDEX, self.index());
        let reply = self.0.firmware.cmd.exec_with(&command, Tail::NONE, tail)?;
        head.copy_from_slice(&reply.as_bytes()[first..]);
        klms.truncate(size);
        Ok((reply.get(QueryMkeyOut::CONTEXT).get(Mkc::START_ADDR), klms))
    }
}
