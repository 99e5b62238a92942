// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! User contexts. The firmware lets a command with a context's uid name only that context's objects.
//!
//! A process's PDs and UARs hold its context. Every other object of the context holds one of those,
//! and takes its uid from there.

use super::{
    cmd::{CmdError, Request, Tail},
    firmware::Firmware,
    object::{Object, ObjectType},
};
use connectx::{
    devx::Checked,
    ifc::{AllocObj, CreateUctx, GeneralCaps, MboxIn, Opcode, SHARED_UID},
    Command, Layout,
};
use kernel::{prelude::*, sync::Arc};

const UCTX: ObjectType = ObjectType {
    destroy: Opcode::DestroyUctx,
    resource: None,
    class: None,
};

#[derive(Clone)]
pub(crate) struct Uctx(Arc<Object>);

impl Uctx {
    /// On Ethernet, libraries that find DEVX also expect its commands for RoCE, and fail without.
    pub(crate) fn is_offered(caps: &GeneralCaps) -> bool {
        caps.get(GeneralCaps::LOG_MAX_UCTX) > 0 && !caps.is_ethernet()
    }

    /// The uid for an object of the kernel's that the queues of processes name.
    pub(super) fn shared_uid(caps: &GeneralCaps) -> u16 {
        if Self::is_offered(caps) {
            SHARED_UID
        } else {
            0
        }
    }

    /// Makes one without any privilege.
    pub(super) fn create(firmware: &Arc<Firmware>) -> Result<Self> {
        let object = Object::create(firmware, UCTX, &CreateUctx::default(), None, ())?;
        // Either would let its process act as the kernel.
        if !(1..SHARED_UID.into()).contains(&object.number) {
            return Err(EIO);
        }
        Ok(Self(Arc::new(object, GFP_KERNEL)?))
    }

    pub(super) fn stamp<C: Command>(&self, command: C) -> C {
        MboxIn::stamp(command, self.0.number as u16)
    }

    pub(super) fn firmware(&self) -> &Arc<Firmware> {
        &self.0.firmware
    }

    /// Like [`Object::alloc`], for `owner` if there is one.
    pub(super) fn alloc(
        owner: Option<&Self>,
        firmware: &Arc<Firmware>,
        object_type: ObjectType,
        alloc: Opcode,
    ) -> Result<Object, CmdError> {
        let command = AllocObj::new(alloc);
        let command = owner.map_or(command, |owner| owner.stamp(command));
        Object::create(firmware, object_type, &command, None, owner.cloned())
    }

    /// Runs a process's command that makes no object.
    #[inline(never)]
    pub(crate) fn exec<C: Command>(
        &self,
        command: &Checked<C>,
        reply: &mut [u8],
    ) -> Result<(), CmdError> {
        let command = self.stamp(**command);
        let request = Request::new(&command, Tail::NONE);
        self.0.firmware.cmd.run(request, reply, &mut [])
    }
}
