// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands that nobody waits for any more, and what remains to be done when they end.

use super::{
    command_queue::{Slot, MAX_SLOTS},
    firmware::Firmware,
    message::Message,
    quarantine::Resources,
    CommandError,
};
use connectx::{
    command::Descriptor,
    ifc::{Created, OnObject, Opcode},
    Layout,
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Mutex},
};

/// An object that its owner is done with.
pub(super) struct Remains {
    pub(super) destroy: Opcode,
    /// `None` until the command that makes the object has been answered.
    pub(super) number: Option<u32>,
    pub(super) resources: Resources,
}

/// A command that the card still owns.
struct Abandoned {
    slot: u32,
    opcode: u16,
    serial: u32,
    _messages: [Message; 2],
    /// The object that it makes or destroys.
    remains: Option<Remains>,
}

#[derive(Default)]
struct State {
    /// Has room for a command in every slot.
    abandoned: KVec<Abandoned>,
    /// Objects whose destroy command has yet to be sent.
    undestroyed: KVec<Remains>,
}

#[pin_data]
pub(super) struct Overdue {
    #[pin]
    state: Mutex<State>,
}

impl Overdue {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            state <- new_mutex!(State {
                abandoned: KVec::with_capacity(MAX_SLOTS, GFP_KERNEL)?,
                undestroyed: KVec::new(),
            }),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        let state = self.state.lock();
        state.undestroyed.is_empty() && state.abandoned.is_empty()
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
            remains: None,
        };
        if let Err(unlisted) = self
            .overdue
            .state
            .lock()
            .abandoned
            .push_within_capacity(command)
        {
            core::mem::forget(unlisted);
        }
    }

    /// Destroys an object and drops its resources, or keeps them for as long as it may exist.
    pub(super) fn destroy(&self, remains: Remains) {
        let Some(number) = remains.number else { return };
        match self.exec(&OnObject::new(remains.destroy, number)) {
            Ok(_) => {}
            Err(CommandError::Unanswered { serial, .. }) => self.follow_up(serial, remains),
            Err(CommandError::NotSent(_)) if !self.is_dead() => {
                let resources = remains.resources.clone();
                let queued = self
                    .overdue
                    .state
                    .lock()
                    .undestroyed
                    .push(remains, GFP_KERNEL);
                if queued.is_err() {
                    self.quarantine.hold(resources);
                }
            }
            Err(_) => self.quarantine.hold(remains.resources),
        }
    }

    /// Ties an object to the unanswered command that makes or destroys it.
    pub(super) fn follow_up(&self, serial: u32, remains: Remains) {
        let mut state = self.overdue.state.lock();
        let mut commands = state.abandoned.iter_mut();
        if let Some(command) = commands.find(|command| command.serial == serial) {
            command.remains = Some(remains);
            return;
        }
        drop(state);
        // The answer has come and gone this instant, so what it said is lost.
        self.quarantine.hold(remains.resources);
    }

    /// Finishes with the commands that have been answered, and sends the destroys that wait.
    pub(super) fn settle_overdue(&self) {
        // Without the lock, since dropping resources destroys their parents, which may come here.
        while let Some((command, answer)) = self.take_answered() {
            let outcome = self.conclude(command.slot, command.opcode, &answer);
            let Some(remains) = command.remains else {
                continue;
            };
            match (remains.number, outcome) {
                (None, Ok(reply)) => self.destroy(Remains {
                    number: Some(Created(reply).get(Created::NUMBER)),
                    ..remains
                }),
                (Some(_), Err(_)) => self.quarantine.hold(remains.resources),
                _ => {}
            }
        }
        let undestroyed = core::mem::take(&mut self.overdue.state.lock().undestroyed);
        undestroyed
            .into_iter()
            .for_each(|remains| self.destroy(remains));
    }

    fn take_answered(&self) -> Option<(Abandoned, Descriptor)> {
        let abandoned = &mut self.overdue.state.lock().abandoned;
        let mut places = abandoned.iter().enumerate();
        let (place, answer) =
            places.find_map(|(place, command)| Some((place, self.queue.recover(command.slot)?)))?;
        Some((abandoned.remove(place).ok()?, answer))
    }

    /// Drops all that is overdue, once the card has forgotten it.
    pub(super) fn forget_overdue(&self) {
        let forgotten = core::mem::take(&mut *self.overdue.state.lock());
        drop(forgotten);
    }
}
