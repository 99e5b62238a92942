// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for queue pairs (QPs).

use super::{
    cq::Cq,
    dev_resources::DevResources,
    pd::{Pd, Xrcd},
    srq::{Srq, SrqKind},
};
use crate::core::{
    cmd::Tail,
    object::{Object, ObjectType},
    CmdError, Hca, Resource, Uar, WqMemory,
};
use connectx::{
    ifc::{
        AddressPath, AttachToMcg, CreateQp, DetachFromMcg, GeneralCaps, MboxIn, ModifyQp, ObjCmd,
        Opcode, Qpc, QueryQp, QueryQpOut,
    },
    qp::{self, QpcState, ServiceType},
    wq::WqSize,
    wqe::DS,
    Layout,
};
use kernel::{prelude::*, sync::Arc};

pub(super) const QP: ObjectType = ObjectType {
    destroy: Opcode::DestroyQp,
    resource: Some(Resource::Qp),
    class: None,
};

context_fields! {
    /// An address path.
    Path of AddressPath {
        port: u8 = VHCA_PORT_NUM,
        pkey_index: u16 = PKEY_INDEX,
        ack_timeout: u8 = ACK_TIMEOUT,
        stat_rate: u8 = STAT_RATE,
        sl: u8 = SL,
        mlid: u8 = MLID,
        rlid: u16 = RLID,
        grh: bool = GRH,
        tclass: u8 = TCLASS,
        hop_limit: u8 = HOP_LIMIT,
        src_addr_index: u8 = SRC_ADDR_INDEX,
        flow_label: u32 = FLOW_LABEL,
        rgid: [u8; 16] = RGID_RIP,
        /// From here on, for RoCE.
        rmac: [u8; 6] = RMAC,
        udp_sport: u16 = UDP_SPORT,
        dscp: u8 = DSCP,
        eth_prio: u8 = ETH_PRIO,
    }
}

context_fields! {
    /// What transitions set. The card reads only the fields that belong to the transition.
    QpParams of Qpc {
        pm_state: u8 = PM_STATE,
        mtu: u8 = MTU,
        log_msg_max: u8 = LOG_MSG_MAX,
        path: Path = PRIMARY_ADDRESS_PATH,
        alt_path: Path = SECONDARY_ADDRESS_PATH,
        remote_qpn: u32 = REMOTE_QPN,
        q_key: u32 = Q_KEY,
        next_send_psn: u32 = NEXT_SEND_PSN,
        next_rcv_psn: u32 = NEXT_RCV_PSN,
        retry_count: u8 = RETRY_COUNT,
        rnr_retry: u8 = RNR_RETRY,
        min_rnr_nak: u8 = MIN_RNR_NAK,
        /// Outstanding RDMA reads and atomic operations, as the requester.
        log_sra_max: u8 = LOG_SRA_MAX,
        /// The same as the responder.
        log_rra_max: u8 = LOG_RRA_MAX,
        remote_read: bool = RRE,
        remote_write: bool = RWE,
        remote_atomic: bool = RAE,
        atomic_mode: u8 = ATOMIC_MODE,
        counter_set_id: u8 = COUNTER_SET_ID,
    }
}

/// Where a QP's receive WQEs come from.
pub(crate) enum Receives {
    None,
    Rq(WqSize),
    Srq(Srq),
    /// The SRQs of this XRCD. An XRC or DC initiator has none.
    Xrc(Option<Xrcd>),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct QpFlags {
    /// It may post UMRs and use the reserved L_Key, as only the kernel's QPs may.
    pub(crate) is_privileged: bool,
    /// It is a UD QP whose datagrams claim to come from QP1.
    pub(crate) sends_as_qp1: bool,
    pub(crate) ipoib_offloads: bool,
    pub(crate) latency_sensitive: bool,
    pub(crate) block_multicast_loopback: bool,
    pub(crate) end_padding: bool,
    pub(crate) wq_signature: bool,
    /// Short payloads go into the CQE: those that it receives, and the responses to its reads.
    pub(crate) responder_scatter: bool,
    pub(crate) requester_scatter: bool,
}

pub(crate) struct QpSpec {
    pub(crate) st: ServiceType,
    pub(crate) pd: Option<Pd>,
    pub(crate) send_cq: Option<Cq>,
    pub(crate) recv_cq: Option<Cq>,
    pub(crate) sq: Option<WqSize>,
    pub(crate) receives: Receives,
    /// The RQ comes first in it.
    pub(crate) memory: WqMemory,
    /// With `None`, the kernel's if it is privileged.
    pub(crate) uar: Option<Arc<Uar>>,
    pub(crate) user_index: u32,
    pub(crate) flags: QpFlags,
}

/// The fields that every transition repeats, or the first one.
struct Constants {
    st: ServiceType,
    pdn: u32,
    cqn_snd: u32,
    cqn_rcv: u32,
    rq_dbr_addr: u64,
    flags: QpFlags,
}

pub(crate) struct Qp {
    object: Object,
    constants: Constants,
}

impl Qp {
    /// Makes a QP in the reset state.
    pub(crate) fn create(hca: &Hca, unused: &DevResources, spec: QpSpec) -> Result<Self, CmdError> {
        const RESPONDER_SCATTER: [u8; 2] = [0x01, 0x02];
        const REQUESTER_SCATTER: [u8; 2] = [0x11, 0x22];

        let QpSpec {
            st,
            flags,
            sq,
            memory,
            uar,
            ..
        } = spec;
        let pd = spec.pd.unwrap_or_else(|| unused.pd.clone());
        let [cqn_snd, cqn_rcv] = [&spec.send_cq, &spec.recv_cq].map(|cq| match cq {
            // As on stock, a DCI's transitions do not repeat its CQs.
            Some(cq) if st != ServiceType::Dci => cq.cqn(),
            _ => 0,
        });
        let [send_cq, recv_cq] =
            [spec.send_cq, spec.recv_cq].map(|cq| cq.unwrap_or_else(|| unused.cq.clone()));
        let (rq_type, rq, xrcd, srq) = match &spec.receives {
            Receives::None => (qp::ZERO_LEN_RQ, None, &unused.empty_xrcd, &unused.srq),
            Receives::Rq(rq) => (qp::NON_ZERO_RQ, Some(*rq), &unused.empty_xrcd, &unused.srq),
            Receives::Srq(srq) => (qp::SRQ_RQ, None, &unused.srq_xrcd, srq),
            Receives::Xrc(_) if st == ServiceType::Dci => {
                (qp::SRQ_RQ, None, &unused.empty_xrcd, &unused.srq)
            }
            Receives::Xrc(xrcd) => {
                let xrcd = xrcd.as_ref().unwrap_or(&unused.empty_xrcd);
                (qp::SRQ_RQ, None, xrcd, &unused.xrc_srq)
            }
        };
        let uar_index = match &uar {
            Some(uar) => uar.index(),
            None if flags.is_privileged => hca.doorbells.uar_index,
            None => 0,
        };
        let scatter = |is_on, codes: [u8; 2], cq: &Cq| match is_on {
            true => codes[usize::from(cq.has_128_byte_cqes())],
            false => 0,
        };
        // A card that is set to real time has no free-running time stamps, so it gets to choose.
        let ts_formats = match hca.cap(GeneralCaps::ROCE) {
            true => hca.caps.roce.get(connectx::ifc::RoceCaps::QP_TS_FORMAT),
            false => hca.cap(GeneralCaps::SQ_TS_FORMAT),
        };
        let card_picks_ts = uar.is_none() && ts_formats != 0;
        // The card itself sends the RDMA reads of a rendezvous, so the QP must have no SQ.
        let offloads_rendezvous = sq.is_none() && matches!(srq.kind(), SrqKind::TagMatching { .. });
        let has_index = hca.cap(GeneralCaps::CQE_VERSION) > 0;
        let qpc = Qpc::ZERO
            .with(Qpc::ST, st as u8)
            .with(Qpc::PM_STATE, qp::PM_MIGRATED)
            // As on stock, a UMR QP gets its PD only with its first transition.
            .with(
                Qpc::PD,
                if st == ServiceType::RegUmr {
                    0
                } else {
                    pd.pdn()
                },
            )
            .with(Qpc::XRCD, xrcd.xrcdn())
            .with(Qpc::CQN_SND, send_cq.cqn())
            .with(Qpc::CQN_RCV, recv_cq.cqn())
            .with(Qpc::SRQN_RMPN_XRQN, srq.srqn())
            .with(Qpc::RQ_TYPE, rq_type)
            .with(Qpc::LOG_RQ_SIZE, rq.map_or(0, |rq| rq.log_size))
            .with(
                Qpc::LOG_RQ_STRIDE,
                rq.map_or(0, |rq| rq.log_stride - DS.ilog2() as u8),
            )
            .with(Qpc::OFFLOAD_TYPE, offloads_rendezvous.into())
            .with(Qpc::NO_SQ, sq.is_none())
            .with(Qpc::LOG_SQ_SIZE, sq.map_or(0, |sq| sq.log_size))
            .with(Qpc::LOG_PAGE_SIZE, memory.paging.log_page_size)
            .with(Qpc::PAGE_OFFSET, memory.paging.page_offset)
            .with(Qpc::DBR_ADDR, memory.dbr_addr())
            .with(Qpc::UAR_PAGE, uar_index)
            .with(Qpc::USER_INDEX, if has_index { spec.user_index } else { 0 })
            .with(Qpc::TS_FORMAT, card_picks_ts.into())
            .with(Qpc::FRE, flags.is_privileged)
            .with(Qpc::RLKY, flags.is_privileged)
            .with(Qpc::DETH_SQPN, flags.sends_as_qp1.into())
            .with(Qpc::ULP_STATELESS_OFFLOAD_MODE, flags.ipoib_offloads.into())
            .with(Qpc::LATENCY_SENSITIVE, flags.latency_sensitive)
            .with(Qpc::BLOCK_LB_MC, flags.block_multicast_loopback)
            .with(Qpc::END_PADDING_MODE, flags.end_padding.into())
            .with(Qpc::WQ_SIGNATURE, flags.wq_signature)
            .with(
                Qpc::CS_RES,
                scatter(flags.responder_scatter, RESPONDER_SCATTER, &recv_cq),
            )
            .with(
                Qpc::CS_REQ,
                scatter(flags.requester_scatter, REQUESTER_SCATTER, &send_cq),
            );
        let constants = Constants {
            st,
            pdn: pd.pdn(),
            cqn_snd,
            cqn_rcv,
            rq_dbr_addr: rq.map_or(0, |_| memory.dbr_addr()),
            flags,
        };
        // An XRCD and its SRQs are shared between processes, and so belong to no user context.
        let uid = if st == ServiceType::Xrc { 0 } else { pd.uid() };
        let (command, pas) = (
            MboxIn::stamp(CreateQp::default().with(CreateQp::QPC, qpc), uid),
            memory.pas.clone(),
        );
        let holds = (memory, uar, pd, send_cq, recv_cq, xrcd.clone(), srq.clone());
        let object = Object::create(&hca.firmware, QP, &command, pas.as_deref(), holds)?;
        Ok(Self { object, constants })
    }

    /// Makes an underlay QP: a UD QP without queues, for which flow tables receive and SQs send.
    pub(crate) fn create_underlay(hca: &Hca, port: u8) -> Result<Self, CmdError> {
        let path = Path {
            port,
            grh: true,
            ..Path::default()
        };
        let qpc = Qpc::ZERO
            .with(Qpc::ST, ServiceType::Ud as u8)
            .with(Qpc::PM_STATE, qp::PM_MIGRATED)
            .with(Qpc::TS_FORMAT, hca.cap(GeneralCaps::SQ_TS_FORMAT).min(1))
            .with(Qpc::ULP_STATELESS_OFFLOAD_MODE, Qpc::UNDERLAY)
            .with(Qpc::PRIMARY_ADDRESS_PATH, path.into());
        let command = CreateQp::default().with(CreateQp::QPC, qpc);
        Ok(Self {
            object: Object::create(&hca.firmware, QP, &command, None, ())?,
            constants: Constants {
                st: ServiceType::Ud,
                pdn: 0,
                cqn_snd: 0,
                cqn_rcv: 0,
                rq_dbr_addr: 0,
                flags: QpFlags::default(),
            },
        })
    }

    /// Takes an underlay QP to RTS. Only its first transition has a context.
    pub(crate) fn bring_up_underlay(&self, params: &QpParams) -> Result {
        self.exec(Opcode::Rst2InitQp, 0, &Qpc::from(*params))?;
        self.exec(Opcode::Init2RtrQp, 0, &Qpc::ZERO)?;
        self.exec(Opcode::Rtr2RtsQp, 0, &Qpc::ZERO)
    }

    #[inline]
    pub(crate) fn qpn(&self) -> u32 {
        self.object.number
    }

    /// Makes a transition that takes a context. `optpar` names the optional fields to take.
    pub(crate) fn modify(&self, opcode: Opcode, optpar: u32, params: &QpParams) -> Result {
        let constants = &self.constants;
        let mut qpc = Qpc::from(*params)
            .with(Qpc::ST, constants.st as u8)
            .with(Qpc::PD, constants.pdn)
            .with(Qpc::CQN_SND, constants.cqn_snd)
            .with(Qpc::CQN_RCV, constants.cqn_rcv)
            .with(Qpc::DETH_SQPN, constants.flags.sends_as_qp1.into())
            .with(Qpc::LOG_ACK_REQ_FREQ, qp::LOG_ACK_REQ_FREQ);
        if opcode == Opcode::Rst2InitQp {
            qpc.set(Qpc::DBR_ADDR, constants.rq_dbr_addr);
            qpc.set(Qpc::RLKY, constants.flags.is_privileged);
        }
        self.exec(opcode, optpar, &qpc)
    }

    /// Has a QP in RTS count in another Q counter.
    pub(crate) fn set_counter(&self, counter_set_id: u8) -> Result {
        let qpc = Qpc::ZERO.with(Qpc::COUNTER_SET_ID, counter_set_id);
        self.exec(Opcode::Rts2RtsQp, qp::optpar::COUNTER_SET_ID, &qpc)
    }

    fn exec(&self, opcode: Opcode, optpar: u32, qpc: &Qpc) -> Result {
        let command = ModifyQp::new(opcode, self.qpn(), optpar, qpc);
        self.object.firmware.cmd.exec(&self.object.stamp(command))?;
        Ok(())
    }

    /// Takes a QP that needs no peer from the reset state to `target`, which is RTS at most.
    pub(crate) fn bring_up(&self, target: QpcState, params: &QpParams) -> Result {
        let steps = [
            (QpcState::Rst, Opcode::Rst2InitQp),
            (QpcState::Init, Opcode::Init2RtrQp),
            (QpcState::Rtr, Opcode::Rtr2RtsQp),
        ];
        let mut params = *params;
        for (_, opcode) in steps.into_iter().take_while(|&(from, _)| from != target) {
            self.modify(opcode, 0, &params)?;
            params.counter_set_id = 0;
            if !matches!(self.constants.st, ServiceType::Qp0 | ServiceType::Qp1) {
                params.path.port = 0;
            }
        }
        Ok(())
    }

    /// Sends `2RST_QP` or `2ERR_QP`, for a caller that goes on to free the buffers of its WQEs. If
    /// the card does not obey, its DMA is cut.
    pub(crate) fn stop(&self, opcode: Opcode) {
        self.object
            .firmware
            .release(&self.object.stamp(ObjCmd::new(opcode, self.qpn())));
    }

    /// Like [`Qp::stop`], for a caller that can act on a refusal.
    pub(crate) fn try_stop(&self, opcode: Opcode) -> Result {
        self.object
            .firmware
            .try_release(&self.object.stamp(ObjCmd::new(opcode, self.qpn())))
    }

    pub(crate) fn query(&self) -> Result<(QpcState, QpParams)> {
        let command = QueryQp::default().with(QueryQp::QPN, self.qpn());
        let (cmd, extension) = (&self.object.firmware.cmd, &mut [0; QueryQpOut::EXTENSION]);
        let qpc = cmd
            .exec_with(&command, Tail::NONE, extension)?
            .get(QueryQpOut::QPC);
        Ok((
            QpcState::from_code(qpc.get(Qpc::STATE)).ok_or(EIO)?,
            qpc.into(),
        ))
    }

    pub(crate) fn attach_to_mcg(&self, mgid: [u8; 16]) -> Result {
        let command = AttachToMcg::default()
            .with(AttachToMcg::QPN, self.qpn())
            .with(AttachToMcg::MULTICAST_GID, mgid);
        self.object.firmware.cmd.exec(&self.object.stamp(command))?;
        Ok(())
    }

    pub(crate) fn detach_from_mcg(&self, mgid: [u8; 16]) {
        let command = DetachFromMcg::default()
            .with(DetachFromMcg::QPN, self.qpn())
            .with(DetachFromMcg::MULTICAST_GID, mgid);
        self.object.firmware.release(&self.object.stamp(command));
    }
}
