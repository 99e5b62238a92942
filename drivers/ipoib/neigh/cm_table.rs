// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which peers have an RC connection that this interface sends on.

use super::table::{Lookup, NeighTable};
use crate::{
    cm::MAX_CM_TX,
    counters::Counters,
    protocol::wire::Destination,
    works::{WorkFlag, Works},
};
use kernel::{prelude::*, sync::Arc};
use netdev::{SkBuff, SkbList};
use rdma::consumer::QpKey;

/// The state of the connection to a peer.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum CmTxState {
    /// No packet has asked for one.
    #[default]
    Unused,
    Connecting,
    Established(QpKey),
    /// The peer did not accept it, so it gets UD packets.
    Refused,
}

pub(crate) struct CmTable(NeighTable<CmTxState>);

impl CmTable {
    pub(super) fn new(works: &Arc<Works>, counters: &Arc<Counters>) -> Result<Self> {
        NeighTable::new(MAX_CM_TX, works, WorkFlag::ConnectionWanted, counters).map(Self)
    }

    /// Returns the packet with the RC QP of its peer, and asks for a connection if there is none.
    /// Unless the packet `fits` the UD MTU, it is queued until that is settled.
    #[inline]
    pub(crate) fn look_up(
        &self,
        peer: &Destination,
        skb: SkBuff,
        fits: bool,
    ) -> Option<(SkBuff, Option<QpKey>)> {
        let lookup = self.0.look_up(peer, skb, |entry| {
            if entry.value == CmTxState::Unused {
                (entry.value, entry.needs_work) = (CmTxState::Connecting, true);
            }
            match entry.value {
                CmTxState::Established(key) => Some(Some(key)),
                CmTxState::Connecting if !fits => None,
                _ => Some(None),
            }
        });
        match lookup {
            Lookup::Ready(skb, key) => Some((skb, key)),
            Lookup::Taken => None,
            Lookup::Full(skb) => Some((skb, None)),
        }
    }

    /// Calls `serve` for each peer that has come to want a connection.
    pub(crate) fn take_requests(&self, serve: impl FnMut(Destination)) {
        self.0.take_requests(serve);
    }

    /// Sets the state of the connection, and returns the queued packets for the caller to send.
    #[must_use]
    pub(crate) fn set(&self, peer: &Destination, state: CmTxState) -> SkbList {
        self.0.change(peer, |entry| entry.value = state)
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
