// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Sends commands and waits for their replies.

use super::{
    command_queue::{CommandQueue, Lane, Slot},
    message::Message,
    quarantine::Quarantine,
    segment::{Segment, Version},
    CommandError,
};
use connectx::{
    command::{Descriptor, MAILBOX_ALIGN, MAILBOX_SIZE},
    ifc::{AccessReg, Header, Opcode, Register, Status},
    segment::INTERFACE_REVISION,
    Command, Layout,
};
use io::{dma::Pool, pci::Device, warn_limited};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Full, Relaxed, Release},
        Arc,
    },
    time::{Delta, Instant, Monotonic},
};

const BOOT_LIMIT: Delta = Delta::from_secs(120);
const QUEUE_LIMIT: Delta = Delta::from_secs(2);
const COMMAND_LIMIT: Delta = Delta::from_secs(60);
/// After this long without an answer, it is worth asking whether the card is alive.
const SUSPICIOUS_WAIT: Delta = Delta::from_millis(500);

/// The way to one function's firmware. Commands sleep, ignore signals, and may overlap.
#[pin_data]
pub(crate) struct Firmware {
    device: Device,
    version: Version,
    pub(super) segment: Segment,
    mailboxes: Pool,
    commands_sent: Atomic<u32>,
    pub(super) lent_pages: Atomic<usize>,
    dead: AtomicFlag,
    #[pin]
    pub(super) queue: CommandQueue,
    #[pin]
    pub(super) quarantine: Quarantine,
}

impl Firmware {
    /// Waits for the firmware to boot, and makes a command queue of the shape that it wants.
    pub(super) fn new(device: &Device) -> Result<Arc<Self>> {
        let segment = Segment::map(device)?;
        segment
            .wait_until_ready(BOOT_LIMIT)
            .inspect_err(|error| dev_err!(device, "the firmware has not booted: {error:?}\n"))?;
        let shape = segment.queue_shape().slots_and_stride();
        let (Some(shape), INTERFACE_REVISION) = (shape, segment.interface_revision()) else {
            dev_err!(device, "the firmware has an unknown command interface\n");
            return Err(ENODEV);
        };
        let firmware = try_pin_init!(Self {
            device: device.clone(),
            version: segment.version(),
            segment,
            mailboxes: Pool::new(device, c"mailboxes", MAILBOX_SIZE, MAILBOX_ALIGN)?,
            commands_sent: Atomic::new(0),
            lent_pages: Atomic::new(0),
            dead: AtomicFlag::new(false),
            queue <- CommandQueue::new(device, shape),
            quarantine <- Quarantine::new(),
        });
        Arc::pin_init(firmware, GFP_KERNEL)
    }

    /// Gives the card the command queue.
    pub(super) fn open(&self) -> Result {
        self.segment.set_queue_address(self.queue.address())?;
        self.segment.wait_until_ready(QUEUE_LIMIT)
    }

    /// Makes every command fail from now on.
    pub(super) fn close(&self) {
        self.dead.store(true, Release);
    }

    /// The PCI function.
    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    /// The firmware's version.
    pub(crate) fn version(&self) -> Version {
        self.version
    }

    /// Runs a command that stops something. A dead card has stopped everything, so there it succeeds.
    pub(crate) fn undo(&self, command: &impl Command) -> Result {
        match self.exec(command) {
            Err(error) if !self.is_dead() => Err(error.into()),
            _ => Ok(()),
        }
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

    /// Looks at the card, and gives up on every command if it is dead.
    pub(super) fn check_vital_signs(&self) {
        if self.is_dead() {
            return;
        }
        let condition = if self.device.is_offline() {
            Some("it is cut off from the bus")
        } else {
            self.segment.fatal_condition()
        };
        let Some(condition) = condition else { return };
        // First, since users free the buffers of their requests once the card counts as dead.
        self.device.disable_dma();
        if !self.dead.xchg(true, Full) {
            dev_err!(self.device, "the card has failed: {}\n", condition);
            self.queue.wake_all();
        }
    }

    /// Runs a command.
    pub(crate) fn exec<C: Command>(&self, command: &C) -> Result<C::Reply, CommandError> {
        self.exec_with_tails(command, &[], &mut [])
    }

    /// Runs a command that `tail` follows, and fills `reply_tail` with what follows its reply.
    pub(crate) fn exec_with_tails<C: Command>(
        &self,
        command: &C,
        tail: &[u8],
        reply_tail: &mut [u8],
    ) -> Result<C::Reply, CommandError> {
        let mut reply = C::Reply::ZERO;
        self.call(
            command.as_bytes(),
            tail.len(),
            &mut |input| input.write(C::SIZE, tail),
            [reply.as_bytes_mut(), reply_tail],
        )?;
        Ok(reply)
    }

    /// Runs a command that `count` big-endian words follow: those of `list`, and then zeros.
    pub(crate) fn exec_with_list<C: Command>(
        &self,
        command: &C,
        count: usize,
        list: impl IntoIterator<Item = u64>,
    ) -> Result<C::Reply, CommandError> {
        let size = count.checked_mul(size_of::<u64>()).ok_or(E2BIG)?;
        let mut words = (0..size).step_by(size_of::<u64>()).zip(list);
        let mut reply = C::Reply::ZERO;
        self.call(
            command.as_bytes(),
            size,
            &mut |input| {
                words.try_for_each(|(at, word)| input.write(C::SIZE + at, &word.to_be_bytes()))
            },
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

    /// The one body of all the forms above, so that it is compiled once.
    fn call(
        &self,
        head: &[u8],
        tail_size: usize,
        write_tail: &mut dyn FnMut(&mut Message) -> Result,
        [reply, reply_tail]: [&mut [u8]; 2],
    ) -> Result<(), CommandError> {
        let token = (self.commands_sent.fetch_add(1, Relaxed) % 255) as u8 + 1;
        let size = head.len().checked_add(tail_size).ok_or(E2BIG)?;
        let mut input = Message::new(&self.mailboxes, size, token)?;
        input.write(0, head)?;
        write_tail(&mut input)?;
        let output = Message::new(&self.mailboxes, reply.len() + reply_tail.len(), token)?;

        let opcode = Header(input.inline).get(Header::OPCODE);
        let output = self.transact(input, output, token).inspect_err(|error| {
            if !self.is_dead() {
                let name = Opcode::from_code(opcode).map_or("a command", Opcode::name);
                warn_limited!(self.device, "{} {}\n", name, error);
            }
        })?;
        output.read(0, reply)?;
        Ok(output.read(reply.len(), reply_tail)?)
    }

    fn transact(
        &self,
        input: Message,
        mut output: Message,
        token: u8,
    ) -> Result<Message, CommandError> {
        let lane = match Header(input.inline).get(Header::OPCODE) {
            opcode if opcode == Opcode::ManagePages as u16 => Lane::Pages,
            _ => Lane::General,
        };
        let slot = self.queue.claim(lane, COMMAND_LIMIT)?;
        if self.is_dead() {
            return Err(EIO.into());
        }
        let descriptor = Descriptor::new(input.inline, input.extent(), output.extent(), token);
        slot.send(&self.segment, &descriptor)?;
        let answer = match self.wait(&slot) {
            Ok(answer) => answer,
            Err(error) => {
                self.quarantine.take((input, output));
                return Err(CommandError::Unanswered(error));
            }
        };

        output.inline = answer.get(Descriptor::OUTPUT);
        let result = Status(output.inline);
        match (answer.get(Descriptor::STATUS), result.get(Status::STATUS)) {
            (0, 0) => Ok(output),
            (0, status) => Err(CommandError::Refused {
                status,
                syndrome: result.get(Status::SYNDROME),
            }),
            (status, _) => Err(CommandError::NotDelivered(status)),
        }
    }

    fn wait(&self, slot: &Slot<'_>) -> Result<Descriptor> {
        let start = Instant::<Monotonic>::now();
        let mut waited = Delta::ZERO;
        loop {
            slot.pause(waited);
            if let Some(answer) = slot.answer() {
                return Ok(answer);
            }
            waited = start.elapsed();
            if waited > SUSPICIOUS_WAIT {
                self.check_vital_signs();
            }
            if self.is_dead() {
                return Err(EIO);
            }
            if waited > COMMAND_LIMIT {
                return Err(ETIMEDOUT);
            }
        }
    }
}
