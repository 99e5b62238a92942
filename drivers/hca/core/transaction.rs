// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Sends one command and waits for its answer, for a bounded time. No signal ends the wait.

use super::{
    command_queue::{Lane, Slot},
    firmware::Firmware,
    mailbox::Message,
    CommandError,
};
use connectx::{
    cmd::{CmdQueueEntry, INLINE_SIZE, MAILBOX_ALIGN, MAILBOX_DATA_SIZE, MAILBOX_SIZE},
    ifc::{MboxIn, MboxOut, ObjCmd, Opcode},
    Layout,
};
use io::{dma::Pool, task};
use kernel::{
    fmt,
    prelude::*,
    sync::atomic::Relaxed,
    time::{Delta, Instant, Monotonic},
};

/// After this long without an answer, it is worth asking whether the card is alive.
const SUSPICIOUS_WAIT: Delta = Delta::from_millis(500);

/// A command of more bytes has a pool of mailboxes to itself, since a pool never shrinks.
pub(crate) const LONG_COMMAND: usize = 32 << 10;

/// What follows the fixed part of a command.
pub(super) enum Tail<'a> {
    Bytes(&'a [u8]),
    /// So many big-endian words: those of the iterator, and then zeros.
    Words(usize, &'a mut dyn Iterator<Item = u64>),
}

/// An opcode, shown by its name.
pub(super) struct Named(pub(super) u16);

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Opcode::from_code(self.0).map_or("a command", Opcode::name))
    }
}

impl Firmware {
    /// The one body of all forms of `exec`, so that it is compiled once. Without a `lane`, the
    /// command and its caller choose one.
    pub(super) fn call(
        &self,
        lane: Option<Lane>,
        head: &[u8],
        tail: Tail<'_>,
        [reply, reply_tail]: [&mut [u8]; 2],
    ) -> Result<(), CommandError> {
        let serial = self.commands_sent.fetch_add(1, Relaxed);
        let size = head.len().saturating_add(match tail {
            Tail::Bytes(bytes) => bytes.len(),
            Tail::Words(count, _) => count.saturating_mul(size_of::<u64>()),
        });
        let pool = || Pool::new(self.device(), c"long command", MAILBOX_SIZE, MAILBOX_ALIGN);
        let own = (size > LONG_COMMAND).then(pool).transpose()?;
        let mut input = Message::new(own.as_ref().unwrap_or(&self.mailboxes), size, token(serial))?;
        input.write(0, head)?;
        match tail {
            Tail::Bytes(bytes) => input.write(head.len(), bytes)?,
            Tail::Words(_, words) => {
                let mut run = [0; MAILBOX_DATA_SIZE];
                for at in (head.len()..size).step_by(run.len()) {
                    let run = &mut run[..MAILBOX_DATA_SIZE.min(size - at)];
                    for word in run.chunks_exact_mut(size_of::<u64>()) {
                        word.copy_from_slice(&words.next().unwrap_or(0).to_be_bytes());
                    }
                    input.write(at, run)?;
                }
            }
        }
        let reply_size = reply.len() + reply_tail.len();
        let output = Message::new(&self.mailboxes, reply_size, token(serial))?;

        let opcode = MboxIn(input.inline).get(MboxIn::OPCODE);
        let lane = lane.unwrap_or_else(|| usual_lane(opcode));
        let output = self
            .transact(lane, opcode, serial, input, output)
            .inspect_err(|&error| self.note_failure(opcode, error))?;
        output.read(0, reply)?;
        Ok(output.read(reply.len(), reply_tail)?)
    }

    fn transact(
        &self,
        lane: Lane,
        opcode: u16,
        serial: u32,
        input: Message,
        mut output: Message,
    ) -> Result<Message, CommandError> {
        let slot = self.claim(lane)?;
        let descriptor =
            CmdQueueEntry::new(input.inline, input.extent(), output.extent(), token(serial));
        mlx5_trace::command(self.device(), slot.index(), opcode);
        slot.send(&self.segment, &descriptor)?;

        // The card is timed from the doorbell, and not blamed for our wait for a slot or the CPU.
        let (start, mut waited) = (Instant::<Monotonic>::now(), Delta::ZERO);
        let error = loop {
            slot.pause(waited);
            waited = start.elapsed();
            if let Some(answer) = slot.answer() {
                output.inline = self.conclude(slot.index(), opcode, &answer)?;
                return Ok(output);
            }
            if waited > SUSPICIOUS_WAIT {
                self.check_vital_signs();
            }
            if self.is_dead() {
                break EIO;
            } else if waited > self.patience {
                break ETIMEDOUT;
            }
        };
        self.abandon(slot, opcode, serial, [input, output]);
        Err(CommandError::Unanswered { error, serial })
    }

    fn claim(&self, lane: Lane) -> Result<Slot<'_>> {
        if self.is_dead() {
            return Err(EIO);
        }
        let slot = self.queue.claim(lane, self.patience);
        match self.is_dead() {
            true => Err(EIO),
            false => slot,
        }
    }

    /// Reads an answer, timely or late, and returns the start of the reply.
    pub(super) fn conclude(
        &self,
        slot: u32,
        opcode: u16,
        answer: &CmdQueueEntry,
    ) -> Result<[u8; INLINE_SIZE], CommandError> {
        self.answers.add(1, Relaxed);
        let reply = MboxOut(answer.get(CmdQueueEntry::OUTPUT_INLINE));
        let (status, syndrome) = (reply.get(MboxOut::STATUS), reply.get(MboxOut::SYNDROME));
        mlx5_trace::reply(self.device(), slot, status, syndrome);
        match (answer.get(CmdQueueEntry::STATUS), status) {
            (0, 0) => {
                self.usage.count(opcode);
                Ok(reply.0)
            }
            (0, _) => Err(CommandError::Refused { status, syndrome }),
            (delivery, _) => Err(CommandError::NotDelivered(delivery)),
        }
    }

    fn note_failure(&self, opcode: u16, error: CommandError) {
        if self.is_dead() || opcode == Opcode::Nop as u16 {
            return;
        }
        let is_news = self.failures.record(opcode, error);
        let is_explained = error.is_exhaustion() && self.explain_refusal(opcode);
        if is_news && !is_explained {
            io::warn_limited!(self.device(), "{} {}\n", Named(opcode), error);
        }
    }

    /// Sends a `NOP`, and tells whether the card answers it or any other within the time-out.
    pub(super) fn is_answering(&self) -> bool {
        let answers = self.answers.load(Relaxed);
        self.exec(&ObjCmd::new(Opcode::Nop, 0)).is_ok() || self.answers.load(Relaxed) != answers
    }

    /// Lists the commands that the card has not answered yet.
    pub(crate) fn show_commands(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.queue.in_flight().try_for_each(|(slot, opcode, age)| {
            out.write_fmt(fmt!(
                "slot {}: {} for {} ms\n",
                slot,
                Named(opcode),
                age.as_millis()
            ))
        })
    }
}

fn usual_lane(opcode: u16) -> Lane {
    use Opcode::*;

    match Opcode::from_code(opcode) {
        Some(ManagePages) => Lane::Pages,
        _ if task::is_kernel_thread() => Lane::Kernel,
        // A subnet manager reads and sets its own port in its process.
        Some(
            MadIfc
            | AccessReg
            | ModifyHcaVportContext
            | QueryHcaVportContext
            | QueryHcaVportGid
            | QueryHcaVportPkey,
        ) if task::is_network_admin() => Lane::Kernel,
        _ => Lane::General,
    }
}

/// Ties a command to its mailboxes. It is never zero.
fn token(serial: u32) -> u8 {
    (serial % 255) as u8 + 1
}
