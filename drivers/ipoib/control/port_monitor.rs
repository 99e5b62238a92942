// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The control work: following the port's state and events while the interface is up.

use super::{
    broadcast::BroadcastLink,
    pass::{is_subnet_change, Endpoint, Pacer, Pass},
};
use crate::{
    counters::Counter,
    interface::IpoibDevice,
    napi,
    protocol::{
        carrier::{Capacity, NoCarrier},
        retry::{Millis, Retry},
        text,
    },
    resources::Resources,
    works::WorkFlag,
};
use io::work::Worker;
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use netdev::EnabledNapi;
use rdma::{
    consumer::{Port, PortEventHandler},
    Event, Gid, PortState,
};

/// How often a port that is not ready is queried again, in case an event was lost.
const REQUERY: Millis = 5_000;
/// A link that has lasted this long is restarted at once when it fails.
const STABLE: Millis = 30_000;
/// How often the hardware address is announced after a reset, a second apart. The LID or the QPN
/// may have changed.
const ANNOUNCEMENTS: u8 = 3;
const PHYSICAL_STATE_DISABLED: u8 = 3;

/// The state of the control work.
pub(crate) struct PortMonitor {
    link: Option<BroadcastLink>,
    port_events: PortEventHandler,
    _napi: KVec<EnabledNapi>,
    /// When to look at the port without an event. There is none while there is a link.
    next_query: Option<Millis>,
    /// Spaces out the attempts after device errors.
    restart: Retry,
    last_failure: Millis,
    announcements_left: u8,
    device: ARef<IpoibDevice>,
}

fn failed(error: Error) -> NoCarrier {
    NoCarrier::Failed {
        errno: error.to_errno(),
    }
}

impl PortMonitor {
    /// Starts the control work. Its first pass is for the caller to schedule.
    pub(crate) fn start(
        device: &IpoibDevice,
        resources: Arc<Resources>,
        was_reset: bool,
    ) -> Result<Worker> {
        let mut monitor = Self::new(device, &resources, was_reset)?;
        let (mut pacer, held) = (Pacer::new(resources), device.hold());
        let run = move || pacer.run(&held, &held.data().works.control, |pass| monitor.step(pass));
        device.data().works.control.bind(run)
    }

    fn new(device: &IpoibDevice, resources: &Arc<Resources>, was_reset: bool) -> Result<Self> {
        let interface = device.data();
        let napi = napi::enable_all(device, resources)?;
        Ok(Self {
            link: None,
            port_events: resources
                .port
                .register_event_handler(&interface.works.control)?,
            _napi: napi,
            next_query: Some(0),
            restart: Retry::default(),
            last_failure: 0,
            announcements_left: if was_reset { ANNOUNCEMENTS } else { 0 },
            device: device.hold(),
        })
    }

    fn step(&mut self, pass: &mut Pass<'_>) {
        let (interface, events) = (pass.interface(), self.port_events.take_events());
        pass.subnet_changed = is_subnet_change(events);
        if interface.works.take(WorkFlag::Resized)
            | events.any(&[Event::PortErr, Event::DeviceFatal])
        {
            self.drop_link(NoCarrier::Joining);
        }
        if (pass.resources.ud.as_ref()).is_some_and(|ud| ud.take_error()) && self.link.is_some() {
            self.fail(pass, EIO);
        }
        let is_query_due = self.next_query.is_some_and(|time| pass.clock.reached(time));
        if !events.is_empty() || (is_query_due && self.restart.is_due(&mut pass.clock)) {
            self.follow_port(pass);
        }
        match self.link.as_mut().map(|link| link.step(pass)) {
            Some(Ok(reason)) => self.report(reason),
            Some(Err(error)) => self.fail(pass, error),
            None => (),
        }
        if pass.is_tick && self.announcements_left > 0 && pass.device.has_carrier() {
            self.announcements_left -= 1;
            interface.update(|settings| settings.wants_announcement = true);
            pass.device.schedule_work();
        }
    }

    fn report(&self, reason: Option<NoCarrier>) {
        if self
            .device
            .data()
            .update(|settings| core::mem::replace(&mut settings.reason, reason))
            != reason
        {
            self.device.schedule_work();
        }
    }

    fn drop_link(&mut self, reason: NoCarrier) {
        if self.link.is_some() {
            self.report(Some(reason));
        }
        (self.link, self.next_query) = (None, Some(0));
    }

    fn fail(&mut self, pass: &mut Pass<'_>, error: Error) {
        pass.interface().counters.add(Counter::Restarts, 1);
        self.drop_link(failed(error));
        if pass.clock.now() - core::mem::replace(&mut self.last_failure, pass.clock.now()) >= STABLE
        {
            self.restart = Retry::default();
        }
        self.restart.fail(&mut pass.clock);
    }

    /// Makes the link match the port.
    fn follow_port(&mut self, pass: &mut Pass<'_>) {
        let current = self.link.as_ref().map(|link| link.endpoint);
        match self.query_endpoint(pass) {
            Ok(endpoint) if current == Some(endpoint) => (),
            Ok(endpoint) => {
                self.drop_link(NoCarrier::Joining);
                (self.link, self.next_query) = (Some(BroadcastLink::new(endpoint)), None);
            }
            Err(reason) => {
                self.report(Some(reason));
                (self.link, self.next_query) = (None, Some(pass.clock.now() + REQUERY));
            }
        }
    }

    fn query_endpoint(&self, pass: &Pass<'_>) -> Result<Endpoint, NoCarrier> {
        let (interface, port) = (pass.interface(), pass.port());
        let attributes = port.query_port().map_err(failed)?;
        match attributes.state {
            PortState::Down if attributes.phys_state == PHYSICAL_STATE_DISABLED => {
                return Err(NoCarrier::PortDisabled)
            }
            PortState::Down => return Err(NoCarrier::Cable),
            PortState::Init | PortState::Armed => return Err(NoCarrier::PortNotConfigured),
            PortState::Active | PortState::ActiveDefer => (),
        }
        // A parent interface has whichever P_Key comes first in the port's table.
        let first = port
            .query_pkey(0)
            .ok()
            .and_then(text::full_pkey)
            .filter(|_| interface.parent().is_none());
        let port_gid = port.query_gid(0).map_err(failed)?.0;
        let settings = interface.update(|settings| {
            (settings.pkey, settings.port_gid) = (first.unwrap_or(settings.pkey), port_gid);
            *settings
        });
        Ok(Endpoint {
            own: settings.address().destination,
            gid_index: port
                .find_gid(Gid(settings.gid()))
                .ok_or(NoCarrier::GidAbsent)?,
            lid: attributes.lid,
            domain: settings.domain(),
            pkey_index: port
                .find_pkey(settings.pkey)
                .ok_or(NoCarrier::PartitionAbsent {
                    pkey: settings.pkey,
                })?,
            capacity: Capacity {
                rate: Port::rate(&attributes),
                mtu: attributes.active_mtu.bytes(),
            },
        })
    }
}
