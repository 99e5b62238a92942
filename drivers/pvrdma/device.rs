// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The device itself: its registers and shared region, from activation to reset.

mod command;
mod events;
pub(crate) mod formats;
mod page_dir;
mod quirks;
mod ring;

pub(crate) use self::{
    command::HwObject,
    events::{Interrupts, Listener},
    formats::ObjectType,
    page_dir::PageDir,
    quirks::Sweep,
    ring::{Ring, RingSize},
};

use self::{
    command::CmdChannel,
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
const UAR_BAR: u32 = 2;

#[derive(Clone, Copy)]
enum Register {
    Version = 0x00,
    DsrLow = 0x04,
    DsrHigh = 0x08,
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

/// A doorbell: its offset in the UAR, and the bit that goes with the handle.
pub(crate) struct Doorbell(u32, u32);

impl Doorbell {
    pub(crate) const QP_SEND: Self = Self(abi::PVRDMA_UAR_QP_OFFSET, abi::PVRDMA_UAR_QP_SEND);
    pub(crate) const QP_RECV: Self = Self(abi::PVRDMA_UAR_QP_OFFSET, abi::PVRDMA_UAR_QP_RECV);
    pub(crate) const CQ_ARM_SOL: Self = Self(abi::PVRDMA_UAR_CQ_OFFSET, abi::PVRDMA_UAR_CQ_ARM_SOL);
    pub(crate) const CQ_ARM: Self = Self(abi::PVRDMA_UAR_CQ_OFFSET, abi::PVRDMA_UAR_CQ_ARM);
    pub(crate) const CQ_POLL: Self = Self(abi::PVRDMA_UAR_CQ_OFFSET, abi::PVRDMA_UAR_CQ_POLL);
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
pub(crate) struct PvrdmaDev {
    /// First, so that the reset comes before any memory is freed.
    registers: Registers,
    uar: Mapping,
    _dsr: Buffer,
    #[pin]
    channel: Mutex<CmdChannel>,
    #[pin]
    answered: Completion,
    events: Pin<KBox<Events>>,
    pub(crate) pci: io::pci::PciDev,
    pub(crate) caps: Caps,
    pub(crate) quirks: Quirks,
}

/// UAR `index`, and its page frame number. UAR 0 is the kernel's.
pub(crate) fn uar_range(pci: &io::pci::PciDev, index: usize) -> Result<(BarRange, u32)> {
    let range = BarRange::new(pci, UAR_BAR, (index * PAGE_SIZE) as u64, PAGE_SIZE)?;
    let frame = (range.physical() >> PAGE_SHIFT).try_into()?;
    Ok((range, frame))
}

impl PvrdmaDev {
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
        let (uar, uar_pfn) = uar_range(function, 0)?;
        let uar = uar.map(Caching::Uncached)?;
        let quirks = Quirks::detect(function)?;
        let events = Events::new(function, port)?;
        let slots = Paged::new(function, 2 * PAGE_SIZE)?;
        let dsr = Buffer::new(function, PAGE_SIZE)?;
        let setup = SharedRegion {
            version: VERSION.into(),
            guest: GUEST,
            slots: [slots.page(0)?.address(), slots.page(PAGE_SIZE)?.address()],
            rings: events.locations(),
            uar_pfn: uar_pfn.into(),
        };
        dsr.write(0, setup.as_bytes())?;
        let channel = CmdChannel::new(slots);

        let registers = Registers(registers);
        function.enable_dma();
        registers.write(Register::DsrLow, dsr.address() as u32);
        registers.order(Register::DsrHigh, (dsr.address() >> 32) as u32);
        let mut caps = Caps::new_zeroed();
        dsr.read_into(size_of::<SharedRegion>(), caps.as_mut_bytes())?;
        if (caps.mode, caps.gid_types, caps.ports) != (ROCE_MODE, ROCE_V1, 1) {
            dev_err!(function, "needs a single port of RoCE v1\n");
            return Err(ENODEV);
        }
        quirks.correct_caps(&mut caps);

        let pci = io::pci::PciDev::clone(function);
        let device = pin_init!(Self {
            registers,
            uar,
            _dsr: dsr,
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

    /// Lets the device go on after its netdev was down.
    pub(crate) fn resume(&self) -> Result {
        self.control(Control::Unquiesce)
    }

    /// Follows all earlier writes to the rings. Works in any context.
    pub(crate) fn ring(&self, doorbell: Doorbell, handle: u32) {
        // Cannot fail: the mapping is a whole UAR.
        let _ = self
            .uar
            .write_le32(doorbell.0 as usize, doorbell.1 | handle);
    }
}
