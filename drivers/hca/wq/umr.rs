// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rings of the driver's own QP, which changes keys. Many callers can wait on it at once.

use super::{cq::status, sq::SendRing, CompletionQueue, QueueMemory};
use crate::core::Hca;
use connectx::{
    cqe::CqeOpcode,
    ifc::Mkc,
    wq::WqSize,
    wqe::{CtrlSeg, DataSeg, Fence, NoRoom, UmrCtrlSeg, WqeBuilder, WqeOpcode},
    Layout,
};
use io::barrier::{dma_mb, Write};
use kernel::{
    prelude::*,
    sync::{new_spinlock, Arc, SpinLock},
    time::{delay::fsleep, Delta, Instant, Monotonic},
};
use rdma::WcStatus;

/// One request.
pub(crate) struct KeyChange {
    pub(crate) key: u32,
    pub(crate) header: UmrCtrlSeg,
    pub(crate) context: Mkc,
    pub(crate) translations: Option<DataSeg>,
}

/// Why a request has not succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyFailure {
    /// The card never tried it, because another had failed.
    Flushed,
    Refused(WcStatus),
    /// A WQE or a CQE makes no sense. The card may yet make the change.
    Garbled,
    /// The card has completed nothing for a whole time-out. It may yet make the change.
    TimedOut,
    CardDead,
}

/// Requests are numbered from 0, and complete in order.
struct Progress {
    block: u16,
    posted: u64,
    completed: u64,
    /// Since when, at the latest, the card has had request number `completed`.
    since: Instant<Monotonic>,
    /// That of request number `completed`. The ring is then out of use.
    failure: Option<KeyFailure>,
}

impl Progress {
    /// How a request has ended, or one that has no number yet.
    fn outcome(&self, number: Option<u64>) -> Option<Result<(), KeyFailure>> {
        match (number, self.failure) {
            (Some(number), _) if number < self.completed => Some(Ok(())),
            (_, None) => None,
            (Some(number), Some(KeyFailure::Refused(_))) if number > self.completed => {
                Some(Err(KeyFailure::Flushed))
            }
            (Some(_), Some(failure)) => Some(Err(failure)),
            (None, Some(_)) => Some(Err(KeyFailure::Flushed)),
        }
    }
}

/// Serves from the time when the QP leaves the reset state until the first failure.
#[pin_data]
pub(crate) struct KeyRing {
    ring: SendRing,
    completions: Arc<CompletionQueue>,
    qp_number: u32,
    /// The offset of its doorbell.
    register: usize,
    /// No mutex, whose holder could be kept from the CPU while everybody waits.
    #[pin]
    progress: SpinLock<Progress>,
}

impl KeyRing {
    /// How many requests may be pending.
    pub(crate) const DEPTH: u32 = 21;
    pub(crate) const BLOCKS: u32 = (3 * Self::DEPTH).next_power_of_two();

    /// The QP must be in the reset state.
    pub(crate) fn new(
        memory: Arc<QueueMemory>,
        shape: WqSize,
        completions: Arc<CompletionQueue>,
        qp_number: u32,
        register: usize,
    ) -> Result<Arc<Self>> {
        memory.record.store::<1>(0);
        (0..Self::DEPTH).map_while(|_| completions.take()).count();
        let progress = Progress {
            block: 0,
            posted: 0,
            completed: 0,
            since: Instant::now(),
            failure: None,
        };
        let ring = pin_init!(Self {
            ring: SendRing { memory, start: 0, shape },
            completions,
            qp_number,
            register,
            progress <- new_spinlock!(progress),
        });
        Arc::pin_init(ring, GFP_KERNEL)
    }

    pub(crate) fn has_timed_out(&self) -> bool {
        self.progress.lock().failure == Some(KeyFailure::TimedOut)
    }

    /// Posts a request and waits for it. After a failure the QP must be reset.
    pub(crate) fn run(&self, hca: &Hca, change: &KeyChange) -> Result<(), KeyFailure> {
        let (start, mut number) = (Instant::<Monotonic>::now(), None);
        while !hca.is_dead() {
            let mut progress = self.progress.lock();
            self.collect(hca, &mut progress);
            if let Some(outcome) = progress.outcome(number) {
                return outcome;
            }
            if number.is_none() && progress.posted - progress.completed < Self::DEPTH.into() {
                number = self.post(hca, &mut progress, change).ok();
                if number.is_none() {
                    progress.failure = Some(KeyFailure::Garbled);
                }
            }
            drop(progress);
            // A card takes less time than a sleep would, so the first pauses are busy ones.
            let micros = start.elapsed().as_micros_ceil() / 32;
            fsleep(Delta::from_micros(micros.clamp(1, 10_000)));
        }
        Err(KeyFailure::CardDead)
    }

    fn post(&self, hca: &Hca, progress: &mut Progress, change: &KeyChange) -> Result<u64, NoRoom> {
        let mut entry = WqeBuilder::new(&self.ring, progress.block, self.ring.shape.bytes())?;
        entry.push(&change.header)?;
        entry.push(&change.context)?;
        if let Some(translations) = &change.translations {
            entry.push(translations)?;
        }
        let control = CtrlSeg::ZERO
            .with(CtrlSeg::OPCODE, WqeOpcode::Umr as u8)
            .with(CtrlSeg::QPN, self.qp_number)
            .with(CtrlSeg::IMM, change.key)
            .with(CtrlSeg::FENCE, Fence::InitiatorSmall as u8)
            .with(CtrlSeg::CQ_UPDATE, true);
        let (control, blocks) = entry.finish(control);
        progress.block = progress.block.wrapping_add(blocks);
        dma_mb(Write);
        self.ring.memory.record.store::<1>(progress.block.into());
        hca.doorbells
            .ring_send_at(self.register, control.get(CtrlSeg::DOORBELL));
        if progress.posted == progress.completed {
            progress.since = Instant::now();
        }
        progress.posted += 1;
        Ok(progress.posted - 1)
    }

    fn collect(&self, hca: &Hca, progress: &mut Progress) {
        while progress.failure.is_none() && progress.completed < progress.posted {
            // Before the look, so that only the card's own time counts.
            let is_late = progress.since.elapsed() > hca.patience;
            let Some(done) = self.completions.take() else {
                progress.failure = is_late.then_some(KeyFailure::TimedOut);
                return;
            };
            match done.opcode() {
                Some(CqeOpcode::Req) => {
                    progress.completed += 1;
                    progress.since = Instant::now();
                }
                Some(CqeOpcode::ReqErr) => {
                    progress.failure = Some(KeyFailure::Refused(status(done.syndrome())));
                }
                _ => progress.failure = Some(KeyFailure::Garbled),
            }
        }
    }
}
