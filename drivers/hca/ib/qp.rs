// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs.

mod create;
mod gsi;
mod modify;
mod query;
mod repair;

pub(super) use gsi::Senders;

use super::{
    buffer::Backing,
    counters::CounterSet,
    cq::CqLink,
    pd::{Pd, Xrcd},
    port::Port,
    srq::SrqLink,
    Provider, User,
};
use crate::{
    core::{Hca, Object, Subscription, Uar},
    wq::{Batch, CompletionQueue, Receives, WorkQueues},
};
use connectx::{
    ifc::{GeneralCaps, ObjCmd, Opcode},
    qp::ServiceType,
};
use create::Plan;
use io::work::Worker;
use kernel::{
    prelude::*,
    sync::{atomic::Acquire, Arc, Mutex},
};
use rdma::{
    provider::{self, QpInitAttr, RecvWrList, SendWrList},
    Access, Gid, QpAttr, QpCaps, QpState, QpType,
};

/// The objects that a QP's context names. Those that it has no use for are fillers.
#[derive(Clone)]
struct Parents {
    pd: Pd,
    xrcd: Xrcd,
    send_cq: CqLink,
    recv_cq: CqLink,
    srq: SrqLink,
}

struct Resources {
    backing: Backing,
    parents: Parents,
    _doorbell_page: Option<Arc<Uar>>,
}

/// What the driver must remember between transitions.
struct Settings {
    state: QpState,
    port: u32,
    access: Access,
    responder_depth: u8,
    /// The counters that the operator has chosen, and those that the card has been told of.
    wanted_counters: Option<CounterSet>,
    counters: Option<CounterSet>,
}

/// One QP of the card.
struct CardQp {
    _events: Subscription,
    object: Object<Resources>,
    hca: Arc<Hca>,
    kind: QpType,
    service: ServiceType,
    /// Whether it is a UD QP whose datagrams claim to come from QP1.
    sends_as_qp1: bool,
    caps: QpCaps,
    /// Present for a kernel user.
    queues: Option<Arc<WorkQueues>>,
    repairer: Option<Worker>,
    settings: Arc<Mutex<Settings>>,
}

impl CardQp {
    fn number(&self) -> u32 {
        self.object.number()
    }

    fn is_stopped(&self) -> bool {
        let queues = self.queues.as_ref();
        queues.is_some_and(|queues| queues.is_stopped.load(Acquire))
    }

    /// Has `post` add requests, which share a doorbell.
    #[inline]
    fn send(&self, post: impl FnOnce(&mut Batch<'_>) -> Result) -> Result {
        let queues = self.queues.as_ref().ok_or(EINVAL)?;
        let outcome = post(&mut queues.sends.as_ref().ok_or(EINVAL)?.batch());
        queues.flush_if_stopped();
        outcome
    }

    /// The kernel's completion queues on which this QP completes, each once.
    fn completion_queues(&self) -> impl Iterator<Item = &CompletionQueue> {
        let Parents {
            send_cq, recv_cq, ..
        } = &self.object.resources().parents;
        let second = (recv_cq.number() != send_cq.number()).then_some(recv_cq);
        [Some(send_cq), second]
            .into_iter()
            .filter_map(|cq| cq?.queue.as_deref())
    }
}

impl Drop for CardQp {
    fn drop(&mut self) {
        self.repairer = None;
        // The card must have stopped before the completions are purged. If it refuses, the
        // destroy that follows stops it.
        if self.settings.lock().state != QpState::Reset {
            let _ = self.hca.undo(&ObjCmd::new(Opcode::ToRstQp, self.number()));
        }
        self.completion_queues()
            .for_each(|queue| queue.detach(self.number()));
    }
}

/// QP1's means to send in each partition, and the port that keeps them up to date.
struct Partitioned {
    senders: Arc<Senders>,
    port: Arc<Port>,
}

impl Drop for Partitioned {
    fn drop(&mut self) {
        self.port.remove_senders();
    }
}

pub(crate) struct Qp {
    partitioned: Option<Partitioned>,
    card: CardQp,
    caps: QpCaps,
    may_send: bool,
}

impl Qp {
    /// QP1 has one P_Key index, like any QP, but its users name one in each request.
    fn with_senders(device: &Provider, mut plan: Plan) -> Result<Self> {
        let port = device.port_numbered(plan.port)?.clone();
        let (senders, send_caps) = Senders::new(device, &plan)?;
        plan.caps = QpCaps {
            max_recv_wr: plan.caps.max_recv_wr,
            max_recv_sge: plan.caps.max_recv_sge,
            ..QpCaps::default()
        };
        let card = CardQp::for_kernel(device, plan)?;
        let caps = QpCaps {
            max_recv_wr: card.caps.max_recv_wr,
            max_recv_sge: card.caps.max_recv_sge,
            ..send_caps
        };
        port.add_senders(device, senders.clone())?;
        Ok(Self {
            partitioned: Some(Partitioned { senders, port }),
            card,
            caps,
            may_send: true,
        })
    }
}

impl provider::Qp<Provider> for Qp {
    fn create_qp(
        device: &Provider,
        request: QpInitAttr<'_, Provider>,
        user: Option<User<'_>>,
    ) -> Result<Self> {
        let plan = Plan::new(device, request)?;
        let may_send = plan.kind != QpType::Smi || device.port_numbered(plan.port)?.has_smi;
        let card = match user {
            Some(user) => CardQp::for_user(device, plan, &user)?,
            None if plan.kind == QpType::Gsi && device.cap(GeneralCaps::SET_DETH_SQPN) => {
                return Self::with_senders(device, plan);
            }
            None => CardQp::for_kernel(device, plan)?,
        };
        Ok(Self {
            partitioned: None,
            caps: card.caps,
            card,
            may_send,
        })
    }

    fn qp_num(&self) -> u32 {
        self.card.number()
    }

    fn caps(&self) -> QpCaps {
        self.caps
    }

    fn modify_qp(&self, device: &Provider, attr: &QpAttr, _user: Option<User<'_>>) -> Result {
        self.card.modify(device, attr)
    }

    fn query_qp(&self, _device: &Provider) -> Result<QpAttr> {
        self.card.query()
    }

    fn attach_mcast(&self, device: &Provider, group: Gid) -> Result {
        let is_for_process = self.card.queues.is_none();
        device
            .multicast
            .attach(self.card.number(), group, is_for_process)
    }

    fn detach_mcast(&self, device: &Provider, group: Gid) -> Result {
        device.multicast.detach(self.card.number(), group);
        Ok(())
    }

    fn counter_bind_qp(&self, device: &Provider, set: Option<&CounterSet>) -> Result {
        self.card.count_in(set.or(device.counters.as_ref()))
    }

    fn post_send(&self, requests: &mut SendWrList<'_, Provider>) -> Result {
        if !self.may_send {
            return Err(EPERM);
        }
        if let Some(partitioned) = &self.partitioned {
            return partitioned.senders.post(requests);
        }
        self.card.send(|batch| {
            while let Some(request) = requests.peek() {
                batch.post(request)?;
            }
            Ok(())
        })
    }

    fn post_recv(&self, requests: &mut RecvWrList<'_>) -> Result {
        let queues = self.card.queues.as_ref().ok_or(EINVAL)?;
        let Receives::Own(queue) = &queues.receives else {
            return Err(EINVAL);
        };
        let outcome = queue.post(requests);
        queues.flush_if_stopped();
        outcome
    }
}
