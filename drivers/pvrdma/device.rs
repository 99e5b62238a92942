// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The device itself: its registers and shared region, from activation to reset.

mod command;
mod events;
pub(crate) mod formats;
mod memory;
mod quirks;
mod ring;

pub(crate) use self::{
    command::{Kind, Object},
    events::{Interrupts, Listener},
    memory::Backing,
    quirks::Sweep,
    ring::{Ring, Shape},
};

use self::{
    command::Channel,
    events::Events,
    formats::{Caps, SharedRegion},
    quirks::Quirks,
};
use io::{
    dma::{Buffer, Paged},
    mmio::{BarRange, Caching, Mapping},
    pci::Function,
    sync::Completion,
};
use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::provider::PortEvents;
use zerocopy::FromZeros;

/// The one version of the interface that this driver speaks.
const VERSION: u32 = 17;
const REGISTER_BAR: u32 = 1;
const DOORBELL_BAR: u32 = 2;

#[derive(Clone, Copy)]
enum Register {
    Version = 0x00,
    RegionLow = 0x04,
    RegionHigh = 0x08,
    Control = 0x0c,
    Request = 0x10,
    Error = 0x14,
    InterruptMask = 0x1c,
}

enum Control {
    Activate,
    Unquiesce,
    Reset,
}

/// A doorbell: its offset in the page, and the bit that goes with the handle.
pub(crate) struct Doorbell(usize, u32);

impl Doorbell {
    pub(crate) const SEND: Self = Self(0, 30);
    pub(crate) const RECEIVE: Self = Self(0, 31);
    pub(crate) const ARM_SOLICITED: Self = Self(4, 29);
    pub(crate) const ARM: Self = Self(4, 30);
    pub(crate) const POLL: Self = Self(4, 31);
}

/// Dropping them resets the device, which then forgets the memory that it was given.
struct Registers(Mapping);

impl Registers {
    fn read(&self, register: Register) -> u32 {
        self.0.read_le32(register as usize).unwrap_or(u32::MAX)
    }

    fn write(&self, register: Register, value: u32) {
        // Cannot fail: the mapping covers every register.
        let _ = self.0.write_le32(register as usize, value);
    }

    /// Writes a register that starts an action, and returns the device's error code.
    fn order(&self, register: Register, value: u32) -> u32 {
        self.write(register, value);
        self.read(Register::Error)
    }
}

impl Drop for Registers {
    fn drop(&mut self) {
        self.write(Register::InterruptMask, u32::MAX);
        self.order(Register::Control, Control::Reset as u32);
    }
}

#[pin_data]
pub(crate) struct Device {
    /// First, so that the reset comes before any memory is freed.
    registers: Registers,
    doorbells: Mapping,
    _region: Buffer,
    #[pin]
    channel: Mutex<Channel>,
    #[pin]
    answered: Completion,
    events: Pin<KBox<Events>>,
    pub(crate) pci: io::pci::PciDev,
    pub(crate) caps: Caps,
    pub(crate) quirks: Quirks,
}

/// Doorbell page `index`, and its frame number. Page 0 is the kernel's.
pub(crate) fn doorbell_page(pci: &io::pci::PciDev, index: usize) -> Result<(BarRange, u32)> {
    let window = BarRange::new(pci, DOORBELL_BAR, (index * PAGE_SIZE) as u64, PAGE_SIZE)?;
    let frame = (window.physical() >> PAGE_SHIFT).try_into()?;
    Ok((window, frame))
}

impl Device {
    pub(crate) fn start(
        function: &Function<'_>,
        port: PortEvents,
    ) -> Result<(Arc<Self>, Interrupts)> {
        const REGISTERS_SIZE: usize = 0x20;
        /// A 64-bit Linux, in version 1.
        const GUEST: u64 = 2 | 1 << 2 | 1 << 6;
        const ROCE_MODE: u8 = 0;
        const ROCE_V1: u8 = 1;

        let registers =
            BarRange::new(function, REGISTER_BAR, 0, REGISTERS_SIZE)?.map(Caching::Uncached)?;
        let version = registers.read_le32(Register::Version as usize)?;
        if version != VERSION || PAGE_SIZE != 4096 {
            dev_err!(
                function,
                "needs version {VERSION} and pages of 4 KiB; the device is version {version}\n"
            );
            return Err(ENODEV);
        }
        let (doorbells, doorbell_frame) = doorbell_page(function, 0)?;
        let doorbells = doorbells.map(Caching::Uncached)?;
        let quirks = Quirks::detect(function)?;
        let events = Events::new(function, port)?;
        let slots = Paged::new(function, 2 * PAGE_SIZE)?;
        let region = Buffer::new(function, PAGE_SIZE)?;
        let setup = SharedRegion {
            version: VERSION.into(),
            guest: GUEST,
            slots: [slots.page(0)?.address(), slots.page(PAGE_SIZE)?.address()],
            rings: events.locations(),
            doorbell_frame: doorbell_frame.into(),
        };
        region.write(0, setup.as_bytes())?;
        let channel = Channel::new(slots);

        let registers = Registers(registers);
        function.enable_dma();
        registers.write(Register::RegionLow, region.address() as u32);
        registers.order(Register::RegionHigh, (region.address() >> 32) as u32);
        let mut caps = Caps::new_zeroed();
        region.read_into(size_of::<SharedRegion>(), caps.as_mut_bytes())?;
        if (caps.mode, caps.gid_types, caps.ports) != (ROCE_MODE, ROCE_V1, 1) {
            dev_err!(function, "needs a single port of RoCE v1\n");
            return Err(ENODEV);
        }
        quirks.correct_caps(&mut caps);

        let pci = io::pci::PciDev::clone(function);
        let device = pin_init!(Self {
            registers,
            doorbells,
            _region: region,
            channel <- new_mutex!(channel),
            answered <- Completion::new(),
            events,
            pci,
            caps,
            quirks,
        });
        let device = Arc::pin_init(device, GFP_KERNEL)?;
        let interrupts = Interrupts::new(function, &device)?;
        device.registers.write(Register::InterruptMask, 0);
        device.control(Control::Activate)?;
        Ok((device, interrupts))
    }

    fn control(&self, control: Control) -> Result {
        match self.registers.order(Register::Control, control as u32) {
            0 => Ok(()),
            code => {
                dev_err!(self.pci, "does not start: error {code:#x}\n");
                Err(EIO)
            }
        }
    }

    /// Lets the device go on after its net device was down.
    pub(crate) fn resume(&self) -> Result {
        self.control(Control::Unquiesce)
    }

    /// Follows all earlier writes to the rings. Works in any context.
    pub(crate) fn ring(&self, doorbell: Doorbell, handle: u32) {
        // Cannot fail: the mapping is a whole page.
        let _ = self
            .doorbells
            .write_le32(doorbell.0, 1 << doorbell.1 | handle);
    }
}
