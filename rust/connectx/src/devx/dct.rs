// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `CREATE_DCT`.

use super::{qp, require, Checked, Limits, Name, Refusal, Rewrite, Scope};
use crate::{
    ifc::{AtomicCaps, CreateDct, Dctc, GeneralCaps as Caps},
    layout::Field,
};

/// Every DCI must wait for the DCT's consent before it sends data.
const FORCE_FULL_HANDSHAKE: Field<Dctc, bool> = Field::new(0x72, 1);

#[inline(never)]
pub(super) fn create(
    input: &[u8],
    limits: &Limits<'_>,
    scope: &mut impl Scope,
) -> Result<Checked<CreateDct>, Refusal> {
    require(limits.cap(Caps::DCT), "the card has no DC")?;
    let mut command = Rewrite::<CreateDct>::command(input)?;
    command.nested(CreateDct::CONTEXT, |context| {
        context.claim(scope, Dctc::PD, Name::Pd)?;
        context.claim(scope, Dctc::SRQN_XRQN, Name::Srq)?;
        let cq = context.claim(scope, Dctc::CQN, Name::Cq)?;
        // A DCT cannot scatter to a CQE of 64 bytes.
        qp::check_scatter(context.keep(Dctc::CS_RES), [0, 0x02], cq, limits)?;
        let ports = 1..=limits.cap(Caps::NUM_PORTS);
        require(ports.contains(&context.keep(Dctc::PORT)), qp::NO_PORT)?;
        let (pkey, gid) = (
            context.keep(Dctc::PKEY_INDEX),
            context.keep(Dctc::MY_ADDR_INDEX),
        );
        qp::check_indexes(pkey, gid, limits)?;
        require(
            context.keep_up_to(Dctc::MTU, qp::MAX_MTU)? > 0,
            "it has no MTU",
        )?;
        let widest = qp::max_atomic_mode(limits, AtomicCaps::ATOMIC_SIZE_DC);
        context.keep_up_to(Dctc::ATOMIC_MODE, widest)?;
        context.keep_up_to(Dctc::RAE, limits.cap(Caps::ATOMIC))?;
        qp::counter(context, Dctc::COUNTER_SET_ID, limits);
        for field in [Dctc::RRE, Dctc::RWE, FORCE_FULL_HANDSHAKE] {
            context.keep(field);
        }
        for field in [Dctc::MIN_RNR_NAK, Dctc::TCLASS, Dctc::HOP_LIMIT] {
            context.keep(field);
        }
        context.keep(Dctc::USER_INDEX);
        context.keep(Dctc::FLOW_LABEL);
        context.keep(Dctc::DC_ACCESS_KEY);
        Ok(())
    })?;
    command.finish().map(Checked)
}
