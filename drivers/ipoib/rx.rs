// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the UD and the connected-mode receive paths have in common.

use crate::{
    counters::{Counter, Counters},
    protocol::{
        mtu,
        wire::{self, ENCAP_LEN, HW_ADDR_LEN},
    },
};
use kernel::prelude::*;
use netdev::{NapiPoll, PacketType, PageChain, PagePool, RxSkb};
use rdma::consumer::RecvQueue;

/// Posts `count` new buffers of `length` bytes. Sleeps, so it locks the queue for each.
pub(crate) fn post_buffers<'a, const N: usize>(
    pool: &mut PagePool,
    count: u32,
    length: usize,
    recv_queue: impl Fn() -> RecvQueue<'a, N>,
) -> Result {
    for _ in 0..count {
        let buffer = PageChain::new(pool, length, GFP_KERNEL)?;
        recv_queue().stage(buffer)?;
    }
    recv_queue().post_recv()
}

/// Counts a WC that could not be made into a packet. The counters' lock must be held.
pub(crate) fn count_loss(counters: &Counters, error: Error) {
    if error == ENOMEM {
        counters.add_locked(Counter::RxDropped, true);
    } else {
        counters.add_locked(Counter::RxErrors, true);
        counters.add_locked(Counter::RxLengthErrors, error == EMSGSIZE);
    }
}

/// Gives the stack a packet that starts with its encapsulation header. The counters' lock must be
/// held.
#[inline]
pub(crate) fn deliver(
    mut skb: RxSkb,
    length: u32,
    to: PacketType,
    csum_ok: bool,
    counters: &Counters,
    poll: &mut NapiPoll<'_>,
) -> Result {
    let protocol = wire::protocol(skb.head())
        .filter(|_| length as usize > ENCAP_LEN)
        .ok_or(EMSGSIZE)?;
    // The hard header has the same length both ways, which GRO and packet sockets rely on.
    skb.pull_mac_header(HW_ADDR_LEN as u8, ENCAP_LEN)?;
    skb.describe(protocol, to, csum_ok);
    counters.add_locked(Counter::RxPackets, true);
    counters.add_locked(Counter::RxBytes, mtu::within(length));
    counters.add_locked(Counter::RxCsumOffload, csum_ok);
    counters.add_locked(Counter::Multicast, to == PacketType::Multicast);
    poll.gro_receive(skb);
    Ok(())
}
