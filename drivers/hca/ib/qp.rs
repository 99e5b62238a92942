// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs (QPs).

mod create;
mod gsi;
mod modify;
mod query;
mod repair;

use self::{create::QpPlan, gsi::GsiTx};
use super::{cq::CqRef, quota::Owner, IbDev, User};
use crate::{
    core::{hw, Subscription},
    wq::{KernelCq, KernelQp, RecvQueue, SendBatch},
};
use connectx::{
    ifc::{GeneralCaps, Opcode},
    qp::ServiceType,
};
use io::work::Worker;
use kernel::{
    prelude::*,
    sync::{atomic::Acquire, Arc, Mutex},
};
use rdma::{
    provider::{self, QpInitAttr, RecvWrList, SendWrList},
    Access, Gid, QpAttr, QpCaps, QpState, QpType,
};

/// The CQs of a QP, if it has any.
#[derive(Clone)]
struct QpCqs {
    send: Option<CqRef>,
    recv: Option<CqRef>,
}

impl QpCqs {
    /// Each once.
    fn iter(&self) -> impl Iterator<Item = &CqRef> {
        let send_cqn = self.send.as_ref().map(|cq| cq.hw.cqn());
        let recv = self
            .recv
            .iter()
            .filter(move |cq| Some(cq.hw.cqn()) != send_cqn);
        Iterator::chain(self.send.iter(), recv)
    }

    fn kernel(&self) -> impl Iterator<Item = &KernelCq> {
        self.iter().filter_map(|cq| cq.kernel.as_deref())
    }
}

/// What the driver must remember between transitions.
struct QpSettings {
    state: QpState,
    port: u32,
    access: Access,
    max_dest_rd_atomic: u8,
    /// The Q counter that the operator has chosen, and the one that the card has been told of.
    wanted_counter: Option<hw::QCounter>,
    counter: Option<hw::QCounter>,
}

/// One QP of the card. The GSI QP consists of several.
struct BaseQp {
    _events: Subscription,
    hw: Arc<hw::Qp>,
    cqs: QpCqs,
    qp_type: QpType,
    st: ServiceType,
    caps: QpCaps,
    /// Present for a kernel ULP.
    kernel: Option<Arc<KernelQp>>,
    repairer: Option<Worker>,
    settings: Arc<Mutex<QpSettings>>,
}

impl BaseQp {
    fn is_stopped(&self) -> bool {
        let kernel = self.kernel.as_ref();
        kernel.is_some_and(|kernel| kernel.is_stopped.load(Acquire))
    }

    /// Has `post` add WRs, which share a doorbell.
    #[inline]
    fn send(&self, post: impl FnOnce(&mut SendBatch<'_>) -> Result) -> Result {
        let kernel = self.kernel.as_ref().ok_or(EINVAL)?;
        let outcome = post(&mut kernel.sq.as_ref().ok_or(EINVAL)?.batch());
        kernel.flush_if_stopped();
        outcome
    }
}

impl Drop for BaseQp {
    fn drop(&mut self) {
        self.repairer = None;
        // The card must have stopped before the CQs are cleaned. If it refuses, the destroy that
        // follows stops it.
        if self.settings.lock().state != QpState::Reset {
            let _ = self.hw.try_stop(Opcode::ToRstQp);
        }
        self.cqs.kernel().for_each(|cq| cq.detach(self.hw.qpn()));
    }
}

pub(crate) struct Qp {
    gsi_tx: Option<GsiTx>,
    base: BaseQp,
    caps: QpCaps,
    may_send: bool,
}

impl provider::Qp<IbDev> for Qp {
    fn create_qp(
        device: &IbDev,
        init: QpInitAttr<'_, IbDev>,
        user: Option<User<'_>>,
    ) -> Result<Self> {
        let plan = QpPlan::new(device, init)?;
        let may_send = plan.qp_type != QpType::Smi || device.port(plan.port)?.constants.has_smi;
        let (base, gsi_tx) = match user {
            Some(user) => (BaseQp::for_user(device, plan, &user)?, None),
            None if plan.qp_type == QpType::Gsi && device.hca.cap(GeneralCaps::SET_DETH_SQPN) => {
                gsi::create(device, plan).map(|(base, tx)| (base, Some(tx)))?
            }
            None => (BaseQp::for_kernel(device, plan)?, None),
        };
        let caps = QpCaps {
            max_recv_wr: base.caps.max_recv_wr,
            max_recv_sge: base.caps.max_recv_sge,
            ..gsi_tx.as_ref().map_or(base.caps, |tx| tx.caps)
        };
        Ok(Self {
            gsi_tx,
            base,
            caps,
            may_send,
        })
    }

    fn qp_num(&self) -> u32 {
        self.base.hw.qpn()
    }

    fn caps(&self) -> QpCaps {
        self.caps
    }

    fn modify_qp(&self, device: &IbDev, attr: &QpAttr, _user: Option<User<'_>>) -> Result {
        self.base.modify(device, attr)
    }

    fn query_qp(&self, _device: &IbDev) -> Result<QpAttr> {
        self.base.query()
    }

    fn attach_mcast(&self, device: &IbDev, mgid: Gid) -> Result {
        let owner = match self.base.kernel {
            Some(_) => Owner::Kernel,
            None => Owner::Process,
        };
        device.mcgs.attach(&self.base.hw, mgid, owner)
    }

    fn detach_mcast(&self, device: &IbDev, mgid: Gid) -> Result {
        device.mcgs.detach(&self.base.hw, mgid);
        Ok(())
    }

    fn counter_bind_qp(&self, device: &IbDev, counter: Option<&hw::QCounter>) -> Result {
        self.base
            .bind_counter(counter.or(device.q_counter.as_ref()))
    }

    fn post_send(&self, wrs: &mut SendWrList<'_, IbDev>) -> Result {
        if !self.may_send {
            return Err(EPERM);
        }
        if let Some(gsi_tx) = &self.gsi_tx {
            return gsi_tx.post(wrs);
        }
        self.base.send(|batch| {
            while let Some(wr) = wrs.peek() {
                batch.post(wr)?;
            }
            Ok(())
        })
    }

    fn post_recv(&self, wrs: &mut RecvWrList<'_>) -> Result {
        let kernel = self.base.kernel.as_ref().ok_or(EINVAL)?;
        let RecvQueue::Rq(rq) = &kernel.recv else {
            return Err(EINVAL);
        };
        let outcome = rq.post(wrs);
        kernel.flush_if_stopped();
        outcome
    }
}
