// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which peers have a connection.

use super::{
    table::{Lookup, Table},
    Alarm, Signal,
};
use crate::{counters::Counters, interface::Device, protocol::wire::Destination};
use kernel::{prelude::*, sync::Arc};
use netdev::SkBuff;
use rdma::consumer::QpKey;

/// How many connections an interface opens. Further peers get datagrams.
pub(super) const MAX_CONNECTIONS: usize = 1024;

/// The state of the connection to a peer.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Reliable {
    /// No packet has asked for one.
    #[default]
    Unused,
    Opening,
    Open(QpKey),
    /// The peer did not take it, so it gets datagrams.
    Refused,
}

pub(crate) struct Connections(Table<Reliable>);

impl Connections {
    pub(super) fn new(alarm: &Arc<Alarm>, counters: &Arc<Counters>) -> Result<Self> {
        Table::new(MAX_CONNECTIONS, alarm, Signal::Connections, counters).map(Self)
    }

    /// Returns the packet with its connection, if it has one, and asks for one if not. Unless the
    /// packet `fits` in a datagram, it waits for that.
    #[inline]
    pub(super) fn route(
        &self,
        peer: &Destination,
        packet: SkBuff,
        fits: bool,
    ) -> Option<(SkBuff, Option<QpKey>)> {
        let lookup = self.0.look_up(peer, packet, |entry| {
            if entry.value == Reliable::Unused {
                (entry.value, entry.is_needy) = (Reliable::Opening, true);
            }
            match entry.value {
                Reliable::Open(key) => Some(Some(key)),
                Reliable::Opening if !fits => None,
                _ => Some(None),
            }
        });
        match lookup {
            Lookup::Ready(packet, key) => Some((packet, key)),
            Lookup::Taken => None,
            Lookup::Full(packet) => Some((packet, None)),
        }
    }

    /// Calls `serve` for each peer that has come to want a connection.
    pub(crate) fn take_needs(&self, serve: impl FnMut(Destination)) {
        self.0.take_needs(serve);
    }

    /// Sets the state of the connection, and sends the packets that waited.
    pub(crate) fn set(&self, device: &Device, peer: &Destination, reliable: Reliable) {
        self.0.release(device, peer, |entry| entry.value = reliable);
    }

    /// Tells whether a packet was for `peer` since the last call.
    pub(crate) fn take_used(&self, peer: &Destination) -> bool {
        self.0.take_used(peer)
    }

    pub(crate) fn remove(&self, peer: &Destination) {
        self.0.remove_if(peer, |_| true);
    }

    pub(super) fn clear(&self) {
        self.0.clear();
    }
}
