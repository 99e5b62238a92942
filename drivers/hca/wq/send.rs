// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The SQ of a kernel ULP's QP, which takes send WRs.

use super::{
    sq::{Retired, Sq, SqSpec},
    wqe::{self, Ah, FrwrMr, WqeOptions},
};
use crate::core::Hca;
use io::sync::{new_irq_lock, IrqGuard, IrqLock};
use kernel::prelude::*;
use rdma::{
    provider::{DeviceOps, SendWr, Ticket},
    WcOpcode,
};

/// What a work completion needs that its CQE lacks.
pub(super) struct PostedWr {
    pub(super) ticket: Ticket,
    pub(super) opcode: WcOpcode,
}

struct SendState {
    sq: Sq<PostedWr>,
    /// The last WQE registered an MR, so the next needs a fence.
    after_reg_mr: bool,
}

#[pin_data]
pub(crate) struct SendQueue {
    options: WqeOptions,
    #[pin]
    state: IrqLock<SendState>,
}

impl SendQueue {
    pub(crate) fn new(hca: &Hca, spec: SqSpec, options: WqeOptions) -> Result<Pin<KBox<Self>>> {
        let state = SendState {
            sq: Sq::new(hca, spec)?,
            after_reg_mr: false,
        };
        KBox::pin_init(
            pin_init!(Self { options, state <- new_irq_lock!(state) }),
            GFP_KERNEL,
        )
    }

    /// Starts to post. The card hears of the WRs when the batch is dropped.
    #[inline]
    pub(crate) fn batch(&self) -> SendBatch<'_> {
        SendBatch {
            options: &self.options,
            state: self.state.lock(),
        }
    }

    #[inline]
    pub(super) fn complete(&self, wqe_counter: u16) -> Option<Retired<PostedWr>> {
        self.state.lock().sq.complete(wqe_counter)
    }

    pub(super) fn awaits(&self, wqe_counter: u16) -> bool {
        self.state.lock().sq.awaits(wqe_counter)
    }

    pub(super) fn is_chained(&self, wqe_counter: u16) -> bool {
        self.state.lock().sq.is_chained(wqe_counter)
    }

    pub(super) fn retire_lost(&self, is_card_dead: bool) -> Option<Retired<PostedWr>> {
        self.state.lock().sq.retire_lost(is_card_dead)
    }

    /// See [`Sq::hold`].
    pub(crate) fn hold(&self) {
        self.state.lock().sq.hold();
    }

    pub(crate) fn resume(&self) {
        self.state.lock().sq.resume();
    }

    pub(super) fn has_pending(&self) -> bool {
        !self.state.lock().sq.is_empty()
    }

    pub(super) fn reset(&self) {
        let mut state = self.state.lock();
        state.sq.reset();
        state.after_reg_mr = false;
    }
}

/// WRs that share one doorbell.
pub(crate) struct SendBatch<'a> {
    options: &'a WqeOptions,
    state: IrqGuard<'a, SendState>,
}

impl SendBatch<'_> {
    #[inline]
    pub(crate) fn post<D>(&mut self, wr: SendWr<'_, '_, D>) -> Result
    where
        D: DeviceOps<Ah = Ah, Mr: FrwrMr>,
    {
        let SendState { sq, after_reg_mr } = &mut *self.state;
        sq.post(|builder| {
            let (ctrl, opcode) = wqe::write(builder, &wr, self.options, *after_reg_mr)?;
            *after_reg_mr = opcode == WcOpcode::RegMr;
            let ticket = wr.accept();
            Ok((ctrl, PostedWr { ticket, opcode }))
        })
    }
}

impl Drop for SendBatch<'_> {
    #[inline]
    fn drop(&mut self) {
        self.state.sq.ring();
    }
}
