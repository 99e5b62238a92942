// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Following the port while the interface is up.

use super::{has_changed, link::Link, Pacer, Pass, Place};
use crate::{
    counters::Counter,
    data::Signal,
    interface::Device,
    protocol::{
        carrier::{Capacity, Reason},
        lease::{Lease, Millis},
        text,
    },
};
use io::work::Worker;
use kernel::{prelude::*, sync::aref::ARef};
use netdev::{EnabledNapi, Napi};
use rdma::{
    consumer::{Port, PortWatch},
    Event, Gid, PortState,
};

/// How often a port that is not ready is asked again, in case an event was lost.
const SURVEY: Millis = 5_000;
/// A link that has lasted this long is restarted at once when it fails.
const STABLE: Millis = 30_000;
const PHYSICAL_STATE_DISABLED: u8 = 3;

/// The state of the control work.
pub(crate) struct Session {
    link: Option<Link>,
    watch: PortWatch,
    _contexts: KVec<EnabledNapi>,
    /// When to look at the port without an event. There is none while there is a link.
    next_survey: Option<Millis>,
    /// Spaces out the attempts after device errors.
    restart: Lease,
    last_failure: Millis,
    device: ARef<Device>,
}

fn failed(error: Error) -> Reason {
    Reason::Failed {
        errno: error.to_errno(),
    }
}

impl Session {
    /// Starts the control work. Its first pass is for the caller to schedule.
    pub(crate) fn start(device: &Device) -> Result<Worker> {
        let (mut session, mut pacer, held) = (Self::new(device)?, Pacer::new(), device.hold());
        let run = move || pacer.run(&held, &held.data().alarm.work, |pass| session.step(pass));
        device.data().alarm.work.bind(run)
    }

    fn new(device: &Device) -> Result<Self> {
        let interface = device.data();
        let mut contexts = KVec::new();
        let lanes = interface.lanes.iter().map(|lane| lane.cq.napi());
        for napi in Iterator::chain(
            lanes,
            [interface.datagrams.cq.napi(), &interface.streams.napi],
        ) {
            contexts.push(Napi::enable(napi, device)?, GFP_KERNEL)?;
        }
        Ok(Self {
            link: None,
            watch: interface.family.port.watch(&interface.alarm.work)?,
            _contexts: contexts,
            next_survey: Some(0),
            restart: Lease::default(),
            last_failure: 0,
            device: device.hold(),
        })
    }

    fn step(&mut self, pass: &mut Pass<'_>) {
        let (interface, events) = (pass.interface(), self.watch.take_events());
        pass.subnet_changed = has_changed(events);
        if interface.alarm.take(Signal::Resized) | events.any(&[Event::PortErr, Event::DeviceFatal])
        {
            self.drop_link(Reason::Joining);
        }
        let qp_failed = interface
            .lanes
            .iter()
            .any(|lane| lane.qp.take_events().any(&[Event::QpFatal]));
        if (interface.alarm.take(Signal::Fault) || qp_failed) && self.link.is_some() {
            self.fail(pass, EIO);
        }
        let is_survey_due = self
            .next_survey
            .is_some_and(|time| pass.clock.reached(time));
        if !events.is_empty() || (is_survey_due && self.restart.is_due(&mut pass.clock)) {
            self.follow_port(pass);
        }
        match self.link.as_mut().map(|link| link.step(pass)) {
            Some(Ok(reason)) => self.report(reason),
            Some(Err(error)) => self.fail(pass, error),
            None => (),
        }
    }

    fn report(&self, reason: Option<Reason>) {
        if self
            .device
            .data()
            .update(|settings| core::mem::replace(&mut settings.reason, reason))
            != reason
        {
            self.device.defer();
        }
    }

    fn drop_link(&mut self, reason: Reason) {
        if self.link.is_some() {
            self.report(Some(reason));
        }
        (self.link, self.next_survey) = (None, Some(0));
    }

    fn fail(&mut self, pass: &mut Pass<'_>, error: Error) {
        pass.interface().counters.add(Counter::Restarts, 1);
        self.drop_link(failed(error));
        if pass.clock.now() - core::mem::replace(&mut self.last_failure, pass.clock.now()) >= STABLE
        {
            self.restart = Lease::default();
        }
        self.restart.fail(&mut pass.clock);
    }

    /// Makes the link match the port.
    fn follow_port(&mut self, pass: &mut Pass<'_>) {
        match self.survey(pass) {
            Ok(place) if self.link.as_ref().is_some_and(|link| link.place == place) => (),
            Ok(place) => {
                self.drop_link(Reason::Joining);
                (self.link, self.next_survey) = (Some(Link::new(place)), None);
            }
            Err(reason) => {
                self.report(Some(reason));
                (self.link, self.next_survey) = (None, Some(pass.clock.now() + SURVEY));
            }
        }
    }

    fn survey(&self, pass: &Pass<'_>) -> Result<Place, Reason> {
        let (interface, port) = (pass.interface(), pass.port());
        let attributes = port.query().map_err(failed)?;
        match attributes.state {
            PortState::Down if attributes.phys_state == PHYSICAL_STATE_DISABLED => {
                return Err(Reason::PortDisabled)
            }
            PortState::Down => return Err(Reason::Cable),
            PortState::Init | PortState::Armed => return Err(Reason::PortNotConfigured),
            PortState::Active | PortState::ActiveDefer => (),
        }
        // A port's own interface is in whichever partition comes first in its table.
        let first = port
            .pkey(0)
            .ok()
            .and_then(text::partition)
            .filter(|_| interface.parent().is_none());
        let port_gid = port.gid(0).map_err(failed)?.0;
        let settings = interface.update(|settings| {
            (settings.pkey, settings.port_gid) = (first.unwrap_or(settings.pkey), port_gid);
            *settings
        });
        Ok(Place {
            own: interface.address(&settings).destination,
            gid_index: port
                .find_gid(Gid(settings.gid()))
                .ok_or(Reason::GidAbsent)?,
            lid: attributes.lid,
            domain: settings.domain(),
            pkey_index: port
                .find_pkey(settings.pkey)
                .ok_or(Reason::PartitionAbsent {
                    pkey: settings.pkey,
                })?,
            capacity: Capacity {
                rate: Port::rate(&attributes),
                mtu: attributes.active_mtu.bytes(),
            },
        })
    }
}
