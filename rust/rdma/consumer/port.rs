// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Ports, their tables and their events.

use super::Device;
use crate::{Event, Gid, PortAttr, PortState};
use io::{module::Hold, work::Work};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::atomic::{Atomic, Full, Relaxed},
    types::Opaque,
};

/// An InfiniBand port.
///
/// # Invariants
///
/// `device` has a port with this number.
#[derive(Clone)]
pub struct Port {
    pub(super) device: Device,
    pub(super) number: u32,
}

impl Port {
    /// The device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The port's number, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Asks the hardware for the port's state. Sleeps.
    pub fn query(&self) -> Result<PortAttr> {
        let mut raw = sys::ib_port_attr::default();
        // SAFETY: By the invariant.
        to_result(unsafe { sys::ib_query_port(self.device.as_raw(), self.number, &mut raw) })?;
        Ok(PortAttr::from_raw(&raw))
    }

    /// The data rate in Mb/s that `attributes` stand for, if the link is up.
    pub fn rate(attributes: &PortAttr) -> Option<u32> {
        let mut raw = sys::ib_port_attr::default();
        attributes.fill(&mut raw);
        let mut speed = sys::ib_port_speed_info::default();
        // SAFETY: It reads the one and writes the other.
        let known = unsafe { sys::ib_port_attr_to_speed_info(&mut raw, &mut speed) } == 0;
        (known && attributes.state != PortState::Down)
            .then(|| (speed.rate as u32).saturating_mul(100))
    }

    /// Reads the P_Key table.
    pub fn pkey(&self, index: u16) -> Result<u16> {
        let mut pkey = 0;
        // SAFETY: By the invariant. The callee checks the index.
        to_result(unsafe {
            sys::ib_get_cached_pkey(self.device.as_raw(), self.number, index.into(), &mut pkey)
        })?;
        Ok(pkey)
    }

    /// Finds a partition in the P_Key table, as a full member if possible.
    pub fn find_pkey(&self, pkey: u16) -> Option<u16> {
        let mut index = 0;
        // SAFETY: By the invariant.
        (unsafe { sys::ib_find_cached_pkey(self.device.as_raw(), self.number, pkey, &mut index) }
            == 0)
            .then_some(index)
    }

    /// Reads the GID table.
    pub fn gid(&self, index: u8) -> Result<Gid> {
        let mut raw = sys::ib_gid::default();
        // SAFETY: By the invariant. The callee checks the index.
        to_result(unsafe {
            sys::rdma_query_gid(self.device.as_raw(), self.number, index.into(), &mut raw)
        })?;
        Ok(Gid::from_raw(&raw))
    }

    /// Finds a GID in the table.
    pub fn find_gid(&self, gid: Gid) -> Option<u8> {
        let kind = sys::ib_gid_type_IB_GID_TYPE_IB;
        // SAFETY: By the invariant. The entry is read while this holds a reference to it.
        unsafe {
            let entry = sys::rdma_find_gid_by_port(
                self.device.as_raw(),
                &gid.to_raw(),
                kind,
                self.number,
                core::ptr::null_mut(),
            );
            let entry = from_err_ptr(entry.cast_mut()).ok()?;
            let index = (*entry).index;
            sys::rdma_put_gid_attr(entry);
            index.try_into().ok()
        }
    }

    /// Schedules `work` for each event of this port or of the whole device. Sleeps.
    pub fn watch(&self, work: &Work) -> Result<PortWatch> {
        let raw = Opaque::new(sys::ib_event_handler {
            device: self.device.as_raw(),
            handler: Some(Watcher::handle),
            ..Default::default()
        });
        let watcher = KBox::new(
            Watcher {
                raw,
                port: self.clone(),
                inbox: Inbox::new(work)?,
            },
            GFP_KERNEL,
        )?;
        // SAFETY: The box keeps the handler in place until `drop` unregisters it.
        unsafe { sys::ib_register_event_handler(watcher.raw.get()) };
        Ok(PortWatch(watcher))
    }
}

/// A set of events.
#[derive(Clone, Copy, Default)]
pub struct Events(u32);

impl Events {
    /// Tells whether there are none.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Tells whether any of `events` is in the set.
    pub fn any(self, events: &[Event]) -> bool {
        events
            .iter()
            .any(|&event| self.0 & (1 << event as u32) != 0)
    }
}

/// Collects events for a work to look at.
pub(super) struct Inbox {
    events: Atomic<u32>,
    work: Work,
    /// For the event handler, which stays if its QP cannot be destroyed.
    _module: Hold,
}

impl Inbox {
    pub(super) fn new(work: &Work) -> Result<Self> {
        Ok(Self {
            events: Atomic::new(0),
            work: work.clone(),
            _module: Hold::new()?,
        })
    }

    pub(super) fn add(&self, event: sys::ib_event_type) {
        let bit = 1u32.checked_shl(event).unwrap_or(0);
        let mut seen = self.events.load(Relaxed);
        while let Err(now) = self.events.cmpxchg(seen, seen | bit, Full) {
            seen = now;
        }
        self.work.schedule();
    }

    pub(super) fn take(&self) -> Events {
        Events(self.events.xchg(0, Full))
    }
}

#[repr(C)]
struct Watcher {
    raw: Opaque<sys::ib_event_handler>,
    port: Port,
    inbox: Inbox,
}

impl Watcher {
    /// # Safety
    ///
    /// Only the core may call this, with the handler of a `Watcher`.
    unsafe extern "C" fn handle(raw: *mut sys::ib_event_handler, event: *mut sys::ib_event) {
        // SAFETY: The caller's promise. An event for a handler names a port or nothing.
        let (watcher, kind, port) = unsafe {
            (
                &*raw.cast::<Self>(),
                (*event).event,
                (*event).element.port_num,
            )
        };
        if port == watcher.port.number || kind == Event::DeviceFatal as u32 {
            watcher.inbox.add(kind);
        }
    }
}

/// A subscription to a port's events.
pub struct PortWatch(KBox<Watcher>);

// SAFETY: The core locks the handler, and the rest is `Send` and `Sync`.
unsafe impl Send for PortWatch {}

impl PortWatch {
    /// The events since the last call. The port's tables already reflect them.
    pub fn take_events(&self) -> Events {
        self.0.inbox.take()
    }
}

impl Drop for PortWatch {
    fn drop(&mut self) {
        // SAFETY: It is registered. The callee waits for a running handler.
        unsafe { sys::ib_unregister_event_handler(self.0.raw.get()) }
    }
}
