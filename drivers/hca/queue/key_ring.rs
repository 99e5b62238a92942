// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rings of the driver's own QP, which changes keys. Many callers can wait on it at once.

use super::{completion::status, send::SendRing, CompletionQueue, QueueMemory};
use crate::fw::Hca;
use connectx::{
    cqe::{Cqe, Kind},
    geometry::Shape,
    ifc::Mkc,
    wqe::{Builder, Control, Data, Fence, NoRoom, Opcode, Umr},
    Layout,
};
use io::{
    barrier::{dma_mb, Write},
    warn_limited,
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

/// One request.
pub(crate) struct KeyChange {
    pub(crate) key: u32,
    pub(crate) header: Umr,
    pub(crate) context: Mkc,
    pub(crate) translations: Option<Data>,
}

/// Requests are numbered from 0, and complete in order.
struct Progress {
    block: u16,
    posted: u64,
    completed: u64,
    /// A failure stops the QP, so all later requests fail too.
    first_failure: Option<u64>,
}

pub(crate) struct KeyRing {
    ring: SendRing,
    completions: Arc<CompletionQueue>,
    qp_number: u32,
    progress: Pin<KBox<Mutex<Progress>>>,
}

impl KeyRing {
    /// How many requests may be pending.
    pub(crate) const DEPTH: u32 = 21;
    pub(crate) const BLOCKS: u32 = (3 * Self::DEPTH).next_power_of_two();

    pub(crate) fn new(
        memory: Arc<QueueMemory>,
        shape: Shape,
        completions: Arc<CompletionQueue>,
        qp_number: u32,
    ) -> Result<Self> {
        let progress = Progress {
            block: 0,
            posted: 0,
            completed: 0,
            first_failure: None,
        };
        Ok(Self {
            ring: SendRing {
                memory,
                start: 0,
                shape,
            },
            completions,
            qp_number,
            progress: KBox::pin_init(new_mutex!(progress), GFP_KERNEL)?,
        })
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.progress.lock().first_failure.is_some()
    }

    /// Returns once the change holds, or the card will never make it.
    pub(crate) fn run(&self, hca: &Hca, change: &KeyChange) -> Result {
        let (start, mut number) = (Instant::<Monotonic>::now(), None);
        while !hca.is_dead() {
            let mut progress = self.progress.lock();
            self.collect(hca, &mut progress);
            match number {
                None if progress.posted - progress.completed < Self::DEPTH.into() => {
                    number = Some(self.post(hca, &mut progress, change).map_err(|_| ENOMEM)?);
                }
                Some(number) if number < progress.completed => {
                    let has_failed = progress.first_failure.is_some_and(|first| first <= number);
                    return if has_failed { Err(EIO) } else { Ok(()) };
                }
                _ => {}
            }
            drop(progress);
            let waited = start.elapsed();
            if waited > hca.patience {
                hca.fail("it does not finish changing a key");
            }
            // A card takes less time than a sleep would, so the first pauses are busy ones.
            let micros = waited.as_micros_ceil() / 32;
            fsleep(Delta::from_micros(micros.clamp(1, 10_000)));
        }
        Err(EIO)
    }

    fn post(&self, hca: &Hca, progress: &mut Progress, change: &KeyChange) -> Result<u64, NoRoom> {
        let mut entry = Builder::new(&self.ring, progress.block, self.ring.shape.bytes())?;
        entry.push(&change.header)?;
        entry.push(&change.context)?;
        if let Some(translations) = &change.translations {
            entry.push(translations)?;
        }
        let control = Control::ZERO
            .with(Control::OPCODE, Opcode::Umr as u8)
            .with(Control::QPN, self.qp_number)
            .with(Control::OPERAND, change.key)
            .with(Control::FENCE, Fence::Small as u8)
            .with(Control::SIGNALED, true);
        let (control, blocks) = entry.finish(control);
        progress.block = progress.block.wrapping_add(blocks);
        dma_mb(Write);
        self.ring.memory.record.store::<1>(progress.block.into());
        hca.doorbells.ring_send(control.get(Control::DOORBELL));
        progress.posted += 1;
        Ok(progress.posted - 1)
    }

    fn collect(&self, hca: &Hca, progress: &mut Progress) {
        while progress.completed < progress.posted {
            let Some(done) = self.completions.take() else {
                return;
            };
            if done.kind() != Some(Kind::Sent) && progress.first_failure.is_none() {
                let status = status(done.get(Cqe::SYNDROME));
                warn_limited!(hca.device(), "cannot change a key: {:?}\n", status);
                progress.first_failure = Some(progress.completed);
            }
            progress.completed += 1;
        }
    }
}
