// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for send queues (SQs) that belong to no QP.

use super::{
    cq::Cq,
    pd::Pd,
    tir::Tis,
    wq::{cyclic, ts_format},
};
use crate::core::{
    object::{Object, ObjectType},
    Hca, Uar, WqMemory,
};
use connectx::{
    ifc::{CreateSq, GeneralCaps, ModifySq, Opcode, Wq, WqState},
    wq::WqSize,
    Layout,
};
use kernel::{prelude::*, sync::Arc};

/// Who rings an SQ, and what it may send.
#[derive(Clone)]
pub(crate) enum Sender {
    /// Only NOPs, through this UAR.
    Nops(Arc<Uar>),
    /// Frames, through the kernel's UAR. The mode says which headers each WQE holds.
    Frames { tis: Tis, pd: Pd, inline_mode: u8 },
}

pub(crate) struct Sq(Object);

impl Sq {
    /// Makes an SQ that is ready.
    pub(crate) fn create(
        hca: &Hca,
        size: WqSize,
        memory: WqMemory,
        cq: Cq,
        sender: Sender,
    ) -> Result<Self> {
        let wq = cyclic(size, &memory);
        let command = CreateSq::default()
            .with(CreateSq::FLUSH_IN_ERROR_EN, true)
            .with(
                CreateSq::TS_FORMAT,
                ts_format(hca.cap(GeneralCaps::SQ_TS_FORMAT)),
            )
            .with(CreateSq::CQN, cq.cqn());
        let command = match &sender {
            Sender::Nops(uar) => command.with(CreateSq::WQ, wq.with(Wq::UAR_PAGE, uar.index())),
            Sender::Frames {
                tis,
                pd,
                inline_mode,
            } => {
                let wq = wq.with(Wq::UAR_PAGE, hca.doorbells.uar_index);
                command
                    .with(CreateSq::MIN_WQE_INLINE_MODE, *inline_mode)
                    .with(CreateSq::TIS_COUNT, 1)
                    .with(CreateSq::TIS, tis.tisn())
                    .with(CreateSq::WQ, wq.with(Wq::PD, pd.pdn()))
            }
        };
        let (pas, holds) = (memory.pas.clone(), (memory, cq, sender));
        let kind = ObjectType::plain(Opcode::DestroySq);
        let object = Object::create(&hca.firmware, kind, &command, pas.as_deref(), holds)?;
        let ready = ModifySq::default()
            .with(ModifySq::SQN, object.number)
            .with(ModifySq::STATE, WqState::Rdy as u8);
        hca.cmd().exec(&ready)?;
        Ok(Self(object))
    }

    pub(crate) fn sqn(&self) -> u32 {
        self.0.number
    }
}
