// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An interface that carries packets.

use super::{
    groups::{Groups, Joined},
    inbound::Inbound,
    peers::Peers,
    Pass, Place,
};
use crate::{
    counters::Counter,
    data::{Identity, Signal, Terms},
    interface::Device,
    protocol::{mtu, wire::Destination},
};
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
                    broadcast: Destination::broadcast(place.pkey).gid,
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
            let queue = TxQueue::start(pass.device, index).ok_or(EINVAL)?;
            lane.start(
                queue,
                Terms {
                    pkey: place.pkey,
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
    /// First, so that the data path has let go of all below before it is dropped.
    _queues: Queues,
    broadcast: Joined,
    groups: Groups,
    peers: Peers,
    inbound: Inbound,
}

impl Online {
    pub(super) fn start(pass: &mut Pass<'_>, place: &Place, group: &GroupRecord) -> Result<Self> {
        let queues = Queues::start(pass, place, &group.attributes)?;
        let destination = Destination::broadcast(place.pkey);
        let broadcast = Joined::new(pass, place, group, true)?;
        pass.interface().neighbours.reserve(&destination)?;
        broadcast.install(pass, &destination);
        pass.interface().alarm.raise(Signal::Subscriptions);
        Ok(Self {
            _queues: queues,
            broadcast,
            groups: Groups::default(),
            peers: Peers::default(),
            inbound: Inbound::new(pass, place)?,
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
        if self.broadcast.record != *group {
            self.broadcast = Joined::new(pass, place, group, true)?;
            self.broadcast
                .install(pass, &Destination::broadcast(place.pkey));
        }
        // The subnet manager answers again, so what was put off for its silence is due.
        pass.subnet_changed = true;
        Ok(())
    }

    pub(super) fn step(&mut self, pass: &mut Pass<'_>, place: &Place) {
        let (interface, attributes) = (pass.interface(), self.attributes());
        if interface.alarm.take(Signal::Subscriptions) | (pass.is_tick && self.groups.is_behind) {
            self.groups.subscribe(pass, place);
        }
        if interface.alarm.take(Signal::Needs) {
            interface.neighbours.take_needs(|destination, needs| {
                let result = match destination {
                    _ if destination == Destination::broadcast(place.pkey) => Ok(()),
                    _ if destination.is_group() => self.groups.serve(pass, &destination),
                    _ => self.peers.serve(pass, &destination, needs),
                };
                if result.is_err() {
                    interface.neighbours.remove(&destination);
                }
            });
        }
        if pass.is_tick {
            interface.lanes.iter().for_each(|lane| lane.reap());
        }
        self.groups.step(pass, place, &attributes);
        self.peers.step(pass, place, attributes.traffic_class);
        self.inbound.step(pass, place);
    }
}
