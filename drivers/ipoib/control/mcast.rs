// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The multicast groups besides the broadcast group.

use super::{
    due_queue::DueQueue,
    mcast_attach::WantedMgids,
    mcast_group::McastGroup,
    pass::{Endpoint, Pass, MAX_SA_QUERIES},
};
use crate::{
    counters::Counter,
    protocol::{
        retry::{LastUse, Millis},
        window::Window,
        wire::{Gid, HwAddr},
    },
    works::WorkFlag,
};
use kernel::{prelude::*, rbtree::RBTree, sync::Arc};
use rdma::consumer::{McastAttr, SaMulticast};

/// How many idle groups are left in one pass. Other SA queries queue behind those MADs.
const MAX_LEAVES: usize = 256;

/// The joins of one kind. Either list may name a group that has gone or has moved on.
struct Joins {
    waiting: DueQueue<()>,
    /// Each with the time at which it was sent.
    in_flight: KVec<(Gid, Millis)>,
    window: Window,
}

impl Joins {
    fn new() -> Result<Self> {
        Ok(Self {
            waiting: DueQueue::new(),
            in_flight: KVec::with_capacity(MAX_SA_QUERIES, GFP_KERNEL)?,
            window: Window::new(MAX_SA_QUERIES),
        })
    }
}

/// Queues a group if it is to be joined. Without memory, the next review does.
fn enqueue(waiting: &mut DueQueue<()>, group: &McastGroup) {
    if let Some(time) = group.join.retry.due() {
        let _ = waiting.add(time, group.mgid, ());
    }
}

pub(super) struct McastGroups {
    all: RBTree<Gid, McastGroup>,
    count: usize,
    /// Send-only, then subscribed. They are apart, so that a burst of the one delays no other.
    joins: [Joins; 2],
    wanted: Arc<WantedMgids>,
    /// Whether the stack's list has yet to be followed, or memory ran out while it was.
    is_behind: bool,
}

impl McastGroups {
    pub(super) fn new(wanted: Arc<WantedMgids>) -> Result<Self> {
        Ok(Self {
            all: RBTree::new(),
            count: 0,
            joins: [Joins::new()?, Joins::new()?],
            wanted,
            is_behind: true,
        })
    }

    fn obtain(
        &mut self,
        pass: &Pass<'_>,
        mgid: Gid,
        is_subscribed: bool,
    ) -> Result<&mut McastGroup> {
        if self.all.get(&mgid).is_none() {
            let group = McastGroup::new(pass, mgid, is_subscribed);
            enqueue(&mut self.joins[usize::from(is_subscribed)].waiting, &group);
            self.all.try_create_and_insert(mgid, group, GFP_KERNEL)?;
            self.count += 1;
        }
        self.all.get_mut(&mgid).ok_or(ENOENT)
    }

    /// Leaves the groups that do not `stay`.
    fn retain(
        &mut self,
        mut stays: impl FnMut(&mut McastGroup, &mut [Joins; 2], &WantedMgids) -> bool,
    ) {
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

    /// Follows the stack's multicast list.
    fn subscribe(&mut self, pass: &Pass<'_>, endpoint: &Endpoint) -> Result {
        let interface = pass.interface();
        let mut listed = RBTree::new();
        for address in interface.mcast_list.lock().iter() {
            let group = HwAddr::parse(address).destination;
            let mgid = endpoint.domain.mgid(group.gid).gid;
            if group.is_ip_multicast() && mgid != endpoint.domain.broadcast().gid {
                listed.try_create_and_insert(mgid, (), GFP_KERNEL)?;
            }
        }
        self.retain(|group, _, wanted| {
            let stays = listed.get(&group.mgid).is_some() == group.is_subscribed;
            if !stays {
                interface.neigh.groups.remove(&group.mgid);
                wanted.lock().remove(&group.mgid);
                interface.works.raise(WorkFlag::Attachments);
            }
            stays
        });
        let umcast = interface.settings().umcast;
        for &mgid in listed.keys() {
            if !(umcast && SaMulticast::is_full_member(pass.port(), rdma::Gid(mgid))) {
                self.obtain(pass, mgid, true)?;
            }
        }
        Ok(())
    }

    /// Finds a route for packets to a group.
    fn serve(&mut self, pass: &Pass<'_>, mgid: Gid) -> Result {
        let group = self.obtain(pass, mgid, false)?;
        group.last_use = Some(LastUse::now(&pass.clock));
        if let Some(joined) = &group.joined {
            joined.install(pass, &mgid);
        }
        Ok(())
    }

    /// Looks at every group, for those that are idle and those that the SA has forgotten.
    fn review(&mut self, pass: &Pass<'_>) {
        let mut leaves = 0;
        self.retain(|group, joins, _| {
            let stays = leaves == MAX_LEAVES || group.age(pass);
            leaves += usize::from(!stays);
            if stays {
                group.join.check(pass);
                enqueue(&mut joins[usize::from(group.is_subscribed)].waiting, group);
            }
            stays
        });
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>, endpoint: &Endpoint, broadcast: &McastAttr) {
        let interface = pass.interface();
        if interface.works.take(WorkFlag::McastList) | (pass.is_tick && self.is_behind) {
            self.is_behind = self.subscribe(pass, endpoint).is_err();
        }
        interface.neigh.groups.take_requests(|mgid, _| {
            if mgid != endpoint.domain.broadcast().gid && self.serve(pass, mgid).is_err() {
                interface.neigh.groups.remove(&mgid);
            }
        });
        if pass.is_tick || pass.subnet_changed {
            self.review(pass);
        }
        for Joins {
            waiting,
            in_flight,
            window,
        } in self.joins.iter_mut().rev()
        {
            in_flight.retain(|(mgid, sent)| {
                self.all.get_mut(mgid).is_some_and(|group| {
                    group.take_response(pass, endpoint, &self.wanted);
                    enqueue(waiting, group);
                    let stays = group.join.retry.is_in_flight();
                    if !stays {
                        window.note(pass.clock.now().saturating_sub(*sent));
                    }
                    stays
                })
            });
            while in_flight.len() < window.size() {
                let Some((mgid, ())) = waiting.take_due(&mut pass.clock) else {
                    break;
                };
                let group = self.all.get_mut(&mgid);
                if let Some(group) = group.filter(|group| group.join.retry.is_due(&mut pass.clock))
                {
                    let join_state = group.join_state();
                    group
                        .join
                        .send(pass, endpoint, &mgid, join_state, Some(broadcast));
                    enqueue(waiting, group);
                    // The room is reserved.
                    let _ = in_flight.push_within_capacity((mgid, pass.clock.now()));
                }
            }
        }
        interface
            .counters
            .set(Counter::Groups, self.count as u64 + 1);
    }
}
