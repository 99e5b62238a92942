// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What becomes of a kernel QP after a CQE that matches no WQE.
//!
//! Nobody knows which of its WQEs have ended, so the card is made to forget them all. A connected
//! QP then fails, and its ULP connects again. A datagram QP has no connection to lose, and nobody
//! would replace QP0 or QP1, so it starts again with the receive WQEs that it had.

use super::{QpCqs, QpSettings};
use crate::{
    core::hw::{self, QpParams},
    wq::{KernelQp, RecvQueue},
};
use connectx::{ifc::Opcode, qp::QpcState};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Release},
        Arc, Mutex,
    },
};
use rdma::{Event, QpState};

pub(super) struct Repairer {
    pub(super) hw: Arc<hw::Qp>,
    pub(super) is_datagram: bool,
    pub(super) kernel: Arc<KernelQp>,
    pub(super) cqs: QpCqs,
    pub(super) settings: Arc<Mutex<QpSettings>>,
}

impl Repairer {
    pub(super) fn run(&self) {
        let mut settings = self.settings.lock();
        let is_due = self.kernel.is_doubted.load(Acquire) && !self.kernel.is_stopped.load(Acquire);
        if is_due && !(self.is_datagram && self.restart().is_ok()) {
            self.stop(&mut settings);
        }
        drop(settings);
        self.cqs.iter().for_each(|cq| cq.flush());
    }

    fn reset(&self) {
        self.hw.stop(Opcode::ToRstQp);
        self.kernel.sq.iter().for_each(|sq| sq.hold());
    }

    fn restart(&self) -> Result {
        let (target, old) = match self.hw.query()? {
            (QpcState::Sqer, old) => (QpcState::Rts, old),
            (QpcState::Sqd | QpcState::Err, _) => return Err(EIO),
            other => other,
        };
        self.reset();
        self.cqs.kernel().for_each(|cq| cq.clean(self.hw.qpn()));
        if let RecvQueue::Rq(rq) = &self.kernel.recv {
            rq.rewind()?;
        }
        self.kernel.is_doubted.store(false, Release);
        // Those that the transitions of a datagram QP set.
        let params = QpParams {
            pm_state: old.pm_state,
            mtu: old.mtu,
            log_msg_max: old.log_msg_max,
            path: old.path,
            q_key: old.q_key,
            next_send_psn: old.next_send_psn,
            counter_set_id: old.counter_set_id,
            ..QpParams::default()
        };
        self.hw.bring_up(target, &params)?;
        self.kernel.sq.iter().for_each(|sq| sq.resume());
        Ok(())
    }

    fn stop(&self, settings: &mut QpSettings) {
        self.kernel.is_doubted.store(true, Release);
        if matches!(self.kernel.recv, RecvQueue::Srq(_)) {
            // For the event of the last WQE, which ULPs await and must get only once.
            let _ = self.hw.try_stop(Opcode::ToErrQp);
        }
        self.reset();
        self.kernel.is_stopped.store(true, Release);
        if core::mem::replace(&mut settings.state, QpState::Error) != QpState::Error {
            self.kernel.handle.raise(Event::QpFatal);
        }
    }
}
