// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Resolving the GIDs of other ports, with PathRecord queries to the SA.
//!
//! A query is sent when a packet has no path, or a stale one. In between, a path is only in the
//! data path's table and costs nothing here.

use super::{
    due_queue::DueQueue,
    pass::{Endpoint, Pass, MAX_SA_QUERIES},
};
use crate::{
    counters::Counter,
    neigh::{Route, MAX_PATHS},
    protocol::{
        retry::{Millis, Retry},
        window::Window,
        wire::Gid,
    },
    works::WorkFlag,
};
use kernel::prelude::*;
use rdma::consumer::{Ah, PathQuery, PathRecord, PathRequest};

/// How often a stale path is queried, so that a remote node cannot have us flood the SA.
const RECHECK: Millis = 5_000;
/// How many such queries may be in flight.
const MAX_RECHECKS: usize = 16;
/// How long a query waits when other interfaces have used up the device's share.
const BUSY_DELAY: Millis = 100;

/// Queries of one kind, of which `in_flight` has room for the largest window.
struct PathQueries {
    waiting: DueQueue<Retry>,
    /// Each with the time at which it was sent.
    in_flight: KVec<(Gid, Retry, PathQuery, Millis)>,
    window: Window,
}

impl PathQueries {
    fn new(limit: usize) -> Result<Self> {
        Ok(Self {
            waiting: DueQueue::new(),
            in_flight: KVec::with_capacity(limit, GFP_KERNEL)?,
            window: Window::new(limit),
        })
    }

    fn put_off(
        waiting: &mut DueQueue<Retry>,
        pass: &Pass<'_>,
        time: Millis,
        gid: Gid,
        retry: Retry,
    ) {
        if waiting.add(time, gid, retry).is_err() {
            pass.interface().neigh.paths.give_up(&gid, true);
        }
    }

    fn fail(waiting: &mut DueQueue<Retry>, pass: &mut Pass<'_>, gid: Gid, mut retry: Retry) {
        pass.interface().counters.add(Counter::PathFailures, 1);
        pass.interface().neigh.paths.fail(&gid);
        let time = retry.fail(&mut pass.clock);
        Self::put_off(waiting, pass, time, gid, retry);
    }

    fn take_responses(&mut self, pass: &mut Pass<'_>, known: &mut usize) {
        self.in_flight.retain(|(gid, retry, query, sent)| {
            let Some(response) = query.response() else {
                return true;
            };
            self.window.note(pass.clock.now().saturating_sub(*sent));
            if response
                .and_then(|path_record| install(pass, gid, path_record, known))
                .is_err()
            {
                Self::fail(&mut self.waiting, pass, *gid, *retry);
            }
            false
        });
    }

    fn send(&mut self, pass: &mut Pass<'_>, endpoint: &Endpoint, traffic_class: u8) {
        let interface = pass.interface();
        let (paths, now) = (&interface.neigh.paths, pass.clock.now());
        while self.in_flight.len() < self.window.size() {
            let Some((gid, retry)) = self.waiting.take_due(&mut pass.clock) else {
                return;
            };
            if retry.failures() > 0 && paths.give_up(&gid, false) {
                continue;
            }
            let request = PathRequest::Port {
                sgid: rdma::Gid(endpoint.own.gid),
                dgid: rdma::Gid(gid),
                pkey: endpoint.domain.pkey,
                traffic_class,
            };
            let query = PathQuery::send(pass.port(), request, pass.work);
            if query.as_ref().is_err_and(|&error| error == EBUSY) {
                pass.clock.reached(now + BUSY_DELAY);
                return Self::put_off(&mut self.waiting, pass, now, gid, retry);
            }
            interface.counters.add(Counter::PathQueries, 1);
            paths.note_query(&gid, now + RECHECK);
            let sent = query.and_then(|query| {
                Ok(self
                    .in_flight
                    .push_within_capacity((gid, retry, query, now))?)
            });
            if sent.is_err() {
                Self::fail(&mut self.waiting, pass, gid, retry);
            }
        }
    }
}

/// Puts a PathRecord to use. `known` counts the paths in the table.
fn install(pass: &Pass<'_>, gid: &Gid, path_record: PathRecord, known: &mut usize) -> Result {
    let (interface, ah_attr) = (pass.interface(), path_record.ah_attr(pass.port())?);
    let paths = &interface.neigh.paths;
    let (old, mut has_moved) = (paths.get(gid), false);
    let ah = match old {
        Some(old) if old.ah_attr == ah_attr => old.ah,
        Some(_) => {
            has_moved = true;
            Ah::create(&pass.resources.pd, &ah_attr)?
        }
        None => {
            let ah = Ah::create(&pass.resources.pd, &ah_attr)?;
            *known += usize::from(*known < MAX_PATHS || !paths.make_room(gid));
            ah
        }
    };
    let route = Route {
        ah,
        ah_attr,
        path_record: Some(path_record),
    };
    pass.requeue(paths.set(gid, route));
    if has_moved {
        interface.works.raise(WorkFlag::PathChanged);
    }
    Ok(())
}

pub(super) struct PathResolver {
    /// Apart, so that packets that wait never queue behind paths that still work.
    missing: PathQueries,
    stale: PathQueries,
    known: usize,
}

impl PathResolver {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            missing: PathQueries::new(MAX_SA_QUERIES)?,
            stale: PathQueries::new(MAX_RECHECKS)?,
            known: 0,
        })
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>, endpoint: &Endpoint, traffic_class: u8) {
        let (interface, now) = (pass.interface(), pass.clock.now());
        interface.neigh.paths.take_requests(|gid, recheck| {
            let (queries, time) = match recheck {
                Some(time) => (&mut self.stale, time.max(now)),
                None => (&mut self.missing, now),
            };
            PathQueries::put_off(&mut queries.waiting, pass, time, gid, Retry::default());
        });
        for queries in [&mut self.missing, &mut self.stale] {
            if pass.subnet_changed {
                queries.waiting.hurry(now);
            }
            queries.take_responses(pass, &mut self.known);
            queries.send(pass, endpoint, traffic_class);
        }
        let count = interface.neigh.paths.length();
        interface.counters.set(Counter::Paths, count as u64);
    }
}
