// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What becomes of a kernel QP after a CQE that matches no request.
//!
//! Nobody knows which of its requests have ended, so the card is made to forget them all. A
//! connected QP then fails, and its user connects again. A datagram QP has no connection to lose,
//! and nobody would replace QP0 or QP1, so it starts again with the receives that it had.

use super::{query::read_context, Settings};
use crate::{
    core::Hca,
    ib::cq::CqLink,
    wq::{Receives, WorkQueues},
};
use connectx::{
    ifc::{ModifyQp, ObjCmd, Opcode, Qpc},
    qp::QpcState,
    Layout,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Release},
        Arc, Mutex,
    },
};
use rdma::{Event, QpState};

pub(super) struct Repairer {
    pub(super) hca: Arc<Hca>,
    pub(super) number: u32,
    pub(super) is_datagram: bool,
    pub(super) queues: Arc<WorkQueues>,
    pub(super) cqs: [CqLink; 2],
    pub(super) settings: Arc<Mutex<Settings>>,
}

impl Repairer {
    pub(super) fn run(&self) {
        let mut settings = self.settings.lock();
        let is_due = self.queues.is_doubted.load(Acquire) && !self.queues.is_stopped.load(Acquire);
        if is_due && !(self.is_datagram && self.restart().is_ok()) {
            self.stop(&mut settings);
        }
        drop(settings);
        self.cqs.iter().for_each(CqLink::flush);
    }

    fn reset(&self) {
        self.hca.release(&ObjCmd::new(Opcode::ToRstQp, self.number));
        self.queues.sends.iter().for_each(|sends| sends.hold());
    }

    fn restart(&self) -> Result {
        let old = read_context(&self.hca, self.number)?;
        let steps = match QpcState::from_code(old.get(Qpc::STATE)) {
            Some(QpcState::Rst) => 0,
            Some(QpcState::Init) => 1,
            Some(QpcState::Rtr) => 2,
            Some(QpcState::Rts | QpcState::Sqer) => 3,
            _ => return Err(EIO),
        };
        self.reset();
        let cqs = self.cqs.iter().filter_map(|cq| cq.queue.as_ref());
        cqs.for_each(|queue| queue.purge(self.number));
        if let Receives::Own(receives) = &self.queues.receives {
            receives.rewind()?;
        }
        self.queues.is_doubted.store(false, Release);
        let context = datagram_context(&old);
        let opcodes = [Opcode::Rst2InitQp, Opcode::Init2RtrQp, Opcode::Rtr2RtsQp];
        for opcode in opcodes.into_iter().take(steps) {
            self.hca
                .exec(&ModifyQp::new(opcode, self.number, 0, &context))?;
        }
        self.queues.sends.iter().for_each(|sends| sends.resume());
        Ok(())
    }

    fn stop(&self, settings: &mut Settings) {
        self.queues.is_doubted.store(true, Release);
        if matches!(self.queues.receives, Receives::Shared(_)) {
            // For the event of the last WQE, which users await and must get only once.
            let _ = self.hca.exec(&ObjCmd::new(Opcode::ToErrQp, self.number));
        }
        self.reset();
        self.queues.is_stopped.store(true, Release);
        if core::mem::replace(&mut settings.state, QpState::Error) != QpState::Error {
            self.queues.handle.raise(Event::QpFatal);
        }
    }
}

/// Those fields of `old` that the transitions of a datagram QP set.
fn datagram_context(old: &Qpc) -> Qpc {
    macro_rules! only {
        ($($field:ident),*) => { Qpc::ZERO$(.with(Qpc::$field, old.get(Qpc::$field)))* };
    }
    only! {
        ST, PD, CQN_SND, CQN_RCV, DETH_SQPN, PM_STATE, MTU, LOG_MSG_MAX, PRIMARY_ADDRESS_PATH,
        LOG_ACK_REQ_FREQ, Q_KEY, NEXT_SEND_PSN, DBR_ADDR, COUNTER_SET_ID, RLKY
    }
}
