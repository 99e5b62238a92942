// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for umems, and for the queues that a process describes itself.

use super::{
    cq::CQ,
    qp::QP,
    srq::{RMP, XRQ},
};
use crate::core::{
    object::{Object, ObjectType},
    CmdError, Pas, Uctx,
};
use connectx::{
    devx::Create,
    ifc::{CreateOut, CreateUmem, Opcode},
    Command, Layout,
};
use kernel::{prelude::*, sync::Arc};

const UMEM: ObjectType = ObjectType {
    destroy: Opcode::DestroyUmem,
    resource: None,
    class: None,
};

pub(crate) struct UmemSpec {
    /// Its entries carry the rights.
    pub(crate) mtt: Arc<dyn Pas>,
    pub(crate) entries: usize,
    /// Counted from 4 KiB.
    pub(crate) log_page_size: u8,
    pub(crate) page_offset: u32,
}

/// Not inlined, since it copies the command.
#[inline(never)]
fn create<C: Command<Reply = CreateOut>>(
    uctx: &Uctx,
    object_type: ObjectType,
    command: &C,
    holds: impl Send + Sync + 'static,
) -> Result<Object, CmdError> {
    Object::create(
        uctx.firmware(),
        object_type,
        &uctx.stamp(*command),
        None,
        holds,
    )
}

pub(crate) struct DevxObject(Object);

impl DevxObject {
    pub(crate) fn create_umem(uctx: &Uctx, spec: UmemSpec) -> Result<Self, CmdError> {
        let command = (uctx.stamp(CreateUmem::default()))
            .with(CreateUmem::LOG_PAGE_SIZE, spec.log_page_size)
            .with(CreateUmem::PAGE_OFFSET, spec.page_offset)
            .with(CreateUmem::NUM_OF_MTT, spec.entries as u64);
        let holds = (spec.mtt.clone(), uctx.clone());
        Object::create(uctx.firmware(), UMEM, &command, Some(&*spec.mtt), holds).map(Self)
    }

    /// Makes a CQ, a QP or an SRQ. `holds` must keep all that the command names.
    pub(crate) fn create_queue(
        uctx: &Uctx,
        command: &Create<'_>,
        holds: impl Send + Sync + 'static,
    ) -> Result<Self, CmdError> {
        match command {
            Create::Cq(it) => create(uctx, CQ, &**it, holds),
            Create::Qp(it, _) => create(uctx, QP, &**it, holds),
            Create::Rmp(it) => create(uctx, RMP, &**it, holds),
            Create::Xrq(it) => create(uctx, XRQ, &**it, holds),
            _ => Err(EINVAL.into()),
        }
        .map(Self)
    }

    pub(crate) fn number(&self) -> u32 {
        self.0.number
    }
}
