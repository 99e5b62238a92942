// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How to reach each port, or each group.

use super::{
    table::{Lookup, Table},
    Alarm, Signal,
};
use crate::{
    counters::Counters,
    interface::Device,
    protocol::{
        lease::Millis,
        wire::{Destination, Gid},
    },
};
use kernel::{prelude::*, sync::Arc};
use netdev::SkBuff;
use rdma::{
    consumer::{AddressHandle, PathRecord},
    AhAttr,
};

/// How many paths are kept: one to each of a subnet's 49,151 ports, and some for alias GUIDs.
pub(crate) const MAX_PATHS: usize = 65_536;

/// The way to one port or group.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) handle: Arc<AddressHandle>,
    pub(crate) attributes: AhAttr,
    /// What a connection to a port is made from.
    pub(crate) path: Option<PathRecord>,
}

#[derive(Default)]
struct State {
    /// It stays in use until a new one replaces it, so traffic needs no subnet manager.
    route: Option<Route>,
    /// Whether the resolver has heard of the entry, and is not done with it.
    is_claimed: bool,
    /// Whether the next packet has the route asked for again.
    is_in_doubt: bool,
    /// How soon that may be.
    not_before: Millis,
}

/// Routes by GID. All the interfaces behind a port share its path.
pub(crate) struct Routes(Table<State>);

fn key(gid: &Gid) -> Destination {
    Destination { gid: *gid, qpn: 0 }
}

impl Routes {
    pub(super) fn new(
        capacity: usize,
        alarm: &Arc<Alarm>,
        signal: Signal,
        counters: &Arc<Counters>,
    ) -> Result<Self> {
        Table::new(capacity, alarm, signal, counters).map(Self)
    }

    pub(crate) fn length(&self) -> usize {
        self.0.length()
    }

    /// Returns the packet with its address handle, or else holds or drops it.
    #[inline]
    pub(super) fn route(
        &self,
        device: &Device,
        gid: &Gid,
        packet: SkBuff,
    ) -> Option<(SkBuff, Arc<AddressHandle>)> {
        let lookup = self.0.look_up(&key(gid), packet, |entry| {
            let state = &mut entry.value;
            if !state.is_claimed && (state.route.is_none() || state.is_in_doubt) {
                (state.is_claimed, entry.is_needy) = (true, true);
            }
            state.route.as_ref().map(|route| route.handle.clone())
        });
        match lookup {
            Lookup::Ready(packet, handle) => return Some((packet, handle)),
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

    /// Doubts the path to `sender` if it does not lead to `lid`.
    pub(super) fn heard_from(&self, sender: &Gid, lid: u32) {
        self.0.with(&key(sender), |entry| {
            let route = entry.value.route.as_ref();
            entry.value.is_in_doubt |=
                route.is_some_and(|route| u32::from(route.attributes.dlid) != lid);
        });
    }

    /// Has the next packet for `gid` get its route checked.
    pub(crate) fn doubt(&self, gid: &Gid) {
        self.0
            .with(&key(gid), |entry| entry.value.is_in_doubt = true);
    }

    /// Does so for all, however new they are.
    pub(crate) fn doubt_all(&self) {
        self.0
            .for_each(|entry| (entry.value.is_in_doubt, entry.value.not_before) = (true, 0));
    }

    pub(crate) fn get(&self, gid: &Gid) -> Option<Route> {
        self.0.with(&key(gid), |entry| entry.value.route.clone())?
    }

    /// Calls `serve` for each GID that needs a route. If it has one that is in doubt, `serve`
    /// learns how soon to ask. It is not called again for that GID until [`Routes::set`],
    /// [`Routes::give_up`] or [`Routes::remove`].
    pub(crate) fn take_needs(&self, mut serve: impl FnMut(Gid, Option<Millis>)) {
        self.0.take_needs(|key| {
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

    /// A question goes out, which settles the doubts so far but no later ones.
    pub(crate) fn asking(&self, gid: &Gid, not_before: Millis) {
        self.0.with(&key(gid), |entry| {
            (entry.value.is_in_doubt, entry.value.not_before) = (false, not_before);
        });
    }

    /// Sets the route, and sends the packets that waited.
    pub(crate) fn set(&self, device: &Device, gid: &Gid, route: Route) {
        self.0.release(device, &key(gid), |entry| {
            (entry.value.route, entry.value.is_claimed) = (Some(route), false);
        });
    }

    /// The question has failed, so the packets that waited are dropped. A route stays, in doubt.
    pub(crate) fn fail(&self, gid: &Gid) {
        self.0.refuse(&key(gid), |entry| {
            (entry.value.is_in_doubt, entry.used) = (entry.value.route.is_some(), false);
        });
    }

    /// Leaves it to the next packet to ask again, and tells whether it did. Without `anyway`, it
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
