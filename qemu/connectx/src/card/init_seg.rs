// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The initialisation segment: the registers at the start of BAR 0.

use ib_fabric::Fabric;

use super::host::{Time, MILLISECOND};
use super::Card;

const FW_REV: u64 = 0x000;
const CMDIF_REV_FW_SUB: u64 = 0x004;
const CMDQ_ADDR_H: u64 = 0x010;
const CMDQ_ADDR_L_SZ: u64 = 0x014;
const CMD_DBELL: u64 = 0x018;
const INITIALIZING: u64 = 0x1fc;
const HEALTH_ASSERT_EXIT_PTR: u64 = 0x220;
const HEALTH_FW_VER: u64 = 0x230;
const HEALTH_HW_ID: u64 = 0x234;
const HEALTH_RFR_SEVERITY: u64 = 0x238;
const HEALTH_SYND: u64 = 0x23c;
const CMD_EXEC_TO: u64 = 0xff8;
const CMD_Q_INIT_TO: u64 = 0xffc;
const INTERNAL_TIMER_H: u64 = 0x1000;
const INTERNAL_TIMER_L: u64 = 0x1004;
const HEALTH_COUNTER: u64 = 0x1010;
const REAL_TIME_H: u64 = 0x1040;
const REAL_TIME_L: u64 = 0x1044;

const INITIALIZING_BIT: u32 = 1 << 31;
const SW_RESET_SUPPORTED: u32 = 1 << 30;
/// How long slow firmware initialises: from a driver's first read, and once it has its queue.
pub const SLOW_START: Time = 5000 * MILLISECOND;
const SLOW_QUEUE: Time = 500 * MILLISECOND;
/// For this much of its start, slow firmware gives all ones for its progress.
const SLOW_RESET: Time = 1000 * MILLISECOND;
/// The unit of a time-out.
const SECONDS: u32 = 1 << 29;
const SECOND: Time = 1000 * MILLISECOND;

/// Values of the interface state, in bits 10:8 of `CMDQ_ADDR_L_SZ`. It is disabled from a reset
/// until `ENABLE_HCA` completes, which is how a driver notices a reset that it did not ask for.
const FULL_DRIVER: u32 = 0;
const DISABLED: u32 = 1;
const SW_RESET: u32 = 7;

const RESET_REQUIRED: u32 = 1 << 31;
const SEVERITY_CRITICAL: u32 = 2 << 24;
const SYNDROME_FIRMWARE_ERROR: u32 = 1 << 16;
const SYNDROME_HIGH_TEMPERATURE: u32 = 0x10 << 16;

impl Card {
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

    pub(super) fn read_init_seg(&self, offset: u64) -> u32 {
        let fatal = self.faults.fatal;
        let [major, minor, subminor] = self.profile.firmware;
        match offset {
            FW_REV => minor << 16 | major,
            CMDIF_REV_FW_SUB => 5 << 16 | subminor,
            CMDQ_ADDR_H => (self.commands.address >> 32) as u32,
            CMDQ_ADDR_L_SZ => {
                let state = match self.firmware.is_enabled() {
                    true => FULL_DRIVER,
                    false => DISABLED,
                };
                self.commands.address as u32 | state << 8 | super::firmware::CMDQ_SIZE_AND_STRIDE
            }
            INITIALIZING if self.is_coming_out_of_reset() => u32::MAX,
            INITIALIZING if self.is_initializing() => INITIALIZING_BIT,
            INITIALIZING => SW_RESET_SUPPORTED,
            HEALTH_ASSERT_EXIT_PTR if fatal => 0x0080_7a4c,
            HEALTH_FW_VER => major << 28 | minor << 16 | subminor,
            HEALTH_HW_ID => 0x209,
            HEALTH_RFR_SEVERITY if fatal => RESET_REQUIRED | SEVERITY_CRITICAL,
            HEALTH_SYND if fatal => SYNDROME_FIRMWARE_ERROR,
            HEALTH_SYND if self.is_overheated() => SYNDROME_HIGH_TEMPERATURE,
            CMD_EXEC_TO if self.profile.is_slow => SECONDS | 90,
            CMD_Q_INIT_TO if self.profile.is_slow => SECONDS | 10,
            INTERNAL_TIMER_H => (self.host.ticks() >> 32) as u32,
            INTERNAL_TIMER_L => self.host.ticks() as u32,
            // No command can set this clock, so it counts from the model's start.
            REAL_TIME_H => (self.host.now / SECOND) as u32,
            REAL_TIME_L => (self.host.now % SECOND) as u32,
            HEALTH_COUNTER if !fatal => {
                let time = self.faults.stalled_at.unwrap_or(self.host.now);
                (time / MILLISECOND % 0xff_fffe) as u32 + 1
            }
            _ => 0,
        }
    }

    pub(super) fn write_init_seg(&mut self, fabric: &mut Fabric, offset: u64, word: u32) {
        match offset {
            CMDQ_ADDR_H => self.commands.next_high = word,
            // Firmware that has stopped without a word does not look at this register.
            CMDQ_ADDR_L_SZ if self.faults.is_dead() && !self.faults.fatal => {}
            CMDQ_ADDR_L_SZ if word >> 8 & 7 == DISABLED && self.firmware.awaits_fast_teardown => {
                self.forget_driver(fabric);
            }
            CMDQ_ADDR_L_SZ if word >> 8 & 7 == SW_RESET && self.profile.is_vf => {
                self.host.violation("a VF cannot restart the firmware");
            }
            CMDQ_ADDR_L_SZ if word >> 8 & 7 == SW_RESET => {
                if self.sibling.is_some() && !self.gateway.may_restart_firmware() {
                    self.host
                        .violation("the shared firmware is restarted without its semaphore");
                }
                self.has_restarted_firmware = true;
                self.restart_firmware(fabric);
            }
            CMDQ_ADDR_L_SZ if word >> 8 & 7 == DISABLED => self.restart_firmware(fabric),
            CMDQ_ADDR_L_SZ if word & 0xfff != 0 => {
                self.host.violation(format_args!(
                    "the command queue's address ends in {word:#x}"
                ));
            }
            CMDQ_ADDR_L_SZ if self.is_initializing() => self
                .host
                .violation("the command queue is given while the firmware initialises"),
            CMDQ_ADDR_L_SZ => {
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
            CMD_DBELL => self.command_doorbell(word),
            _ => self
                .host
                .violation(format_args!("a write to {offset:#x}, which is read-only")),
        }
    }
}
