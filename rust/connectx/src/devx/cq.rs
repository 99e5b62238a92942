// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `CREATE_CQ` and `MODIFY_CQ`.

use super::{require, Checked, Limits, Name, Refusal, Rewrite, Scope, WRONG_OBJECT};
use crate::ifc::{Cqc, CreateCq, GeneralCaps as Caps, ModifyCq};

fn moderation(context: &mut Rewrite<Cqc>, limits: &Limits<'_>) {
    if limits.cap(Caps::CQ_MODERATION) {
        context.keep(Cqc::CQ_PERIOD);
        context.keep(Cqc::CQ_MAX_COUNT);
    }
}

#[inline(never)]
pub(super) fn create(
    input: &[u8],
    limits: &Limits<'_>,
    scope: &mut impl Scope,
) -> Result<Checked<CreateCq>, Refusal> {
    let mut command = Rewrite::<CreateCq>::command(input)?;
    let size = command.nested(CreateCq::CONTEXT, |context| {
        let log_size = context.keep_up_to(Cqc::LOG_CQ_SIZE, limits.cap(Caps::LOG_MAX_CQ_SZ))?;
        // 64 bytes, 128, or 128 with padding.
        let widest = 1 + u8::from(limits.cap(Caps::CQE_128_ALWAYS));
        let cqe_size = 64u64 << context.keep_up_to(Cqc::CQE_SZ, widest)?.min(1);
        context.keep(Cqc::CC);
        context.keep_up_to(Cqc::OI, limits.cap(Caps::CQ_OI))?;
        moderation(context, limits);
        // The umem has its own. NVSHMEM gives the GPU's.
        context.take(Cqc::LOG_PAGE_SIZE);
        let eqn = context.keep(Cqc::C_EQN);
        require(scope.is_comp_eq(eqn), "the EQ is not one for completions")?;
        context.claim(scope, Cqc::UAR_PAGE, Name::Uar)?;
        context.doorbell_record(
            scope,
            (Cqc::DBR_UMEM_VALID, Cqc::DBR_UMEM_ID, Cqc::DBR_ADDR),
        )?;
        Ok(cqe_size << log_size)
    })?;
    let place = (
        CreateCq::CQ_UMEM_VALID,
        CreateCq::CQ_UMEM_ID,
        CreateCq::CQ_UMEM_OFFSET,
    );
    let is_writable = command.queue(scope, place, size)?;
    require(is_writable, "the CQ's umem is not writable")?;
    command.finish().map(Checked)
}

/// A resize has another `op_mod`, and so is refused.
pub(super) fn modify(
    input: &[u8],
    limits: &Limits<'_>,
    cqn: u32,
) -> Result<Checked<ModifyCq>, Refusal> {
    const PERIOD_AND_COUNT: u32 = 0b11;
    require(
        limits.cap(Caps::CQ_MODERATION),
        "the card has no moderation",
    )?;
    let mut command = Rewrite::<ModifyCq>::command(input)?;
    require(command.keep(ModifyCq::CQN) == cqn, WRONG_OBJECT)?;
    command.keep_up_to(ModifyCq::FIELD_SELECT, PERIOD_AND_COUNT)?;
    command.nested(ModifyCq::CONTEXT, |context| {
        moderation(context, limits);
        Ok(())
    })?;
    command.finish().map(Checked)
}
