// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Sending: an SQ, and the packets that it has.
//!
//! Only the last WQE before a doorbell asks for a CQE. A doorbell waits for the packets that the
//! stack has announced only while a CQE is still to come, since an IPoIB driver may keep those from
//! us. The poll for that CQE rings at the latest.

use super::{
    counters::{Counter, Counters},
    napi_cq::{NapiCq, Waker},
    wiring::{Wiring, LEAST_INLINE},
};
use crate::{
    core::hw,
    wq::{Sq, SqSpec},
};
use connectx::{
    cqe::{Cqe, CqeOpcode},
    uar,
    wqe::{Av, CtrlSeg, DataSeg, EthSeg, WqeOpcode},
    Layout,
};
use kernel::prelude::*;
use netdev::{ethtool::Coalesce, NapiPoll, SkBuff, TxFifo, TxQueue};

/// The most WQEs for one doorbell, so that the card starts while more are prepared.
const BATCH: u32 = 32;
/// The longest headers of a packet that the card segments.
const MAX_LSO_HEADER: usize = 192;
/// What the longest WQE takes, with the NOP that may follow it.
const MAX_WQEBBS: u32 = 10;
/// What the SQ has for each packet. Most take fewer.
const WQEBBS_PER_PACKET: u32 = 4;
/// A stopped queue wakes when there is room for this many packets.
const WAKE_ROOM: u32 = 4;
/// Nothing waits for a sent packet but its socket's account.
const COALESCE: Coalesce = Coalesce {
    frames: 32,
    usecs: 16,
};

pub(super) struct TxRing {
    /// First, since the card must let go of the packets before they are freed.
    _hw: hw::Sq,
    pub(super) cq: NapiCq,
    /// Each WQE has the FIFO's count of packets up to it.
    sq: Sq<u32>,
    fifo: TxFifo,
    lkey: u32,
    inline: usize,
    frame_len: usize,
    /// The WQEs of which the card has not heard.
    unrung: u32,
    /// The CQEs that are to come.
    awaited: u32,
    is_full: bool,
}

impl TxRing {
    pub(super) fn new(
        wiring: &Wiring,
        waker: &Waker,
        depth: u32,
        frame_len: usize,
    ) -> Result<Self> {
        let hca = &wiring.hca;
        let wqebbs = (depth * WQEBBS_PER_PACKET).next_power_of_two();
        let size = hca.limits.check_sq(wqebbs).ok_or(EINVAL)?;
        let (buffer, fifo) = (
            hca.alloc_wq_buffer(size.bytes())?,
            TxFifo::new(hca.pci(), depth)?,
        );
        // Each packet may be followed by a NOP.
        let cq = NapiCq::new(hca, 2 * depth, waker, COALESCE)?;
        let hw = hw::Sq::create(
            hca,
            size,
            (&buffer).into(),
            cq.hw.clone(),
            wiring.sender.clone(),
        )?;
        let spec = SqSpec {
            qpn: hw.sqn(),
            buffer,
            offset: 0,
            size,
            max_wqes: 2 * depth + 1,
            bfreg: uar::BF_OFFSET,
        };
        Ok(Self {
            sq: Sq::new(hca, spec)?,
            _hw: hw,
            cq,
            fifo,
            lkey: wiring.lkey,
            inline: wiring.inline,
            frame_len,
            unrung: 0,
            awaited: 0,
            is_full: false,
        })
    }

    #[inline]
    fn has_room(&self, packets: u32) -> bool {
        self.fifo.has_room(packets) && self.sq.free_wqebbs() >= packets * MAX_WQEBBS
    }

    /// Sends or drops a packet. On IPoIB it needs an `av`.
    #[inline]
    pub(super) fn send(
        &mut self,
        queue: &mut TxQueue,
        skb: SkBuff,
        av: Option<&Av>,
        xmit_more: bool,
        counters: &Counters,
    ) {
        let (bytes, is_gso, needs_checksum) = (skb.length(), skb.is_gso(), skb.needs_checksum());
        let may_wait = xmit_more && self.awaited > 0 && self.unrung < BATCH;
        if self
            .post(skb, av, (is_gso, needs_checksum), !may_wait)
            .is_err()
        {
            counters.add(Counter::TxDropped, true);
            return self.flush(counters);
        }
        counters.add(Counter::TxPackets, true);
        counters.add(Counter::TxBytes, bytes);
        counters.add(Counter::TxCsumOffload, needs_checksum);
        counters.add(Counter::TxTsoPackets, is_gso);
        queue.sent(bytes, may_wait);
        if !self.has_room(1) {
            counters.add(Counter::TxQueueStops, true);
            self.is_full = true;
            queue.stop();
        }
        match may_wait {
            true => self.unrung += 1,
            false => self.ring(counters),
        }
    }

    #[inline]
    fn post(
        &mut self,
        mut skb: SkBuff,
        av: Option<&Av>,
        (is_gso, needs_checksum): (bool, bool),
        is_signaled: bool,
    ) -> Result {
        let length = skb.length() as usize;
        let gso = is_gso.then(|| skb.gso()).transpose()?;
        if self.inline > 0 && !skb.may_pull(LEAST_INLINE.min(length)) {
            return Err(ENOMEM);
        }
        let inline = gso.map_or(self.inline.min(skb.head().len()), |gso| gso.header_len);
        let longest = gso.map_or(length, |gso| length.min(inline + usize::from(gso.mss)));
        if !(1..=self.frame_len).contains(&longest) || inline > MAX_LSO_HEADER || !self.has_room(1)
        {
            return Err(EMSGSIZE);
        }
        let eth = EthSeg::ZERO
            .with(EthSeg::L3_CSUM, needs_checksum)
            .with(EthSeg::L4_CSUM, needs_checksum)
            .with(EthSeg::MSS, gso.map_or(0, |gso| gso.mss))
            .with(EthSeg::INLINE_HDR_SZ, inline as u16);
        let ctrl = CtrlSeg::ZERO
            .with(
                CtrlSeg::OPCODE,
                gso.map_or(WqeOpcode::Send, |_| WqeOpcode::Lso) as u8,
            )
            .with(CtrlSeg::CQ_UPDATE, is_signaled);
        let (lkey, count) = (self.lkey, self.fifo.pushed().wrapping_add(1));
        let (headers, mut segments) = self.fifo.push(skb, inline)?;
        let posted = self.sq.post(move |wqe| {
            let write = || {
                if let Some(av) = av {
                    wqe.push(av)?;
                    wqe.push_packed(&eth.0, [headers])?;
                } else {
                    wqe.push_packed(eth.unpadded(), [headers])?;
                }
                segments.try_for_each(|(address, length)| {
                    wqe.push(&DataSeg::new(address, length, lkey))
                })
            };
            ({ write })().map(|()| (ctrl, count)).map_err(|_| ENOSPC)
        });
        posted.inspect_err(|_| self.fifo.drop_newest())
    }

    /// Rings for a WQE that asks for a CQE, and all before it.
    #[inline]
    fn ring(&mut self, counters: &Counters) {
        self.sq.ring();
        (self.unrung, self.awaited) = (0, self.awaited + 1);
        counters.add(Counter::TxDoorbells, true);
    }

    /// Rings for the WQEs that wait, if any do.
    #[inline]
    fn flush(&mut self, counters: &Counters) {
        let nop = CtrlSeg::ZERO
            .with(CtrlSeg::OPCODE, WqeOpcode::Nop as u8)
            .with(CtrlSeg::CQ_UPDATE, true);
        if self.unrung > 0 && self.sq.post(|_| Ok((nop, self.fifo.pushed()))).is_ok() {
            self.ring(counters);
        }
    }

    /// Frees what has been sent. Returns whether the SQ still works.
    #[inline]
    pub(super) fn poll(
        &mut self,
        poll: &NapiPoll<'_>,
        queue: &mut TxQueue,
        counters: &Counters,
    ) -> bool {
        let (mut done, mut packets, mut bytes, mut is_healthy) = (0, 0, 0, true);
        // The CQ holds no more, and nothing is sent meanwhile.
        while let Some(cqe) = (done < self.cq.ring.entries())
            .then(|| self.cq.ring.peek(done))
            .flatten()
        {
            done += 1;
            let is_sent = cqe.opcode() == Some(CqeOpcode::Req);
            let Some(wqe) = is_sent
                .then(|| self.sq.complete(cqe.get(Cqe::WQE_COUNTER)))
                .flatten()
            else {
                counters.add(Counter::TxErrors, true);
                is_healthy = false;
                continue;
            };
            self.awaited = self.awaited.saturating_sub(1);
            for _ in 0..wqe.token.wrapping_sub(self.fifo.popped()) {
                (packets, bytes) = (packets + 1, bytes + self.fifo.pop(poll).unwrap_or(0));
            }
        }
        if done > 0 {
            self.cq.ring.consume(done);
            queue.completed(packets, bytes);
            self.flush(counters);
            if self.is_full && self.has_room(WAKE_ROOM) {
                self.is_full = false;
                queue.wake();
            }
        }
        is_healthy
    }
}
