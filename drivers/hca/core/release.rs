// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands that make the card let go of something.
//!
//! Their callers go on to free what the card was using, whatever the answer. So the card obeys, or
//! has its DMA cut before they return.

use super::{
    command_queue::Lane, firmware::Firmware, quarantine::Resources, transaction::Tail, CommandError,
};
use connectx::{
    ifc::{MboxOut, ObjCmd, Opcode},
    Command, Layout,
};
use kernel::{
    prelude::*,
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

/// Firmware that is busy may refuse for a moment.
const MOST_REFUSALS: u32 = 4;
const RETRY_PAUSE: Delta = Delta::from_millis(50);
/// How many command time-outs may pass in waits for memory or a slot.
const MOST_TIMEOUTS: i64 = 4;
const HOLDS_ON: &str = "it does not let go of an object";

impl Firmware {
    /// Runs a command after which the card must not use something. This cannot fail.
    pub(crate) fn release(&self, command: &impl Command<Reply = MboxOut>) {
        if self.insist(command.as_bytes()).is_err() {
            self.fail(HOLDS_ON);
        }
    }

    /// Like [`Firmware::release`], for a caller that can act on a refusal.
    pub(crate) fn undo(&self, command: &impl Command<Reply = MboxOut>) -> Result {
        match self.insist(command.as_bytes()) {
            Err(error) if !self.is_dead() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Destroys an object. If the card is dead, `resources` stay until it has been reset.
    pub(super) fn destroy(&self, opcode: Opcode, number: u32, resources: Resources) {
        use Opcode::{DeallocPd, DeallocQCounter, DeallocUar, DeallocXrcd};

        if self.insist(ObjCmd::new(opcode, number).as_bytes()).is_ok() {
            return;
        }
        // These reach no memory, so losing one is not worth a reset.
        if !matches!(
            opcode,
            DeallocPd | DeallocXrcd | DeallocUar | DeallocQCounter
        ) {
            self.fail(HOLDS_ON);
        }
        self.quarantine.hold(resources);
    }

    /// Repeats a command until it succeeds or that is hopeless. Silence fails the card.
    fn insist(&self, command: &[u8]) -> Result<(), CommandError> {
        let (start, mut refusals, mut lane) = (Instant::<Monotonic>::now(), 0, None);
        loop {
            let reply = [&mut [0; MboxOut::SIZE][..], &mut []];
            let Err(error) = self.call(lane, command, Tail::Bytes(&[]), reply) else {
                return Ok(());
            };
            let is_hopeless = match error {
                CommandError::Unanswered { .. } => {
                    self.fail(HOLDS_ON);
                    true
                }
                // A caller that was starved has had no fair try, so the first never counts.
                CommandError::NotSent(_) => {
                    lane.is_some() && start.elapsed() / self.patience >= MOST_TIMEOUTS
                }
                _ => {
                    refusals += 1;
                    refusals == MOST_REFUSALS
                }
            };
            if is_hopeless || self.is_dead() {
                return Err(error);
            }
            lane = Some(Lane::Kernel);
            fsleep(RETRY_PAUSE);
        }
    }
}
