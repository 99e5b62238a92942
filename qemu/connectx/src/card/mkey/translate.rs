// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Accesses to data through an MKey, by its MTT or its KLMs.

use connectx::ifc::Mkc;
use connectx::Layout;

use super::{Access, AccessMode, Accessor, Denied, Mkey, MkeyAddr};
use crate::card::host::Host;
use crate::card::table::Table;
use crate::card::Card;
use crate::dma::Unmapped;

const MAX_INDIRECTION: u8 = 4;

type Visit<'a> = dyn FnMut(&mut Host, u64, usize) -> Result<(), Unmapped> + 'a;

/// One access through an MKey.
struct Walk<'a, 'b> {
    mkeys: &'a Table<Mkey>,
    host: &'a mut Host,
    accessor: Accessor,
    /// Gets each run of DMA addresses in turn.
    visit: &'a mut Visit<'b>,
}

impl Walk<'_, '_> {
    fn run(&mut self, address: u64, len: u64) -> Result<(), Denied> {
        (self.visit)(self.host, address, len as usize).map_err(|_| "the memory is not mapped")
    }

    fn through_mkey(
        &mut self,
        at: MkeyAddr,
        len: u64,
        right: Access,
        depth: u8,
    ) -> Result<(), Denied> {
        let mkey = self
            .mkeys
            .get(at.mkey >> 8)
            .ok_or("there is no such MKey")?;
        let offset = mkey.check(at, len, right, self.accessor)?;
        match mkey.mode {
            AccessMode::Pa => self.run(at.address, len),
            AccessMode::Mtt => self.through_mtt(mkey, offset, len),
            AccessMode::Klm if depth == MAX_INDIRECTION => Err("MKeys are nested too deeply"),
            AccessMode::Klm => self.through_klms(mkey, offset, len, right, depth),
        }
    }

    fn through_mtt(&mut self, mkey: &Mkey, offset: u64, mut len: u64) -> Result<(), Denied> {
        let page_size = 1 << mkey.context.get(Mkc::LOG_PAGE_SIZE);
        let mut at = offset.saturating_add(mkey.context.get(Mkc::START_ADDR) % page_size);
        while len > 0 {
            // The low bits hold flags for on-demand paging.
            let page = mkey
                .xlt
                .word((at / page_size) as usize)
                .map_or(0, |entry| entry & !7);
            if page == 0 || page % page_size != 0 || page_size < 4096 {
                self.host.violation(format_args!(
                    "MTT entry {} of an MKey is at {page:#x}, with a page size of {page_size:#x}",
                    at / page_size
                ));
                return Err("the MKey's MTT is wrong");
            }
            let run = len.min(page_size - at % page_size);
            self.run(page + at % page_size, run)?;
            at += run;
            len -= run;
        }
        Ok(())
    }

    fn through_klms(
        &mut self,
        mkey: &Mkey,
        mut skip: u64,
        mut len: u64,
        right: Access,
        depth: u8,
    ) -> Result<(), Denied> {
        let right = match right {
            Access::LocalRead | Access::RemoteRead => Access::LocalRead,
            _ => Access::LocalWrite,
        };
        let mut entries = (0..)
            .step_by(2)
            .map_while(|at| Some([mkey.xlt.word(at)?, mkey.xlt.word(at + 1)?]));
        while len > 0 {
            let entry = entries
                .next()
                .ok_or("the MKey's KLMs are shorter than its length")?;
            let (size, start) = (
                entry[0] >> 32,
                MkeyAddr {
                    mkey: entry[0] as u32,
                    address: entry[1],
                },
            );
            if skip < size {
                let run = len.min(size - skip);
                self.through_mkey(start.plus(skip), run, right, depth + 1)?;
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
        accessor: Accessor,
        at: MkeyAddr,
        len: u64,
        right: Access,
        visit: &mut Visit,
    ) -> Result<(), Denied> {
        let (mkeys, host) = (&self.objects.mkeys, &mut self.host);
        Walk {
            mkeys,
            host,
            accessor,
            visit,
        }
        .through_mkey(at, len, right, 0)
    }

    /// Checks a range against its MKey, without touching memory.
    pub(in crate::card) fn check_mkey(
        &self,
        accessor: Accessor,
        at: MkeyAddr,
        len: u64,
        right: Access,
    ) -> Result<(), Denied> {
        let mkey = self
            .objects
            .mkeys
            .get(at.mkey >> 8)
            .ok_or("there is no such MKey")?;
        mkey.check(at, len, right, accessor).map(drop)
    }

    pub(in crate::card) fn read_data(
        &mut self,
        accessor: Accessor,
        at: MkeyAddr,
        data: &mut [u8],
        right: Access,
    ) -> Result<(), Denied> {
        let mut done = 0;
        self.walk(
            accessor,
            at,
            data.len() as u64,
            right,
            &mut |host, address, len| {
                done += len;
                host.read(address, &mut data[done - len..done], "data")
            },
        )
    }

    pub(in crate::card) fn write_data(
        &mut self,
        accessor: Accessor,
        at: MkeyAddr,
        data: &[u8],
        right: Access,
    ) -> Result<(), Denied> {
        let mut done = 0;
        self.walk(
            accessor,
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
    pub(in crate::card) fn invalidate_for_peer(
        &mut self,
        accessor: Accessor,
        mkey: u32,
    ) -> Result<(), Denied> {
        let found = self
            .objects
            .mkeys
            .get_mut(mkey >> 8)
            .ok_or("there is no such MKey")?;
        found.check_owner(mkey, accessor)?;
        if !found.context.get(Mkc::EN_RINVAL) {
            return Err("the MKey does not allow remote invalidation");
        }
        found.context.set(Mkc::FREE, true);
        Ok(())
    }
}
