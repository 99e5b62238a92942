// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Protection domains (PDs) and XRC domains (XRCDs). To the card, each is only a number.

use crate::core::{
    object::{Object, ObjectType},
    CmdError, Hca, Resource, Uctx,
};
use connectx::ifc::Opcode;
use kernel::{prelude::*, sync::Arc};

const PD: ObjectType = ObjectType {
    destroy: Opcode::DeallocPd,
    resource: Some(Resource::Pd),
    class: None,
};

const XRCD: ObjectType = ObjectType {
    destroy: Opcode::DeallocXrcd,
    resource: None,
    class: None,
};

#[derive(Clone)]
pub(crate) struct Pd(Arc<Object>);

impl Pd {
    pub(crate) fn alloc(hca: &Hca) -> Result<Self, CmdError> {
        Self::alloc_for(hca, None)
    }

    pub(crate) fn alloc_for(hca: &Hca, owner: Option<&Uctx>) -> Result<Self, CmdError> {
        let object = Uctx::alloc(owner, &hca.firmware, PD, Opcode::AllocPd)?;
        Ok(Self(Arc::new(object, GFP_KERNEL)?))
    }

    pub(super) fn uid(&self) -> u16 {
        self.0.uid
    }

    pub(crate) fn pdn(&self) -> u32 {
        self.0.number
    }
}

#[derive(Clone)]
pub(crate) struct Xrcd(Arc<Object>);

impl Xrcd {
    pub(crate) fn alloc(hca: &Hca) -> Result<Self> {
        let object = Object::alloc(&hca.firmware, XRCD, Opcode::AllocXrcd)?;
        Ok(Self(Arc::new(object, GFP_KERNEL)?))
    }

    pub(super) fn xrcdn(&self) -> u32 {
        self.0.number
    }
}
