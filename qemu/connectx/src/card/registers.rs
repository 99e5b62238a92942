// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Configuration space and BAR 0, which starts with the initialisation segment.

use ib_fabric::Fabric;

use super::host::{Time, MILLISECOND};
use super::uar::{FIRST_UAR, UAR_SIZE};
use super::Card;
use crate::pci::{MSIX_PENDING, MSIX_TABLE};

const FIRMWARE_VERSION: u64 = 0x000;
const INTERFACE_REVISION: u64 = 0x004;
const QUEUE_HIGH: u64 = 0x010;
const QUEUE_LOW: u64 = 0x014;
const COMMAND_DOORBELL: u64 = 0x018;
const PROGRESS: u64 = 0x1fc;
const HEALTH_ASSERT_ADDRESS: u64 = 0x220;
const HEALTH_VERSION: u64 = 0x230;
const HEALTH_HARDWARE: u64 = 0x234;
const HEALTH_SEVERITY: u64 = 0x238;
const HEALTH_SYNDROME: u64 = 0x23c;
const COMMAND_TIMEOUT: u64 = 0xff8;
const START_TIMEOUT: u64 = 0xffc;
const CLOCK_HIGH: u64 = 0x1000;
const CLOCK_LOW: u64 = 0x1004;
const HEALTH_COUNTER: u64 = 0x1010;

const INITIALIZING: u32 = 1 << 31;
const OFFERS_RESET: u32 = 1 << 30;
/// How long slow firmware initialises: from a driver's first read, and once it has its queue.
const SLOW_START: Time = 5000 * MILLISECOND;
const SLOW_QUEUE: Time = 500 * MILLISECOND;
/// For this much of its start, slow firmware gives all ones for its progress.
const SLOW_RESET: Time = 1000 * MILLISECOND;
/// The unit of a time-out.
const SECONDS: u32 = 1 << 29;

/// Values of the interface state, in bits 10:8 of `QUEUE_LOW`. It is disabled from a reset until
/// `ENABLE_HCA` completes, which is how a driver notices a reset that it did not ask for.
const RUNNING: u32 = 0;
const DISABLED: u32 = 1;
const RESET: u32 = 7;

const RESET_REQUIRED: u32 = 1 << 31;
const SEVERITY_CRITICAL: u32 = 2 << 24;
const SYNDROME_FIRMWARE_ERROR: u32 = 1 << 16;

impl Card {
    pub fn read_config(&self, offset: usize, data: &mut [u8]) {
        match self.faults.removed {
            true => data.fill(0xff),
            false => self.config.read(offset, data),
        }
    }

    pub fn write_config(&mut self, fabric: &mut Fabric, offset: usize, data: &[u8]) {
        if !self.faults.removed && self.config.write(offset, data) {
            self.reset(fabric);
        }
    }

    pub(super) fn is_initializing(&self) -> bool {
        self.profile.is_slow
            && self
                .commands
                .ready_at
                .is_none_or(|time| self.host.now < time)
    }

    fn is_coming_out_of_reset(&self) -> bool {
        let ends_later = |time| self.host.now + SLOW_START - SLOW_RESET < time;
        self.profile.is_slow && self.commands.ready_at.is_some_and(ends_later)
    }

    fn register(&self, offset: u64) -> u32 {
        let fatal = self.faults.fatal;
        let [major, minor, subminor] = self.profile.firmware;
        match offset {
            FIRMWARE_VERSION => minor << 16 | major,
            INTERFACE_REVISION => 5 << 16 | subminor,
            QUEUE_HIGH => (self.commands.address >> 32) as u32,
            QUEUE_LOW => {
                let state = match self.firmware.is_enabled() {
                    true => RUNNING,
                    false => DISABLED,
                };
                self.commands.address as u32 | state << 8 | super::firmware::QUEUE_GEOMETRY
            }
            PROGRESS if self.is_coming_out_of_reset() => u32::MAX,
            PROGRESS if self.is_initializing() => INITIALIZING,
            PROGRESS => OFFERS_RESET,
            HEALTH_ASSERT_ADDRESS if fatal => 0x0080_7a4c,
            HEALTH_VERSION => major << 28 | minor << 16 | subminor,
            HEALTH_HARDWARE => 0x209,
            HEALTH_SEVERITY if fatal => RESET_REQUIRED | SEVERITY_CRITICAL,
            HEALTH_SYNDROME if fatal => SYNDROME_FIRMWARE_ERROR,
            COMMAND_TIMEOUT if self.profile.is_slow => SECONDS | 90,
            START_TIMEOUT if self.profile.is_slow => SECONDS | 10,
            CLOCK_HIGH => (self.host.ticks() >> 32) as u32,
            CLOCK_LOW => self.host.ticks() as u32,
            HEALTH_COUNTER if !fatal => {
                let time = self.faults.stalled_at.unwrap_or(self.host.now);
                (time / MILLISECOND % 0xff_fffe) as u32 + 1
            }
            _ => 0,
        }
    }

    pub fn read_bar(&mut self, offset: u64, data: &mut [u8]) {
        self.host.stats.mmio_reads += 1;
        self.commands
            .ready_at
            .get_or_insert(self.host.now + SLOW_START);
        if self.faults.removed {
            return data.fill(0xff);
        }
        for (at, byte) in (offset..).zip(data) {
            *byte = self.register(at & !3).to_be_bytes()[at as usize % 4];
        }
    }

    pub fn write_bar(&mut self, fabric: &mut Fabric, offset: u64, data: &[u8]) {
        self.host.stats.mmio_writes += 1;
        let msix = u64::from(MSIX_TABLE)..u64::from(MSIX_PENDING) + 0x1000;
        if self.faults.removed || msix.contains(&offset) {
            return;
        }
        if offset % 4 != 0 || data.len() % 4 != 0 {
            let len = data.len();
            return self
                .host
                .violation(format_args!("a write of {len} bytes at {offset:#x}"));
        }
        for (at, word) in (offset..).step_by(4).zip(data.chunks_exact(4)) {
            let word = u32::from_be_bytes(word.try_into().expect("4 bytes"));
            let page = (at / UAR_SIZE) as u32;
            if page < FIRST_UAR {
                self.write_register(fabric, at, word);
            } else if self.is_working() && self.commands.address != 0 {
                // After a reset, the driver rings on until it has noticed.
                self.write_uar(page, (at % UAR_SIZE) as usize, word);
            }
        }
    }

    fn write_register(&mut self, fabric: &mut Fabric, offset: u64, word: u32) {
        match offset {
            QUEUE_HIGH => self.commands.next_high = word,
            // Firmware that has stopped without a word does not look at this register.
            QUEUE_LOW if self.faults.is_dead() && !self.faults.fatal => {}
            QUEUE_LOW if word >> 8 & 7 == DISABLED && self.firmware.awaits_fast_teardown => {
                self.forget_driver(fabric);
            }
            QUEUE_LOW if [DISABLED, RESET].contains(&(word >> 8 & 7)) => {
                self.restart_firmware(fabric);
            }
            QUEUE_LOW if word & 0xfff != 0 => {
                self.host.violation(format_args!(
                    "the command queue's address ends in {word:#x}"
                ));
            }
            QUEUE_LOW if self.is_initializing() => self
                .host
                .violation("the command queue is given while the firmware initialises"),
            QUEUE_LOW => {
                let address = u64::from(self.commands.next_high) << 32 | u64::from(word);
                if self.firmware.is_enabled() {
                    self.host
                        .note("a new driver starts, and the last one never stopped the card");
                }
                self.forget_driver(fabric);
                self.commands.address = address;
                self.commands.ready_at = Some(self.host.now + SLOW_QUEUE);
                self.had_driver = true;
            }
            COMMAND_DOORBELL => self.command_doorbell(word),
            _ => self
                .host
                .violation(format_args!("a write to {offset:#x}, which is read-only")),
        }
    }
}
