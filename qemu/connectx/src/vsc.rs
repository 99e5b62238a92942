// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The gateway in the vendor-specific capability (VSC) of configuration space. Its only address
//! space has the semaphore that a driver takes before it restarts the firmware.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::Arc;

/// The offsets of its registers within the capability.
pub const REGISTERS: std::ops::Range<usize> = CTRL..DATA + 4;
const CTRL: usize = 0x04;
const COUNTER: usize = 0x08;
const SEMAPHORE: usize = 0x0c;
const ADDRESS: usize = 0x10;
const DATA: usize = 0x14;

const SPACE_EXISTS: u32 = 1 << 29;
const FLAG: u32 = 1 << 31;
const SEMAPHORE_SPACE: u32 = 0x0a;
const SW_RESET_SEMAPHORE: u32 = 0x20;

/// What the functions of a card share.
#[derive(Default)]
struct Chip {
    counter: AtomicU32,
    sw_reset_owner: AtomicU32,
}

#[derive(Default)]
pub struct Gateway {
    chip: Arc<Chip>,
    space: u32,
    owner: u32,
    address: u32,
    data: u32,
    /// What this function last wrote to the reset semaphore.
    offered: u32,
}

/// A semaphore takes a number only while it is free, and zero frees it.
fn offer(owner: u32, new: u32) -> u32 {
    match owner == 0 || new == 0 {
        true => new,
        false => owner,
    }
}

impl Gateway {
    /// That of another function of the same card.
    pub fn sibling(&self) -> Self {
        Self {
            chip: self.chip.clone(),
            ..Self::default()
        }
    }

    pub fn may_restart_firmware(&self) -> bool {
        self.offered != 0 && self.chip.sw_reset_owner.load(Relaxed) == self.offered
    }

    pub fn read(&self, register: usize) -> u32 {
        match register {
            CTRL if self.space == SEMAPHORE_SPACE => self.space | SPACE_EXISTS,
            CTRL => self.space,
            COUNTER => self.chip.counter.fetch_add(1, Relaxed).wrapping_add(1),
            SEMAPHORE => self.owner,
            ADDRESS => self.address,
            _ => self.data,
        }
    }

    pub fn write(&mut self, register: usize, value: u32) {
        match register {
            CTRL => self.space = value & 0xffff,
            SEMAPHORE => self.owner = offer(self.owner, value),
            ADDRESS => self.access(value),
            DATA => self.data = value,
            _ => {}
        }
    }

    fn access(&mut self, request: u32) {
        self.address = request ^ FLAG;
        let semaphore = &self.chip.sw_reset_owner;
        let exists = (self.space, request & !FLAG) == (SEMAPHORE_SPACE, SW_RESET_SEMAPHORE);
        if request & FLAG == 0 {
            self.data = if exists { semaphore.load(Relaxed) } else { 0 };
        } else if exists {
            self.offered = self.data;
            semaphore.store(offer(semaphore.load(Relaxed), self.data), Relaxed);
        }
    }
}
