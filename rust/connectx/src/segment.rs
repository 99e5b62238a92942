// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The initialisation segment: the big-endian registers at the start of BAR 0.

use crate::Layout;

/// Holds a [`Version`].
pub const VERSION: usize = 0x000;
/// Holds a [`Revision`].
pub const REVISION: usize = 0x004;
/// Takes the top half of the command queue's address.
pub const QUEUE_HIGH: usize = 0x010;
/// Takes the bottom half of the command queue's address, and holds a [`QueueShape`].
pub const QUEUE_LOW: usize = 0x014;
/// Takes one bit for each slot that has a new command.
pub const COMMAND_DOORBELL: usize = 0x018;
/// Holds a [`Progress`].
pub const PROGRESS: usize = 0x1fc;
/// Holds the place in the firmware at which an assertion has failed.
pub const HEALTH_ASSERT_ADDRESS: usize = 0x220;
/// Holds the firmware's version again, so all ones means that the card does not answer.
pub const HEALTH_VERSION: usize = 0x230;
/// Holds a [`Severity`].
pub const HEALTH_SEVERITY: usize = 0x238;
/// Holds a [`Syndrome`].
pub const HEALTH_SYNDROME: usize = 0x23c;
/// Holds the [`Timeout`] of a command, if [`START_TIMEOUT`] is not zero.
pub const COMMAND_TIMEOUT: usize = 0xff8;
/// Holds the [`Timeout`] of the command queue's start.
pub const START_TIMEOUT: usize = 0xffc;
/// Holds the top half of the free-running clock; the bottom half follows.
pub const CLOCK: usize = 0x1000;
/// Holds a number that keeps changing while the firmware runs.
pub const HEALTH_COUNTER: usize = 0x1010;
/// The bytes that cover all of the above.
pub const SIZE: usize = HEALTH_COUNTER + 4;

/// The only [`Revision::INTERFACE`] that exists.
pub const INTERFACE_REVISION: u16 = 5;

crate::layouts! {
    /// The first two parts of the firmware's version.
    Version[4] {
        MINOR: u16 = 0x00 + 16;
        MAJOR: u16 = 0x10 + 16;
    }

    /// The revision of the command interface, and the last part of the version.
    Revision[4] {
        INTERFACE: u16 = 0x00 + 16;
        SUBMINOR: u16 = 0x10 + 16;
    }

    /// The geometry and state of the command queue.
    QueueShape[4] {
        STATE: u8 = 0x15 + 3;
        LOG_SLOTS: u8 = 0x18 + 4;
        LOG_STRIDE: u8 = 0x1c + 4;
    }

    /// Whether the firmware is still starting.
    Progress[4] {
        INITIALIZING: bool = 0x00 + 1;
        OFFERS_RESET: bool = 0x01 + 1;
    }

    /// How bad the firmware's last error was.
    Severity[4] {
        WANTS_RESET: bool = 0x00 + 1;
    }

    /// The firmware's last error, or zero.
    Syndrome[4] {
        CODE: u8 = 0x08 + 8;
        DETAIL: u16 = 0x10 + 16;
    }

    /// A time that the firmware wants.
    Timeout[4] {
        UNIT: u8 = 0x01 + 2;
        VALUE: u32 = 0x0c + 20;
    }
}

impl Timeout {
    /// The time in milliseconds.
    pub fn millis(&self) -> u64 {
        let unit = [1, 1000, 60_000, 3_600_000][usize::from(self.get(Self::UNIT))];
        unit * u64::from(self.get(Self::VALUE))
    }
}

impl QueueShape {
    /// The [`QueueShape::STATE`] until `ENABLE_HCA` has completed, and after `DISABLE_HCA`. A driver
    /// writes it to end a fast teardown.
    pub const DISABLED: u8 = 1;
    /// The [`QueueShape::STATE`] that a driver writes to restart the firmware.
    pub const RESETTING: u8 = 7;

    /// The number of slots and the distance between them, if a driver can use such a queue: it
    /// needs a slot besides the one for pages, a doorbell bit for each, and all in 4 KiB.
    pub fn slots_and_stride(&self) -> Option<(u32, usize)> {
        let (slots, stride) = (self.get(Self::LOG_SLOTS), self.get(Self::LOG_STRIDE));
        ((1..=5).contains(&slots) && stride >= 6 && slots + stride <= 12)
            .then(|| (1 << slots, 1 << stride))
    }

    /// Tells whether the function has been disabled or is being reset.
    pub fn is_stopped(&self) -> bool {
        matches!(self.get(Self::STATE), Self::DISABLED | Self::RESETTING)
    }
}
