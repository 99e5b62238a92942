// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One run of a function's firmware, and how it is made to let go of our memory.
//!
//! The callers of a teardown go on to free what the card was using, whatever the answer. So the
//! card obeys, or has its DMA cut before they return.

use super::{
    cmd::{CmdError, CmdQueue, FailureLog, PendingDestroy, Request, SlotClass, Tail},
    init_seg::FwVersion,
    quarantine::Quarantine,
    usage::Usage,
};
use connectx::{
    ifc::{MboxIn, MboxOut, ObjCmd, Opcode},
    Command, Layout,
};
use io::pci::PciDev;
use kernel::{
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

/// Firmware that is busy may refuse for a moment.
const MAX_REFUSALS: u32 = 4;
const RETRY_PAUSE: Delta = Delta::from_millis(50);
/// How many command time-outs may pass in waits for memory or a slot.
const MAX_TIMEOUTS: i64 = 4;
const HOLDS_ON: &str = "it does not let go of an object";

#[pin_data]
pub(super) struct Firmware {
    #[pin]
    pub(super) cmd: CmdQueue,
    pub(super) version: FwVersion,
    pub(super) usage: Usage,
    #[pin]
    pub(super) quarantine: Quarantine,
}

impl Firmware {
    /// Waits for the firmware to boot.
    pub(super) fn new(
        pci: &PciDev,
        cmd_timeout: Option<Delta>,
        failures: Arc<FailureLog>,
    ) -> Result<Arc<Self>> {
        let firmware = try_pin_init!(Self {
            cmd <- CmdQueue::new(pci, cmd_timeout, failures)?,
            version: cmd.init_seg.fw_version(),
            usage: Usage::new(),
            quarantine <- Quarantine::new(),
        });
        Arc::pin_init(firmware, GFP_KERNEL)
    }

    /// Tells whether the card may hold memory that no command can take back.
    pub(super) fn has_leftovers(&self) -> bool {
        !self.quarantine.is_empty() || self.cmd.has_overdue()
    }

    /// Runs a command after which the card must not use something. This cannot fail.
    pub(super) fn release(&self, command: &impl Command<Reply = MboxOut>) {
        if self.insist(command.as_bytes()).is_err() {
            self.cmd.fail(HOLDS_ON);
        }
    }

    /// Like [`Firmware::release`], for a caller that can act on a refusal.
    pub(super) fn try_release(&self, command: &impl Command<Reply = MboxOut>) -> Result {
        match self.insist(command.as_bytes()) {
            Err(error) if !self.cmd.is_closed() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Destroys an object, and tells whether it is gone. If not, what it holds stays until the
    /// card has been reset.
    pub(super) fn destroy(&self, object: PendingDestroy, number: u32) -> bool {
        use Opcode::{
            DeallocPd, DeallocQCounter, DeallocUar, DeallocXrcd, DestroyPsv, DestroyUctx,
        };

        let PendingDestroy { opcode, uid, holds } = object;
        let command = MboxIn::stamp(ObjCmd::new(opcode, number), uid);
        if self.insist(command.as_bytes()).is_ok() {
            return true;
        }
        // These reach no memory, so losing one is not worth a reset.
        if !matches!(
            opcode,
            DeallocPd | DeallocXrcd | DeallocUar | DeallocQCounter | DestroyPsv | DestroyUctx
        ) {
            self.cmd.fail(HOLDS_ON);
        }
        self.quarantine.hold(holds);
        false
    }

    /// Destroys the objects that late answers have made.
    pub(super) fn settle_overdue(&self) {
        self.cmd.settle_overdue(|object, number| {
            self.destroy(object, number);
        });
    }

    /// Repeats a command until it succeeds or that is hopeless. Silence fails the card.
    fn insist(&self, head: &[u8]) -> Result<(), CmdError> {
        let (start, mut refusals, mut class) = (Instant::<Monotonic>::now(), 0, None);
        loop {
            let request = Request {
                head,
                tail: Tail::NONE,
                class,
                explains_exhaustion: false,
            };
            let Err(error) = self.cmd.run(request, &mut [0; MboxOut::SIZE], &mut []) else {
                return Ok(());
            };
            let is_hopeless = match error {
                CmdError::Unanswered { .. } => {
                    self.cmd.fail(HOLDS_ON);
                    true
                }
                // A caller that was starved has had no fair try, so the first never counts.
                CmdError::NotSent(_) => {
                    class.is_some() && start.elapsed() / self.cmd.timeout >= MAX_TIMEOUTS
                }
                _ => {
                    refusals += 1;
                    refusals == MAX_REFUSALS
                }
            };
            if is_hopeless || self.cmd.is_closed() {
                return Err(error);
            }
            class = Some(SlotClass::Kernel);
            fsleep(RETRY_PAUSE);
        }
    }
}
