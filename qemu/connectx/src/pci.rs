// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! PCI configuration space. QEMU emulates the address of the BAR and the MSI-X table.

use crate::profile::{Function, Profile, TOTAL_VFS};

pub const CONFIG_SIZE: usize = 4096;
/// Where the MSI-X table and its pending bits lie in BAR 0.
pub const MSIX_TABLE: u32 = 0x2000;
pub const MSIX_PENDING: u32 = 0x3000;

const COMMAND: usize = 0x04;
const BUS_MASTER: u8 = 1 << 2;
const SUBCLASS: usize = 0x0a;
const INFINIBAND: u8 = 7;
const HEADER_TYPE: usize = 0x0e;
const MULTI_FUNCTION: u8 = 0x80;
const BAR: usize = 0x10;
const EXPRESS: usize = 0x60;
const MSIX: usize = 0x9c;
const POWER: usize = 0x40;
const PRODUCT_DATA: usize = 0x48;
pub const VENDOR: usize = 0xc0;
const SRIOV: usize = 0x100;
/// What follows reads as zeros.
const USED: usize = 0x140;
/// The byte of Device Control whose top bit starts a function-level reset.
const RESET_BYTE: usize = EXPRESS + 9;

/// Each register's offset, value at reset, and writable bits.
const REGISTERS: &[(usize, u32, u32)] = &[
    (0x00, 0x15b3, 0),
    (COMMAND, 0x0010_0000, 0x0546),
    // A network controller.
    (0x08, 0x0200_0000, 0),
    (0x0c, 0, 0xff),
    // BAR 0 is 64-bit prefetchable memory.
    (BAR, 0xc, 0),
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
    (MSIX, (POWER as u32) << 8 | 0x11, 0xc000_0000),
    (MSIX + 4, MSIX_TABLE, 0),
    (MSIX + 8, MSIX_PENDING, 0),
    (POWER, 0x0003_0001, 0),
    (POWER + 4, 0x8, 0x3),
];

/// The capabilities that some profiles add at the end of the list.
const VENDOR_REGISTERS: &[(usize, u32, u32)] = &[
    (POWER, 0x0003_0001 | (PRODUCT_DATA as u32) << 8, 0),
    (PRODUCT_DATA, 0x03 | (VENDOR as u32) << 8, 0xffff_0000),
    (VENDOR, 0x0018_0009, 0),
];

/// SR-IOV, the one extended capability. The VFs are the next functions, each with a BAR of 2 MiB.
const SRIOV_REGISTERS: &[(usize, u32, u32)] = &[
    (SRIOV, 0x0001_0010, 0),
    (SRIOV + 0x08, 0, 0x19),
    (SRIOV + 0x0c, TOTAL_VFS as u32 * 0x0001_0001, 0),
    (SRIOV + 0x10, 0, 0xffff),
    (SRIOV + 0x14, 0x0001_0001, 0),
    (SRIOV + 0x18, 0x101c_0000, 0),
    (SRIOV + 0x1c, 0x553, 0),
    (SRIOV + 0x20, 1, 0x553),
    (SRIOV + 0x24, 0xc, !0 << 21),
    (SRIOV + 0x28, 0, !0),
];

/// A name, a part number and a checksum.
fn product_data() -> Vec<u8> {
    let mut data = b"\x82\x08\x00ConnectX\x90\x0c\x00PN\x05modelRV\x01".to_vec();
    let sum = data.iter().fold(0u8, |sum, byte| sum.wrapping_add(*byte));
    data.extend([sum.wrapping_neg(), 0x78]);
    data
}

pub struct ConfigSpace {
    bytes: [u8; USED],
    writable: [u8; USED],
    is_hosted: bool,
}

impl ConfigSpace {
    pub fn new(profile: &Profile) -> Self {
        let mut space = Self {
            bytes: [0; USED],
            writable: [0; USED],
            is_hosted: matches!(profile.function, Function::VfOf(_)),
        };
        let extra = if profile.has_vendor_data {
            VENDOR_REGISTERS
        } else {
            &[]
        };
        let sriov = SRIOV_REGISTERS
            .iter()
            .filter(|_| profile.function == Function::Host);
        for &(offset, value, writable) in REGISTERS.iter().chain(extra).chain(sriov) {
            space.bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
            space.writable[offset..][..4].copy_from_slice(&writable.to_le_bytes());
        }
        space.writable[BAR..][..4]
            .copy_from_slice(&(!0u32 << profile.log_bar_size()).to_le_bytes());
        space.bytes[2..4].copy_from_slice(&profile.device_id.to_le_bytes());
        if !profile.caps.is_ethernet() {
            space.bytes[SUBCLASS] = INFINIBAND;
        }
        if profile.function != Function::Only {
            space.bytes[HEADER_TYPE] = MULTI_FUNCTION;
        }
        space.bytes[MSIX + 2] = (profile.vectors - 1) as u8;
        space
    }

    /// Answers a request for product data, whose top bit then says that it is done.
    fn fetch_product_data(&mut self) {
        let [_, _, low, high, word @ ..] = &mut self.bytes[PRODUCT_DATA..PRODUCT_DATA + 8] else {
            return;
        };
        let mut data = product_data()
            .into_iter()
            .skip(u16::from_le_bytes([*low, *high]).into());
        word.fill_with(|| data.next().unwrap_or(0));
        *high ^= 0x80;
    }

    /// QEMU reads all of it at its start, and would hide SR-IOV if it saw that. A guest reads a word
    /// at most, and must not find a VF by its ids.
    pub fn read(&self, offset: usize, data: &mut [u8]) {
        let is_guest = data.len() <= 4;
        let visible = &self.bytes[..if is_guest { USED } else { SRIOV }];
        for (at, byte) in (offset..).zip(data) {
            *byte = match at {
                0..4 if is_guest && self.is_hosted => 0xff,
                _ => visible.get(at).copied().unwrap_or(0),
            };
        }
    }

    /// Returns whether the write asks for a function-level reset.
    pub fn write(&mut self, offset: usize, data: &[u8]) -> bool {
        let mut reset = false;
        for (at, &byte) in (offset..self.bytes.len()).zip(data) {
            self.bytes[at] = self.bytes[at] & !self.writable[at] | byte & self.writable[at];
            reset |= at == RESET_BYTE && byte & 0x80 != 0;
            if at == PRODUCT_DATA + 3 && self.writable[at] != 0 {
                self.fetch_product_data();
            }
        }
        reset
    }

    pub fn is_bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0
    }
}
