// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The host pages that the firmware borrows.
//!
//! Silicon keeps its contexts in them. The model keeps a mark at each end, and checks on return
//! that the page is still mapped and that the host has not used it.

use std::collections::BTreeSet;

use connectx::ifc::{ManagePages, ManagePagesOut, Opcode, QueryPages, QueryPagesOut};
use connectx::Layout;

use super::Stage;
use crate::card::buffer::words;
use crate::card::cmd::{done, parse, reply, require, CmdError, CmdResult, CmdStatus, Commands};
use crate::card::eq::EventType;
use crate::card::formats::Eqe;
use crate::card::Card;

pub const COMMANDS: Commands = &[
    (Opcode::QueryPages, |card, cmd| card.query_pages(cmd.input)),
    (Opcode::ManagePages, |card, cmd| {
        card.manage_pages(cmd.input)
    }),
];

const PAGE_SIZE: u64 = 4096;
const MARK_OFFSETS: [u64; 2] = [0, PAGE_SIZE - 8];
/// The firmware wants `BATCH` more pages for every `QPS_PER_BATCH` QPs, or part of that.
const BATCH: usize = 16;
const QPS_PER_BATCH: usize = 64;
/// It wants these for each VF that is enabled.
const VF_PAGES: usize = 40;

#[derive(Default)]
pub struct Pages {
    held: BTreeSet<u64>,
    /// A request has been posted and not answered.
    asked: bool,
    /// What was wanted when the host last said that it had no pages.
    refused: Option<usize>,
}

impl Pages {
    pub fn len(&self) -> usize {
        self.held.len()
    }
}

fn mark(address: u64) -> [u8; 8] {
    (!address).to_be_bytes()
}

impl Card {
    fn pages_wanted(&self, function: u16) -> usize {
        let (boot, init) = self.profile.startup_pages;
        match usize::from(function).checked_sub(1) {
            None => boot + init + self.objects.qps.len().div_ceil(QPS_PER_BATCH) * BATCH,
            Some(vf) => VF_PAGES * usize::from(self.firmware.vfs[vf].is_enabled),
        }
    }

    fn pages_of(&mut self, function: u16) -> &mut Pages {
        match usize::from(function).checked_sub(1) {
            None => &mut self.firmware.pages,
            Some(vf) => &mut self.firmware.vfs[vf].pages,
        }
    }

    pub(super) fn needs_pages(&self, count: usize) -> Result<(), CmdError> {
        let held = self.firmware.pages.len();
        match held >= count {
            true => Ok(()),
            false => Err(CmdError::new(
                CmdStatus::BadSysState,
                format!("it has {held} of {count} pages"),
            )),
        }
    }

    /// Asks for pages, or offers some back, as the number of QPs or VFs changes.
    pub(super) fn balance_pages(&mut self) {
        if self.eq_for(EventType::PageRequest as u8).is_none() {
            return;
        }
        for function in 0..=self.vf_nodes.len() as u16 {
            let wanted = self.pages_wanted(function);
            let pages = self.pages_of(function);
            let shortage = wanted as i32 - pages.len() as i32;
            let is_balanced = (-(BATCH as i32)..=0).contains(&shortage);
            if !pages.asked && pages.refused != Some(wanted) && !is_balanced {
                pages.asked = true;
                let request = EventType::PageRequest
                    .eqe()
                    .with(Eqe::FUNCTION_ID, function);
                self.raise(request.with(Eqe::NUM_PAGES, shortage as u32));
            }
        }
    }

    fn query_pages(&mut self, input: &[u8]) -> CmdResult {
        let op_mod = parse::<QueryPages>(input)?.0.get(QueryPages::OP_MOD);
        require!((1..=3).contains(&op_mod), "op_mod is {op_mod}");
        let wanted = if op_mod == 1 {
            self.profile.startup_pages.0
        } else {
            self.pages_wanted(0)
        };
        let shortage = wanted.saturating_sub(self.firmware.pages.len());
        reply(QueryPagesOut::ZERO.with(QueryPagesOut::NUM_PAGES, shortage as u32))
    }

    fn manage_pages(&mut self, input: &[u8]) -> CmdResult {
        let (command, list) = parse::<ManagePages>(input)?;
        let function = command.get(ManagePages::FUNCTION_ID);
        if function != 0 {
            self.vf_index(function)?;
        }
        let count = command.get(ManagePages::INPUT_NUM_ENTRIES) as usize;
        self.pages_of(function).asked = false;
        match command.get(ManagePages::OP_MOD) {
            0 => {
                self.pages_of(function).refused = Some(self.pages_wanted(function));
                done()
            }
            1 => self.accept_pages(function, count, list),
            2 => self.return_pages(function, count),
            other => Err(CmdError::new(
                CmdStatus::BadParam,
                format!("op_mod is {other}"),
            )),
        }
    }

    fn accept_pages(&mut self, function: u16, count: usize, list: &[u8]) -> CmdResult {
        let mut given: BTreeSet<u64> = words(list).take(count).collect();
        require!(
            given.len() == count,
            "the list has {} different pages, not {count}",
            given.len()
        );
        for &page in &given {
            require!(page != 0 && page % PAGE_SIZE == 0, "a page is at {page:#x}");
            require!(
                !self.pages_of(function).held.contains(&page),
                "it already has page {page:#x}"
            );
        }
        for address in given
            .iter()
            .flat_map(|page| MARK_OFFSETS.map(|offset| page + offset))
        {
            let is_mapped = self.host.memory.write(address, &mark(address)).is_ok();
            require!(is_mapped, "the page at {address:#x} is not mapped");
        }
        self.pages_of(function).held.append(&mut given);
        done()
    }

    fn return_pages(&mut self, function: u16, most: usize) -> CmdResult {
        let kept = if self.firmware.stage == Stage::Running {
            self.pages_wanted(function)
        } else {
            0
        };
        let room = self
            .commands
            .output_length
            .saturating_sub(ManagePagesOut::SIZE)
            / 8;
        require!(most <= room, "the output has no room for {most} pages");
        let count = most.min(self.pages_of(function).len().saturating_sub(kept));
        let mut output =
            reply(ManagePagesOut::ZERO.with(ManagePagesOut::OUTPUT_NUM_ENTRIES, count as u32))?;
        for _ in 0..count {
            let page = self
                .pages_of(function)
                .held
                .pop_last()
                .expect("counted above");
            for address in MARK_OFFSETS.map(|offset| page + offset) {
                let mut found = [0; 8];
                if self
                    .host
                    .read(address, &mut found, "a firmware page")
                    .is_ok()
                    && found != mark(address)
                {
                    self.host
                        .violation(format_args!("the host wrote to firmware page {page:#x}"));
                }
            }
            let named = if self.garbles() { !page } else { page };
            output.extend(named.to_be_bytes());
        }
        Ok(output)
    }
}
