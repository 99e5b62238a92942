// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Q counters: sets of transport counters, each for the QPs that name it.

use crate::core::{
    object::{Object, ObjectType},
    Hca, Uctx,
};
use connectx::{
    ifc::{AllocObj, MboxIn, Opcode, QueryQCounter, QueryQCounterOut},
    Layout,
};
use kernel::{prelude::*, sync::Arc};

const Q_COUNTER: ObjectType = ObjectType {
    destroy: Opcode::DeallocQCounter,
    resource: None,
    class: None,
};

#[derive(Clone)]
pub(crate) struct QCounter(Arc<Object>);

impl QCounter {
    pub(crate) fn alloc(hca: &Hca) -> Result<Self> {
        let uid = Uctx::shared_uid(&hca.caps.general);
        let command = MboxIn::stamp(AllocObj::new(Opcode::AllocQCounter), uid);
        let object = Object::create(&hca.firmware, Q_COUNTER, &command, None, ())?;
        Ok(Self(Arc::new(object, GFP_KERNEL)?))
    }

    /// The `counter_set_id` of a QP's context.
    pub(crate) fn id(&self) -> u8 {
        self.0.number as u8
    }

    pub(crate) fn query(&self) -> Result<QueryQCounterOut> {
        let command = QueryQCounter::default().with(QueryQCounter::COUNTER_SET_ID, self.id());
        Ok(self.0.firmware.cmd.exec(&command)?)
    }
}
