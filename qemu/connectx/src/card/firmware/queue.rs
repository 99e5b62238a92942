// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command queue: descriptors, mailboxes and completion.

use connectx::ifc::{MboxIn, MboxOut, Opcode};
use connectx::Layout;
use ib_fabric::Fabric;

use crate::card::eq::Event;
use crate::card::formats::{Descriptor, Eqe, MailboxTrailer};
use crate::card::host::{Time, Timer, MICROSECOND};
use crate::card::refusal::{Code, Refusal, Reply};
use crate::card::Card;

/// 32 slots of 64 bytes, as the initialisation segment reports it.
pub const QUEUE_GEOMETRY: u32 = 5 << 4 | 6;

const DESCRIPTOR_TYPE: u8 = 7;
const INLINE_BYTES: usize = 16;
const MAILBOX_DATA: usize = 512;
const MAILBOX_ALIGNMENT: u64 = 1024;
const LENGTHS: std::ops::RangeInclusive<usize> = 8..=1 << 28;
/// One command in this many is slow, so that others overtake it.
const SLOW_ONE_IN: u8 = 16;
const SLOW_COMMAND: Time = 200 * MICROSECOND;
/// What every command takes with slow firmware.
const SLOW_FIRMWARE: std::ops::Range<Time> = 500 * MICROSECOND..5000 * MICROSECOND;
/// The statuses of commands that are made to fail, in turn.
const INJECTED: [Code; 3] = [Code::Internal, Code::Limit, Code::SystemState];

#[derive(Default)]
pub struct CommandQueue {
    pub address: u64,
    /// The high word of the address, which takes effect with the low word.
    pub next_high: u32,
    /// When slow firmware has initialised.
    pub ready_at: Option<Time>,

    /// The room for the output of the command that is running.
    pub output_length: usize,
    /// One bit for each slot that has been rung and not completed.
    pending: u32,
    delayed: u32,
}

impl CommandQueue {
    /// Ends the delay of a slot.
    pub fn release(&mut self, slot: u8) {
        self.delayed &= !(1 << slot);
    }
}

/// Why a command did not reach the firmware: the descriptor's delivery status.
#[derive(Clone, Copy, Debug)]
enum Undelivered {
    Signature = 0x1,
    Token = 0x2,
    BlockNumber = 0x3,
    OutputPointer = 0x4,
    InputPointer = 0x5,
    InputLength = 0x7,
    OutputLength = 0x8,
    ReservedBits = 0x9,
    Type = 0x10,
}

fn slots(mask: u32) -> impl Iterator<Item = u8> {
    (0..32).filter(move |slot| mask >> slot & 1 != 0)
}

fn xor(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum ^ byte)
}

fn check(descriptor: &Descriptor) -> Result<(), Undelivered> {
    let reserved = descriptor.get(Descriptor::RESERVED_AFTER_TYPE)
        | u32::from(descriptor.get(Descriptor::RESERVED_AFTER_SIGNATURE));
    let fits = |length| LENGTHS.contains(&(descriptor.get(length) as usize));
    let checks = [
        (
            descriptor.get(Descriptor::TYPE) == DESCRIPTOR_TYPE,
            Undelivered::Type,
        ),
        (xor(&descriptor.0) == 0xff, Undelivered::Signature),
        (reserved == 0, Undelivered::ReservedBits),
        (descriptor.get(Descriptor::TOKEN) != 0, Undelivered::Token),
        (fits(Descriptor::INPUT_LENGTH), Undelivered::InputLength),
        (fits(Descriptor::OUTPUT_LENGTH), Undelivered::OutputLength),
    ];
    checks
        .into_iter()
        .find(|(holds, _)| !holds)
        .map_or(Ok(()), |(_, fault)| Err(fault))
}

impl Card {
    pub(in crate::card) fn command_doorbell(&mut self, mask: u32) {
        let is_unaware_of_reset = self.commands.address == 0 && self.had_driver;
        if self.faults.is_dead() || is_unaware_of_reset {
            return;
        }
        if self.commands.address == 0 || !self.config.is_bus_master() {
            return self
                .host
                .violation("a command before the queue's address and bus mastering are set");
        }
        if self.is_initializing() {
            return self
                .host
                .violation("a command while the firmware initialises");
        }
        if mask & self.commands.pending != 0 {
            self.host.violation(format_args!(
                "command slots {mask:#x} are rung while in use"
            ));
        }
        for slot in slots(mask & !self.commands.pending) {
            self.count_down_to_hang(slot);
            let random = &mut self.host.random;
            let usual = match self.profile.is_slow {
                true => Some(random.u64(SLOW_FIRMWARE)),
                false => (random.u8(..SLOW_ONE_IN) == 0).then_some(SLOW_COMMAND),
            };
            let delay = self.injected_delay(slot).or(usual).unwrap_or(0);
            let delay = delay + self.faults.standing_delay;
            if delay > 0 {
                self.commands.delayed |= 1 << slot;
                self.host
                    .timers
                    .insert((self.host.now + delay, Timer::Command(slot)));
            }
        }
        self.commands.pending |= mask;
    }

    fn descriptor_address(&self, slot: u8) -> u64 {
        self.commands.address + u64::from(slot) * Descriptor::SIZE as u64
    }

    fn is_aimed_at(&mut self, slot: u8) -> bool {
        let (address, mut descriptor) = (self.descriptor_address(slot), Descriptor::ZERO);
        let is_read = self.host.memory.read(address, &mut descriptor.0).is_ok();
        let opcode = MboxIn(descriptor.get(Descriptor::INPUT)).get(MboxIn::OPCODE);
        is_read && self.faults.aims_at(opcode)
    }

    fn count_down_to_hang(&mut self, slot: u8) {
        let Some(nth) = self.faults.hanging_command else {
            return;
        };
        if self.is_aimed_at(slot) {
            self.faults.hanging_command = (nth > 1).then(|| nth - 1);
            self.faults.commands_hang |= nth == 1;
            self.host.stats.injected += u64::from(nth == 1);
        }
    }

    /// Spends the fault that makes one command late, if it is aimed at the one in `slot`.
    fn injected_delay(&mut self, slot: u8) -> Option<Time> {
        self.faults.command_delay?;
        self.is_aimed_at(slot).then_some(())?;
        self.host.stats.injected += 1;
        self.faults.command_delay.take()
    }

    fn due_commands(&self) -> u32 {
        match self.faults.commands_hang {
            true => 0,
            false => self.commands.pending & !self.commands.delayed,
        }
    }

    pub(in crate::card) fn has_commands(&self) -> bool {
        self.due_commands() != 0
    }

    pub(in crate::card) fn run_commands(&mut self, fabric: &mut Fabric) {
        for slot in slots(self.due_commands()) {
            self.commands.pending &= !(1 << slot);
            self.run_command(fabric, slot);
            self.balance_pages();
        }
    }

    fn run_command(&mut self, fabric: &mut Fabric, slot: u8) {
        let address = self.descriptor_address(slot);
        let mut descriptor = Descriptor::ZERO;
        if self
            .host
            .read(address, &mut descriptor.0, "a command")
            .is_err()
        {
            return;
        }
        if !descriptor.get(Descriptor::CARD_OWNS) {
            return self.host.violation(format_args!(
                "command slot {slot} is rung, but software owns it"
            ));
        }
        // The command that creates the queue for these events is polled for.
        let wants_event = self.eq_for(Event::Command as u8).is_some();
        let delivery = self.deliver(fabric, &mut descriptor);
        if let Err(fault) = delivery {
            self.host.violation(format_args!(
                "the command in slot {slot} has a bad {fault:?}"
            ));
        }
        descriptor.set(
            Descriptor::DELIVERY,
            delivery.err().map_or(0, |fault| fault as u8),
        );
        descriptor.set(Descriptor::CARD_OWNS, false);
        descriptor.set(Descriptor::SIGNATURE, 0);
        descriptor.set(Descriptor::SIGNATURE, !xor(&descriptor.0));
        self.host
            .publish(address, &descriptor.0, "a command's result");
        if wants_event {
            self.raise(Event::Command.entry().with(Eqe::COMMAND_SLOTS, 1 << slot));
        }
    }

    /// Follows a chain of mailboxes for as far as a message of `length` bytes reaches.
    fn mailboxes(
        &self,
        mut next: u64,
        length: usize,
        token: u8,
        bad_pointer: Undelivered,
    ) -> Result<Vec<u64>, Undelivered> {
        let mut chain = Vec::new();
        for number in 0..length.saturating_sub(INLINE_BYTES).div_ceil(MAILBOX_DATA) {
            let mut trailer = MailboxTrailer::ZERO;
            if next == 0
                || next % MAILBOX_ALIGNMENT != 0
                || self
                    .host
                    .memory
                    .read(next + MAILBOX_DATA as u64, &mut trailer.0)
                    .is_err()
            {
                return Err(bad_pointer);
            }
            if trailer.get(MailboxTrailer::BLOCK_NUMBER) as usize != number {
                return Err(Undelivered::BlockNumber);
            }
            if trailer.get(MailboxTrailer::TOKEN) != token {
                return Err(Undelivered::Token);
            }
            chain.push(next);
            next = trailer.get(MailboxTrailer::NEXT);
        }
        Ok(chain)
    }

    fn deliver(
        &mut self,
        fabric: &mut Fabric,
        descriptor: &mut Descriptor,
    ) -> Result<(), Undelivered> {
        use Undelivered::{InputPointer, OutputPointer};
        check(descriptor)?;
        let token = descriptor.get(Descriptor::TOKEN);
        let input_length = descriptor.get(Descriptor::INPUT_LENGTH) as usize;
        let output_length = descriptor.get(Descriptor::OUTPUT_LENGTH) as usize;
        let inputs = self.mailboxes(
            descriptor.get(Descriptor::INPUT_MAILBOX),
            input_length,
            token,
            InputPointer,
        )?;
        let outputs = self.mailboxes(
            descriptor.get(Descriptor::OUTPUT_MAILBOX),
            output_length,
            token,
            OutputPointer,
        )?;

        let mut input = descriptor.get(Descriptor::INPUT).to_vec();
        input.resize(input_length.max(INLINE_BYTES), 0);
        for (address, block) in inputs
            .into_iter()
            .zip(input[INLINE_BYTES..].chunks_mut(MAILBOX_DATA))
        {
            self.host
                .memory
                .read(address, block)
                .map_err(|_| InputPointer)?;
        }

        self.commands.output_length = output_length.max(INLINE_BYTES);
        let mut output = self.answer(fabric, &input);
        output.resize(self.commands.output_length, 0);
        let (inline, rest) = output.split_first_chunk().expect("resized above");
        descriptor.set(Descriptor::OUTPUT, *inline);
        for (address, block) in outputs.into_iter().zip(rest.chunks(MAILBOX_DATA)) {
            self.host
                .memory
                .write(address, block)
                .map_err(|_| OutputPointer)?;
        }
        Ok(())
    }

    /// Runs a command and returns its output, whether it succeeds or not.
    fn answer(&mut self, fabric: &mut Fabric, input: &[u8]) -> Vec<u8> {
        let code = MboxIn::from_prefix(input)
            .expect("the input is padded")
            .get(MboxIn::OPCODE);
        let opcode = Opcode::from_code(code);
        let name = opcode.map_or_else(|| format!("{code:#x}"), |opcode| opcode.name().into());
        let output = self
            .attempt(fabric, opcode, input)
            .unwrap_or_else(|refusal| {
                let is_excused = self.faults.excuses_leaks && refusal.code == Code::ResourceState;
                match refusal.is_violation && !is_excused {
                    true => self
                        .host
                        .violation(format_args!("{name}: {}", refusal.reason)),
                    false => self
                        .host
                        .note(format_args!("{name} is refused: {}", refusal.reason)),
                }
                let status = MboxOut::ZERO.with(MboxOut::STATUS, refusal.code as u8);
                status
                    .with(
                        MboxOut::SYNDROME,
                        u32::from(code) << 8 | refusal.code as u32,
                    )
                    .0
                    .to_vec()
            });
        self.trace_command(&name, opcode, input, &output);
        *self.host.stats.commands.entry(name).or_default() += 1;
        output
    }

    fn attempt(&mut self, fabric: &mut Fabric, opcode: Option<Opcode>, input: &[u8]) -> Reply {
        let opcode = opcode.ok_or_else(|| Refusal::new(Code::Opcode, "no capability offers it"))?;
        if self.faults.aims_at(opcode as u16) {
            match self.faults.failing_command.take() {
                Some(1) => {
                    if let Some(left) = self.faults.further_failures.checked_sub(1) {
                        (self.faults.failing_command, self.faults.further_failures) =
                            (Some(1), left);
                    }
                    self.faults.excuses_leaks = true;
                    self.host.stats.injected += 1;
                    let code = INJECTED[self.faults.failures % INJECTED.len()];
                    self.faults.failures += 1;
                    return Err(Refusal::benign(code, "an injected fault"));
                }
                later => self.faults.failing_command = later.map(|nth| nth - 1),
            }
        }
        let output = self.execute(fabric, opcode, input)?;
        if output.len() > self.commands.output_length {
            let reason = format!("the output needs {} bytes", output.len());
            return Err(Refusal::new(Code::OutputLength, reason));
        }
        Ok(output)
    }
}
