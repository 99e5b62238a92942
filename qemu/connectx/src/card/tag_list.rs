// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The tag list of an XRQ, and the counts that keep software and the card in step.
//!
//! A tag that software appends before it has seen every unexpected message may be meant for one of
//! those. So it matches nothing until software has caught up, and has had the chance to remove it.

use connectx::ifc::Xrqc;
use connectx::Layout;

use super::mkey::Denied;
use super::transport::SgList;

pub struct TagEntry {
    pub index: u16,
    pub buffer: SgList,
    tag: u64,
    mask: u64,
    is_active: bool,
}

pub struct TagList {
    size: u16,
    /// The oldest first.
    entries: Vec<TagEntry>,
    next_index: u16,
    /// The unexpected messages that the card has delivered, and those that software has seen.
    hw_phase: u16,
    sw_phase: u16,
}

impl TagList {
    pub fn new(log_size: u8) -> Self {
        Self {
            size: 1 << log_size,
            entries: Vec::new(),
            next_index: 0,
            hw_phase: 0,
            sw_phase: 0,
        }
    }

    pub fn hw_phase(&self) -> u16 {
        self.hw_phase
    }

    pub fn count_unexpected(&mut self) {
        self.hw_phase = self.hw_phase.wrapping_add(1);
    }

    pub fn sync(&mut self, sw_phase: u16) {
        self.sw_phase = sw_phase;
        if sw_phase == self.hw_phase {
            self.entries
                .iter_mut()
                .for_each(|entry| entry.is_active = true);
        }
    }

    /// The entry gets the index that the append before it named. The one after it gets `next`.
    pub fn append(&mut self, tag: u64, mask: u64, buffer: SgList, next: u16) -> Result<(), Denied> {
        if next >= self.size
            || self
                .entries
                .iter()
                .any(|entry| entry.index == self.next_index)
        {
            return Err("the tag's index is in use, or the next is beyond the list");
        }
        self.entries.push(TagEntry {
            index: std::mem::replace(&mut self.next_index, next),
            buffer,
            tag,
            mask,
            is_active: self.sw_phase == self.hw_phase,
        });
        Ok(())
    }

    /// Returns false if a message has taken the entry.
    pub fn remove(&mut self, index: u16) -> bool {
        let position = self.entries.iter().position(|entry| entry.index == index);
        position.map(|at| self.entries.remove(at)).is_some()
    }

    pub fn take_match(&mut self, tag: u64) -> Option<TagEntry> {
        let mut active = self.entries.iter().take_while(|entry| entry.is_active);
        let position = active.position(|entry| (entry.tag ^ tag) & entry.mask == 0)?;
        Some(self.entries.remove(position))
    }

    pub fn report(&self, context: Xrqc) -> Xrqc {
        context
            .with(Xrqc::APPEND_NEXT_INDEX, self.next_index)
            .with(Xrqc::HW_PHASE_CNT, self.hw_phase)
            .with(Xrqc::SW_PHASE_CNT, self.sw_phase)
    }
}
