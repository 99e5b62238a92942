// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Protection signature values (PSVs), in which the card keeps the running signature of a domain.

use super::pd::Pd;
use crate::core::{
    cmd::{Request, Tail},
    object::{Object, ObjectType},
    CmdError, Hca,
};
use connectx::{
    ifc::{CreatePsv, CreatePsvOut, MboxIn, Opcode},
    Layout,
};
use kernel::{prelude::*, sync::Arc};

const PSV: ObjectType = ObjectType {
    destroy: Opcode::DestroyPsv,
    resource: None,
    class: None,
};

pub(crate) struct Psv(Object);

impl Psv {
    pub(crate) fn create(hca: &Hca, pd: &Pd) -> Result<Self, CmdError> {
        let (firmware, holds) = (&hca.firmware, Arc::new(pd.clone(), GFP_KERNEL)?);
        let command = MboxIn::stamp(CreatePsv::default(), pd.uid())
            .with(CreatePsv::NUM_PSV, 1)
            .with(CreatePsv::PD, pd.pdn());
        let (request, mut reply) = (Request::new(&command, Tail::NONE), CreatePsvOut::ZERO);
        let outcome = firmware.cmd.run(request, reply.as_bytes_mut(), &mut []);
        if let Err(CmdError::Unanswered { .. }) = outcome {
            // A late answer has the number in a mailbox, which nobody reads.
            firmware.quarantine.hold(holds.clone());
        }
        outcome?;
        let name = (pd.uid(), reply.get(CreatePsvOut::PSV0_INDEX));
        Ok(Self(Object::adopt(firmware, PSV, name, holds)))
    }

    pub(crate) fn index(&self) -> u32 {
        self.0.number
    }
}
