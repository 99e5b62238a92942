// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Polling and arming a completion queue.

use super::{QueueMemory, Receives, Retired, WorkQueues};
use crate::core::Hca;
use connectx::{
    cqe::{CqArm, Cqe, CqeOpcode, CqeSyndrome},
    wq::WqSize,
    Layout,
};
use io::{
    barrier::{dma_mb, Full, Read},
    sync::{new_irq_lock, IrqLock},
    warn_limited,
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        atomic::{Acquire, Atomic, Relaxed},
        Arc,
    },
};
use rdma::{
    provider::{Wc, WcArray},
    WcFlags, WcOpcode, WcStatus,
};

/// The card's counters of entries have 24 bits.
const COUNTER_MASK: u32 = 0xff_ffff;

#[pin_data]
pub(crate) struct CompletionQueue {
    hca: Arc<Hca>,
    memory: Arc<QueueMemory>,
    shape: WqSize,
    number: u32,
    /// Counts events. It tells the card a new request from a repeated one.
    events: Atomic<u32>,
    #[pin]
    state: IrqLock<State>,
}

struct State {
    consumed: u32,
    /// Each queue has its own table, so that polling shares nothing with other queues.
    users: RBTree<u32, Arc<WorkQueues>>,
    /// Some of them may have requests that the card will never complete.
    must_flush: bool,
}

impl CompletionQueue {
    /// Allocates the memory of a queue that is empty and not armed.
    pub(crate) fn memory(hca: &Hca, shape: WqSize) -> Result<Arc<QueueMemory>> {
        let memory = QueueMemory::new(hca, shape.bytes())?;
        for index in 0..shape.entries() {
            memory
                .buffer
                .write(Self::offset(shape, index) + Cqe::SIZE - 1, &[Cqe::INVALID])?;
        }
        // The first request has sequence 0, which must differ from what the card finds here.
        memory
            .record
            .store::<1>(CqArm::ZERO.with(CqArm::CMD_SN, 2).get(CqArm::WORD));
        Ok(memory)
    }

    pub(crate) fn new(
        hca: &Arc<Hca>,
        memory: Arc<QueueMemory>,
        shape: WqSize,
        number: u32,
    ) -> Result<Arc<Self>> {
        let queue = pin_init!(Self {
            hca: hca.clone(),
            memory,
            shape,
            number,
            events: Atomic::new(0),
            state <- new_irq_lock!(State { consumed: 0, users: RBTree::new(), must_flush: false }),
        });
        Arc::pin_init(queue, GFP_KERNEL)
    }

    /// An entry of 128 bytes has the completion in its second half.
    #[inline]
    fn offset(shape: WqSize, count: u32) -> usize {
        shape.offset(count) + (1 << shape.log_stride) - Cqe::SIZE
    }

    /// Reads entry number `count`, if the card has written it.
    #[inline]
    fn entry(&self, count: u32) -> Option<Cqe> {
        let offset = Self::offset(self.shape, count);
        let last_byte = self.memory.buffer.load_u8(offset + Cqe::SIZE - 1).ok()?;
        if !Cqe::is_ready(last_byte, count, self.shape.entries()) {
            return None;
        }
        dma_mb(Read);
        self.memory.buffer.read(offset).ok().map(Cqe)
    }

    /// Lets the card reuse the entries before `consumed`.
    #[inline]
    fn release(&self, state: &mut State, consumed: u32) {
        if consumed != state.consumed {
            state.consumed = consumed;
            dma_mb(Full);
            self.memory.record.store::<0>(consumed & COUNTER_MASK);
        }
    }

    pub(crate) fn attach(&self, qp_number: u32, queues: Arc<WorkQueues>) -> Result {
        let node = RBTreeNode::new(qp_number, queues, GFP_KERNEL)?;
        // Bound, so that it is dropped after the lock.
        let _replaced = self.state.lock().users.insert(node);
        Ok(())
    }

    pub(crate) fn detach(&self, qp_number: u32) {
        self.purge(qp_number);
        let _node = self.state.lock().users.remove_node(&qp_number);
    }

    /// Removes the completions of a QP that has been reset, and closes the gaps.
    pub(crate) fn purge(&self, qp_number: u32) {
        let mut state = self.state.lock();
        let first = state.consumed;
        let is_ready = |distance: &u32| self.entry(first.wrapping_add(*distance)).is_some();
        let ready = (0..self.shape.entries()).take_while(is_ready).count() as u32;
        let mut removed = 0;
        for count in (0..ready)
            .rev()
            .map(|distance| first.wrapping_add(distance))
        {
            let Some(entry) = self.entry(count) else {
                continue;
            };
            if entry.get(Cqe::QPN) == qp_number {
                removed += 1;
                // A shared queue outlives the QP, and needs its entry back.
                if let (Some(queues), Some(kind)) = (state.users.get(&qp_number), entry.opcode()) {
                    if is_shared_receive(queues, kind) {
                        let _ = retire(queues, kind, &entry);
                    }
                }
            } else if removed > 0 {
                let target = count.wrapping_add(removed);
                let moved = entry.with(Cqe::OWNER, Cqe::owner(target, self.shape.entries()));
                // Cannot fail: it has been read from there.
                let _ = self
                    .memory
                    .buffer
                    .write(Self::offset(self.shape, target), &moved.0);
            }
        }
        self.release(&mut state, first.wrapping_add(removed));
    }

    #[inline]
    pub(crate) fn poll(&self, out: &mut WcArray<'_>) {
        let mut state = self.state.lock();
        let mut consumed = state.consumed;
        for _ in 0..self.shape.entries() {
            let Some(entry) = (!out.is_full()).then(|| self.entry(consumed)).flatten() else {
                break;
            };
            let is_spent = deliver(&state.users, &entry, out).unwrap_or_else(|| {
                self.blame(&state, &entry);
                true
            });
            consumed = consumed.wrapping_add(is_spent.into());
        }
        self.release(&mut state, consumed);
        if state.must_flush || self.hca.is_dead() {
            self.flush(&mut state, out);
        }
    }

    /// Doubts the QP that a stray entry names, or else each for which it may have been meant.
    #[cold]
    fn blame(&self, state: &State, entry: &Cqe) {
        let (device, qp) = (self.hca.device(), entry.get(Cqe::QPN));
        warn_limited!(
            device,
            "CQ {:#x}: a completion for QP {:#x} matches no request\n",
            self.number,
            qp
        );
        if let Some(queues) = state.users.get(&qp) {
            queues.doubt();
        } else if let Some(kind) = entry.opcode() {
            let users = state.users.values();
            users
                .filter(|queues| queues.awaits(self.number, kind, entry.get(Cqe::WQE_COUNTER)))
                .for_each(|queues| queues.doubt());
        }
    }

    /// Has the next poll look for requests that the card will never complete.
    pub(crate) fn request_flush(&self) {
        self.state.lock().must_flush = true;
    }

    /// Ends those requests, since their users wait for them.
    #[cold]
    fn flush(&self, state: &mut State, out: &mut WcArray<'_>) {
        let is_card_dead = self.hca.is_dead();
        for queues in state.users.values() {
            while !out.is_full() {
                let Some(request) = queues.retire_lost(self.number, is_card_dead) else {
                    break;
                };
                end_lost(queues, request, out);
            }
        }
        state.must_flush = out.is_full();
    }

    /// Tells whether any request has yet to complete here, leaving aside shared receives.
    pub(crate) fn has_pending(&self) -> bool {
        let state = self.state.lock();
        let mut users = state.users.values();
        users.any(|queues| queues.has_pending(self.number))
    }

    /// Removes the next entry, on a queue that only the driver uses.
    pub(crate) fn take(&self) -> Option<Cqe> {
        let mut state = self.state.lock();
        let (entry, consumed) = (self.entry(state.consumed)?, state.consumed.wrapping_add(1));
        self.release(&mut state, consumed);
        Some(entry)
    }

    /// The card raises the event at once if there are entries past those consumed.
    #[inline]
    pub(crate) fn arm(&self, solicited_only: bool) {
        let state = self.state.lock();
        let request = CqArm::ZERO
            .with(CqArm::CMD_SN, self.events.load(Relaxed) as u8)
            .with(CqArm::SOLICITED_ONLY, solicited_only)
            .with(CqArm::CONS_INDEX, state.consumed)
            .get(CqArm::WORD);
        self.memory.record.store::<1>(request);
        self.hca.doorbells.arm_cq(self.number, request);
    }

    /// Call this at each event, before its user can arm again.
    #[inline]
    pub(crate) fn count_event(&self) {
        self.events.add(1, Relaxed);
    }
}

fn is_shared_receive(queues: &WorkQueues, kind: CqeOpcode) -> bool {
    !kind.is_requester() && matches!(queues.receives, Receives::Shared(_))
}

#[cold]
fn end_lost(queues: &WorkQueues, request: Retired, out: &mut WcArray<'_>) {
    let completion = Wc {
        status: queues.status_of_lost(&request),
        opcode: request.opcode,
        ..Wc::default()
    };
    // Fails only if the user no longer waits for the request.
    let _ = out.push(&queues.handle, request.ticket, &completion);
}

#[inline]
fn retire(queues: &WorkQueues, kind: CqeOpcode, entry: &Cqe) -> Option<Retired> {
    let counter = entry.get(Cqe::WQE_COUNTER);
    let ticket = match (kind, &queues.receives) {
        (CqeOpcode::Req | CqeOpcode::ReqErr, _) => return queues.sends.as_ref()?.complete(counter),
        (_, Receives::Own(queue)) => queue.complete(),
        (_, Receives::Shared(queue)) => queue.complete(counter),
        (_, Receives::None) => None,
    };
    let opcode = if kind == CqeOpcode::RespWrImm {
        WcOpcode::RecvRdmaWithImm
    } else {
        WcOpcode::Recv
    };
    Some(Retired {
        ticket: ticket?,
        opcode,
        was_abandoned: false,
    })
}

/// Returns whether the entry is spent, or `None` if it matches nothing.
#[inline]
fn deliver(
    users: &RBTree<u32, Arc<WorkQueues>>,
    entry: &Cqe,
    out: &mut WcArray<'_>,
) -> Option<bool> {
    let (queues, kind) = (users.get(&entry.get(Cqe::QPN))?, entry.opcode()?);
    // The entries of a shared queue say which request they end.
    if queues.is_doubted.load(Acquire) && !is_shared_receive(queues, kind) {
        return Some(true);
    }
    let request = retire(queues, kind, entry)?;
    if request.was_abandoned {
        end_lost(queues, request, out);
        return Some(false);
    }
    let Retired { ticket, opcode, .. } = request;
    let received = |flags: WcFlags| Wc {
        wc_flags: flags | WcFlags::GRH.when(entry.get(Cqe::GRH) != 0),
        byte_len: entry.get(Cqe::BYTE_CNT),
        ex: entry.get(Cqe::IMM_INVAL_PKEY),
        src_qp: entry.get(Cqe::RQPN),
        slid: entry.get(Cqe::SLID),
        sl: entry.get(Cqe::SL),
        dlid_path_bits: entry.get(Cqe::ML_PATH),
        pkey: queues
            .reports_pkey
            .then(|| entry.get(Cqe::IMM_INVAL_PKEY) as u16),
        ..Wc::default()
    };
    let completion = match kind {
        CqeOpcode::Req => Wc {
            byte_len: match opcode {
                WcOpcode::RdmaRead => entry.get(Cqe::BYTE_CNT),
                WcOpcode::CompSwap | WcOpcode::FetchAdd => size_of::<u64>() as u32,
                _ => 0,
            },
            ..Wc::default()
        },
        CqeOpcode::RespSend => {
            received(WcFlags::IP_CSUM_OK.when(entry.get(Cqe::L3_OK) && entry.get(Cqe::L4_OK)))
        }
        CqeOpcode::RespSendImm | CqeOpcode::RespWrImm => received(WcFlags::WITH_IMM),
        CqeOpcode::RespSendInv => received(WcFlags::WITH_INVALIDATE),
        CqeOpcode::ReqErr | CqeOpcode::RespErr => Wc {
            status: status(entry.syndrome()),
            vendor_err: entry.get(Cqe::VENDOR_ERR_SYND).into(),
            ..Wc::default()
        },
    };
    // Fails only if the user no longer waits for the request.
    let _ = out.push(
        &queues.handle,
        ticket,
        &Wc {
            opcode,
            ..completion
        },
    );
    Some(true)
}

pub(super) fn status(syndrome: Option<CqeSyndrome>) -> WcStatus {
    match syndrome {
        Some(CqeSyndrome::LocalLengthErr) => WcStatus::LocLenErr,
        Some(CqeSyndrome::LocalQpOpErr) => WcStatus::LocQpOpErr,
        Some(CqeSyndrome::LocalProtErr) => WcStatus::LocProtErr,
        Some(CqeSyndrome::WrFlushErr) => WcStatus::WrFlushErr,
        Some(CqeSyndrome::MwBindErr) => WcStatus::MwBindErr,
        Some(CqeSyndrome::BadRespErr) => WcStatus::BadRespErr,
        Some(CqeSyndrome::LocalAccessErr) => WcStatus::LocAccessErr,
        Some(CqeSyndrome::RemoteInvalReqErr) => WcStatus::RemInvReqErr,
        Some(CqeSyndrome::RemoteAccessErr) => WcStatus::RemAccessErr,
        Some(CqeSyndrome::RemoteOpErr) => WcStatus::RemOpErr,
        Some(CqeSyndrome::TransportRetryExcErr) => WcStatus::RetryExcErr,
        Some(CqeSyndrome::RnrRetryExcErr) => WcStatus::RnrRetryExcErr,
        Some(CqeSyndrome::RemoteAbortedErr) => WcStatus::RemAbortErr,
        None => WcStatus::GeneralErr,
    }
}
