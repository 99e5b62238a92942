// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transmit path, from the stack to a ring or to the provider's queues.

use crate::{
    counters::Counter,
    enhanced::Enhanced,
    interface::{Interface, IpoibDevice},
    protocol::{
        mode::Mode,
        mtu,
        wire::{self, BroadcastDomain, Destination, HardHeader, HARD_HEADER_LEN, HW_ADDR_LEN},
    },
    tx_error::TxError,
    tx_ring::{TxRing, TxState},
};
use kernel::sync::Arc;
use netdev::{Gso, SkBuff};
use rdma::consumer::{Ah, QpKey, RdmaNetdev};

fn wants_cm(interface: &Interface, header: &HardHeader) -> bool {
    interface.mode() == Mode::Connected && header.to.accepts_rc && !header.needs_own_qp()
}

/// Picks the queue of a packet that cannot take just any.
pub(crate) fn select_queue(device: &IpoibDevice, head: &[u8]) -> Option<usize> {
    match HardHeader::parse(head) {
        Some(header) if wants_cm(device.data(), &header) => {
            let ring = Interface::ring_for(device, &header.to.destination);
            Some(ring % device.real_num_tx_queues().max(1))
        }
        Some(header) if !header.needs_own_qp() => None,
        // Each of the provider's queues sends as the QP in the address.
        _ => device.data().enhanced.is_none().then_some(0),
    }
}

pub(crate) fn start_xmit(device: &IpoibDevice, queue: usize, skb: SkBuff, xmit_more: bool) {
    let interface = device.data();
    let result = match &interface.enhanced {
        None => on_ring(interface, queue, xmit_more, |ring, state| {
            send_by_verbs(device, ring, state, skb, xmit_more)
        }),
        Some(enhanced) => send_enhanced(device, enhanced, queue, skb, xmit_more),
    };
    let Err(error) = result else { return };
    interface.counters.add(Counter::TxDropped, 1);
    let counter = match error {
        TxError::TooBig(skb, mtu) => {
            // It may send ICMP through this very ring, so the lock is gone by now.
            skb.report_too_big(device, mtu);
            Counter::TxTooBig
        }
        TxError::Malformed => Counter::TxMalformed,
        TxError::Disconnected => Counter::TxUnresolved,
        TxError::Congested => Counter::TxCongested,
        TxError::Failed => Counter::TxErrors,
    };
    interface.counters.add(counter, 1);
}

/// Lets `stage` use a ring, and then posts what has no reason to wait.
#[inline]
fn on_ring<R>(
    interface: &Interface,
    index: usize,
    xmit_more: bool,
    stage: impl FnOnce(&TxRing, &mut TxState) -> Result<R, TxError>,
) -> Result<R, TxError> {
    let ring = interface.tx_rings.get(index).ok_or(TxError::Disconnected)?;
    let mut state = ring.lock();
    let state = Option::as_mut(&mut state).ok_or(TxError::Disconnected)?;
    let result = stage(ring, state);
    ring.end_xmit(state, xmit_more || interface.poll_batch.hold(index));
    result
}

/// Where a packet goes.
struct Route {
    to: Destination,
    ah: Arc<Ah>,
    connection: Option<QpKey>,
}

/// Finds a packet's route and takes off its hardware address, unless it has to wait for either.
#[inline]
fn route(
    device: &IpoibDevice,
    (mtu, domain): (u32, BroadcastDomain),
    mut skb: SkBuff,
) -> Result<Option<(SkBuff, Route)>, TxError> {
    let is_whole = skb.length() as usize > HARD_HEADER_LEN && skb.may_pull(HARD_HEADER_LEN);
    let header = HardHeader::parse(skb.head())
        .filter(|_| is_whole)
        .ok_or(TxError::Malformed)?;
    let (interface, mut to) = (device.data(), header.to.destination);
    let mut table = &interface.neigh.paths;
    if to.is_multicast() {
        (to, table) = (domain.mgid(to.gid), &interface.neigh.groups);
    } else if interface.enhanced.is_some() && wire::finds_neighbour(&skb.head()[HW_ADDR_LEN..]) {
        table.probed(&to.gid);
    }
    let Some((mut skb, ah)) = table.look_up(device, &to.gid, skb) else {
        return Ok(None);
    };
    let mut connection = None;
    if wants_cm(interface, &header) {
        let fits = skb.length() <= mtu + HARD_HEADER_LEN as u32;
        let Some(found) = interface.neigh.connections.look_up(&to, skb, fits) else {
            return Ok(None);
        };
        (skb, connection) = found;
    }
    skb.pull(HW_ADDR_LEN).map_err(|_| TxError::Malformed)?;
    let connection = connection.filter(|_| !skb.is_gso());
    Ok(Some((skb, Route { to, ah, connection })))
}

/// Checks that a packet, or each segment of it, fits a datagram.
#[inline]
fn fit(mut skb: SkBuff, mtu: u32, route: &Route) -> Result<(SkBuff, Option<Gso>), TxError> {
    let gso = (skb.is_gso().then(|| skb.gso()).transpose()).map_err(|_| TxError::Malformed)?;
    let longest = gso.map_or(skb.length(), |gso| {
        gso.header_len as u32 + u32::from(gso.mss)
    });
    match route.connection {
        _ if mtu::within(longest) <= mtu => Ok((skb, gso)),
        // A passing failure must not lower the sender's path MTU for minutes.
        Some(_) => Err(TxError::Disconnected),
        None => Err(TxError::TooBig(skb, mtu)),
    }
}

#[inline]
fn send_by_verbs(
    device: &IpoibDevice,
    ring: &TxRing,
    state: &mut TxState,
    skb: SkBuff,
    xmit_more: bool,
) -> Result<(), TxError> {
    let mtu = state.ud.as_ref().ok_or(TxError::Failed)?.mtu();
    let Some((skb, route)) = route(device, (mtu, state.domain), skb)? else {
        return Ok(());
    };
    let left = match route.connection {
        Some(connection) => ring.stage_connected(state, skb, &route.to, connection)?,
        None => Some(skb),
    };
    left.map_or(Ok(()), |skb| {
        let (skb, gso) = fit(skb, mtu, &route)?;
        ring.stage_datagram(state, skb, (route.ah, route.to.qpn), gso, xmit_more)
    })
}

/// Datagrams take no ring, and no lock but that of the provider's queue.
#[inline]
fn send_enhanced(
    device: &IpoibDevice,
    enhanced: &Enhanced,
    queue: usize,
    skb: SkBuff,
    xmit_more: bool,
) -> Result<(), TxError> {
    let (interface, link) = (device.data(), enhanced.link().ok_or(TxError::Disconnected)?);
    let mut is_left_staged = false;
    let result = route(device, link, skb).and_then(|routed| {
        let Some((skb, route)) = routed else {
            return Ok(());
        };
        let left = match route.connection {
            Some(connection) => {
                let index = Interface::ring_for(device, &route.to);
                is_left_staged = xmit_more && index == queue;
                on_ring(interface, index, is_left_staged, |ring, state| {
                    ring.stage_connected(state, skb, &route.to, connection)
                })?
            }
            None => Some(skb),
        };
        left.map_or(Ok(()), |skb| {
            let (skb, _) = fit(skb, link.0, &route)?;
            let provider = RdmaNetdev::of(device).ok_or(TxError::Failed)?;
            (provider.send(skb, &route.ah, route.to.qpn)).map_err(|_| TxError::Failed)
        })
    });
    // The packet before may have been left on this queue's ring for this one to post.
    if !is_left_staged && interface.mode() == Mode::Connected {
        let _ = on_ring(interface, queue, false, |_, _| Ok(()));
    }
    result
}
