// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The registers at the start of BAR 0.

use connectx::{
    segment::{self, Progress, QueueShape, Revision, Severity, Syndrome},
    Layout,
};
use io::{
    mmio::{Caching, Mapping, Window},
    pci::Device,
};
use kernel::{io::poll::read_poll_timeout, prelude::*, time::Delta};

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

/// The initialisation segment.
pub(super) struct Segment(Mapping);

impl Segment {
    pub(super) fn map(device: &Device) -> Result<Self> {
        let window = Window::new(device, 0, 0, segment::SIZE)?;
        Ok(Self(window.map(Caching::Uncached)?))
    }

    fn read(&self, offset: usize) -> [u8; 4] {
        // What the bus gives for a register that is not there.
        self.0.read_be32(offset).unwrap_or(u32::MAX).to_be_bytes()
    }

    pub(super) fn version(&self) -> Version {
        let version = segment::Version(self.read(segment::VERSION));
        Version {
            major: version.get(segment::Version::MAJOR),
            minor: version.get(segment::Version::MINOR),
            subminor: Revision(self.read(segment::REVISION)).get(Revision::SUBMINOR),
        }
    }

    pub(super) fn interface_revision(&self) -> u16 {
        Revision(self.read(segment::REVISION)).get(Revision::INTERFACE)
    }

    pub(super) fn queue_shape(&self) -> QueueShape {
        QueueShape(self.read(segment::QUEUE_LOW))
    }

    /// Waits until the firmware has finished starting.
    pub(super) fn wait_until_ready(&self, limit: Delta) -> Result {
        let progress = || match self.read(segment::PROGRESS) {
            [0xff, 0xff, 0xff, 0xff] => Err(ENODEV),
            word => Ok(Progress(word)),
        };
        let ready = |progress: &Progress| !progress.get(Progress::INITIALIZING);
        read_poll_timeout(progress, ready, Delta::from_millis(2), limit)?;
        Ok(())
    }

    pub(super) fn set_queue_address(&self, address: u64) -> Result {
        self.0
            .write_be32(segment::QUEUE_HIGH, (address >> 32) as u32)?;
        self.0.write_be32(segment::QUEUE_LOW, address as u32)
    }

    pub(super) fn ring(&self, slot: u32) -> Result {
        self.0.write_be32(segment::COMMAND_DOORBELL, 1 << slot)
    }

    pub(super) fn heartbeat(&self) -> [u8; 4] {
        self.read(segment::HEALTH_COUNTER)
    }

    pub(super) fn syndrome(&self) -> Syndrome {
        Syndrome(self.read(segment::HEALTH_SYNDROME))
    }

    /// Says why the card cannot go on, if it cannot.
    pub(super) fn fatal_condition(&self) -> Option<&'static str> {
        if self.read(segment::HEALTH_VERSION) == [0xff; 4] {
            Some("it does not answer on the bus")
        } else if self.queue_shape().is_stopped() {
            Some("it has been disabled or reset")
        } else if Severity(self.read(segment::HEALTH_SEVERITY)).get(Severity::WANTS_RESET)
            && self.syndrome().get(Syndrome::CODE) != 0
        {
            Some("its firmware asks for a reset")
        } else {
            None
        }
    }
}
