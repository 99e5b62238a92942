// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The initialisation segment: the registers at the start of BAR 0, with the health buffer.

use super::{ids::is_vf, vsc::SwResetLock};
use connectx::{
    init_seg::{
        self, CmdifRevFwSub, CmdqAddrLSz, FwRev, HealthSynd, Initializing, RfrSeverity, Timeout,
    },
    Layout,
};
use io::{
    mmio::{BarRange, Caching, Mapping},
    pci::PciDev,
};
use kernel::{
    fmt,
    io::poll::read_poll_timeout,
    prelude::*,
    sync::atomic::{Acquire, AtomicFlag, Full},
    time::Delta,
};

const DISABLE_TIMEOUT: Delta = Delta::from_secs(3);
/// How long another function may take to dump the firmware's state before it restarts that.
const DUMP_TIMEOUT: Delta = Delta::from_secs(60);

/// The firmware's version, such as 12.21.2010.
#[derive(Clone, Copy)]
pub(crate) struct FwVersion {
    pub(crate) major: u16,
    pub(crate) minor: u16,
    pub(crate) subminor: u16,
}

impl fmt::Display for FwVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{:04}", self.major, self.minor, self.subminor)
    }
}

/// What the firmware says of its last error. It is shown as the end of a sentence, if at all.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct HealthBuffer {
    pub(super) synd: u8,
    pub(super) ext_synd: u16,
    /// Where in the firmware an assertion failed.
    pub(super) assert_exit_ptr: u32,
    /// All of it, for the vendor.
    pub(super) bytes: [[u8; 4]; init_seg::HEALTH_BUFFER_SIZE / 4],
    /// Recovery flow required: it asks for a reset.
    rfr: bool,
}

impl HealthBuffer {
    /// All ones come from a card that does not answer.
    fn has_error(&self) -> bool {
        !matches!(self.synd, 0 | 0xff)
    }

    pub(super) fn is_survivable(&self) -> bool {
        self.has_error() && !self.rfr
    }

    fn wants_reset(&self) -> bool {
        self.has_error() && self.rfr
    }

    pub(super) fn meaning(&self) -> Option<&'static str> {
        self.has_error().then_some(match self.synd {
            0x01 => "an internal error",
            0x07 => "a stuck processor",
            0x08 | 0x0b | 0x0f => "a hardware error",
            0x09 => "a damaged firmware image",
            0x0a | 0x12 => "a PCI error on reading its pages",
            0x0c..=0x0e => "an EQ error",
            0x10 => "overheating",
            0x13 => "a security lockdown",
            _ => "an unknown error",
        })
    }
}

impl fmt::Display for HealthBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (synd, detail, address) = (self.synd, self.ext_synd, self.assert_exit_ptr);
        let Some(meaning) = self.meaning() else {
            return Ok(());
        };
        write!(
            f,
            "; it reports {meaning} (syndrome {synd:#x}, detail {detail:#x}, at {address:#x})"
        )
    }
}

/// Why a card was given up.
#[derive(Clone, Copy)]
pub(super) struct Failure {
    pub(super) cause: &'static str,
    pub(super) health: HealthBuffer,
}

pub(super) struct InitSeg {
    pci: PciDev,
    registers: Mapping,
    expects_enabled: AtomicFlag,
}

impl InitSeg {
    pub(super) fn map(pci: &PciDev) -> Result<Self> {
        Ok(Self {
            pci: pci.clone(),
            registers: BarRange::new(pci, 0, 0, init_seg::SIZE)?.map(Caching::Uncached)?,
            expects_enabled: AtomicFlag::new(false),
        })
    }

    #[inline]
    pub(super) fn pci(&self) -> &PciDev {
        &self.pci
    }

    fn read(&self, offset: usize) -> [u8; 4] {
        // What the bus gives for a register that is not there.
        let word = self.registers.read_be32(offset).unwrap_or(u32::MAX);
        word.to_be_bytes()
    }

    fn cmdif_rev_fw_sub(&self) -> CmdifRevFwSub {
        CmdifRevFwSub(self.read(init_seg::CMDIF_REV_FW_SUB))
    }

    pub(super) fn fw_version(&self) -> FwVersion {
        let revision = FwRev(self.read(init_seg::FW_REV));
        FwVersion {
            major: revision.get(FwRev::MAJOR),
            minor: revision.get(FwRev::MINOR),
            subminor: self.cmdif_rev_fw_sub().get(CmdifRevFwSub::SUBMINOR),
        }
    }

    pub(super) fn cmdif_rev(&self) -> u16 {
        self.cmdif_rev_fw_sub().get(CmdifRevFwSub::CMDIF_REV)
    }

    pub(super) fn cmdq(&self) -> CmdqAddrLSz {
        CmdqAddrLSz(self.read(init_seg::CMDQ_ADDR_L_SZ))
    }

    /// The time that the firmware wants for a command, or zero.
    pub(super) fn cmd_timeout(&self) -> Delta {
        let is_offered = self.read(init_seg::CMD_Q_INIT_TO) != [0; 4];
        let millis = Timeout(self.read(init_seg::CMD_EXEC_TO)).millis();
        Delta::from_millis(if is_offered { millis as i64 } else { 0 })
    }

    /// Waits until the firmware has finished starting.
    pub(super) fn wait_until_ready(&self, timeout: Delta) -> Result {
        let read = || match self.read(init_seg::INITIALIZING) {
            // A card that is being reset gives all ones too.
            [0xff, 0xff, 0xff, 0xff] if !self.pci.is_present() => Err(ENODEV),
            word => Ok(Initializing(word)),
        };
        let is_ready = |word: &Initializing| !word.get(Initializing::INITIALIZING);
        read_poll_timeout(read, is_ready, Delta::from_millis(2), timeout)?;
        Ok(())
    }

    /// Whether this is a BlueField's own CPU, which must serve the host's functions.
    pub(super) fn is_embedded_cpu(&self) -> bool {
        Initializing(self.read(init_seg::INITIALIZING)).get(Initializing::EMBEDDED_CPU)
    }

    pub(super) fn set_cmdq_address(&self, address: u64) -> Result {
        let registers = &self.registers;
        registers.write_be32(init_seg::CMDQ_ADDR_H, (address >> 32) as u32)?;
        registers.write_be32(init_seg::CMDQ_ADDR_L_SZ, address as u32)
    }

    pub(super) fn ring_cmd_doorbell(&self, slot: u32) -> Result {
        self.registers.write_be32(init_seg::CMD_DBELL, 1 << slot)
    }

    pub(super) fn internal_timer(&self) -> u64 {
        let half = |offset| u32::from_be_bytes(self.read(init_seg::INTERNAL_TIMER_H + offset));
        let (before, low, high) = (half(0), half(4), half(0));
        // The bottom half may have wrapped meanwhile.
        (u64::from(high) << 32) | u64::from(if high == before { low } else { half(4) })
    }

    pub(super) fn health_counter(&self) -> [u8; 4] {
        self.read(init_seg::HEALTH_COUNTER)
    }

    pub(super) fn health(&self) -> HealthBuffer {
        match HealthSynd(self.read(init_seg::HEALTH_SYND)).get(HealthSynd::SYND) {
            0 => HealthBuffer::default(),
            _ => self.read_health(),
        }
    }

    /// Reads it even if it names no error.
    pub(super) fn read_health(&self) -> HealthBuffer {
        let bytes: [_; 16] =
            core::array::from_fn(|index| self.read(init_seg::HEALTH_BUFFER + 4 * index));
        let word = |offset: usize| bytes[(offset - init_seg::HEALTH_BUFFER) / 4];
        let synd = HealthSynd(word(init_seg::HEALTH_SYND));
        HealthBuffer {
            synd: synd.get(HealthSynd::SYND),
            ext_synd: synd.get(HealthSynd::EXT_SYND),
            assert_exit_ptr: u32::from_be_bytes(word(init_seg::HEALTH_ASSERT_EXIT_PTR)),
            rfr: RfrSeverity(word(init_seg::HEALTH_RFR_SEVERITY)).get(RfrSeverity::RFR),
            bytes,
        }
    }

    /// Restarts firmware that has asked for it. A reset of the function would not do, since the
    /// firmware itself carries that out.
    pub(super) fn sw_reset_if_wanted(&self) {
        let offers = Initializing(self.read(init_seg::INITIALIZING));
        // Only a physical function may restart the firmware, which all functions share.
        let may_reset = offers.get(Initializing::SW_RESET_SUPPORTED) && !is_vf(&self.pci);
        let is_wanted = || self.health().wants_reset() && !self.cmdq().is_stopped();
        if !may_reset || !is_wanted() {
            return;
        }
        let lock = read_poll_timeout(
            || Ok(SwResetLock::try_lock(&self.pci)),
            |lock| lock.as_ref().err() != Some(&EBUSY) || !is_wanted(),
            Delta::from_millis(100),
            DUMP_TIMEOUT,
        );
        if is_wanted() {
            // Whatever comes of it, the function is reset next.
            let _ = self.stop_with(CmdqAddrLSz::SW_RESET);
        }
        drop(lock);
    }

    /// Writes the state of the NIC interface, and waits until the function is disabled.
    pub(super) fn stop_with(&self, state: u8) -> Result {
        let request = self
            .cmdq()
            .with(CmdqAddrLSz::NIC_INTERFACE, state)
            .with(CmdqAddrLSz::LOG_CMDQ_SIZE, 0)
            .with(CmdqAddrLSz::LOG_CMDQ_STRIDE, 0);
        self.registers
            .write_be32(init_seg::CMDQ_ADDR_L_SZ, u32::from_be_bytes(request.0))?;
        read_poll_timeout(
            || Ok(self.cmdq()),
            |cmdq| cmdq.get(CmdqAddrLSz::NIC_INTERFACE) == CmdqAddrLSz::DISABLED,
            Delta::from_millis(20),
            DISABLE_TIMEOUT,
        )?;
        Ok(())
    }

    /// Set this from the answer to `ENABLE_HCA` until the card is told to stop. At other times a
    /// healthy function may read as disabled.
    pub(super) fn expect_enabled(&self, is_expected: bool) {
        self.expects_enabled.xchg(is_expected, Full);
    }

    /// Says why the card cannot go on, if it cannot.
    pub(super) fn fatal_condition(&self) -> Option<&'static str> {
        let expects_enabled = || self.expects_enabled.load(Acquire);
        if self.pci.is_offline() {
            Some("it is cut off from the bus")
        } else if self.read(init_seg::HEALTH_FW_VER) == [0xff; 4] {
            Some("it does not answer on the bus")
        } else if self.health().wants_reset() {
            Some("its firmware asks for a reset")
        // The flag must hold on both sides of the read of the state.
        } else if expects_enabled() && self.cmdq().is_stopped() && expects_enabled() {
            Some("it has been disabled or reset")
        } else {
            None
        }
    }
}
