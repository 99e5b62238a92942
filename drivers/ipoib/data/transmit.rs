// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Sending a packet.

use super::lane::{Lane, Refusal, Running};
use crate::{
    counters::Counter,
    interface::{Device, Interface},
    protocol::{
        mtu::Mode,
        wire::{Destination, LinkHeader, LINK_HEADER},
    },
};
use netdev::SkBuff;

/// The lane that has the connection to `peer`.
pub(crate) fn lane_for(device: &Device, peer: &Destination) -> usize {
    peer.hash(0) % device.tx_queues().max(1)
}

fn connects(interface: &Interface, header: &LinkHeader) -> bool {
    interface.mode() == Mode::Connected && header.to.connects && !header.needs_own_qp()
}

/// Picks the lane of a packet that cannot take just any.
pub(crate) fn select_lane(device: &Device, head: &[u8]) -> Option<usize> {
    match LinkHeader::parse(head) {
        Some(header) if connects(device.data(), &header) => {
            Some(lane_for(device, &header.to.destination))
        }
        Some(header) if !header.needs_own_qp() => None,
        _ => Some(0),
    }
}

pub(crate) fn transmit(device: &Device, queue: usize, packet: SkBuff, more: bool) {
    let interface = device.data();
    let result = interface
        .lanes
        .get(queue)
        .ok_or(Refusal::Disconnected)
        .and_then(|lane| {
            let mut running = lane.lock();
            let running = Option::as_mut(&mut running).ok_or(Refusal::Disconnected)?;
            let result = send(device, lane, running, packet, more);
            lane.finish(running, more || interface.replies.hold(queue));
            result
        });
    let Err(refusal) = result else { return };
    interface.counters.add(Counter::TxDropped, 1);
    let counter = match refusal {
        Refusal::TooBig(packet, mtu) => {
            // It may send ICMP through this very lane, so the lock is gone by now.
            packet.report_too_big(device, mtu);
            Counter::TxTooBig
        }
        Refusal::Malformed => Counter::TxMalformed,
        Refusal::Disconnected => Counter::TxUnresolved,
        Refusal::Congested => Counter::TxCongested,
        Refusal::Failed => Counter::TxErrors,
    };
    interface.counters.add(counter, 1);
}

#[inline]
fn send(
    device: &Device,
    lane: &Lane,
    running: &mut Running,
    mut packet: SkBuff,
    more: bool,
) -> Result<(), Refusal> {
    let is_whole = packet.length() as usize > LINK_HEADER && packet.extend_head(LINK_HEADER);
    let header = LinkHeader::parse(packet.head())
        .filter(|_| is_whole)
        .ok_or(Refusal::Malformed)?;
    let (interface, mut to) = (device.data(), header.to.destination);
    let mut routes = &interface.neighbours.paths;
    if to.is_group() {
        (to, routes) = (
            running.terms.domain.group(to.gid),
            &interface.neighbours.groups,
        );
    }
    let Some((packet, handle)) = routes.route(device, &to.gid, packet) else {
        return Ok(());
    };
    if !connects(interface, &header) {
        return lane.stage(running, packet, &to, handle, None, more);
    }
    let fits = Lane::fits(running, &packet);
    match interface.neighbours.connections.route(&to, packet, fits) {
        Some((packet, connection)) => lane.stage(running, packet, &to, handle, connection, more),
        None => Ok(()),
    }
}
