// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Faults that a test injects.

use ib_fabric::{Fabric, Noise};

use super::host::{Time, MICROSECOND};
use super::{Card, ModuleStatus};
use crate::control::Fault;

#[derive(Default)]
pub struct Faults {
    pub commands_hang: bool,
    /// Counts down to the first command that hangs.
    pub hanging_command: Option<u32>,
    /// Counts down to the command that fails.
    pub failing_command: Option<u32>,
    /// How many more fail after it.
    pub further_failures: u32,
    /// Counts the commands that were made to fail.
    pub failures: usize,
    /// How long the next command takes.
    pub command_delay: Option<Time>,
    /// What every command takes more.
    pub standing_delay: Time,
    pub umr_delay: Time,
    /// The one opcode that can be made to hang, fail or be late.
    only_opcode: Option<u16>,
    pub garbled_percent: u8,
    /// The chip's, in degrees Celsius.
    pub temperature: Option<i16>,
    pub fatal: bool,
    frozen: bool,
    pub removed: bool,
    pub lost_interrupts: u32,
    /// When the health counter stopped.
    pub stalled_at: Option<Time>,
    /// A command has been made to fail, so the driver may be unable to clean up.
    pub excuses_leaks: bool,
    noise: Noise,
}

impl Faults {
    pub fn is_dead(&self) -> bool {
        self.has_stopped_firmware() || self.removed
    }

    pub fn has_stopped_firmware(&self) -> bool {
        self.fatal || self.frozen
    }

    pub fn aims_at(&self, opcode: u16) -> bool {
        self.only_opcode.is_none_or(|only| only == opcode)
    }

    /// A reset cures the firmware, but not the slot or the cable.
    pub fn forget_firmware_faults(&mut self) {
        self.commands_hang = false;
        self.fatal = false;
        self.frozen = false;
        self.stalled_at = None;
        self.excuses_leaks = false;
    }
}

impl Card {
    pub fn inject(&mut self, fabric: &mut Fabric, fault: Fault) -> Result<(), String> {
        let faults = &mut self.faults;
        match fault {
            Fault::CmdHang => faults.commands_hang = true,
            Fault::CmdHangAt(0) | Fault::CmdFailTimes(0, _) | Fault::CmdFailTimes(_, 0) => {
                return Err("commands count from 1".into())
            }
            Fault::CmdHangAt(nth) => faults.hanging_command = Some(nth),
            Fault::CmdFail(nth) => return self.inject(fabric, Fault::CmdFailTimes(nth, 1)),
            Fault::CmdFailTimes(nth, times) => {
                (faults.failing_command, faults.further_failures) = (Some(nth), times - 1);
            }
            Fault::CmdLate(seconds) if (0.0..=86400.0).contains(&seconds) => {
                faults.command_delay = Some((seconds * 1e9) as Time);
            }
            Fault::CmdLate(seconds) => return Err(format!("{seconds} s is not within a day")),
            Fault::CmdDelay(micros) => faults.standing_delay = Time::from(micros) * MICROSECOND,
            Fault::UmrDelay(micros) => faults.umr_delay = Time::from(micros) * MICROSECOND,
            Fault::CmdOnly(opcode) => faults.only_opcode = Some(opcode),
            Fault::Temperature(degrees @ -273..=1000) => {
                faults.temperature = Some(degrees);
                self.temperature_changed();
            }
            Fault::Temperature(degrees) => return Err(format!("no chip has {degrees} °C")),
            Fault::BadCable => self.report_module(ModuleStatus::Error),
            Fault::Guid(guid) if self.profile.is_vf => fabric.set_guids(self.node, guid, guid),
            Fault::Guid(_) => return Err("only a virtual function's GUID can change".into()),
            Fault::Runt => self.receive_runt(fabric),
            Fault::Fatal => faults.fatal = true,
            Fault::Freeze => (faults.frozen, faults.stalled_at) = (true, Some(self.host.now)),
            Fault::LoseInterrupts(count) => faults.lost_interrupts = count,
            Fault::Stall => faults.stalled_at = Some(self.host.now),
            Fault::PciRemove => faults.removed = true,
            Fault::Drop(percent @ 101..)
            | Fault::Corrupt(percent @ 101..)
            | Fault::Garble(percent @ 101..) => {
                return Err(format!("{percent} is not a percentage"))
            }
            Fault::Drop(percent) => faults.noise.drop_percent = percent,
            Fault::Corrupt(percent) => faults.noise.corrupt_percent = percent,
            Fault::Garble(percent) => faults.garbled_percent = percent,
            Fault::Clear => {
                let old = std::mem::take(faults);
                faults.excuses_leaks = old.excuses_leaks;
                if old.is_dead() {
                    self.restart_firmware(fabric);
                }
            }
        }
        if self.faults.is_dead() {
            self.set_powered(fabric, false);
        }
        fabric.set_lan_noise(self.node, self.faults.noise);
        fabric
            .set_noise(self.node.port(1), self.faults.noise)
            .map_err(|error| error.to_string())
    }
}
