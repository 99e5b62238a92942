// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `CREATE_QP` and the transitions, for RC QPs and DCIs.

use super::{
    require, srq::rq_bytes, Checked, Facts, Limits, Name, Refusal, Rewrite, Scope, NOT_ALLOWED,
    WRONG_OBJECT,
};
use crate::{
    ifc::{AddressPath, AtomicCaps, CreateQp, GeneralCaps as Caps, ModifyQp, Opcode, Qpc},
    layout::Field,
    qp::{self, optpar, QpcState, ServiceType, Transition},
    wqe::{DS, WQEBB},
    Layout,
};

pub(super) const NO_PORT: Refusal = "there is no such port";
/// The code for 4096 bytes.
pub(super) const MAX_MTU: u8 = 5;

/// A DCI waits for its target's consent before it sends data.
const FULL_HANDSHAKE: Field<Qpc, bool> = Field::new(0x83, 1);
/// How far the time-out grows with each retry.
const LOG_RTM: Field<AddressPath, u8> = Field::new(0x50, 4);

/// Whether the card can write what a `cs_req` or `cs_res` asks for into the CQEs of `cq`.
pub(super) fn check_scatter(
    mode: u8,
    [short, long]: [u8; 2],
    cq: Facts,
    limits: &Limits<'_>,
) -> Result<(), Refusal> {
    let fits = match cq {
        Facts::Cq { has_128_byte_cqes } => mode == short || (mode == long && has_128_byte_cqes),
        _ => false,
    };
    require(
        mode == 0 || (fits && limits.cap(Caps::SCTR_DATA_CQE)),
        "the data would not fit a CQE",
    )
}

/// The greatest `atomic_mode`, for a transport with these `sizes`.
pub(super) fn max_atomic_mode(limits: &Limits<'_>, sizes: Field<AtomicCaps, u16>) -> u8 {
    const ONLY_8_BYTES: u8 = 2;
    const MASKED_OPERATIONS: u16 = 0b1100;
    let operations = limits.atomic.get(AtomicCaps::ATOMIC_OPERATIONS);
    let widest = limits.atomic.get(sizes).checked_ilog2().unwrap_or(0) as u8;
    match operations & MASKED_OPERATIONS {
        MASKED_OPERATIONS => widest.max(ONLY_8_BYTES),
        _ => ONLY_8_BYTES,
    }
}

/// UCX copies the number from a verbs QP, whose Q counter may be gone with it.
pub(super) fn counter<L: Layout>(
    context: &mut Rewrite<L>,
    field: Field<L, u8>,
    limits: &Limits<'_>,
) {
    if context.take(field) != 0 {
        context.replace(field, limits.counter_set_id);
    }
}

/// Returns the bytes of the RQ and the SQ.
fn work_queues(
    qpc: &mut Rewrite<Qpc>,
    st: ServiceType,
    limits: &Limits<'_>,
    scope: &mut impl Scope,
) -> Result<u64, Refusal> {
    let (longest, is_rc) = (limits.cap(Caps::LOG_MAX_QP_SZ), st == ServiceType::Rc);
    let rq_type = qpc.keep(Qpc::RQ_TYPE);
    let rq = match rq_type {
        qp::NON_ZERO_RQ if is_rc => {
            let log_stride = qpc.keep(Qpc::LOG_RQ_STRIDE) + DS.ilog2() as u8;
            rq_bytes(
                limits,
                qpc.keep_up_to(Qpc::LOG_RQ_SIZE, longest)?,
                log_stride,
            )?
        }
        qp::SRQ_RQ | qp::ZERO_LEN_RQ => 0,
        _ => return Err("the QP cannot have that type of RQ"),
    };
    let srq = qpc.claim_if(rq_type == qp::SRQ_RQ, scope, Qpc::SRQN_RMPN_XRQN, Name::Srq)?;
    let recv_cq = qpc.claim_if(rq_type != qp::ZERO_LEN_RQ, scope, Qpc::CQN_RCV, Name::Cq)?;
    check_scatter(qpc.keep(Qpc::CS_RES), [0x01, 0x02], recv_cq, limits)?;

    let has_sq = !qpc.keep_up_to(Qpc::NO_SQ, is_rc)?;
    // The card itself sends the RDMA reads of a rendezvous, so the QP must have no SQ.
    let can_offload = !has_sq
        && rq_type == qp::SRQ_RQ
        && srq == Facts::Srq { is_xrq: true }
        && limits.cap(Caps::RNDV_OFFLOAD_RC);
    let offloads = qpc.keep_up_to(Qpc::OFFLOAD_TYPE, can_offload.into())? != 0;
    let send_cq = qpc.claim_if(has_sq || offloads, scope, Qpc::CQN_SND, Name::Cq)?;
    check_scatter(qpc.keep(Qpc::CS_REQ), [0x11, 0x22], send_cq, limits)?;
    qpc.claim_if(has_sq, scope, Qpc::UAR_PAGE, Name::Uar)?;
    let sq = (WQEBB as u64) << qpc.keep_up_to(Qpc::LOG_SQ_SIZE, longest)?;
    require(!has_sq || rq % WQEBB as u64 == 0, "the SQ is misaligned")?;
    Ok(rq + if has_sq { sq } else { 0 })
}

#[inline(never)]
pub(super) fn create(
    input: &[u8],
    limits: &Limits<'_>,
    scope: &mut impl Scope,
) -> Result<(Checked<CreateQp>, ServiceType), Refusal> {
    const RC: u8 = ServiceType::Rc as u8;
    const DCI: u8 = ServiceType::Dci as u8;
    let mut command = Rewrite::<CreateQp>::command(input)?;
    let (st, size) = command.nested(CreateQp::QPC, |qpc| {
        let st = match qpc.keep(Qpc::ST) {
            RC => ServiceType::Rc,
            DCI if limits.cap(Caps::DCT) => ServiceType::Dci,
            _ => return Err("only RC QPs and DCIs are allowed"),
        };
        qpc.keep_up_to(FULL_HANDSHAKE, st == ServiceType::Dci)?;
        qpc.replace(Qpc::PM_STATE, qp::PM_MIGRATED);
        qpc.keep(Qpc::USER_INDEX);
        // The free-running clock, the card's choice, or real time.
        qpc.keep_up_to(Qpc::TS_FORMAT, 1 + limits.cap(Caps::SQ_TS_FORMAT).min(1))?;
        qpc.keep_up_to(Qpc::END_PADDING_MODE, limits.cap(Caps::END_PAD).into())?;
        // The umem has its own.
        qpc.take(Qpc::LOG_PAGE_SIZE);
        qpc.claim(scope, Qpc::PD, Name::Pd)?;
        qpc.doorbell_record(
            scope,
            (Qpc::DBR_UMEM_VALID, Qpc::DBR_UMEM_ID, Qpc::DBR_ADDR),
        )?;
        Ok((st, work_queues(qpc, st, limits, scope)?))
    })?;
    let place = (
        CreateQp::WQ_UMEM_VALID,
        CreateQp::WQ_UMEM_ID,
        CreateQp::WQ_UMEM_OFFSET,
    );
    command.queue(scope, place, size)?;
    Ok((Checked(command.finish()?), st))
}

fn path(
    path: &mut Rewrite<AddressPath>,
    limits: &Limits<'_>,
    sets_port: bool,
) -> Result<(), Refusal> {
    use AddressPath as Path;
    let ports = u8::from(sets_port)..=limits.cap(Caps::NUM_PORTS);
    require(ports.contains(&path.keep(Path::VHCA_PORT_NUM)), NO_PORT)?;
    check_indexes(
        path.keep(Path::PKEY_INDEX),
        path.keep(Path::SRC_ADDR_INDEX),
        limits,
    )?;
    for field in [
        Path::MLID,
        Path::ACK_TIMEOUT,
        LOG_RTM,
        Path::STAT_RATE,
        Path::HOP_LIMIT,
        Path::TCLASS,
        Path::SL,
    ] {
        path.keep(field);
    }
    path.keep(Path::GRH);
    path.keep(Path::RLID);
    path.keep(Path::FLOW_LABEL);
    path.keep(Path::RGID_RIP);
    Ok(())
}

pub(super) fn check_indexes(pkey: u16, gid: u8, limits: &Limits<'_>) -> Result<(), Refusal> {
    require(pkey < limits.pkey_tbl_len, "there is no such P_Key index")?;
    require(
        u16::from(gid) < limits.gid_tbl_len,
        "there is no such GID index",
    )
}

/// The card takes from a context only what belongs to the transition, and libraries fill in more.
fn transition_context(
    qpc: &mut Rewrite<Qpc>,
    limits: &Limits<'_>,
    (opcode, mask): (Opcode, u32),
    st: ServiceType,
) -> Result<(), Refusal> {
    let sets_port = opcode == Opcode::Rst2InitQp || mask & optpar::PRI_PORT != 0;
    qpc.nested(Qpc::PRIMARY_ADDRESS_PATH, |it| path(it, limits, sets_port))?;
    let mtu = qpc.keep_up_to(Qpc::MTU, MAX_MTU)?;
    require(mtu > 0 || opcode != Opcode::Init2RtrQp, "it has no MTU")?;
    let most_requests = match st {
        ServiceType::Dci => Caps::LOG_MAX_RA_REQ_DC,
        _ => Caps::LOG_MAX_RA_REQ_QP,
    };
    qpc.keep_up_to(Qpc::LOG_SRA_MAX, limits.cap(most_requests))?;
    qpc.keep_up_to(Qpc::LOG_RRA_MAX, limits.cap(Caps::LOG_MAX_RA_RES_QP))?;
    qpc.keep_up_to(Qpc::LOG_MSG_MAX, limits.cap(Caps::LOG_MAX_MSG))?;
    qpc.keep_up_to(
        Qpc::ATOMIC_MODE,
        max_atomic_mode(limits, AtomicCaps::ATOMIC_SIZE_QP),
    )?;
    qpc.keep_up_to(Qpc::RAE, limits.cap(Caps::ATOMIC))?;
    qpc.keep_up_to(Qpc::DRAIN_SIGERR, mask & optpar::DRAIN_SIGERR != 0)?;
    qpc.keep(Qpc::RRE);
    qpc.keep(Qpc::RWE);
    qpc.keep(Qpc::DC_ACCESS_KEY);
    qpc.replace(Qpc::PM_STATE, qp::PM_MIGRATED);
    counter(qpc, Qpc::COUNTER_SET_ID, limits);
    for field in [Qpc::REMOTE_QPN, Qpc::NEXT_SEND_PSN, Qpc::NEXT_RCV_PSN] {
        qpc.keep(field);
    }
    for field in [
        Qpc::LOG_ACK_REQ_FREQ,
        Qpc::RETRY_COUNT,
        Qpc::RNR_RETRY,
        Qpc::MIN_RNR_NAK,
    ] {
        qpc.keep(field);
    }
    Ok(())
}

/// Returns the state that it leads to.
pub(super) fn modify(
    input: &[u8],
    limits: &Limits<'_>,
    opcode: Opcode,
    (qpn, st, from): (u32, ServiceType, QpcState),
) -> Result<(Checked<ModifyQp>, QpcState), Refusal> {
    let to = match opcode {
        Opcode::Rst2InitQp | Opcode::Init2InitQp => QpcState::Init,
        Opcode::Init2RtrQp => QpcState::Rtr,
        Opcode::Rtr2RtsQp | Opcode::Rts2RtsQp => QpcState::Rts,
        _ => return Err(NOT_ALLOWED),
    };
    let transition = Transition::new(ServiceType::Rc, from, to).filter(|it| it.opcode == opcode);
    let optional = transition.ok_or("the QP is in another state")?.optpar
        & match st {
            ServiceType::Rc => !(optpar::ALT_ADDR_PATH | optpar::PM_STATE),
            // That is how UCX gives a DCI its `atomic_mode`.
            ServiceType::Dci => optpar::RAE | optpar::PKEY_INDEX | optpar::PRI_PORT,
            _ => return Err("only RC QPs and DCIs are allowed"),
        };
    let can_drain =
        (opcode, st) == (Opcode::Init2InitQp, ServiceType::Rc) && limits.cap(Caps::DRAIN_SIGERR);
    let optional = optional | (u32::from(can_drain) * optpar::DRAIN_SIGERR);

    let mut command = Rewrite::<ModifyQp>::command(input)?;
    require(command.keep(ModifyQp::QPN) == qpn, WRONG_OBJECT)?;
    let mask = command.keep(ModifyQp::OPT_PARAM_MASK);
    require(mask & !optional == 0, "an optional field does not apply")?;
    command.nested(ModifyQp::QPC, |qpc| {
        transition_context(qpc, limits, (opcode, mask), st)
    })?;
    Ok((Checked(command.finish()?), to))
}
