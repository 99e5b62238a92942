// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starts and stops a function.

use super::{
    command_queue::Lane,
    eq::{EventQueue, Purpose},
    firmware::Firmware,
    health::Watch,
    pages::{Need, Pages},
    transaction::Tail,
    Caps, Hca, Uar,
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
use kernel::{
    prelude::*,
    sync::{atomic::Full, Arc},
    time::Delta,
};

/// The revision of the command set that the driver speaks.
const ISSI: u16 = 1;
const DRIVER_VERSION: &[u8] = b"Linux,mlx5_rs,0.1.0";

/// A function that has been started. End it with [`Running::stop`].
pub(crate) struct Running {
    health: Watch,
    hca: Arc<Hca>,
    /// `None` after [`Running::shut_down`].
    services: Option<Services>,
    session: Session,
}

impl Running {
    /// Starts the function. On failure it is left stopped. A command may take `patience`.
    pub(crate) fn start(function: &Function<'_>, patience: Option<Delta>) -> Result<Self> {
        let firmware = Firmware::new(function, patience)?;
        let mut session = Session {
            pages: Pages::new(&firmware)?,
            firmware,
            stage: Stage::Unknown,
        };
        function.enable_dma();
        match session
            .open()
            .and_then(|()| Services::start(&session, function))
        {
            Ok((services, health)) => Ok(Self {
                health,
                hca: services.hca.0.clone(),
                services: Some(services),
                session,
            }),
            Err(error) => {
                session.end(function);
                Err(error)
            }
        }
    }

    pub(crate) fn hca(&self) -> &Arc<Hca> {
        &self.hca
    }

    /// Finds out now whether the card is dead, and if so tells the subscriber. The users are
    /// cut off unless [`Running::stop`] follows in time.
    pub(crate) fn expect_stop(&self) {
        self.health.expect_stop();
    }

    /// Stops the function under its users, who then find it dead. It forgets all our memory.
    pub(crate) fn shut_down(&mut self, function: &Function<'_>) {
        let has_forgotten = self.hca.caps.general.get(GeneralCaps::FAST_TEARDOWN)
            && self.session.tear_down_fast().is_ok();
        self.session.firmware.close();
        self.health.look_now();
        // Some platforms cannot give the next kernel vectors that this one has kept.
        self.services = None;
        if !has_forgotten {
            // A failure has been logged, and DMA is off.
            let _ = self.session.reset(function);
        }
    }

    /// Stops the function. Every object made from [`Running::hca`] should be gone.
    pub(crate) fn stop(self, function: &Function<'_>) {
        // The firmware would refuse to destroy what the leftovers rest on.
        if self.session.firmware.has_leftovers() {
            self.session.firmware.close();
        }
        drop((self.health, self.hca, self.services));
        self.session.end(function);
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

/// The time during which the card may use our memory.
struct Session {
    firmware: Arc<Firmware>,
    pages: Arc<Pages>,
    stage: Stage,
}

impl Session {
    fn open(&mut self) -> Result {
        let firmware = &*self.firmware;
        firmware.open()?;
        firmware.exec(&EnableHca::default())?;
        firmware.is_enabled.xchg(true, Full);
        self.stage = Stage::Enabled;

        let revisions = firmware.exec(&QueryIssi::default())?;
        if revisions.get(QueryIssiOut::SUPPORTED_ISSI_DW0) & (1 << ISSI) == 0 {
            dev_err!(firmware.device(), "the firmware is too old\n");
            return Err(ENODEV);
        }
        firmware.exec(&SetIssi::default().with(SetIssi::CURRENT_ISSI, ISSI))?;
        self.pages.supply(Need::Boot)?;

        if !firmware.device().is_virtual() {
            let order = if cfg!(target_endian = "big") { 0x80 } else { 0 };
            firmware.write_register(&HostEndianness::ZERO.with(HostEndianness::ORDER, order))?;
        }
        let caps = Caps::negotiate(firmware)?;
        self.pages.supply(Need::Init)?;

        let mut init = InitHca::default();
        if caps.get(GeneralCaps::SW_OWNER_ID) {
            init.set(InitHca::SW_OWNER_ID, io::random());
        }
        firmware.exec(&init)?;
        self.stage = Stage::Initialized;

        if caps.get(GeneralCaps::DRIVER_VERSION) {
            let mut text = [0; 64];
            text[..DRIVER_VERSION.len()].copy_from_slice(DRIVER_VERSION);
            // It only serves the card's management interface.
            let _ = firmware
                .exec(&SetDriverVersion::default().with(SetDriverVersion::DRIVER_VERSION, text));
        }
        Ok(())
    }

    /// Makes the card forget our memory, by asking or else by a reset, and only then frees it.
    fn end(self, function: &Function<'_>) {
        let Self {
            firmware, pages, ..
        } = &self;
        let closed = self.close().is_ok();
        firmware.close();

        if !closed && self.reset(function).is_err() {
            firmware.quarantine.make_permanent();
            core::mem::forget((firmware.clone(), pages.lent_memory()));
            return;
        }
        firmware.quarantine.lift();
        firmware.forget_overdue();
    }

    fn reset(&self, function: &Function<'_>) -> Result {
        // A card that has left the bus loses its state before it comes back.
        if !function.is_present() {
            return Ok(());
        }
        dev_info!(function, "resetting the function\n");
        self.firmware.segment.reset_if_wanted();
        function.reset().inspect_err(|error| {
            dev_err!(
                function,
                "cannot reset ({error:?}), so its memory stays reserved\n"
            )
        })
    }

    /// Disables the function with all its objects and pages in one step.
    fn tear_down_fast(&self) -> Result {
        let firmware = &*self.firmware;
        let command =
            TeardownHca::default().with(TeardownHca::PROFILE, TeardownHca::PREPARE_FAST_TEARDOWN);
        let mut reply = TeardownHcaOut::ZERO;
        let output = [reply.as_bytes_mut(), &mut []];
        firmware.is_enabled.xchg(false, Full);
        firmware.call(
            Some(Lane::Kernel),
            command.as_bytes(),
            Tail::Bytes(&[]),
            output,
        )?;
        if reply.get(TeardownHcaOut::STATE) {
            return Err(EIO);
        }
        firmware.queue.shut();
        firmware.segment.stop_with(CmdqAddrLSz::DISABLED)
    }

    fn close(&self) -> Result {
        if self.stage == Stage::Unknown || self.firmware.has_leftovers() {
            return Err(EBUSY);
        }
        if self.stage == Stage::Initialized {
            self.firmware.exec(&TeardownHca::default())?;
        }
        self.pages.reclaim_all()?;
        self.firmware.is_enabled.xchg(false, Full);
        self.firmware.exec(&DisableHca::default())?;
        Ok(())
    }
}

/// What runs beside an initialised function, in the order in which it stops.
struct Services {
    hca: CompletionOwner,
    _page_eq: Option<EventQueue>,
    _page_worker: Worker,
    _async_eq: EventQueue,
    _command_eq: CommandEvents,
    _uar: KernelUar,
}

impl Services {
    fn start(session: &Session, function: &Function<'_>) -> Result<(Self, Watch)> {
        let Session {
            firmware, pages, ..
        } = session;
        let uar = KernelUar {
            uar: Arc::new(Uar::new_in(firmware)?, GFP_KERNEL)?,
            firmware: firmware.clone(),
        };
        let (hca, vectors) = Hca::new(firmware, function, &uar.uar)?;
        let queue = |purpose| EventQueue::new(&hca, &vectors, purpose);

        let command_eq = CommandEvents::new(firmware, queue(Purpose::Commands)?);
        let async_eq = queue(Purpose::Async)?;
        let page_worker = pages.serve()?;
        let page_eq = (!hca.caps.general.get(GeneralCaps::PAGE_REQUEST_DISABLE))
            .then(|| queue(Purpose::Pages(pages.clone())))
            .transpose()?;

        let mut rings = KVec::new();
        let queues = [Some(&command_eq.queue), Some(&async_eq), page_eq.as_ref()];
        for queue in queues.into_iter().flatten() {
            rings.push(queue.ring.clone(), GFP_KERNEL)?;
        }
        let health = Watch::start(&hca, rings)?;
        let services = Self {
            hca: CompletionOwner(hca),
            _page_eq: page_eq,
            _page_worker: page_worker,
            _async_eq: async_eq,
            _command_eq: command_eq,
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

/// Ends the completion queues, even if other references keep the [`Hca`] alive.
struct CompletionOwner(Arc<Hca>);

impl Drop for CompletionOwner {
    fn drop(&mut self) {
        self.0.destroy_completion_eqs();
    }
}

/// While this exists, commands wait for events. The one that destroys the queue is polled.
struct CommandEvents {
    firmware: Arc<Firmware>,
    queue: EventQueue,
}

impl CommandEvents {
    fn new(firmware: &Arc<Firmware>, queue: EventQueue) -> Self {
        firmware.queue.use_events(true);
        let firmware = firmware.clone();
        Self { firmware, queue }
    }
}

impl Drop for CommandEvents {
    fn drop(&mut self) {
        self.firmware.queue.use_events(false);
    }
}
