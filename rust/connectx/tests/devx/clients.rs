// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands with the fields that UCX, NCCL, NVSHMEM and libmlx5 set.

use connectx::ifc::*;
use connectx::wqe::DataSeg;
use connectx::Layout;

use crate::world::*;

pub fn ucx_cq() -> CreateCq {
    let cqc = (Cqc::ZERO.with(Cqc::LOG_CQ_SIZE, 12))
        .with(Cqc::CQE_SZ, 1)
        .with(Cqc::OI, true)
        .with(Cqc::C_EQN, EQ)
        .with(Cqc::UAR_PAGE, UAR)
        .with(Cqc::DBR_UMEM_ID, READ_ONLY_UMEM)
        .with(Cqc::DBR_ADDR, 0x48);
    (CreateCq::default().with(CreateCq::CONTEXT, cqc)).with(CreateCq::CQ_UMEM_ID, UMEM)
}

fn nvshmem_cq() -> CreateCq {
    let cqc = (ucx_cq().get(CreateCq::CONTEXT).with(Cqc::CC, true))
        .with(Cqc::CQE_SZ, 0)
        .with(Cqc::LOG_PAGE_SIZE, 4)
        .with(Cqc::DBR_UMEM_VALID, true)
        .with(Cqc::DBR_UMEM_ID, SMALL_UMEM)
        .with(Cqc::DBR_ADDR, 0);
    (ucx_cq().with(CreateCq::CONTEXT, cqc)).with(CreateCq::CQ_UMEM_VALID, true)
}

fn qp(change: impl FnOnce(Qpc) -> Qpc) -> CreateQp {
    let qpc = (Qpc::ZERO.with(Qpc::PD, PD))
        .with(Qpc::UAR_PAGE, UAR)
        .with(Qpc::CQN_SND, CQ)
        .with(Qpc::LOG_SQ_SIZE, 10)
        .with(Qpc::USER_INDEX, 5)
        .with(Qpc::DBR_UMEM_ID, READ_ONLY_UMEM)
        .with(Qpc::DBR_ADDR, 0x88);
    (CreateQp::default().with(CreateQp::QPC, change(qpc)))
        .with(CreateQp::WQ_UMEM_ID, READ_ONLY_UMEM)
}

fn with_srq(qpc: Qpc) -> Qpc {
    (qpc.with(Qpc::PM_STATE, 3).with(Qpc::RQ_TYPE, 1))
        .with(Qpc::SRQN_RMPN_XRQN, RMP)
        .with(Qpc::CQN_RCV, WIDE_CQ)
}

pub fn ucx_qp() -> CreateQp {
    qp(|qpc| {
        (with_srq(qpc).with(Qpc::TS_FORMAT, 1))
            .with(Qpc::CS_REQ, 0x11)
            .with(Qpc::CS_RES, 2)
    })
}

fn ucx_tag_qp() -> CreateQp {
    qp(|qpc| {
        (with_srq(qpc).with(Qpc::SRQN_RMPN_XRQN, XRQ))
            .with(Qpc::NO_SQ, true)
            .with(Qpc::OFFLOAD_TYPE, 1)
    })
}

fn wq() -> Wq {
    (Wq::ZERO.with(Wq::WQ_TYPE, 1))
        .with(Wq::LOG_WQ_SZ, 12)
        .with(Wq::LOG_WQ_STRIDE, 5)
        .with(Wq::PD, PD)
        .with(Wq::DBR_UMEM_ID, UMEM)
        .with(Wq::DBR_ADDR, LENGTH - 8)
        .with(Wq::WQ_UMEM_ID, UMEM)
}

fn rmp(wq: Wq, has_no_links: bool) -> CreateRmp {
    let rmpc = (Rmpc::ZERO.with(Rmpc::STATE, 1).with(Rmpc::WQ, wq))
        .with(Rmpc::BASIC_CYCLIC_RCV_WQE, has_no_links);
    CreateRmp::default().with(CreateRmp::CONTEXT, rmpc)
}

fn ucx_xrq() -> CreateXrq {
    let xrqc = (Xrqc::ZERO.with(Xrqc::TOPOLOGY, 1))
        .with(Xrqc::OFFLOAD, 1)
        .with(Xrqc::LOG_MATCHING_LIST_SZ, 7)
        .with(Xrqc::CQN, CQ)
        .with(Xrqc::WQ, wq());
    CreateXrq::default().with(CreateXrq::CONTEXT, xrqc)
}

fn ucx_dct() -> CreateDct {
    let dctc = (Dctc::ZERO.with(Dctc::PD, PD))
        .with(Dctc::SRQN_XRQN, RMP)
        .with(Dctc::CQN, WIDE_CQ)
        .with(Dctc::COUNTER_SET_ID, 3)
        .with(Dctc::DC_ACCESS_KEY, 0x1ee7a330)
        .with(Dctc::RWE, true)
        .with(Dctc::RAE, true)
        .with(Dctc::CS_RES, 2)
        .with(Dctc::ATOMIC_MODE, 3)
        .with(Dctc::PORT, 1)
        .with(Dctc::MTU, 5)
        .with(Dctc::HOP_LIMIT, 255);
    CreateDct::default().with(CreateDct::CONTEXT, dctc)
}

fn mkey(mode: AccessMode, room: u32, mkc: Mkc) -> CreateMkey {
    let mkc = (mkc.with(Mkc::ACCESS_MODE_1_0, mode as u8))
        .with(Mkc::LR, true)
        .with(Mkc::PD, PD)
        .with(Mkc::QPN, 0xff_ffff)
        .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, room);
    CreateMkey::default().with(CreateMkey::CONTEXT, mkc)
}

fn ucx_ksm() -> Vec<u8> {
    let mkc = (Mkc::ZERO.with(Mkc::A, true).with(Mkc::RW, true))
        .with(Mkc::LOG_PAGE_SIZE, 31)
        .with(Mkc::START_ADDR, 0x7f00_0000_0108)
        .with(Mkc::LEN, 3 << 30);
    let command =
        mkey(AccessMode::Ksm, 2, mkc).with(CreateMkey::TRANSLATIONS_OCTWORD_ACTUAL_SIZE, 2);
    let ksm = |index: u64| DataSeg::new(0x7f00_0000_0000 + (index << 31), 1 << 31, KEY).0;
    [&command.0[..], &ksm(0), &ksm(1)].concat()
}

pub fn transition(opcode: Opcode, mask: u32) -> ModifyQp {
    let path = (AddressPath::ZERO.with(AddressPath::VHCA_PORT_NUM, 1))
        .with(AddressPath::RLID, 9)
        .with(AddressPath::GRH, true)
        .with(AddressPath::ACK_TIMEOUT, 18);
    let qpc = (Qpc::ZERO.with(Qpc::PRIMARY_ADDRESS_PATH, path))
        .with(Qpc::MTU, 5)
        .with(Qpc::LOG_MSG_MAX, 30)
        .with(Qpc::REMOTE_QPN, 0x123)
        .with(Qpc::COUNTER_SET_ID, 3)
        .with(Qpc::ATOMIC_MODE, 3)
        .with(Qpc::LOG_RRA_MAX, 4)
        .with(Qpc::RAE, true)
        .with(Qpc::RETRY_COUNT, 7);
    ModifyQp::new(opcode, QP, mask, &qpc)
}

fn arming() -> ModifyRmp {
    let rmpc = Rmpc::ZERO
        .with(Rmpc::STATE, 1)
        .with(Rmpc::WQ, Wq::ZERO.with(Wq::LWM, 4));
    (ModifyRmp::default().with(ModifyRmp::RMPN, RMP))
        .with(ModifyRmp::RMP_STATE, 1)
        .with(ModifyRmp::MODIFY_LWM, true)
        .with(ModifyRmp::CONTEXT, rmpc)
}

pub fn all() -> Vec<Vec<u8>> {
    let nccl_wq = wq()
        .with(Wq::END_PADDING_MODE, 1)
        .with(Wq::WQ_UMEM_OFFSET, 8192);
    let free = Mkc::ZERO.with(Mkc::FREE, true).with(Mkc::UMR_EN, true);
    let signed = free.with(Mkc::BSF_EN, true).with(Mkc::BSF_OCTWORD_SIZE, 4);
    let psv = CreatePsv::default().with(CreatePsv::NUM_PSV, 1);
    let draining = transition(Opcode::Init2InitQp, 1 << 11);
    let moderation = ModifyCq::default().with(ModifyCq::CQN, CQ);
    vec![
        ucx_cq().0.into(),
        nvshmem_cq().0.into(),
        ucx_qp().0.into(),
        ucx_tag_qp().0.into(),
        // NVSHMEM's DCI, and NCCL's QPs without and with an RQ.
        qp(|qpc| with_srq(qpc).with(Qpc::ST, 5))
            .with(CreateQp::WQ_UMEM_OFFSET, 1 << 16)
            .0
            .into(),
        qp(|qpc| qpc.with(Qpc::RQ_TYPE, 3)).0.into(),
        qp(|qpc| qpc.with(Qpc::CQN_RCV, CQ).with(Qpc::LOG_RQ_SIZE, 8))
            .0
            .into(),
        rmp(wq(), false).0.into(),
        rmp(nccl_wq, true).0.into(),
        ucx_xrq().0.into(),
        ucx_dct().0.into(),
        ucx_ksm(),
        mkey(AccessMode::Klm, 4, free).0.into(),
        mkey(AccessMode::Klm, 4, signed).0.into(),
        psv.with(CreatePsv::PD, PD).0.into(),
        transition(Opcode::Rst2InitQp, 0).0.into(),
        draining
            .with(ModifyQp::QPC, Qpc::ZERO.with(Qpc::DRAIN_SIGERR, true))
            .0
            .into(),
        transition(Opcode::Init2RtrQp, 0xe).0.into(),
        transition(Opcode::Init2RtrQp, 0x4).0.into(),
        transition(Opcode::Rtr2RtsQp, 0).0.into(),
        transition(Opcode::Rts2RtsQp, 0x48).0.into(),
        ObjCmd::new(Opcode::ToErrQp, QP).0.into(),
        arming().0.into(),
        moderation.with(ModifyCq::FIELD_SELECT, 3).0.into(),
        ObjCmd::new(Opcode::QueryQp, QP).0.into(),
        QueryHcaCap::default().with(QueryHcaCap::OP_MOD, 1).0.into(),
        QueryHcaVportContext::default().0.into(),
        QueryLag::default().0.into(),
    ]
}
