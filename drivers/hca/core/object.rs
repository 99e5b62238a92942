// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Objects that live in the firmware.

use super::{
    buf::{self, Pas},
    cmd::{CmdError, PendingDestroy, Request, SlotClass},
    firmware::Firmware,
    usage::Resource,
};
use connectx::{
    ifc::{AllocObj, CreateOut, Opcode},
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
            let pending = PendingDestroy { opcode, holds };
            if let Err(lost) = firmware.cmd.destroy_when_made(serial, pending) {
                firmware.quarantine.hold(lost.holds);
            }
        }
        outcome?;
        firmware.usage.add(object_type.resource, 1);
        Ok(Self {
            number: reply.get(CreateOut::NUMBER),
            firmware: firmware.clone(),
            object_type,
            holds,
        })
    }

    /// Makes an object that is only a number, such as a PD.
    pub(super) fn alloc(
        firmware: &Arc<Firmware>,
        object_type: ObjectType,
        alloc: Opcode,
    ) -> Result<Self, CmdError> {
        Self::create(firmware, object_type, &AllocObj::new(alloc), None, ())
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let (opcode, holds) = (self.object_type.destroy, self.holds.clone());
        if self
            .firmware
            .destroy(PendingDestroy { opcode, holds }, self.number)
        {
            self.firmware.usage.add(self.object_type.resource, -1);
        }
    }
}
