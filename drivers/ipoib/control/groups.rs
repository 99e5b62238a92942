// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The multicast groups besides the broadcast group.

use super::{
    join::{is_refusal, Join},
    obtain, Pass, Place, IDLE, IDLE_UNRESOLVED, MAX_QUESTIONS,
};
use crate::{
    counters::Counter,
    data::{DatagramQp, DATAGRAM_PAGES},
    protocol::{
        lease::LastUse,
        wire::{Address, Destination},
    },
};
use core::net::Ipv6Addr;
use kernel::{prelude::*, sync::Arc};
use rdma::{
    consumer::{AddressHandle, Attachment, GroupAttr, GroupRecord, JoinState, Membership},
    Gid,
};

/// How many groups are joined only to send. Each takes one of the subnet's few multicast LIDs.
const MAX_SEND_ONLY: usize = 256;

/// The means to use a group.
pub(super) struct Joined {
    pub(super) record: GroupRecord,
    handle: Arc<AddressHandle>,
    _attachment: Option<Attachment<DATAGRAM_PAGES>>,
}

impl Joined {
    pub(super) fn new(
        pass: &Pass<'_>,
        place: &Place,
        record: &GroupRecord,
        receives: bool,
    ) -> Result<Self> {
        let interface = pass.interface();
        let handle =
            AddressHandle::new(&interface.pd, &record.route(pass.port(), place.gid_index))?;
        let attachment =
            receives.then(|| DatagramQp::attach(&interface.lanes[0].qp, record.gid, record.lid));
        Ok(Self {
            record: *record,
            handle,
            _attachment: attachment.transpose()?,
        })
    }

    pub(super) fn install(&self, pass: &Pass<'_>, destination: &Destination) {
        pass.interface().neighbours.set_route(
            pass.device,
            destination,
            self.handle.clone(),
            self.record.lid,
        );
    }
}

struct Group {
    destination: Destination,
    is_subscribed: bool,
    /// It outlasts a lost membership, since the switches still forward.
    joined: Option<Joined>,
    join: Join,
    /// There is one while the group is among the neighbours.
    last_use: Option<LastUse>,
    /// Whether the subnet manager refused the better kind of send-only join.
    is_plain: bool,
}

impl Group {
    fn new(destination: Destination, is_subscribed: bool) -> Self {
        Self {
            destination,
            is_subscribed,
            joined: None,
            join: Join::default(),
            last_use: None,
            is_plain: false,
        }
    }

    fn state(&self) -> JoinState {
        match (self.is_subscribed, self.is_plain) {
            (true, _) => JoinState::Full,
            (false, false) => JoinState::SendOnlyFull,
            (false, true) => JoinState::SendOnly,
        }
    }

    fn take_answer(&mut self, pass: &mut Pass<'_>, place: &Place) {
        let Some(answer) = self.join.answer() else {
            return;
        };
        let result = answer.and_then(|record| {
            if self
                .joined
                .as_ref()
                .is_none_or(|joined| joined.record != record)
            {
                self.joined = None;
                self.joined
                    .insert(Joined::new(pass, place, &record, self.is_subscribed)?)
                    .install(pass, &self.destination);
            }
            Ok(())
        });
        let Err(error) = result else {
            return self.join.grant(pass);
        };
        let is_first = self.join.lease.failures() == 0;
        self.join.fail(pass);
        if is_refusal(error) {
            self.is_plain = !self.is_plain;
        }
        // The packets wait through the first failure, which may be only for the kind of join.
        if self.joined.is_none() && !is_first {
            pass.interface().neighbours.clear_route(&self.destination);
        }
        if is_first && self.is_subscribed && (answer.is_ok() || is_refusal(error)) {
            let gid = Ipv6Addr::from(self.destination.gid);
            io::rate_limited!(pass.device.warn(format_args!(
                "cannot join group {gid}, trying again: {error:?}"
            )));
        }
    }

    /// Forgets the route if it is idle, and tells whether the group is still needed.
    fn age(&mut self, pass: &Pass<'_>) -> bool {
        let neighbours = &pass.interface().neighbours;
        let limit = if self.joined.is_some() {
            IDLE
        } else {
            IDLE_UNRESOLVED
        };
        let expires = |last_use: &mut LastUse| {
            last_use.expires(neighbours.take_used(&self.destination), &pass.clock, limit)
        };
        if self.last_use.take_if(expires).is_some() {
            neighbours.remove(&self.destination);
        }
        self.is_subscribed || self.last_use.is_some()
    }
}

#[derive(Default)]
pub(super) struct Groups {
    /// In order of their destinations.
    list: KVVec<Group>,
    /// Whether memory ran out while following the stack's list.
    pub(super) is_behind: bool,
}

impl Groups {
    /// Follows the stack's list of groups.
    pub(super) fn subscribe(&mut self, pass: &Pass<'_>, place: &Place) {
        self.is_behind = self.try_subscribe(pass, place).is_err();
    }

    fn try_subscribe(&mut self, pass: &Pass<'_>, place: &Place) -> Result {
        let interface = pass.interface();
        let mut wanted = KVVec::new();
        for address in interface.subscriptions.lock().iter() {
            let listed = Address::parse(address).destination;
            let group = Destination::group(listed.gid, place.pkey);
            if listed.is_ip_group() && group != Destination::broadcast(place.pkey) {
                obtain(&mut wanted, &group, |&group| group, || group)?;
            }
        }
        self.list.retain(|group| {
            let stays = wanted.binary_search(&group.destination).is_ok() == group.is_subscribed;
            if !stays {
                interface.neighbours.remove(&group.destination);
            }
            stays
        });
        let umcast = interface.settings().umcast;
        for group in &wanted {
            if !(umcast && Membership::exists(pass.port(), Gid(group.gid))) {
                obtain(
                    &mut self.list,
                    group,
                    |group| group.destination,
                    || Group::new(*group, true),
                )?;
            }
        }
        Ok(())
    }

    /// Finds a route for packets to a group.
    pub(super) fn serve(&mut self, pass: &Pass<'_>, destination: &Destination) -> Result {
        let group = obtain(
            &mut self.list,
            destination,
            |group| group.destination,
            || Group::new(*destination, false),
        )?;
        group.last_use = Some(LastUse::now(&pass.clock));
        if let Some(joined) = &group.joined {
            joined.install(pass, destination);
        }
        let send_only = self.list.iter().filter(|group| !group.is_subscribed);
        if send_only.clone().count() > MAX_SEND_ONLY {
            let oldest = send_only
                .min_by_key(|group| group.last_use)
                .map_or(*destination, |group| group.destination);
            self.list.retain(|group| group.destination != oldest);
            pass.interface().neighbours.remove(&oldest);
        }
        Ok(())
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>, place: &Place, broadcast: &GroupAttr) {
        if pass.is_tick {
            self.list.retain(|group| group.age(pass));
        }
        let mut questions = 0;
        for group in &mut self.list {
            group.take_answer(pass, place);
            questions += usize::from(group.join.lease.is_asked());
        }
        for group in &mut self.list {
            if group.join.is_due(pass) && questions < MAX_QUESTIONS {
                questions += 1;
                let state = group.state();
                group
                    .join
                    .ask(pass, place, &group.destination, state, Some(broadcast));
            }
        }
        pass.interface()
            .counters
            .set(Counter::Groups, self.list.len() as u64 + 1);
    }
}
