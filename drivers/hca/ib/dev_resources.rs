// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Objects for the fields of a QP's context that the QP does not use. The firmware wants every
//! one of them to name an object that exists.

use super::{
    cq::CqLink,
    pd::{Pd, Xrcd},
    srq::SrqLink,
};
use crate::core::Hca;
use connectx::wq::WqLimits;
use kernel::prelude::*;

#[derive(Clone)]
pub(super) struct Fillers {
    pub(super) pd: Pd,
    pub(super) cq: CqLink,
    /// For QPs that receive through an SRQ.
    pub(super) srq_domain: Xrcd,
    /// For all others. It has no SRQ, so that no request can reach one through it.
    pub(super) empty_domain: Xrcd,
    pub(super) srq: SrqLink,
    pub(super) xrc_srq: SrqLink,
}

impl Fillers {
    pub(super) fn new(hca: &Hca, limits: &WqLimits) -> Result<Self> {
        let (pd, cq, srq_domain) = (Pd::new(hca)?, CqLink::filler(hca, limits)?, Xrcd::new(hca)?);
        Ok(Self {
            srq: SrqLink::filler(hca, limits, &pd, None)?,
            xrc_srq: SrqLink::filler(hca, limits, &pd, Some((srq_domain.clone(), cq.clone())))?,
            empty_domain: Xrcd::new(hca)?,
            pd,
            cq,
            srq_domain,
        })
    }
}
