// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An interface that carries packets.

use super::{
    attachments::{attach, Attached, Attachments},
    groups::Joined,
    inbound::Inbound,
    peers::Peers,
    resolver, Pass, Place,
};
use crate::{
    counters::Counter,
    data::{Identity, Signal, Terms},
    interface::Device,
    protocol::mtu,
};
use io::work::Worker;
use kernel::{prelude::*, sync::aref::ARef};
use netdev::TxQueue;
use rdma::{
    consumer::{GroupAttr, GroupRecord},
    QpAttr, QpState,
};

/// The running data path. Dropping it stops that, and frees every packet and route.
struct Queues(ARef<Device>);

impl Queues {
    fn start(pass: &Pass<'_>, place: &Place, group: &GroupAttr) -> Result<Self> {
        let (this, interface) = (Self(pass.device.hold()), pass.interface());
        let (rings, mtu) = (
            interface.settings().rings,
            mtu::within(group.mtu.bytes()).min(interface.family.limits.datagram_mtu),
        );
        let state = |state| QpAttr {
            qp_state: Some(state),
            ..QpAttr::default()
        };
        for (index, lane) in interface
            .lanes
            .iter()
            .take(pass.device.tx_queues())
            .enumerate()
        {
            lane.qp.modify(&QpAttr {
                port_num: Some(pass.port().number()),
                pkey_index: Some(place.pkey_index),
                qkey: Some(group.qkey),
                ..state(QpState::Init)
            })?;
            if index == 0 {
                let identity = Identity {
                    own: place.own,
                    lid: place.lid,
                    broadcast: place.domain.broadcast().gid,
                    mtu,
                };
                interface
                    .datagrams
                    .start(&interface.family, &lane.qp, rings.rx, identity)?;
            }
            lane.qp.modify(&state(QpState::Rtr))?;
            lane.qp.modify(&QpAttr {
                sq_psn: Some(0),
                ..state(QpState::Rts)
            })?;
            let queue = TxQueue::start(pass.device, index)?;
            lane.start(
                queue,
                Terms {
                    domain: place.domain,
                    qkey: group.qkey,
                    mtu,
                    depth: rings.tx,
                },
            );
        }
        interface.update(|settings| settings.mtu.set_group(mtu));
        Ok(this)
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        let interface = self.0.data();
        let _pool = interface.datagrams.stop();
        for lane in &interface.lanes {
            lane.stop();
            if let Err(error) = lane.qp.reset() {
                io::rate_limited!(self.0.warn(format_args!("cannot reset a QP: {error:?}")));
            }
            lane.qp.take_events();
        }
        interface.neighbours.clear();
        interface.alarm.take(Signal::Fault);
        for gauge in [
            Counter::Paths,
            Counter::Groups,
            Counter::Outbound,
            Counter::Inbound,
        ] {
            interface.counters.set(gauge, 0);
        }
    }
}

pub(super) struct Online {
    /// First, since it fills the tables that the next empties.
    _resolver: Worker,
    /// Early, so that the data path has let go of all below before it is dropped.
    _queues: Queues,
    broadcast: Joined,
    attached: Option<Attached>,
    attachments: Attachments,
    peers: Peers,
    inbound: Inbound,
}

impl Online {
    pub(super) fn start(pass: &mut Pass<'_>, place: &Place, group: &GroupRecord) -> Result<Self> {
        let queues = Queues::start(pass, place, &group.attributes)?;
        let gid = place.domain.broadcast().gid;
        let attached = Some(attach(pass, gid, group.lid)?);
        let broadcast = Joined::new(pass, place, group)?;
        pass.interface().neighbours.groups.reserve(&gid)?;
        broadcast.install(pass, &gid);
        let (attachments, inbound) = (Attachments::new()?, Inbound::new(pass, place)?);
        let wanted = attachments.wanted.clone();
        Ok(Self {
            _resolver: resolver::start(pass.device, *place, group.attributes, wanted)?,
            _queues: queues,
            broadcast,
            attached,
            attachments,
            peers: Peers::default(),
            inbound,
        })
    }

    pub(super) fn attributes(&self) -> GroupAttr {
        self.broadcast.record.attributes
    }

    /// The broadcast group was joined again, perhaps at another LID.
    pub(super) fn rejoined(
        &mut self,
        pass: &mut Pass<'_>,
        place: &Place,
        group: &GroupRecord,
    ) -> Result {
        // The subnet manager answers again, so what was put off for its silence is due.
        pass.interface().alarm.raise(Signal::Rejoined);
        if self.broadcast.record != *group {
            let gid = place.domain.broadcast().gid;
            self.broadcast = Joined::new(pass, place, group)?;
            self.broadcast.install(pass, &gid);
            // A QP has one attachment for a group, whatever the LID.
            self.attached = None;
            self.attached = Some(attach(pass, gid, group.lid)?);
        }
        Ok(())
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>, place: &Place) {
        if pass.is_tick {
            pass.interface().lanes.iter().for_each(|lane| lane.nudge());
        }
        self.attachments.step(pass);
        self.peers.step(pass, place);
        self.inbound.step(pass, place);
    }
}
