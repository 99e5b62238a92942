// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Creating a QP.

use super::{repair::Repairer, CardQp, Parents, Resources, Settings};
use crate::{
    core::{Kind, Object},
    ib::{
        buffer::{Backing, UserRing},
        ucontext::NO_USER_INDEX,
        user_db::UserRecord,
        Provider, User,
    },
    wq::{QueueMemory, ReceiveQueue, Receives, SendOptions, SendQueue, WorkQueues},
};
use connectx::{
    eqe::QpEvent,
    ifc::{CreateQp, GeneralCaps, Opcode, Qpc},
    qp::{ServiceType, NON_ZERO_RQ, PM_MIGRATED, SRQ_RQ, ZERO_LEN_RQ},
    wq::{SqCaps, WqSize},
    wqe::{Fence, DS, WQEBB},
    Layout,
};
use core::mem::offset_of;
use io::work::Work;
use kernel::{
    prelude::*,
    static_lock_class,
    sync::{atomic::AtomicFlag, new_mutex, Arc},
};
use rdma::{
    provider::{QpHandle, QpInitAttr},
    Access, Event, QpCaps, QpCreateFlags, QpState, QpType,
};

/// A checked request, with fillers for what it leaves out.
#[derive(Clone)]
pub(super) struct Plan {
    pub(super) kind: QpType,
    pub(super) service: ServiceType,
    pub(super) sends_as_qp1: bool,
    pub(super) parents: Parents,
    pub(super) receives_shared: bool,
    pub(super) caps: QpCaps,
    pub(super) flags: QpCreateFlags,
    pub(super) signal_all: bool,
    pub(super) port: u32,
    pub(super) handle: QpHandle,
}

/// The rings of a QP, in the order in which they lie in its memory.
#[derive(Default)]
pub(super) struct Rings {
    receive: Option<WqSize>,
    send: Option<(WqSize, SqCaps)>,
}

impl Rings {
    fn send_offset(&self) -> usize {
        self.receive.map_or(0, WqSize::bytes)
    }

    fn bytes(&self) -> usize {
        self.send_offset() + self.send.map_or(0, |(shape, _)| shape.bytes())
    }

    pub(super) fn caps(&self) -> QpCaps {
        let send = self.send.map(|(_, capacity)| capacity);
        QpCaps {
            max_send_wr: send.map_or(0, |send| send.max_wr),
            max_send_sge: send.map_or(0, |send| send.max_sge),
            max_inline_data: send.map_or(0, |send| send.max_inline_data),
            max_recv_wr: self.receive.map_or(0, WqSize::entries),
            max_recv_sge: self.receive.map_or(0, |shape| shape.ds_per_entry() as u32),
        }
    }
}

impl Plan {
    pub(super) fn new(device: &Provider, request: QpInitAttr<'_, Provider>) -> Result<Self> {
        let (kind, fillers) = (request.qp_type, &device.fillers);
        let service = match kind {
            QpType::Smi => device
                .port_numbered(request.port_num)
                .map(|_| ServiceType::Qp0),
            QpType::Gsi => device
                .port_numbered(request.port_num)
                .map(|_| ServiceType::Qp1),
            QpType::Rc => Ok(ServiceType::Rc),
            QpType::Uc => Ok(ServiceType::Uc),
            QpType::Ud => Ok(ServiceType::Ud),
            QpType::XrcIni | QpType::XrcTgt => {
                device.require(GeneralCaps::XRC).map(|()| ServiceType::Xrc)
            }
            QpType::Driver => Err(EOPNOTSUPP),
        }?;
        let possible = QpCreateFlags::BLOCK_MULTICAST_LOOPBACK
            .when(device.cap(GeneralCaps::BLOCK_LB_MC))
            | QpCreateFlags::PCI_WRITE_END_PADDING.when(device.cap(GeneralCaps::END_PAD))
            | QpCreateFlags::IPOIB_UD_LSO
                .when(kind == QpType::Ud && device.cap(GeneralCaps::IPOIB_BASIC_OFFLOADS));
        if !request.create_flags.within(possible) {
            return Err(EOPNOTSUPP);
        }
        let (xrcd, srq) = match (kind, request.srq) {
            (QpType::XrcTgt, _) => (request.xrcd.ok_or(EINVAL)?, &fillers.xrc_srq),
            (QpType::XrcIni, _) => (&fillers.empty_domain, &fillers.xrc_srq),
            (_, Some(srq)) if srq.link.is_xrc() => return Err(EINVAL),
            (_, Some(srq)) => (&fillers.srq_domain, &srq.link),
            (_, None) => (&fillers.empty_domain, &fillers.srq),
        };
        let parents = Parents {
            pd: request.pd.unwrap_or(&fillers.pd).clone(),
            xrcd: xrcd.clone(),
            send_cq: request.send_cq.map_or(&fillers.cq, |cq| &cq.link).clone(),
            recv_cq: request.recv_cq.map_or(&fillers.cq, |cq| &cq.link).clone(),
            srq: srq.clone(),
        };
        let plan = Self {
            kind,
            service,
            sends_as_qp1: false,
            parents,
            receives_shared: service == ServiceType::Xrc || request.srq.is_some(),
            caps: request.caps,
            flags: request.create_flags,
            signal_all: request.sq_sig_all,
            port: request.port_num,
            handle: request.handle,
        };
        // The filler must never get a completion.
        let sends = kind != QpType::XrcTgt && request.send_cq.is_none();
        let receives =
            service != ServiceType::Xrc && (plan.receives_shared || plan.has_receive_ring());
        if sends || (receives && request.recv_cq.is_none()) {
            return Err(EINVAL);
        }
        Ok(plan)
    }

    fn has_receive_ring(&self) -> bool {
        !self.receives_shared && self.caps.max_recv_wr > 0
    }

    fn has_offloads(&self) -> bool {
        self.flags.contains(QpCreateFlags::IPOIB_UD_LSO)
    }

    fn wanted_sends(&self) -> SqCaps {
        let caps = &self.caps;
        SqCaps {
            max_wr: caps.max_send_wr,
            max_sge: caps.max_send_sge,
            max_inline_data: caps.max_inline_data,
        }
    }

    pub(super) fn kernel_rings(&self, device: &Provider) -> Result<Rings> {
        let (limits, caps) = (&device.limits, &self.caps);
        let receive = || {
            limits
                .size_rq(caps.max_recv_wr, caps.max_recv_sge)
                .ok_or(EINVAL)
        };
        let send = || {
            limits
                .size_sq(self.service, self.has_offloads(), self.wanted_sends())
                .ok_or(EINVAL)
        };
        Ok(Rings {
            receive: self.has_receive_ring().then(receive).transpose()?,
            send: (caps.max_send_wr > 0).then(send).transpose()?,
        })
    }

    /// The library has laid out the rings, and knows itself what the send ring holds.
    fn user_rings(&self, device: &Provider, data: &abi::mlx5_ib_create_qp) -> Result<Rings> {
        let limits = &device.limits;
        let receive = || {
            limits
                .check_rq(data.rq_wqe_count, data.rq_wqe_shift)
                .ok_or(EINVAL)
        };
        let send = || {
            limits
                .check_sq(data.sq_wqe_count)
                .map(|shape| (shape, self.wanted_sends()))
                .ok_or(EINVAL)
        };
        if self.caps.max_recv_wr > limits.max_qp_sz
            || (self.receives_shared && data.rq_wqe_count > 0)
        {
            return Err(EINVAL);
        }
        let rings = Rings {
            receive: (data.rq_wqe_count > 0).then(receive).transpose()?,
            send: (data.sq_wqe_count > 0).then(send).transpose()?,
        };
        let is_aligned = rings.send.is_none() || rings.send_offset() % WQEBB == 0;
        is_aligned.then_some(rings).ok_or(EINVAL)
    }

    /// The fields that a process's library chooses.
    fn user_options(&self, device: &Provider, data: &abi::mlx5_ib_create_qp) -> Qpc {
        const RESPONDER_SCATTER: [u8; 2] = [0x01, 0x02];
        const REQUESTER_SCATTER: [u8; 2] = [0x11, 0x22];
        let has = |flag| data.flags & flag != 0;
        let mut context = Qpc::ZERO.with(Qpc::WQ_SIGNATURE, has(abi::MLX5_QP_FLAG_SIGNATURE));
        // A card that cannot scatter writes to the buffers, which the library copes with.
        if has(abi::MLX5_QP_FLAG_SCATTER_CQE) && device.cap(GeneralCaps::SCTR_DATA_CQE) {
            if matches!(self.kind, QpType::Rc | QpType::Uc) {
                context.set(
                    Qpc::CS_RES,
                    RESPONDER_SCATTER[usize::from(self.parents.recv_cq.has_long_entries)],
                );
            }
            if self.kind == QpType::Rc
                && (self.signal_all || has(abi::MLX5_QP_FLAG_ALLOW_SCATTER_CQE))
            {
                context.set(
                    Qpc::CS_REQ,
                    REQUESTER_SCATTER[usize::from(self.parents.send_cq.has_long_entries)],
                );
            }
        }
        context
    }

    /// Adds to `options` the fields that every QP has.
    fn context(&self, options: Qpc, rings: &Rings, backing: &Backing) -> Qpc {
        let (parents, paging) = (&self.parents, backing.paging());
        let receive_type = match rings.receive {
            Some(_) => NON_ZERO_RQ,
            None if self.receives_shared => SRQ_RQ,
            None => ZERO_LEN_RQ,
        };
        options
            .with(Qpc::ST, self.service as u8)
            .with(Qpc::PM_STATE, PM_MIGRATED)
            .with(Qpc::PD, parents.pd.number())
            .with(Qpc::XRCD, parents.xrcd.number())
            .with(Qpc::CQN_SND, parents.send_cq.number())
            .with(Qpc::CQN_RCV, parents.recv_cq.number())
            .with(Qpc::SRQN_RMPN_XRQN, parents.srq.number())
            .with(Qpc::RQ_TYPE, receive_type)
            .with(
                Qpc::LOG_RQ_SIZE,
                rings.receive.map_or(0, |shape| shape.log_size),
            )
            .with(
                Qpc::LOG_RQ_STRIDE,
                rings
                    .receive
                    .map_or(0, |shape| shape.log_stride - DS.ilog2() as u8),
            )
            .with(Qpc::NO_SQ, rings.send.is_none())
            .with(
                Qpc::LOG_SQ_SIZE,
                rings.send.map_or(0, |(shape, _)| shape.log_size),
            )
            .with(Qpc::LOG_PAGE_SIZE, paging.log_page_size)
            .with(Qpc::PAGE_OFFSET, paging.page_offset)
            .with(Qpc::DBR_ADDR, backing.record_address())
            .with(
                Qpc::BLOCK_LB_MC,
                self.flags.contains(QpCreateFlags::BLOCK_MULTICAST_LOOPBACK),
            )
            .with(
                Qpc::END_PADDING_MODE,
                self.flags
                    .contains(QpCreateFlags::PCI_WRITE_END_PADDING)
                    .into(),
            )
    }

    fn work_queues(
        &self,
        device: &Provider,
        qp_number: u32,
        rings: &Rings,
        memory: &Arc<QueueMemory>,
    ) -> Result<WorkQueues> {
        let send_queue = |(shape, capacity)| {
            let options = SendOptions {
                qp_number,
                capacity,
                offloads: self.has_offloads(),
                registration_fence: Fence::for_umr(device.cap(GeneralCaps::UMR_FENCE)),
                registers_atomics: !device.cap(GeneralCaps::UMR_MODIFY_ATOMIC_DISABLED),
            };
            SendQueue::new(
                &device.hca,
                memory.clone(),
                rings.send_offset(),
                shape,
                options,
            )
        };
        Ok(WorkQueues {
            handle: self.handle.clone(),
            sends: rings.send.map(send_queue).transpose()?,
            receives: match (rings.receive, &self.parents.srq.queue) {
                (Some(shape), _) => Receives::Own(ReceiveQueue::new(memory.clone(), shape)?),
                (None, Some(shared)) => Receives::Shared(shared.clone()),
                (None, None) => Receives::None,
            },
            send_cq: self.parents.send_cq.number(),
            receive_cq: self.parents.recv_cq.number(),
            reports_pkey: self.kind == QpType::Gsi,
            sends_management: self.sends_as_qp1 || matches!(self.kind, QpType::Smi | QpType::Gsi),
            is_doubted: AtomicFlag::new(false),
            is_stopped: AtomicFlag::new(false),
            repair: Work::with_class(&device.repairs, static_lock_class!())?,
        })
    }
}

impl Provider {
    fn default_qp_context(&self) -> Qpc {
        // A card that is set to real time has no free-running time stamps, so it gets to choose.
        let card_chooses = self.cap(GeneralCaps::SQ_TS_FORMAT) != 0;
        Qpc::ZERO.with(Qpc::TS_FORMAT, card_chooses.into())
    }

    /// What sets the kernel's QPs apart. Only they may register memory by posting, and use bus
    /// addresses.
    pub(in crate::ib) fn kernel_qp_context(&self) -> Qpc {
        self.default_qp_context()
            .with(Qpc::FRE, true)
            .with(Qpc::RLKY, true)
            .with(Qpc::UAR_PAGE, self.hca.doorbells.number())
    }
}

impl CardQp {
    pub(super) fn for_kernel(device: &Provider, plan: Plan) -> Result<Self> {
        // Processes share an XRC target, so the core creates it in the name of none. It has no
        // rings, and none of the kernel's privileges.
        if plan.kind == QpType::XrcTgt {
            let _room = device.hca.room_for_user(Kind::Qp)?;
            let resources = Resources {
                backing: Backing::None,
                parents: plan.parents.clone(),
                _doorbell_page: None,
            };
            let rings = Rings::default();
            let options = device.default_qp_context();
            return Self::new(device, &plan, options, NO_USER_INDEX, &rings, resources);
        }
        if plan.service == ServiceType::Xrc {
            return Err(EOPNOTSUPP);
        }
        let rings = plan.kernel_rings(device)?;
        let memory = QueueMemory::new(&device.hca, rings.bytes())?;
        let options = device
            .kernel_qp_context()
            .with(Qpc::DETH_SQPN, plan.sends_as_qp1.into())
            .with(Qpc::ULP_STATELESS_OFFLOAD_MODE, plan.has_offloads().into());
        let resources = Resources {
            backing: Backing::Kernel(memory.clone()),
            parents: plan.parents.clone(),
            _doorbell_page: None,
        };
        let mut qp = Self::new(device, &plan, options, NO_USER_INDEX, &rings, resources)?;
        let queues = Arc::new(
            plan.work_queues(device, qp.number(), &rings, &memory)?,
            GFP_KERNEL,
        )?;
        let repairer = Repairer {
            hca: device.hca.clone(),
            number: qp.number(),
            is_datagram: plan.service.is_datagram(),
            queues: queues.clone(),
            cqs: [plan.parents.send_cq, plan.parents.recv_cq],
            settings: qp.settings.clone(),
        };
        qp.repairer = Some(queues.repair.bind(move || repairer.run())?);
        qp.completion_queues()
            .try_for_each(|queue| queue.attach(qp.number(), queues.clone()))?;
        qp.queues = Some(queues);
        Ok(qp)
    }

    pub(super) fn for_user(device: &Provider, plan: Plan, user: &User<'_>) -> Result<Self> {
        const KNOWN_FLAGS: u32 = abi::MLX5_QP_FLAG_SIGNATURE
            | abi::MLX5_QP_FLAG_SCATTER_CQE
            | abi::MLX5_QP_FLAG_ALLOW_SCATTER_CQE
            | abi::MLX5_QP_FLAG_UAR_PAGE_INDEX;

        let _room = device.hca.room_for_user(Kind::Qp)?;
        let data: abi::mlx5_ib_create_qp = user
            .udata
            .read(offset_of!(abi::mlx5_ib_create_qp, bfreg_index))?;
        if data.flags & !KNOWN_FLAGS != 0 || matches!(plan.kind, QpType::Smi | QpType::Gsi) {
            return Err(EOPNOTSUPP);
        }
        let user_index = user.ucontext.user_index(data.uidx)?;
        if data.flags & abi::MLX5_QP_FLAG_UAR_PAGE_INDEX == 0 {
            return Err(EINVAL);
        }
        let page = user.ucontext.uars.find(data.bfreg_index)?;
        let rings = plan.user_rings(device, &data)?;
        let pin = || UserRing::pin(user, data.buf_addr, rings.bytes(), Access::NONE);
        let ring = (rings.bytes() > 0).then(pin).transpose()?;
        let options = plan
            .user_options(device, &data)
            .with(Qpc::UAR_PAGE, page.number());
        let resources = Resources {
            backing: Backing::User(ring, UserRecord::pin(user, data.db_addr)?),
            parents: plan.parents.clone(),
            _doorbell_page: Some(page),
        };
        // The reply would name a register on a static doorbell page, and there are none.
        user.udata.respond(&abi::mlx5_ib_create_qp_resp {
            bfreg_index: 1 << 31,
            ..Default::default()
        })?;
        Self::new(device, &plan, options, user_index, &rings, resources)
    }

    fn new(
        device: &Provider,
        plan: &Plan,
        options: Qpc,
        user_index: u32,
        rings: &Rings,
        resources: Resources,
    ) -> Result<Self> {
        let hca = &device.hca;
        let settings = Settings {
            state: QpState::Reset,
            port: plan.port,
            access: Access::NONE,
            responder_depth: 0,
            wanted_counters: device.counters.clone(),
            counters: None,
        };
        let settings = Arc::pin_init(new_mutex!(settings), GFP_KERNEL)?;
        let mut context = plan.context(options, rings, &resources.backing);
        if device.cap(GeneralCaps::CQE_VERSION) > 0 {
            context.set(Qpc::USER_INDEX, user_index);
        }
        let command = CreateQp::default().with(CreateQp::QPC, context);
        let object = Object::create(hca, Opcode::DestroyQp, resources, |resources| {
            resources.backing.exec(hca, &command)
        })?;
        let handle = plan.handle.clone();
        Ok(Self {
            _events: hca
                .events
                .on_qp(object.number(), move |event| handle.raise(translate(event)))?,
            object,
            hca: hca.clone(),
            kind: plan.kind,
            service: plan.service,
            sends_as_qp1: plan.sends_as_qp1,
            caps: rings.caps(),
            queues: None,
            repairer: None,
            settings,
        })
    }
}

fn translate(event: QpEvent) -> Event {
    match event {
        QpEvent::PathMig => Event::PathMig,
        QpEvent::PathMigFailed => Event::PathMigErr,
        QpEvent::CommEst => Event::CommEst,
        QpEvent::SqDrained => Event::SqDrained,
        QpEvent::SrqLastWqe => Event::QpLastWqeReached,
        QpEvent::WqCatasError => Event::QpFatal,
        QpEvent::WqInvalReqError => Event::QpReqErr,
        QpEvent::WqAccessError => Event::QpAccessErr,
    }
}
