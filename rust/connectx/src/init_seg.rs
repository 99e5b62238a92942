// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The initialisation segment: the big-endian registers at the start of BAR 0.

use crate::Layout;

/// Holds a [`FwRev`].
pub const FW_REV: usize = 0x000;
/// Holds a [`CmdifRevFwSub`].
pub const CMDIF_REV_FW_SUB: usize = 0x004;
/// Takes the top half of the command queue's address.
pub const CMDQ_ADDR_H: usize = 0x010;
/// Takes the bottom half of the command queue's address, and holds a [`CmdqAddrLSz`].
pub const CMDQ_ADDR_L_SZ: usize = 0x014;
/// Takes one bit for each slot that has a new command.
pub const CMD_DBELL: usize = 0x018;
/// Holds an [`Initializing`].
pub const INITIALIZING: usize = 0x1fc;
/// Starts the health buffer, in which the firmware describes its last error.
pub const HEALTH_BUFFER: usize = 0x200;
/// The bytes of the health buffer.
pub const HEALTH_BUFFER_SIZE: usize = 0x40;
/// Holds the place in the firmware at which an assertion has failed.
pub const HEALTH_ASSERT_EXIT_PTR: usize = 0x220;
/// Holds the firmware's version again, so all ones means that the card does not answer.
pub const HEALTH_FW_VER: usize = 0x230;
/// Holds an [`RfrSeverity`].
pub const HEALTH_RFR_SEVERITY: usize = 0x238;
/// Holds a [`HealthSynd`].
pub const HEALTH_SYND: usize = 0x23c;
/// Holds the [`Timeout`] of a command, if [`CMD_Q_INIT_TO`] is not zero.
pub const CMD_EXEC_TO: usize = 0xff8;
/// Holds the [`Timeout`] of the command queue's start.
pub const CMD_Q_INIT_TO: usize = 0xffc;
/// Holds the top half of the free-running timer; the bottom half follows.
pub const INTERNAL_TIMER_H: usize = 0x1000;
/// Holds a number that keeps changing while the firmware runs.
pub const HEALTH_COUNTER: usize = 0x1010;
/// The bytes that cover all of the above.
pub const SIZE: usize = HEALTH_COUNTER + 4;

/// The only [`CmdifRevFwSub::CMDIF_REV`] that exists.
pub const CMDIF_REV: u16 = 5;

crate::layouts! {
    /// The first two parts of the firmware's version.
    FwRev[4] {
        MINOR: u16 = 0x00 + 16;
        MAJOR: u16 = 0x10 + 16;
    }

    /// The revision of the command interface, and the last part of the version.
    CmdifRevFwSub[4] {
        CMDIF_REV: u16 = 0x00 + 16;
        SUBMINOR: u16 = 0x10 + 16;
    }

    /// The size and stride of the command queue, and the state of the NIC interface.
    CmdqAddrLSz[4] {
        NIC_INTERFACE: u8 = 0x15 + 3;
        LOG_CMDQ_SIZE: u8 = 0x18 + 4;
        LOG_CMDQ_STRIDE: u8 = 0x1c + 4;
    }

    /// Whether the firmware is still starting.
    Initializing[4] {
        INITIALIZING: bool = 0x00 + 1;
        SW_RESET_SUPPORTED: bool = 0x01 + 1;
        EMBEDDED_CPU: bool = 0x08 + 1;
    }

    /// How bad the firmware's last error was.
    RfrSeverity[4] {
        /// Recovery flow required: the firmware asks for a reset.
        RFR: bool = 0x00 + 1;
    }

    /// The firmware's last error, or zero.
    HealthSynd[4] {
        SYND: u8 = 0x08 + 8;
        EXT_SYND: u16 = 0x10 + 16;
    }

    /// A timeout that the firmware asks the driver to use.
    Timeout[4] {
        TO_MULTIPLIER: u8 = 0x01 + 2;
        TO_VALUE: u32 = 0x0c + 20;
    }
}

impl Timeout {
    /// The time in milliseconds.
    pub fn millis(&self) -> u64 {
        let unit = [1, 1000, 60_000, 3_600_000][usize::from(self.get(Self::TO_MULTIPLIER))];
        unit * u64::from(self.get(Self::TO_VALUE))
    }
}

impl CmdqAddrLSz {
    /// The [`CmdqAddrLSz::NIC_INTERFACE`] until `ENABLE_HCA` has completed, and after `DISABLE_HCA`. A driver
    /// writes it to end a fast teardown.
    pub const DISABLED: u8 = 1;
    /// The [`CmdqAddrLSz::NIC_INTERFACE`] that a driver writes to restart the firmware.
    pub const SW_RESET: u8 = 7;

    /// The number of slots and the distance between them, if a driver can use such a queue: it
    /// needs a slot besides the one for pages, a doorbell bit for each, and all in 4 KiB.
    pub fn slots_and_stride(&self) -> Option<(u32, usize)> {
        let (slots, stride) = (
            self.get(Self::LOG_CMDQ_SIZE),
            self.get(Self::LOG_CMDQ_STRIDE),
        );
        ((1..=5).contains(&slots) && stride >= 6 && slots + stride <= 12)
            .then(|| (1 << slots, 1 << stride))
    }

    /// Tells whether the function has been disabled or is being reset.
    pub fn is_stopped(&self) -> bool {
        matches!(
            self.get(Self::NIC_INTERFACE),
            Self::DISABLED | Self::SW_RESET
        )
    }
}
