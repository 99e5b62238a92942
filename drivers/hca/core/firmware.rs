// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One function's firmware, and the forms in which commands are given to it.

use super::{
    command_queue::CommandQueue,
    failures::Failures,
    init_seg::{Segment, Version},
    overdue::Overdue,
    quarantine::Quarantine,
    transaction::Tail,
    usage::Usage,
    CommandError,
};
use connectx::{
    cmd::{MAILBOX_ALIGN, MAILBOX_SIZE},
    ifc::{AccessReg, Register},
    init_seg::CMDIF_REV,
    Command, Layout,
};
use io::{dma::Pool, pci::PciDev};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Full, Relaxed},
        Arc,
    },
    time::Delta,
};

const BOOT_LIMIT: Delta = Delta::from_secs(120);
const USUAL_PATIENCE: Delta = Delta::from_secs(60);
/// The most that the firmware can ask for.
const MOST_PATIENCE: Delta = Delta::from_secs(600);

/// The way to one function's firmware. Commands sleep, and may overlap.
#[pin_data]
pub(crate) struct Firmware {
    device: PciDev,
    version: Version,
    pub(super) segment: Segment,
    pub(super) mailboxes: Pool,
    /// How long a command may take.
    pub(crate) patience: Delta,
    pub(super) commands_sent: Atomic<u32>,
    /// Counts the commands that have been answered.
    pub(super) answers: Atomic<u32>,
    /// From the answer to `ENABLE_HCA` until the card is told to stop. Else it may read as disabled.
    pub(super) is_enabled: AtomicFlag,
    pub(super) usage: Usage,
    pub(super) lent_pages: Atomic<usize>,
    dead: AtomicFlag,
    #[pin]
    pub(super) queue: CommandQueue,
    #[pin]
    pub(super) quarantine: Quarantine,
    #[pin]
    pub(super) overdue: Overdue,
    #[pin]
    pub(super) failures: Failures,
}

impl Firmware {
    /// Waits for the firmware to boot, and makes a command queue of the shape that it wants.
    /// Without `patience`, the firmware has a say in it.
    pub(super) fn new(device: &PciDev, patience: Option<Delta>) -> Result<Arc<Self>> {
        let segment = Segment::map(device)?;
        segment
            .wait_until_ready(device, BOOT_LIMIT)
            .inspect_err(|error| dev_err!(device, "the firmware has not booted: {error:?}\n"))?;
        let shape = segment.queue_shape().slots_and_stride();
        let (Some(shape), CMDIF_REV) = (shape, segment.interface_revision()) else {
            dev_err!(device, "the firmware has an unknown command interface\n");
            return Err(ENODEV);
        };
        let patience = patience.unwrap_or(
            segment
                .command_timeout()
                .clamp(USUAL_PATIENCE, MOST_PATIENCE),
        );
        let firmware = try_pin_init!(Self {
            device: device.clone(),
            version: segment.version(),
            segment,
            mailboxes: Pool::new(device, c"mailboxes", MAILBOX_SIZE, MAILBOX_ALIGN)?,
            patience,
            commands_sent: Atomic::new(0),
            answers: Atomic::new(0),
            is_enabled: AtomicFlag::new(false),
            usage: Usage::new(),
            lent_pages: Atomic::new(0),
            dead: AtomicFlag::new(false),
            queue <- CommandQueue::new(device, shape),
            quarantine <- Quarantine::new(),
            overdue <- Overdue::new(),
            failures <- Failures::new(),
        });
        Arc::pin_init(firmware, GFP_KERNEL)
    }

    /// Gives the card the command queue.
    pub(super) fn open(&self) -> Result {
        self.segment.set_queue_address(self.queue.address())?;
        self.segment.wait_until_ready(&self.device, BOOT_LIMIT)
    }

    /// Cuts the card off, and makes every command fail. Returns false if that had been done.
    pub(super) fn close(&self) -> bool {
        // A closed `Firmware` may outlive the start of the next, whose DMA it must leave alone.
        if self.is_dead() {
            return false;
        }
        // The card could not fetch a command once DMA is off.
        self.queue.shut();
        // Users free the buffers of their requests once the card counts as dead.
        self.device.disable_dma();
        let is_first = !self.dead.xchg(true, Full);
        self.queue.wake_all();
        is_first
    }

    /// The PCI function.
    pub(crate) fn device(&self) -> &PciDev {
        &self.device
    }

    /// The firmware's version.
    pub(crate) fn version(&self) -> Version {
        self.version
    }

    /// Counts the 4 KiB pages that the firmware holds.
    pub(crate) fn lent_pages(&self) -> usize {
        self.lent_pages.load(Relaxed)
    }

    /// Tells whether the card has failed or been stopped. Works in any context.
    #[inline]
    pub(crate) fn is_dead(&self) -> bool {
        self.dead.load(Acquire)
    }

    /// Looks at the card, and gives up on it if it is dead.
    pub(super) fn check_vital_signs(&self) {
        if self.is_dead() {
            return;
        }
        // The flag must hold on both sides of the read of the state.
        let was_enabled = self.is_enabled.load(Acquire);
        if self.device.is_offline() {
            self.fail("it is cut off from the bus");
        } else if let Some(condition) = self.segment.fatal_condition() {
            self.fail(condition);
        } else if was_enabled
            && self.segment.queue_shape().is_stopped()
            && self.is_enabled.load(Acquire)
        {
            self.fail("it has been disabled or reset");
        }
    }

    /// Gives up on the card and says why, once.
    pub(crate) fn fail(&self, condition: &str) {
        if self.close() {
            let report = self.segment.health();
            dev_err!(
                self.device,
                "the card has failed: {}{}\n",
                condition,
                report
            );
        }
    }

    /// Tells whether the card may hold memory that no command can take back.
    pub(super) fn has_leftovers(&self) -> bool {
        !self.quarantine.is_empty() || !self.overdue.is_empty()
    }

    /// Runs a command.
    #[inline(always)]
    pub(crate) fn exec<C: Command>(&self, command: &C) -> Result<C::Reply, CommandError> {
        self.exec_with_tails(command, &[], &mut [])
    }

    /// Runs a command that `tail` follows, and fills `reply_tail` with what follows its reply.
    #[inline(always)]
    pub(crate) fn exec_with_tails<C: Command>(
        &self,
        command: &C,
        tail: &[u8],
        reply_tail: &mut [u8],
    ) -> Result<C::Reply, CommandError> {
        let mut reply = C::Reply::ZERO;
        let output = [reply.as_bytes_mut(), reply_tail];
        self.call(None, command.as_bytes(), Tail::Bytes(tail), output)?;
        Ok(reply)
    }

    /// Runs a command that `count` big-endian words follow: those of `list`, and then zeros.
    #[inline(always)]
    pub(crate) fn exec_with_list<C: Command>(
        &self,
        command: &C,
        count: usize,
        list: impl IntoIterator<Item = u64>,
    ) -> Result<C::Reply, CommandError> {
        let (mut reply, mut list) = (C::Reply::ZERO, list.into_iter());
        let tail = Tail::Words(count, &mut list);
        self.call(
            None,
            command.as_bytes(),
            tail,
            [reply.as_bytes_mut(), &mut []],
        )?;
        Ok(reply)
    }

    /// Reads the register that the index fields of `query` select.
    pub(crate) fn read_register<R: Register>(&self, query: &R) -> Result<R, CommandError> {
        self.access_register(query, 1)
    }

    /// Writes a register.
    pub(crate) fn write_register<R: Register>(&self, value: &R) -> Result<(), CommandError> {
        self.access_register(value, 0).map(drop)
    }

    fn access_register<R: Register>(&self, value: &R, op_mod: u16) -> Result<R, CommandError> {
        let command = AccessReg::default()
            .with(AccessReg::OP_MOD, op_mod)
            .with(AccessReg::REGISTER_ID, R::ID);
        let mut result = R::ZERO;
        self.exec_with_tails(&command, value.as_bytes(), result.as_bytes_mut())?;
        Ok(result)
    }
}
