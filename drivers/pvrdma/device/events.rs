// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Interrupts, and the two rings through which the device reports completions and events.

use super::{
    formats::{ObjectType, HANDLE_BITS},
    PageDir, PvrdmaDev, Ring, RingSize,
};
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

const ASYNC_RING_ENTRIES: u32 = 1 << 10;
const CQ_RING_ENTRIES: u32 = 1 << 14;

pub(crate) enum Listener {
    Cq(CqEvents),
    Qp(QpHandle),
    Srq(SrqEvents),
}

#[pin_data]
pub(super) struct Events {
    /// Each entry is an event, and the handle or port that it is about.
    #[pin]
    async_ring: IrqLock<Ring>,
    /// Each entry is the handle of a CQ.
    #[pin]
    cq_ring: IrqLock<Ring>,
    page_dirs: [PageDir; 2],
    #[pin]
    listeners: Table<Listener>,
    port: PortEvents,
}

fn key(kind: ObjectType, handle: u32) -> u32 {
    (kind as u32) << HANDLE_BITS | handle & ((1 << HANDLE_BITS) - 1)
}

fn ring_of<T>(pci: &pci::PciDev, entries: u32) -> Result<(PageDir, Ring)> {
    let ring_size = RingSize::of::<T>((entries, entries))?;
    let (page_dir, memory) = PageDir::allocate(pci, PAGE_SIZE + ring_size.bytes())?;
    Ok((page_dir, Ring::second(memory, 0, ring_size)))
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
        let (first, async_ring) = ring_of::<[u32; 2]>(pci, ASYNC_RING_ENTRIES)?;
        let (second, cq_ring) = ring_of::<u32>(pci, CQ_RING_ENTRIES)?;
        let init = pin_init!(Self {
            async_ring <- new_irq_lock!(async_ring),
            cq_ring <- new_irq_lock!(cq_ring),
            page_dirs: [first, second],
            listeners <- Table::new(),
            port,
        });
        KBox::pin_init(init, GFP_KERNEL)
    }

    /// The rings, as the DSR names them.
    pub(super) fn locations(&self) -> [[u64; 2]; 2] {
        self.page_dirs
            .each_ref()
            .map(|ring| [ring.pages.into(), ring.pdir_dma])
    }

    pub(super) fn add(&self, kind: ObjectType, handle: u32, listener: Listener) -> Result {
        self.listeners.insert(key(kind, handle), listener)
    }

    pub(super) fn remove(&self, kind: ObjectType, handle: u32) {
        self.listeners.remove(key(kind, handle));
    }

    pub(super) fn report_failure(&self) {
        self.port.raise(1, Event::DeviceFatal);
    }

    fn next_event(&self) -> Option<[u32; 2]> {
        self.async_ring.lock().pop()
    }

    fn drain_async_ring(&self) {
        use Event::*;
        for [code, subject] in (0..ASYNC_RING_ENTRIES).map_while(|_| self.next_event()) {
            let Some(event) = Event::from_raw(code) else {
                continue;
            };
            let kind = match event {
                CqErr => ObjectType::Cq,
                SrqErr | SrqLimitReached => ObjectType::Srq,
                QpFatal | QpReqErr | QpAccessErr | CommEst | SqDrained | PathMig | PathMigErr
                | QpLastWqeReached => ObjectType::Qp,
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
    pub(super) fn drain_cq_ring(&self) {
        let waiting = self.cq_ring.lock().len();
        let mut handles = (0..waiting)
            .map_while(|_| self.cq_ring.lock().pop::<u32>())
            .peekable();
        while let Some(handle) = handles.next() {
            // One event, after the last of a run, stands for them all.
            if handles.peek() != Some(&handle) {
                self.listeners
                    .with(key(ObjectType::Cq, handle), Listener::completed);
            }
        }
        // A full ring may have turned notifications away.
        if waiting == CQ_RING_ENTRIES {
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
    pub(super) fn new(function: &Function<'_>, device: &Arc<PvrdmaDev>) -> Result<Self> {
        let vectors = Vectors::new(function, 3)?;
        let request = |index, name: &str, handle: fn(&PvrdmaDev)| {
            let (owner, address) = (device.clone(), device.pci.name());
            vectors.request(index, fmt!("pvrdma_{name}@pci:{address}"), move || {
                handle(&owner)
            })
        };
        Ok(Self {
            _handlers: [
                request(0, "reply", |device| device.answered.complete())?,
                request(1, "event", |device| device.events.drain_async_ring())?,
                request(2, "completion", |device| device.events.drain_cq_ring())?,
            ],
            _sweeper: device.quirks.start_sweeper(device)?,
        })
    }
}
