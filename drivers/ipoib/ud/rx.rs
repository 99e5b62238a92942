// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Receiving on the UD QP.

use super::{UdParams, UdQp, UdReceiver, UD_RX_PAGES};
use crate::{
    neigh::AhTable,
    port::IpoibPort,
    protocol::wire::{self, ENCAP_LEN, GRH_LEN},
    rx::{count_loss, deliver, post_buffers},
    works::{WorkFlag, Works},
};
use io::{new_bh_lock, sync::BhLock};
use kernel::{prelude::*, sync::Arc};
use netdev::{Features, NapiPoll, PacketType, PagePool, RxSkb};
use rdma::{
    consumer::{Cq, Port},
    WcFlags, WcStatus,
};

struct UdRxState {
    qp: Arc<UdQp>,
    pool: PagePool,
    params: UdParams,
}

/// What a WC says of a datagram. The WC itself is exchanged for the buffer.
struct WcFields {
    length: u32,
    flags: WcFlags,
    slid: u32,
    src_qp: u32,
}

/// The receive side of the UD QP in the hardware address.
#[pin_data]
pub(super) struct UdRx {
    pub(super) cq: Arc<Cq>,
    receiver: Arc<UdReceiver>,
    #[pin]
    state: BhLock<Option<UdRxState>>,
}

impl UdRx {
    pub(super) fn new(
        ib: &Port,
        port: &IpoibPort,
        receiver: &Arc<UdReceiver>,
    ) -> Result<Pin<KBox<Self>>> {
        let (vector, napi) = (receiver.comp_vector, receiver.napi.clone());
        let cq = Cq::create(ib.device(), port.caps.rings.rx, vector, napi)?;
        let this = pin_init!(Self { cq, receiver: receiver.clone(), state <- new_bh_lock!(None) });
        KBox::pin_init(this, GFP_KERNEL)
    }

    /// Fills the receive queue of `qp`, which must be in the INIT state. Sleeps.
    pub(super) fn start(
        &self,
        ib: &Port,
        port: &IpoibPort,
        qp: &Arc<UdQp>,
        params: &UdParams,
    ) -> Result {
        let depth = params.rings.rx;
        let mut pool = ib.device().page_pool(depth * UD_RX_PAGES as u32)?;
        // Room for whatever the port can take in, since a longer datagram would break the QP.
        let length = GRH_LEN + ENCAP_LEN + port.caps.ud_mtu as usize;
        post_buffers(&mut pool, depth, length, || qp.recv_queue())?;
        *self.state.lock() = Some(UdRxState {
            qp: qp.clone(),
            pool,
            params: *params,
        });
        self.cq.napi().schedule();
        Ok(())
    }

    /// Stops taking packets. The pool must be kept until the QP has been reset.
    pub(super) fn stop(&self) -> Option<PagePool> {
        self.state.lock().take().map(|state| state.pool)
    }

    pub(super) fn poll(
        &self,
        paths: &AhTable,
        works: &Works,
        features: Features,
        poll: &mut NapiPoll<'_>,
        budget: u32,
    ) -> u32 {
        let mut state = self.state.lock();
        let wcs = self.cq.poll_cq(budget as usize);
        let Some(UdRxState { qp, pool, params }) = &mut *state else {
            return wcs.count() as u32;
        };
        let trusts_checksums = features.contains(Features::RXCSUM);
        let mut rq = qp.recv_queue();
        let (mut done, mut healthy) = (0, true);
        for wc in wcs {
            done += 1;
            let status = wc.status;
            let fields = WcFields {
                length: wc.byte_len,
                flags: wc.flags,
                slid: wc.slid,
                src_qp: wc.src_qp,
            };
            let Some(mut buffer) = rq.complete(wc) else {
                continue;
            };
            let result = match status {
                WcStatus::WrFlushErr => {
                    healthy = false;
                    continue;
                }
                WcStatus::Success => buffer
                    .build_skb(fields.length as usize, pool, poll)
                    .and_then(|skb| {
                        let csum_ok =
                            trusts_checksums && fields.flags.contains(WcFlags::IP_CSUM_OK);
                        self.receive(skb, &fields, csum_ok, params, paths, poll)
                    }),
                WcStatus::LocLenErr => Err(EMSGSIZE),
                _ => Err(EIO),
            };
            result.unwrap_or_else(|error| count_loss(&self.receiver.counters, error));
            healthy &= rq.stage(buffer).is_ok();
        }
        if rq.post_recv().is_err() || !healthy {
            works.raise(WorkFlag::UdError);
        }
        done
    }

    #[inline]
    fn receive(
        &self,
        mut skb: RxSkb,
        fields: &WcFields,
        csum_ok: bool,
        params: &UdParams,
        paths: &AhTable,
        poll: &mut NapiPoll<'_>,
    ) -> Result {
        let length = fields
            .length
            .checked_sub(GRH_LEN as u32)
            .filter(|&length| length <= params.mtu + ENCAP_LEN as u32)
            .ok_or(EMSGSIZE)?;
        let gids = fields
            .flags
            .contains(WcFlags::GRH)
            .then(|| wire::grh_gids(skb.head()))
            .flatten();
        // Some cards hand a QP its own multicast packets, which the stack has looped back already.
        if (fields.slid, fields.src_qp) == (params.lid, params.own.qpn)
            && gids.is_none_or(|(sgid, _)| sgid == params.own.gid)
        {
            return Ok(());
        }
        let to = match gids {
            Some((_, dgid)) if dgid == params.broadcast_mgid => PacketType::Broadcast,
            Some((_, [0xff, ..])) => PacketType::Multicast,
            _ => PacketType::Host,
        };
        skb.pull(GRH_LEN)?;
        // A peer with a new LID starts with ARP or neighbour discovery, which gives it away.
        let sender = match wire::protocol(skb.head()) {
            Some(wire::ARP) => wire::arp_sender(skb.head()),
            Some(wire::IPV6) => wire::ndisc_sender(skb.head()),
            _ => None,
        };
        if let Some(sender) = sender {
            paths.heard_from(&sender.gid, fields.slid);
        }
        deliver(skb, length, to, csum_ok, &self.receiver.counters, poll)
    }
}
