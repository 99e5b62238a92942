// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transmit path, from the stack to a ring.

use crate::{
    counters::Counter,
    interface::{Interface, IpoibDevice},
    protocol::{
        mode::Mode,
        wire::{HardHeader, HARD_HEADER_LEN},
    },
    tx_error::TxError,
    tx_ring::{TxRing, TxState},
};
use netdev::SkBuff;

fn wants_cm(interface: &Interface, header: &HardHeader) -> bool {
    interface.mode() == Mode::Connected && header.to.accepts_rc && !header.needs_own_qp()
}

/// Picks the ring of a packet that cannot take just any.
pub(crate) fn select_queue(device: &IpoibDevice, head: &[u8]) -> Option<usize> {
    match HardHeader::parse(head) {
        Some(header) if wants_cm(device.data(), &header) => {
            Some(TxRing::index_for(device, &header.to.destination))
        }
        Some(header) if !header.needs_own_qp() => None,
        _ => Some(0),
    }
}

pub(crate) fn start_xmit(device: &IpoibDevice, queue: usize, skb: SkBuff, xmit_more: bool) {
    let interface = device.data();
    let result = interface
        .tx_rings
        .get(queue)
        .ok_or(TxError::Disconnected)
        .and_then(|ring| {
            let mut state = ring.lock();
            let state = Option::as_mut(&mut state).ok_or(TxError::Disconnected)?;
            let result = send(device, ring, state, skb, xmit_more);
            ring.end_xmit(state, xmit_more || interface.poll_batch.hold(queue));
            result
        });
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

#[inline]
fn send(
    device: &IpoibDevice,
    ring: &TxRing,
    state: &mut TxState,
    mut skb: SkBuff,
    xmit_more: bool,
) -> Result<(), TxError> {
    let is_whole = skb.length() as usize > HARD_HEADER_LEN && skb.may_pull(HARD_HEADER_LEN);
    let header = HardHeader::parse(skb.head())
        .filter(|_| is_whole)
        .ok_or(TxError::Malformed)?;
    let (interface, mut to) = (device.data(), header.to.destination);
    let mut table = &interface.neigh.paths;
    if to.is_multicast() {
        (to, table) = (state.domain.mgid(to.gid), &interface.neigh.groups);
    }
    let Some((skb, ah)) = table.look_up(device, &to.gid, skb) else {
        return Ok(());
    };
    if !wants_cm(interface, &header) {
        return ring.stage(state, skb, &to, ah, None, xmit_more);
    }
    let fits = state.ud.fits(&skb);
    match interface.neigh.connections.look_up(&to, skb, fits) {
        Some((skb, connection)) => ring.stage(state, skb, &to, ah, connection, xmit_more),
        None => Ok(()),
    }
}
