// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory keys (MKeys): their commands, and what each one allows.

mod translate;
mod xlt;

use connectx::ifc::{CreateMkey, Mkc, Opcode};
use connectx::Layout;

use super::buffer::words;
use super::cmd::{created, done, parse, reply, require, CmdError, CmdResult, CmdStatus, Commands};
use super::ifc::QueryMkeyOut;
use super::{Caps, Card, MASK_24};
use xlt::Xlt;

pub const COMMANDS: Commands = &[
    (Opcode::CreateMkey, |card, cmd| card.create_mkey(cmd.input)),
    (Opcode::DestroyMkey, |card, cmd| {
        card.destroy_mkey(cmd.number)
    }),
    (Opcode::QueryMkey, |card, cmd| card.query_mkey(cmd.number)),
];

/// The QPN of an MKey that any QP may use.
pub const ANY_QP: u32 = MASK_24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessMode {
    /// Addresses are DMA addresses.
    Pa,
    /// The MTT lists pages of one size.
    Mtt,
    /// Each KLM is a byte range of another MKey.
    Klm,
}

pub struct Mkey {
    pub context: Mkc,
    pub mode: AccessMode,
    pub xlt: Xlt,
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

impl Mkey {
    /// How many words of translation entries the MKey has room for.
    pub fn capacity(&self) -> usize {
        self.context.get(Mkc::TRANSLATIONS_OCTWORD_SIZE) as usize * 2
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
        let size = match context.get(Mkc::LENGTH64) && self.mode == AccessMode::Pa {
            true => u64::MAX,
            false => context.get(Mkc::LEN),
        };
        at.address
            .checked_sub(context.get(Mkc::START_ADDR))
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
            other => {
                return Err(CmdError::new(
                    CmdStatus::BadParam,
                    format!("access mode {other}"),
                ))
            }
        };
        require!(
            !command.get(CreateMkey::PG_ACCESS) && !context.get(Mkc::BSF_EN),
            "on-demand paging and signatures are not offered"
        );
        require!(
            mode == AccessMode::Pa || !context.get(Mkc::LENGTH64),
            "length64 needs PA mode"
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
        };
        mkey.xlt.write(0, words(list).take(given));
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
        let pd = context.get(Mkc::PD);
        self.objects.pds.find(pd)?;
        let index = self
            .objects
            .mkeys
            .insert(self.limit(Caps::LOG_MAX_MKEY), |_| mkey)?;
        self.objects.pds.hold(pd);
        created(index)
    }

    fn destroy_mkey(&mut self, index: u32) -> CmdResult {
        let mkey = self.objects.mkeys.remove(index)?;
        self.objects.pds.release(mkey.context.get(Mkc::PD));
        done()
    }

    fn query_mkey(&mut self, index: u32) -> CmdResult {
        let context = self.objects.mkeys.find(index)?.context;
        reply(QueryMkeyOut::ZERO.with(QueryMkeyOut::CONTEXT, context))
    }
}
