// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Interrupts, and the two rings through which the device reports completions and events.

use super::{command::HANDLE_BITS, Backing, Device, Kind, Ring, Shape};
use io::{
    irq::{Handler, Vectors},
    pci,
    pci::Function,
    sync::{new_irq_lock, IrqLock},
    table::Table,
    work::Worker,
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use rdma::{
    provider::{CqEvents, PortEvents, QpHandle, SrqEvents},
    Event,
};

const EVENT_ENTRIES: u32 = 1 << 10;
const NOTICE_ENTRIES: u32 = 1 << 14;

pub(crate) enum Listener {
    Cq(CqEvents),
    Qp(QpHandle),
    Srq(SrqEvents),
}

#[pin_data]
pub(super) struct Events {
    /// Each entry is an event, and the handle or port that it is about.
    #[pin]
    events: IrqLock<Ring>,
    /// Each entry is the handle of a completion queue.
    #[pin]
    notices: IrqLock<Ring>,
    backings: [Backing; 2],
    #[pin]
    listeners: Table<Listener>,
    port: PortEvents,
}

fn key(kind: Kind, handle: u32) -> u32 {
    (kind as u32) << HANDLE_BITS | handle & ((1 << HANDLE_BITS) - 1)
}

fn ring_of<T>(pci: &pci::PciDev, entries: u32) -> Result<(Backing, Ring)> {
    let shape = Shape::of::<T>((entries, entries))?;
    let (backing, memory) = Backing::allocate(pci, PAGE_SIZE + shape.bytes())?;
    Ok((backing, Ring::second(memory, 0, shape)))
}

impl Listener {
    fn completed(&self) {
        if let Self::Cq(cq) = self {
            cq.completed();
        }
    }

    fn raise(&self, event: Event) {
        match self {
            Self::Cq(cq) => cq.failed(),
            Self::Qp(qp) => qp.raise(event),
            Self::Srq(srq) => srq.raise(event),
        }
    }
}

impl Events {
    pub(super) fn new(pci: &pci::PciDev, port: PortEvents) -> Result<Pin<KBox<Self>>> {
        let (first, events) = ring_of::<[u32; 2]>(pci, EVENT_ENTRIES)?;
        let (second, notices) = ring_of::<u32>(pci, NOTICE_ENTRIES)?;
        let init = pin_init!(Self {
            events <- new_irq_lock!(events),
            notices <- new_irq_lock!(notices),
            backings: [first, second],
            listeners <- Table::new(),
            port,
        });
        KBox::pin_init(init, GFP_KERNEL)
    }

    /// The rings, as the shared region names them.
    pub(super) fn locations(&self) -> [[u64; 2]; 2] {
        self.backings
            .each_ref()
            .map(|ring| [ring.pages.into(), ring.directory])
    }

    pub(super) fn add(&self, kind: Kind, handle: u32, listener: Listener) -> Result {
        self.listeners.insert(key(kind, handle), listener)
    }

    pub(super) fn remove(&self, kind: Kind, handle: u32) {
        self.listeners.remove(key(kind, handle));
    }

    pub(super) fn report_failure(&self) {
        self.port.raise(1, Event::DeviceFatal);
    }

    fn next_event(&self) -> Option<[u32; 2]> {
        self.events.lock().pop()
    }

    fn drain_events(&self) {
        use Event::*;
        for [code, subject] in (0..EVENT_ENTRIES).map_while(|_| self.next_event()) {
            let Some(event) = Event::from_raw(code) else {
                continue;
            };
            let kind = match event {
                CqErr => Kind::Cq,
                SrqErr | SrqLimitReached => Kind::Srq,
                QpFatal | QpReqErr | QpAccessErr | CommEst | SqDrained | PathMig | PathMigErr
                | QpLastWqeReached => Kind::Qp,
                _ => {
                    self.port.raise(1, event);
                    continue;
                }
            };
            self.listeners
                .with(key(kind, subject), |listener| listener.raise(event));
        }
    }

    /// Works in any context.
    pub(super) fn drain_notices(&self) {
        let waiting = self.notices.lock().len();
        let mut handles = (0..waiting)
            .map_while(|_| self.notices.lock().pop::<u32>())
            .peekable();
        while let Some(handle) = handles.next() {
            // One event, after the last of a run, stands for them all.
            if handles.peek() != Some(&handle) {
                self.listeners
                    .with(key(Kind::Cq, handle), Listener::completed);
            }
        }
        // A full ring may have turned notices away.
        if waiting == NOTICE_ENTRIES {
            self.listeners.for_each(|_, listener| listener.completed());
        }
    }
}

/// Keeps the device's handlers running.
pub(crate) struct Interrupts {
    _handlers: [Handler; 3],
    _sweeper: Option<Worker>,
}

impl Interrupts {
    pub(super) fn new(function: &Function<'_>, device: &Arc<Device>) -> Result<Self> {
        let vectors = Vectors::new(function, 3)?;
        let request = |index, name: &str, handle: fn(&Device)| {
            let (owner, address) = (device.clone(), device.pci.name());
            vectors.request(index, fmt!("pvrdma_{name}@pci:{address}"), move || {
                handle(&owner)
            })
        };
        Ok(Self {
            _handlers: [
                request(0, "reply", |device| device.answered.complete())?,
                request(1, "event", |device| device.events.drain_events())?,
                request(2, "completion", |device| device.events.drain_notices())?,
            ],
            _sweeper: device.quirks.start_sweeper(device)?,
        })
    }
}
