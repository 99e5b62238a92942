// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Accesses to data through an MKey, by its MTT, its KLMs or its KSMs, and with its signatures.

use connectx::ifc::Mkc;
use connectx::Layout;

use super::signature::{Partial, Side, Signer};
use super::{
    Access, AccessError, AccessMode, Accessor, Denied, Mkey, MkeyAddr, DUMP_FILL_MKEY, MTT_READ,
    MTT_WRITE, NULL_MKEY,
};
use crate::card::cq::CqeOpcode;
use crate::card::formats::{Cqe, SigErrCqe};
use crate::card::host::Host;
use crate::card::memic::Memic;
use crate::card::psv::Psv;
use crate::card::table::Table;
use crate::card::{Caps, Card};

const MAX_INDIRECTION: u8 = 4;
/// The key of a KLM that starts a repeat block.
const REPEAT_BLOCK: u32 = 0x400;

/// The bytes that are still to be moved.
enum Transfer<'a> {
    Read(&'a mut [u8]),
    Write(&'a [u8]),
}

impl Transfer<'_> {
    /// Splits off the next `len` bytes.
    fn take(&mut self, len: u64) -> Self {
        let (next, rest) = match std::mem::replace(self, Self::Write(&[])) {
            Self::Read(data) => {
                let (next, rest) = data.split_at_mut(len as usize);
                (Self::Read(next), Self::Read(rest))
            }
            Self::Write(data) => {
                let (next, rest) = data.split_at(len as usize);
                (Self::Write(next), Self::Write(rest))
            }
        };
        *self = rest;
        next
    }
}

/// One access through an MKey.
struct Walk<'a> {
    mkeys: &'a Table<Mkey>,
    psvs: &'a Table<Psv>,
    memic: &'a mut Memic,
    host: &'a mut Host,
    caps: &'a Caps,
    accessor: Accessor,
    data: Transfer<'a>,
    sig_errors: &'a mut Vec<SigErrCqe>,
}

fn is_dump_fill(caps: &Caps, at: MkeyAddr, right: Access) -> bool {
    at.mkey == DUMP_FILL_MKEY && right.is_local() && caps.get(Caps::DUMP_FILL_MKEY)
}

/// What an indirect MKey needs of the MKeys that it names.
fn inner_right(right: Access) -> Access {
    match right.writes() {
        true => Access::LocalWrite,
        false => Access::LocalRead,
    }
}

/// A KLM or a KSM: its size, which only a KLM has, and where it starts.
fn indirect_entry(mkey: &Mkey, index: usize) -> Option<(u64, MkeyAddr)> {
    let (first, address) = (mkey.xlt.word(2 * index)?, mkey.xlt.word(2 * index + 1)?);
    let mkey = first as u32;
    Some((first >> 32, MkeyAddr { mkey, address }))
}

impl Walk<'_> {
    fn in_host_memory(&mut self, address: u64, len: u64) -> Result<(), AccessError> {
        let result = match self.data.take(len) {
            Transfer::Read(data) => self.host.read(address, data, "data"),
            Transfer::Write(data) => self.host.write(address, data, "data"),
        };
        Ok(result.map_err(|_| "the memory is not mapped")?)
    }

    fn in_device_memory(&mut self, address: u64, len: u64) {
        let bytes = self.memic.bytes(address, len as usize);
        let bytes = bytes.expect("an MKey holds its device memory");
        match self.data.take(len) {
            Transfer::Read(data) => data.copy_from_slice(bytes),
            Transfer::Write(data) => bytes.copy_from_slice(data),
        }
    }

    fn through_mkey(
        &mut self,
        at: MkeyAddr,
        len: u64,
        right: Access,
        depth: u8,
    ) -> Result<(), AccessError> {
        if is_dump_fill(self.caps, at, right) {
            if let Transfer::Read(data) = self.data.take(len) {
                data.fill(0);
            }
            return Ok(());
        }
        let mkey = self
            .mkeys
            .get(at.mkey >> 8)
            .ok_or("there is no such MKey")?;
        let offset = mkey.check(at, len, right, self.accessor)?;
        match mkey.mode {
            AccessMode::Pa => self.in_host_memory(at.address, len),
            AccessMode::Memic => {
                self.in_device_memory(mkey.context.get(Mkc::START_ADDR) + offset, len);
                Ok(())
            }
            AccessMode::Mtt => self.through_mtt(mkey, offset, len, right),
            _ if depth == MAX_INDIRECTION => Err("MKeys are nested too deeply".into()),
            AccessMode::Klm if mkey.context.get(Mkc::BSF_EN) => {
                self.through_signer(mkey, at.mkey, offset, len, depth)
            }
            AccessMode::Klm => self.through_klms(mkey, offset, len, inner_right(right), depth),
            AccessMode::Ksm => self.through_ksms(mkey, offset, len, inner_right(right), depth),
        }
    }

    /// Checks that an MKey of unlimited length has room for an entry of `words` at `index`.
    fn check_room(mkey: &Mkey, index: u64, words: u64) -> Result<(), Denied> {
        match mkey.context.get(Mkc::LENGTH64) && index >= mkey.capacity() as u64 / words {
            true => Err("the access is beyond the MKey's entries"),
            false => Ok(()),
        }
    }

    fn through_mtt(
        &mut self,
        mkey: &Mkey,
        offset: u64,
        mut len: u64,
        right: Access,
    ) -> Result<(), AccessError> {
        let page_size = 1 << mkey.context.get(Mkc::LOG_PAGE_SIZE);
        let mut at = offset.saturating_add(mkey.context.get(Mkc::START_ADDR) % page_size);
        let needed = match right {
            Access::Atomic => MTT_READ | MTT_WRITE,
            _ if right.writes() => MTT_WRITE,
            _ => MTT_READ,
        };
        while len > 0 {
            Self::check_room(mkey, at / page_size, 1)?;
            let entry = mkey.xlt.word((at / page_size) as usize);
            if self.caps.get(Caps::PG) && entry.is_some_and(|entry| entry & needed != needed) {
                return Err(AccessError::PageFault);
            }
            let page = entry.unwrap_or(0) & !7;
            if page == 0 || page % page_size != 0 || page_size < 4096 {
                self.host.violation(format_args!(
                    "MTT entry {} of an MKey is at {page:#x}, with a page size of {page_size:#x}",
                    at / page_size
                ));
                return Err("the MKey's MTT is wrong".into());
            }
            let run = len.min(page_size - at % page_size);
            self.in_host_memory(page + at % page_size, run)?;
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
    ) -> Result<(), AccessError> {
        let mut entries = (0..).map_while(|index| indirect_entry(mkey, index));
        while len > 0 {
            let (mut size, start) = entries
                .next()
                .ok_or("the MKey's KLMs are shorter than its length")?;
            let mut repeated = Vec::new();
            if start.mkey == REPEAT_BLOCK {
                repeated.extend(entries.by_ref().take(usize::from(start.address as u16)));
                if repeated
                    .iter()
                    .map(|(sizes, _)| sizes & 0xffff)
                    .sum::<u64>()
                    != size
                {
                    return Err("the entries of a repeat block do not add up to its cycle".into());
                }
                size *= start.address >> 32;
            }
            if skip < size {
                let run = len.min(size - skip);
                match repeated.is_empty() {
                    true => self.through_mkey(start.plus(skip), run, right, depth + 1)?,
                    false => self.through_repeats(&repeated, skip, run, right, depth)?,
                }
                len -= run;
            }
            skip = skip.saturating_sub(size);
        }
        Ok(())
    }

    /// Each entry has a stride above its byte count. It gives those bytes to every cycle.
    fn through_repeats(
        &mut self,
        entries: &[(u64, MkeyAddr)],
        offset: u64,
        mut len: u64,
        right: Access,
        depth: u8,
    ) -> Result<(), AccessError> {
        let cycle_size: u64 = entries.iter().map(|(sizes, _)| sizes & 0xffff).sum();
        let (mut cycle, mut skip) = (offset / cycle_size, offset % cycle_size);
        while len > 0 {
            for (sizes, start) in entries {
                let (stride, size) = (sizes >> 16, sizes & 0xffff);
                let run = len.min(size.saturating_sub(skip));
                if run > 0 {
                    self.through_mkey(start.plus(cycle * stride + skip), run, right, depth + 1)?;
                }
                (len, skip) = (len - run, skip.saturating_sub(size));
            }
            cycle += 1;
        }
        Ok(())
    }

    /// Moves `data` to or from the KLMs of an MKey with signatures, at the start of a unit and
    /// `skip` bytes.
    fn in_unit(
        &mut self,
        (mkey, signer): (&Mkey, &Signer),
        (unit, skip): (u64, usize),
        data: Transfer<'_>,
        depth: u8,
    ) -> Result<(), AccessError> {
        let offset = unit * signer.unit_size(Side::Memory) + skip as u64;
        let (len, right) = match &data {
            Transfer::Read(data) => (data.len(), Access::LocalRead),
            Transfer::Write(data) => (data.len(), Access::LocalWrite),
        };
        let mut walk = Walk {
            data,
            memic: self.memic,
            host: self.host,
            sig_errors: self.sig_errors,
            ..*self
        };
        walk.through_klms(mkey, offset, len as u64, right, depth)
    }

    /// `offset` and `len` count bytes on the wire.
    fn through_signer(
        &mut self,
        mkey: &Mkey,
        key: u32,
        mut offset: u64,
        mut len: u64,
        depth: u8,
    ) -> Result<(), AccessError> {
        let signer = mkey.active_signer().ok_or("the MKey has no BSF yet")?;
        signer.check_psvs(self.psvs, self.accessor.pd)?;
        let (on_wire, in_memory) = (signer.unit_size(Side::Wire), signer.unit_size(Side::Memory));
        // A page fault has all of the access tried again, so the state changes only at its end.
        let mut partial = signer.partial.borrow().clone();
        while len > 0 {
            let (unit, skip) = (offset / on_wire, (offset % on_wire) as usize);
            let run = len.min(on_wire - skip as u64);
            let room = in_memory.min(mkey.context.get(Mkc::LEN).saturating_sub(unit * in_memory));
            let error = match self.data.take(run) {
                Transfer::Read(data) => {
                    let mut input = vec![0; room as usize];
                    self.in_unit((mkey, signer), (unit, 0), Transfer::Read(&mut input), depth)?;
                    let (output, error) = signer.convert(Side::Memory, unit, &input);
                    let part = output.get(skip..skip + data.len());
                    data.copy_from_slice(part.ok_or("the MKey ends within a signature")?);
                    error
                }
                Transfer::Write(data) => {
                    if skip == 0 {
                        partial = Partial {
                            unit,
                            ..Partial::default()
                        };
                    } else if (partial.unit, partial.bytes.len()) != (unit, skip) {
                        return Err("a write starts within a block that has a signature".into());
                    }
                    partial.bytes.extend_from_slice(data);
                    let (mut output, error) = signer.convert(Side::Wire, unit, &partial.bytes);
                    output.truncate(room as usize);
                    let new = Transfer::Write(&output[partial.written..]);
                    self.in_unit((mkey, signer), (unit, partial.written), new, depth)?;
                    partial.written = output.len();
                    error
                }
            };
            self.sig_errors
                .extend(error.map(|cqe| cqe.with(SigErrCqe::MKEY, key)));
            (offset, len) = (offset + run, len - run);
        }
        signer.partial.replace(partial);
        Ok(())
    }

    /// The first KSM starts at `start_addr`, wherever that is. UCX's keys for atomics rely on it.
    fn through_ksms(
        &mut self,
        mkey: &Mkey,
        mut at: u64,
        mut len: u64,
        right: Access,
        depth: u8,
    ) -> Result<(), AccessError> {
        let size = 1 << mkey.context.get(Mkc::LOG_PAGE_SIZE);
        while len > 0 {
            Self::check_room(mkey, at / size, 2)?;
            let entry = indirect_entry(mkey, (at / size) as usize).filter(|_| size >= 4096);
            let Some((_, start)) = entry else {
                self.host.violation(format_args!(
                    "KSM {} of an MKey was never written, or its size of {size:#x} is too small",
                    at / size
                ));
                return Err("the MKey's KSMs are wrong".into());
            };
            if start.mkey == NULL_MKEY && self.caps.get(Caps::NULL_MKEY) {
                return Err(AccessError::PageFault);
            }
            let run = len.min(size - at % size);
            self.through_mkey(start.plus(at % size), run, right, depth + 1)?;
            at += run;
            len -= run;
        }
        Ok(())
    }
}

impl Card {
    fn walk(
        &mut self,
        accessor: Accessor,
        (at, len): (MkeyAddr, usize),
        data: Transfer<'_>,
        right: Access,
    ) -> Result<(), AccessError> {
        let mut sig_errors = Vec::new();
        let mut walk = Walk {
            mkeys: &self.objects.mkeys,
            psvs: &self.objects.psvs,
            memic: &mut self.objects.memic,
            host: &mut self.host,
            caps: &self.firmware.caps,
            accessor,
            data,
            sig_errors: &mut sig_errors,
        };
        let outcome = walk.through_mkey(at, len as u64, right, 0);
        for error in sig_errors {
            self.report_sig_error(accessor, &error);
        }
        outcome
    }

    /// An MKey reports one error, and the next only when a UMR has shown that software knows.
    fn report_sig_error(&mut self, accessor: Accessor, error: &SigErrCqe) {
        let key = error.get(SigErrCqe::MKEY);
        let mkey = self.objects.mkeys.get_mut(key >> 8).expect("just used");
        let expected = mkey.context.get(Mkc::EXPECTED_SIGERR_COUNT);
        if std::mem::replace(&mut mkey.sigerr_count, expected) != expected {
            self.sig_errors += 1;
            self.host
                .note(format_args!("MKey {key:#x} has met a wrong signature"));
            let cqe = Cqe(error.0).with(Cqe::OPCODE, CqeOpcode::SigErr as u8);
            self.complete(accessor.cqn, cqe.with(Cqe::QPN, accessor.qpn), &[]);
        }
    }

    /// Checks a range against its MKey, without touching memory.
    pub(in crate::card) fn check_mkey(
        &self,
        accessor: Accessor,
        at: MkeyAddr,
        len: u64,
        right: Access,
    ) -> Result<(), Denied> {
        if is_dump_fill(&self.firmware.caps, at, right) {
            return Ok(());
        }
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
    ) -> Result<(), AccessError> {
        self.walk(accessor, (at, data.len()), Transfer::Read(data), right)
    }

    /// What comes before a page fault has been written.
    pub(in crate::card) fn write_data(
        &mut self,
        accessor: Accessor,
        at: MkeyAddr,
        data: &[u8],
        right: Access,
    ) -> Result<(), AccessError> {
        self.walk(accessor, (at, data.len()), Transfer::Write(data), right)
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
