// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands that nobody waits for any more, and what remains to be done when they end.

use super::{
    command_queue::{Slot, MAX_SLOTS},
    firmware::Firmware,
    mailbox::Message,
    quarantine::Resources,
};
use connectx::{
    cmd::CmdQueueEntry,
    ifc::{CreateOut, Opcode},
    Layout,
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Mutex},
};

/// An object that a late answer may make, and that nobody wants.
pub(super) struct Unwanted {
    pub(super) destroy: Opcode,
    pub(super) resources: Resources,
}

/// A command that the card still owns.
struct Abandoned {
    slot: u32,
    opcode: u16,
    serial: u32,
    _messages: [Message; 2],
    makes: Option<Unwanted>,
}

#[pin_data]
pub(super) struct Overdue {
    /// Has room for a command in every slot.
    #[pin]
    commands: Mutex<KVec<Abandoned>>,
}

impl Overdue {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            commands <- new_mutex!(KVec::with_capacity(MAX_SLOTS, GFP_KERNEL)?),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.commands.lock().is_empty()
    }
}

impl Firmware {
    /// Keeps a command's slot and mailboxes until the card answers or is reset.
    pub(super) fn abandon(&self, slot: Slot<'_>, opcode: u16, serial: u32, messages: [Message; 2]) {
        let command = Abandoned {
            slot: slot.abandon(),
            opcode,
            serial,
            _messages: messages,
            makes: None,
        };
        if let Err(unlisted) = self.overdue.commands.lock().push_within_capacity(command) {
            core::mem::forget(unlisted);
        }
    }

    /// Ties an object to the unanswered command that makes it.
    pub(super) fn follow_up(&self, serial: u32, object: Unwanted) {
        let mut commands = self.overdue.commands.lock();
        if let Some(command) = commands.iter_mut().find(|command| command.serial == serial) {
            command.makes = Some(object);
            return;
        }
        drop(commands);
        // The answer has come and gone this instant, so what it said is lost.
        self.quarantine.hold(object.resources);
    }

    /// Finishes with the commands that have been answered, and destroys what they have made.
    pub(super) fn settle_overdue(&self) {
        // Without the lock, since a destroy may come here.
        while let Some((command, answer)) = self.take_answered() {
            let outcome = self.conclude(command.slot, command.opcode, &answer);
            if let (Some(object), Ok(reply)) = (command.makes, outcome) {
                let number = CreateOut(reply).get(CreateOut::NUMBER);
                self.destroy(object.destroy, number, object.resources);
            }
        }
    }

    fn take_answered(&self) -> Option<(Abandoned, CmdQueueEntry)> {
        let mut commands = self.overdue.commands.lock();
        let mut places = commands.iter().enumerate();
        let (place, answer) =
            places.find_map(|(place, command)| Some((place, self.queue.recover(command.slot)?)))?;
        Some((commands.remove(place).ok()?, answer))
    }

    /// Drops all that is overdue, once the card has forgotten it.
    pub(super) fn forget_overdue(&self) {
        let forgotten = core::mem::take(&mut *self.overdue.commands.lock());
        drop(forgotten);
    }
}
