// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Objects for the fields of a QP's context that the QP does not use. The firmware wants every
//! one of them to name an object that exists.

use super::{
    cq::{Cq, CqSpec},
    pd::{Pd, Xrcd},
    srq::{Srq, SrqKind, SrqSpec},
    NO_USER_INDEX,
};
use crate::core::Hca;
use kernel::prelude::*;

/// Nothing is ever posted to these queues, or completes on them.
pub(crate) struct DevResources {
    pub(super) pd: Pd,
    pub(super) cq: Cq,
    /// For QPs that receive through an SRQ.
    pub(super) srq_xrcd: Xrcd,
    /// For all others. It has no SRQ, so that no request can reach one through it.
    pub(super) empty_xrcd: Xrcd,
    pub(super) srq: Srq,
    pub(super) xrc_srq: Srq,
}

impl DevResources {
    pub(crate) fn new(hca: &Hca) -> Result<Self> {
        let pd = Pd::alloc(hca)?;
        let cq = Cq::create(hca, CqSpec::kernel(hca, 1, 0)?.0)?;
        let srq_xrcd = Xrcd::alloc(hca)?;
        let size = hca.limits.size_srq(1, 1).ok_or(EINVAL)?;
        let srq = |kind| {
            let spec = SrqSpec {
                size,
                memory: (&hca.alloc_wq_buffer(size.bytes())?).into(),
                pd: pd.clone(),
                kind,
                wq_signature: false,
                user_index: NO_USER_INDEX,
            };
            Srq::create(hca, spec)
        };
        Ok(Self {
            srq: srq(SrqKind::Rmp)?,
            xrc_srq: srq(SrqKind::Xrc {
                xrcd: srq_xrcd.clone(),
                cq: cq.clone(),
            })?,
            empty_xrcd: Xrcd::alloc(hca)?,
            pd,
            cq,
            srq_xrcd,
        })
    }
}
