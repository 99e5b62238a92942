// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for receive queues (RQs) that belong to no QP, and for the tables (RQTs) that spread
//! frames over them.

use super::{cq::Cq, pd::Pd, q_counter::QCounter, wq};
use crate::core::{
    buf,
    object::{Object, ObjectType},
    Hca, Pas, PasList, WqMemory,
};
use connectx::{
    ifc::{CreateRq, CreateRqt, GeneralCaps, ModifyRq, ModifyRqt, Opcode, Wq, WqState},
    wq::WqSize,
    Layout,
};
use kernel::{prelude::*, sync::Arc};

pub(crate) struct Rq(Object);

impl Rq {
    /// Makes an RQ that is ready, and that leaves VLAN tags in its frames.
    pub(crate) fn create(
        hca: &Hca,
        size: WqSize,
        memory: WqMemory,
        cq: Cq,
        pd: Pd,
        counter: Option<QCounter>,
    ) -> Result<Self> {
        /// A frame is padded to a cache line, which spares the host a read for the last one.
        const ALIGN: u8 = 1;
        let wq = wq::cyclic(size, &memory).with(Wq::END_PADDING_MODE, ALIGN);
        let command = CreateRq::default()
            .with(CreateRq::VSD, hca.caps.general.is_ethernet())
            .with(
                CreateRq::TS_FORMAT,
                wq::ts_format(hca.cap(GeneralCaps::RQ_TS_FORMAT)),
            )
            .with(CreateRq::CQN, cq.cqn())
            .with(
                CreateRq::COUNTER_SET_ID,
                counter.as_ref().map_or(0, QCounter::id),
            )
            .with(CreateRq::WQ, wq.with(Wq::PD, pd.pdn()));
        let (pas, holds) = (memory.pas.clone(), (memory, cq, pd, counter));
        let kind = ObjectType::plain(Opcode::DestroyRq);
        let object = Object::create(&hca.firmware, kind, &command, pas.as_deref(), holds)?;
        let ready = ModifyRq::default()
            .with(ModifyRq::RQN, object.number)
            .with(ModifyRq::STATE, WqState::Rdy as u8);
        hca.cmd().exec(&ready)?;
        Ok(Self(object))
    }

    pub(crate) fn rqn(&self) -> u32 {
        self.0.number
    }
}

/// An even number of RQNs. A command has two of them in the place of one address.
struct RqList<'a>(&'a [u32]);

impl Pas for RqList<'_> {
    fn list(&self) -> Result<PasList<'_>> {
        let rqn = |index: usize| u64::from(self.0[index]);
        let words = (0..self.0.len() / 2).map(move |n| (rqn(2 * n) << 32) | rqn(2 * n + 1));
        Ok((words.len(), KBox::new(words, GFP_KERNEL)?))
    }
}

/// It does not hold its RQs, which change. The card refuses to destroy one that it names.
#[derive(Clone)]
pub(crate) struct Rqt(Arc<Object>);

impl Rqt {
    /// The number of `rqns` is a power of two, and stays the same.
    pub(crate) fn create(hca: &Hca, rqns: &[u32]) -> Result<Self> {
        let command = CreateRqt::default()
            .with(CreateRqt::RQT_MAX_SIZE, rqns.len().try_into()?)
            .with(CreateRqt::RQT_ACTUAL_SIZE, rqns.len().try_into()?);
        let kind = ObjectType::plain(Opcode::DestroyRqt);
        let object = Object::create(&hca.firmware, kind, &command, Some(&RqList(rqns)), ())?;
        Ok(Self(Arc::new(object, GFP_KERNEL)?))
    }

    pub(super) fn rqtn(&self) -> u32 {
        self.0.number
    }

    pub(crate) fn redirect(&self, rqns: &[u32]) -> Result {
        let command = ModifyRqt::default()
            .with(ModifyRqt::RQTN, self.rqtn())
            .with(ModifyRqt::RQN_LIST, true)
            .with(ModifyRqt::RQT_ACTUAL_SIZE, rqns.len().try_into()?);
        let cmd = &self.0.firmware.cmd;
        buf::with_tail(Some(&RqList(rqns)), |tail| {
            cmd.exec_with(&command, tail, &mut [])
        })?;
        Ok(())
    }
}
