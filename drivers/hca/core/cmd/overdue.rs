// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands that have timed out. Each keeps its slot and mailboxes until the card answers or is
//! reset.

use super::{
    mailbox::Message,
    slots::{CmdSlot, Slots, MAX_SLOTS},
};
use connectx::{cmd::CmdQueueEntry, ifc::Opcode};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// An object that the card may have, and that nobody wants.
pub(crate) struct PendingDestroy {
    pub(crate) opcode: Opcode,
    pub(crate) uid: u16,
    /// What the card may use until then.
    pub(crate) holds: Arc<dyn Send + Sync>,
}

pub(super) struct OverdueCmd {
    pub(super) slot: u32,
    /// For the object that a late answer may make.
    pub(super) pending: Option<PendingDestroy>,
    serial: u32,
    _messages: [Message; 2],
}

#[pin_data]
pub(super) struct Overdue {
    /// Has room for a command in every slot.
    #[pin]
    commands: Mutex<KVec<OverdueCmd>>,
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

    pub(super) fn add(&self, slot: CmdSlot<'_>, serial: u32, messages: [Message; 2]) {
        let command = OverdueCmd {
            slot: slot.abandon(),
            pending: None,
            serial,
            _messages: messages,
        };
        if let Err(unlisted) = self.commands.lock().push_within_capacity(command) {
            core::mem::forget(unlisted);
        }
    }

    pub(super) fn attach(
        &self,
        serial: u32,
        pending: PendingDestroy,
    ) -> Result<(), PendingDestroy> {
        let mut commands = self.commands.lock();
        let Some(command) = commands.iter_mut().find(|command| command.serial == serial) else {
            return Err(pending);
        };
        command.pending = Some(pending);
        Ok(())
    }

    pub(super) fn take_answered(&self, slots: &Slots) -> Option<(OverdueCmd, CmdQueueEntry)> {
        let mut commands = self.commands.lock();
        let mut places = commands.iter().enumerate();
        let (place, answer) =
            places.find_map(|(place, command)| Some((place, slots.recover(command.slot)?)))?;
        Some((commands.remove(place).ok()?, answer))
    }

    pub(super) fn clear(&self) {
        // Dropped without the lock, since what they hold includes objects.
        let forgotten = core::mem::take(&mut *self.commands.lock());
        drop(forgotten);
    }
}
