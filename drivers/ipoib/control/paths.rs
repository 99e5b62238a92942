// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding paths to other ports.
//!
//! A path is asked for when a packet has none, or has one that is in doubt. In between, it is only
//! in the data path's table and costs nothing here.

use super::{line::Line, Pass, Place, MAX_QUESTIONS};
use crate::{
    counters::Counter,
    data::{Route, Signal, MAX_PATHS},
    protocol::{
        lease::{Lease, Millis},
        wire::Gid,
    },
};
use kernel::prelude::*;
use rdma::consumer::{AddressHandle, PathQuery, PathRecord, PathRequest};

/// How often a path that looks wrong is asked for, so that a remote node cannot have us flood the
/// subnet manager.
const RECHECK: Millis = 5_000;
/// How many such questions may be out at once.
const MAX_RECHECKS: usize = 16;
/// How long a question waits when other interfaces have used up the device's share.
const CROWDED: Millis = 100;

/// Questions of one kind, of which `asked` has room for as many as may be out.
struct Questions {
    waiting: Line<Lease>,
    asked: KVec<(Gid, Lease, PathQuery)>,
    limit: usize,
}

impl Questions {
    fn new(limit: usize) -> Result<Self> {
        Ok(Self {
            waiting: Line::new(),
            asked: KVec::with_capacity(limit, GFP_KERNEL)?,
            limit,
        })
    }

    fn put_off(waiting: &mut Line<Lease>, pass: &Pass<'_>, time: Millis, gid: Gid, lease: Lease) {
        if waiting.add(time, gid, lease).is_err() {
            pass.interface().neighbours.paths.give_up(&gid, true);
        }
    }

    fn fail(waiting: &mut Line<Lease>, pass: &mut Pass<'_>, gid: Gid, mut lease: Lease) {
        pass.interface().counters.add(Counter::PathFailures, 1);
        pass.interface().neighbours.paths.fail(&gid);
        let time = lease.fail(&mut pass.clock);
        Self::put_off(waiting, pass, time, gid, lease);
    }

    fn take_answers(&mut self, pass: &mut Pass<'_>, known: &mut usize) {
        self.asked.retain(|(gid, lease, query)| {
            let Some(answer) = query.answer() else {
                return true;
            };
            if answer
                .and_then(|path| follow(pass, gid, path, known))
                .is_err()
            {
                Self::fail(&mut self.waiting, pass, *gid, *lease);
            }
            false
        });
    }

    fn ask(&mut self, pass: &mut Pass<'_>, place: &Place, traffic_class: u8) {
        let interface = pass.interface();
        let (paths, now) = (&interface.neighbours.paths, pass.clock.now());
        while self.asked.len() < self.limit {
            let Some((gid, lease)) = self.waiting.take_due(&mut pass.clock) else {
                return;
            };
            if lease.failures() > 0 && paths.give_up(&gid, false) {
                continue;
            }
            let request = PathRequest::Port {
                source: rdma::Gid(place.own.gid),
                destination: rdma::Gid(gid),
                pkey: place.domain.pkey,
                traffic_class,
            };
            let query = PathQuery::new(pass.port(), request, pass.work);
            if query.as_ref().is_err_and(|&error| error == EBUSY) {
                pass.clock.reached(now + CROWDED);
                return Self::put_off(&mut self.waiting, pass, now, gid, lease);
            }
            interface.counters.add(Counter::PathQueries, 1);
            paths.asking(&gid, now + RECHECK);
            let sent =
                query.and_then(|query| Ok(self.asked.push_within_capacity((gid, lease, query))?));
            if sent.is_err() {
                Self::fail(&mut self.waiting, pass, gid, lease);
            }
        }
    }
}

/// Puts an answer to use. `known` counts the paths in the table.
fn follow(pass: &Pass<'_>, gid: &Gid, path: PathRecord, known: &mut usize) -> Result {
    let (interface, attributes) = (pass.interface(), path.route(pass.port())?);
    let paths = &interface.neighbours.paths;
    let (old, mut has_moved) = (paths.get(gid), false);
    let handle = match old {
        Some(old) if old.attributes == attributes => old.handle,
        Some(_) => {
            has_moved = true;
            AddressHandle::new(&interface.pd, &attributes)?
        }
        None => {
            let handle = AddressHandle::new(&interface.pd, &attributes)?;
            *known += usize::from(*known < MAX_PATHS || !paths.make_room(gid));
            handle
        }
    };
    let route = Route {
        handle,
        attributes,
        path: Some(path),
    };
    paths.set(pass.device, gid, route);
    if has_moved {
        interface.alarm.raise(Signal::Rerouted);
    }
    Ok(())
}

pub(super) struct Paths {
    /// Apart, so that packets that wait never queue behind paths that still work.
    missing: Questions,
    doubted: Questions,
    known: usize,
}

impl Paths {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            missing: Questions::new(MAX_QUESTIONS)?,
            doubted: Questions::new(MAX_RECHECKS)?,
            known: 0,
        })
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>, place: &Place, traffic_class: u8) {
        let (interface, now) = (pass.interface(), pass.clock.now());
        interface.neighbours.paths.take_needs(|gid, recheck| {
            let (questions, time) = match recheck {
                Some(time) => (&mut self.doubted, time.max(now)),
                None => (&mut self.missing, now),
            };
            Questions::put_off(&mut questions.waiting, pass, time, gid, Lease::default());
        });
        for questions in [&mut self.missing, &mut self.doubted] {
            if pass.subnet_changed {
                questions.waiting.hurry(now);
            }
            questions.take_answers(pass, &mut self.known);
            questions.ask(pass, place, traffic_class);
        }
        let count = interface.neighbours.paths.length();
        interface.counters.set(Counter::Paths, count as u64);
    }
}
