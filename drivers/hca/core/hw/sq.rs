// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for send queues (SQs) that belong to no QP.

use super::cq::Cq;
use crate::core::{
    object::{Object, ObjectType},
    Hca, Uar, WqMemory,
};
use connectx::{
    ifc::{CreateSq, GeneralCaps, ModifySq, Opcode, Wq},
    wq::WqSize,
    Layout,
};
use kernel::{prelude::*, sync::Arc};

const SQ: ObjectType = ObjectType {
    destroy: Opcode::DestroySq,
    resource: None,
    class: None,
};

pub(crate) struct Sq(Object);

impl Sq {
    /// Makes an SQ that is ready.
    pub(crate) fn create(
        hca: &Hca,
        size: WqSize,
        memory: WqMemory,
        cq: Cq,
        uar: Arc<Uar>,
    ) -> Result<Self> {
        const CYCLIC: u8 = 1;
        const REAL_TIME: u8 = 2;
        const READY: u8 = 1;

        let wq = Wq::ZERO
            .with(Wq::WQ_TYPE, CYCLIC)
            .with(Wq::UAR_PAGE, uar.index())
            .with(Wq::DBR_ADDR, memory.dbr_addr())
            .with(Wq::LOG_WQ_STRIDE, size.log_stride)
            .with(Wq::LOG_WQ_PG_SZ, memory.paging.log_page_size)
            .with(Wq::LOG_WQ_SZ, size.log_size);
        let has_real_time = hca.cap(GeneralCaps::SQ_TS_FORMAT) != 0;
        let command = CreateSq::default()
            .with(CreateSq::FLUSH_IN_ERROR_EN, true)
            .with(
                CreateSq::TS_FORMAT,
                if has_real_time { REAL_TIME } else { 0 },
            )
            .with(CreateSq::CQN, cq.cqn())
            .with(CreateSq::WQ, wq);
        let (pas, holds) = (memory.pas.clone(), (memory, cq, uar));
        let object = Object::create(&hca.firmware, SQ, &command, pas.as_deref(), holds)?;
        let ready = ModifySq::default()
            .with(ModifySq::SQN, object.number)
            .with(ModifySq::STATE, READY);
        hca.cmd().exec(&ready)?;
        Ok(Self(object))
    }

    pub(crate) fn sqn(&self) -> u32 {
        self.0.number
    }
}
