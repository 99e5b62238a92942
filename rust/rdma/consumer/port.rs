// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Ports, their P_Key and GID tables, and their events.

use super::{events::PendingEvents, Events, IbDevice};
use crate::{Event, Gid, PortAttr, PortState};
use io::work::Work;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    types::Opaque,
};

/// An InfiniBand port.
///
/// # Invariants
///
/// `device` has a port with this number.
#[derive(Clone)]
pub struct Port {
    pub(super) device: IbDevice,
    pub(super) number: u32,
}

impl Port {
    /// The ports of `device` whose link layer is InfiniBand.
    pub fn all_infiniband(device: &IbDevice) -> impl Iterator<Item = Self> + '_ {
        let raw = device.as_raw();
        // SAFETY: The device is registered, and the ports are its own.
        unsafe { sys::rs_client_first_port(raw)..=sys::rs_client_last_port(raw) }
            // SAFETY: As above.
            .filter(move |&port| unsafe {
                sys::rs_client_protocol_ib(raw, port) && !sys::rs_client_is_opa(raw, port)
            })
            .map(|number| Self {
                device: device.clone(),
                number,
            })
    }
    /// The device.
    pub fn device(&self) -> &IbDevice {
        &self.device
    }

    /// The port's number, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Asks the provider for the port's attributes. Sleeps.
    pub fn query_port(&self) -> Result<PortAttr> {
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
    pub fn query_pkey(&self, index: u16) -> Result<u16> {
        let mut pkey = 0;
        // SAFETY: By the invariant. The callee checks the index.
        to_result(unsafe {
            sys::ib_get_cached_pkey(self.device.as_raw(), self.number, index.into(), &mut pkey)
        })?;
        Ok(pkey)
    }

    /// Finds the index of a P_Key, as a full member if possible.
    pub fn find_pkey(&self, pkey: u16) -> Option<u16> {
        let mut index = 0;
        // SAFETY: By the invariant.
        (unsafe { sys::ib_find_cached_pkey(self.device.as_raw(), self.number, pkey, &mut index) }
            == 0)
            .then_some(index)
    }

    /// Reads the GID table.
    pub fn query_gid(&self, index: u8) -> Result<Gid> {
        let mut raw = sys::ib_gid::default();
        // SAFETY: By the invariant. The callee checks the index.
        to_result(unsafe {
            sys::rdma_query_gid(self.device.as_raw(), self.number, index.into(), &mut raw)
        })?;
        Ok(Gid::from_raw(&raw))
    }

    /// Finds the index of a GID.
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
    pub fn register_event_handler(&self, work: &Work) -> Result<PortEventHandler> {
        let raw = Opaque::new(sys::ib_event_handler {
            device: self.device.as_raw(),
            handler: Some(EventHandler::handle),
            ..Default::default()
        });
        let handler = KBox::new(
            EventHandler {
                raw,
                port: self.clone(),
                pending: PendingEvents::new(work)?,
            },
            GFP_KERNEL,
        )?;
        // SAFETY: The box keeps the handler in place until `drop` unregisters it.
        unsafe { sys::ib_register_event_handler(handler.raw.get()) };
        Ok(PortEventHandler(handler))
    }
}

#[repr(C)]
struct EventHandler {
    raw: Opaque<sys::ib_event_handler>,
    port: Port,
    pending: PendingEvents,
}

impl EventHandler {
    /// # Safety
    ///
    /// Only the core may call this, with the handler of an `EventHandler`.
    unsafe extern "C" fn handle(raw: *mut sys::ib_event_handler, event: *mut sys::ib_event) {
        // SAFETY: The caller's promise. An event for a handler names a port or nothing.
        let (handler, kind, port) = unsafe {
            (
                &*raw.cast::<Self>(),
                (*event).event,
                (*event).element.port_num,
            )
        };
        if port == handler.port.number || kind == Event::DeviceFatal as u32 {
            handler.pending.add(kind);
        }
    }
}

/// A registered handler of a port's events.
pub struct PortEventHandler(KBox<EventHandler>);

// SAFETY: The core locks the handler, and the rest is `Send` and `Sync`.
unsafe impl Send for PortEventHandler {}

impl PortEventHandler {
    /// The events since the last call. The port's tables already reflect them.
    pub fn take_events(&self) -> Events {
        self.0.pending.take()
    }
}

impl Drop for PortEventHandler {
    fn drop(&mut self) {
        // SAFETY: It is registered. The callee waits for a running handler.
        unsafe { sys::ib_unregister_event_handler(self.0.raw.get()) }
    }
}
