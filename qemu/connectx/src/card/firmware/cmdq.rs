// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command queue: its entries, their mailboxes, and the events that end commands.

use connectx::ifc::{MboxIn, MboxOut, Opcode};
use connectx::Layout;
use ib_fabric::Fabric;

use crate::card::cmd::{CmdError, CmdResult, CmdStatus};
use crate::card::eq::EventType;
use crate::card::formats::{CmdQueueEntry, Eqe, MailboxTrailer};
use crate::card::host::{Time, Timer, MICROSECOND};
use crate::card::Card;

/// 32 slots of 64 bytes, as the initialisation segment reports it.
pub const CMDQ_SIZE_AND_STRIDE: u32 = 5 << 4 | 6;

const TYPE_PCI: u8 = 7;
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
const INJECTED: [CmdStatus; 3] = [CmdStatus::IntErr, CmdStatus::LimErr, CmdStatus::BadSysState];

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

/// Why a command did not reach the firmware.
#[derive(Clone, Copy, Debug)]
enum DeliveryStatus {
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

fn check(entry: &CmdQueueEntry) -> Result<(), DeliveryStatus> {
    let reserved = entry.get(CmdQueueEntry::RESERVED_AFTER_TYPE)
        | u32::from(entry.get(CmdQueueEntry::RESERVED_AFTER_SIGNATURE));
    let fits = |length| LENGTHS.contains(&(entry.get(length) as usize));
    let checks = [
        (
            entry.get(CmdQueueEntry::TYPE) == TYPE_PCI,
            DeliveryStatus::Type,
        ),
        (xor(&entry.0) == 0xff, DeliveryStatus::Signature),
        (reserved == 0, DeliveryStatus::ReservedBits),
        (entry.get(CmdQueueEntry::TOKEN) != 0, DeliveryStatus::Token),
        (
            fits(CmdQueueEntry::INPUT_LENGTH),
            DeliveryStatus::InputLength,
        ),
        (
            fits(CmdQueueEntry::OUTPUT_LENGTH),
            DeliveryStatus::OutputLength,
        ),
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

    fn entry_address(&self, slot: u8) -> u64 {
        self.commands.address + u64::from(slot) * CmdQueueEntry::SIZE as u64
    }

    fn is_aimed_at(&mut self, slot: u8) -> bool {
        let (address, mut entry) = (self.entry_address(slot), CmdQueueEntry::ZERO);
        let is_read = self.host.memory.read(address, &mut entry.0).is_ok();
        let opcode = MboxIn(entry.get(CmdQueueEntry::INPUT_INLINE)).get(MboxIn::OPCODE);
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
        let address = self.entry_address(slot);
        let mut entry = CmdQueueEntry::ZERO;
        if self.host.read(address, &mut entry.0, "a command").is_err() {
            return;
        }
        if !entry.get(CmdQueueEntry::OWNERSHIP) {
            return self.host.violation(format_args!(
                "command slot {slot} is rung, but software owns it"
            ));
        }
        // The command that creates the EQ for these events is polled for.
        let wants_event = self.eq_for(EventType::Cmd as u8).is_some();
        let delivery = self.deliver(fabric, &mut entry);
        if let Err(fault) = delivery {
            self.host.violation(format_args!(
                "the command in slot {slot} has a bad {fault:?}"
            ));
        }
        entry.set(
            CmdQueueEntry::STATUS,
            delivery.err().map_or(0, |fault| fault as u8),
        );
        entry.set(CmdQueueEntry::OWNERSHIP, false);
        entry.set(CmdQueueEntry::SIGNATURE, 0);
        entry.set(CmdQueueEntry::SIGNATURE, !xor(&entry.0));
        self.host.publish(address, &entry.0, "a command's result");
        if wants_event {
            self.raise(EventType::Cmd.eqe().with(Eqe::CMD_VECTOR, 1 << slot));
        }
    }

    /// Follows a chain of mailboxes for as far as a message of `length` bytes reaches.
    fn mailboxes(
        &self,
        mut next: u64,
        length: usize,
        token: u8,
        bad_pointer: DeliveryStatus,
    ) -> Result<Vec<u64>, DeliveryStatus> {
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
                return Err(DeliveryStatus::BlockNumber);
            }
            if trailer.get(MailboxTrailer::TOKEN) != token {
                return Err(DeliveryStatus::Token);
            }
            chain.push(next);
            next = trailer.get(MailboxTrailer::NEXT);
        }
        Ok(chain)
    }

    fn deliver(
        &mut self,
        fabric: &mut Fabric,
        entry: &mut CmdQueueEntry,
    ) -> Result<(), DeliveryStatus> {
        use DeliveryStatus::{InputPointer, OutputPointer};
        check(entry)?;
        let token = entry.get(CmdQueueEntry::TOKEN);
        let input_length = entry.get(CmdQueueEntry::INPUT_LENGTH) as usize;
        let output_length = entry.get(CmdQueueEntry::OUTPUT_LENGTH) as usize;
        let inputs = self.mailboxes(
            entry.get(CmdQueueEntry::INPUT_MAILBOX),
            input_length,
            token,
            InputPointer,
        )?;
        let outputs = self.mailboxes(
            entry.get(CmdQueueEntry::OUTPUT_MAILBOX),
            output_length,
            token,
            OutputPointer,
        )?;

        let mut input = entry.get(CmdQueueEntry::INPUT_INLINE).to_vec();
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
        entry.set(CmdQueueEntry::OUTPUT_INLINE, *inline);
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
                let is_excused =
                    self.faults.excuses_leaks && refusal.code == CmdStatus::BadResState;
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

    fn attempt(&mut self, fabric: &mut Fabric, opcode: Option<Opcode>, input: &[u8]) -> CmdResult {
        let opcode =
            opcode.ok_or_else(|| CmdError::new(CmdStatus::BadOp, "no capability offers it"))?;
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
                    return Err(CmdError::benign(code, "an injected fault"));
                }
                later => self.faults.failing_command = later.map(|nth| nth - 1),
            }
        }
        let output = self.execute(fabric, opcode, input)?;
        if output.len() > self.commands.output_length {
            let reason = format!("the output needs {} bytes", output.len());
            return Err(CmdError::new(CmdStatus::BadOutputLen, reason));
        }
        Ok(output)
    }
}
