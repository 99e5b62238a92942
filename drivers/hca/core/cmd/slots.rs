// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The entries of the command queue, and who may use which.

use crate::core::init_seg::InitSeg;
use connectx::{
    cmd::CmdQueueEntry,
    ifc::{MboxIn, Opcode},
    Layout,
};
use io::{
    barrier::{dma_mb, Read},
    dma::Buffer,
    pci::PciDev,
    sync::{new_irq_lock, Completion, IrqLock, Semaphore},
    task,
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
pub(crate) enum SlotClass {
    General,
    /// A quarter of the slots is kept for management and the kernel's ULPs, since processes can
    /// fill the general ones with slow commands.
    Kernel,
    /// The last slot is kept for pages, since the commands in all others may be waiting for some.
    Pages,
}

impl SlotClass {
    const ALL: [Self; 3] = [Self::General, Self::Kernel, Self::Pages];

    /// The class of a command that the running task sends.
    pub(super) fn of(opcode: u16) -> Self {
        use Opcode::*;

        match Opcode::from_code(opcode) {
            Some(ManagePages) => Self::Pages,
            // Processes cause these, though a kernel thread sends them.
            Some(PageFaultResume | QueryMkey) => Self::General,
            _ if task::is_kernel_thread() => Self::Kernel,
            // A subnet manager reads and sets its own port in its process.
            Some(
                MadIfc
                | AccessReg
                | ModifyHcaVportContext
                | QueryHcaVportContext
                | QueryHcaVportGid
                | QueryHcaVportPkey,
            ) if task::is_network_admin() => Self::Kernel,
            _ => Self::General,
        }
    }

    /// The class's share of `count` slots, with one bit for each.
    fn mask(self, count: u32) -> u32 {
        let (pages, kernel) = (count - 1, count - 1 - count / 4);
        match self {
            Self::General => (1 << kernel) - 1,
            Self::Kernel => (1 << pages) - (1 << kernel),
            Self::Pages => 1 << pages,
        }
    }
}

struct Claims {
    /// One bit for each slot.
    free: u32,
    claimed_at: [Instant<Monotonic>; MAX_SLOTS],
    is_muted: bool,
}

#[pin_data]
pub(super) struct Slots {
    entries: Buffer,
    stride: usize,
    count: u32,
    /// Whether the card reports finished commands through an EQ.
    has_events: AtomicFlag,
    #[pin]
    claims: IrqLock<Claims>,
    /// Counts the free slots of each class.
    #[pin]
    permits: [Semaphore; SlotClass::ALL.len()],
    #[pin]
    finished: [Completion; MAX_SLOTS],
}

impl Slots {
    pub(super) fn new(
        pci: &PciDev,
        (count, stride): (u32, usize),
    ) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            entries: Buffer::new(pci, PAGE_SIZE)?,
            stride,
            has_events: AtomicFlag::new(false),
            claims <- new_irq_lock!(Claims {
                free: u32::MAX >> (u32::BITS - count),
                claimed_at: [Instant::now(); MAX_SLOTS],
                is_muted: false,
            }),
            permits <- pin_init::pin_init_array_from_fn(move |class| {
                Semaphore::new(SlotClass::ALL[class].mask(count).count_ones() as u16)
            }),
            finished <- pin_init::pin_init_array_from_fn(|_| Completion::new()),
            count,
        })
    }

    pub(super) fn address(&self) -> u64 {
        self.entries.address()
    }

    pub(super) fn use_events(&self, has_events: bool) {
        self.has_events.store(has_events, Relaxed);
    }

    /// Waits in line for a free slot. After [`Slots::wake_all`] it may fail early.
    pub(super) fn claim(&self, class: SlotClass, timeout: Delta) -> Result<CmdSlot<'_>> {
        use SlotClass::{General, Kernel};

        match class {
            Kernel if class.mask(self.count) == 0 => self.claim_in(General, timeout),
            Kernel => self
                .claim_in(General, Delta::ZERO)
                .or_else(|_| self.claim_in(class, timeout)),
            _ => self.claim_in(class, timeout),
        }
    }

    fn claim_in(&self, class: SlotClass, timeout: Delta) -> Result<CmdSlot<'_>> {
        let permits = &self.permits[class as usize];
        if !permits.down_timeout(timeout) {
            return Err(EBUSY);
        }
        let mut claims = self.claims.lock();
        let Some(index) = set_bits(claims.free & class.mask(self.count)).next() else {
            // The permit came from `wake_all`, and goes on to the next in line.
            permits.up();
            return Err(EIO);
        };
        claims.free &= !(1 << index);
        claims.claimed_at[index as usize] = Instant::now();
        Ok(CmdSlot { slots: self, index })
    }

    pub(super) fn wake(&self, mask: u32) {
        for index in set_bits(mask) {
            self.finished[index as usize].complete();
        }
    }

    pub(super) fn mute(&self) {
        self.claims.lock().is_muted = true;
    }

    /// Wakes all who wait for an answer or for a slot, once the card is dead.
    pub(super) fn wake_all(&self) {
        self.wake(u32::MAX);
        self.permits.iter().for_each(Semaphore::up);
    }

    /// Frees an [abandoned](CmdSlot::abandon) slot if its answer has come, and returns that.
    pub(super) fn recover(&self, index: u32) -> Option<CmdQueueEntry> {
        self.answer(index).inspect(|_| self.release(index))
    }

    pub(super) fn is_busy(&self) -> bool {
        self.claims.lock().free.count_ones() < self.count
    }

    /// Lists the slots that are in use, with their opcodes and ages.
    pub(super) fn in_flight(&self) -> impl Iterator<Item = (u32, u16, Delta)> + '_ {
        (0..self.count).filter_map(|index| {
            let claims = self.claims.lock();
            let entry = CmdQueueEntry(self.entries.read(self.offset(index)).ok()?);
            let opcode = MboxIn(entry.get(CmdQueueEntry::INPUT_INLINE)).get(MboxIn::OPCODE);
            let age = claims.claimed_at[index as usize].elapsed();
            (claims.free & (1 << index) == 0).then_some((index, opcode, age))
        })
    }

    fn release(&self, index: u32) {
        self.claims.lock().free |= 1 << index;
        for (class, permits) in SlotClass::ALL.iter().zip(&self.permits) {
            if class.mask(self.count) & (1 << index) != 0 {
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
        if CmdQueueEntry::is_hw_owned(self.entries.load_u8(ownership).ok()?) {
            return None;
        }
        dma_mb(Read);
        self.entries.read(offset).map(CmdQueueEntry).ok()
    }
}

fn set_bits(mut mask: u32) -> impl Iterator<Item = u32> {
    core::iter::from_fn(move || {
        let index = (mask != 0).then_some(mask.trailing_zeros())?;
        mask &= mask - 1;
        Some(index)
    })
}

/// A claimed slot. Dropping it frees it, so one that the card still owns must be abandoned.
pub(super) struct CmdSlot<'a> {
    slots: &'a Slots,
    index: u32,
}

impl CmdSlot<'_> {
    pub(super) fn send(&self, init_seg: &InitSeg, entry: &CmdQueueEntry) -> Result {
        let Self { slots, index } = *self;
        slots.finished[index as usize].clear();
        slots.entries.write(slots.offset(index), entry.as_bytes())?;
        let claims = slots.claims.lock();
        if !claims.is_muted {
            init_seg.ring_cmd_doorbell(index)?;
        }
        Ok(())
    }

    /// Sleeps until it is worth looking for the answer, after `waited` in vain.
    pub(super) fn pause(&self, waited: Delta) {
        if self.slots.has_events.load(Relaxed) {
            // Only the entry tells: an EQE can be lost, or be for the slot's last user.
            let _ = self.slots.finished[self.index as usize].wait_timeout(Delta::from_secs(1));
        } else {
            let micros = waited.as_micros_ceil() / 4;
            fsleep(Delta::from_micros(micros.clamp(20, 10_000)));
        }
    }

    /// The entry, once the card has given it back.
    pub(super) fn answer(&self) -> Option<CmdQueueEntry> {
        self.slots.answer(self.index)
    }

    pub(super) fn index(&self) -> u32 {
        self.index
    }

    /// Leaves the slot with the card, until [`Slots::recover`].
    pub(super) fn abandon(self) -> u32 {
        core::mem::ManuallyDrop::new(self).index
    }
}

impl Drop for CmdSlot<'_> {
    fn drop(&mut self) {
        self.slots.release(self.index);
    }
}
