// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The slots in which commands wait for the card.

use super::init_seg::Segment;
use connectx::{cmd::CmdQueueEntry, ifc::MboxIn, Layout};
use io::{
    barrier::{dma_mb, Read},
    dma::Buffer,
    pci::PciDev,
    sync::{new_irq_lock, Completion, IrqLock, Semaphore},
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{AtomicFlag, Relaxed},
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

pub(super) const MAX_SLOTS: usize = 32;

/// Which slots a command may use.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    General,
    /// A quarter of the slots is kept for management and the kernel's users, since processes can
    /// fill the general ones with slow commands.
    Kernel,
    /// The last slot is kept for pages, since the commands in all others may be waiting for some.
    Pages,
}

impl Lane {
    const ALL: [Self; 3] = [Self::General, Self::Kernel, Self::Pages];

    /// The lane's share of `count` slots, with one bit for each.
    fn slots(self, count: u32) -> u32 {
        let (pages, kernel) = (count - 1, count - 1 - count / 4);
        match self {
            Self::General => (1 << kernel) - 1,
            Self::Kernel => (1 << pages) - (1 << kernel),
            Self::Pages => 1 << pages,
        }
    }
}

struct Slots {
    /// One bit for each slot.
    free: u32,
    claimed_at: [Instant<Monotonic>; MAX_SLOTS],
    is_shut: bool,
}

#[pin_data]
pub(super) struct CommandQueue {
    descriptors: Buffer,
    stride: usize,
    count: u32,
    /// Whether the card reports finished commands through an event queue.
    has_events: AtomicFlag,
    #[pin]
    slots: IrqLock<Slots>,
    /// Counts the free slots of each lane.
    #[pin]
    permits: [Semaphore; Lane::ALL.len()],
    #[pin]
    finished: [Completion; MAX_SLOTS],
}

impl CommandQueue {
    pub(super) fn new(
        device: &PciDev,
        (slot_count, stride): (u32, usize),
    ) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            descriptors: Buffer::new(device, PAGE_SIZE)?,
            stride,
            count: slot_count,
            has_events: AtomicFlag::new(false),
            slots <- new_irq_lock!(Slots {
                free: u32::MAX >> (u32::BITS - slot_count),
                claimed_at: [Instant::now(); MAX_SLOTS],
                is_shut: false,
            }),
            permits <- pin_init::pin_init_array_from_fn(move |lane| {
                Semaphore::new(Lane::ALL[lane].slots(slot_count).count_ones() as u16)
            }),
            finished <- pin_init::pin_init_array_from_fn(|_| Completion::new()),
        })
    }

    pub(super) fn address(&self) -> u64 {
        self.descriptors.address()
    }

    /// Switches between polling and events. No command may be in flight.
    pub(super) fn use_events(&self, has_events: bool) {
        self.has_events.store(has_events, Relaxed);
    }

    /// Waits in line for a free slot. After [`CommandQueue::wake_all`] it may fail early.
    pub(super) fn claim(&self, lane: Lane, limit: Delta) -> Result<Slot<'_>> {
        match lane {
            Lane::Kernel if lane.slots(self.count) == 0 => self.claim_in(Lane::General, limit),
            Lane::Kernel => self
                .claim_in(Lane::General, Delta::ZERO)
                .or_else(|_| self.claim_in(lane, limit)),
            _ => self.claim_in(lane, limit),
        }
    }

    fn claim_in(&self, lane: Lane, limit: Delta) -> Result<Slot<'_>> {
        let permits = &self.permits[lane as usize];
        if !permits.down_timeout(limit) {
            return Err(EBUSY);
        }
        let mut slots = self.slots.lock();
        let Some(index) = members(slots.free & lane.slots(self.count)).next() else {
            // The permit came from `wake_all`, and goes on to the next in line.
            permits.up();
            return Err(EIO);
        };
        slots.free &= !(1 << index);
        slots.claimed_at[index as usize] = Instant::now();
        Ok(Slot { queue: self, index })
    }

    /// Wakes those who wait for the slots in `set`. Works in any context.
    pub(super) fn wake(&self, set: u32) {
        for index in members(set) {
            self.finished[index as usize].complete();
        }
    }

    /// Rings no more doorbells. A command that is sent from now on gets no answer.
    pub(super) fn shut(&self) {
        self.slots.lock().is_shut = true;
    }

    /// Wakes all who wait for an answer or for a slot, once the card is dead.
    pub(super) fn wake_all(&self) {
        self.wake(u32::MAX);
        self.permits.iter().for_each(Semaphore::up);
    }

    /// Frees an [abandoned](Slot::abandon) slot if its answer has come at last, and returns that.
    pub(super) fn recover(&self, index: u32) -> Option<CmdQueueEntry> {
        self.answer(index).inspect(|_| self.release(index))
    }

    pub(super) fn is_busy(&self) -> bool {
        self.slots.lock().free.count_ones() < self.count
    }

    /// Lists the slots that are in use, with their opcodes and ages.
    pub(super) fn in_flight(&self) -> impl Iterator<Item = (u32, u16, Delta)> + '_ {
        (0..self.count).filter_map(|index| {
            let slots = self.slots.lock();
            let descriptor = CmdQueueEntry(self.descriptors.read(self.offset(index)).ok()?);
            let opcode = MboxIn(descriptor.get(CmdQueueEntry::INPUT_INLINE)).get(MboxIn::OPCODE);
            let age = slots.claimed_at[index as usize].elapsed();
            (slots.free & (1 << index) == 0).then_some((index, opcode, age))
        })
    }

    fn release(&self, index: u32) {
        self.slots.lock().free |= 1 << index;
        for (lane, permits) in Lane::ALL.iter().zip(&self.permits) {
            if lane.slots(self.count) & (1 << index) != 0 {
                permits.up();
            }
        }
    }

    fn offset(&self, index: u32) -> usize {
        index as usize * self.stride
    }

    fn answer(&self, index: u32) -> Option<CmdQueueEntry> {
        let offset = self.offset(index);
        let ownership = offset + CmdQueueEntry::OWNERSHIP.byte_offset();
        if CmdQueueEntry::is_hw_owned(self.descriptors.load_u8(ownership).ok()?) {
            return None;
        }
        dma_mb(Read);
        self.descriptors.read(offset).map(CmdQueueEntry).ok()
    }
}

/// The numbers of the bits that are set.
fn members(mut set: u32) -> impl Iterator<Item = u32> {
    core::iter::from_fn(move || {
        let index = (set != 0).then_some(set.trailing_zeros())?;
        set &= set - 1;
        Some(index)
    })
}

/// A claimed slot. Dropping it frees it, so one that the card still owns must be abandoned.
pub(super) struct Slot<'a> {
    queue: &'a CommandQueue,
    index: u32,
}

impl Slot<'_> {
    pub(super) fn send(&self, segment: &Segment, descriptor: &CmdQueueEntry) -> Result {
        let offset = self.queue.offset(self.index);
        self.queue.finished[self.index as usize].clear();
        self.queue
            .descriptors
            .write(offset, descriptor.as_bytes())?;
        let slots = self.queue.slots.lock();
        if !slots.is_shut {
            segment.ring(self.index)?;
        }
        Ok(())
    }

    /// Sleeps until it is worth looking for the answer, after `waited` in vain.
    pub(super) fn pause(&self, waited: Delta) {
        if self.queue.has_events.load(Relaxed) {
            // Only the descriptor tells: an event can be lost, or be for the slot's last user.
            let _ = self.queue.finished[self.index as usize].wait_timeout(Delta::from_secs(1));
        } else {
            let micros = waited.as_micros_ceil() / 4;
            fsleep(Delta::from_micros(micros.clamp(20, 10_000)));
        }
    }

    /// The descriptor, once the card has given it back.
    pub(super) fn answer(&self) -> Option<CmdQueueEntry> {
        self.queue.answer(self.index)
    }

    pub(super) fn index(&self) -> u32 {
        self.index
    }

    /// Leaves the slot with the card, until [`CommandQueue::recover`].
    pub(super) fn abandon(self) -> u32 {
        core::mem::ManuallyDrop::new(self).index
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.queue.release(self.index);
    }
}
