// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Receiving: an RQ whose WQEs always have their buffers, and the packets made of those.

use super::{
    counters::{Counter, Counters},
    napi_cq::{NapiCq, Waker},
    wiring::Wiring,
};
use crate::{
    core::{hw, WqBuffer},
    wq,
};
use connectx::{
    cqe::{Cqe, CqeOpcode, CqeSyndrome},
    wq::WqSize,
    wqe::{DataSeg, DS},
    Layout,
};
use kernel::{prelude::*, sync::Arc};
use netdev::{ethtool::Coalesce, Features, NapiPoll, PacketType, PageChain, PagePool, RxSkb};

/// The longest frame that any port takes.
pub(super) const LONGEST_FRAME: usize = 10_000;
type Buffer = PageChain<{ PageChain::<1>::pages_for(LONGEST_FRAME) }>;

/// How many rings' worth of pages the pool takes back. Sockets hold more than one, and a page that
/// finds the pool full is unmapped, only to be mapped again.
const SPARE_RINGS: u32 = 4;
const GRH: usize = 40;
const IPOIB_HEADER: usize = 4;
const IPOIB_ADDRESS: usize = 20;

pub(super) struct RxRing {
    /// First, since the card must let go of the buffers before they are freed.
    rq: hw::Rq,
    pub(super) cq: NapiCq,
    wqes: Wqes,
    buffers: KVVec<Buffer>,
    pool: PagePool,
    /// Counts the WQEs that have completed.
    head: u32,
    underlay: Option<u32>,
}

struct Wqes {
    memory: Arc<WqBuffer>,
    size: WqSize,
    lkey: u32,
}

impl Wqes {
    /// A buffer keeps its length, so what follows its segments needs writing only once.
    #[inline(always)]
    fn write(&self, index: u32, segments: impl Iterator<Item = DataSeg>) {
        let mut offset = self.size.offset(index);
        for segment in segments {
            if let Ok(slot) = self.memory.pages.slot(offset) {
                slot.write(&segment.0);
            }
            offset = offset.wrapping_add(DS);
        }
    }

    #[inline(always)]
    fn segments<'a>(&self, buffer: &'a Buffer) -> impl Iterator<Item = DataSeg> + 'a {
        let lkey = self.lkey;
        (buffer.dma_segments()).map(move |(at, length)| DataSeg::new(at, length, lkey))
    }
}

impl RxRing {
    pub(super) fn new(
        wiring: &Wiring,
        waker: &Waker,
        depth: u32,
        frame_len: usize,
        coalesce: Coalesce,
    ) -> Result<Self> {
        let (hca, length) = (&wiring.hca, frame_len + wiring.underlay.map_or(0, |_| GRH));
        let pages = Buffer::pages_for(length) as u32;
        let size = hca.limits.size_rq(depth, pages).ok_or(EINVAL)?;
        let wqes = Wqes {
            memory: hca.alloc_wq_buffer(size.bytes())?,
            size,
            lkey: wiring.lkey,
        };
        let mut pool = PagePool::for_function(hca.pci(), SPARE_RINGS * size.entries() * pages)?;
        let mut buffers = KVVec::with_capacity(size.entries() as usize, GFP_KERNEL)?;
        for index in 0..size.entries() {
            let buffer = Buffer::new(&mut pool, length, GFP_KERNEL)?;
            let list = Iterator::chain(wqes.segments(&buffer), [DataSeg::terminator()]);
            wqes.write(index, list.take(size.ds_per_entry()));
            buffers.push(buffer, GFP_KERNEL)?;
        }
        let cq = NapiCq::new(hca, size.entries(), waker, coalesce)?;
        let (memory, pd) = ((&wqes.memory).into(), wiring.pd.clone());
        let rq = hw::Rq::create(
            hca,
            size,
            memory,
            cq.hw.clone(),
            pd,
            wiring.q_counter.clone(),
        )?;
        wq::publish(&wqes.memory, size.entries());
        Ok(Self {
            rq,
            cq,
            wqes,
            buffers,
            pool,
            head: 0,
            underlay: wiring.underlay,
        })
    }

    pub(super) fn rqn(&self) -> u32 {
        self.rq.rqn()
    }

    /// Receives up to `budget` frames. Returns how many, and whether the RQ still works.
    #[inline]
    pub(super) fn poll(
        &mut self,
        poll: &mut NapiPoll<'_>,
        budget: u32,
        counters: &Counters,
    ) -> (u32, bool) {
        let (entries, features) = (self.wqes.size.entries(), poll.device().features());
        let (mask, mut done, mut is_healthy) = (entries - 1, 0, true);
        while let Some(cqe) = (done < budget).then(|| self.cq.ring.peek(done)).flatten() {
            done += 1;
            let is_next = (u32::from(cqe.get(Cqe::WQE_COUNTER)) ^ self.head) & mask == 0;
            let buffer = &mut self.buffers[(self.head & mask) as usize];
            let skb = match cqe.opcode().filter(|_| is_next) {
                Some(CqeOpcode::RespSend | CqeOpcode::RespSendImm) => {
                    buffer.build_skb(cqe.get(Cqe::BYTE_CNT) as usize, &mut self.pool, poll)
                }
                Some(CqeOpcode::RespErr) if cqe.syndrome() == Some(CqeSyndrome::LocalLengthErr) => {
                    Err(EMSGSIZE)
                }
                // The card may still have this buffer, so it stays where it is.
                _ => {
                    counters.add(Counter::RxErrors, true);
                    is_healthy = false;
                    continue;
                }
            };
            self.wqes.write(self.head, self.wqes.segments(buffer));
            self.head = self.head.wrapping_add(1);
            if let Err(error) =
                skb.and_then(|skb| self.deliver(skb, &cqe, features, poll, counters))
            {
                let counter = if error == ENOMEM {
                    Counter::RxDropped
                } else {
                    Counter::RxErrors
                };
                counters.add(counter, true);
                counters.add(Counter::RxLengthErrors, error == EMSGSIZE);
            }
        }
        if done > 0 {
            self.cq.ring.consume(done);
            wq::publish(&self.wqes.memory, self.head.wrapping_add(entries));
        }
        (done, is_healthy)
    }

    #[inline]
    fn deliver(
        &self,
        mut skb: RxSkb,
        cqe: &Cqe,
        features: Features,
        poll: &mut NapiPoll<'_>,
        counters: &Counters,
    ) -> Result {
        let (mut length, mut is_summed) =
            (cqe.get(Cqe::BYTE_CNT), features.contains(Features::RXCSUM));
        let is_multicast = if let Some(underlay) = self.underlay {
            let Some(to) = ipoib_destination(&skb, cqe, underlay, poll) else {
                return Ok(());
            };
            skb.pull(GRH)?;
            let &[high, low, _, _, _] = skb.head().first_chunk().ok_or(EMSGSIZE)?;
            // The hard header has the same length both ways, which GRO and packet sockets rely on.
            skb.pull_mac_header(IPOIB_ADDRESS as u8, IPOIB_HEADER)?;
            skb.describe(u16::from_be_bytes([high, low]), to, false);
            if is_summed {
                skb.set_csum_complete(cqe.get(Cqe::CHECK_SUM));
            }
            length -= (GRH + IPOIB_HEADER) as u32;
            to == PacketType::Multicast
        } else {
            is_summed &= cqe.get(Cqe::L3_OK) && cqe.get(Cqe::L4_OK);
            if is_summed {
                skb.set_csum_unnecessary();
            }
            poll.pull_ethernet_header(&mut skb)?
        };
        let is_hashed = features.contains(Features::RXHASH) && cqe.get(Cqe::RSS_HTYPE_IP) != 0;
        let hash = (
            cqe.get(Cqe::RSS_HASH_RESULT),
            cqe.get(Cqe::RSS_HTYPE_L4) != 0,
        );
        skb.set_flow(poll.index() as u16, is_hashed.then_some(hash));
        counters.add(Counter::RxPackets, true);
        counters.add(Counter::RxBytes, length);
        counters.add(Counter::RxCsumOffload, is_summed);
        counters.add(Counter::Multicast, is_multicast);
        poll.gro_receive(skb);
        Ok(())
    }
}

/// `None` for the interface's own multicast, which the stack has looped back already.
#[inline]
fn ipoib_destination(
    skb: &RxSkb,
    cqe: &Cqe,
    underlay: u32,
    poll: &NapiPoll<'_>,
) -> Option<PacketType> {
    let grh = skb
        .head()
        .first_chunk::<GRH>()
        .filter(|_| cqe.get(Cqe::GRH) != 0);
    let Some((sgid, dgid @ [0xff, ..])) = grh.map(|grh| grh[8..].split_at(16)) else {
        return Some(PacketType::Host);
    };
    let [own, broadcast] = poll.device().addresses();
    if cqe.get(Cqe::RQPN) == underlay && *sgid == own[4..IPOIB_ADDRESS] {
        return None;
    }
    Some(match *dgid == broadcast[4..IPOIB_ADDRESS] {
        true => PacketType::Broadcast,
        false => PacketType::Multicast,
    })
}
