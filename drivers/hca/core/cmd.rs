// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command queue. Commands sleep for a bounded time, and may overlap. No signal ends a wait.

mod error;
mod failures;
mod mailbox;
mod overdue;
mod slots;

pub(crate) use self::{error::CmdError, mailbox::Tail};
pub(super) use self::{failures::FailureLog, overdue::PendingDestroy, slots::SlotClass};

use self::{
    error::OpcodeName,
    mailbox::Message,
    overdue::Overdue,
    slots::{CmdSlot, Slots},
};
use super::init_seg::{Failure, InitSeg};
use connectx::{
    cmd::{CmdQueueEntry, INLINE_SIZE, MAILBOX_ALIGN, MAILBOX_SIZE},
    ifc::{AccessReg, CreateOut, MboxIn, MboxOut, ObjCmd, Opcode, Register},
    init_seg::CMDIF_REV,
    Command, Layout,
};
use io::{dma::Pool, pci::PciDev};
use kernel::{
    fmt,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Full, Relaxed},
        Arc, SetOnce,
    },
    time::{Delta, Instant, Monotonic},
};

const BOOT_TIMEOUT: Delta = Delta::from_secs(120);
const DEFAULT_TIMEOUT: Delta = Delta::from_secs(60);
/// The most that the firmware can ask for.
const MAX_TIMEOUT: Delta = Delta::from_secs(600);
/// After this long without an answer, it is worth asking whether the card is alive.
const SUSPICIOUS_WAIT: Delta = Delta::from_millis(500);

/// A command of more bytes has a pool of mailboxes to itself, since a pool never shrinks.
pub(crate) const LONG_COMMAND: usize = 32 << 10;

/// A command in its most general form.
pub(super) struct Request<'h, 't> {
    pub(super) head: &'h [u8],
    pub(super) tail: Tail<'t>,
    /// With `None`, the opcode and the calling task decide.
    pub(super) class: Option<SlotClass>,
    /// The caller tells the operator what has run out, so the log needs no line for that refusal.
    pub(super) explains_exhaustion: bool,
}

impl<'h, 't> Request<'h, 't> {
    #[inline]
    pub(super) fn new(command: &'h impl Command, tail: Tail<'t>) -> Self {
        Self {
            head: command.as_bytes(),
            tail,
            class: None,
            explains_exhaustion: false,
        }
    }
}

/// Serves from one start of the firmware until [`CmdQueue::close`].
#[pin_data]
pub(super) struct CmdQueue {
    pub(super) init_seg: InitSeg,
    /// How long a command may take, from its doorbell.
    pub(super) timeout: Delta,
    /// Why the queue was closed, from a moment later on. A stop leaves it empty.
    pub(super) failure: SetOnce<Failure>,
    mailboxes: Pool,
    sent: Atomic<u32>,
    answered: Atomic<u32>,
    is_closed: AtomicFlag,
    failures: Arc<FailureLog>,
    #[pin]
    slots: Slots,
    #[pin]
    overdue: Overdue,
}

impl CmdQueue {
    /// Waits for the firmware to boot, and makes a queue of the size that it wants. Without a
    /// `timeout`, the firmware has a say in that too.
    pub(super) fn new(
        pci: &PciDev,
        timeout: Option<Delta>,
        failures: Arc<FailureLog>,
    ) -> Result<impl PinInit<Self, Error> + '_> {
        let init_seg = InitSeg::map(pci)?;
        init_seg
            .wait_until_ready(BOOT_TIMEOUT)
            .inspect_err(|error| dev_err!(pci, "the firmware has not booted: {error:?}\n"))?;
        if init_seg.is_embedded_cpu() {
            dev_err!(pci, "a BlueField's own CPU needs mlx5_core\n");
            return Err(ENODEV);
        }
        let size = init_seg.cmdq().slots_and_stride();
        let (Some(size), CMDIF_REV) = (size, init_seg.cmdif_rev()) else {
            dev_err!(pci, "the firmware has an unknown command interface\n");
            return Err(ENODEV);
        };
        let wanted = init_seg.cmd_timeout().clamp(DEFAULT_TIMEOUT, MAX_TIMEOUT);
        Ok(try_pin_init!(Self {
            init_seg,
            timeout: timeout.unwrap_or(wanted),
            failure: SetOnce::new(),
            mailboxes: Pool::new(pci, c"mailboxes", MAILBOX_SIZE, MAILBOX_ALIGN)?,
            sent: Atomic::new(0),
            answered: Atomic::new(0),
            is_closed: AtomicFlag::new(false),
            failures,
            slots <- Slots::new(pci, size),
            overdue <- Overdue::new(),
        }))
    }

    #[inline]
    pub(super) fn pci(&self) -> &PciDev {
        self.init_seg.pci()
    }

    /// Gives the card the queue.
    pub(super) fn open(&self) -> Result {
        self.init_seg.set_cmdq_address(self.slots.address())?;
        self.init_seg.wait_until_ready(BOOT_TIMEOUT)
    }

    /// Switches between polling and EQEs. No command may be in flight.
    pub(super) fn use_events(&self, has_events: bool) {
        self.slots.use_events(has_events);
    }

    /// Handles the EQE for the slots in `vector`. Works in any context.
    pub(super) fn complete(&self, vector: u32) {
        self.slots.wake(vector);
    }

    /// Rings no more doorbells, so that a command that is sent from now on gets no answer.
    pub(super) fn mute(&self) {
        self.slots.mute();
    }

    /// Cuts the card's DMA, and makes every command fail. Returns false if that had been done.
    pub(super) fn close(&self) -> bool {
        // A closed queue may outlive the start of the next, whose DMA it must leave alone.
        if self.is_closed() {
            return false;
        }
        // The card could not fetch a command once DMA is off.
        self.mute();
        // Users free the buffers of their WRs once the card counts as dead.
        self.pci().disable_dma();
        let is_first = !self.is_closed.xchg(true, Full);
        self.slots.wake_all();
        is_first
    }

    /// Tells whether the card has failed or been stopped. Works in any context.
    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Acquire)
    }

    /// Gives up on the card and says why, once.
    pub(super) fn fail(&self, cause: &'static str) {
        if self.close() {
            let health = self.init_seg.read_health();
            dev_err!(self.pci(), "the card has failed: {cause}{health}\n");
            self.failure.populate(Failure { cause, health });
        }
    }

    /// Gives up on the card if its registers say that it is dead.
    pub(super) fn check_fatal(&self) {
        if !self.is_closed() {
            self.init_seg.fatal_condition().inspect(|it| self.fail(it));
        }
    }

    #[inline(always)]
    pub(super) fn exec<C: Command>(&self, command: &C) -> Result<C::Reply, CmdError> {
        self.exec_with(command, Tail::NONE, &mut [])
    }

    /// Runs a command that `tail` follows, and fills `reply_tail` with what follows its reply.
    #[inline(always)]
    pub(super) fn exec_with<C: Command>(
        &self,
        command: &C,
        tail: Tail<'_>,
        reply_tail: &mut [u8],
    ) -> Result<C::Reply, CmdError> {
        let mut reply = C::Reply::ZERO;
        self.run(
            Request::new(command, tail),
            reply.as_bytes_mut(),
            reply_tail,
        )?;
        Ok(reply)
    }

    /// Like [`CmdQueue::exec`], for a command whose lack of resources is no news.
    pub(super) fn exec_quietly<C: Command>(&self, command: &C) -> Result<C::Reply, CmdError> {
        let mut reply = C::Reply::ZERO;
        let request = Request {
            explains_exhaustion: true,
            ..Request::new(command, Tail::NONE)
        };
        self.run(request, reply.as_bytes_mut(), &mut [])?;
        Ok(reply)
    }

    /// Reads the register that the index fields of `query` select.
    pub(super) fn read_register<R: Register>(&self, query: &R) -> Result<R, CmdError> {
        self.access_register(query, 1)
    }

    pub(super) fn write_register<R: Register>(&self, value: &R) -> Result<(), CmdError> {
        self.access_register(value, 0).map(drop)
    }

    fn access_register<R: Register>(&self, value: &R, op_mod: u16) -> Result<R, CmdError> {
        let command = AccessReg::default()
            .with(AccessReg::OP_MOD, op_mod)
            .with(AccessReg::REGISTER_ID, R::ID);
        let (tail, mut result) = (Tail::Bytes(value.as_bytes()), R::ZERO);
        self.exec_with(&command, tail, result.as_bytes_mut())?;
        Ok(result)
    }

    /// The one body of all forms of `exec`, so that it is compiled once.
    pub(super) fn run(
        &self,
        request: Request<'_, '_>,
        reply: &mut [u8],
        reply_tail: &mut [u8],
    ) -> Result<(), CmdError> {
        let serial = self.sent.fetch_add(1, Relaxed);
        let size = request.head.len().saturating_add(request.tail.len());
        let pool = || Pool::new(self.pci(), c"long command", MAILBOX_SIZE, MAILBOX_ALIGN);
        let own = (size > LONG_COMMAND).then(pool).transpose()?;
        let mut input = Message::new(own.as_ref().unwrap_or(&self.mailboxes), size, token(serial))?;
        input.fill(request.head, request.tail)?;
        let reply_size = reply.len() + reply_tail.len();
        let output = Message::new(&self.mailboxes, reply_size, token(serial))?;

        let opcode = MboxIn(input.inline).get(MboxIn::OPCODE);
        let class = request.class.unwrap_or_else(|| SlotClass::of(opcode));
        let output = self
            .transact(class, opcode, serial, input, output)
            .inspect_err(|&error| self.log_failure(opcode, error, request.explains_exhaustion))?;
        output.read(0, reply)?;
        Ok(output.read(reply.len(), reply_tail)?)
    }

    fn transact(
        &self,
        class: SlotClass,
        opcode: u16,
        serial: u32,
        input: Message,
        mut output: Message,
    ) -> Result<Message, CmdError> {
        let slot = self.claim(class)?;
        let entry = CmdQueueEntry::new(input.inline, input.msg(), output.msg(), token(serial));
        mlx5_trace::command(self.pci(), slot.index(), opcode);
        slot.send(&self.init_seg, &entry)?;

        // The card is timed from the doorbell, and not blamed for our wait for a slot or the CPU.
        let (start, mut waited) = (Instant::<Monotonic>::now(), Delta::ZERO);
        let error = loop {
            slot.pause(waited);
            waited = start.elapsed();
            if let Some(answer) = slot.answer() {
                output.inline = self.conclude(slot.index(), &answer)?;
                return Ok(output);
            }
            if waited > SUSPICIOUS_WAIT {
                self.check_fatal();
            }
            if self.is_closed() {
                break EIO;
            } else if waited > self.timeout {
                break ETIMEDOUT;
            }
        };
        self.overdue.add(slot, serial, [input, output]);
        Err(CmdError::Unanswered { error, serial })
    }

    fn claim(&self, class: SlotClass) -> Result<CmdSlot<'_>> {
        if self.is_closed() {
            return Err(EIO);
        }
        let slot = self.slots.claim(class, self.timeout);
        match self.is_closed() {
            true => Err(EIO),
            false => slot,
        }
    }

    /// Reads an answer, timely or late, and returns the inline part of the reply.
    fn conclude(&self, slot: u32, answer: &CmdQueueEntry) -> Result<[u8; INLINE_SIZE], CmdError> {
        self.answered.add(1, Relaxed);
        let reply = MboxOut(answer.get(CmdQueueEntry::OUTPUT_INLINE));
        let (status, syndrome) = (reply.get(MboxOut::STATUS), reply.get(MboxOut::SYNDROME));
        mlx5_trace::reply(self.pci(), slot, status, syndrome);
        match (answer.get(CmdQueueEntry::STATUS), status) {
            (0, 0) => Ok(reply.0),
            (0, _) => Err(CmdError::Refused { status, syndrome }),
            (delivery, _) => Err(CmdError::NotDelivered(delivery)),
        }
    }

    fn log_failure(&self, opcode: u16, error: CmdError, explains_exhaustion: bool) {
        if self.is_closed() || opcode == Opcode::Nop as u16 {
            return;
        }
        let is_news = self.failures.record(opcode, error);
        if is_news && !(explains_exhaustion && error.is_exhaustion()) {
            io::warn_limited!(self.pci(), "{} {}\n", OpcodeName(opcode), error);
        }
    }

    /// Counts the commands that have been answered. It wraps.
    pub(super) fn answered(&self) -> u32 {
        self.answered.load(Relaxed)
    }

    /// Tells whether any command is waiting for its answer.
    pub(super) fn is_busy(&self) -> bool {
        self.slots.is_busy()
    }

    /// Sends a `NOP`, and tells whether the card answers it or any other within the time-out.
    pub(super) fn is_answering(&self) -> bool {
        let before = self.answered();
        self.exec(&ObjCmd::new(Opcode::Nop, 0)).is_ok() || self.answered() != before
    }

    /// Tells whether the card still owns a command that nobody waits for.
    pub(super) fn has_overdue(&self) -> bool {
        !self.overdue.is_empty()
    }

    /// Has [`CmdQueue::settle_overdue`] destroy what the unanswered command `serial` may yet make.
    /// Gives `pending` back if the answer has come and gone, so that what it said is lost.
    pub(super) fn destroy_when_made(
        &self,
        serial: u32,
        pending: PendingDestroy,
    ) -> Result<(), PendingDestroy> {
        self.overdue.attach(serial, pending)
    }

    /// Frees the overdue commands that have been answered at last. `destroy` gets the number of
    /// each object that they have made.
    pub(super) fn settle_overdue(&self, destroy: impl Fn(PendingDestroy, u32)) {
        while let Some((command, answer)) = self.overdue.take_answered(&self.slots) {
            let outcome = self.conclude(command.slot, &answer);
            if let (Some(pending), Ok(reply)) = (command.pending, outcome) {
                destroy(pending, CreateOut(reply).get(CreateOut::NUMBER));
            }
        }
    }

    /// Frees all that is overdue, once the card has forgotten it.
    pub(super) fn forget_overdue(&self) {
        self.overdue.clear();
    }

    /// Lists the commands that the card has not answered yet.
    pub(super) fn show(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.slots.in_flight().try_for_each(|(slot, opcode, age)| {
            let (name, age) = (OpcodeName(opcode), age.as_millis());
            out.write_fmt(fmt!("slot {}: {} for {} ms\n", slot, name, age))
        })
    }
}

/// Ties a command to its mailboxes. It is never zero.
fn token(serial: u32) -> u8 {
    (serial % 255) as u8 + 1
}
