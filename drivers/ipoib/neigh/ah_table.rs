// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The AH for each port, or for each multicast group.

use super::table::{Lookup, NeighTable};
use crate::{
    counters::Counters,
    protocol::{
        retry::Millis,
        wire::{Destination, Gid},
    },
    works::{WorkFlag, Works},
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{Delta, Instant, Monotonic},
};
use netdev::{NetDevice, SkBuff, SkbList};
use rdma::{
    consumer::{Ah, PathRecord},
    AhAttr,
};

/// How to send to one port or multicast group.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) ah: Arc<Ah>,
    pub(crate) ah_attr: AhAttr,
    /// What a CM REQ to a port is made from. A group has none.
    pub(crate) path_record: Option<PathRecord>,
}

#[derive(Default)]
struct RouteState {
    /// It stays in use until a new one replaces it, so traffic needs no SA.
    route: Option<Route>,
    /// Whether the resolver has heard of the entry, and is not done with it.
    is_claimed: bool,
    /// Whether the next packet has the SA queried again.
    is_stale: bool,
    /// How soon that may be.
    not_before: Millis,
    /// When the stack last sent ARP or neighbour discovery along it.
    probed: Option<Instant<Monotonic>>,
}

/// The stack repeats a probe or an answer within this time only if the first has not arrived.
const REPEAT: Delta = Delta::from_secs(3);

/// Routes by GID or MGID. All the interfaces behind a port share its path.
pub(crate) struct AhTable(NeighTable<RouteState>);

fn key(gid: &Gid) -> Destination {
    Destination { gid: *gid, qpn: 0 }
}

impl AhTable {
    pub(super) fn new(
        capacity: usize,
        works: &Arc<Works>,
        flag: WorkFlag,
        counters: &Arc<Counters>,
    ) -> Result<Self> {
        NeighTable::new(capacity, works, flag, counters).map(Self)
    }

    pub(crate) fn length(&self) -> usize {
        self.0.length()
    }

    /// Returns the packet with its AH, or else queues or drops it.
    #[inline]
    pub(crate) fn look_up(
        &self,
        device: &NetDevice,
        gid: &Gid,
        skb: SkBuff,
    ) -> Option<(SkBuff, Arc<Ah>)> {
        let lookup = self.0.look_up(&key(gid), skb, |entry| {
            let state = &mut entry.value;
            if !state.is_claimed && (state.route.is_none() || state.is_stale) {
                (state.is_claimed, entry.needs_work) = (true, true);
            }
            state.route.as_ref().map(|route| route.ah.clone())
        });
        match lookup {
            Lookup::Ready(skb, ah) => return Some((skb, ah)),
            Lookup::Taken => (),
            Lookup::Full(_) => {
                self.0.count_unresolved(1);
                let count = self.length();
                io::rate_limited!(device.warn(format_args!(
                    "no room for another destination besides {count}"
                )));
            }
        }
        None
    }

    /// Marks the path to `sender` stale if it does not lead to `slid`.
    pub(crate) fn heard_from(&self, sender: &Gid, slid: u32) {
        self.0.with(&key(sender), |entry| {
            let route = entry.value.route.as_ref();
            entry.value.is_stale |=
                route.is_some_and(|route| u32::from(route.ah_attr.dlid) != slid);
        });
    }

    /// Marks the path to `gid` stale if it is probed twice in a row. This stands in for
    /// [`Self::heard_from`] where the provider receives, and no LID is seen.
    #[cold]
    pub(crate) fn probed(&self, gid: &Gid) {
        self.0.with(&key(gid), |entry| {
            let last = entry.value.probed.replace(Instant::now());
            entry.value.is_stale |= last.is_some_and(|last| last.elapsed() < REPEAT);
        });
    }

    /// Has the next packet for `gid` get its route checked.
    pub(crate) fn mark_stale(&self, gid: &Gid) {
        self.0.with(&key(gid), |entry| entry.value.is_stale = true);
    }

    /// Does so for all, however new they are.
    pub(crate) fn mark_all_stale(&self) {
        self.0
            .for_each(|entry| (entry.value.is_stale, entry.value.not_before) = (true, 0));
    }

    pub(crate) fn get(&self, gid: &Gid) -> Option<Route> {
        self.0.with(&key(gid), |entry| entry.value.route.clone())?
    }

    /// Calls `serve` for each GID that needs a route. If it has a stale one, `serve`
    /// learns how soon to query. It is not called again for that GID until [`AhTable::set`],
    /// [`AhTable::give_up`] or [`AhTable::remove`].
    pub(crate) fn take_requests(&self, mut serve: impl FnMut(Gid, Option<Millis>)) {
        self.0.take_requests(|key| {
            let recheck = self.0.with(&key, |entry| {
                entry.value.route.as_ref().map(|_| entry.value.not_before)
            });
            serve(key.gid, recheck.flatten());
        });
    }

    /// Makes sure that there is an entry for `gid`.
    pub(crate) fn reserve(&self, gid: &Gid) -> Result {
        self.0.reserve(&key(gid))
    }

    /// A query goes out. It settles what has made the route stale so far, but nothing later.
    pub(crate) fn note_query(&self, gid: &Gid, not_before: Millis) {
        self.0.with(&key(gid), |entry| {
            (entry.value.is_stale, entry.value.not_before) = (false, not_before);
        });
    }

    /// Sets the route, and returns the queued packets for the caller to send.
    #[must_use]
    pub(crate) fn set(&self, gid: &Gid, route: Route) -> SkbList {
        self.0.change(&key(gid), |entry| {
            (entry.value.route, entry.value.is_claimed) = (Some(route), false);
        })
    }

    /// The query or join has failed, so the queued packets are dropped. A route stays, but is
    /// stale.
    pub(crate) fn fail(&self, gid: &Gid) {
        self.0.drop_queued(&key(gid), |entry| {
            (entry.value.is_stale, entry.used) = (entry.value.route.is_some(), false);
        });
    }

    /// Leaves it to the next packet to query again, and tells whether it did. Without `anyway`, it
    /// does not if a packet has come since the failure.
    pub(crate) fn give_up(&self, gid: &Gid, anyway: bool) -> bool {
        let mut gives_up = true;
        self.0.remove_if(&key(gid), |entry| {
            gives_up = anyway || !entry.used;
            entry.value.is_claimed = !gives_up;
            gives_up && entry.value.route.is_none()
        });
        gives_up
    }

    /// Tells whether a packet was for `gid` since the last call.
    pub(crate) fn take_used(&self, gid: &Gid) -> bool {
        self.0.take_used(&key(gid))
    }

    pub(crate) fn remove(&self, gid: &Gid) {
        self.0.remove_if(&key(gid), |_| true);
    }

    /// Forgets a route to make room for that of `gid`, and tells whether it found one.
    pub(crate) fn make_room(&self, gid: &Gid) -> bool {
        self.0.evict(&key(gid), |state| {
            state.route.is_some() && !state.is_claimed
        })
    }

    pub(super) fn clear(&self) {
        self.0.clear();
    }
}
