// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `CREATE_RMP`, `MODIFY_RMP` and `CREATE_XRQ`.

use super::{require, Checked, Limits, Name, Refusal, Rewrite, Scope, WRONG_OBJECT};
use crate::{
    ifc::{CreateRmp, CreateXrq, GeneralCaps as Caps, ModifyRmp, Rmpc, Wq, Xrqc},
    wqe::DS,
};

const READY: u8 = 1;
const NOT_READY: Refusal = "an RMP is always in the ready state";
/// The `wq_type` of a ring. A linked list has 0.
const CYCLIC: u8 = 1;

/// The bytes of 2 to the power `log_size` receive WQEs.
pub(super) fn rq_bytes(limits: &Limits<'_>, log_size: u8, log_stride: u8) -> Result<u64, Refusal> {
    let strides = DS as u64..=limits.cap(Caps::MAX_WQE_SZ_RQ).into();
    require(
        strides.contains(&(1 << log_stride)),
        "the card has no receive WQEs of that size",
    )?;
    Ok(1 << (log_stride + log_size))
}

/// Returns whether it is cyclic.
fn wq(wq: &mut Rewrite<Wq>, limits: &Limits<'_>, scope: &mut impl Scope) -> Result<bool, Refusal> {
    let is_cyclic = wq.keep_up_to(Wq::WQ_TYPE, CYCLIC)? == CYCLIC;
    wq.keep_up_to(Wq::END_PADDING_MODE, limits.cap(Caps::END_PAD).into())?;
    wq.keep(Wq::LWM);
    let log_size = wq.keep_up_to(Wq::LOG_WQ_SZ, limits.cap(Caps::LOG_MAX_SRQ_SZ))?;
    let size = rq_bytes(limits, log_size, wq.keep(Wq::LOG_WQ_STRIDE))?;
    // The umem has its own.
    wq.take(Wq::LOG_WQ_PG_SZ);
    wq.claim(scope, Wq::PD, Name::Pd)?;
    wq.doorbell_record(scope, (Wq::DBR_UMEM_VALID, Wq::DBR_UMEM_ID, Wq::DBR_ADDR))?;
    wq.queue(
        scope,
        (Wq::WQ_UMEM_VALID, Wq::WQ_UMEM_ID, Wq::WQ_UMEM_OFFSET),
        size,
    )?;
    Ok(is_cyclic)
}

#[inline(never)]
pub(super) fn create_rmp(
    input: &[u8],
    limits: &Limits<'_>,
    scope: &mut impl Scope,
) -> Result<Checked<CreateRmp>, Refusal> {
    let mut command = Rewrite::<CreateRmp>::command(input)?;
    command.nested(CreateRmp::CONTEXT, |context| {
        require(context.keep(Rmpc::STATE) == READY, NOT_READY)?;
        let is_cyclic = context.nested(Rmpc::WQ, |it| wq(it, limits, scope))?;
        let needs_no_links = is_cyclic && limits.cap(Caps::BASIC_CYCLIC_RCV_WQE);
        context.keep_up_to(Rmpc::BASIC_CYCLIC_RCV_WQE, needs_no_links)
    })?;
    command.finish().map(Checked)
}

pub(super) fn modify(input: &[u8], rmpn: u32) -> Result<Checked<ModifyRmp>, Refusal> {
    let mut command = Rewrite::<ModifyRmp>::command(input)?;
    require(command.keep(ModifyRmp::RMPN) == rmpn, WRONG_OBJECT)?;
    require(command.keep(ModifyRmp::RMP_STATE) == READY, NOT_READY)?;
    command.keep(ModifyRmp::MODIFY_LWM);
    command.nested(ModifyRmp::CONTEXT, |context| {
        require(context.keep(Rmpc::STATE) == READY, NOT_READY)?;
        context.nested(Rmpc::WQ, |wq| Ok(wq.keep(Wq::LWM)))
    })?;
    command.finish().map(Checked)
}

#[inline(never)]
pub(super) fn create_xrq(
    input: &[u8],
    limits: &Limits<'_>,
    scope: &mut impl Scope,
) -> Result<Checked<CreateXrq>, Refusal> {
    const TAG_MATCHING: u8 = 1;
    let mut command = Rewrite::<CreateXrq>::command(input)?;
    command.nested(CreateXrq::CONTEXT, |context| {
        require(
            context.keep(Xrqc::TOPOLOGY) == TAG_MATCHING && limits.cap(Caps::TAG_MATCHING),
            "an XRQ is for tag matching, on a card that has it",
        )?;
        context.keep_up_to(Xrqc::OFFLOAD, limits.cap(Caps::RNDV_OFFLOAD_RC).into())?;
        let longest = limits.cap(Caps::LOG_TAG_MATCHING_LIST_SZ);
        let log_size = context.keep_up_to(Xrqc::LOG_MATCHING_LIST_SZ, longest)?;
        require(log_size > 0, "the list has no room for a tag")?;
        context.keep(Xrqc::USER_INDEX);
        context.claim(scope, Xrqc::CQN, Name::Cq)?;
        context.nested(Xrqc::WQ, |it| wq(it, limits, scope))
    })?;
    command.finish().map(Checked)
}
