// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Takes each event to whoever it concerns.

use super::{firmware::Firmware, pages::Pages};
use connectx::eqe::{Event, PortEvent, QpEvent, SrqEvent};
use io::{table::Table, warn_limited};
use kernel::{prelude::*, sync::Arc};

/// What happened to a CQ.
#[derive(Clone, Copy)]
pub(crate) enum CqEvent {
    /// It was armed, and has a completion.
    Completion,
    /// It has overflowed, or the card cannot write to it.
    Error,
    /// The card is dead. This comes again and again, since users may go on posting.
    CardDead,
}

/// What happened to the card.
#[derive(Clone, Copy)]
pub(crate) enum DeviceEvent {
    /// Concerns the port with this number.
    Port(u8, PortEvent),
    /// The card is dead: it will complete no more work.
    Fatal,
}

/// The handlers of one kind of event, by the number of the object.
struct Routes<E>(Arc<Table<KBox<dyn Handler<E>>>>);

impl<E: 'static> Routes<E> {
    fn new() -> Result<Self> {
        Arc::pin_init(Table::new(), GFP_KERNEL).map(Self)
    }

    fn add(&self, number: u32, handler: impl Handler<E>) -> Result<Subscription> {
        self.0.insert(number, KBox::new(handler, GFP_KERNEL)?)?;
        let table = self.0.clone();
        Ok(Subscription { table, number })
    }

    /// An event for an object that has just gone is normal, and is dropped.
    #[inline]
    fn deliver(&self, number: u32, event: E) {
        self.0.with(number, |handler| handler(event));
    }
}

/// Handles events. It may be called in a hard interrupt, and on several CPUs at once.
pub(crate) trait Handler<E>: Fn(E) + Send + Sync + 'static {}

impl<E, F: Fn(E) + Send + Sync + 'static> Handler<E> for F {}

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

/// The subscriptions of one card. Each object, and the card, can have one.
pub(crate) struct Events {
    pub(super) firmware: Arc<Firmware>,
    cqs: Routes<CqEvent>,
    qps: Routes<QpEvent>,
    srqs: Routes<SrqEvent>,
    device: Routes<DeviceEvent>,
}

impl Events {
    pub(super) fn new(firmware: &Arc<Firmware>) -> Result<Arc<Self>> {
        let events = Self {
            firmware: firmware.clone(),
            cqs: Routes::new()?,
            qps: Routes::new()?,
            srqs: Routes::new()?,
            device: Routes::new()?,
        };
        Ok(Arc::new(events, GFP_KERNEL)?)
    }

    /// Subscribes to the completions and errors of a CQ.
    pub(crate) fn on_cq(&self, cq: u32, handler: impl Handler<CqEvent>) -> Result<Subscription> {
        self.cqs.add(cq, handler)
    }

    /// Subscribes to the events of a QP.
    pub(crate) fn on_qp(&self, qp: u32, handler: impl Handler<QpEvent>) -> Result<Subscription> {
        self.qps.add(qp, handler)
    }

    /// Subscribes to the events of an SRQ.
    pub(crate) fn on_srq(&self, srq: u32, handler: impl Handler<SrqEvent>) -> Result<Subscription> {
        self.srqs.add(srq, handler)
    }

    /// Subscribes to the events of the ports, and to the card's death.
    pub(crate) fn on_device(&self, handler: impl Handler<DeviceEvent>) -> Result<Subscription> {
        self.device.add(0, handler)
    }

    pub(super) fn announce_death(&self) {
        self.device.deliver(0, DeviceEvent::Fatal);
    }

    pub(super) fn remind_cqs_of_death(&self) {
        self.cqs.0.for_each(|_, handler| handler(CqEvent::CardDead));
    }

    /// Only the queue for page requests has `pages`.
    #[inline]
    pub(super) fn dispatch(&self, event: Event, pages: Option<&Pages>) {
        match event {
            Event::Comp(cq) => self.cqs.deliver(cq, CqEvent::Completion),
            Event::CqError(cq, syndrome) => {
                let device = self.firmware.device();
                warn_limited!(device, "CQ {:#x} failed: syndrome {:#x}\n", cq, syndrome);
                self.cqs.deliver(cq, CqEvent::Error);
            }
            Event::Qp(qp, event) => self.qps.deliver(qp, event),
            Event::Srq(srq, event) => self.srqs.deliver(srq, event),
            Event::PortChange(port, event) => {
                self.device.deliver(0, DeviceEvent::Port(port, event))
            }
            Event::Cmd(slots) => self.firmware.queue.wake(slots),
            Event::PageRequest(function, count) => {
                if let Some(pages) = pages {
                    pages.request(function, count);
                }
            }
        }
    }
}
