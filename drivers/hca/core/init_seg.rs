// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The registers at the start of BAR 0.

use connectx::{
    init_seg::{self, CmdifRevFwSub, CmdqAddrLSz, HealthSynd, Initializing, RfrSeverity, Timeout},
    Layout,
};
use io::{
    mmio::{BarRange, Caching, Mapping},
    pci::PciDev,
};
use kernel::{io::poll::read_poll_timeout, prelude::*, time::Delta};

const DISABLE_LIMIT: Delta = Delta::from_secs(3);

/// The firmware's version, such as 12.21.2010.
#[derive(Clone, Copy)]
pub(crate) struct Version {
    pub(crate) major: u16,
    pub(crate) minor: u16,
    pub(crate) subminor: u16,
}

impl kernel::fmt::Display for Version {
    fn fmt(&self, f: &mut kernel::fmt::Formatter<'_>) -> kernel::fmt::Result {
        write!(f, "{}.{}.{:04}", self.major, self.minor, self.subminor)
    }
}

/// What the firmware says of its last error. It is shown as the end of a sentence, if at all.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Health {
    code: u8,
    detail: u16,
    /// Where in the firmware an assertion failed.
    address: u32,
    wants_reset: bool,
}

impl Health {
    /// All ones come from a card that does not answer.
    fn has_error(&self) -> bool {
        !matches!(self.code, 0 | 0xff)
    }

    pub(super) fn is_survivable(&self) -> bool {
        self.has_error() && !self.wants_reset
    }
}

impl kernel::fmt::Display for Health {
    fn fmt(&self, f: &mut kernel::fmt::Formatter<'_>) -> kernel::fmt::Result {
        let Self {
            code,
            detail,
            address,
            ..
        } = *self;
        let meaning = match code {
            _ if !self.has_error() => return Ok(()),
            0x01 => "an internal error",
            0x07 => "a stuck processor",
            0x08 | 0x0b | 0x0f => "a hardware error",
            0x09 => "a damaged firmware image",
            0x0a | 0x12 => "a PCI error on reading its pages",
            0x0c..=0x0e => "an event queue error",
            0x10 => "overheating",
            0x13 => "a security lockdown",
            _ => "an unknown error",
        };
        write!(
            f,
            "; it reports {meaning} (syndrome {code:#x}, detail {detail:#x}, at {address:#x})"
        )
    }
}

/// The initialisation segment.
pub(super) struct Segment(Mapping);

impl Segment {
    pub(super) fn map(device: &PciDev) -> Result<Self> {
        let window = BarRange::new(device, 0, 0, init_seg::SIZE)?;
        Ok(Self(window.map(Caching::Uncached)?))
    }

    fn read(&self, offset: usize) -> [u8; 4] {
        // What the bus gives for a register that is not there.
        self.0.read_be32(offset).unwrap_or(u32::MAX).to_be_bytes()
    }

    pub(super) fn version(&self) -> Version {
        let version = init_seg::FwRev(self.read(init_seg::FW_REV));
        Version {
            major: version.get(init_seg::FwRev::MAJOR),
            minor: version.get(init_seg::FwRev::MINOR),
            subminor: CmdifRevFwSub(self.read(init_seg::CMDIF_REV_FW_SUB))
                .get(CmdifRevFwSub::SUBMINOR),
        }
    }

    pub(super) fn interface_revision(&self) -> u16 {
        CmdifRevFwSub(self.read(init_seg::CMDIF_REV_FW_SUB)).get(CmdifRevFwSub::CMDIF_REV)
    }

    pub(super) fn queue_shape(&self) -> CmdqAddrLSz {
        CmdqAddrLSz(self.read(init_seg::CMDQ_ADDR_L_SZ))
    }

    /// The time that the firmware wants for a command, or zero.
    pub(super) fn command_timeout(&self) -> Delta {
        let is_offered = self.read(init_seg::CMD_Q_INIT_TO) != [0; 4];
        let millis = Timeout(self.read(init_seg::CMD_EXEC_TO)).millis();
        Delta::from_millis(if is_offered { millis as i64 } else { 0 })
    }

    /// Waits until the firmware has finished starting.
    pub(super) fn wait_until_ready(&self, device: &PciDev, limit: Delta) -> Result {
        let progress = || match self.read(init_seg::INITIALIZING) {
            // A card that is being reset gives all ones too.
            [0xff, 0xff, 0xff, 0xff] if !device.is_present() => Err(ENODEV),
            word => Ok(Initializing(word)),
        };
        let ready = |progress: &Initializing| !progress.get(Initializing::INITIALIZING);
        read_poll_timeout(progress, ready, Delta::from_millis(2), limit)?;
        Ok(())
    }

    pub(super) fn set_queue_address(&self, address: u64) -> Result {
        self.0
            .write_be32(init_seg::CMDQ_ADDR_H, (address >> 32) as u32)?;
        self.0.write_be32(init_seg::CMDQ_ADDR_L_SZ, address as u32)
    }

    pub(super) fn ring(&self, slot: u32) -> Result {
        self.0.write_be32(init_seg::CMD_DBELL, 1 << slot)
    }

    pub(super) fn heartbeat(&self) -> [u8; 4] {
        self.read(init_seg::HEALTH_COUNTER)
    }

    pub(super) fn health(&self) -> Health {
        let syndrome = HealthSynd(self.read(init_seg::HEALTH_SYND));
        Health {
            code: syndrome.get(HealthSynd::SYND),
            detail: syndrome.get(HealthSynd::EXT_SYND),
            address: u32::from_be_bytes(self.read(init_seg::HEALTH_ASSERT_EXIT_PTR)),
            wants_reset: RfrSeverity(self.read(init_seg::HEALTH_RFR_SEVERITY))
                .get(RfrSeverity::RFR),
        }
    }

    fn wants_reset(&self) -> bool {
        let health = self.health();
        health.has_error() && health.wants_reset
    }

    /// Restarts firmware that has asked for it. A reset of the function would not do, since the
    /// firmware itself carries that out.
    pub(super) fn reset_if_wanted(&self) {
        let is_offered =
            Initializing(self.read(init_seg::INITIALIZING)).get(Initializing::SW_RESET_SUPPORTED);
        if !is_offered || !self.wants_reset() || self.queue_shape().is_stopped() {
            return;
        }
        // Whatever comes of it, the function is reset next.
        let _ = self.stop_with(CmdqAddrLSz::SW_RESET);
    }

    /// Writes the interface's state, and waits until the function is disabled.
    pub(super) fn stop_with(&self, state: u8) -> Result {
        let request = self
            .queue_shape()
            .with(CmdqAddrLSz::NIC_INTERFACE, state)
            .with(CmdqAddrLSz::LOG_CMDQ_SIZE, 0)
            .with(CmdqAddrLSz::LOG_CMDQ_STRIDE, 0);
        self.0
            .write_be32(init_seg::CMDQ_ADDR_L_SZ, u32::from_be_bytes(request.0))?;
        read_poll_timeout(
            || Ok(self.queue_shape()),
            |shape| shape.get(CmdqAddrLSz::NIC_INTERFACE) == CmdqAddrLSz::DISABLED,
            Delta::from_millis(20),
            DISABLE_LIMIT,
        )?;
        Ok(())
    }

    /// Says why the card cannot go on, if it cannot.
    pub(super) fn fatal_condition(&self) -> Option<&'static str> {
        if self.read(init_seg::HEALTH_FW_VER) == [0xff; 4] {
            Some("it does not answer on the bus")
        } else if self.wants_reset() {
            Some("its firmware asks for a reset")
        } else {
            None
        }
    }
}
