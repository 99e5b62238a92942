// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device memory (MEMIC), which the host reaches through BAR 0 and QPs through MKeys.

use std::collections::BTreeMap;
use std::ops::Range;

use connectx::ifc::{AllocMemic, AllocMemicOut, DeallocMemic, DeviceMemCaps, Opcode};
use connectx::Layout;

use super::cmd::{done, parse, reply, require, CmdError, CmdResult, CmdStatus, Commands};
use super::{Caps, Card};
use crate::profile::{caps, MEMIC_SIZE, MEMIC_WINDOW};

pub const COMMANDS: Commands = &[
    (Opcode::AllocMemic, |card, cmd| card.alloc_memic(cmd.input)),
    (Opcode::DeallocMemic, |card, cmd| {
        card.dealloc_memic(cmd.input)
    }),
];

const UNIT: u64 = 64;
const PAGE: u64 = 4096;

struct Allocation {
    size: u64,
    mkeys: u32,
}

/// Addresses here are offsets in BAR 0.
#[derive(Default)]
pub struct Memic {
    /// No two share a page, since the host maps whole pages into processes.
    allocations: BTreeMap<u64, Allocation>,
    /// The window, from the first allocation on. Nothing clears it.
    bytes: Vec<u8>,
}

impl Memic {
    pub fn len(&self) -> usize {
        self.allocations.len()
    }

    /// Whether an allocation lies in any page that the range touches.
    fn occupies(&self, range: Range<u64>) -> bool {
        let mut before = self.allocations.range(..range.end.next_multiple_of(PAGE));
        before
            .next_back()
            .is_some_and(|(start, last)| start + last.size > range.start / PAGE * PAGE)
    }

    fn containing(&mut self, start: u64, len: u64) -> Option<&mut Allocation> {
        let (base, allocation) = self.allocations.range_mut(..=start).next_back()?;
        let room = allocation.size.checked_sub(start - base)?;
        (len <= room).then_some(allocation)
    }

    /// The bytes of a range, if one allocation holds them all.
    pub fn bytes(&mut self, start: u64, len: usize) -> Option<&mut [u8]> {
        self.containing(start, len as u64)?;
        Some(&mut self.bytes[(start - MEMIC_WINDOW.start) as usize..][..len])
    }

    pub fn check(&mut self, start: u64, len: u64) -> Result<(), CmdError> {
        require!(
            self.containing(start, len).is_some(),
            "no device memory holds {len} bytes at {start:#x}"
        );
        Ok(())
    }

    /// Counts an MKey whose range has been checked.
    pub fn hold(&mut self, start: u64) {
        self.containing(start, 0).expect("it was checked").mkeys += 1;
    }

    pub fn release(&mut self, start: u64) {
        self.containing(start, 0).expect("it is held").mkeys -= 1;
    }
}

impl Card {
    fn alloc_memic(&mut self, input: &[u8]) -> CmdResult {
        self.offers(Caps::DEVICE_MEMORY)?;
        let (command, _) = parse::<AllocMemic>(input)?;
        let size = u64::from(command.get(AllocMemic::MEMIC_SIZE));
        let start = command.get(AllocMemic::RANGE_START_ADDR);
        let end = start.saturating_add(command.get(AllocMemic::RANGE_SIZE).into());
        let log_alignment = command.get(AllocMemic::LOG_MEMIC_ADDR_ALIGNMENT);
        require!(size > 0 && size % UNIT == 0, "memic_size is {size}");
        require!(
            log_alignment <= caps::device_memory().get(DeviceMemCaps::LOG_MAX_MEMIC_ADDR_ALIGNMENT),
            "log_memic_addr_alignment is {log_alignment}"
        );
        require!(
            MEMIC_WINDOW.contains(&start) && end <= MEMIC_WINDOW.end && (start | end) % PAGE == 0,
            "{start:#x} to {end:#x} is not whole pages of the window"
        );
        require!(size <= end - start, "the range is smaller than memic_size");

        let memic = &mut self.objects.memic;
        let used: u64 = memic.allocations.values().map(|taken| taken.size).sum();
        if used + size > MEMIC_SIZE {
            return Err(CmdError::benign(
                CmdStatus::LimErr,
                "no device memory is left",
            ));
        }
        let span = size.next_multiple_of(PAGE);
        let mut pages = (start..=end - span).step_by(PAGE as usize);
        let page = pages
            .find(|&page| !memic.occupies(page..page + span))
            .ok_or_else(|| CmdError::benign(CmdStatus::NoRes, "the range is taken"))?;
        // As late as it fits, so that a driver cannot take it to start on a page.
        let alignment = UNIT << log_alignment;
        let address = page + (span - size) / alignment * alignment;
        memic
            .bytes
            .resize((MEMIC_WINDOW.end - MEMIC_WINDOW.start) as usize, 0);
        memic
            .allocations
            .insert(address, Allocation { size, mkeys: 0 });
        reply(AllocMemicOut::ZERO.with(AllocMemicOut::MEMIC_START_ADDR, address))
    }

    fn dealloc_memic(&mut self, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<DeallocMemic>(input)?;
        let start = command.get(DeallocMemic::MEMIC_START_ADDR);
        let size = u64::from(command.get(DeallocMemic::MEMIC_SIZE));
        let allocations = &mut self.objects.memic.allocations;
        match allocations.get(&start).filter(|found| found.size == size) {
            None => {
                let reason = format!("no allocation has {size} bytes at {start:#x}");
                Err(CmdError::new(CmdStatus::BadRes, reason))
            }
            Some(Allocation {
                mkeys: mkeys @ 1.., ..
            }) => {
                let reason = format!("the memory at {start:#x} still has {mkeys} MKeys");
                Err(CmdError::new(CmdStatus::BadResState, reason))
            }
            Some(_) => {
                allocations.remove(&start);
                done()
            }
        }
    }

    pub(super) fn is_in_memic_window(&self, offset: u64) -> bool {
        self.profile.caps.get(Caps::DEVICE_MEMORY) && MEMIC_WINDOW.contains(&offset)
    }

    /// The bytes that the host reads or writes in the window. A process can reach the rest of its
    /// pages, where there is nothing. Only a driver can reach other pages.
    pub(super) fn memic_for_host(&mut self, offset: u64, len: usize) -> Option<&mut [u8]> {
        // After a reset, processes go on until the driver has noticed.
        if self.firmware.is_enabled() && !self.objects.memic.occupies(offset..offset + 1) {
            self.host.violation(format_args!(
                "an access to device memory at {offset:#x}, which is not allocated"
            ));
        }
        self.objects.memic.bytes(offset, len)
    }
}
