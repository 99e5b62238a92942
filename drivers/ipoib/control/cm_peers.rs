// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The peers that this interface opens connections to.

use super::{
    cm_active::CmConnector,
    pass::{Endpoint, Pass, IDLE},
};
use crate::{
    counters::Counter,
    protocol::{retry::LastUse, wire::Destination},
    works::WorkFlag,
};
use kernel::prelude::*;

struct CmPeer {
    destination: Destination,
    last_use: LastUse,
    connector: CmConnector,
}

impl CmPeer {
    /// Tells whether the peer is still needed, and otherwise takes it out of the data path.
    fn age(&mut self, pass: &Pass<'_>) -> bool {
        let connections = &pass.interface().neigh.connections;
        let used = connections.take_used(&self.destination);
        let expires = self.last_use.expires(used, &pass.clock, IDLE);
        if expires {
            connections.remove(&self.destination);
            self.connector.reset(pass, &self.destination);
        }
        !expires
    }
}

/// One for each entry of the table of connections, in order of their destinations.
#[derive(Default)]
pub(super) struct CmPeers(KVVec<CmPeer>);

impl CmPeers {
    fn serve(&mut self, pass: &Pass<'_>, destination: Destination) -> Result {
        let found = self
            .0
            .binary_search_by_key(&destination, |peer| peer.destination);
        if let Err(index) = found {
            let peer = CmPeer {
                destination,
                last_use: LastUse::now(&pass.clock),
                connector: CmConnector::default(),
            };
            self.0.reserve(1, GFP_KERNEL)?;
            self.0.insert_within_capacity(index, peer)?;
        }
        let (Ok(index) | Err(index)) = found;
        self.0[index].connector.is_wanted = true;
        Ok(())
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>, endpoint: &Endpoint) {
        let interface = pass.interface();
        let neigh = &interface.neigh;
        neigh.connections.take_requests(|peer| {
            if self.serve(pass, peer).is_err() {
                neigh.connections.remove(&peer);
            }
        });
        if pass.is_tick {
            self.0.retain(|peer| peer.age(pass));
        }
        let (has_path_changed, is_broken) = (
            interface.works.take(WorkFlag::PathChanged),
            interface.works.take(WorkFlag::CmTxError),
        );
        let mut connections = 0;
        for CmPeer {
            destination,
            connector,
            ..
        } in &mut self.0
        {
            if has_path_changed {
                connector.follow_path(pass, destination);
            }
            if connector.follow(pass, destination, is_broken).is_err() {
                interface.counters.add(Counter::ConnectionFailures, 1);
                neigh.paths.mark_stale(&destination.gid);
            }
            if connector.is_due(pass) {
                connector.connect(pass, endpoint, destination);
            }
            connections += u64::from(connector.has_qp());
        }
        interface.counters.set(Counter::ConnectionsOut, connections);
    }
}
