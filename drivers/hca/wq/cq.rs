// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ring of a completion queue (CQ): reading CQEs, and arming.

use crate::core::{
    hw::{self, CqSpec},
    CmdError, Doorbells, Hca, WqBuffer,
};
use connectx::{
    cqe::{CqArm, Cqe},
    wq::WqSize,
    Layout,
};
use io::{
    barrier::{dma_mb, Full, Read},
    dma::Slot,
};
use kernel::sync::Arc;

/// The card's counters of CQEs have 24 bits.
const INDEX_MASK: u32 = 0xff_ffff;

pub(crate) struct CqRing {
    buffer: Arc<WqBuffer>,
    doorbells: Arc<Doorbells>,
    size: WqSize,
    cqn: u32,
    cons_index: u32,
}

impl CqRing {
    /// Makes a CQ of at least `cqes`, which is not armed.
    pub(crate) fn create(hca: &Hca, cqes: u32, vector: u32) -> Result<(hw::Cq, Self), CmdError> {
        let (spec, buffer) = CqSpec::kernel(hca, cqes, vector)?;
        let (size, cq) = (spec.size, hw::Cq::create(hca, spec)?);
        let ring = Self {
            buffer,
            doorbells: hca.doorbells.clone(),
            size,
            cqn: cq.cqn(),
            cons_index: 0,
        };
        Ok((cq, ring))
    }

    pub(crate) fn entries(&self) -> u32 {
        self.size.entries()
    }

    /// An entry of 128 bytes has the CQE in its second half.
    #[inline(always)]
    fn slot(&self, index: u32) -> Option<Slot<'_, { Cqe::SIZE }>> {
        let last_byte = self.size.offset(index.wrapping_add(1)).wrapping_sub(1);
        self.buffer
            .pages
            .slot(last_byte & self.size.bytes().wrapping_sub(1))
            .ok()
    }

    /// Reads the CQE that comes `ahead` places after the consumer index, if the card has written it.
    #[inline(always)]
    pub(crate) fn peek(&self, ahead: u32) -> Option<Cqe> {
        let index = self.cons_index.wrapping_add(ahead);
        let slot = self.slot(index)?;
        if !Cqe::is_ready(slot.last_byte(), index, self.size.entries()) {
            return None;
        }
        dma_mb(Read);
        Some(Cqe(slot.read()))
    }

    /// Lets the card reuse the next `count` entries.
    #[inline]
    pub(crate) fn consume(&mut self, count: u32) {
        if count > 0 {
            self.cons_index = self.cons_index.wrapping_add(count);
            dma_mb(Full);
            self.buffer.set_db::<0>(self.cons_index & INDEX_MASK);
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Cqe> {
        self.peek(0).inspect(|_| self.consume(1))
    }

    /// Removes the CQEs of a QP that has been reset, and closes the gaps. `removed` sees each.
    pub(crate) fn clean(&mut self, qpn: u32, mut removed: impl FnMut(&Cqe)) {
        let is_ready = |ahead: &u32| self.peek(*ahead).is_some();
        let ready = (0..self.size.entries()).take_while(is_ready).count() as u32;
        let mut gap = 0;
        for ahead in (0..ready).rev() {
            let Some(cqe) = self.peek(ahead) else {
                continue;
            };
            if cqe.get(Cqe::QPN) == qpn {
                gap += 1;
                removed(&cqe);
            } else if gap > 0 {
                let target = self.cons_index.wrapping_add(ahead + gap);
                let moved = cqe.with(Cqe::OWNER, Cqe::owner(target, self.size.entries()));
                self.slot(target).inspect(|slot| slot.write(&moved.0));
            }
        }
        self.consume(gap);
    }

    /// The card raises the event at once if there are CQEs that are not consumed. `arm_sn` counts
    /// the CQ's events so far, and tells the card a new request from a repeated one.
    #[inline]
    pub(crate) fn arm(&self, arm_sn: u32, solicited_only: bool) {
        let arm = CqArm::ZERO
            .with(CqArm::CMD_SN, arm_sn as u8)
            .with(CqArm::SOLICITED_ONLY, solicited_only)
            .with(CqArm::CONS_INDEX, self.cons_index)
            .get(CqArm::WORD);
        self.buffer.set_db::<1>(arm);
        self.doorbells.arm_cq(self.cqn, arm);
    }
}
