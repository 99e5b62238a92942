// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory keys: their commands, and the checks and translation behind every access to data.

use connectx::ifc::{CreateMkey, Mkc};
use connectx::Layout;

use super::buffer::words;
use super::firmware::created;
use super::host::Host;
use super::ifc::QueryMkeyOut;
use super::refusal::{done, parse, reply, require, Code, Refusal, Reply};
use super::table::Table;
use super::{Caps, Card, MASK_24};
use crate::dma::Unmapped;

/// The QP number of a key that any QP may use.
pub const ANY_QP: u32 = MASK_24;
const MAX_INDIRECTION: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Addresses are bus addresses.
    Physical,
    /// A list of pages (MTT).
    Pages,
    /// A list of ranges under other keys (KLM).
    Indirect,
}

pub struct Mkey {
    pub context: Mkc,
    pub mode: Mode,
    /// The translation entries that have been written: one word a page, or two a range.
    pub words: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    Atomic,
}

/// Who uses a key.
#[derive(Clone, Copy, Debug)]
pub struct User {
    pub pd: u32,
    pub qpn: u32,
}

/// A place in the address space of a key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pointer {
    pub key: u32,
    pub address: u64,
}

impl Pointer {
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
    /// How many words of translation entries the key has room for.
    pub fn capacity(&self) -> usize {
        self.context.get(Mkc::TRANSLATIONS_OCTWORD_SIZE) as usize * 2
    }

    /// Checks that this is the key that software named, and that `user` may use it.
    pub fn check_owner(&self, key: u32, user: User) -> Result<(), Denied> {
        let qpn = self.context.get(Mkc::QPN);
        if self.context.get(Mkc::MKEY_7_0) != key as u8 {
            Err("the key's low byte is wrong")
        } else if self.context.get(Mkc::PD) != user.pd {
            Err("the key is in another protection domain")
        } else if qpn != ANY_QP && qpn != user.qpn {
            Err("the key is bound to another QP")
        } else {
            Ok(())
        }
    }

    /// Returns the offset of the access in the key's range.
    fn check(&self, at: Pointer, len: u64, right: Right, user: User) -> Result<u64, Denied> {
        let context = &self.context;
        if context.get(Mkc::FREE) {
            return Err("the key is free");
        }
        self.check_owner(at.key, user)?;
        let granted = context.get(match right {
            Right::LocalRead => Mkc::LR,
            Right::LocalWrite => Mkc::LW,
            Right::RemoteRead => Mkc::RR,
            Right::RemoteWrite => Mkc::RW,
            Right::Atomic => Mkc::A,
        });
        if !granted {
            return Err("the key does not grant the access");
        }
        let size = match context.get(Mkc::LENGTH64) && self.mode == Mode::Physical {
            true => u64::MAX,
            false => context.get(Mkc::LEN),
        };
        at.address
            .checked_sub(context.get(Mkc::START_ADDR))
            .filter(|&offset| offset <= size && len <= size - offset)
            .ok_or("the access is out of the key's range")
    }
}

type Visit<'a> = dyn FnMut(&mut Host, u64, usize) -> Result<(), Unmapped> + 'a;

/// One access through a key.
struct Walk<'a, 'b> {
    keys: &'a Table<Mkey>,
    host: &'a mut Host,
    user: User,
    /// Gets each run of bus addresses in turn.
    visit: &'a mut Visit<'b>,
}

impl Walk<'_, '_> {
    fn run(&mut self, address: u64, len: u64) -> Result<(), Denied> {
        (self.visit)(self.host, address, len as usize).map_err(|_| "the memory is not mapped")
    }

    fn key(&mut self, at: Pointer, len: u64, right: Right, depth: u8) -> Result<(), Denied> {
        let key = self.keys.get(at.key >> 8).ok_or("there is no such key")?;
        let offset = key.check(at, len, right, self.user)?;
        match key.mode {
            Mode::Physical => self.run(at.address, len),
            Mode::Pages => self.pages(key, offset, len),
            Mode::Indirect if depth == MAX_INDIRECTION => Err("keys are nested too deeply"),
            Mode::Indirect => self.ranges(key, offset, len, right, depth),
        }
    }

    fn pages(&mut self, key: &Mkey, offset: u64, mut len: u64) -> Result<(), Denied> {
        let page_size = 1 << key.context.get(Mkc::LOG_PAGE_SIZE);
        let mut at = offset.saturating_add(key.context.get(Mkc::START_ADDR) % page_size);
        while len > 0 {
            // The low bits hold flags for on-demand paging.
            let page = key
                .words
                .get((at / page_size) as usize)
                .map_or(0, |entry| entry & !7);
            if page == 0 || page % page_size != 0 || page_size < 4096 {
                self.host.violation(format_args!(
                    "page {} of a key is at {page:#x}, with a page size of {page_size:#x}",
                    at / page_size
                ));
                return Err("the key's page list is wrong");
            }
            let run = len.min(page_size - at % page_size);
            self.run(page + at % page_size, run)?;
            at += run;
            len -= run;
        }
        Ok(())
    }

    fn ranges(
        &mut self,
        key: &Mkey,
        mut skip: u64,
        mut len: u64,
        right: Right,
        depth: u8,
    ) -> Result<(), Denied> {
        let right = match right {
            Right::LocalRead | Right::RemoteRead => Right::LocalRead,
            _ => Right::LocalWrite,
        };
        let mut entries = key.words.chunks_exact(2);
        while len > 0 {
            let entry = entries
                .next()
                .ok_or("the key's ranges are shorter than its length")?;
            let (size, start) = (
                entry[0] >> 32,
                Pointer {
                    key: entry[0] as u32,
                    address: entry[1],
                },
            );
            if skip < size {
                let run = len.min(size - skip);
                self.key(start.plus(skip), run, right, depth + 1)?;
                len -= run;
            }
            skip = skip.saturating_sub(size);
        }
        Ok(())
    }
}

impl Card {
    fn walk(
        &mut self,
        user: User,
        at: Pointer,
        len: u64,
        right: Right,
        visit: &mut Visit,
    ) -> Result<(), Denied> {
        let (keys, host) = (&self.objects.mkeys, &mut self.host);
        Walk {
            keys,
            host,
            user,
            visit,
        }
        .key(at, len, right, 0)
    }

    /// Checks a range against its key, without touching memory.
    pub(super) fn check_key(
        &self,
        user: User,
        at: Pointer,
        len: u64,
        right: Right,
    ) -> Result<(), Denied> {
        let key = self
            .objects
            .mkeys
            .get(at.key >> 8)
            .ok_or("there is no such key")?;
        key.check(at, len, right, user).map(drop)
    }

    pub(super) fn read_data(
        &mut self,
        user: User,
        at: Pointer,
        data: &mut [u8],
        right: Right,
    ) -> Result<(), Denied> {
        let mut done = 0;
        self.walk(
            user,
            at,
            data.len() as u64,
            right,
            &mut |host, address, len| {
                done += len;
                host.read(address, &mut data[done - len..done], "data")
            },
        )
    }

    pub(super) fn write_data(
        &mut self,
        user: User,
        at: Pointer,
        data: &[u8],
        right: Right,
    ) -> Result<(), Denied> {
        let mut done = 0;
        self.walk(
            user,
            at,
            data.len() as u64,
            right,
            &mut |host, address, len| {
                done += len;
                host.write(address, &data[done - len..done], "data")
            },
        )
    }

    /// Carries out the invalidation that a send from the peer asks for.
    pub(super) fn invalidate_for_peer(&mut self, user: User, key: u32) -> Result<(), Denied> {
        let found = self
            .objects
            .mkeys
            .get_mut(key >> 8)
            .ok_or("there is no such key")?;
        found.check_owner(key, user)?;
        if !found.context.get(Mkc::EN_RINVAL) {
            return Err("the key does not allow remote invalidation");
        }
        found.context.set(Mkc::FREE, true);
        Ok(())
    }

    pub(super) fn create_mkey(&mut self, input: &[u8]) -> Reply {
        let (command, list) = parse::<CreateMkey>(input)?;
        let context = command.get(CreateMkey::CONTEXT);
        let mode = match context.get(Mkc::ACCESS_MODE_4_2) << 2 | context.get(Mkc::ACCESS_MODE_1_0)
        {
            0 => Mode::Physical,
            1 => Mode::Pages,
            2 => Mode::Indirect,
            other => {
                return Err(Refusal::new(
                    Code::Parameter,
                    format!("access mode {other}"),
                ))
            }
        };
        require!(
            !command.get(CreateMkey::PG_ACCESS) && !context.get(Mkc::BSF_EN),
            "on-demand paging and signatures are not offered"
        );
        require!(
            mode == Mode::Physical || !context.get(Mkc::LENGTH64),
            "length64 needs physical mode"
        );

        let given = command.get(CreateMkey::TRANSLATIONS_OCTWORD_ACTUAL_SIZE) as usize * 2;
        let key = Mkey {
            context,
            mode,
            words: words(list).take(given).collect(),
        };
        require!(
            key.words.len() == given,
            "the input ends before {given} words of entries"
        );
        require!(
            given <= key.capacity(),
            "the entries exceed translations_octword_size"
        );
        if mode == Mode::Indirect && key.capacity() / 2 > self.limit(Caps::LOG_MAX_KLM_LIST_SIZE) {
            return Err(Refusal::benign(
                Code::Limit,
                "the list of ranges is too long",
            ));
        }
        if mode == Mode::Pages && !context.get(Mkc::FREE) {
            let shift = context.get(Mkc::LOG_PAGE_SIZE);
            require!((12..32).contains(&shift), "log_page_size is {shift}");
            let skipped = context.get(Mkc::START_ADDR) % (1 << shift);
            let pages = context
                .get(Mkc::LEN)
                .saturating_add(skipped)
                .div_ceil(1 << shift);
            let is_empty = context.get(Mkc::LEN) == 0;
            require!(
                is_empty || pages <= key.capacity() as u64,
                "the key needs {pages} pages"
            );
        }
        let pd = context.get(Mkc::PD);
        self.objects.pds.find(pd)?;
        let index = self
            .objects
            .mkeys
            .insert(self.limit(Caps::LOG_MAX_MKEY), |_| key)?;
        self.objects.pds.hold(pd);
        created(index)
    }

    pub(super) fn destroy_mkey(&mut self, index: u32) -> Reply {
        let key = self.objects.mkeys.remove(index)?;
        self.objects.pds.release(key.context.get(Mkc::PD));
        done()
    }

    pub(super) fn query_mkey(&mut self, index: u32) -> Reply {
        let context = self.objects.mkeys.find(index)?.context;
        reply(QueryMkeyOut::ZERO.with(QueryMkeyOut::CONTEXT, context))
    }
}
