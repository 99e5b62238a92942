// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs (QPs).

mod create;
mod dc;
mod gsi;
mod modify;
mod query;
mod repair;

use self::{create::QpPlan, dc::Dct, gsi::GsiTx};
use super::{cq::CqRef, mr::WqListing, quota::Owner, IbDev, User};
use crate::{
    core::{hw, Subscription},
    wq::{KernelCq, KernelQp, RecvQueue, SendBatch},
};
use connectx::{
    devx::Target,
    ifc::{GeneralCaps, Opcode},
    qp::{QpcState, ServiceType},
};
use core::mem::offset_of;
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
    /// Present if the card can fault on its WQEs.
    listing: Option<WqListing>,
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
        (self.repairer, self.listing) = (None, None);
        // The card must have stopped before the CQs are cleaned. If it refuses, the destroy that
        // follows stops it.
        if self.settings.lock().state != QpState::Reset {
            let _ = self.hw.try_stop(Opcode::ToRstQp);
        }
        self.cqs.kernel().for_each(|cq| cq.detach(self.hw.qpn()));
    }
}

/// Any QP but a DCT.
struct QueuePair {
    gsi_tx: Option<GsiTx>,
    base: BaseQp,
    caps: QpCaps,
    may_send: bool,
}

impl QueuePair {
    fn new(
        device: &IbDev,
        init: QpInitAttr<'_, IbDev>,
        user: Option<(User<'_>, abi::mlx5_ib_create_qp)>,
    ) -> Result<Self> {
        let plan = QpPlan::new(device, init)?;
        let may_send = plan.qp_type != QpType::Smi || device.port(plan.port)?.constants.has_smi;
        let has_partitions = device.roce.is_none() && device.hca.cap(GeneralCaps::SET_DETH_SQPN);
        let (base, gsi_tx) = match user {
            Some((user, request)) => (BaseQp::for_user(device, plan, &request, &user)?, None),
            None if plan.qp_type == QpType::Gsi && has_partitions => {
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
}

#[allow(
    clippy::large_enum_variant,
    reason = "nearly all are of the large kind"
)]
enum QpKind {
    QueuePair(QueuePair),
    Dct(Dct),
}

pub(crate) struct Qp(QpKind);

impl Qp {
    #[inline]
    fn queue_pair(&self) -> Result<&QueuePair> {
        match &self.0 {
            QpKind::QueuePair(qp) => Ok(qp),
            QpKind::Dct(_) => Err(EINVAL),
        }
    }

    /// Has `command` send a DEVX command for the QP, and follows it to the state that it returns.
    pub(super) fn with_devx_target(
        &self,
        command: impl FnOnce(Target) -> Result<Option<QpcState>>,
    ) -> Result {
        match &self.0 {
            QpKind::QueuePair(qp) => qp.base.with_devx_target(command),
            QpKind::Dct(dct) => command(Target::Dct(dct.dctn()?)).map(drop),
        }
    }
}

impl provider::Qp<IbDev> for Qp {
    fn create_qp(
        device: &IbDev,
        init: QpInitAttr<'_, IbDev>,
        user: Option<User<'_>>,
    ) -> Result<Self> {
        const DC_FLAGS: u32 = abi::MLX5_QP_FLAG_TYPE_DCI | abi::MLX5_QP_FLAG_TYPE_DCT;

        let least = offset_of!(abi::mlx5_ib_create_qp, bfreg_index);
        let request = user
            .as_ref()
            .map(|user| user.udata.read(least))
            .transpose()?;
        let user: Option<(_, abi::mlx5_ib_create_qp)> = user.zip(request);
        if init.qp_type == QpType::Driver {
            device.hca.require(GeneralCaps::DCT)?;
            let (user, request) = user.as_ref().ok_or(EOPNOTSUPP)?;
            match request.flags & DC_FLAGS {
                abi::MLX5_QP_FLAG_TYPE_DCI => {}
                abi::MLX5_QP_FLAG_TYPE_DCT => {
                    let dct = io::in_own_frame(|| Dct::new(device, &init, request, user));
                    return Ok(Self(QpKind::Dct(dct?)));
                }
                _ => return Err(EINVAL),
            }
        }
        Ok(Self(QpKind::QueuePair(QueuePair::new(device, init, user)?)))
    }

    fn qp_num(&self) -> Option<u32> {
        self.queue_pair().ok().map(|qp| qp.base.hw.qpn())
    }

    fn caps(&self) -> QpCaps {
        self.queue_pair().map_or(QpCaps::default(), |qp| qp.caps)
    }

    fn modify_qp(&self, device: &IbDev, attr: &QpAttr, user: Option<User<'_>>) -> Result {
        match &self.0 {
            QpKind::QueuePair(qp) => qp.base.modify(device, attr),
            QpKind::Dct(dct) => dct.modify(device, attr, &user.ok_or(EINVAL)?),
        }
    }

    fn query_qp(&self, _device: &IbDev) -> Result<QpAttr> {
        match &self.0 {
            QpKind::QueuePair(qp) => qp.base.query(),
            QpKind::Dct(dct) => dct.query(),
        }
    }

    fn attach_mcast(&self, device: &IbDev, mgid: Gid) -> Result {
        let base = &self.queue_pair()?.base;
        let owner = match base.kernel {
            Some(_) => Owner::Kernel,
            None => Owner::Process,
        };
        device.mcgs.attach(&base.hw, mgid, owner)
    }

    fn detach_mcast(&self, device: &IbDev, mgid: Gid) -> Result {
        device.mcgs.detach(&self.queue_pair()?.base.hw, mgid);
        Ok(())
    }

    fn counter_bind_qp(&self, device: &IbDev, counter: Option<&hw::QCounter>) -> Result {
        self.queue_pair()?
            .base
            .bind_counter(counter.or(device.q_counter.as_ref()))
    }

    fn post_send(&self, wrs: &mut SendWrList<'_, IbDev>) -> Result {
        let qp = self.queue_pair()?;
        if !qp.may_send {
            return Err(EPERM);
        }
        if let Some(gsi_tx) = &qp.gsi_tx {
            return gsi_tx.post(wrs);
        }
        qp.base.send(|batch| {
            while let Some(wr) = wrs.peek() {
                batch.post(wr)?;
            }
            Ok(())
        })
    }

    fn post_recv(&self, wrs: &mut RecvWrList<'_>) -> Result {
        let kernel = self.queue_pair()?.base.kernel.as_ref().ok_or(EINVAL)?;
        let RecvQueue::Rq(rq) = &kernel.recv else {
            return Err(EINVAL);
        };
        let outcome = rq.post(wrs);
        kernel.flush_if_stopped();
        outcome
    }
}
