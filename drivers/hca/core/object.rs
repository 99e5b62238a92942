// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Objects that live in the firmware.

use super::{
    buf::{self, Pas},
    cmd::{CmdError, PendingDestroy, Request, SlotClass},
    firmware::Firmware,
    usage::Resource,
};
use connectx::{
    ifc::{AllocObj, CreateOut, MboxIn, Opcode, SHARED_UID},
    Command, Layout,
};
use kernel::{prelude::*, sync::Arc};

/// A type of firmware object.
#[derive(Clone, Copy)]
pub(super) struct ObjectType {
    pub(super) destroy: Opcode,
    /// The limit that it counts against. Whoever makes one says so if there are no more.
    pub(super) resource: Option<Resource>,
    /// The slots for its create command. With `None`, the calling task decides.
    pub(super) class: Option<SlotClass>,
}

impl ObjectType {
    /// One that only the driver makes, and that counts against no limit.
    pub(super) const fn plain(destroy: Opcode) -> Self {
        Self {
            destroy,
            resource: None,
            class: None,
        }
    }
}

/// A firmware object. It holds what the card may use for as long as it exists: its DMA memory,
/// and the objects that it names.
///
/// Dropping it sleeps until the card has destroyed it, or has had its DMA cut.
/// Drop its [`Subscription`](super::Subscription) first, since its number is then free.
pub(super) struct Object {
    pub(super) number: u32,
    /// The user context that it was made for, which the commands that change it must name.
    pub(super) uid: u16,
    pub(super) firmware: Arc<Firmware>,
    object_type: ObjectType,
    holds: Arc<dyn Send + Sync>,
}

impl Object {
    /// Runs `command`, followed by the addresses of `pas`.
    #[inline]
    pub(super) fn create(
        firmware: &Arc<Firmware>,
        object_type: ObjectType,
        command: &impl Command<Reply = CreateOut>,
        pas: Option<&dyn Pas>,
        holds: impl Send + Sync + 'static,
    ) -> Result<Self, CmdError> {
        let holds = Arc::new(holds, GFP_KERNEL)?;
        Self::create_erased(firmware, object_type, command.as_bytes(), pas, holds)
    }

    #[inline(never)]
    fn create_erased(
        firmware: &Arc<Firmware>,
        object_type: ObjectType,
        head: &[u8],
        pas: Option<&dyn Pas>,
        holds: Arc<dyn Send + Sync>,
    ) -> Result<Self, CmdError> {
        let uid = MboxIn::from_prefix(head).map(|header| header.get(MboxIn::UID));
        let uid = uid.filter(|&uid| uid != SHARED_UID).unwrap_or(0);
        let mut reply = CreateOut::ZERO;
        let outcome = buf::with_tail(pas, |tail| {
            let request = Request {
                head,
                tail,
                class: object_type.class,
                explains_exhaustion: object_type.resource.is_some(),
            };
            firmware.cmd.run(request, reply.as_bytes_mut(), &mut [])
        });
        if let Err(CmdError::Unanswered { serial, .. }) = outcome {
            let (opcode, holds) = (object_type.destroy, holds.clone());
            let pending = PendingDestroy { opcode, uid, holds };
            if let Err(lost) = firmware.cmd.destroy_when_made(serial, pending) {
                firmware.quarantine.hold(lost.holds);
            }
        }
        outcome?;
        let number = reply.get(CreateOut::NUMBER);
        Ok(Self::adopt(firmware, object_type, (uid, number), holds))
    }

    /// Takes on an object that the card has made.
    pub(super) fn adopt(
        firmware: &Arc<Firmware>,
        object_type: ObjectType,
        (uid, number): (u16, u32),
        holds: Arc<dyn Send + Sync>,
    ) -> Self {
        firmware.usage.add(object_type.resource, 1);
        Self {
            number,
            uid,
            firmware: firmware.clone(),
            object_type,
            holds,
        }
    }

    /// Makes an object that is only a number, such as a PD.
    pub(super) fn alloc(
        firmware: &Arc<Firmware>,
        object_type: ObjectType,
        alloc: Opcode,
    ) -> Result<Self, CmdError> {
        Self::create(firmware, object_type, &AllocObj::new(alloc), None, ())
    }

    /// Makes `command` one of the object's user context.
    #[inline]
    pub(super) fn stamp<C: Command>(&self, command: C) -> C {
        MboxIn::stamp(command, self.uid)
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let pending = PendingDestroy {
            opcode: self.object_type.destroy,
            uid: self.uid,
            holds: self.holds.clone(),
        };
        if self.firmware.destroy(pending, self.number) {
            self.firmware.usage.add(self.object_type.resource, -1);
        }
    }
}
