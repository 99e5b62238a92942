// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starts and stops a function's firmware.

use super::{
    caps::Caps,
    cmd::{Request, SlotClass, Tail},
    device::CoreDev,
    eq::{Eq, EqType},
    firmware::Firmware,
    hca::Hca,
    health::HealthPoll,
    ids::is_vf,
    notifier::{Notifier, Subscription},
    pages::{Pages, StartupPages},
    uar::{log_uars_per_page, Uar},
};
use connectx::{
    ifc::{
        DisableHca, EnableHca, GeneralCaps, HostEndianness, InitHca, QueryIssi, QueryIssiOut,
        SetDriverVersion, SetIssi, TeardownHca, TeardownHcaOut,
    },
    init_seg::CmdqAddrLSz,
    Layout,
};
use io::{pci::Function, work::Worker};
use kernel::{prelude::*, sync::Arc};

/// The revision of the command set that the driver speaks.
const ISSI: u16 = 1;
/// What precedes the version in `SET_DRIVER_VERSION`.
const DRIVER_NAME: &[u8] = b"Linux,mlx5_rs,";

/// A function that has been started. End it with [`Running::stop`].
pub(crate) struct Running {
    health: HealthPoll,
    hca: Arc<Hca>,
    /// `None` after [`Running::shut_down`].
    services: Option<Services>,
    setup: FunctionSetup,
    device: Arc<CoreDev>,
}

impl Running {
    /// Starts the function. On failure it is left stopped.
    pub(crate) fn start(device: &Arc<CoreDev>, function: &Function<'_>) -> Result<Self> {
        let firmware = Firmware::new(function, device.cmd_timeout, device.failures.clone())?;
        let mut setup = FunctionSetup {
            pages: Pages::new(&firmware)?,
            firmware,
            stage: Stage::Unknown,
            log_uars_per_page: 0,
        };
        function.enable_dma();
        let started = setup
            .open()
            .and_then(|()| Services::start(device, &setup, function));
        let (services, health) = match started {
            Ok(started) => started,
            Err(error) => {
                setup.end(function);
                return Err(error);
            }
        };
        let hca = services.comp_eqs.0.clone();
        device.started(&hca);
        // Only now can a failure lead to a recovery.
        health.begin();
        Ok(Self {
            health,
            hca,
            services: Some(services),
            setup,
            device: device.clone(),
        })
    }

    pub(crate) fn hca(&self) -> &Arc<Hca> {
        &self.hca
    }

    /// Finds out now whether the card is dead, and if so tells the subscribers. The users are
    /// cut off unless [`Running::stop`] follows in time.
    pub(crate) fn expect_stop(&self) {
        self.health.expect_stop();
    }

    /// Stops the function under its users, who then find it dead. It forgets all our memory.
    pub(crate) fn shut_down(&mut self, function: &Function<'_>) {
        let has_forgotten =
            self.hca.cap(GeneralCaps::FAST_TEARDOWN) && self.setup.fast_teardown().is_ok();
        self.hca.cmd().close();
        self.health.poll_now();
        // Some platforms cannot give the next kernel vectors that this one has kept.
        self.services = None;
        if !has_forgotten {
            // A failure has been logged, and DMA is off.
            let _ = self.setup.reset(function);
        }
    }

    /// Stops the function. Every object made from [`Running::hca`] should be gone.
    pub(crate) fn stop(self, function: &Function<'_>) {
        self.device.stopping();
        // The firmware would refuse to destroy what the leftovers rest on.
        if self.setup.firmware.has_leftovers() {
            self.hca.cmd().close();
        }
        drop((self.health, self.services));
        self.setup.end(function);
        self.device.stopped();
    }
}

/// How far the firmware has come.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Perhaps as an earlier driver left it.
    Unknown,
    Enabled,
    Initialized,
}

/// From `ENABLE_HCA` to `DISABLE_HCA`: the time during which the card may use our memory.
struct FunctionSetup {
    firmware: Arc<Firmware>,
    pages: Arc<Pages>,
    stage: Stage,
    log_uars_per_page: u32,
}

impl FunctionSetup {
    fn open(&mut self) -> Result {
        let cmd = &self.firmware.cmd;
        cmd.open()?;
        cmd.exec(&EnableHca::default())?;
        cmd.init_seg.expect_enabled(true);
        self.stage = Stage::Enabled;

        let revisions = cmd.exec(&QueryIssi::default())?;
        if revisions.get(QueryIssiOut::SUPPORTED_ISSI_DW0) & (1 << ISSI) == 0 {
            dev_err!(cmd.pci(), "the firmware is too old\n");
            return Err(ENODEV);
        }
        cmd.exec(&SetIssi::default().with(SetIssi::CURRENT_ISSI, ISSI))?;
        self.pages.supply(StartupPages::Boot)?;

        if !is_vf(cmd.pci()) {
            let order = if cfg!(target_endian = "big") { 0x80 } else { 0 };
            cmd.write_register(&HostEndianness::ZERO.with(HostEndianness::ORDER, order))?;
        }
        let caps = Caps::negotiate(cmd)?;
        self.log_uars_per_page = log_uars_per_page(&caps);
        self.pages.supply(StartupPages::Init)?;

        let mut init = InitHca::default();
        if caps.get(GeneralCaps::SW_OWNER_ID) {
            init.set(InitHca::SW_OWNER_ID, io::random());
        }
        cmd.exec(&init)?;
        self.stage = Stage::Initialized;

        if caps.get(GeneralCaps::DRIVER_VERSION) {
            let mut text = [0; 64];
            let name = [DRIVER_NAME, io::module::version().to_bytes()];
            (text.iter_mut().zip(name.into_iter().flatten())).for_each(|(to, &byte)| *to = byte);
            // It only serves the card's management interface.
            let _ =
                cmd.exec(&SetDriverVersion::default().with(SetDriverVersion::DRIVER_VERSION, text));
        }
        Ok(())
    }

    /// Makes the card forget our memory, by asking or else by a reset, and only then frees it.
    fn end(self, function: &Function<'_>) {
        let (firmware, is_disabled) = (&self.firmware, self.close().is_ok());
        firmware.cmd.close();

        if !is_disabled && self.reset(function).is_err() {
            firmware.quarantine.make_permanent();
            core::mem::forget((firmware.clone(), self.pages.take_lent()));
            return;
        }
        firmware.quarantine.lift();
        firmware.cmd.forget_overdue();
        drop(self.pages.take_lent());
    }

    fn reset(&self, function: &Function<'_>) -> Result {
        // A card that has left the bus loses its state before it comes back.
        if !function.is_present() {
            return Ok(());
        }
        dev_info!(function, "resetting the function\n");
        self.firmware.cmd.init_seg.sw_reset_if_wanted();
        function.reset().inspect_err(|error| {
            dev_err!(
                function,
                "cannot reset ({error:?}), so its memory stays reserved\n"
            )
        })
    }

    /// Disables the function with all its objects and pages in one step.
    fn fast_teardown(&self) -> Result {
        let cmd = &self.firmware.cmd;
        let command =
            TeardownHca::default().with(TeardownHca::PROFILE, TeardownHca::PREPARE_FAST_TEARDOWN);
        let request = Request {
            class: Some(SlotClass::Kernel),
            ..Request::new(&command, Tail::NONE)
        };
        let mut reply = TeardownHcaOut::ZERO;
        cmd.init_seg.expect_enabled(false);
        cmd.run(request, reply.as_bytes_mut(), &mut [])?;
        if reply.get(TeardownHcaOut::STATE) {
            return Err(EIO);
        }
        cmd.mute();
        cmd.init_seg.stop_with(CmdqAddrLSz::DISABLED)
    }

    fn close(&self) -> Result {
        let cmd = &self.firmware.cmd;
        if self.stage == Stage::Unknown || self.firmware.has_leftovers() {
            return Err(EBUSY);
        }
        if self.stage == Stage::Initialized {
            cmd.exec(&TeardownHca::default())?;
        }
        self.pages.reclaim_all()?;
        cmd.init_seg.expect_enabled(false);
        cmd.exec(&DisableHca::default())?;
        Ok(())
    }
}

/// What runs beside an initialised function, in the order in which it stops.
struct Services {
    comp_eqs: CompEqs,
    _page_eq: Option<Eq>,
    _page_requests: (Subscription, Worker),
    _async_eq: Eq,
    _cmd_eq: CmdEq,
    _uar: KernelUar,
}

impl Services {
    fn start(
        device: &Arc<CoreDev>,
        setup: &FunctionSetup,
        function: &Function<'_>,
    ) -> Result<(Self, HealthPoll)> {
        let (firmware, pages) = (&setup.firmware, &setup.pages);
        let uar = KernelUar {
            uar: Uar::alloc(firmware, None, setup.log_uars_per_page)?,
            firmware: firmware.clone(),
        };
        let notifier = Notifier::new(device.events.clone())?;
        let hca = Hca::new(function, firmware, pages, notifier, &uar.uar)?;

        let cmd_eq = CmdEq::new(firmware, hca.eqs.create(EqType::Cmd)?);
        let async_eq = hca.eqs.create(EqType::for_async(&hca.caps.general))?;
        let page_requests = pages.serve(&hca.notifier)?;
        let page_eq = (!hca.cap(GeneralCaps::PAGE_REQUEST_DISABLE))
            .then(|| hca.eqs.create(EqType::Pages))
            .transpose()?;

        let mut rings = KVec::new();
        let eqs = [Some(&cmd_eq.eq), Some(&async_eq), page_eq.as_ref()];
        for eq in eqs.into_iter().flatten() {
            rings.push(eq.ring.clone(), GFP_KERNEL)?;
        }
        let health = HealthPoll::start(device, &hca, rings)?;
        let services = Self {
            comp_eqs: CompEqs(hca),
            _page_eq: page_eq,
            _page_requests: page_requests,
            _async_eq: async_eq,
            _cmd_eq: cmd_eq,
            _uar: uar,
        };
        Ok((services, health))
    }
}

/// The UAR that all the kernel's queues name. It stays if one of them may be in quarantine.
struct KernelUar {
    uar: Arc<Uar>,
    firmware: Arc<Firmware>,
}

impl Drop for KernelUar {
    fn drop(&mut self) {
        if self.firmware.has_leftovers() {
            self.firmware.quarantine.hold(self.uar.clone());
        }
    }
}

/// Ends the completion EQs, even if other references keep the [`Hca`] alive.
struct CompEqs(Arc<Hca>);

impl Drop for CompEqs {
    fn drop(&mut self) {
        self.0.eqs.close();
    }
}

/// While this exists, commands wait for EQEs. The one that destroys the EQ is polled.
struct CmdEq {
    firmware: Arc<Firmware>,
    eq: Eq,
}

impl CmdEq {
    fn new(firmware: &Arc<Firmware>, eq: Eq) -> Self {
        firmware.cmd.use_events(true);
        let firmware = firmware.clone();
        Self { firmware, eq }
    }
}

impl Drop for CmdEq {
    fn drop(&mut self) {
        self.firmware.cmd.use_events(false);
    }
}
