// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rings of the driver's own QP, which changes keys one at a time.

use super::{completion::status, key_context, send::SendRing, CompletionQueue, QueueMemory};
use crate::fw::Hca;
use connectx::{
    cqe::{Cqe, Kind},
    geometry::Shape,
    ifc::Mkc,
    wqe::{umr_mask, Builder, Control, Fence, Opcode, Umr},
    Layout,
};
use io::{
    barrier::{dma_mb, Write},
    warn_limited,
};
use kernel::{io::poll::read_poll_timeout, prelude::*, sync::Arc, time::Delta};
use rdma::Access;

const POLL_INTERVAL: Delta = Delta::from_micros(10);
const PATIENCE: Delta = Delta::from_secs(60);

pub(crate) struct KeyRing {
    ring: SendRing,
    completions: Arc<CompletionQueue>,
    qp_number: u32,
    block: u16,
}

impl KeyRing {
    pub(crate) fn new(
        memory: Arc<QueueMemory>,
        shape: Shape,
        completions: Arc<CompletionQueue>,
        qp_number: u32,
    ) -> Self {
        Self {
            ring: SendRing {
                memory,
                start: 0,
                shape,
            },
            completions,
            qp_number,
            block: 0,
        }
    }

    /// Gives a valid key other rights, and sleeps until they hold. A failure ends the QP's use.
    pub(crate) fn set_access(
        &mut self,
        hca: &Hca,
        key: u32,
        access: Access,
        with_atomic: bool,
    ) -> Result {
        let mask = umr_mask::READ_WRITE | if with_atomic { umr_mask::ATOMIC } else { 0 };
        let change = Umr::ZERO
            .with(Umr::INLINE, true)
            .with(Umr::REQUIRE_VALID, true)
            .with(Umr::MASK, mask);
        let context = key_context(access).with(Mkc::MKEY_7_0, key as u8);
        let mut entry =
            Builder::new(&self.ring, self.block, self.ring.shape.bytes()).map_err(|_| ENOMEM)?;
        entry
            .push(&change)
            .and_then(|()| entry.push(&context))
            .map_err(|_| ENOMEM)?;
        let control = Control::ZERO
            .with(Control::OPCODE, Opcode::Umr as u8)
            .with(Control::QPN, self.qp_number)
            .with(Control::OPERAND, key)
            .with(Control::FENCE, Fence::Small as u8)
            .with(Control::SIGNALED, true);
        let (control, blocks) = entry.finish(control);
        self.block = self.block.wrapping_add(blocks);
        dma_mb(Write);
        self.ring.memory.record.store::<1>(self.block.into());
        hca.doorbells.ring_send(control.get(Control::DOORBELL));

        let poll = || {
            if hca.is_dead() {
                Err(EIO)
            } else {
                Ok(self.completions.take())
            }
        };
        let done = read_poll_timeout(poll, Option::is_some, POLL_INTERVAL, PATIENCE)?.ok_or(EIO)?;
        if done.kind() != Some(Kind::Sent) {
            warn_limited!(
                hca.device(),
                "cannot change a key: {:?}\n",
                status(done.get(Cqe::SYNDROME))
            );
            return Err(EIO);
        }
        Ok(())
    }
}
