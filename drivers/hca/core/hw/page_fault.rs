// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Taking page faults from their EQ, and answering them.

use crate::core::{eq::EqRing, Hca};
use connectx::fault::PageFault;
use kernel::{prelude::*, sync::Arc};

/// While faults wait here, the subscribers of `hca.notifier.page_faults` are told so.
pub(crate) struct FaultEq {
    ring: Arc<EqRing>,
    hca: Arc<Hca>,
}

impl FaultEq {
    pub(crate) fn open(hca: &Arc<Hca>) -> Result<Self> {
        Ok(Self {
            ring: hca.eqs.fault_eq()?,
            hca: hca.clone(),
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.ring.has_eqe()
    }

    pub(crate) fn pop(&self) -> Option<PageFault> {
        let mut fault = None;
        self.ring.consume(1, |eqe| fault = PageFault::decode(&eqe));
        fault
    }

    /// Has the QP try again, or with `has_failed` end its request in an error.
    pub(crate) fn resume(&self, fault: &PageFault, has_failed: bool) {
        // A refusal is logged. The QP then waits until its owner resets it.
        let _ = self.hca.cmd().exec(&fault.resume(has_failed));
    }
}
