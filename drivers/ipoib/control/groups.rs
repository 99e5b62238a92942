// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The multicast groups besides the broadcast group.

use super::{
    attachments::Wanted,
    join::{is_refusal, Join},
    line::Line,
    Pass, Place, IDLE, MAX_QUESTIONS,
};
use crate::{
    counters::Counter,
    data::{Route, Signal},
    protocol::{
        lease::{LastUse, Millis},
        wire::{Address, Gid},
    },
};
use core::net::Ipv6Addr;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::Arc,
};
use rdma::consumer::{AddressHandle, GroupAttr, GroupRecord, JoinState, Membership};

/// How long an unused send-only group is kept if its join fails.
const IDLE_UNRESOLVED: Millis = 10_000;
/// How many idle groups are left in one pass. Other questions queue behind those messages.
const MAX_LEAVES: usize = 256;

/// The means to send to a group.
pub(super) struct Joined {
    pub(super) record: GroupRecord,
    route: Route,
}

impl Joined {
    pub(super) fn new(pass: &Pass<'_>, place: &Place, record: &GroupRecord) -> Result<Self> {
        let attributes = record.route(pass.port(), place.gid_index);
        Ok(Self {
            record: *record,
            route: Route {
                handle: AddressHandle::new(&pass.interface().pd, &attributes)?,
                attributes,
                path: None,
            },
        })
    }

    pub(super) fn install(&self, pass: &Pass<'_>, gid: &Gid) {
        let routes = &pass.interface().neighbours.groups;
        routes.set(pass.device, gid, self.route.clone());
    }
}

struct Group {
    gid: Gid,
    is_subscribed: bool,
    /// It outlasts a lost membership, since the switches still forward.
    joined: Option<Joined>,
    join: Join,
    /// There is one while the group is among the routes.
    last_use: Option<LastUse>,
    /// Whether the subnet manager refused the better kind of send-only join.
    is_plain: bool,
}

impl Group {
    fn state(&self) -> JoinState {
        match (self.is_subscribed, self.is_plain) {
            (true, _) => JoinState::Full,
            (false, false) => JoinState::SendOnlyFull,
            (false, true) => JoinState::SendOnly,
        }
    }

    fn follow(
        &mut self,
        pass: &Pass<'_>,
        place: &Place,
        record: &GroupRecord,
        wanted: &Wanted,
    ) -> Result {
        if self
            .joined
            .as_ref()
            .is_some_and(|old| old.record == *record)
        {
            return Ok(());
        }
        let joined = Joined::new(pass, place, record)?;
        if self.is_subscribed {
            let node = RBTreeNode::new(self.gid, record.lid, GFP_KERNEL)?;
            wanted.lock().insert(node);
            pass.interface().alarm.raise(Signal::Attachments);
        }
        self.joined.insert(joined).install(pass, &self.gid);
        Ok(())
    }

    fn take_answer(&mut self, pass: &mut Pass<'_>, place: &Place, wanted: &Wanted) {
        let Some(answer) = self.join.answer() else {
            return;
        };
        let Err(error) = answer.and_then(|record| self.follow(pass, place, &record, wanted)) else {
            return self.join.lease.grant();
        };
        let is_first = self.join.lease.failures() == 0;
        self.join.fail(pass);
        if is_refusal(error) {
            self.is_plain = !self.is_plain;
        }
        // The packets wait through the first failure, which may be only for the kind of join.
        if self.joined.is_none() && !is_first {
            self.note_use(pass);
            pass.interface().neighbours.groups.fail(&self.gid);
        }
        if is_first && self.is_subscribed && (answer.is_ok() || is_refusal(error)) {
            let gid = Ipv6Addr::from(self.gid);
            io::rate_limited!(pass.device.warn(format_args!(
                "cannot join group {gid}, trying again: {error:?}"
            )));
        }
    }

    fn note_use(&mut self, pass: &Pass<'_>) {
        if self.last_use.is_some() && pass.interface().neighbours.groups.take_used(&self.gid) {
            self.last_use = Some(LastUse::now(&pass.clock));
        }
    }

    /// Forgets the route if it is idle, and tells whether the group is still needed.
    fn age(&mut self, pass: &Pass<'_>) -> bool {
        let limit = match (&self.joined, self.join.lease.failures()) {
            (Some(_), _) => IDLE,
            // Its packets wait for its turn.
            (None, 0) => return true,
            (None, _) => IDLE_UNRESOLVED,
        };
        self.note_use(pass);
        let expires = |last_use: &mut LastUse| last_use.expires(false, &pass.clock, limit);
        if self.last_use.take_if(expires).is_some() {
            pass.interface().neighbours.groups.remove(&self.gid);
        }
        self.is_subscribed || self.last_use.is_some()
    }
}

/// The joins of one kind. Either list may name a group that has gone or has moved on.
struct Joins {
    waiting: Line<()>,
    asked: KVec<Gid>,
}

impl Joins {
    fn new() -> Result<Self> {
        Ok(Self {
            waiting: Line::new(),
            asked: KVec::with_capacity(MAX_QUESTIONS, GFP_KERNEL)?,
        })
    }
}

/// Puts a group in line if it is to be joined. Without memory, the next review does.
fn enlist(waiting: &mut Line<()>, group: &Group) {
    if let Some(time) = group.join.lease.due() {
        let _ = waiting.add(time, group.gid, ());
    }
}

pub(super) struct Groups {
    all: RBTree<Gid, Group>,
    count: usize,
    /// Send-only, then subscribed. They are apart, so that a burst of the one delays no other.
    joins: [Joins; 2],
    wanted: Arc<Wanted>,
    /// Whether the stack's list has yet to be followed, or memory ran out while it was.
    is_behind: bool,
}

impl Groups {
    pub(super) fn new(wanted: Arc<Wanted>) -> Result<Self> {
        Ok(Self {
            all: RBTree::new(),
            count: 0,
            joins: [Joins::new()?, Joins::new()?],
            wanted,
            is_behind: true,
        })
    }

    fn obtain(&mut self, pass: &Pass<'_>, gid: Gid, is_subscribed: bool) -> Result<&mut Group> {
        if self.all.get(&gid).is_none() {
            let group = Group {
                gid,
                is_subscribed,
                joined: None,
                join: Join::new(&pass.clock),
                last_use: None,
                is_plain: false,
            };
            enlist(&mut self.joins[usize::from(is_subscribed)].waiting, &group);
            self.all.try_create_and_insert(gid, group, GFP_KERNEL)?;
            self.count += 1;
        }
        self.all.get_mut(&gid).ok_or(ENOENT)
    }

    /// Leaves the groups that do not `stay`.
    fn retain(&mut self, mut stays: impl FnMut(&mut Group, &mut [Joins; 2], &Wanted) -> bool) {
        let mut cursor = self.all.cursor_front_mut();
        while let Some(mut at) = cursor {
            cursor = if stays(at.current_mut().1, &mut self.joins, &self.wanted) {
                at.move_next()
            } else {
                self.count -= 1;
                // After the last, the cursor would step back.
                let is_last = at.peek_next().is_none();
                at.remove_current().0.filter(|_| !is_last)
            };
        }
    }

    /// Follows the stack's list of groups.
    fn subscribe(&mut self, pass: &Pass<'_>, place: &Place) -> Result {
        let interface = pass.interface();
        let mut listed = RBTree::new();
        for address in interface.subscriptions.lock().iter() {
            let group = Address::parse(address).destination;
            let gid = place.domain.group(group.gid).gid;
            if group.is_ip_group() && gid != place.domain.broadcast().gid {
                listed.try_create_and_insert(gid, (), GFP_KERNEL)?;
            }
        }
        self.retain(|group, _, wanted| {
            let stays = listed.get(&group.gid).is_some() == group.is_subscribed;
            if !stays {
                interface.neighbours.groups.remove(&group.gid);
                wanted.lock().remove(&group.gid);
                interface.alarm.raise(Signal::Attachments);
            }
            stays
        });
        let umcast = interface.settings().umcast;
        for &gid in listed.keys() {
            if !(umcast && Membership::exists(pass.port(), rdma::Gid(gid))) {
                self.obtain(pass, gid, true)?;
            }
        }
        Ok(())
    }

    /// Finds a route for packets to a group.
    fn serve(&mut self, pass: &Pass<'_>, gid: Gid) -> Result {
        let group = self.obtain(pass, gid, false)?;
        group.last_use = Some(LastUse::now(&pass.clock));
        if let Some(joined) = &group.joined {
            joined.install(pass, &gid);
        }
        Ok(())
    }

    /// Looks at every group, for those that are idle and those that the subnet has forgotten.
    fn review(&mut self, pass: &Pass<'_>) {
        let mut leaves = 0;
        self.retain(|group, joins, _| {
            let stays = leaves == MAX_LEAVES || group.age(pass);
            leaves += usize::from(!stays);
            if stays {
                group.join.check(pass);
                enlist(&mut joins[usize::from(group.is_subscribed)].waiting, group);
            }
            stays
        });
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>, place: &Place, broadcast: &GroupAttr) {
        let interface = pass.interface();
        if interface.alarm.take(Signal::Subscriptions) | (pass.is_tick && self.is_behind) {
            self.is_behind = self.subscribe(pass, place).is_err();
        }
        interface.neighbours.groups.take_needs(|gid, _| {
            if gid != place.domain.broadcast().gid && self.serve(pass, gid).is_err() {
                interface.neighbours.groups.remove(&gid);
            }
        });
        if pass.is_tick || pass.subnet_changed {
            self.review(pass);
        }
        for Joins { waiting, asked } in self.joins.iter_mut().rev() {
            asked.retain(|gid| {
                self.all.get_mut(gid).is_some_and(|group| {
                    group.take_answer(pass, place, &self.wanted);
                    enlist(waiting, group);
                    group.join.lease.is_asked()
                })
            });
            while asked.len() < MAX_QUESTIONS {
                let Some((gid, ())) = waiting.take_due(&mut pass.clock) else {
                    break;
                };
                let group = self.all.get_mut(&gid);
                if let Some(group) = group.filter(|group| group.join.lease.is_due(&mut pass.clock))
                {
                    let state = group.state();
                    group.join.ask(pass, place, &gid, state, Some(broadcast));
                    enlist(waiting, group);
                    // The room is reserved.
                    let _ = asked.push_within_capacity(gid);
                }
            }
        }
        interface
            .counters
            .set(Counter::Groups, self.count as u64 + 1);
    }
}
