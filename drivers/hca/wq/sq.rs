// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A send queue (SQ): which WQEs are in it, and its doorbell.

use crate::core::{Doorbells, Hca, WqBuffer};
use connectx::{
    wq::WqSize,
    wqe::{CtrlSeg, SqBuffer, WqeBuilder, DS, WQEBB},
    Layout,
};
use io::barrier::{dma_mb, Write};
use kernel::{prelude::*, sync::Arc};

pub(crate) type Wqe<'a> = WqeBuilder<'a, SqMemory>;

pub(crate) struct SqMemory {
    buffer: Arc<WqBuffer>,
    offset: usize,
    size: WqSize,
    /// Its size in bytes, less one.
    mask: usize,
}

impl SqBuffer for SqMemory {
    #[inline(always)]
    fn store(&self, index: usize, ds: &[u8; DS]) {
        let offset = self.offset.wrapping_add(index.wrapping_mul(DS) & self.mask);
        if let Ok(slot) = self.buffer.pages.slot(offset) {
            slot.write(ds);
        }
    }
}

pub(crate) struct SqSpec {
    pub(crate) qpn: u32,
    pub(crate) buffer: Arc<WqBuffer>,
    /// Where the SQ starts in the buffer, since an RQ comes first.
    pub(crate) offset: usize,
    pub(crate) size: WqSize,
    pub(crate) max_wqes: u32,
    /// The offset in the kernel's UAR at which it is rung.
    pub(crate) bfreg: usize,
}

/// A count of WQEs and of the WQEBBs that they take. Both wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    wqe: u32,
    wqebb: u16,
}

struct Outstanding<T> {
    token: T,
    /// None once the card has forgotten it.
    wqebbs: u16,
    /// How many of them belong to WQEs that were chained before the last.
    chained: u16,
    is_signaled: bool,
}

/// A WQE that has ended.
pub(crate) struct Retired<T> {
    pub(crate) token: T,
    /// The card has forgotten it in a reset of the QP, so no CQE is its own.
    pub(crate) was_abandoned: bool,
}

/// Keeps a `T` for each WQE, from posting to completion.
pub(crate) struct Sq<T> {
    memory: SqMemory,
    doorbells: Arc<Doorbells>,
    bfreg: usize,
    qpn: u32,
    max_wqes: u32,
    head: Position,
    tail: Position,
    /// Its length is a power of two.
    outstanding: KVVec<Option<Outstanding<T>>>,
    /// The start of the last WQE, if the card has yet to hear of it.
    unrung: Option<[u8; 8]>,
    /// The card is not running the SQ, so new WQEs are abandoned at once.
    is_held: bool,
}

impl<T> Sq<T> {
    pub(crate) fn new(hca: &Hca, spec: SqSpec) -> Result<Self> {
        let places = spec.max_wqes.next_power_of_two();
        let mut outstanding = KVVec::with_capacity(places as usize, GFP_KERNEL)?;
        (0..places).try_for_each(|_| outstanding.push(None, GFP_KERNEL))?;
        Ok(Self {
            memory: SqMemory {
                buffer: spec.buffer,
                offset: spec.offset,
                size: spec.size,
                mask: spec.size.bytes() - 1,
            },
            doorbells: hca.doorbells.clone(),
            bfreg: spec.bfreg,
            qpn: spec.qpn,
            max_wqes: spec.max_wqes,
            head: Position::default(),
            tail: Position::default(),
            outstanding,
            unrung: None,
            is_held: false,
        })
    }

    /// Adds a WQE, of which the card hears at [`Sq::ring`]. `build` writes all but the control
    /// segment, and returns that with the token. It may chain unsignalled WQEs before it, and all
    /// then count as one.
    #[inline]
    pub(crate) fn post(
        &mut self,
        build: impl FnOnce(&mut Wqe<'_>) -> Result<(CtrlSeg, T)>,
    ) -> Result {
        let (head, tail) = (self.head, self.tail);
        if head.wqe.wrapping_sub(tail.wqe) >= self.max_wqes {
            return Err(ENOMEM);
        }
        let used = usize::from(head.wqebb.wrapping_sub(tail.wqebb)) * WQEBB;
        let room = self.memory.size.bytes().saturating_sub(used);
        let mut wqe = Wqe::new(&self.memory, head.wqebb, room).map_err(|_| ENOMEM)?;
        let (ctrl, token) = build(&mut wqe)?;
        let (ctrl, wqebbs) = wqe.finish(ctrl.with(CtrlSeg::QPN, self.qpn));
        let chained = ctrl.get(CtrlSeg::WQE_INDEX).wrapping_sub(head.wqebb);
        let wqebbs = if self.is_held { 0 } else { chained + wqebbs };

        *self.place(head.wqe).ok_or(EIO)? = Some(Outstanding {
            token,
            wqebbs,
            chained,
            is_signaled: ctrl.get(CtrlSeg::CQ_UPDATE),
        });
        self.head = Position {
            wqe: head.wqe.wrapping_add(1),
            wqebb: head.wqebb.wrapping_add(wqebbs),
        };
        self.unrung = (!self.is_held).then_some(ctrl.get(CtrlSeg::DOORBELL));
        Ok(())
    }

    /// Rings one doorbell for all WQEs since the last.
    #[inline]
    pub(crate) fn ring(&mut self) {
        if let Some(ctrl) = self.unrung.take() {
            // The card may read the doorbell record at any time, and then the WQEs that it counts.
            dma_mb(Write);
            self.memory.buffer.set_db::<1>(self.head.wqebb.into());
            self.doorbells.ring_sq(self.bfreg, ctrl);
        }
    }

    #[inline]
    pub(crate) fn free_wqebbs(&self) -> u32 {
        let used = self.head.wqebb.wrapping_sub(self.tail.wqebb);
        self.memory.size.entries().saturating_sub(used.into())
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.tail.wqe == self.head.wqe
    }

    /// Retires the WQE that a CQE names, with the unsignalled ones before it. While there are
    /// abandoned ones, it retires the oldest of those instead.
    #[inline]
    pub(crate) fn complete(&mut self, wqe_counter: u16) -> Option<Retired<T>> {
        let position = match self.is_oldest_abandoned() {
            true => self.tail,
            false => self.find(wqe_counter)?,
        };
        self.retire(position)
    }

    /// Tells whether the next CQE could have this counter.
    pub(super) fn awaits(&mut self, wqe_counter: u16) -> bool {
        self.find(wqe_counter).is_some()
    }

    /// Tells whether this is the counter of a WQE that was chained before another.
    pub(super) fn is_chained(&mut self, wqe_counter: u16) -> bool {
        let mut position = self.tail;
        while let Some(next) = self.after(position) {
            let wqe = self.place(position.wqe).and_then(|place| place.as_ref());
            let chained = wqe.map_or(0, |wqe| wqe.chained.min(wqe.wqebbs));
            if wqe_counter.wrapping_sub(position.wqebb) < chained {
                return true;
            }
            position = next;
        }
        false
    }

    /// Retires the oldest WQE, if the card will never complete it.
    pub(super) fn retire_lost(&mut self, is_card_dead: bool) -> Option<Retired<T>> {
        let oldest = (is_card_dead || self.is_oldest_abandoned()).then_some(self.tail)?;
        self.retire(oldest)
    }

    /// Abandons all WQEs, and those that come before [`Sq::resume`]. The QP has been reset.
    pub(super) fn hold(&mut self) {
        for wqe in self.outstanding.iter_mut().flatten() {
            wqe.wqebbs = 0;
        }
        (self.head.wqebb, self.tail.wqebb, self.is_held) = (0, 0, true);
        self.memory.buffer.set_db::<1>(0);
    }

    pub(super) fn resume(&mut self) {
        self.is_held = false;
    }

    /// Forgets all WQEs. The QP has been reset.
    pub(crate) fn reset(&mut self) {
        (self.head, self.tail, self.is_held) = Default::default();
        self.memory.buffer.set_db::<1>(0);
    }

    #[inline]
    fn place(&mut self, wqe: u32) -> Option<&mut Option<Outstanding<T>>> {
        let index = wqe as usize & self.outstanding.len().wrapping_sub(1);
        self.outstanding.get_mut(index)
    }

    #[inline]
    fn after(&mut self, position: Position) -> Option<Position> {
        if position.wqe == self.head.wqe {
            return None;
        }
        let wqebbs = self.place(position.wqe)?.as_ref()?.wqebbs;
        Some(Position {
            wqe: position.wqe.wrapping_add(1),
            wqebb: position.wqebb.wrapping_add(wqebbs),
        })
    }

    /// Finds the WQE that starts at `wqebb`, unless a signalled one precedes it.
    #[inline]
    fn find(&mut self, wqebb: u16) -> Option<Position> {
        let mut position = self.tail;
        loop {
            let next = self.after(position)?;
            let wqe = self.place(position.wqe)?.as_ref()?;
            if wqe.wqebbs > 0 && position.wqebb.wrapping_add(wqe.chained) == wqebb {
                return Some(position);
            } else if wqe.wqebbs > 0 && wqe.is_signaled {
                return None;
            }
            position = next;
        }
    }

    #[inline]
    fn is_oldest_abandoned(&mut self) -> bool {
        let tail = self.tail;
        self.after(tail)
            .is_some_and(|next| next.wqebb == tail.wqebb)
    }

    /// Retires a WQE and all before it.
    #[inline]
    fn retire(&mut self, position: Position) -> Option<Retired<T>> {
        self.tail = self.after(position)?;
        let done = self.place(position.wqe)?.take()?;
        Some(Retired {
            token: done.token,
            was_abandoned: done.wqebbs == 0,
        })
    }
}
