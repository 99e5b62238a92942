// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How a driver calls back into the users of its objects.
//!
//! A driver may keep these handles for as long as it likes. Once the object is gone they do
//! nothing. They work in any context, and may run the user's handler with interrupts off; that
//! handler may post, poll and arm, so hold no queue lock.

use crate::Event;
use io::sync::{new_irq_lock, IrqLock};
use io::work::{Queue, Work, Worker};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Full, Release},
        Arc,
    },
};

/// # Invariants
///
/// The pointer is null, or to an object that is ready for events and stays so while the lock is
/// held.
#[pin_data]
pub(crate) struct EventLink<C> {
    #[pin]
    target: IrqLock<LinkEnd<C>>,
    /// The core finishes setting up a CQ or a QP after it is created, so events wait for its first
    /// use.
    in_use: AtomicFlag,
}

struct LinkEnd<C> {
    raw: *mut C,
    /// The events, by bit, that came while `raw` was null.
    missed: u32,
}

// SAFETY: The core's objects take events on any CPU.
unsafe impl<C> Send for LinkEnd<C> {}

/// Cuts its link when dropped, after any handler that is running.
pub(crate) struct EventGuard<C>(pub(crate) Arc<EventLink<C>>);

impl<C> EventGuard<C> {
    /// # Safety
    ///
    /// `raw` must be null, or ready for events until the result is dropped.
    pub(crate) unsafe fn new(raw: *mut C) -> Result<Self> {
        let link = pin_init!(EventLink {
         target <- new_irq_lock!(LinkEnd { raw, missed: 0 }),
         in_use: AtomicFlag::new(false),
        });
        Ok(Self(Arc::pin_init(link, GFP_KERNEL)?))
    }

    pub(crate) fn start_use(&self) {
        self.0.in_use.store(true, Release);
    }

    pub(crate) fn cut(&self) {
        self.0.target.lock().raw = core::ptr::null_mut();
    }
}

impl<C> Drop for EventGuard<C> {
    fn drop(&mut self) {
        self.cut();
    }
}

impl<C> EventLink<C> {
    fn with(&self, deliver: impl FnOnce(*mut C)) {
        let target = self.target.lock();
        if !target.raw.is_null() {
            deliver(target.raw);
        }
    }
}

/// A CQ, QP or SRQ of the core's that has a handler for events.
pub(crate) trait EventTarget: Sized {
    /// The events that the handler takes.
    const EVENTS: &[Event];

    /// # Safety
    ///
    /// `raw` must be ready for events, and `event` one of [`Self::EVENTS`].
    unsafe fn deliver(raw: *mut Self, event: Event);
}

macro_rules! target {
    ($c:ident, $member:ident, $context:ident, $($event:ident)|*) => {
        impl EventTarget for sys::$c {
            const EVENTS: &[Event] = &[$(Event::$event),*];

            unsafe fn deliver(raw: *mut Self, event: Event) {
                // SAFETY: By the requirement.
                unsafe {
                    let (device, element) = ((*raw).device, sys::ib_event_element { $member: raw });
                    let mut event = sys::ib_event { device, element, event: event as u32 };
                    if let Some(handler) = (*raw).event_handler {
                        handler(&mut event, (*raw).$context);
                    }
                }
            }
        }
    };
}

target!(ib_cq, cq, cq_context, CqErr);
target!(ib_srq, srq, srq_context, SrqErr | SrqLimitReached);
// In the order in which they can happen.
target! {
    ib_qp, qp, qp_context,
    CommEst | PathMig | PathMigErr | SqDrained | QpReqErr | QpAccessErr
        | QpFatal | QpLastWqeReached
}

impl<C: EventTarget> EventLink<C> {
    fn raise(&self, event: Event) {
        if C::EVENTS.contains(&event) {
            // SAFETY: By the invariant.
            self.with(|raw| unsafe { C::deliver(raw, event) });
        }
    }
}

/// Reaches the user of a QP.
pub(crate) struct QpEvents {
    link: Arc<EventLink<sys::ib_qp>>,
    /// A ULP's handler may sleep, so its events wait here, by bit, for the work.
    deferred: Option<(Arc<Atomic<u32>>, Work)>,
}

/// Ends the events of a QP when dropped, after any handler that is running.
pub(crate) struct QpEventGuard {
    pub(crate) link: EventGuard<sys::ib_qp>,
    _worker: Option<Worker>,
}

impl QpEvents {
    /// # Safety
    ///
    /// `raw` must be ready for events from its first use until the guard is dropped.
    pub(crate) unsafe fn new(
        raw: *mut sys::ib_qp,
        may_sleep: bool,
    ) -> Result<(Self, QpEventGuard)> {
        // SAFETY: By the requirement; `raise` waits for the first use.
        let link = unsafe { EventGuard::new(raw) }?;
        let (mut deferred, mut worker) = (None, None);
        if may_sleep {
            let (pending, work) = (
                Arc::new(Atomic::new(0), GFP_KERNEL)?,
                Work::new(&Queue::system())?,
            );
            deferred = Some((pending.clone(), work.clone()));
            let link = link.0.clone();
            worker = Some(work.bind(move || {
                let (raw, due) = (link.target.lock().raw, pending.xchg(0, Full));
                for &event in sys::ib_qp::EVENTS {
                    if !raw.is_null() && due & bit(event) != 0 {
                        // SAFETY: The guard owns this handler, and waits for it when dropped.
                        unsafe { EventTarget::deliver(raw, event) };
                    }
                }
            })?);
        }
        Ok((
            Self {
                link: link.0.clone(),
                deferred,
            },
            QpEventGuard {
                link,
                _worker: worker,
            },
        ))
    }

    pub(crate) fn raise(&self, event: Event) {
        if !self.link.in_use.load(Acquire) {
            return;
        }
        let Some((pending, work)) = &self.deferred else {
            return self.link.raise(event);
        };
        let mut due = 0;
        while let Err(now) = pending.cmpxchg(due, due | bit(event), Full) {
            due = now;
        }
        work.schedule();
    }
}

fn bit(event: Event) -> u32 {
    1 << event as u32
}

/// Reaches the user of a CQ.
#[derive(Clone)]
pub struct CqEvents(pub(crate) Arc<EventLink<sys::ib_cq>>);

impl CqEvents {
    /// Says that the armed CQ has a CQE.
    pub fn completed(&self) {
        if !self.0.in_use.load(Acquire) {
            return;
        }
        // SAFETY: The CQ is ready for events.
        self.0.with(|raw| unsafe {
            if let Some(handler) = (*raw).comp_handler {
                handler(raw, (*raw).cq_context);
            }
        });
    }

    /// Says that the CQ has overrun or failed.
    pub fn failed(&self) {
        self.0.raise(Event::CqErr);
    }
}

/// Reaches the user of an SRQ.
#[derive(Clone)]
pub struct SrqEvents(pub(crate) Arc<EventLink<sys::ib_srq>>);

impl SrqEvents {
    /// Reports an event of the SRQ.
    pub fn raise(&self, event: Event) {
        self.0.raise(event);
    }
}

const PORT_EVENTS: [Event; 9] = {
    use Event::*;
    [
        PortErr,
        PortActive,
        LidChange,
        PkeyChange,
        GidChange,
        SmChange,
        ClientReregister,
        DeviceSpeedChange,
        DeviceFatal,
    ]
};

/// Reaches all users of a device.
#[derive(Clone)]
pub struct PortEvents(pub(crate) Arc<EventLink<sys::ib_device>>);

impl PortEvents {
    /// Reports an event of a port. For one of the whole device, name any port.
    pub fn raise(&self, port: u32, event: Event) {
        if !PORT_EVENTS.contains(&event) {
            return;
        }
        let mut target = self.0.target.lock();
        if target.raw.is_null() {
            target.missed |= bit(event);
        } else {
            // SAFETY: The device is ready for events.
            unsafe { dispatch(target.raw, port, event) };
        }
    }
}

impl EventGuard<sys::ib_device> {
    /// Starts delivery. The core may have filled its caches before the events that came so far,
    /// so every port gets those now.
    ///
    /// # Safety
    ///
    /// `raw` must be ready for events until this is cut.
    pub(crate) unsafe fn connect(&self, raw: *mut sys::ib_device) {
        let mut target = self.0.target.lock();
        target.raw = raw;
        let missed = core::mem::take(&mut target.missed);
        for event in PORT_EVENTS
            .into_iter()
            .filter(|&event| missed & bit(event) != 0)
        {
            // SAFETY: By the requirement.
            unsafe { (1..=(*raw).phys_port_cnt).for_each(|port| dispatch(raw, port, event)) };
        }
    }
}

/// # Safety
///
/// `device` must be ready for events.
unsafe fn dispatch(device: *mut sys::ib_device, port_num: u32, event: Event) {
    // SAFETY: The device is live. Handlers index their tables by the port, which is checked.
    unsafe {
        if (1..=(*device).phys_port_cnt).contains(&port_num) {
            let mut raw = sys::ib_event {
                device,
                event: event as u32,
                ..Default::default()
            };
            raw.element.port_num = port_num;
            sys::ib_dispatch_event(&raw);
        }
    }
}
