// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! PCI configuration space. QEMU emulates the address of the BAR and the MSI-X table.

use crate::profile::{LOG_BAR_SIZE, MSIX_VECTORS};

pub const CONFIG_SIZE: usize = 4096;
/// Where the MSI-X table and its pending bits lie in BAR 0.
pub const MSIX_TABLE: u32 = 0x2000;
pub const MSIX_PENDING: u32 = 0x3000;

const COMMAND: usize = 0x04;
const BUS_MASTER: u8 = 1 << 2;
const EXPRESS: usize = 0x60;
const MSIX: usize = 0x9c;
const POWER: usize = 0x40;
/// The byte of Device Control whose top bit starts a function-level reset.
const RESET_BYTE: usize = EXPRESS + 9;

/// Each register's offset, value at reset, and writable bits.
const REGISTERS: &[(usize, u32, u32)] = &[
    (0x00, 0x1013_15b3, 0),
    (COMMAND, 0x0010_0000, 0x0546),
    // An InfiniBand controller.
    (0x08, 0x0207_0000, 0),
    (0x0c, 0, 0xff),
    // BAR 0 is 64-bit prefetchable memory.
    (0x10, 0xc, !0 << LOG_BAR_SIZE),
    (0x14, 0, !0),
    (0x2c, 0x0008_15b3, 0),
    (0x34, EXPRESS as u32, 0),
    (0x3c, 0, 0xff),
    // An endpoint with function-level reset, on 16 lanes at 8 GT/s.
    (EXPRESS, 0x0002_0010 | (MSIX as u32) << 8, 0),
    (EXPRESS + 0x04, 0x1000_8022, 0),
    (EXPRESS + 0x08, 0x2810, 0x7fff),
    (EXPRESS + 0x0c, 0x0103, 0),
    (EXPRESS + 0x10, 0x0103_0000, 0xcb),
    (EXPRESS + 0x28, 0, 0xffff),
    (EXPRESS + 0x2c, 0x0e, 0),
    (
        MSIX,
        (MSIX_VECTORS as u32 - 1) << 16 | (POWER as u32) << 8 | 0x11,
        0xc000_0000,
    ),
    (MSIX + 4, MSIX_TABLE, 0),
    (MSIX + 8, MSIX_PENDING, 0),
    (POWER, 0x0003_0001, 0),
    (POWER + 4, 0x8, 0x3),
];

pub struct ConfigSpace {
    bytes: [u8; 256],
    writable: [u8; 256],
}

impl Default for ConfigSpace {
    fn default() -> Self {
        let mut space = Self {
            bytes: [0; 256],
            writable: [0; 256],
        };
        for &(offset, value, writable) in REGISTERS {
            space.bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
            space.writable[offset..][..4].copy_from_slice(&writable.to_le_bytes());
        }
        space
    }
}

impl ConfigSpace {
    pub fn read(&self, offset: usize, data: &mut [u8]) {
        for (at, byte) in (offset..).zip(data) {
            *byte = self.bytes.get(at).copied().unwrap_or(0);
        }
    }

    /// Returns whether the write asks for a function-level reset.
    pub fn write(&mut self, offset: usize, data: &[u8]) -> bool {
        let mut reset = false;
        for (at, &byte) in (offset..self.bytes.len()).zip(data) {
            self.bytes[at] = self.bytes[at] & !self.writable[at] | byte & self.writable[at];
            reset |= at == RESET_BYTE && byte & 0x80 != 0;
        }
        reset
    }

    pub fn is_bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0
    }
}
