// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Paths to other interfaces.

use super::{obtain, outbound::Dialer, Pass, Place, IDLE, IDLE_UNRESOLVED, MAX_QUESTIONS};
use crate::{
    counters::Counter,
    data::Needs,
    protocol::{
        lease::{LastUse, Lease, Millis},
        wire::Destination,
    },
};
use kernel::prelude::*;
use rdma::{
    consumer::{AddressHandle, PathQuery, PathRecord, PathRequest},
    AhAttr, Gid,
};

/// How long a path in use goes before it is asked for again.
const LIFETIME: Millis = 300_000;
/// How often a path that looks wrong is asked for.
const RECHECK: Millis = 5_000;
/// How many connections an interface opens. Further peers get datagrams.
const MAX_CONNECTIONS: usize = 1024;

struct Peer {
    destination: Destination,
    /// It stays in use until a new one replaces it, so traffic needs no subnet manager.
    path: Option<(PathRecord, AhAttr)>,
    query: Option<PathQuery>,
    lease: Lease,
    last_use: LastUse,
    dialer: Dialer,
}

impl Peer {
    fn ask(&mut self, pass: &mut Pass<'_>, place: &Place, traffic_class: u8) {
        let request = PathRequest::Port {
            source: Gid(place.own.gid),
            destination: Gid(self.destination.gid),
            pkey: place.pkey,
            traffic_class,
        };
        pass.interface().counters.add(Counter::PathQueries, 1);
        self.lease.ask();
        match PathQuery::new(pass.port(), request, pass.work()) {
            Ok(query) => self.query = Some(query),
            Err(_) => self.fail(pass),
        }
    }

    fn take_answer(&mut self, pass: &mut Pass<'_>) {
        let Some(answer) = self.query.as_ref().and_then(PathQuery::answer) else {
            return;
        };
        self.query = None;
        match answer.and_then(|path| self.follow(pass, path)) {
            Ok(()) => self.lease.grant(&mut pass.clock, Some(LIFETIME)),
            Err(_) => self.fail(pass),
        }
    }

    fn follow(&mut self, pass: &Pass<'_>, path: PathRecord) -> Result {
        let (interface, route) = (pass.interface(), path.route(pass.port())?);
        if self.path.is_none_or(|(_, known)| known != route) {
            let handle = AddressHandle::new(&interface.pd, &route)?;
            interface
                .neighbours
                .set_route(pass.device, &self.destination, handle, route.dlid);
            if self.path.is_some() {
                self.dialer.reset(pass, &self.destination);
            }
        }
        self.path = Some((path, route));
        Ok(())
    }

    fn fail(&mut self, pass: &mut Pass<'_>) {
        pass.interface().counters.add(Counter::PathFailures, 1);
        self.lease.fail(&mut pass.clock);
        if self.path.is_none() {
            pass.interface().neighbours.clear_route(&self.destination);
        }
    }

    /// Tells whether the peer is still needed, and otherwise takes it out of the data path.
    fn age(&mut self, pass: &Pass<'_>) -> bool {
        let neighbours = &pass.interface().neighbours;
        let limit = if self.path.is_some() {
            IDLE
        } else {
            IDLE_UNRESOLVED
        };
        let expires =
            self.last_use
                .expires(neighbours.take_used(&self.destination), &pass.clock, limit);
        if expires {
            neighbours.remove(&self.destination);
            self.dialer.reset(pass, &self.destination);
        }
        !expires
    }
}

/// One for each unicast neighbour, in order of their destinations.
#[derive(Default)]
pub(super) struct Peers(KVVec<Peer>);

impl Peers {
    pub(super) fn serve(
        &mut self,
        pass: &Pass<'_>,
        destination: &Destination,
        needs: Needs,
    ) -> Result {
        let new = || Peer {
            destination: *destination,
            path: None,
            query: None,
            lease: Lease::default(),
            last_use: LastUse::now(&pass.clock),
            dialer: Dialer::default(),
        };
        let peer = obtain(&mut self.0, destination, |peer| peer.destination, new)?;
        peer.dialer.is_wanted |= needs.connection;
        if needs.check {
            peer.lease.doubt(RECHECK);
        }
        Ok(())
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>, place: &Place, traffic_class: u8) {
        if pass.is_tick {
            self.0.retain(|peer| peer.age(pass));
        }
        let (mut questions, mut connections) = (0, 0);
        for peer in &mut self.0 {
            peer.take_answer(pass);
            if pass.subnet_changed {
                peer.lease.hurry();
            }
            if peer.dialer.follow(pass, &peer.destination).is_err() {
                pass.interface()
                    .counters
                    .add(Counter::ConnectionFailures, 1);
                peer.lease.doubt(RECHECK);
            }
            questions += usize::from(peer.query.is_some());
            connections += usize::from(peer.dialer.has_qp());
        }
        for peer in &mut self.0 {
            if peer.lease.is_due(&mut pass.clock) && questions < MAX_QUESTIONS {
                questions += 1;
                peer.ask(pass, place, traffic_class);
            }
            if let Some((path, _)) = peer.path.as_ref().filter(|_| peer.dialer.is_due(pass)) {
                peer.dialer.dial(
                    pass,
                    place,
                    &peer.destination,
                    path,
                    connections < MAX_CONNECTIONS,
                );
                connections += usize::from(peer.dialer.has_qp());
            }
        }
        pass.interface()
            .counters
            .set(Counter::Paths, self.0.len() as u64);
        pass.interface()
            .counters
            .set(Counter::Outbound, connections as u64);
    }
}
