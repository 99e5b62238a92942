// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Creating a QP.

use super::{repair::Repairer, BaseQp, QpCqs, QpSettings};
use crate::{
    core::{
        hw::{self, QpFlags, QpSpec, Receives, SrqKind, NO_USER_INDEX},
        Hca, Resource, WqBuffer, WqMemory,
    },
    ib::{
        mr::{max_integrity_entries, UserWq, WqeSource},
        quota::Owner,
        srq::SrqRef,
        user_buf, IbDev, User,
    },
    wq::{KernelQp, RecvQueue, Rq, SendQueue, SqSpec, WqeOptions},
};
use connectx::{
    eqe::QpEvent,
    ifc::GeneralCaps,
    qp::ServiceType,
    uar,
    wq::{SqCaps, WqSize},
    wqe::{Fence, WQEBB},
};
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

/// Initial attributes that have been checked.
#[derive(Clone)]
pub(super) struct QpPlan {
    pub(super) qp_type: QpType,
    pub(super) st: ServiceType,
    pub(super) flags: QpFlags,
    pub(super) pd: Option<hw::Pd>,
    pub(super) xrcd: Option<hw::Xrcd>,
    pub(super) cqs: QpCqs,
    pub(super) srq: Option<SrqRef>,
    pub(super) caps: QpCaps,
    pub(super) sq_sig_all: bool,
    /// It may register MRs with signatures.
    pub(super) signs: bool,
    pub(super) port: u32,
    pub(super) handle: QpHandle,
}

/// The work queues of a QP, in the order in which they lie in its buffer.
#[derive(Default)]
pub(super) struct WqSizes {
    rq: Option<WqSize>,
    sq: Option<(WqSize, SqCaps)>,
}

impl WqSizes {
    fn sq_offset(&self) -> usize {
        self.rq.map_or(0, WqSize::bytes)
    }

    fn bytes(&self) -> usize {
        self.sq_offset() + self.sq.map_or(0, |(size, _)| size.bytes())
    }

    pub(super) fn caps(&self) -> QpCaps {
        let sq = self.sq.map(|(_, caps)| caps);
        QpCaps {
            max_send_wr: sq.map_or(0, |sq| sq.max_wr),
            max_send_sge: sq.map_or(0, |sq| sq.max_sge),
            max_inline_data: sq.map_or(0, |sq| sq.max_inline_data),
            max_recv_wr: self.rq.map_or(0, WqSize::entries),
            max_recv_sge: self.rq.map_or(0, |rq| rq.ds_per_entry() as u32),
        }
    }
}

impl QpPlan {
    pub(super) fn new(device: &IbDev, init: QpInitAttr<'_, IbDev>) -> Result<Self> {
        let (hca, qp_type, flags) = (&device.hca, init.qp_type, init.create_flags);
        let st = match qp_type {
            QpType::Smi => device.port(init.port_num).map(|_| ServiceType::Qp0),
            QpType::Gsi => device.port(init.port_num).map(|_| ServiceType::Qp1),
            QpType::Rc => Ok(ServiceType::Rc),
            QpType::Uc => Ok(ServiceType::Uc),
            QpType::Ud => Ok(ServiceType::Ud),
            QpType::XrcIni | QpType::XrcTgt => {
                hca.require(GeneralCaps::XRC).map(|()| ServiceType::Xrc)
            }
            QpType::Driver => Ok(ServiceType::Dci),
        }?;
        let has_offloads = qp_type == QpType::Ud && hca.cap(GeneralCaps::IPOIB_BASIC_OFFLOADS);
        let can_sign = qp_type == QpType::Rc && max_integrity_entries(hca) > 0;
        let possible = QpCreateFlags::IPOIB_UD_LSO.when(has_offloads)
            | QpCreateFlags::INTEGRITY_EN.when(can_sign)
            | QpCreateFlags::BLOCK_MULTICAST_LOOPBACK.when(hca.cap(GeneralCaps::BLOCK_LB_MC))
            | QpCreateFlags::PCI_WRITE_END_PADDING.when(hca.cap(GeneralCaps::END_PAD));
        if !flags.within(possible) {
            return Err(EOPNOTSUPP);
        }
        let (is_xrc, is_target) = (st == ServiceType::Xrc, qp_type == QpType::XrcTgt);
        let plan = Self {
            qp_type,
            st,
            flags: QpFlags {
                ipoib_offloads: flags.contains(QpCreateFlags::IPOIB_UD_LSO),
                block_multicast_loopback: flags.contains(QpCreateFlags::BLOCK_MULTICAST_LOOPBACK),
                end_padding: flags.contains(QpCreateFlags::PCI_WRITE_END_PADDING),
                ..QpFlags::default()
            },
            pd: init.pd.map(|pd| pd.hw.clone()),
            xrcd: init.xrcd.filter(|_| is_target).cloned(),
            cqs: QpCqs {
                send: init
                    .send_cq
                    .filter(|_| !is_target)
                    .map(|cq| cq.shared.clone()),
                recv: init.recv_cq.filter(|_| !is_xrc).map(|cq| cq.shared.clone()),
            },
            srq: init
                .srq
                .filter(|_| !is_xrc && st != ServiceType::Dci)
                .map(|srq| srq.shared.clone()),
            caps: init.caps,
            sq_sig_all: init.sq_sig_all,
            signs: flags.contains(QpCreateFlags::INTEGRITY_EN),
            port: init.port_num,
            handle: init.handle,
        };
        // The CQ that stands in for a missing one must never get a CQE.
        let is_complete = match is_target {
            true => plan.xrcd.is_some(),
            false => plan.cqs.send.is_some(),
        };
        let lacks_recv_cq = plan.cqs.recv.is_none() && (plan.srq.is_some() || plan.has_rq());
        let has_xrc_srq = plan
            .srq
            .as_ref()
            .is_some_and(|srq| matches!(srq.hw.kind(), SrqKind::Xrc { .. }));
        if !is_complete || lacks_recv_cq || has_xrc_srq {
            return Err(EINVAL);
        }
        Ok(plan)
    }

    /// Whether its transport delivers to SRQs that the sender names.
    fn is_xrc_or_dc(&self) -> bool {
        matches!(self.st, ServiceType::Xrc | ServiceType::Dci)
    }

    fn may_have_rq(&self) -> bool {
        !self.is_xrc_or_dc() && self.srq.is_none()
    }

    fn has_rq(&self) -> bool {
        self.may_have_rq() && self.caps.max_recv_wr > 0
    }

    fn wanted_sq_caps(&self) -> SqCaps {
        SqCaps {
            max_wr: self.caps.max_send_wr,
            max_sge: self.caps.max_send_sge,
            max_inline_data: self.caps.max_inline_data,
        }
    }

    pub(super) fn kernel_sizes(&self, hca: &Hca) -> Result<WqSizes> {
        let (limits, caps) = (&hca.limits, &self.caps);
        let rq = || {
            limits
                .size_rq(caps.max_recv_wr, caps.max_recv_sge)
                .ok_or(EINVAL)
        };
        let sq = || {
            let (offloads, wanted) = (self.flags.ipoib_offloads, self.wanted_sq_caps());
            let wanted = if self.signs {
                wanted.with_signatures()
            } else {
                wanted
            };
            limits.size_sq(self.st, offloads, wanted).ok_or(EINVAL)
        };
        Ok(WqSizes {
            rq: self.has_rq().then(rq).transpose()?,
            sq: (caps.max_send_wr > 0).then(sq).transpose()?,
        })
    }

    /// The library has laid out the work queues, and knows itself what the SQ holds.
    fn user_sizes(&self, hca: &Hca, request: &abi::mlx5_ib_create_qp) -> Result<WqSizes> {
        let (limits, has_rq) = (&hca.limits, request.rq_wqe_count > 0);
        let rq = || {
            limits
                .check_rq(request.rq_wqe_count, request.rq_wqe_shift)
                .ok_or(EINVAL)
        };
        let sq = || {
            let size = limits.check_sq(request.sq_wqe_count).ok_or(EINVAL);
            size.map(|size| (size, self.wanted_sq_caps()))
        };
        let may_have_rq = self.may_have_rq() && self.cqs.recv.is_some();
        if self.caps.max_recv_wr > limits.max_qp_sz || (has_rq && !may_have_rq) {
            return Err(EINVAL);
        }
        let sizes = WqSizes {
            rq: has_rq.then(rq).transpose()?,
            sq: (request.sq_wqe_count > 0).then(sq).transpose()?,
        };
        let is_aligned = sizes.sq.is_none() || sizes.sq_offset() % WQEBB == 0;
        is_aligned.then_some(sizes).ok_or(EINVAL)
    }

    /// Describes a QP without privileges or a UAR.
    fn spec(&self, sizes: &WqSizes, memory: WqMemory) -> QpSpec {
        QpSpec {
            st: self.st,
            pd: self.pd.clone(),
            send_cq: self.cqs.send.as_ref().map(|cq| cq.hw.clone()),
            recv_cq: self.cqs.recv.as_ref().map(|cq| cq.hw.clone()),
            sq: sizes.sq.map(|(size, _)| size),
            receives: match (sizes.rq, &self.srq) {
                _ if self.is_xrc_or_dc() => Receives::Xrc(self.xrcd.clone()),
                (Some(rq), _) => Receives::Rq(rq),
                (None, Some(srq)) => Receives::Srq(srq.hw.clone()),
                (None, None) => Receives::None,
            },
            memory,
            uar: None,
            user_index: NO_USER_INDEX,
            flags: self.flags,
        }
    }

    fn kernel_qp(
        &self,
        device: &IbDev,
        qpn: u32,
        sizes: &WqSizes,
        buffer: &Arc<WqBuffer>,
    ) -> Result<KernelQp> {
        let hca = &device.hca;
        let sq = |(size, caps): (WqSize, SqCaps)| {
            let spec = SqSpec {
                qpn,
                buffer: buffer.clone(),
                offset: sizes.sq_offset(),
                size,
                max_wqes: caps.max_wr,
                bfreg: uar::BF_OFFSET,
            };
            let options = WqeOptions {
                caps,
                ipoib_offloads: self.flags.ipoib_offloads,
                umr_fence: Fence::for_umr(hca.cap(GeneralCaps::UMR_FENCE)),
                registers_atomics: !hca.cap(GeneralCaps::UMR_MODIFY_ATOMIC_DISABLED),
                signing_qpn: self.signs.then_some(qpn),
            };
            SendQueue::new(hca, spec, options)
        };
        Ok(KernelQp {
            handle: self.handle.clone(),
            sq: sizes.sq.map(sq).transpose()?,
            recv: match (
                sizes.rq,
                self.srq.as_ref().and_then(|srq| srq.kernel.clone()),
            ) {
                (Some(size), _) => RecvQueue::Rq(Rq::new(buffer.clone(), size)?),
                (None, Some(srq)) => RecvQueue::Srq(srq),
                (None, None) => RecvQueue::None,
            },
            send_cqn: self.cqs.send.as_ref().map(|cq| cq.hw.cqn()),
            recv_cqn: self.cqs.recv.as_ref().map(|cq| cq.hw.cqn()),
            reports_pkey: self.qp_type == QpType::Gsi,
            sends_mads: self.flags.sends_as_qp1
                || matches!(self.qp_type, QpType::Smi | QpType::Gsi),
            is_doubted: AtomicFlag::new(false),
            is_stopped: AtomicFlag::new(false),
            repair: Work::with_class(&device.repairs, static_lock_class!())?,
        })
    }
}

impl BaseQp {
    pub(super) fn for_kernel(device: &IbDev, plan: QpPlan) -> Result<Self> {
        // Processes share an XRC target, so the core creates it in the name of none. It has no
        // work queues, and none of the kernel's privileges.
        if plan.qp_type == QpType::XrcTgt {
            let sizes = WqSizes::default();
            let spec = plan.spec(&sizes, WqMemory::default());
            return Self::new(device, &plan, spec, &sizes, Owner::Process);
        }
        if plan.st == ServiceType::Xrc {
            return Err(EOPNOTSUPP);
        }
        let sizes = plan.kernel_sizes(&device.hca)?;
        let buffer = device.hca.alloc_wq_buffer(sizes.bytes())?;
        let mut spec = plan.spec(&sizes, (&buffer).into());
        spec.flags.is_privileged = true;
        let mut qp = Self::new(device, &plan, spec, &sizes, Owner::Kernel)?;

        let qpn = qp.hw.qpn();
        let kernel = io::in_own_frame(|| -> Result<_> {
            Ok(Arc::new(
                plan.kernel_qp(device, qpn, &sizes, &buffer)?,
                GFP_KERNEL,
            )?)
        })?;
        let repairer = Repairer {
            hw: qp.hw.clone(),
            is_datagram: plan.st.is_datagram(),
            kernel: kernel.clone(),
            cqs: plan.cqs,
            settings: qp.settings.clone(),
        };
        qp.repairer = Some(kernel.repair.bind(move || repairer.run())?);
        qp.cqs
            .kernel()
            .try_for_each(|cq| cq.attach(qpn, kernel.clone()))?;
        qp.kernel = Some(kernel);
        Ok(qp)
    }

    #[inline(never)]
    pub(super) fn for_user(
        device: &IbDev,
        plan: QpPlan,
        request: &abi::mlx5_ib_create_qp,
        user: &User<'_>,
    ) -> Result<Self> {
        const KNOWN_FLAGS: u32 = abi::MLX5_QP_FLAG_SIGNATURE
            | abi::MLX5_QP_FLAG_SCATTER_CQE
            | abi::MLX5_QP_FLAG_ALLOW_SCATTER_CQE
            | abi::MLX5_QP_FLAG_UAR_PAGE_INDEX;

        let (hca, ucontext) = (&device.hca, user.ucontext);
        let has = |flags| request.flags & flags != 0;
        let is_dci = plan.st == ServiceType::Dci;
        let known = KNOWN_FLAGS
            | if is_dci {
                abi::MLX5_QP_FLAG_TYPE_DCI
            } else {
                0
            };
        if has(!known) || matches!(plan.qp_type, QpType::Smi | QpType::Gsi) {
            return Err(EOPNOTSUPP);
        }
        let user_index = ucontext.user_index(request.uidx)?;
        if !has(abi::MLX5_QP_FLAG_UAR_PAGE_INDEX) {
            return Err(EINVAL);
        }
        let uar = ucontext.uars.find(request.bfreg_index)?;
        let sizes = plan.user_sizes(hca, request)?;
        // A QP with neither an SQ nor an RQ has no buffer.
        let pin = || user_buf::pin(user, request.buf_addr, sizes.bytes(), Access::NONE);
        let (buffer, paging) = (sizes.bytes() > 0).then(pin).transpose()?.unzip();
        let memory = WqMemory {
            pas: buffer.clone().map(|it| it as Arc<dyn crate::core::Pas>),
            paging: paging.unwrap_or_default(),
            db: Some(ucontext.db_pages.pin(user, request.db_addr)?),
        };
        // A card that cannot scatter to the CQE writes to the buffers, which the library copes with.
        let scatters = has(abi::MLX5_QP_FLAG_SCATTER_CQE) && hca.cap(GeneralCaps::SCTR_DATA_CQE);
        let spec = QpSpec {
            uar: Some(uar),
            user_index,
            flags: QpFlags {
                wq_signature: has(abi::MLX5_QP_FLAG_SIGNATURE),
                responder_scatter: scatters && matches!(plan.qp_type, QpType::Rc | QpType::Uc),
                requester_scatter: scatters
                    && (plan.qp_type == QpType::Rc
                        || (is_dci && hca.cap(GeneralCaps::DC_REQ_SCAT_DATA_CQE)))
                    && (plan.sq_sig_all || has(abi::MLX5_QP_FLAG_ALLOW_SCATTER_CQE)),
                // Only the kernel's WQEs have the Ethernet segment.
                ipoib_offloads: false,
                ..plan.flags
            },
            ..plan.spec(&sizes, memory)
        };
        // The response would name a BlueFlame register in a static UAR, and there are none.
        user.udata.respond(&abi::mlx5_ib_create_qp_resp {
            bfreg_index: 1 << 31,
            ..Default::default()
        })?;
        let mut qp = Self::new(device, &plan, spec, &sizes, Owner::Process)?;
        if let (Some(wqs), Some(buffer), Some(pd)) = (device.mkeys.user_wqs(), buffer, &plan.pd) {
            let (offset, is_signed) = (sizes.sq_offset(), has(abi::MLX5_QP_FLAG_SIGNATURE));
            let source = WqeSource {
                buffer,
                pdn: pd.pdn(),
                sq: sizes.sq.map(|(size, _)| (UserWq { offset, size }, plan.st)),
                rq: sizes.rq.map(|size| (UserWq { offset: 0, size }, is_signed)),
            };
            qp.listing = Some(wqs.add_qp(qp.hw.qpn(), source)?);
        }
        Ok(qp)
    }

    fn new(
        device: &IbDev,
        plan: &QpPlan,
        spec: QpSpec,
        sizes: &WqSizes,
        owner: Owner,
    ) -> Result<Self> {
        let settings = QpSettings {
            state: QpState::Reset,
            port: plan.port,
            access: Access::NONE,
            max_dest_rd_atomic: 0,
            wanted_counter: device.q_counter.clone(),
            counter: None,
        };
        let settings = Arc::pin_init(new_mutex!(settings), GFP_KERNEL)?;
        let create = || hw::Qp::create(&device.hca, &device.dev_resources, spec);
        let qp = Arc::new(
            device.quota.create(Resource::Qp, owner, create)?,
            GFP_KERNEL,
        )?;
        let handle = plan.handle.clone();
        let handler = move |event| handle.raise(translate(event));
        Ok(Self {
            _events: device.hca.notifier.qps.subscribe(qp.qpn(), handler)?,
            hw: qp,
            cqs: plan.cqs.clone(),
            qp_type: plan.qp_type,
            st: plan.st,
            caps: sizes.caps(),
            kernel: None,
            repairer: None,
            listing: None,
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
