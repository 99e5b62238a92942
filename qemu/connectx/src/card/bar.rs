// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Accesses to configuration space, and to BAR 0, which holds the initialisation segment, UARs and
//! device memory.

use ib_fabric::Fabric;

use super::init_seg::SLOW_START;
use super::uar::{FIRST_UAR, UAR_SIZE};
use super::Card;
use crate::pci::{MSIX_PENDING, MSIX_TABLE, VENDOR};
use crate::vsc;

impl Card {
    /// The register of the gateway that an access is for. It takes only whole words.
    fn gateway_register(&self, offset: usize, data: &[u8]) -> Option<usize> {
        let register = offset.wrapping_sub(VENDOR);
        let is_word = offset % 4 == 0 && data.len() == 4;
        (self.profile.has_vendor_data && is_word && vsc::REGISTERS.contains(&register))
            .then_some(register)
    }

    pub fn read_config(&self, offset: usize, data: &mut [u8]) {
        match self.gateway_register(offset, data) {
            _ if self.faults.removed => data.fill(0xff),
            Some(register) => data.copy_from_slice(&self.gateway.read(register).to_le_bytes()),
            None => self.config.read(offset, data),
        }
    }

    pub fn write_config(&mut self, fabric: &mut Fabric, offset: usize, data: &[u8]) {
        if self.faults.removed {
            return;
        }
        if let Some(register) = self.gateway_register(offset, data) {
            let value = u32::from_le_bytes(data.try_into().expect("4 bytes"));
            self.gateway.write(register, value);
        } else if self.config.write(offset, data) {
            self.reset(fabric);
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
        if self.is_in_memic_window(offset) {
            return match self.memic_for_host(offset, data.len()) {
                Some(bytes) => data.copy_from_slice(bytes),
                None => data.fill(0),
            };
        }
        for (at, byte) in (offset..).zip(data) {
            *byte = self.read_init_seg(at & !3).to_be_bytes()[at as usize % 4];
        }
    }

    pub fn write_bar(&mut self, fabric: &mut Fabric, offset: u64, data: &[u8]) {
        self.host.stats.mmio_writes += 1;
        let msix = u64::from(MSIX_TABLE)..u64::from(MSIX_PENDING) + 0x1000;
        if self.faults.removed || msix.contains(&offset) {
            return;
        }
        if self.is_in_memic_window(offset) {
            if let Some(bytes) = self.memic_for_host(offset, data.len()) {
                bytes.copy_from_slice(data);
            }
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
            if at / UAR_SIZE < FIRST_UAR.into() {
                self.write_init_seg(fabric, at, word);
            } else if self.is_working() && self.commands.address != 0 {
                // After a reset, the driver rings on until it has noticed.
                let stride = self.uar_stride();
                self.write_uar((at / stride) as u32, (at % stride) as usize, word);
            }
        }
    }
}
