// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Takes the events of an object, or of the ports, to the channels that have subscribed to them.

use crate::core::{CqEvent, DeviceEvent, Hca, Subscription};
use connectx::{
    devx::Target,
    eqe::{self, Eqe, Event, QpEvent, SrqEvent},
    Layout,
};
use io::table::Table;
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::uverbs::{EventFile, Eventfd, Notice};

/// The most for one object, or for the ports in one ucontext. An interrupt handler visits each.
const MAX_LISTENERS: u32 = 64;

/// How a listener hears of an event.
pub(super) enum Delivery {
    Eventfd(Eventfd),
    /// By its cookie alone.
    Notice(Notice),
    /// By this cookie, and an EQE.
    Eqe(u64),
}

pub(super) struct Listener {
    /// One bit for each type of event.
    pub(super) types: u64,
    pub(super) channel: Arc<EventFile>,
    pub(super) delivery: Delivery,
}

impl Listener {
    fn hear(&self, eqe: &Eqe) {
        if self.types & (1 << eqe.get(Eqe::TYPE)) == 0 {
            return;
        }
        match &self.delivery {
            Delivery::Eventfd(_) if self.channel.is_closed() => {}
            Delivery::Eventfd(eventfd) => eventfd.signal(),
            Delivery::Notice(notice) => notice.raise(),
            Delivery::Eqe(cookie) => {
                let mut bytes = [0; size_of::<u64>() + Eqe::SIZE];
                let (head, tail) = bytes.split_at_mut(size_of::<u64>());
                head.copy_from_slice(&cookie.to_ne_bytes());
                tail.copy_from_slice(&eqe.0);
                self.channel.post(&bytes);
            }
        }
    }
}

#[pin_data]
struct Listeners {
    #[pin]
    table: Table<Listener>,
    /// Held to change the table.
    #[pin]
    changing: Mutex<()>,
}

impl Listeners {
    fn tell(&self, event: Event) {
        if let Some(eqe) = Eqe::encode(event) {
            self.table.for_each(|_, listener| listener.hear(&eqe));
        }
    }
}

/// Drop it before its object, whose number is then free.
pub(super) struct Events {
    _subscription: Subscription,
    listeners: Arc<Listeners>,
    /// One bit for each type of event that can come.
    types: u64,
}

impl Events {
    fn new(
        types: u64,
        subscribe: impl FnOnce(Arc<Listeners>) -> Result<Subscription>,
    ) -> Result<Self> {
        let listeners = pin_init!(Listeners {
            table <- Table::new(),
            changing <- new_mutex!(()),
        });
        let listeners = Arc::pin_init(listeners, GFP_KERNEL)?;
        Ok(Self {
            _subscription: subscribe(listeners.clone())?,
            listeners,
            types,
        })
    }

    /// Starts to follow an object, if it has events.
    pub(super) fn of(hca: &Hca, target: Target) -> Result<Option<Self>> {
        let notifier = &hca.notifier;
        match target {
            Target::Cq(cqn) => Self::new(eqe::CQ_MASK, |all| {
                notifier.cqs.subscribe(cqn, move |event| match event {
                    CqEvent::Completion => all.tell(Event::Comp(cqn)),
                    CqEvent::Error => all.tell(Event::CqError(cqn, 0)),
                    CqEvent::CardDead => {}
                })
            }),
            Target::Qp(qpn, ..) => Self::new(QpEvent::MASK, |all| {
                (notifier.qps).subscribe(qpn, move |event| all.tell(Event::Qp(qpn, event)))
            }),
            Target::Rmp(srqn) | Target::Xrq(srqn) => Self::new(SrqEvent::MASK, |all| {
                (notifier.srqs).subscribe(srqn, move |event| all.tell(Event::Srq(srqn, event)))
            }),
            _ => return Ok(None),
        }
        .map(Some)
    }

    pub(super) fn add(&self, listener: Listener) -> Result {
        if listener.types & !self.types != 0 {
            return Err(EINVAL);
        }
        let (table, _changing) = (&self.listeners.table, self.listeners.changing.lock());
        let is_free = |&place: &u32| table.with(place, |it| it.channel.is_closed()) != Some(false);
        let place = (0..MAX_LISTENERS).find(is_free).ok_or(ENOMEM)?;
        table.remove(place);
        table.insert(place, listener)
    }
}

/// The events of the ports, which a ucontext follows only once it has asked for them.
pub(super) struct PortEvents(Pin<KBox<Mutex<Option<Events>>>>);

impl PortEvents {
    pub(super) fn new() -> Result<Self> {
        KBox::pin_init(new_mutex!(None), GFP_KERNEL).map(Self)
    }

    pub(super) fn add(&self, hca: &Hca, listener: Listener) -> Result {
        let subscribe = |all: Arc<Listeners>| {
            hca.notifier.device.subscribe(move |event| {
                if let DeviceEvent::Port(port, event) = event {
                    all.tell(Event::PortChange(port, event));
                }
            })
        };
        match &mut *self.0.lock() {
            Some(events) => events,
            none => none.insert(Events::new(eqe::PORT_CHANGE_MASK, subscribe)?),
        }
        .add(listener)
    }
}
