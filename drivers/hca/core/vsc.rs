// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The vendor-specific capability (VSC), a gateway in configuration space that works while the
//! firmware does not. It leads to the semaphore with which a card's functions agree on who restarts
//! the firmware.

use io::pci::PciDev;
use kernel::{
    io::{poll::read_poll_timeout, Io},
    prelude::*,
    time::Delta,
};

const VENDOR_SPECIFIC: u8 = 0x09;

const CTRL: usize = 0x04;
/// Gives another number at each read.
const COUNTER: usize = 0x08;
/// That of the gateway itself, which tools such as mstflint use too.
const SEMAPHORE: usize = 0x0c;
const ADDRESS: usize = 0x10;
const DATA: usize = 0x14;

const CTRL_SPACE: u32 = 0xffff;
/// Zero if the card has no such space.
const CTRL_STATUS: u32 = 7 << 29;
/// Set for a write and clear for a read. The card flips it when it is done.
const ADDRESS_FLAG: u32 = 1 << 31;

const SEMAPHORE_SPACE: u32 = 0x0a;
const SW_RESET_SEMAPHORE: u32 = 0x20;

struct Gateway<'a> {
    pci: &'a PciDev,
    offset: usize,
}

fn wait(is_done: impl FnMut() -> Result<bool>) -> Result {
    read_poll_timeout(
        is_done,
        |&done| done,
        Delta::from_millis(1),
        Delta::from_secs(2),
    )
    .map(drop)
}

impl Gateway<'_> {
    fn read(&self, register: usize) -> Result<u32> {
        (self.pci)
            .with_bound(|pci| pci.config_space().try_read32(self.offset + register))
            .ok_or(ENODEV)?
    }

    fn write(&self, register: usize, value: u32) -> Result {
        (self.pci)
            .with_bound(|pci| {
                pci.config_space()
                    .try_write32(value, self.offset + register)
            })
            .ok_or(ENODEV)?
    }

    /// Offers the semaphore `owner`, where zero frees it, and tells whether it has taken that.
    fn set_owner(&self, owner: u32) -> Result<bool> {
        wait(|| {
            let ticket = self.read(COUNTER)?;
            if ticket == 0 || self.read(SEMAPHORE)? != 0 {
                return Ok(false);
            }
            self.write(SEMAPHORE, ticket)?;
            Ok(self.read(SEMAPHORE)? == ticket)
        })?;
        let result = self.exchange(owner);
        self.write(SEMAPHORE, 0)?;
        result.map(|now| now == owner)
    }

    fn exchange(&self, owner: u32) -> Result<u32> {
        self.write(CTRL, (self.read(CTRL)? & !CTRL_SPACE) | SEMAPHORE_SPACE)?;
        if self.read(CTRL)? & CTRL_STATUS == 0 {
            return Err(EOPNOTSUPP);
        }
        self.write(DATA, owner)?;
        self.write(ADDRESS, SW_RESET_SEMAPHORE | ADDRESS_FLAG)?;
        wait(|| Ok(self.read(ADDRESS)? & ADDRESS_FLAG == 0))?;
        self.write(ADDRESS, SW_RESET_SEMAPHORE)?;
        wait(|| Ok(self.read(ADDRESS)? & ADDRESS_FLAG != 0))?;
        self.read(DATA)
    }
}

/// The right to restart the firmware, until it is dropped.
pub(super) struct SwResetLock<'a>(Gateway<'a>);

impl<'a> SwResetLock<'a> {
    /// Fails with `EBUSY` if another function has it, and otherwise if the card has no such thing.
    pub(super) fn try_lock(pci: &'a PciDev) -> Result<Self> {
        let offset = pci.find_capability(VENDOR_SPECIFIC).ok_or(EOPNOTSUPP)?;
        let gateway = Gateway { pci, offset };
        match gateway.set_owner(gateway.read(COUNTER)?.max(1))? {
            true => Ok(Self(gateway)),
            false => Err(EBUSY),
        }
    }
}

impl Drop for SwResetLock<'_> {
    fn drop(&mut self) {
        // A card that does not answer has lost it.
        let _ = self.0.set_owner(0);
    }
}
