// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The peers that get connections.

use super::{outbound::Dialer, Pass, Place, IDLE};
use crate::{
    counters::Counter,
    data::Signal,
    protocol::{lease::LastUse, wire::Destination},
};
use kernel::prelude::*;

struct Peer {
    destination: Destination,
    last_use: LastUse,
    dialer: Dialer,
}

impl Peer {
    /// Tells whether the peer is still needed, and otherwise takes it out of the data path.
    fn age(&mut self, pass: &Pass<'_>) -> bool {
        let connections = &pass.interface().neighbours.connections;
        let used = connections.take_used(&self.destination);
        let expires = self.last_use.expires(used, &pass.clock, IDLE);
        if expires {
            connections.remove(&self.destination);
            self.dialer.reset(pass, &self.destination);
        }
        !expires
    }
}

/// One for each entry of the table of connections, in order of their destinations.
#[derive(Default)]
pub(super) struct Peers(KVVec<Peer>);

impl Peers {
    fn serve(&mut self, pass: &Pass<'_>, destination: Destination) -> Result {
        let found = self
            .0
            .binary_search_by_key(&destination, |peer| peer.destination);
        if let Err(index) = found {
            let peer = Peer {
                destination,
                last_use: LastUse::now(&pass.clock),
                dialer: Dialer::default(),
            };
            self.0.reserve(1, GFP_KERNEL)?;
            self.0.insert_within_capacity(index, peer)?;
        }
        let (Ok(index) | Err(index)) = found;
        self.0[index].dialer.is_wanted = true;
        Ok(())
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>, place: &Place) {
        let interface = pass.interface();
        let neighbours = &interface.neighbours;
        neighbours.connections.take_needs(|peer| {
            if self.serve(pass, peer).is_err() {
                neighbours.connections.remove(&peer);
            }
        });
        if pass.is_tick {
            self.0.retain(|peer| peer.age(pass));
        }
        let (is_rerouted, is_broken) = (
            interface.alarm.take(Signal::Rerouted),
            interface.alarm.take(Signal::Broken),
        );
        let mut connections = 0;
        for Peer {
            destination,
            dialer,
            ..
        } in &mut self.0
        {
            if is_rerouted {
                dialer.follow_path(pass, destination);
            }
            if dialer.follow(pass, destination, is_broken).is_err() {
                interface.counters.add(Counter::ConnectionFailures, 1);
                neighbours.paths.doubt(&destination.gid);
            }
            if dialer.is_due(pass) {
                dialer.dial(pass, place, destination);
            }
            connections += u64::from(dialer.has_qp());
        }
        interface.counters.set(Counter::Outbound, connections);
    }
}
