// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Faults that a test injects.

use ib_fabric::{Fabric, Packet};

use super::host::Time;
use super::Card;
use crate::control::Fault;

#[derive(Default)]
pub struct Faults {
    pub commands_hang: bool,
    /// Counts down to the command that fails.
    pub failing_command: Option<u32>,
    /// How long the next command takes.
    pub command_delay: Option<Time>,
    pub fatal: bool,
    pub removed: bool,
    /// A command has been made to fail, so the driver may be unable to clean up.
    pub excuses_leaks: bool,
    drop_share: f64,
    corrupt_share: f64,
}

impl Faults {
    pub fn is_dead(&self) -> bool {
        self.fatal || self.removed
    }

    /// A reset cures the firmware, but not the slot or the cable.
    pub fn forget_firmware_faults(&mut self) {
        self.commands_hang = false;
        self.fatal = false;
        self.excuses_leaks = false;
    }
}

fn share(percent: f64) -> Result<f64, String> {
    match (0.0..=100.0).contains(&percent) {
        true => Ok(percent / 100.0),
        false => Err(format!("{percent} is not a percentage")),
    }
}

impl Card {
    pub fn inject(&mut self, fabric: &mut Fabric, fault: Fault) -> Result<(), String> {
        let faults = &mut self.faults;
        match fault {
            Fault::CmdHang => faults.commands_hang = true,
            Fault::CmdFail(0) => return Err("commands count from 1".into()),
            Fault::CmdFail(nth) => faults.failing_command = Some(nth),
            Fault::CmdLate(seconds) if (0.0..=86400.0).contains(&seconds) => {
                faults.command_delay = Some((seconds * 1e9) as Time);
            }
            Fault::CmdLate(seconds) => return Err(format!("{seconds} s is not within a day")),
            Fault::Fatal => faults.fatal = true,
            Fault::PciRemove => faults.removed = true,
            Fault::Drop(percent) => faults.drop_share = share(percent)?,
            Fault::Corrupt(percent) => faults.corrupt_share = share(percent)?,
            Fault::Clear => {
                let old = std::mem::take(faults);
                faults.excuses_leaks = old.excuses_leaks;
                if old.is_dead() {
                    self.restart_firmware(fabric);
                }
            }
        }
        if self.faults.is_dead() {
            fabric.set_powered(self.node, false);
        }
        Ok(())
    }

    /// Whether a packet gets through the faults of the cable.
    pub(super) fn survives_cable(&mut self, packet: &Packet) -> bool {
        let Faults {
            drop_share,
            corrupt_share,
            ..
        } = self.faults;
        if drop_share + corrupt_share == 0.0
            || packet.is_smp()
            || packet.lrh.slid == packet.lrh.dlid
        {
            return true;
        }
        let random = &mut self.host.random;
        if random.f64() < drop_share {
            return false;
        }
        if random.f64() >= corrupt_share {
            return true;
        }
        let mut bytes = packet.encode();
        let bit = random.usize(..bytes.len() * 8);
        bytes[bit / 8] ^= 1 << (bit % 8);
        let is_caught = Packet::decode(&bytes).is_err();
        self.host.stats.crc_errors += u64::from(is_caught);
        !is_caught
    }
}
