// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A running card, as the verbs see it.

use super::{
    eq::{EventQueue, Purpose},
    events::Events,
    firmware::Firmware,
    Caps, Doorbells, Uar,
};
use connectx::{
    ifc::{GeneralCaps, QueryAdapter, QueryAdapterOut},
    init_seg, Layout,
};
use core::ops::Deref;
use io::{dma::Pool, irq::Vectors, mmio::BarRange, pci::Function, CACHE_LINE};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// A running card. Its [`Firmware`] runs the commands. Dropping the last reference sleeps.
///
/// It may outlive [`Running::stop`](super::Running::stop), and then is dead.
#[pin_data]
pub(crate) struct Hca {
    pub(crate) caps: Caps,
    pub(crate) events: Arc<Events>,
    /// The UAR of every queue that the kernel owns.
    pub(crate) doorbells: Arc<Doorbells>,
    pub(super) firmware: Arc<Firmware>,
    pub(super) records: Pool,
    board_id: [u8; 16],
    completion_vectors: u32,
    /// `None` once the card has stopped.
    #[pin]
    completions: Mutex<Option<CompletionQueues>>,
}

struct CompletionQueues {
    by_vector: KVec<Option<EventQueue>>,
    vectors: Vectors,
}

impl Hca {
    /// Also returns the interrupt vectors: one for control, and one for each CPU if possible.
    pub(super) fn new(
        firmware: &Arc<Firmware>,
        function: &Function<'_>,
        uar: &Uar,
    ) -> Result<(Arc<Self>, Vectors)> {
        let device = firmware.device();
        let caps = Caps::query(firmware)?;
        firmware.usage.set_limits(&caps.general);
        let adapter = firmware.exec(&QueryAdapter::default())?;

        let eqs = match caps.general.get(GeneralCaps::MAX_NUM_EQS) {
            0 => 1 << caps.general.get(GeneralCaps::LOG_MAX_EQ),
            count => u32::from(count),
        };
        // An EQ's number has eight bits.
        let spare_eqs = eqs.min(256).saturating_sub(Purpose::CONTROL_QUEUES + 1);
        let vectors = Vectors::new(function, 1 + io::online_cpus().min(spare_eqs))?;
        let completion_vectors = (vectors.count() - 1).max(1);
        let mut by_vector = KVec::new();
        for _ in 0..completion_vectors {
            by_vector.push(None, GFP_KERNEL)?;
        }

        let completions = CompletionQueues {
            by_vector,
            vectors: vectors.clone(),
        };
        let hca = try_pin_init!(Self {
            caps,
            events: Events::new(firmware)?,
            doorbells: Arc::new(Doorbells::map(uar)?, GFP_KERNEL)?,
            records: Pool::new(device, c"doorbell records", CACHE_LINE, CACHE_LINE)?,
            firmware: firmware.clone(),
            board_id: adapter.get(QueryAdapterOut::BOARD_ID),
            completion_vectors,
            completions <- new_mutex!(Some(completions)),
        });
        Ok((Arc::pin_init(hca, GFP_KERNEL)?, vectors))
    }

    /// The name of the board's configuration, such as `MT_2190110032`.
    pub(crate) fn board_id(&self) -> &str {
        let text = self.board_id.split(|&byte| byte == 0).next();
        core::str::from_utf8(text.unwrap_or_default()).unwrap_or_default()
    }

    /// The page that starts with the free-running clock. Fails if the host's pages are so large
    /// that it would hold other registers.
    pub(crate) fn clock_page(&self) -> Result<BarRange> {
        BarRange::new(
            self.device(),
            0,
            init_seg::INTERNAL_TIMER_H as u64,
            PAGE_SIZE,
        )
    }

    /// The number of completion vectors.
    pub(crate) fn completion_vectors(&self) -> u32 {
        self.completion_vectors
    }

    /// The number of the EQ behind a completion vector. The first call for a vector makes it.
    pub(crate) fn completion_eq(&self, vector: u32) -> Result<u32> {
        let mut completions = self.completions.lock();
        let CompletionQueues { by_vector, vectors } =
            Option::as_mut(&mut completions).ok_or(EIO)?;
        let queue = match by_vector.get_mut(vector as usize).ok_or(EINVAL)? {
            Some(queue) => queue,
            none => none.insert(EventQueue::new(self, vectors, Purpose::WcArray(vector))?),
        };
        Ok(queue.number())
    }

    /// Handles the events whose interrupt may have been lost.
    pub(super) fn poll_completion_eqs(&self) {
        // Whoever has the lock is waiting for a command.
        if let Some(Some(completions)) = self.completions.try_lock().as_deref() {
            completions
                .by_vector
                .iter()
                .flatten()
                .for_each(|queue| queue.ring.poll());
        }
    }

    pub(super) fn destroy_completion_eqs(&self) {
        *self.completions.lock() = None;
    }
}

impl Deref for Hca {
    type Target = Firmware;

    #[inline]
    fn deref(&self) -> &Firmware {
        &self.firmware
    }
}
