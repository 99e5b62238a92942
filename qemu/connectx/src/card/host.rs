// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What every part of a card needs: host memory, the time, timers and the record of violations.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::atomic::{fence, Ordering};

use super::blame::Owner;
use super::transport::Drops;
use crate::control::Stats;
use crate::dma::{DmaSpace, Unmapped};
use crate::profile::CLOCK_KHZ;

/// Nanoseconds since the model started.
pub type Time = u64;
pub const MICROSECOND: Time = 1000;
pub const MILLISECOND: Time = 1000 * MICROSECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Command(u8),
    Drain(u32),
    Link,
    Moderation(u32),
    Qp(u32),
}

pub struct Host {
    name: String,
    pub memory: DmaSpace,
    pub now: Time,
    pub timers: BTreeSet<(Time, Timer)>,
    /// One bit for each MSI-X vector that is to be raised.
    pub interrupts: u64,
    pub stats: Stats,
    pub last_violation: Option<String>,
    /// Of the QP that the card is working on.
    pub owner: Owner,
    pub drops: Drops,
    pub random: fastrand::Rng,
    pub trace: Option<Box<dyn std::io::Write + Send>>,
}

impl Host {
    pub fn new(number: usize) -> Self {
        Self {
            name: format!("card{number}"),
            memory: DmaSpace::default(),
            now: 0,
            timers: BTreeSet::new(),
            interrupts: 0,
            stats: Stats::default(),
            last_violation: None,
            owner: Owner::Driver,
            drops: Drops::default(),
            trace: None,
            random: fastrand::Rng::with_seed(number as u64),
        }
    }

    /// Records something that silicon would refuse, or whose effect is undefined.
    #[cold]
    pub fn violation(&mut self, reason: impl Display) {
        self.blame(Owner::Driver, reason);
    }

    /// Records such a thing in the queues of the QP in hand, which their owner has written.
    #[cold]
    pub fn misuse(&mut self, reason: impl Display) {
        self.blame(self.owner, reason);
    }

    pub fn blame(&mut self, owner: Owner, reason: impl Display) {
        let (count, kind) = match owner {
            Owner::Driver => (&mut self.stats.violations, "violation"),
            Owner::Process => (&mut self.stats.mistakes, "a process's mistake"),
        };
        *count += 1;
        tracing::error!("{}: {kind}: {reason}", self.name);
        self.last_violation = Some(reason.to_string());
    }

    /// Explains an error that a correct driver can meet.
    #[cold]
    pub fn note(&self, what: impl Display) {
        tracing::info!("{}: {what}", self.name);
    }

    /// The free-running clock.
    pub fn ticks(&self) -> u64 {
        (u128::from(self.now) * u128::from(CLOCK_KHZ) / u128::from(MILLISECOND)) as u64
    }

    /// Reads host memory. `what` names the data in the violation, should it be unmapped.
    pub fn read(&mut self, address: u64, data: &mut [u8], what: &str) -> Result<(), Unmapped> {
        self.memory.read(address, data).inspect_err(|Unmapped(at)| {
            self.violation(format_args!(
                "read of {what} at {at:#x}, which is not mapped"
            ));
        })
    }

    pub fn write(&mut self, address: u64, data: &[u8], what: &str) -> Result<(), Unmapped> {
        self.memory
            .write(address, data)
            .inspect_err(|Unmapped(at)| {
                self.violation(format_args!(
                    "write of {what} at {at:#x}, which is not mapped"
                ));
            })
    }

    /// Reads one word of a doorbell record, before anything that the word announces.
    pub fn read_dbr(&mut self, address: u64) -> Option<u32> {
        let mut word = [0; 4];
        self.read(address, &mut word, "a doorbell record").ok()?;
        fence(Ordering::Acquire);
        Some(u32::from_be_bytes(word))
    }

    /// Writes a CQE, EQE or command queue entry. Its last byte passes it to software, so
    /// that byte goes last.
    pub fn publish(&mut self, address: u64, entry: &[u8], what: &str) {
        let (body, owner) = entry.split_at(entry.len() - 1);
        if self.write(address, body, what).is_ok() {
            fence(Ordering::Release);
            let _ = self.write(address + body.len() as u64, owner, what);
        }
    }
}
