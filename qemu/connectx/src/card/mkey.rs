// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory keys (MKeys): their commands, and what each one allows.

mod signature;
mod translate;
mod xlt;

use connectx::ifc::{CreateMkey, Mkc, Opcode, QueryMkeyOut, QuerySpecialContextsOut};
use connectx::Layout;

use super::buffer::words;
use super::cmd::{created, done, parse, reply, require, CmdError, CmdResult, CmdStatus, Commands};
use super::{Caps, Card, MASK_24};
pub use signature::Signer;
use xlt::Xlt;

pub const COMMANDS: Commands = &[
    (Opcode::CreateMkey, |card, cmd| card.create_mkey(cmd.input)),
    (Opcode::DestroyMkey, |card, cmd| {
        card.destroy_mkey(cmd.number)
    }),
    (Opcode::QueryMkey, |card, cmd| card.query_mkey(cmd.number)),
    (Opcode::QuerySpecialContexts, |card, _| {
        card.query_special_contexts()
    }),
];

/// The QPN of an MKey that any QP may use.
pub const ANY_QP: u32 = MASK_24;
/// The L_Key of the data segment that ends a short scatter list.
pub const TERMINATE_SCATTER_LIST_MKEY: u32 = 0x100;
/// Stands for no memory in a KSM, so that an access there is a page fault.
const NULL_MKEY: u32 = 0x400;
/// Discards what is written and reads as zeros, in any PD.
const DUMP_FILL_MKEY: u32 = 0x700;

// The low bits of an MTT entry. They count only on a card with on-demand paging.
const MTT_READ: u64 = 1;
const MTT_WRITE: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessMode {
    /// Addresses are DMA addresses.
    Pa,
    /// The MTT lists pages of one size.
    Mtt,
    /// Each KLM is a byte range of another MKey.
    Klm,
    /// Each KSM is a range of another MKey too, and all have one size.
    Ksm,
    /// Addresses count from 0, in device memory that starts at `start_addr`.
    Memic,
}

pub struct Mkey {
    pub context: Mkc,
    pub mode: AccessMode,
    pub xlt: Xlt,
    /// From its latest BSF.
    pub signer: Option<Box<Signer>>,
    /// Flips with each signature error that is reported.
    sigerr_count: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    Atomic,
}

/// The QP that uses an MKey, and the PD in which it acts.
#[derive(Clone, Copy, Debug)]
pub struct Accessor {
    pub pd: u32,
    pub qpn: u32,
    /// The CQ that hears of a signature error.
    pub cqn: u32,
}

/// A place in the address space of an MKey.
#[derive(Clone, Copy, Debug, Default)]
pub struct MkeyAddr {
    pub mkey: u32,
    pub address: u64,
}

impl MkeyAddr {
    pub fn plus(self, offset: u64) -> Self {
        Self {
            address: self.address.wrapping_add(offset),
            ..self
        }
    }
}

/// Why an access was refused.
pub type Denied = &'static str;

/// Why data was not moved.
#[derive(Clone, Copy, Debug)]
pub enum AccessError {
    Denied(Denied),
    /// A page is absent or lacks the right, which a driver may be able to mend.
    PageFault,
}

impl AccessError {
    /// For an access that cannot wait for its pages.
    pub fn reason(self) -> Denied {
        match self {
            Self::Denied(reason) => reason,
            Self::PageFault => "a page is absent, and this access cannot wait for it",
        }
    }
}

impl From<Denied> for AccessError {
    fn from(reason: Denied) -> Self {
        Self::Denied(reason)
    }
}

impl Access {
    fn is_local(self) -> bool {
        matches!(self, Self::LocalRead | Self::LocalWrite)
    }

    fn writes(self) -> bool {
        !matches!(self, Self::LocalRead | Self::RemoteRead)
    }
}

impl Mkey {
    /// How many words of translation entries the MKey has room for.
    pub fn capacity(&self) -> usize {
        self.context.get(Mkc::TRANSLATIONS_OCTWORD_SIZE) as usize * 2
    }

    /// What converts its data, if `bsf_en` is set.
    fn active_signer(&self) -> Option<&Signer> {
        self.signer
            .as_deref()
            .filter(|_| self.context.get(Mkc::BSF_EN))
    }

    /// Checks that this is the MKey that software named, and that `accessor` may use it.
    pub fn check_owner(&self, mkey: u32, accessor: Accessor) -> Result<(), Denied> {
        let qpn = self.context.get(Mkc::QPN);
        if self.context.get(Mkc::MKEY_7_0) != mkey as u8 {
            Err("the MKey's variant is wrong")
        } else if self.context.get(Mkc::PD) != accessor.pd {
            Err("the MKey is in another PD")
        } else if qpn != ANY_QP && qpn != accessor.qpn {
            Err("the MKey is bound to another QP")
        } else {
            Ok(())
        }
    }

    /// Returns the offset of the access in the MKey's range.
    fn check(
        &self,
        at: MkeyAddr,
        len: u64,
        right: Access,
        accessor: Accessor,
    ) -> Result<u64, Denied> {
        let context = &self.context;
        if context.get(Mkc::FREE) {
            return Err("the MKey is free");
        }
        self.check_owner(at.mkey, accessor)?;
        let granted = context.get(match right {
            Access::LocalRead => Mkc::LR,
            Access::LocalWrite => Mkc::LW,
            Access::RemoteRead => Mkc::RR,
            Access::RemoteWrite => Mkc::RW,
            Access::Atomic => Mkc::A,
        });
        if !granted {
            return Err("the MKey does not grant the access");
        }
        let size = match context.get(Mkc::LENGTH64) {
            true => u64::MAX,
            false => context.get(Mkc::LEN),
        };
        let size = self
            .active_signer()
            .map_or(size, |signer| signer.wire_size(size));
        let start = match self.mode {
            AccessMode::Memic => 0,
            _ => context.get(Mkc::START_ADDR),
        };
        at.address
            .checked_sub(start)
            .filter(|&offset| offset <= size && len <= size - offset)
            .ok_or("the access is out of the MKey's range")
    }
}

impl Card {
    fn create_mkey(&mut self, input: &[u8]) -> CmdResult {
        let (command, list) = parse::<CreateMkey>(input)?;
        let context = command.get(CreateMkey::CONTEXT);
        let mode = match context.get(Mkc::ACCESS_MODE_4_2) << 2 | context.get(Mkc::ACCESS_MODE_1_0)
        {
            0 => AccessMode::Pa,
            1 => AccessMode::Mtt,
            2 => AccessMode::Klm,
            3 => self
                .offers(Caps::FIXED_BUFFER_SIZE)
                .map(|()| AccessMode::Ksm)?,
            5 => self
                .offers(Caps::DEVICE_MEMORY)
                .map(|()| AccessMode::Memic)?,
            other => {
                return Err(CmdError::new(
                    CmdStatus::BadParam,
                    format!("access mode {other}"),
                ))
            }
        };
        if context.get(Mkc::BSF_EN) {
            self.offers(Caps::SHO)?;
            require!(
                mode == AccessMode::Klm
                    && context.get(Mkc::FREE)
                    && context.get(Mkc::BSF_OCTWORD_SIZE) == 4,
                "only a free MKey of KLMs can have a BSF, of 64 bytes"
            );
        }
        let lists_rights = command.get(CreateMkey::PG_ACCESS);
        require!(
            !lists_rights || self.firmware.caps.get(Caps::PG),
            "on-demand paging is not offered"
        );
        require!(
            matches!(mode, AccessMode::Pa | AccessMode::Ksm) || !context.get(Mkc::LENGTH64),
            "length64 needs PA or KSM mode"
        );
        let has = |cap| self.firmware.caps.get(cap);
        require!(
            !context.get(Mkc::RELAXED_ORDERING_WRITE) || has(Caps::RELAXED_ORDERING_WRITE),
            "relaxed ordering is not offered for writes"
        );
        require!(
            !context.get(Mkc::RELAXED_ORDERING_READ)
                || has(Caps::RELAXED_ORDERING_READ)
                || has(Caps::RELAXED_ORDERING_READ_PCI_ENABLED),
            "relaxed ordering is not offered for reads"
        );

        let given = command.get(CreateMkey::TRANSLATIONS_OCTWORD_ACTUAL_SIZE) as usize * 2;
        let mut mkey = Mkey {
            context,
            mode,
            xlt: Xlt::default(),
            signer: None,
            sigerr_count: false,
        };
        let rights = match mode == AccessMode::Mtt && !lists_rights {
            true => MTT_READ | MTT_WRITE,
            false => 0,
        };
        mkey.xlt
            .write(0, words(list).take(given).map(|word| word | rights));
        require!(
            list.len() / 8 >= given,
            "the input ends before {given} words of entries"
        );
        require!(
            given <= mkey.capacity(),
            "the entries exceed translations_octword_size"
        );
        if mode == AccessMode::Klm && mkey.capacity() / 2 > self.limit(Caps::LOG_MAX_KLM_LIST_SIZE)
        {
            return Err(CmdError::benign(
                CmdStatus::LimErr,
                "the KLM list is too long",
            ));
        }
        if mode == AccessMode::Mtt && !context.get(Mkc::FREE) {
            let shift = context.get(Mkc::LOG_PAGE_SIZE);
            require!((12..32).contains(&shift), "log_page_size is {shift}");
            let skipped = context.get(Mkc::START_ADDR) % (1 << shift);
            let pages = context
                .get(Mkc::LEN)
                .saturating_add(skipped)
                .div_ceil(1 << shift);
            let is_empty = context.get(Mkc::LEN) == 0;
            require!(
                is_empty || pages <= mkey.capacity() as u64,
                "the MKey needs {pages} MTT entries"
            );
        }
        if mode == AccessMode::Ksm && !context.get(Mkc::FREE) {
            let shift = context.get(Mkc::LOG_PAGE_SIZE);
            require!((12..32).contains(&shift), "log_page_size is {shift}");
        }
        let start = context.get(Mkc::START_ADDR);
        if mode == AccessMode::Memic {
            require!(
                !context.get(Mkc::UMR_EN),
                "a UMR cannot change an MKey of device memory"
            );
            self.objects.memic.check(start, context.get(Mkc::LEN))?;
        }
        let pd = context.get(Mkc::PD);
        self.objects.pds.find(pd)?;
        let index = self
            .objects
            .mkeys
            .insert(self.limit(Caps::LOG_MAX_MKEY), |_| mkey)?;
        self.objects.pds.hold(pd);
        if mode == AccessMode::Memic {
            self.objects.memic.hold(start);
        }
        created(index)
    }

    fn destroy_mkey(&mut self, index: u32) -> CmdResult {
        let mkey = self.objects.mkeys.remove(index)?;
        self.objects.pds.release(mkey.context.get(Mkc::PD));
        if mkey.mode == AccessMode::Memic {
            self.objects
                .memic
                .release(mkey.context.get(Mkc::START_ADDR));
        }
        done()
    }

    fn query_mkey(&mut self, index: u32) -> CmdResult {
        let mkey = self.objects.mkeys.find(index)?;
        let mut output = reply(QueryMkeyOut::ZERO.with(QueryMkeyOut::CONTEXT, mkey.context))?;
        output.resize(output.len().max(self.commands.output_length), 0);
        let entries = &mut output[QueryMkeyOut::FIRST_ENTRY.byte_offset()..];
        for (at, word) in entries.chunks_exact_mut(8).enumerate() {
            word.copy_from_slice(&mkey.xlt.word(at).unwrap_or(0).to_be_bytes());
        }
        Ok(output)
    }

    fn query_special_contexts(&mut self) -> CmdResult {
        use QuerySpecialContextsOut as Out;
        let mkeys = [
            (Caps::DUMP_FILL_MKEY, Out::DUMP_FILL_MKEY, DUMP_FILL_MKEY),
            (Caps::NULL_MKEY, Out::NULL_MKEY, NULL_MKEY),
            (
                Caps::TERMINATE_SCATTER_LIST_MKEY,
                Out::TERMINATE_SCATTER_LIST_MKEY,
                TERMINATE_SCATTER_LIST_MKEY,
            ),
        ];
        let offered = mkeys
            .into_iter()
            .filter(|&(cap, ..)| self.firmware.caps.get(cap));
        let output = offered.fold(Out::ZERO, |output, (_, field, mkey)| {
            output.with(field, mkey)
        });
        require!(output != Out::ZERO, "no special MKey is offered");
        reply(output)
    }
}
