// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Takes each event to its subscribers. Finding them takes no lock.

use connectx::eqe::{PortEvent, QpEvent, SrqEvent};
use io::table::Table;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// What happened to a CQ.
#[derive(Clone, Copy)]
pub(crate) enum CqEvent {
    /// It was armed, and has a CQE.
    Completion,
    /// It has overflowed, or the card cannot write to it.
    Error,
    /// The card is dead. This comes again and again, since users may go on posting.
    CardDead,
}

/// What happened to the function.
#[derive(Clone, Copy)]
pub(crate) enum DeviceEvent {
    /// Concerns the port with this number.
    Port(u8, PortEvent),
    /// The card is dead: it will complete no more WQEs.
    Fatal,
}

/// A function needs so many firmware pages, or can spare them if the count is negative.
#[derive(Clone, Copy)]
pub(super) struct PageRequest {
    pub(super) function: u16,
    pub(super) count: i32,
}

/// Handles events. It may be called in a hard interrupt, and on several CPUs at once.
pub(crate) trait Handler<E>: Fn(E) + Send + Sync + 'static {}

impl<E, F: Fn(E) + Send + Sync + 'static> Handler<E> for F {}

/// The events of one type of object. Each goes to the owner of the object with that number.
pub(crate) struct ByNumber<E>(Arc<Table<KBox<dyn Handler<E>>>>);

impl<E: Copy + 'static> ByNumber<E> {
    fn new() -> Result<Self> {
        Arc::pin_init(Table::new(), GFP_KERNEL).map(Self)
    }

    pub(crate) fn subscribe(&self, number: u32, handler: impl Handler<E>) -> Result<Subscription> {
        self.0.insert(number, KBox::new(handler, GFP_KERNEL)?)?;
        let table = self.0.clone();
        Ok(Subscription { table, number })
    }

    /// An event for an object that has just gone is normal, and is dropped.
    #[inline]
    pub(super) fn notify(&self, number: u32, event: E) {
        self.0.with(number, |handler| handler(event));
    }

    pub(super) fn notify_all(&self, event: E) {
        self.0.for_each(|_, handler| handler(event));
    }
}

/// Events that go to any number of subscribers, in the order in which they subscribed.
pub(crate) struct Chain<E> {
    handlers: ByNumber<E>,
    subscribed: Atomic<u32>,
}

impl<E: Copy + 'static> Chain<E> {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            handlers: ByNumber::new()?,
            subscribed: Atomic::new(0),
        })
    }

    pub(crate) fn subscribe(&self, handler: impl Handler<E>) -> Result<Subscription> {
        let number = self.subscribed.fetch_add(1, Relaxed);
        self.handlers.subscribe(number, handler)
    }

    pub(super) fn notify(&self, event: E) {
        self.handlers.notify_all(event);
    }
}

trait Unsubscribe: Send + Sync {
    fn unsubscribe(&self, number: u32);
}

impl<T: Send + Sync> Unsubscribe for Table<T> {
    fn unsubscribe(&self, number: u32) {
        self.remove(number);
    }
}

/// Owns a handler. Dropping it sleeps until the handler is not running.
#[must_use = "dropping it removes the handler"]
pub(crate) struct Subscription {
    table: Arc<dyn Unsubscribe>,
    number: u32,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.table.unsubscribe(self.number);
    }
}

/// The events of one run of the firmware.
pub(crate) struct Notifier {
    pub(crate) cqs: ByNumber<CqEvent>,
    pub(crate) qps: ByNumber<QpEvent>,
    pub(crate) srqs: ByNumber<SrqEvent>,
    /// Page faults are waiting in their EQ.
    pub(crate) page_faults: Chain<()>,
    pub(super) drained_dcts: ByNumber<()>,
    /// This one is the [`CoreDev`](super::CoreDev)'s, so a subscription may span resets.
    pub(crate) device: Arc<Chain<DeviceEvent>>,
    pub(super) pages: Chain<PageRequest>,
}

impl Notifier {
    pub(super) fn new(device: Arc<Chain<DeviceEvent>>) -> Result<Arc<Self>> {
        let notifier = Self {
            cqs: ByNumber::new()?,
            qps: ByNumber::new()?,
            srqs: ByNumber::new()?,
            page_faults: Chain::new()?,
            drained_dcts: ByNumber::new()?,
            device,
            pages: Chain::new()?,
        };
        Ok(Arc::new(notifier, GFP_KERNEL)?)
    }
}
